"""Running independent fits side by side."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from ihh_er.base.progress import progress

T = TypeVar("T")

_MOST_THREADS = 8  # each holds a design matrix


def for_each_column(task: str, work: Callable[[str], T], names: Sequence[str]) -> dict[str, T]:
    """`work` on each name, on several threads and under a progress bar.

    BLAS is held to one thread meanwhile. The products are small, and its own threads make them
    several times slower.
    """
    if not names:
        return {}
    pool, found = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)), {}
    with threadpool_limits(1, "blas"), progress(task, len(names), " columns") as bar:
        try:
            for name, result in zip(names, pool.map(work, names), strict=True):
                found[name] = result
                bar.update()
        finally:
            pool.shutdown(cancel_futures=True)
    return found
