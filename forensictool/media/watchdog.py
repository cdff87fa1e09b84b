"""A registry of decoder calls in progress, from which a watchdog thread detects a stalled decoder."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_active_calls: dict[int, object] = {}


@contextmanager
def register_decoder_call() -> Iterator[None]:
    """Register the enclosed call, which passes a file's bytes to a decoder, as in progress."""
    _active_calls[threading.get_ident()] = object()
    try:
        yield
    finally:
        _active_calls.pop(threading.get_ident(), None)


def get_active_calls() -> set[object]:
    """Return a unique token for each call in progress. A token that persists indicates a stall."""
    return set(_active_calls.copy().values())
