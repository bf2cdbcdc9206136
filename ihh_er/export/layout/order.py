"""The order of rows: within a parent, and within a file."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec import Struct
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.contents import Field
from ihh_er.export.files import titles
from ihh_er.export.layout.groups import STRAY
from ihh_er.tables.kinds import headings

_ENOUGH_STEPS = 10  # that all go one way, which happens by chance once in a thousand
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


def sequence_of(fields: Mapping[str, Field], values: Rows, parents: Array) -> str | None:
    """The field that orders each parent's rows. They are given in the order of their file."""
    rows = np.argsort(parents, kind="stable")
    are_siblings = np.diff(parents[rows]) == 0
    steps = {
        name: np.diff(values[name][rows])[are_siblings]
        for name, field in fields.items()
        if field.kind in ("time", "number") and not headings.names_a_birth(field.heading)
        if not field.refers
    }
    blanks = {name: np.isnan(values[name]).mean() for name in steps if np.nansum(abs(steps[name]))}
    times = [name for name in blanks if fields[name].kind == "time" and blanks[name] < 0.5]
    if times:
        least_blank = min(blanks[name] for name in times)
        times = [name for name in times if blanks[name] <= least_blank + STRAY]
        ends = {name: values[name] + fields[name].step for name in times}  # of a date's day
        return min(times, key=lambda name: np.nanmedian(ends[name] - ends[times[0]]))
    merits = {
        name: (titles.names_an_order(fields[name].heading), _rises(steps[name], _ENOUGH_STEPS))
        for name in blanks
        if blanks[name] <= STRAY
    }
    return max(
        (name for name in merits if any(merits[name])),
        key=lambda name: (merits[name], merits[name][1] * np.count_nonzero(steps[name])),
        default=None,
    )


def _rises(steps: Array, least: int = 0) -> bool:
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(rises >= least and falls <= STRAY * rises)


def order_of(values: Rows, ancestors: Mapping[str, Array], sequence: str | None) -> Order:
    """The order of a real file, from its fields, its rows' `ancestry` and their sequence."""
    plate, *above = ancestors
    grouped = [name for name in above if _are_together(ancestors[name])]
    order = Order()
    if above and sequence is not None:
        rows = np.argsort(ancestors[above[0]], kind="stable")
        parents, places = ancestors[above[0]][rows], values[sequence][rows]
        if not _rises(np.diff(places)[np.diff(parents) == 0]):
            ties = pd.factorize(
                parents * len(rows) + pd.factorize(places, use_na_sentinel=False)[0]
            )[0]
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
    return _rises(values[far:] - values[:-far], _ENOUGH_STEPS) and _rises(np.diff(values))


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
