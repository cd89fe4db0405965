"""Lets long work say how far it is. Nobody listens unless the command line is on a terminal."""

import logging

logger = logging.getLogger("onnc_wasm.progress")
report = logger.debug
