"""The order of rows: within a parent, and within a file."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.layout.groups import STRAY, groups_of

ENOUGH_STEPS = 10  # that all go one way, which happens by chance once in a thousand
_SPLITTERS = 16  # from each block; a range then has at most a sixteenth more rows than planned


class Order(Struct, frozen=True, omit_defaults=True):
    """The order of a file's rows. With no attribute set, they are shuffled.

    Attributes:
        sorted_by: The field by which the whole file is sorted.
        together: Otherwise, the highest plate whose rows each have theirs side by side.
        shuffled_within: The plate under whose rows they are in no order. If None, one parent's
            rows are in sequence.
        ties: The field of that sequence. Rows that are equal in it keep their order.
        ties_adjoin: Whether they also have no other row of their parent between them.
    """

    sorted_by: str | None = None
    descends: bool = False
    together: str | None = None
    shuffled_within: str | None = None
    ties: str | None = None
    ties_adjoin: bool = False


def rises(steps: Array, least: int = 0) -> bool:
    """Whether at least so many of the steps go up, and hardly any go down."""
    up, down = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(up >= least and down <= STRAY * up)


def order_of(values: Rows, ancestors: Mapping[str, Array], sequence: str | None) -> Order:
    """The order of a real file, from its fields, its rows' `ancestry` and their sequence."""
    plate, *above = ancestors
    grouped = [name for name in above if _are_together(ancestors[name])]
    order = Order()
    if above and sequence is not None:
        rows = np.argsort(ancestors[above[0]], kind="stable")
        parents, places = ancestors[above[0]][rows], values[sequence][rows]
        if not rises(np.diff(places)[np.diff(parents) == 0]):
            ties = groups_of([parents, places])
            within = (grouped or above)[0]
            order = Order(shuffled_within=within, ties=sequence, ties_adjoin=_are_together(ties))

    changes = {
        (name, descends): np.count_nonzero(np.nan_to_num(np.diff(column)))
        for name, column in values.items()
        for descends in (False, True)
        if _is_sorted(-column if descends else column)
    }
    if changes:
        name, descends = max(changes, key=changes.__getitem__)
        return replace(order, sorted_by=name, descends=descends)
    together = grouped[-1] if grouped else None if above else plate
    return replace(order, together=together)


def _are_together(groups: Array) -> bool:
    runs, size = 1 + np.count_nonzero(np.diff(groups)), np.count_nonzero(np.bincount(groups))
    return bool(runs - size <= STRAY * (len(groups) - size))


def _is_sorted(values: Array) -> bool:
    """Whether they rise from one row to the next, and from any row to one far below it."""
    is_known = ~np.isnan(values)
    if is_known.mean() < 0.5:
        return False
    values = values[is_known]
    far = len(values) // 2 + 1
    return rises(values[far:] - values[:-far], ENOUGH_STEPS) and rises(np.diff(values))


def spooled(block: Array, folder: Path) -> Path:
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".npy", delete=False) as file:
        np.save(file, block)
    return Path(file.name)


def sorted_on_disk(blocks: Iterable[Array], folder: Path) -> Iterator[Array]:
    """The rows of all the blocks, stably sorted by their first column, about a block at a time."""
    paths, samples = [], []
    for block in blocks:
        block = block[np.argsort(block[:, 0], kind="stable")]
        paths.append(spooled(block, folder))
        samples.append(block[:: len(block) // _SPLITTERS + 1, 0].copy())
    if len(paths) == 1:
        yield np.load(paths[0])
        return
    splitters = np.sort(np.concatenate([np.empty(0), *samples]))[_SPLITTERS::_SPLITTERS]
    splitters = np.unique(np.append(splitters, np.inf))
    cuts = [_cuts(path, splitters) for path in paths]
    for part in range(2 * len(splitters)):
        pieces = (
            np.array(np.load(path, mmap_mode="r")[cut[part] : cut[part + 1]])
            for path, cut in zip(paths, cuts, strict=True)
            if cut[part] < cut[part + 1]
        )
        if part % 2:  # rows that equal a splitter need no sorting, however many they are
            yield from pieces
        elif between := list(pieces):
            rows = np.concatenate(between)
            yield rows[np.argsort(rows[:, 0], kind="stable")]


def _cuts(path: Path, splitters: Array) -> Array:
    """Where a sorted block's rows start to be below, and then equal to, each splitter."""
    keys = np.array(np.load(path, mmap_mode="r")[:, 0])
    ends = [np.searchsorted(keys, splitters, side=side) for side in ("left", "right")]
    return np.append(0, np.column_stack(ends))
