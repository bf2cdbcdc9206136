"""ψ(parents): the features of a regression's parents, and of their interactions."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ihh_er.base.arrays import Array, Value
from ihh_er.regression.features import Features

Condition = tuple[int, tuple[int, ...]]  # a source's position, and the states that it may be in
Rule = tuple[Condition, ...]  # an indicator that all of its conditions hold


@dataclass(frozen=True, eq=False)
class Index(Value):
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
    """Each parent's features in turn, then those of any index, and then an indicator for each rule.

    Methods take an array of states for each parent. With `xp` they run on jax.numpy too.
    """

    parents: tuple[Features, ...]
    rules: tuple[Rule, ...] = ()
    index: Index | None = None

    @property
    def sources(self) -> tuple[Features, ...]:
        """The parents, and the index as if it were one."""
        return (*self.parents, self.index.features) if self.index else self.parents

    def source_states(self, parents: Sequence[Any], xp: Any = np) -> list[Any]:
        if not self.index:
            return list(parents)
        return [*parents, self.index.states(parents, [x.states for x in self.parents], xp)]

    @cached_property
    def spans(self) -> list[slice]:
        """Where each source's features are in ψ."""
        ends = itertools.accumulate((source.size for source in self.sources), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @property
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

    def times(self, weights: Any, parents: Sequence[Any], xp: Any = np) -> Any:
        """ψ @ weights, by looking up each source's part. Weights have the shape (size, p)."""
        total, sources = 0, self.source_states(parents, xp)
        if self.rules:
            total = self.holding(sources, xp).astype(weights.dtype) @ weights[self.first_rule :]
        for effect, states in zip(self.effects(weights), sources, strict=True):
            total = total + xp.asarray(effect, weights.dtype).take(states, axis=0)
        return total
