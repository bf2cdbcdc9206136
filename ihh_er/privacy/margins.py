"""Each column's own distribution, from a few rounds of noisy histograms.

The first round's bins come from the spec. Each later round cuts a number at the quantiles that the
earlier ones suggest, so the bins close in on where the rows are.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, rounded
from ihh_er.network.provenance import Accuracy
from ihh_er.privacy.curator import Counts, Curator, Cuts
from ihh_er.privacy.declared import Declared
from ihh_er.privacy.density import StepDensity, smoothed
from ihh_er.privacy.reconcile import nearest_with_total
from ihh_er.schema.column import Column
from ihh_er.schema.ranges import Ranges

# These are tuned.
MARGIN_SHARES = (0.1, 0.15, 0.2, 0.25, 0.3)  # of what the histograms get, for each round
_FIRST_BINS, _FEWEST_BINS, _MOST_BINS = 12, 4, 60
_BINS = 1.7  # times the root of the rows over the noise
_PIECES = 64  # of a number's finished shape, beside the bins that were measured
_MOST_BUSY = 10  # bins, past which a column gets no more of the budget
_SPLIT = 4  # fair shares of the rows, past which a bin is cut evenly
_CROWDED, _CROWDED_SDS = 0.1, 10  # of the rows and of the noise, in one bin of several values

_BLANKS_CLEAR, _VISIBLE = 3, 2  # noise sds, which noise alone passes in 0.1% and 2% of counts
_TAIL_CLEAR = 4  # likewise in 0.003%, since a false count far out moves the mean a long way
_WEIGHT_STEPS = 16  # weights are whole numbers, and these come within 4% of the best ones
_LEAST_SD = 0.1  # of a count, so that a huge epsilon gives no infinite precision
_POWERS = 4 ** np.arange(21, dtype=np.int64)  # the last is past the most ticks of any range


class Histogram(NamedTuple):
    starts: Array  # the first tick of each bin; the last bin is the blank
    counts: Array
    sd: float


class Margin(NamedTuple):
    """What the histograms say of one column.

    Attributes:
        shape: The rows that record it. For labels, each piece is one label.
        blanks: The rows that do not, or 0 if the noise hides them.
        sd: Of the noise on one count, with all rounds taken together.
        unplaced: If a number's fullest bin was still crowded after the last round, its rows.
    """

    declared: Declared
    shape: StepDensity
    blanks: float
    sd: float
    unplaced: float = 0.0

    @property
    def least_visible(self) -> float:
        """The smallest count that stands out of the noise."""
        return max(_VISIBLE * self.sd, 0.5)

    @property
    def hidden(self) -> float:
        """The rows at each end of a number that cannot be placed. Noise could feign as many."""
        return _TAIL_CLEAR * self.sd

    @property
    def visible(self) -> int:
        """How many labels stand out of the noise or, of a number, how many bins could."""
        edges, rows = self.shape
        alone = (np.diff(edges) == 1) & (rows > self.least_visible)
        spread = 0 if self.declared.is_labelled else rows[~alone].sum()
        return min(int(alone.sum() + spread / (2 * self.least_visible)), self.declared.points)

    def leverage(self, ranges: Ranges) -> tuple[float, float]:
        """At each end, the hidden rows' distance from the mean over that of the last state."""
        mean = np.average(ranges.means, weights=ranges.counts)
        edges = self.declared.values(self.shape.inside(self.hidden).astype(np.int64))
        to_state = np.maximum(np.abs(ranges.means[[0, -1]] - mean), ranges.step)
        low, high = np.maximum(np.abs(edges - mean) / to_state, 1).round(2).tolist()
        return low, high

    def counts(self, column: Column) -> Array:
        """The rows in each state of the finished column."""
        recorded = column.ranges.counts if column.ranges else self.shape.rows
        return np.append(recorded, self.blanks) if column.has_blank_state else recorded

    def states(self, most: int) -> tuple[Column, Array]:
        """The finished column, and the first tick of each state and then of the blank.

        A number has about `most` states, which are finer in the tails.
        """
        declared, (edges, rows) = self.declared, self.shape
        keeps_blanks = self.blanks > 0 and declared.blanks != "fill"
        column = dataclasses.replace(declared.column, has_blank_state=keeps_blanks)
        if column.is_categorical:
            return column, edges
        starts = np.unique(edges[np.searchsorted(edges, _cuts(self.shape, most, 0, 1))])
        if declared.breaks:
            starts = np.union1d(starts, declared.breaks)
            edges, rows = self.shape.cut(declared.breaks)
        state = np.searchsorted(starts, edges[:-1], "right") - 1
        lows, highs = declared.values(edges[:-1]), declared.values(edges[1:] - 1)
        ranges = Ranges(declared.step, lows, highs, rows, state)
        return dataclasses.replace(column, ranges=ranges), starts


def measure_margins(
    curator: Curator, columns: Mapping[str, Declared]
) -> tuple[float, dict[str, Margin]]:
    """The noisy number of rows, and each column's margin. It makes a query for each round."""
    cuts = {name: _first_cuts(column) for name, column in columns.items()}
    busy = {name: min(column.points, _MOST_BUSY) for name, column in columns.items()}
    histograms: dict[str, list[Histogram]] = {name: [] for name in columns}
    margins: dict[str, Margin] = {}
    for number in range(1, len(MARGIN_SHARES) + 1):
        for name, histogram in _measure_round(curator, number, cuts, busy).items():
            histograms[name].append(histogram)
        rows = _total_rows([histogram for rounds in histograms.values() for histogram in rounds])
        for name, column in columns.items():
            margin = margins[name] = _margin(column, histograms[name], rows, margins.get(name))
            busy[name] = int(np.clip(margin.visible + (margin.blanks > 0), 1, _MOST_BUSY))
            if not column.is_labelled:
                cuts[name] = _next_cuts(margin.shape, histograms[name], rows)
    for name, margin in margins.items():
        if not margin.declared.is_labelled:
            margins[name] = margin._replace(shape=margin.shape.tapered(margin.hidden))
    return rows, margins


def _measure_round(
    curator: Curator, number: int, cuts: Cuts, busy: Mapping[str, int]
) -> dict[str, Histogram]:
    """A histogram of each column. `busy` is how many of its bins are expected to hold rows."""
    # k bins have the error k * noise and the cost 1 / noise², so the best noise is k^(-1/3).
    weights = [round(_WEIGHT_STEPS * (busy[name] - 0.5) ** (1 / 3)) for name in cuts]
    query = Counts([{name: starts} for name, starts in cuts.items()], weights)
    answers = curator.counts(f"histograms, round {number}", query)
    sd_per_scale = 1 if curator.accountant.budget.is_gaussian else math.sqrt(2)
    return {
        name: Histogram(cuts[name], counts, math.hypot(float(scale) * sd_per_scale, _LEAST_SD))
        for name, (counts, scale) in zip(cuts, answers, strict=True)
    }


def _total_rows(histograms: Sequence[Histogram]) -> float:
    totals = [histogram.counts.sum() for histogram in histograms]
    precision = [1 / (len(histogram.counts) * histogram.sd**2) for histogram in histograms]
    return max(float(np.average(totals, weights=precision)), 1)


def accuracy_of(
    rows: float, margins: Mapping[str, Margin], columns: Mapping[str, Column]
) -> Accuracy:
    noise = {
        name: float(rounded(np.hypot(margin.sd, margin.unplaced / 2), 4))
        for name, margin in margins.items()
    }
    visible = {name: margin.visible for name, margin in margins.items()}
    coarse = tuple(name for name, margin in margins.items() if margin.unplaced)
    leverage = {
        name: margin.leverage(ranges)
        for name, margin in margins.items()
        if (ranges := columns[name].ranges)
    }
    return Accuracy(round(rows), noise, visible, coarse, leverage=leverage)


def _first_cuts(column: Declared) -> Array:
    """Every label; or equal bins, with each end and 0 alone, and powers of 4 around 0."""
    points = column.points
    if column.is_labelled or points <= 1.5 * _FIRST_BINS:
        return np.arange(points + 1)
    equal = np.linspace(0, points, _FIRST_BINS + 1).round().astype(np.int64)
    offsets = np.append(0, _POWERS[equal[1] / 2 > _POWERS])
    zero = np.clip(round(-column.low / column.step), 0, points - 1)
    ticks = [*equal, 1, points - 1, *(zero + offsets), *(zero - offsets)]
    return np.unique(np.clip(ticks, 0, points))


def _next_cuts(shape: StepDensity, histograms: Sequence[Histogram], rows: float) -> Array:
    """Every other round is offset by half a bin, so that its cuts fall between the last ones."""
    last, offset = histograms[-1], len(histograms) % 2 / 2
    bins = int(np.clip(_BINS * math.sqrt(rows / last.sd), _FEWEST_BINS, _MOST_BINS))
    return np.union1d(_cuts(shape, bins, offset), _splits(last, bins))


def _splits(last: Histogram, bins: int) -> Array:
    """Ticks that cut each crowded bin evenly, since the shape within it is only a guess."""
    counts = last.counts[:-1]
    fair = max(counts.sum() / bins, last.sd)
    ticks = [np.zeros(1)]
    for i in np.flatnonzero(counts > _SPLIT * fair):
        parts = int(min(2 * counts[i] / fair, 2 * bins))
        ticks.append(np.linspace(last.starts[i], last.starts[i + 1], parts + 1))
    return np.concatenate(ticks).round().astype(np.int64)


def _cuts(shape: StepDensity, bins: int, offset: float, taper: float = 0.5) -> Array:
    """Ticks at quantiles. A value that fills half of a bin stands alone.

    The levels are evenly spaced if `taper` is 0, and have the arcsine spacing if it is 1.
    """
    if shape.edges[-1] <= bins:
        return np.arange(shape.edges[-1] + 1)
    even = (np.arange(1, bins + (offset > 0)) - offset) / bins
    levels = (1 - taper) * even + taper * np.sin(even * np.pi / 2) ** 2
    ticks = shape.quantiles(levels).round().astype(np.int64)
    is_heavy = shape.rows / np.diff(shape.edges) > shape.rows.sum() / (2 * bins)
    heavy = [np.arange(shape.edges[i], shape.edges[i + 1] + 1) for i in np.flatnonzero(is_heavy)]
    return np.unique(np.concatenate([shape.edges[[0, -1]], ticks, *heavy]))


def _margin(
    column: Declared, histograms: Sequence[Histogram], rows: float, last: Margin | None
) -> Margin:
    precision = np.array([histogram.sd**-2 for histogram in histograms])
    sd = float(precision.sum() ** -0.5)
    blanks = float(np.average([histogram.counts[-1] for histogram in histograms], 0, precision))
    blanks = min(blanks, rows - 0.5) if blanks > max(_BLANKS_CLEAR * sd, 0.5) else 0.0
    if column.is_labelled:
        counts = np.average([histogram.counts[:-1] for histogram in histograms], 0, precision)
        counts = nearest_with_total(counts, rows - blanks) + 1 / column.points
        return Margin(column, StepDensity(np.arange(column.points + 1), counts), blanks, sd)
    rough = last.shape if last else _above_the_noise(histograms[0])
    measured = np.unique(np.concatenate([histogram.starts for histogram in histograms]))
    edges = np.union1d(_cuts(rough, _PIECES, 0, 1), measured)
    shape = _shape(edges, rough, histograms, rows - blanks, sd)
    in_bin = np.add.reduceat(shape.rows, np.searchsorted(edges, measured[:-1]))
    fullest = float(in_bin[np.diff(measured) > 1].max(initial=0))
    is_crowded = fullest > max(_CROWDED * shape.rows.sum(), _CROWDED_SDS * sd)
    return Margin(column, shape, blanks, sd, fullest * is_crowded)


def _above_the_noise(histogram: Histogram) -> StepDensity:
    """No bin is quite empty, so that every quantile is defined."""
    rows = np.maximum(histogram.counts[:-1] - _VISIBLE * histogram.sd, 1e-3)
    return StepDensity(histogram.starts, rows)


def _shape(
    edges: Array, rough: StepDensity, histograms: Sequence[Histogram], total: float, total_sd: float
) -> StepDensity:
    """The rows between `edges` that best explain all of the histograms, and add up to `total`."""
    pieces = edges[:-1]
    in_bins = [(x.starts[:-1, None] <= pieces) & (pieces < x.starts[1:, None]) for x in histograms]
    sums = np.vstack([*in_bins, np.ones(len(pieces))])
    noisy = np.hstack([*(x.counts[:-1] for x in histograms), total])
    sds = np.hstack([*(np.full(len(x.counts) - 1, x.sd) for x in histograms), total_sd])
    shape = smoothed(edges, rough, sums, noisy, sds)
    return StepDensity(edges, shape.rows * total / shape.rows.sum())
