"""Whether synthetic rows sit too near real ones.

The distance between two rows is the number of variables that differ, with numbers cut at deciles.
"""

from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.reporting.comparing.detector import FEWEST_PEOPLE
from ihh_er.reporting.comparing.shares import BucketCounts, chances
from ihh_er.reporting.comparing.sides import FALSE_ALARM, Sides, coarse

_MOST_PROBED, _MOST_SEARCHED = 1_000, 50_000  # rows whose nearest is found, and among how many
_BINS, _MOST_LABELS = 10, 250  # a cell is one byte
_CLOSEST = 0.05  # the share of real rows whose distance to their nearest counts as very near


class Copies(NamedTuple):
    """The shares of rows that are within so many differences of another person's real row."""

    distance: int
    real: float
    synthetic: float
    is_bad: bool


def copies(sides: Sides) -> Copies | None:
    """At the small distance where synthetic rows are most in excess. None if there are too few."""
    sides = sides.at_most(_MOST_SEARCHED)
    if not sides.variables or min(len(np.unique(x)) for x in sides.people) < FEWEST_PEOPLE:
        return None
    real, synthetic = _cells(sides)
    people, real_rows = sides.people[0], enumerate(real.T[:_MOST_PROBED])
    of_real = np.array([_distances(real, row)[people != people[i]].min() for i, row in real_rows])
    of_synthetic = np.array([_distances(real, row).min() for row in synthetic.T[:_MOST_PROBED]])
    distances, results = range(int(np.quantile(of_real, _CLOSEST)) + 1), []
    for distance in distances:
        near = [
            BucketCounts.of(1 * (nearest <= distance), side[: len(nearest)], 2)
            for nearest, side in zip((of_real, of_synthetic), sides.people, strict=True)
        ]
        # Real rows are near each other in twos.
        near[0] = near[0]._replace(design_effects=2 * near[0].design_effects)
        shares = near[0].shares[1], near[1].shares[1]
        chance = chances(near[0], near[1])[1] / 2 if shares[1] > shares[0] else 1
        results.append((chance, Copies(distance, *shares, chance < FALSE_ALARM / len(distances))))
    failures = [result for result in results if result[1].is_bad]
    return min(failures or results[:1])[1]


def _cells(sides: Sides) -> list[Array]:
    """For each side, shape (variables, rows)."""
    cells = [
        [
            coarse(values, x.sides[0], bool(x.labels), _MOST_LABELS if x.labels else _BINS)
            for values in x.sides
        ]
        for x in sides.variables
    ]
    return [np.array(side) for side in zip(*cells, strict=True)]


def _distances(cells: Array, row: Array) -> Array:
    return (cells != row[:, None]).sum(0, dtype=np.int16)
