"""Limits on numbers, times and counts, so that none goes further than several people's do."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.export.contents import Contents, Plate
from ihh_er.export.plates.rows import only, people_of, places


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


def within_limits(values: Array, people: Array, min_people: int) -> Array:
    """Each value, or else the nearest limit. Where the limits would cross, that is the middle.

    If too few people have a value at all, it is 0.
    """
    holders = int(np.count_nonzero(np.bincount(people[~np.isnan(values)])))
    if holders < min_people:
        return values * 0
    return values.clip(*limits_of(values, people, min(min_people, (holders + 1) // 2)))


class Protected(NamedTuple):
    """Contents with no sequence too long, and no field that too few people have.

    Attributes:
        beyond: For each field but labels, how many of its cells are beyond its limits.
        cut_rows: For each plate, the rows left out because their parent had too many.
    """

    contents: Contents
    beyond: dict[str, int]
    cut_rows: dict[str, int]


def protected(plates: Sequence[Plate], contents: Contents, min_people: int) -> Protected:
    """A sequence that is cut keeps its last row.

    Values beyond a limit stay for now, so that gaps and sums are learned as they are. Whatever the
    model keeps of them goes through `within_limits`.
    """
    people, is_kept = people_of(plates, contents), {}
    for plate in plates:
        if plate.parent:
            parent, owners = contents[plate.name].parent, people[plate.parent]
            counts = np.bincount(parent, minlength=len(owners)).astype(float)
            most = limits_of(counts, owners, min_people)[1]
            position, left = places(parent)
            is_kept[plate.name] = (position < most - 1) | ((left == 0) & (most > 0))
    contents = only(plates, contents, is_kept)
    people, beyond = people_of(plates, contents), {}
    for plate in plates:
        values = contents[plate.name].values
        for name in (name for name, field in plate.fields.items() if field.kind != "label"):
            low, high = limits_of(values[name], people[plate.name], min_people)
            beyond[name] = int(np.count_nonzero((values[name] < low) | (values[name] > high)))
            if low > high:
                values[name] = values[name] * np.nan
    cut_rows = {name: int(np.count_nonzero(~mask)) for name, mask in is_kept.items()}
    return Protected(contents, beyond, cut_rows)
