"""How a column's states appear in a question: as labels, as bins, or as a number's values."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.inference.elimination.evidence import numeric
from ihh_er.schema.column import Column, Label
from ihh_er.schema.ranges import EVERYTHING, Ranges, Span


class View(NamedTuple):
    """Its cells are what a question tells apart. A blank is in none of them.

    Attributes:
        labels: The cells that have names; none for a column that is summed up by its mean.
        states: The states that are in a cell.
        matrix: For bins, shape (states, bins + 1): the share of each state in each, or in none.
        ranges: For a number without bins, the values of its cells, which are its states.
    """

    column: Column
    labels: tuple[Label, ...]
    states: slice
    matrix: Array | None = None
    ranges: Ranges | None = None

    @classmethod
    def of(
        cls,
        column: Column,
        edges: Sequence[float] | None = None,
        within: Span = EVERYTHING,
        as_number: bool = False,
    ) -> "View":
        """With the bins between `edges`, if any. The evidence keeps the column `within` a span."""
        recorded = slice(column.recorded_states or None)
        if edges is None and not (as_number or column.ranges):
            return cls(column, column.labels, recorded)
        ranges = numeric(column)
        if edges is None:
            inside, start = ranges.clipped(within)
            return cls(column, (), slice(start, start + inside.size), ranges=inside)
        bins = [Span(*pair) for pair in itertools.pairwise(edges)]
        shares = np.column_stack([ranges.shares(span.intersection(within)) for span in bins])
        shares /= np.maximum(ranges.shares(within), 1e-300)[:, None]
        matrix = np.column_stack([shares, np.maximum(1 - shares.sum(1), 0)])
        labels = tuple(f"[{span.low:.15g}, {span.high:.15g})" for span in bins)
        return cls(column, labels, recorded, matrix)

    @property
    def size(self) -> int:
        """The number of cells. A normal or lognormal column has two: its mean and its sd."""
        if self.ranges:
            return self.ranges.size
        if self.matrix is not None:
            return len(self.labels) + 1  # the last is for what lies outside every bin
        return len(self.labels) or 2

    def cells(self, by_state: Array, axis: int) -> Array:
        """The sums over each cell, along an axis of states."""
        recorded = by_state[(slice(None),) * axis + (self.states,)]
        if self.matrix is None:
            return recorded
        return np.moveaxis(np.tensordot(recorded, self.matrix, (axis, 0)), -1, axis)

    def pick(self, states: Array, uniform: Array) -> Array:
        """A cell for each state, or -1. A uniform draw settles a state that is in several."""
        start, stop, _ = self.states.indices(self.column.states)
        is_inside = (start <= states) & (states < stop)
        cells = np.where(is_inside, states - start, 0)
        if self.matrix is not None:
            cells = (self.matrix.cumsum(1)[cells, :-1] <= uniform[:, None]).sum(1)
        return np.where(is_inside, cells, -1)


def checked_edges(name: str, edges: Iterable[float]) -> tuple[float, ...]:
    try:
        rising = tuple(map(float, edges)) if not isinstance(edges, str) else ()
    except (TypeError, ValueError):
        rising = ()
    if len(rising) < 2 or any(map(math.isnan, rising)) or list(rising) != sorted(set(rising)):
        raise InputError(
            f"The bins of {quoted(name)} are two or more rising edges, such as [0, 65, inf], not "
            f"{edges!r}."
        )
    return rising
