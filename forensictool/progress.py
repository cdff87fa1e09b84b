"""Progress events from library code. They are discarded unless a listener is attached."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

type Advance = Callable[[float], None]


class Listener:
    """Subclass this and pass it to `attach_listener` to show progress."""

    def show_notice(self, text: str) -> None:
        """Receive one line for the user."""

    @contextmanager
    def show_task(self, description: str, total: float | None) -> Iterator[Advance]:
        """Yield a function that receives each increment of `total` (None: unknown) as it is done."""
        yield lambda amount: None


_listeners = [Listener()]


@contextmanager
def attach_listener(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def emit_notice(text: str) -> None:
    _listeners[-1].show_notice(text)


@contextmanager
def start_task(description: str, total: float | None = None) -> Iterator[Advance]:
    with _listeners[-1].show_task(description, total) as advance:
        yield advance


def track_items[T](items: Collection[T], description: str) -> Iterator[T]:
    with start_task(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
