"""Thread-level parallelism."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def count_usable_cores() -> int:
    return os.process_cpu_count() or 1


def map_in_threads[A, B](
    function: Callable[[A], B], items: Iterable[A], thread_count: int, prefetch_factor: int = 1
) -> Generator[B]:
    """Yield `function(item)` in order, computed in `thread_count` threads while this one produces `items`.

    At most `prefetch_factor * thread_count + 1` items are held at a time.
    """
    pending: deque[Future[B]] = deque()
    pool = ThreadPoolExecutor(thread_count)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > prefetch_factor * thread_count or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
