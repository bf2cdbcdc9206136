"""Limits on numbers, times and counts, so that none goes further than several people's do."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.export.contents import Contents, Plate
from ihh_er.export.plates.rows import only, people_of

_SPARE_ROWS = 50  # over twice the limit, before a person is left out of the fit


def limits_of(values: Array, people: Array, min_people: int) -> tuple[float, float]:
    """The least and the greatest value that so many people reach. With too few they cross.

    >>> limits_of(np.array([1.0, 2, 3, 8, 9]), np.array([0, 1, 2, 3, 3]), 2)
    (2.0, 3.0)
    """
    is_recorded = ~np.isnan(values)

    def reached(signed: Array) -> float:
        furthest = np.full(max(people.max(initial=0) + 1, min_people), -np.inf)
        np.maximum.at(furthest, people[is_recorded], signed[is_recorded])
        return float(np.partition(furthest, -min_people)[-min_people])

    return -reached(-values), reached(values)


def folded(values: Array, low: float, high: float) -> Array:
    """Those beyond a limit take the values nearest to it, so that no heap marks one person's.

    >>> folded(np.array([1.0, 2, 3, 4, 50, 90]), 1, 4).tolist()
    [1.0, 2.0, 3.0, 4.0, 3.0, 4.0]
    """
    result = values.clip(low, high)
    inside = values[result == values]
    for sign, is_beyond in ((1, values > high), (-1, values < low)):
        rows = np.flatnonzero(is_beyond)
        if 0 < len(rows) <= len(inside):
            nearest = np.sort(np.partition(sign * inside, -len(rows))[-len(rows) :])
            result[rows[np.argsort(sign * values[rows])]] = sign * nearest
    return result


def within_limits(values: Array, people: Array, min_people: int) -> Array:
    """The values, `folded` at their limits. Where those would cross, they are the middle value.

    If too few people have a value at all, it is 0.
    """
    holders = int(np.count_nonzero(np.bincount(people[~np.isnan(values)])))
    if holders < min_people:
        return values * 0
    return folded(values, *limits_of(values, people, min(min_people, (holders + 1) // 2)))


class Protected(NamedTuple):
    """Contents with no field that too few people have, and no one whose rows swamp the others'.

    Attributes:
        beyond: For each field but labels, how many of its cells are beyond its limits.
        cut_rows: For each plate, the rows beyond the limit on one parent's.
    """

    contents: Contents
    beyond: dict[str, int]
    cut_rows: dict[str, int]


def protected(plates: Sequence[Plate], contents: Contents, min_people: int) -> Protected:
    """Values and rows beyond a limit stay for now, so that sums and sequences are learned whole.

    Whatever the model keeps of them, or of their number, goes through `within_limits`.
    """
    people, cut_rows = people_of(plates, contents), {}
    is_kept = {x.name: np.ones(len(people[x.name]), bool) for x in plates if not x.parent}
    tops = {name: name for name in is_kept}
    for plate in plates:
        if plate.parent:
            owners, tops[plate.name] = people[plate.parent], tops[plate.parent]
            counts = np.bincount(contents[plate.name].parent, minlength=len(owners)).astype(float)
            most = max(limits_of(counts, owners, min_people)[1], 0)
            cut_rows[plate.name] = int((counts - most).clip(0).sum())
            if most:
                is_kept[tops[plate.name]][owners[counts > 2 * most + _SPARE_ROWS]] = False
            else:
                is_kept[plate.name] = np.zeros(len(people[plate.name]), bool)
    contents = only(plates, contents, is_kept)
    people, beyond = people_of(plates, contents), {}
    for plate in plates:
        values = contents[plate.name].values
        for name in (name for name, field in plate.fields.items() if field.kind != "label"):
            low, high = limits_of(values[name], people[plate.name], min_people)
            beyond[name] = int(np.count_nonzero((values[name] < low) | (values[name] > high)))
            if low > high:
                values[name] = values[name] * np.nan
    return Protected(contents, beyond, cut_rows)
