"""The distribution of one part of a field, given what is known of its row.

    log p(state) = a regression on chosen parents + a trend in every earlier field - log Z

A value is then drawn within the state. Where that is a change from some origin, the result is
reweighted to have the field's own shape: its round values, its weekdays and its busy hours.
"""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from msgspec import Struct

from ihh_er.base.arrays import Array, rounded
from ihh_er.export.plates.predictors import Predictors
from ihh_er.export.plates.scale import Scale, without_ranges
from ihh_er.families.discrete import pick_states
from ihh_er.regression.design import Comparison, Design, ExceptionTerm, Index, Rule
from ihh_er.regression.model import Laplace, LogLinear, masses

NO_ERRORS = Laplace(*np.zeros((3, 0, 0)))  # a stand-in is drawn at the posterior mode

_RUN = 32  # states
_IN_CACHE = 1 << 18  # logits at once: a megabyte


class CompactRegression(Struct, frozen=True, eq=False, dict=True):
    """A `LogLinear` without its errors, and without the features that the plate keeps."""

    parents: tuple[str, ...]
    rules: tuple[Rule, ...]
    index: Index | None
    comparisons: tuple[Comparison, ...]
    exception_terms: tuple[ExceptionTerm, ...]
    intercepts: Array
    weights: Array
    exceptions: Array

    @classmethod
    def of(cls, parents: tuple[str, ...], model: LogLinear) -> Self:
        def bare(source: Any) -> Any:
            return source and replace(source, features=without_ranges(source.features))

        design, coefficients = model.design, (rounded(x, 6) for x in model.coefficients)
        derived = bare(design.index), tuple(map(bare, design.comparisons))
        return cls(parents, design.rules, *derived, design.exceptions, *coefficients)

    def logits(self, child: Scale, known: Predictors) -> Array:
        if "model" not in vars(self):
            parents = tuple(known.scales[name].regressed for name in self.parents)
            design = Design(parents, self.rules, self.index, self.comparisons, self.exception_terms)
            smooth = self.intercepts, self.weights, np.zeros(0), NO_ERRORS
            vars(self)["model"] = LogLinear(child.regressed, design, *smooth, self.exceptions)
        return vars(self)["model"].logits(list(map(known.states, self.parents)), dtype=np.float32)


class Trend(Struct, frozen=True, eq=False):
    """The weak effects: `weights` @ the parents' contrasts tilts the child along its own."""

    parents: tuple[str, ...]
    intercepts: Array
    weights: Array


class Tilt(Struct, frozen=True, eq=False):
    """A weight for each cell between `edges`, which are of the remainder if there is a period."""

    period: float
    edges: Array
    weights: Array

    def cells(self, values: Array) -> Array:
        if self.period:  # NumPy's `%` is several times slower
            values = values - np.floor(values / self.period) * self.period
        return self.edges.searchsorted(values, "right")


class Conditional(Struct, frozen=True, eq=False, omit_defaults=True):
    """One part's distribution. If `is_change`, `scale` is of the value less its origin."""

    scale: Scale
    is_change: bool = False
    regression: CompactRegression | None = None
    trend: Trend | None = None
    tilts: tuple[Tilt, ...] = ()

    def blocks(self, rows: int) -> list[slice]:
        """Splits so many rows into slices whose logits fit in the processor's cache."""
        step = max(_IN_CACHE // self.scale.ranges.size, 1)
        return [slice(start, start + step) for start in range(0, rows, step)]

    def masses(self, known: Predictors) -> Array:
        """Returns unnormalized probabilities, of shape (rows, states) and in float32."""
        if self.regression:
            logits = self.regression.logits(self.scale, known)
        else:
            logits = np.log(self.scale.counts, dtype=np.float32)[:, None].repeat(known.size, 1).T
        if self.trend and self.trend.parents:
            tilt = self.trend.weights.astype(np.float32) @ known.contrasts(self.trend.parents)
            logits += (self.scale.contrasts.T @ tilt).T
        if self.trend:
            logits += self.trend.intercepts.astype(np.float32)
        return masses(logits)

    def weights(self, values: Array) -> Array:
        weights = np.ones(values.shape)
        for tilt in self.tilts:
            weights *= tilt.weights[tilt.cells(values)]
        return weights


def pick(weights: Array, uniform: Array) -> Array:
    """Inverts each row's cumulative weights at its uniform draws. Both have shape (rows, any)."""
    if uniform.shape[1] == 1 and len(weights) > weights.shape[1]:  # then it is quicker
        return pick_states(weights, uniform[:, 0])[:, None]
    if uniform.shape[1] == 1 and weights.shape[1] > _RUN**2:
        return _pick_in_runs(weights, uniform)
    totals = weights.cumsum(1, float)
    return (totals[:, None] > (uniform * totals[:, -1:])[..., None]).argmax(2)


def _pick_in_runs(weights: Array, uniform: Array) -> Array:
    """Finds a run of states and then the state, since sums are far quicker than running totals."""
    rows, size = np.arange(len(weights))[:, None], weights.shape[1]
    whole = size // _RUN * _RUN
    sums = weights.T[:whole].reshape(-1, _RUN, len(weights)).sum(1).T
    sums = np.column_stack([sums, weights[:, whole:].sum(1)]).astype(float)
    totals = sums.cumsum(1)
    wanted = uniform * totals[:, -1:]
    run = np.count_nonzero(totals[:, :-1] <= wanted, axis=1)[:, None]
    states = run * _RUN + np.arange(_RUN)
    within = 1 - (totals[rows, run] - wanted) / (sums[rows, run] + 1e-300)
    inside = weights[rows, states.clip(max=size - 1)] * (states < size)
    return (run * _RUN + pick(inside, within.clip(0, 1 - 1e-9))).clip(max=size - 1)
