"""A question, checked against its network, and the form that every method answers it in."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.families.slicer import Scope
from ihh_er.graph.graph import Names, as_names
from ihh_er.inference.elimination.evidence import Evidence, Values, numeric, read_evidence
from ihh_er.network.network import Network, check_network
from ihh_er.schema.column import Column, Label
from ihh_er.schema.ranges import EVERYTHING, Ranges, Span

Bins = Mapping[str, Sequence[float]] | None

_RARELY = 0.05  # of the share of all rows that record the column
_FEWEST_ROWS = 1.5  # expected; the prior alone supplies up to 1


class View(NamedTuple):
    """How a column's states appear in a question: as labels, as bins, or as a number's values.

    Its cells are what the question tells apart. A blank is in none of them.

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


class Question(NamedTuple):
    """The distribution of `targets` in each group of `by`, at an equal mix of `adjust`."""

    targets: Scope
    by: Scope
    adjust: Scope
    evidence: Evidence
    views: Mapping[str, View]  # of the targets and of `by`
    edges: Mapping[str, tuple[float, ...]]  # of those among them that are cut into bins
    tail: float | None  # the probability on each side of the interval, if there is to be one

    @property
    def asked(self) -> Scope:
        return self.by + self.adjust + self.targets

    @property
    def conditions(self) -> Scope:
        """Every other column that it names."""
        named = dict.fromkeys((*self.by, *self.adjust, *self.evidence.columns))
        return tuple(name for name in named if name not in self.targets)

    @property
    def view(self) -> View:
        """The first target's."""
        return self.views[self.targets[0]]

    @property
    def is_pooled(self) -> bool:
        """Whether a group's answer is an average over states, which needs their shares."""
        return bool(self.adjust) or any(self.views[name].matrix is not None for name in self.by)

    @property
    def groups(self) -> tuple[int, ...]:
        return tuple(len(self.views[name].labels) for name in self.by)

    @property
    def cells(self) -> tuple[int, ...]:
        return tuple(self.views[name].size for name in self.targets)

    def named_cells(self, cells: Array) -> Array:
        """From shape (G, C, batch), without the cells for values that are in no bin."""
        named = (slice(len(self.views[name].labels)) for name in self.targets)
        inside = cells.reshape(len(cells), *self.cells, -1)[:, *named]
        return inside.reshape(len(cells), -1, cells.shape[-1])


class Answer(NamedTuple):
    """For G groups and C cells of the targets. A group with no answer is NaN.

    Attributes:
        cells: Shape (G, C): their probabilities among the rows that record the targets. For a
            normal or lognormal target, its mean and its sd.
        recorded: Shape (G,): the probability that a row records the targets.
        share: Shape (G,): that of the evidence, the group and a recorded target together. Under
            `adjust`, the share of rows that would say as much if they needed no adjusting.
    """

    cells: Array
    recorded: Array
    share: Array


def read_question(
    net: Network,
    target: Names,
    by: Names,
    *,
    given: Values,
    bins: Bins,
    level: Any,
    do: Values = None,
    adjust: Names = None,
    as_number: bool = False,
) -> Question:
    check_network(net)
    targets, groups, mixed = (tuple(map(net.graph.find, as_names(x))) for x in (target, by, adjust))
    asked = groups + mixed + targets
    if not targets or len(set(asked)) < len(asked):
        raise InputError(f"Name at least one target, and no column twice: [{listing(asked)}].")
    tail, edges = _tail(net, level), _edges(net, bins, groups + targets)
    evidence = read_evidence(net, given, do, asked)
    spans = dict(evidence.spans)
    views = {
        name: View.of(
            net.columns[name],
            edges.get(name),
            spans.get(name, EVERYTHING),
            as_number and name in targets,
        )
        for name in groups + targets
    }
    for name in groups + targets if len(targets) > 1 else groups:
        if not views[name].labels:
            raise InputError(
                f"{quoted(name)} is continuous. To group by it or ask about it with other columns, "
                f"cut it into bins, as in bins={{{quoted(name)}: [0, 50, 100]}}."
            )
    for name in mixed:
        if not net.columns[name].has_states:
            raise InputError(f"To adjust for {quoted(name)}, remove its `kind` from the spec.")
    return Question(targets, groups, mixed, evidence, views, edges, tail)


def _tail(net: Network, level: Any) -> float | None:
    if level is not None and not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise InputError(f"`level` is a probability such as 0.95, not {level!r}.")
    return float(1 - level) / 2 if level and net.uncertainty.has_intervals else None


def _edges(net: Network, bins: Bins, allowed: Scope) -> dict[str, tuple[float, ...]]:
    if bins is not None and not isinstance(bins, Mapping):
        raise InputError(f'`bins` is a dict like {{"Age": [0, 65, inf]}}, not {bins!r}.')
    edges = {net.graph.find(name): _checked_edges(name, x) for name, x in (bins or {}).items()}
    if unused := edges.keys() - allowed:
        raise InputError(
            f"`bins` cuts {listing(sorted(unused))}, which is not a target or in `by`."
        )
    return edges


def _checked_edges(name: str, edges: Iterable[float]) -> tuple[float, ...]:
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


def adjusted_share(mass: Array) -> tuple[Array, Array]:
    """The common mix, and each group's effective share, from masses of shape (G, strata, ...).

    The mix is over the strata that every group has. Weighting stratum z by w, a group that has the
    share m of rows there is as precise as a share of 1 / Σ w² / m.
    """
    is_shared = ((mass > 0) | (mass.sum(1, keepdims=True) == 0)).all(0)
    with np.errstate(all="ignore"):
        mix = mass.sum(0) * is_shared
        mix = mix / mix.sum(0)
        return mix, 1 / np.where(mix > 0, mix**2 / mass, 0).sum(1)


def is_never_recorded(net: Network, targets: Scope, recorded: Array, share: Array | float) -> Array:
    """Whether rows like these leave the targets blank, so that only the prior could answer.

    Args:
        recorded: The probability that such a row has the targets.
        share: The share of all rows that are like these and have them, or 0 if that is not known.
    """
    if not net.reading or not any(net.columns[name].has_blank_state for name in targets):
        return np.zeros(recorded.shape, bool)
    rows = net.reading.rows
    usual = math.prod(1 - net.reading.blanks.get(name, 0) / rows for name in targets)
    return (recorded < _RARELY * usual) & (share * rows < _FEWEST_ROWS)
