"""How many rows of one person a release counts, chosen from a noisy count of people by rows.

A higher bound means more noise. A lower one means that more rows are replaced by copies of others.
"""

import math
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.privacy.accountant import Accountant
from ihh_er.privacy.curator import Curator
from ihh_er.privacy.units import RowBound

# Three bins to each doubling, from 1 row to 1,024. The last bin also holds everyone with more.
_EDGES = np.unique(np.round(2 ** (np.arange(32) / 3)).astype(int))
_SIZES = np.arange(1, _EDGES[-1])
_FALSE_ALARM = 0.005  # over a bin's size squared, so noise feigns a return in 1 release of 300
# The rest are set by hand. A link has about 4 times the noise of a count that has the whole budget,
# and a replaced row differs from its replacement by about 1/8 in a typical probability.
_ROWS_PER_NOISE = 4 * 8
_FALL = 3  # the power of the size at which an unclear bin falls off; at 2, rows add up without end
_LEAST_USED = 0.6  # of the bound, by the mean person, so the noise is within 1.7 times the least
_UNLIKE = 0.5  # sds by which the two differ in a column that does depend on frequent visits


class Visits(NamedTuple):
    """A bound, and what is known of the people that it applies to.

    Attributes:
        people: How many have one row, two rows, and so on, up to the most that are seen.
        design_effect: How many rows are to be counted as one, in an interval.
    """

    bound: RowBound
    people: Array
    design_effect: float

    @classmethod
    def stated(cls, max_rows: int) -> "Visits":
        return cls(RowBound(max_rows, max_rows), np.ones(1), max_rows)

    def scaled_to(self, rows: float) -> Array:
        """`people`, had so many rows counted. That adds those whose own bins the noise hid."""
        return self.people * rows / (self.people @ self.bound.counted(_SIZES[: len(self.people)]))


def count_people(curator: Curator) -> Array:
    """How many have one row, two rows, and so on, up to the most that are seen. It is one query.

    A bin counts if it is clear of the noise. Once some people are seen to return, the bins that
    follow count too, up to the first that is not above 0, but they must fall off.
    """
    noisy, scale = curator.people_by_rows(_EDGES[:-1])
    sizes, widths = (_EDGES[:-1] + _EDGES[1:] - 1) / 2, np.diff(_EDGES)
    is_clear = noisy > curator.accountant.budget.noise(float(scale)).isf(_FALSE_ALARM / sizes**2)
    each = noisy * is_clear / widths
    for i in np.flatnonzero(~is_clear[2:]) + 2:
        each[i] = np.clip(noisy[i] / widths[i], 0, each[i - 1] * (sizes[i - 1] / sizes[i]) ** _FALL)
    people = np.repeat(np.where(each * widths < 0.5, 0, each), widths)
    return np.trim_zeros(people, "b") if people.any() else np.ones(1)


def for_a_stand_in(people: Array, max_rows: int | None) -> Visits:
    """It draws each number of rows as often as it was counted, which makes up for a low bound."""
    at_least = people[::-1].cumsum()[::-1] / people.sum()
    is_used = at_least.cumsum() / _SIZES[: len(people)] >= _LEAST_USED
    return Visits.stated(max_rows or int(is_used.sum()))._replace(people=people)


def for_a_network(seen: Array, accountant: Accountant, columns: int) -> Visits:
    """With the bound that has the least expected error."""
    budget, people = accountant.budget, np.pad(seen, (0, len(_SIZES) - len(seen)))
    sensitivity = math.sqrt(columns) if budget.is_gaussian else columns  # of all histograms
    noise = _ROWS_PER_NOISE * budget.noise(budget.scale(sensitivity, accountant.total)).std()
    bounds = [_balanced(people, int(edge) - 1) for edge in _EDGES if edge <= len(seen) + 1]
    bound = min(bounds, key=lambda x: math.hypot(noise * x.most, _replaced(people, x)))
    # One person's rows may all be alike. The bias from the replaced rows is added as a variance.
    counted = bound.counted(_SIZES)
    variance = people @ counted**2 + (_UNLIKE * _replaced(people, bound)) ** 2
    return Visits(bound, seen, round(variance / (people @ counted), 2))


def _balanced(people: Array, whole: int) -> RowBound:
    """Those with more than `whole` rows count as their mean, so as a group they keep their rows."""
    frequent = people[whole:]
    most = round(frequent @ _SIZES[whole:] / frequent.sum()) if frequent.any() else whole
    return RowBound(whole, most)


def _replaced(people: Array, bound: RowBound) -> float:
    """The rows that are left out or, if they are more, the rows that are counted again."""
    surplus = _SIZES - bound.counted(_SIZES)
    return float(max(people @ surplus.clip(0), people @ (-surplus).clip(0)))
