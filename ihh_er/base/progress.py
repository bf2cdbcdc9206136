"""The progress bar of every long job."""

from tqdm import tqdm


def progress(task: str, total: int | None = None, unit: str = " rows") -> tqdm:
    """A progress bar that appears only on a terminal, and only once the work has taken a while."""
    return tqdm(
        desc=task, total=total, unit=unit, unit_scale=True, delay=1, leave=False, disable=None
    )
