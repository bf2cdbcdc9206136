"""ψ(parents): the features of a regression's parents, and of their interactions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import Array, ArrayValue, spans_of
from ihh_er.regression.features import Features
from ihh_er.schema.ranges import Ranges

Condition = tuple[int, tuple[int, ...]]  # a source's position, and the states that it may be in
Rule = tuple[Condition, ...]  # an indicator that all of its conditions hold
Block = tuple[int, int, int, int]  # the start and stop of a parent's states, and of the child's

RULE_SD = 0.5  # where the prior of an interaction starts: half of a main effect's
EXCEPTION_SD = 4.0  # so wide that a pair that is never seen is left a third of a row or so


class ExceptionTerm(NamedTuple):
    """One weight on some cells of a parent against the child.

    Its kind says why it is there. The rows called for one block, or for a relation between two
    numbers, which has a block for each of the parent's states. Or it is a rare label's, or a zero.
    """

    parent: int
    blocks: tuple[Block, ...]
    kind: Literal["found", "relation", "rare", "zero"] = "found"

    @property
    def prior(self) -> tuple[float, float]:
        """The mean and the sd that its weight starts with."""
        return {"rare": (0, RULE_SD), "zero": (-15, 0.01)}.get(self.kind, (0, EXCEPTION_SD))


def by_state(blocks: Sequence[Block]) -> tuple[Array, Array, Array]:
    """Each of the parent's states in the blocks, with the start and stop of the child's."""
    top, bottom, left, right = np.array(blocks).T
    return _spans(top, bottom), left.repeat(bottom - top), right.repeat(bottom - top)


def _spans(starts: Array, stops: Array) -> Array:
    """The numbers from each start up to its stop, end to end."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + (stops - lengths.cumsum()).repeat(lengths)


def overlaps(first: Ranges, second: Ranges) -> tuple[Array, Array]:
    """For each state of the first number, the start and stop of the second's that overlap it."""
    (low, high), (other_low, other_high) = first.bounds, second.bounds
    return np.searchsorted(other_high, low), np.searchsorted(other_low, high, "right")


@dataclass(frozen=True, eq=False)
class Comparison(ArrayValue):
    """How two numbers among the parents compare, which acts as if it were one more parent.

    Its states are that the second is below the first, overlaps it, is above it, or that one of
    them is blank.

    Attributes:
        edges: Shape (states of the first, 3): the second's state at which each later one begins.
    """

    first: int
    second: int
    edges: Array
    features: Features

    def states(self, parents: Sequence[Any], sizes: Sequence[int], xp: Any = np) -> Any:
        edges = xp.asarray(self.edges).take(parents[self.first], axis=0)
        return sum(edges[..., i] <= parents[self.second] for i in range(edges.shape[-1]))

    def saved(self) -> dict[str, Any]:
        return vars(self) | {"features": self.features.saved()}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        edges, features = np.array(saved["edges"], np.int32), Features.restored(saved["features"])
        return cls(int(saved["first"]), int(saved["second"]), edges, features)


@dataclass(frozen=True, eq=False)
class Index(ArrayValue):
    """A single index: one sum over the parents, which acts as if it were one more parent.

    It lets the child follow any curve of that sum, as where percentages must add up to 100. Its
    arithmetic is in integers, so that float32 and float64 agree on a row's state.

    Attributes:
        points: What each state adds to the sum, with the parents' states end to end.
        cuts: The sums at which each state after the first begins.
    """

    points: Array
    cuts: Array
    features: Features

    def states(self, parents: Sequence[Any], sizes: Sequence[int], xp: Any = np) -> Any:
        points = np.split(self.points, np.cumsum(sizes[:-1]))
        total = sum(xp.asarray(part).take(x) for part, x in zip(points, parents, strict=True))
        return xp.searchsorted(xp.asarray(self.cuts), total, side="right")

    def saved(self) -> dict[str, Any]:
        return {"points": self.points, "cuts": self.cuts, "features": self.features.saved()}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        points, cuts = (np.array(saved[key], np.int32) for key in ("points", "cuts"))
        return cls(points, cuts, Features.restored(saved["features"]))


@dataclass(frozen=True)
class Design:
    """ψ is each source's features in turn, and then an indicator for each rule.

    The sources are the parents, and then what is derived from them. Exceptions are beside ψ.
    Methods take an array of states for each parent. With `xp` they run on jax.numpy too.
    """

    parents: tuple[Features, ...]
    rules: tuple[Rule, ...] = ()
    index: Index | None = None
    comparisons: tuple[Comparison, ...] = ()
    exceptions: tuple[ExceptionTerm, ...] = ()

    @property
    def derived(self) -> tuple[Comparison | Index, ...]:
        return (*self.comparisons, self.index) if self.index else self.comparisons

    @cached_property
    def sources(self) -> tuple[Features, ...]:
        return *self.parents, *(source.features for source in self.derived)

    def source_states(self, parents: Sequence[Any], xp: Any = np) -> list[Any]:
        sizes = [parent.states for parent in self.parents]
        return [*parents, *(source.states(parents, sizes, xp) for source in self.derived)]

    def with_more_parents(self, added: Sequence[Features]) -> Self:
        """Its terms stay as they are."""

        def moved(source: int) -> int:
            return source + len(added) * (source >= len(self.parents))

        rules = tuple(tuple((moved(i), states) for i, states in rule) for rule in self.rules)
        padding = 0, sum(parent.states for parent in added)
        index = self.index and replace(self.index, points=np.pad(self.index.points, padding))
        return replace(self, parents=(*self.parents, *added), rules=rules, index=index)

    @property
    def exception_priors(self) -> Array:
        """Shape (2, exceptions): their means and their sds."""
        return np.reshape([term.prior for term in self.exceptions], (-1, 2)).T

    def exception_cells(self, states: int) -> dict[int, sparse.csr_array]:
        """For each parent that has any, shape (its states * the child's, exceptions): 1 or 0."""
        matrices = {}
        for parent in sorted({term.parent for term in self.exceptions}):
            terms = [(i, x.blocks) for i, x in enumerate(self.exceptions) if x.parent == parent]
            top, bottom, *_ = np.array([x for _, blocks in terms for x in blocks]).T
            state, start, stop = by_state([x for _, blocks in terms for x in blocks])
            term = np.repeat([i for i, blocks in terms for _ in blocks], bottom - top)
            cells = _spans(state * states + start, state * states + stop)
            entries = np.ones(len(cells), np.float32), (cells, term.repeat(stop - start))
            shape = self.parents[parent].states * states, len(self.exceptions)
            matrices[parent] = sparse.csr_array(entries, shape)
        return matrices

    @cached_property
    def spans(self) -> list[slice]:
        """Where each source's features are in ψ."""
        return spans_of(source.size for source in self.sources)

    @cached_property
    def first_rule(self) -> int:
        """Where the rules start in ψ."""
        return sum(source.size for source in self.sources)

    @property
    def size(self) -> int:
        return self.first_rule + len(self.rules)

    @cached_property
    def allowed(self) -> list[Array]:
        """For each source, shape (states, rules): whether the rule allows that state."""
        masks = [np.ones((source.states, len(self.rules)), bool) for source in self.sources]
        for i, rule in enumerate(self.rules):
            for source, states in rule:
                masks[source][:, i] = False
                masks[source][list(states), i] = True
        return masks

    def holding(self, sources: Sequence[Any], xp: Any = np) -> Any:
        """Shape (..., rules): whether each rule holds in these states of the sources."""
        holds = xp.ones(len(self.rules), bool)
        for mask, states in zip(self.allowed, sources, strict=True):
            if not mask.all():
                holds = holds & xp.asarray(mask).take(states, axis=0)
        return holds

    def matrix(self, parents: Sequence[Array], dtype: type = float) -> Array:
        """Shape (..., 1 + size): a constant 1, and then ψ."""
        sources = self.source_states(parents)
        shape = np.broadcast_shapes(*(states.shape for states in sources))
        matrix: Array = np.ones((*shape, 1 + self.size), dtype)
        psi = matrix[..., 1:]
        for span, features, states in zip(self.spans, self.sources, sources, strict=True):
            psi[..., span] = features.matrix.astype(dtype).take(states, axis=0)
        psi[..., self.first_rule :] = self.holding(sources)
        return matrix

    def effects(self, weights: Any) -> list[Any]:
        """For each source, shape (states, p): its part of ψ @ weights in each state."""
        return [x.matrix @ weights[span] for x, span in zip(self.sources, self.spans, strict=True)]

    def times(self, weights: Any, parents: Sequence[Any], xp: Any = np, effects: Any = None) -> Any:
        """ψ @ weights, by looking up each source's `effects`. Weights have the shape (size, p)."""
        total, sources = 0, self.source_states(parents, xp)
        if self.rules:
            total = self.holding(sources, xp).astype(weights.dtype) @ weights[self.first_rule :]
        for effect, states in zip(effects or self.effects(weights), sources, strict=True):
            total = total + xp.asarray(effect, weights.dtype).take(states, axis=0)
        return total
