"""The states of a number column, and the distribution of its values within each state.

Methods that take `xp` run on NumPy or on jax.numpy.
"""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from ihh_er.base.arrays import Array, ArrayValue
from ihh_er.base.limits import MAX_MAGNITUDE

_MOST_DECIMALS = 200  # so that the largest value, as a whole number, is still a finite float


class Span(NamedTuple):
    """The numbers from `low`, which is in it, up to `high`, which is not."""

    low: float
    high: float

    def intersection(self, other: "Span") -> "Span":
        return Span(max(self.low, other.low), min(self.high, other.high))


EVERYTHING = Span(-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Ranges(ArrayValue):
    """Ordered pieces of a grid. Each is uniform on its points, and a state is a run of pieces.

    Attributes:
        step: The distance between grid points.
        low, high: Each piece's first and last point, which are equal for a single value.
        rows: The rows in each piece.
        state: The state of each piece: 0, and then the same as the one before or one more.
    """

    step: Annotated[float, Meta(ge=1 / MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
    low: Array
    high: Array
    rows: Array
    state: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (
            self.step > 0
            and self.state.dtype.kind == "i"
            and self.low.shape == self.high.shape == self.rows.shape == self.state.shape
            and self.state[:1].tolist() == [0]
            and {*np.diff(self.state).tolist()} <= {0, 1}
            and (self.low <= self.high).all()
            and (self.high[:-1] < self.low[1:]).all()
            and (self.rows > 0).all()
        ):
            raise ValueError("the ranges of a number are not in order, or one has no rows")

    @property
    def size(self) -> int:
        """The number of states."""
        return int(self.state[-1]) + 1

    @cached_property
    def points(self) -> Array:
        """The number of grid points in each piece."""
        return np.round((self.high - self.low) / self.step) + 1

    @cached_property
    def counts(self) -> Array:
        """The rows in each state."""
        return np.bincount(self.state, self.rows)

    @cached_property
    def _shares(self) -> Array:
        """Each piece's share of its state."""
        return self.rows / self.counts[self.state]

    @cached_property
    def _end_pieces(self) -> tuple[Array, Array]:
        """Each state's first piece and its last."""
        starts = np.searchsorted(self.state, np.arange(self.size + 1))
        return starts[:-1], starts[1:] - 1

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """Each state's least value and its greatest."""
        return self.low[self._end_pieces[0]], self.high[self._end_pieces[1]]

    @cached_property
    def means(self) -> Array:
        """The mean within each state."""
        return np.bincount(self.state, self._shares * (self.low + self.high) / 2)

    @cached_property
    def variances(self) -> Array:
        """The variance within each state."""
        between = ((self.low + self.high) / 2 - self.means[self.state]) ** 2
        widths = self.high - self.low
        within = widths * (widths + 2 * self.step) / 12
        return np.bincount(self.state, self._shares * (between + within))

    @cached_property
    def _per_unit(self) -> float:
        """The power of ten that makes a whole number of every point of a piece with several."""
        return power_of_ten(self.step, *self.low[self.points > 1][:1])

    def states(self, values: Any, xp: Any = np) -> Any:
        """The state that holds each value, or else the nearest."""
        low, high = self.bounds
        return xp.searchsorted(xp.asarray((high[:-1] + low[1:]) / 2), values, side="right")

    def values(self, states: Any, piece_draw: Any, point_draw: Any, xp: Any = np) -> Any:
        """A value in each state, picked by two uniform draws."""
        start, end = (xp.asarray(pieces)[states] for pieces in self._end_pieces)
        piece = xp.searchsorted(xp.asarray(self._shares.cumsum()), piece_draw + states, "right")
        piece = xp.minimum(xp.maximum(piece, start), end)
        return self._point(piece, xp.floor(point_draw * xp.asarray(self.points)[piece]), xp)

    def _point(self, piece: Any, steps: Any, xp: Any = np) -> Any:
        """The grid point that is `steps` into each piece, as the float nearest to its decimal."""
        low, high = xp.asarray(self.low)[piece], xp.asarray(self.high)[piece]
        rounded = xp.round((low + steps * self.step) * self._per_unit) / self._per_unit
        return xp.where(low == high, low, xp.clip(rounded, low, high))

    def _nearest_piece(self, values: Any, xp: Any = np) -> Any:
        return xp.searchsorted(xp.asarray((self.high[:-1] + self.low[1:]) / 2), values, "right")

    def restored(self, values: Array) -> Array:
        """Float32 values as float64, without the rounding error of those that are grid points."""
        wide = values.astype(float)
        piece = self._nearest_piece(wide)
        exact = self._point(piece, np.round((wide - self.low[piece]) / self.step))
        return np.where(np.abs(exact - wide) <= 2 * np.abs(np.spacing(values)), exact, wide)

    def log_density(self, values: Any, xp: Any = np) -> Any:
        """log p(value | its state), as mass over step.

        The weight of one more row is kept for values outside every piece. Within a state of width
        w, at a distance d from it, that has the density w / (3 (w + d)²), whose integral is 1.
        """
        spare = 1 / (self.rows.sum() + 2)
        piece = self._nearest_piece(values, xp)
        low, high = xp.asarray(self.low)[piece], xp.asarray(self.high)[piece]
        is_inside = xp.maximum(low - values, values - high) <= self.step / 2
        inside = np.log((1 - spare) * self._shares / (self.points * self.step))

        least, greatest = (ends[self.state] for ends in self.bounds)
        widths = np.maximum(greatest - least, (self.high[-1] - self.low[0]) / 100) + self.step
        width, least, greatest = (xp.asarray(x)[piece] for x in (widths, least, greatest))
        distance = xp.maximum(xp.maximum(least - values, values - greatest), 0)
        outside = xp.log(width) - 2 * xp.log(width + distance) + math.log(spare / 3)
        return xp.where(is_inside, xp.asarray(inside)[piece], outside)

    def moments(self, probabilities: Array) -> Array:
        """The mean and the sd, shape (..., 2), under state probabilities of shape (..., states)."""
        centre = self.means[self.size // 2]
        offsets = self.means - centre
        shift = probabilities @ offsets
        variance = probabilities @ (self.variances + offsets**2) - shift**2
        return np.stack([centre + shift, np.sqrt(np.maximum(variance, 0))], -1)

    def quantiles(self, probabilities: Array, levels: Array) -> Array:
        """Shape (..., levels): the least grid point at which each level is reached."""
        cumulative = probabilities.cumsum(-1)
        state = (cumulative[..., None, :-1] < levels[:, None] - 1e-12).sum(-1)
        mass, total = (np.take_along_axis(x, state, -1) for x in (probabilities, cumulative))
        within_state = np.clip(1 - (total - levels) / np.maximum(mass, 1e-300), 0, 1)
        along = state + np.nan_to_num(within_state)
        ends = self._shares.cumsum()
        first, last = (pieces[state] for pieces in self._end_pieces)
        piece = np.clip(np.searchsorted(ends, along), first, last)
        share = np.clip(1 - (ends[piece] - along) / self._shares[piece], 0, 1)
        values = self._point(piece, np.ceil(share * self.points[piece]) - 1)
        return np.where(np.isnan(mass), np.nan, values)

    def _steps_under(self, limit: float) -> Array:
        """How many of each piece's points are under a limit."""
        pieces = np.arange(len(self.low))
        nearest = np.round((np.clip(limit, self.low, self.high) - self.low) / self.step)
        return nearest + (self._point(pieces, nearest) < limit)

    def shares(self, within: Span) -> Array:
        """The share of each state that is within a span."""
        inside = np.maximum(self._steps_under(within.high) - self._steps_under(within.low), 0)
        return np.bincount(self.state, self._shares * inside / self.points)

    def clipped(self, within: Span) -> tuple["Ranges", int]:
        """The part within a span that holds some of it, and the state at which that starts."""
        if within == EVERYTHING:
            return self, 0
        start, end = self._steps_under(within.low), self._steps_under(within.high)
        pieces = np.flatnonzero(end > start)
        low, high = self._point(pieces, start[pieces]), self._point(pieces, end[pieces] - 1)
        rows, first = (self.rows * (end - start) / self.points)[pieces], int(self.state[pieces[0]])
        return Ranges(self.step, low, high, rows, self.state[pieces] - first), first

    def parts(self, most: int) -> tuple[Array, list[str]]:
        """Runs of states with about equal rows: each state's run, and each run's span in words."""
        below = (self.counts.cumsum() - self.counts / 2) / self.counts.sum()
        part = np.unique((below * most).astype(int), return_inverse=True)[1]
        low, high = self.bounds
        return part, [span(low[part == i][0], high[part == i][-1]) for i in range(part[-1] + 1)]


def span(low: float, high: float, digits: int = 15) -> str:
    return f"{low:.{digits}g}" if low == high else f"{low:.{digits}g} to {high:.{digits}g}"


def power_of_ten(*numbers: float) -> float:
    """The least one, from 1 up, that makes whole numbers of these as they are written.

    >>> power_of_ten(36.5, 0.25), power_of_ten(500.0)
    (100.0, 1.0)
    """
    exponents = (Decimal(repr(float(x))).normalize().as_tuple().exponent for x in numbers)
    decimals = max(0, *(-int(exponent) for exponent in exponents))
    return 10.0 ** min(decimals, _MOST_DECIMALS)
