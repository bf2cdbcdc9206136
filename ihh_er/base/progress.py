"""The progress bar of every long job, on a terminal or in a notebook."""

import io
import sys
import threading
from typing import Any

from tqdm import tqdm

_DELAY = 1.0  # seconds; quicker work shows no bar


def progress(task: str, total: int | None = None, unit: str = " rows") -> tqdm:
    """A bar that appears only where someone is watching, and once the work has taken a while.

    It is gone when the work is done. `update(0)` moves its clock on.
    """
    style = {"desc": task, "total": total, "unit": unit, "unit_scale": not total or total > 999}
    manner = {"delay": _DELAY, "leave": False, "miniters": 0}
    if _is_in_live_notebook():
        return _NotebookBar(**style, **manner, file=io.StringIO(), ascii=False, mininterval=0.3)
    return _Bar(**style, **manner, disable=None)


def _is_in_live_notebook() -> bool:
    """A notebook that is run as a batch, as by nbconvert, takes no input and has no viewer."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") and getattr(shell.kernel, "_allow_stdin", True)  # type: ignore[union-attr]


class _Bar(tqdm):
    """Without tqdm's lock among processes and its watching thread, which are slow to start."""

    _lock, monitor_interval = threading.RLock(), 0


class _NotebookBar(_Bar):
    """One line of output that is rewritten in place, and emptied at the end.

    A widget, or text on stderr, would stay in the saved notebook.
    """

    _line: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        text = str(self) if msg is None else msg
        content = {"text/plain": text} if text else {}
        if self._line:
            self._line.update(content, raw=True)
        elif text:
            self._line = sys.modules["IPython"].display.display(content, raw=True, display_id=True)
        return True
