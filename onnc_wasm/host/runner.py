"""Makes a model's runs take turns, and lets Ctrl-C end one.

Python handles signals only on its main thread, and not while that is inside foreign code. So the
main thread hands its runs to another, and waits where a signal can reach it.
"""

import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

# On Windows, and from `_thread.interrupt_main`, an interrupt is seen only once a wait has ended.
_POLL_SECONDS = 0.02
# A run clears an interrupt as it starts, so the interrupt is repeated for a moment.
_INTERRUPTS = 10

_Result = TypeVar("_Result")


class _Request:
    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        self.is_running = self.is_cancelled = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.unfinished = threading.Lock()  # An Event is slower than a tiny model.
        self.unfinished.acquire()


class Runner:
    def __init__(self, interrupt: Callable[[], None] = lambda: None) -> None:
        """`interrupt` asks the work to end. Without it, interrupted work goes on unseen."""
        self.turn = threading.Lock()
        self._interrupt = interrupt
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._cancelled: _Request | None = None
        weakref.finalize(self, self._requests.put, None).atexit = False

    def call(self, work: Callable[[], _Result], is_quick: bool = False) -> _Result:
        """Work that `is_quick` is not worth handing over: Ctrl-C waits for it."""
        if (is_quick and not self.turn.locked()) or not _takes_signals():
            with self.turn:
                return work()
        if self._thread is None:
            # A daemon, so that Python can exit in the middle of an interrupted run.
            thread = threading.Thread(target=_serve, args=(self._requests, self.turn), daemon=True)
            thread.start()
            self._thread = thread
        request = _Request(work)
        try:
            self._requests.put(request)
            while not request.unfinished.acquire(timeout=_POLL_SECONDS):
                self._interrupt_cancelled()
        except BaseException:
            request.is_cancelled = True
            if request.is_running:
                self._cancelled = request
            for _ in range(_INTERRUPTS):
                if self._interrupt_cancelled():
                    time.sleep(_POLL_SECONDS)
            raise
        if request.error:
            raise request.error
        return cast(_Result, request.result)

    def finish(self, work: Callable[[], None]) -> None:
        """Does the last work, or leaves it to follow an interrupted run that has yet to end."""
        if self._interrupt_cancelled():
            self._requests.put(_Request(work))
            return
        with self.turn:
            work()
        if self._thread and _takes_signals():  # Or else the main thread may be about to use it.
            thread, self._thread = self._thread, None
            self._requests.put(None)
            thread.join()

    def _interrupt_cancelled(self) -> bool:
        """Whether a cancelled request is still running."""
        if is_running := bool(self._cancelled and self._cancelled.is_running):
            self._interrupt()
        return is_running


def _takes_signals() -> bool:
    """Once Python has begun to exit, the main thread counts as dead and no other may start."""
    main = threading.main_thread()
    return threading.get_ident() == main.ident and main.is_alive()


def _serve(requests: "queue.SimpleQueue[_Request | None]", turn: threading.Lock) -> None:
    while request := requests.get():
        with turn:
            request.is_running = True
            try:
                request.result = None if request.is_cancelled else request.work()
            except BaseException as error:
                request.error = error
            request.is_running = False
        # Nothing here may keep the model or its outputs alive.
        unfinished = request.unfinished
        del request.work, request
        unfinished.release()
