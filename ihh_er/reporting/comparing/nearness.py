"""Whether synthetic rows sit too near real ones.

The distance between two rows is the number of variables that differ, with numbers cut at deciles.
"""

from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.reporting.comparing.detector import FEWEST_PEOPLE
from ihh_er.reporting.comparing.shares import BucketCounts, chances
from ihh_er.reporting.comparing.sides import FALSE_ALARM, Sides, Variable, coarse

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
    people, probed = sides.split(sides.people), sides.split(np.arange(len(sides.people)))
    if not sides.variables or min(len(np.unique(x)) for x in people) < FEWEST_PEOPLE:
        return None
    real, synthetic = sides.split(np.array([_cells(x, sides) for x in sides.variables]))
    own_rows = zip(people[0], real.T[:_MOST_PROBED], strict=False)
    of_real = [_distances(real, row)[people[0] != person].min() for person, row in own_rows]
    of_synthetic = [_distances(real, row).min() for row in synthetic.T[:_MOST_PROBED]]
    nearest = np.array(of_real + of_synthetic)
    sides = sides.take(np.concatenate([rows[:_MOST_PROBED] for rows in probed]))
    distances, results = range(int(np.quantile(of_real, _CLOSEST)) + 1), []
    for distance in distances:
        near = list(BucketCounts.of(1 * (nearest <= distance), 2, sides))
        # Real rows are near each other in twos.
        near[0] = near[0]._replace(design_effects=2 * near[0].design_effects)
        shares = near[0].shares[1], near[1].shares[1]
        chance = chances(*near)[1] / 2 if shares[1] > shares[0] else 1
        results.append((chance, Copies(distance, *shares, chance < FALSE_ALARM / len(distances))))
    failures = [result for result in results if result[1].is_bad]
    return min(failures or results[:1])[1]


def _cells(variable: Variable, sides: Sides) -> Array:
    bins = _MOST_LABELS if variable.labels else _BINS
    return coarse(variable.values, sides.real(variable.values), bool(variable.labels), bins)


def _distances(cells: Array, row: Array) -> Array:
    """From a row to each of those in `cells`, whose shape is (variables, rows)."""
    return (cells != row[:, None]).sum(0, dtype=np.int16)
