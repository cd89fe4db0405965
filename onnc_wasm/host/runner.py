"""Makes a model's runs take turns, and lets Ctrl-C end one.

Python handles signals only on its main thread, and not while that is inside foreign code. So the
main thread hands its runs to another, and waits where a signal can reach it.
"""

import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

# On Windows, and from `_thread.interrupt_main`, an interrupt is seen only once a wait has ended.
_POLL_SECONDS = 0.02
# A run clears a request to end as it starts, so the request is repeated for a moment.
_REQUESTS = 10


class _Job:
    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        self.is_running = self.is_cancelled = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.unfinished = threading.Lock()  # An Event is slower than a tiny model.
        self.unfinished.acquire()


class Runner:
    def __init__(self, interrupt: Callable[[], None]) -> None:
        self.turn = threading.Lock()
        self._interrupt = interrupt
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._cancelled: _Job | None = None
        weakref.finalize(self, self._jobs.put, None).atexit = False

    def call(self, work: Callable[[], Any]) -> Any:
        if not _takes_signals():
            with self.turn:
                return work()
        if self._thread is None:
            # A daemon, so that Python can exit in the middle of an interrupted run.
            thread = threading.Thread(target=_serve, args=(self._jobs, self.turn), daemon=True)
            thread.start()
            self._thread = thread
        job = _Job(work)
        try:
            self._jobs.put(job)
            while not job.unfinished.acquire(timeout=_POLL_SECONDS):
                self._interrupt_cancelled()
        except BaseException:
            job.is_cancelled = True
            if job.is_running:
                self._cancelled = job
            for _ in range(_REQUESTS):
                if self._interrupt_cancelled():
                    time.sleep(_POLL_SECONDS)
            raise
        if job.error:
            raise job.error
        return job.result

    def finish(self, work: Callable[[], None]) -> None:
        """Does the last work, or leaves it to follow an interrupted run that has yet to end."""
        if self._interrupt_cancelled():
            self._jobs.put(_Job(work))
            return
        with self.turn:
            work()
        if self._thread and _takes_signals():  # Or else the main thread may be about to use it.
            thread, self._thread = self._thread, None
            self._jobs.put(None)
            thread.join()

    def _interrupt_cancelled(self) -> bool:
        """Whether a cancelled job is still running."""
        if is_running := bool(self._cancelled and self._cancelled.is_running):
            self._interrupt()
        return is_running


def _takes_signals() -> bool:
    """Once Python has begun to exit, the main thread counts as dead and no other may start."""
    main = threading.main_thread()
    return threading.get_ident() == main.ident and main.is_alive()


def _serve(jobs: "queue.SimpleQueue[_Job | None]", turn: threading.Lock) -> None:
    while job := jobs.get():
        with turn:
            job.is_running = True
            try:
                job.result = None if job.is_cancelled else job.work()
            except BaseException as error:
                job.error = error
            job.is_running = False
        # Nothing here may keep the model or its outputs alive.
        unfinished = job.unfinished
        del job.work, job
        unfinished.release()
