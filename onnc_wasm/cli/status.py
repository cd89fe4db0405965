"""What goes to standard error: warnings, and a passing line that shows what long work is doing."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator

from onnc_wasm.support import progress

# Quick work shows nothing, rather than a flicker.
QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.2


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


@contextlib.contextmanager
def status_line() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    line = _Line()
    # A thread keeps the clock going while the work is inside numpy or clang.
    clock = threading.Thread(target=line.tick, daemon=True)
    clock.start()
    progress.logger.setLevel(logging.DEBUG)
    progress.logger.addHandler(line)
    try:
        yield
    finally:
        progress.logger.removeHandler(line)
        line.finished.set()
        clock.join()
        line.erase()


class _Line(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.finished = threading.Event()
        self._start = time.monotonic()
        self._activity = "starting"
        self._width = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.show(record.getMessage())

    def show(self, activity: str) -> None:
        self._activity = activity
        if (seconds := time.monotonic() - self._start) >= QUIET_SECONDS:
            text = f"{seconds:3.0f} s  {activity}"
            self._width = max(self._width, len(text))
            self._write(f"\r{text:{self._width}}")

    def tick(self) -> None:
        while not self.finished.wait(_REDRAW_SECONDS):
            self.show(self._activity)

    def erase(self) -> None:
        if self._width:
            self._write(f"\r{'':{self._width}}\r")

    @staticmethod
    def _write(text: str) -> None:
        sys.stderr.write(text)
        sys.stderr.flush()
