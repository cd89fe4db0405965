"""`python -m onnc_wasm` is the `onnc-wasm` command."""

import sys

from onnc_wasm.cli import main

if __name__ == "__main__":
    sys.exit(main())
