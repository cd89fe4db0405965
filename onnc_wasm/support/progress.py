"""Lets long work say how far it is. Nobody listens unless the command line is on a terminal."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def report(activity: str) -> None:
    if listener := _listener.get():
        listener(activity)


@contextlib.contextmanager
def reported_to(listener: Callable[[str], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
