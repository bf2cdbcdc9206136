"""Running independent fits side by side."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from ihh_er.base.progress import progress

T = TypeVar("T")

_MOST_THREADS = 8  # leaves the rest of a shared server to others
_MOST_ROWS = 4_000_000  # in all threads together, which bounds their memory
_FEWEST_ROWS = 10_000  # with fewer, threads mostly wait for Python's lock, at twice the CPU time
_TICK = 0.5  # seconds between updates of the bar

_libraries = functools.cache(ThreadpoolController)  # finding them takes milliseconds


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Our products are small, and the threads of BLAS make them several times slower."""
    with _libraries().limit(limits=1, user_api="blas"):
        yield


def for_each_column(
    task: str, work: Callable[[str], T], names: Sequence[str], rows: int = _FEWEST_ROWS
) -> dict[str, T]:
    """`work` on each name, on several threads and under a progress bar.

    Args:
        rows: The most that one piece of work holds. Many rows get fewer threads, to bound memory.
    """
    if not names:
        return {}
    useful = max(_MOST_ROWS // rows, 1) if rows >= _FEWEST_ROWS else 1
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS, useful))
    with one_blas_thread(), progress(task, len(names), " columns") as bar:
        try:
            futures = [pool.submit(work, name) for name in names]
            for future in futures:
                while not future.done():
                    wait([x for x in futures if not x.done()], _TICK, FIRST_EXCEPTION)
                    bar.update(sum(map(Future.done, futures)) - bar.n)
                future.result()  # raises the first error without waiting for the rest
        finally:
            pool.shutdown(cancel_futures=True)
    return {name: future.result() for name, future in zip(names, futures, strict=True)}
