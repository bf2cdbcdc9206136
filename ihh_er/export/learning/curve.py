"""The smooth part of a number's density, over the ticks of its grid.

It is exponential within each of a few blocks, which are chosen together as in the Bayesian blocks
of Scargle and others (2013).
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import exprel

from ihh_er.base.arrays import Array
from ihh_er.export.gate import Gate

_CUTS, _MOST_GAPS = 64, 8  # places where a block may end, which bound the work
_NEIGHBOURS = 4  # values on each side, which show what is usual near a heap
_MOST_SINGLES = 1_000  # ticks of one block that are pieces by themselves
_EM_ROUNDS = 30
# How far the log density may rise across one block, and where the block's mean then lies.
_SLOPES = np.linspace(-8, 8, 160)
_MEANS = 1 / -np.expm1(-_SLOPES) - 1 / _SLOPES
# The nats that a row gains from the best slope, for means at even steps from 0 to 1.
_GAINS = np.max(np.outer(np.linspace(0, 1, 2_001), _SLOPES) - np.log(exprel(_SLOPES)), 1)


class Pull(NamedTuple):
    """How much likelier each tick is than its neighbours, since people round what they write.

    Attributes:
        units, shares: The share of the values that are rounded to each unit. The first is 1.
        heaps: Ticks that have no pull, as they are modelled by themselves.
    """

    units: Array
    shares: Array
    heaps: Array = np.zeros(0)

    @classmethod
    def of(cls, ticks: Array, people: Array, units: Array, price: float) -> Self:
        """Picks units by forward selection. No value outweighs the third: a heap is no habit."""
        people = np.minimum(people, np.sort(people)[-3:][0])
        best, score = cls(np.ones(1), np.ones(1)), 0.0
        for unit in units:
            by_chance = best.shares @ (np.gcd(best.units.astype(int), int(unit)) / unit)
            if people @ (ticks % unit == 0) <= people.sum() * by_chance + price:
                continue
            tried = np.append(best.units, unit)
            kinds = (ticks[:, None] % tried == 0) @ 2 ** np.arange(len(tried))
            counts = np.bincount(kinds, people)
            pulls = tried * (np.flatnonzero(counts)[:, None] >> np.arange(len(tried)) & 1)
            counts, shares = counts[counts > 0], np.append(best.shares, 1 / len(tried))
            weighted = pulls.T * counts / counts.sum()
            for _ in range(_EM_ROUNDS):
                shares = shares * weighted.dot(1 / pulls.dot(shares))
            if (gain := counts @ np.log(pulls @ shares)) > score + price:
                best, score = cls(tried, shares), gain
        return best

    def at(self, ticks: Array) -> Array:
        return (ticks[..., None] % self.units == 0) @ (self.units * self.shares)

    def under(self, ticks: Array) -> Array:
        """Sums the pull of the ticks under each of these. It rises by 1 a tick on average."""
        of_heaps = np.append(0, self.at(self.heaps).cumsum())[self.heaps.searchsorted(ticks)]
        return np.ceil(ticks[..., None] / self.units) @ (self.units * self.shares) - of_heaps

    def usual(self, ticks: Array, people: Array) -> Array:
        """Returns how many people each of these ticks would have, were it like its neighbours."""
        place, totals = np.arange(len(ticks)), np.append(0, people.cumsum())
        first, last = (place - _NEIGHBOURS).clip(0), (place + _NEIGHBOURS).clip(max=len(ticks) - 1)
        around = self.under(ticks[last] + 1) - self.under(ticks[first])
        pull = self.at(ticks)
        others = totals[last + 1] - totals[first] - people
        return np.maximum(others * pull / np.maximum(around - pull, pull), 1e-9)


class Curve(NamedTuple):
    """Blocks of ticks, end to end. Along the total pull, the density in each is exponential.

    Attributes:
        edges: Each block's first tick, and then one past the last.
        slopes: How far the log density rises across each.
    """

    edges: Array
    rows: Array
    slopes: Array
    pull: Pull

    @classmethod
    def of(cls, ticks: Array, is_real: Array, ends: Array, pull: Pull, gate: Gate) -> Self:
        """Fits the blocks with the best BIC to the ticks, by dynamic programming.

        Each is empty, or passes the gate by its real ticks, which are those that were not folded.
        """
        cuts = _round_cuts(ticks, ends, round(2 * gate.min_people * gate.rows_each))
        cell = cuts.searchsorted(ticks, "right") - 1
        # No block gains by ending in the middle of a gap.
        cuts = cuts[np.bincount(np.concatenate([[0, len(cuts) - 1], cell, cell + 1])) > 0]
        cell, size = cuts.searchsorted(ticks, "right") - 1, len(cuts) - 1
        along = pull.under(cuts)
        middles = pull.under(ticks) + pull.at(ticks) / 2 - along[0]
        along -= along[0]
        totals = (np.append(0, np.bincount(cell, x, size).cumsum()) for x in (None, middles))
        rows, sums, widths = (x - x[:, None] for x in (*totals, along))  # of cells i up to j
        rows, widths = rows.clip(0), widths.clip(1e-9)

        people, price = rows / gate.rows_each, np.log(gate.size) / 2
        means = ((sums / rows.clip(1) - along[:, None]) / widths).clip(0, 1)
        of_slopes = people * _GAINS.take(np.rint(means * (len(_GAINS) - 1)).astype(int)) - price
        heights = np.log(rows.clip(1) / widths)
        scores = people * heights + of_slopes.clip(0) - 2 * price  # for its end and its height
        is_allowed = gate.take(is_real).passes_runs(cell[is_real], size) | (rows == 0)
        is_allowed[0, -1] = True
        scores[~is_allowed] = -np.inf

        best, starts = np.zeros(size + 1), np.zeros(size + 1, int)
        for stop in range(1, size + 1):
            options = best[:stop] + scores[:stop, stop]
            starts[stop] = start = options.argmax()
            best[stop] = options[start]
        path = [size]
        while path[0]:
            path.insert(0, starts[path[0]])
        blocks = path[:-1], path[1:]
        counts = np.where(rows[blocks] > 0, gate.rounded(rows[blocks]), 0)
        slopes = np.interp(means[blocks], _MEANS, _SLOPES) * (of_slopes[blocks] > 0)
        return cls(cuts[path], counts, slopes.round(2), pull)

    def rows_under(self, ticks: Array) -> Array:
        block = (self.edges.searchsorted(ticks, "right") - 1).clip(max=len(self.rows) - 1)
        along, slopes = self.pull.under(self.edges), self.slopes[block]
        part = (self.pull.under(ticks) - along[block]) / np.diff(along).clip(1e-9)[block]
        part = part.clip(0, 1) * exprel(slopes * part.clip(0, 1)) / exprel(slopes)
        return (self.rows.cumsum() - self.rows)[block] + self.rows[block] * part

    def knots(self, per_row: float) -> Array:
        """Returns ticks between which the curve is nearly flat, at least `per_row` for a row."""
        steepness = np.abs(self.slopes)
        counts = np.ceil(2 * steepness + self.rows * per_row * (1.5 + steepness / 2)).astype(int)
        blocks = zip(self.edges, self.edges[1:], counts.clip(1) + 1, strict=False)
        return np.concatenate([np.linspace(*block).round() for block in blocks])

    def common_ticks(self, least: float) -> Array:
        """Returns the ticks at which the curve expects at least so many rows."""
        multiples = [
            np.arange(np.ceil(start / unit) * unit, stop, unit)
            for start, stop, rows in zip(self.edges, self.edges[1:], self.rows, strict=False)
            for unit in self.pull.units
            if (stop - start) / unit <= min(_SLOPES[-1] * rows / least, _MOST_SINGLES)
        ]
        ticks = np.concatenate([np.zeros(0), *multiples])
        return ticks[self.rows_under(ticks + 1) - self.rows_under(ticks) >= least]


def _round_cuts(ticks: Array, ends: Array, few: int) -> Array:
    """Returns where a block may end: evenly by rank and by value, at 0, and around the widest gaps.

    Each is as coarse as the `few` values around it are far apart, so it marks none of them.
    """
    ticks, cuts = np.sort(ticks), [ends[0], ends[1] + 1, *([0, 1] if ends[0] < 0 else [])]
    levels = np.sin(np.linspace(0, np.pi / 2, min(_CUTS, len(ticks)) + 1)[1:-1]) ** 2
    ranks = np.round(levels * (len(ticks) - 1)).astype(int)
    around = ticks.take(ranks + few // 2, mode="clip") - ticks.take(ranks - few // 2, mode="clip")
    by_value = np.linspace(ends[0], ends[1], _CUTS + 1)[1:-1]
    for places, spread in ((ticks[ranks], around), (by_value, np.ptp(ends) / _CUTS)):
        unit = 10 ** np.floor(np.log10(np.maximum(spread, 1)))
        cuts += [*np.round(places / unit) * unit]
    widest = np.argsort(np.diff(ticks))[-_MOST_GAPS:]
    for edges, way in ((widest, 1), (widest + 1, -1)):
        inner = ticks[(edges - way * few).clip(0, len(ticks) - 1)]
        unit = 10 ** np.ceil(np.log10(np.abs(ticks[edges] - inner).clip(1)))
        cuts += [*(ticks[edges] // unit + (way > 0)) * unit]
    return np.unique(np.clip(cuts, ends[0], ends[1] + 1))
