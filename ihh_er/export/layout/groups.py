"""Rows in groups, such as the visits of each person. A group is a whole number, and -1 is none."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy.special import pdtr

from ihh_er.base.arrays import Array, length

STRAY = 0.05  # the share of rows that may go against a pattern, as in the survey of columns
_TYPING_ERRORS = 2  # that are forgiven however small the file is
UNLIKELY = 1e-3  # a chance small enough for the hundred or so columns that an export has
_SURE = 3.1  # standard errors, which that chance is beyond
_PAIRS_PER_GROUP = 20  # so that one person with many rows does not speak for the rest
_MOST_PAIRS = 100_000  # which measure a share of STRAY to within a thirtieth of itself


def as_codes(values: Array) -> Array:
    """Floats that are positions, as integers with -1 for a blank."""
    return np.where(np.isnan(values), -1, values).astype(np.int64)


def as_values(codes: Array) -> Array:
    return np.where(codes < 0, np.nan, codes)


def follow(rows: Array, targets: Array) -> Array:
    """`targets[rows]`, where a row of -1 leads to -1."""
    return np.append(targets, -1)[rows]


def recoded(values: Array, codes: Array) -> Array:
    """`follow`, for positions that are floats with NaN for a blank. So is the result."""
    return as_values(follow(as_codes(values), codes))


def inverse(codes: Array, size: int) -> Array:
    """For each code under `size`, the last row that has it, or -1. A code of -1 is passed over."""
    rows = np.full(size + 1, -1)
    rows[codes] = np.arange(len(codes))
    return rows[:-1]


def groups_of(columns: Iterable[Array]) -> Array:
    """A number from 0 that the rows share which are equal in these columns, or blank alike."""
    frame = pd.DataFrame(dict(enumerate(columns)))
    return frame.groupby(list(frame), dropna=False, sort=False).ngroup().to_numpy()


def ancestry(
    plate: str, parents: Mapping[str, str | None], parent_rows: Mapping[str, Array]
) -> dict[str, Array]:
    """For each row of a plate, its row in that plate and in each one above it, from the bottom."""
    rows = {plate: np.arange(len(parent_rows[plate]))}
    while (parent := parents[plate]) is not None:
        rows[parent] = parent_rows[plate][rows[plate]]
        plate = parent
    return rows


def relatives(ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> tuple[Array, Array]:
    """For each row of a plate, where another plate's rows under the same ancestor start and end.

    The arguments are the `ancestry` of each, whose rows are sorted by their parents. If the plates
    have no ancestor in common, each row gets all of the other's.
    """
    for common in (above for above in ours if above in theirs):
        owners = theirs[common]
        return owners.searchsorted(ours[common]), owners.searchsorted(ours[common], "right")
    return np.zeros(length(ours), int), np.full(length(ours), length(theirs))


def commonest_in(groups: Array, values: Array, size: int) -> Array:
    """The commonest value of each of `size` groups. It is NaN if a group has only blanks."""
    is_known = (groups >= 0) & ~np.isnan(values)
    groups, values = groups[is_known], values[is_known]
    commonest = np.full(size, np.nan)
    commonest[groups] = values
    is_mixed = np.isin(groups, groups[commonest[groups] != values])
    if is_mixed.any():
        tally = pd.DataFrame({"group": groups[is_mixed], "value": values[is_mixed]}).value_counts()
        winners = tally.reset_index().drop_duplicates("group")
        commonest[winners["group"]] = winners["value"]
    return commonest


def nests(inner: Array, outer: Array) -> bool:
    """Whether rows that share an inner group share an outer one too, but for a few strays."""
    is_known = (inner >= 0) & (outer >= 0)
    inner, outer = inner[is_known], outer[is_known]
    size = inner.max(initial=-1) + 1
    example = np.full(size, -1)
    example[inner] = outer
    repeats = len(inner) - np.count_nonzero(example >= 0)
    if np.count_nonzero(example[inner] != outer) > repeats / 2:  # which spares most of the work
        return False
    strays = np.count_nonzero(commonest_in(inner, outer.astype(float), size)[inner] != outer)
    return bool(strays <= STRAY * repeats)


class Pairs:
    """Random pairs of rows that are in one group."""

    def __init__(self, groups: Array) -> None:
        rng = np.random.default_rng(0)
        shuffled = rng.permutation(len(groups))
        rows = shuffled[np.argsort(groups[shuffled], kind="stable")]
        place = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
        seconds = np.flatnonzero((place > 0) & (place <= _PAIRS_PER_GROUP))
        seconds = rng.permutation(seconds)[:_MOST_PAIRS]
        self._first, self._second = rows[seconds - 1], rows[seconds]

    def never_differ_in(self, values: Array) -> bool:
        """Whether some pairs have both values, and all of those are equal."""
        steps = values[self._first] - values[self._second]
        return bool((steps == 0).any() and not np.nan_to_num(steps).any())

    def are_close_in(self, values: Array) -> bool:
        """Whether two rows of one group differ clearly less than two rows of any groups do."""
        ranks = pd.Series(values).rank().to_numpy()
        first, second = ranks[self._first], ranks[self._second]
        gains = np.abs(first - np.roll(second, 1)) - np.abs(first - second)
        gains = gains[~np.isnan(gains)]
        return bool(gains.sum() > _SURE * np.sqrt(gains @ gains))

    def agree_in(self, values: Array) -> bool:
        """Whether the values are constant within the groups, far more so than by chance.

        So a flag that agrees only because it is rare is not constant. Blanks are passed over.
        """
        first, second = values[self._first], values[self._second]
        is_known = ~np.isnan(first + second)
        first, second = first[is_known], second[is_known]
        differing = np.count_nonzero(first != second)
        by_chance = np.count_nonzero(first != np.roll(second, 1))
        return are_strays(differing, by_chance) and bool(pdtr(differing, by_chance) < UNLIKELY)


def are_strays(count: int | np.integer, total: int | np.integer) -> bool:
    """Whether `count` exceptions are too few to speak against a pattern."""
    return bool(count <= max(STRAY * int(total), min(_TYPING_ERRORS, int(total) // 4)))
