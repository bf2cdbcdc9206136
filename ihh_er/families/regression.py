"""The log-linear regression as a family. `ihh_er/regression/` has its mathematics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows, read_only, slices
from ihh_er.base.cases import Cases
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.discrete import Discrete, counts_frame, pick_states
from ihh_er.families.effects import effects_frame
from ihh_er.families.node import TABULATED_CELLS, Node
from ihh_er.families.protocol import (
    Draws,
    Family,
    Moves,
    Saved,
    Settings,
    cannot_update,
    check_array,
    moved,
)
from ihh_er.families.slicer import Slicer
from ihh_er.families.table import is_well_filled
from ihh_er.regression import regress
from ihh_er.regression.design import Comparison, Design, ExceptionTerm, Index, Rule
from ihh_er.regression.exceptions import MOST_CELLS
from ihh_er.regression.features import Features
from ihh_er.regression.fit import Task
from ihh_er.regression.model import (
    Coefficients,
    Laplace,
    LogLinear,
    log_softmax_at,
    masses,
    softmax,
)
from ihh_er.regression.updating import updated, with_states

_MOST_LISTED = 1_000  # parent combinations
_IN_CACHE, _FEWEST_AT_ONCE = 1 << 17, 500  # logits, and rows
_ERRORS = "intercept_errors", "weight_errors", "exception_errors"
_INTERCEPT_SD = 5.0  # the fit's prior is flat, and a model function needs a proper one


@dataclass(frozen=True, eq=False)
class Regression(Discrete):
    """`counts` has the rows in each cell, if the regression is listed."""

    tag = "regression"
    model: LogLinear
    counts: Array | None

    @classmethod
    def of(cls, node: Node, model: LogLinear, cases: Cases) -> "Regression":
        return Regression(model, node.counts(cases) if cls.is_listed(node) else None)

    @classmethod
    def fit(cls, node: Node, cases: Cases, settings: Settings) -> "Regression":
        if not len(cases):  # one row of no weight, so that the fit is the prior
            cases = Cases({name: np.zeros(1, np.int16) for name in node.members}, np.zeros(1))
        # Groups that fill a table speak for themselves: like ones must not pull in an odd one.
        is_filled = cls.is_listed(node) and is_well_filled(node.counts(cases))
        effect = settings.design_effects.get(node.name, 1.0)
        task = Task(node.name, settings.features, cases, effect, may_tighten=not is_filled)
        return cls.of(node, regress.regress(task, node.groups, settings.is_compact), cases)

    def refitted(self, node: Node, cases: Cases, settings: Settings) -> Family:
        """Its terms, prior and errors stay, so that filled-in cells never pass for seen ones."""
        task = Task(node.name, self.features(node), cases)
        return self.of(node, regress.refitted(self.model, task, node.groups), cases)

    def updated(self, node: Node, moves: Moves, cases: Cases, settings: Settings) -> Family:
        """From the summed counts if it has them, and otherwise with its posterior as the prior."""
        if self.counts is not None and self.is_listed(node):
            counts = moved(self.counts, node, moves) + node.counts(cases)
            return self.fit(node, Cases.of_table(node.members, counts), settings)
        for name, before in self.features(node).items():
            marked = moves[name][before.marked]
            is_new = before.states < node.columns[name].states
            if is_new and not (
                len(before.unmarked) and np.array_equal(marked, settings.features[name].marked)
            ):
                raise cannot_update(
                    f"{quoted(name)} has labels or blanks that are new, and the regression of "
                    f"{quoted(node.name)} has no place for them"
                )
        task = Task(node.name, settings.features, cases)
        model = updated(with_states(self.model, task, node.groups, moves), task, node.groups)
        if not model:
            raise cannot_update(
                f"In the new rows, {quoted(node.name)} depends on its parents in a way that the "
                "model has no term for"
            )
        return Regression(model, None)

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return tuple(column.states for column in (*self.model.design.parents, self.model.child))

    def check(self, node: Node) -> None:
        if self._shape != (*node.shape, node.size):
            raise ValueError("its features are not those of its columns")
        _check_design(self.model.design)
        _check_features(self.model.child)
        _check_coefficients(self.model)
        _check_exceptions(self.model)
        if self.counts is not None:
            check_array("counts", self.counts, self._shape)

    @property
    def is_tabulated(self) -> bool:
        return math.prod(self._shape) <= TABULATED_CELLS

    def logits_in(self, slicer: Slicer) -> int:
        return slicer.groups * self.model.child.states

    def probabilities(self, parents: Sequence[Array]) -> Array:
        return softmax(self.model.logits(parents))

    @cached_property
    def table(self) -> Array:
        if math.prod(self._shape) > MAX_TABLE_CELLS:
            raise InputError(
                f"As a table, this regression would have {math.prod(self._shape):,} cells, and the "
                f"limit is {MAX_TABLE_CELLS:,}."
            )
        every = np.indices(self._shape[:-1], sparse=True)
        return read_only(np.ascontiguousarray(self.probabilities(every)))

    def cells(self, slicer: Slicer, rows: Rows, dtype: type = float) -> Array:
        if self.is_tabulated:
            return super().cells(slicer, rows)
        *parents, child = slicer.states(rows)
        return np.exp(log_softmax_at(self.model.logits(parents, dtype=dtype), child))

    def _blocks(self, n: int) -> list[slice]:
        return slices(n, max(_IN_CACHE // self.model.child.states, _FEWEST_AT_ONCE))

    def log_prob(self, node: Node, rows: Rows) -> Array:
        if self.is_tabulated:
            return super().log_prob(node, rows)
        parents, child = node.parent_states(rows), rows[node.name]
        scores = np.empty(len(child))
        for part in self._blocks(len(child)):
            logits = self.model.logits([states[part] for states in parents])
            scores[part] = log_softmax_at(logits, child[part])
        return scores

    def pick(self, parents: Sequence[Array], uniform: Array) -> Array:
        if self.is_tabulated:
            return super().pick(parents, uniform)
        picked = np.empty(len(uniform), np.int16)
        for part in self._blocks(len(uniform)):
            logits = self.model.logits([states[part] for states in parents], dtype=np.float32)
            picked[part] = pick_states(masses(logits), uniform[part].astype(np.float32))
        return picked

    @property
    def draw_size(self) -> int:
        return 4 * self.model.laplace.sd.size

    def tempered(self, effect: float) -> Self:
        return replace(self, model=self.model.tempered(effect))

    def errors(self, draws: Draws) -> Coefficients:
        """Posterior draws of the errors in the coefficients, on a first axis."""
        return self.model.errors(draws.rng, draws.n)

    def logit_errors(self, parents: Sequence[Array], draws: Draws) -> Array:
        """Shape (..., draws, states)."""
        return self.model.logits([states[..., None] for states in parents], self.errors(draws))

    def draw_probabilities(self, parents: Sequence[Array], draws: Draws) -> Array:
        """An error d in a log-probability scales it by (1 + d/3)³, and not by exp(d).

        The two agree where the data is plentiful. Where a probability rests on a few rows, its
        posterior is close to a gamma distribution, whose cube root is nearly normal (Wilson and
        Hilferty 1931). With exp(d), draws would make common what no row shows.
        """
        estimate, errors = self.probabilities(parents), self.logit_errors(parents, draws)
        errors -= errors @ estimate[..., None]
        errors += 3
        root = errors.clip(3e-3, np.inf, out=errors)  # three times the cube root
        drawn = root * estimate[..., None, :]
        drawn *= np.square(root, out=root)
        return np.divide(drawn, drawn.sum(-1, keepdims=True), out=drawn)

    def draw_odds(self, parents: Sequence[Array], draws: Draws) -> Array:
        """In proportion to the probabilities, with normal errors in their logarithms.

        That gives Wald's interval, as is usual for an odds ratio.
        """
        errors = np.clip(self.logit_errors(parents, draws), -15, 15)
        return self.probabilities(parents)[..., None, :] * np.exp(errors)

    def shifts(self, node: Node, rows: Rows, influence: Array, draws: Draws) -> Array:
        gradients = self.model.gradients(node.parent_states(rows), rows[node.name], influence)
        pairs = zip(gradients, self.errors(draws), strict=True)
        return np.sum([g.reshape(len(g), -1) @ e.reshape(len(e), -1).T for g, e in pairs], 0)

    def distribution(self, node: Node, parents: Sequence[Any], given: Mapping[str, Any]) -> Any:
        import jax.numpy as jnp
        from numpyro.distributions import Categorical

        coefficients = self.model.coefficients._replace(**given) if given else None
        return Categorical(logits=self.model.logits(parents, coefficients, jnp))

    def parameter_shapes(self, node: Node) -> dict[str, tuple[int, ...]]:
        return {name: x.shape for name, x in self.model.coefficients._asdict().items() if x.size}

    def sample_prior(self, node: Node) -> dict[str, Any]:
        import numpyro
        from numpyro.distributions import Normal

        priors = {
            "intercepts": Normal(self.model.intercepts, _INTERCEPT_SD),
            "weights": Normal(0, self.model.prior_sd),
            "exceptions": Normal(self.model.design.exception_priors[0], self.model.exception_sd[0]),
        }
        return {
            x: numpyro.sample(node.site(x), priors[x].to_event())
            for x in self.parameter_shapes(node)
        }

    def with_draws(self, node: Node, draws: Mapping[str, Array]) -> Family:
        intercepts = draws["intercepts"]  # of which a common shift means nothing
        centred = {"exceptions": np.zeros((len(intercepts), 0)), **draws}
        centred["intercepts"] = intercepts - intercepts.mean(1, keepdims=True)
        means = {name: values.mean(0) for name, values in centred.items()}
        errors = Coefficients(**{name: values - means[name] for name, values in centred.items()})
        return DrawnRegression(replace(self.model, **means), self.counts, *errors)

    @staticmethod
    def is_listed(node: Node) -> bool:
        """Whether a regression is small enough to show as a row for each combination of labels."""
        has_labels = all(node.columns[parent].is_categorical for parent in node.groups)
        is_small = math.prod(node.shape) <= _MOST_LISTED and node.cells <= TABULATED_CELLS
        return has_labels and is_small

    def summary(self, node: Node, posterior: Self) -> pd.DataFrame:
        if self.is_listed(node):
            return super().summary(node, posterior)
        draw = posterior.draw_probabilities if node.column.ranges else posterior.draw_odds
        return effects_frame(node, self, draw)

    def row_counts(self, node: Node) -> pd.DataFrame | None:
        return None if self.counts is None else counts_frame(node, self.counts)

    def features(self, node: Node) -> dict[str, Features]:
        return dict(zip(node.members, (*self.model.design.parents, self.model.child), strict=True))

    def saved(self) -> dict[str, Any]:
        model, index = self.model, self.model.design.index
        return {
            **model.coefficients._asdict(),
            "prior_sd": model.prior_sd,
            "counts": self.counts,
            "rules": model.design.rules,
            "index": index and index.saved(),
            "comparisons": [comparison.saved() for comparison in model.design.comparisons],
            "exception_terms": model.design.exceptions,
            "exception_sd": model.exception_sd,
            "laplace": model.laplace.saved(),
        }

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> "Regression":
        design = Design(
            parents=tuple(features[parent] for parent in node.groups),
            rules=msgspec.convert(saved["rules"], tuple[Rule, ...]),
            index=saved["index"] and Index.restored(saved["index"]),
            comparisons=tuple(map(Comparison.restored, saved["comparisons"])),
            exceptions=msgspec.convert(saved["exception_terms"], tuple[ExceptionTerm, ...]),
        )
        keys = "intercepts", "weights", "prior_sd", "exceptions", "exception_sd"
        arrays = {key: np.array(saved[key]) for key in keys}
        laplace = Laplace.restored(saved["laplace"])
        model = LogLinear(features[node.name], design, laplace=laplace, **arrays)
        return Regression(model, None if saved["counts"] is None else np.array(saved["counts"]))


@dataclass(frozen=True, eq=False)
class DrawnRegression(Regression):
    """A regression at the mean of its draws, which take the place of the Laplace approximation.

    Attributes:
        intercept_errors, weight_errors, exception_errors: Each draw less the mean, with the draws
            on the first axis.
    """

    tag, is_drawn = "regression of draws", True
    intercept_errors: Array
    weight_errors: Array
    exception_errors: Array

    def check(self, node: Node) -> None:
        super().check(node)
        held = max(len(self.weight_errors), 1)
        for key, mean in zip(_ERRORS, self.model.coefficients, strict=True):
            _check_factor(key, getattr(self, key), (held, *mean.shape))

    def tempered(self, effect: float) -> Self:
        return self

    def errors(self, draws: Draws) -> Coefficients:
        picks = draws.picks(len(self.weight_errors))
        return Coefficients(*(getattr(self, key)[picks] for key in _ERRORS))

    def draw_probabilities(self, parents: Sequence[Array], draws: Draws) -> Array:
        return softmax(self.model.logits(parents)[..., None, :] + self.logit_errors(parents, draws))

    def saved(self) -> dict[str, Any]:
        return super().saved() | {key: getattr(self, key) for key in _ERRORS}

    @classmethod
    def restored(cls, saved: Saved, node: Node, features: Mapping[str, Features]) -> Self:
        errors = (np.array(saved[key], float) for key in _ERRORS)
        mean = Regression.restored(saved, node, features)
        return cls(mean.model, mean.counts, *errors)


def _check_factor(name: str, array: Array, shape: Sequence[int]) -> None:
    """A logit sums products of three such numbers, and must stay finite in float32."""
    check_array(name, array, shape, signed=True, largest=1e9)


def _check_features(features: Features) -> None:
    _check_factor("smooth", features.matrix, (features.states, features.size))
    check_array("counts", features.counts, [features.states])


def _check_design(design: Design) -> None:
    if index := design.index:
        check_array("points", index.points, [sum(x.states for x in design.parents)], signed=True)
        steps = np.diff(index.cuts, prepend=index.cuts[:1])
        check_array("cuts", steps, [index.features.states - 1])
    for comparison in design.comparisons:
        if not {comparison.first, comparison.second} <= set(range(len(design.parents))):
            raise ValueError("a comparison names a parent that it does not have")
        check_array("edges", comparison.edges, (design.parents[comparison.first].states, 3))
        check_array("counts", comparison.features.counts, [4])
    for features in design.sources:
        _check_features(features)
    sizes = [features.states for features in design.sources]
    for source, states in (condition for rule in design.rules for condition in rule):
        if not (0 <= source < len(sizes) and set(states) <= set(range(sizes[source]))):
            raise ValueError("a rule names a parent or a state that it does not have")


def _check_exceptions(model: LogLinear) -> None:
    parents, terms = model.design.parents, model.design.exceptions
    for parent, blocks, _ in terms:
        states = parents[parent].states if 0 <= parent < len(parents) else 0
        is_inside = (
            0 <= a < b <= states and 0 <= c < d <= model.child.states for a, b, c, d in blocks
        )
        if not (blocks and all(is_inside) and states * model.child.states <= MOST_CELLS):
            raise ValueError("an exception names a parent or a state that it does not have")
    _check_factor("exceptions", model.exceptions, [len(terms)])
    _check_factor("exception_sd", model.exception_sd, (2, len(terms)))
    if not (model.exception_sd > 1e-9).all():
        raise ValueError('"exception_sd" must be above 0')


def _check_coefficients(model: LogLinear) -> None:
    d, p, laplace = model.design.size, model.child.as_child.shape[1], model.laplace
    _check_factor("intercepts", model.intercepts, [model.child.states])
    _check_factor("weights", model.weights, (d, p))
    check_array("prior_sd", model.prior_sd, (d, p))
    across = 1 if laplace.right.size == 1 else p
    down = (d + 1) * p // across
    check_array("left", laplace.left, (down, down), signed=True)
    check_array("sd", laplace.sd, (down, across))
    check_array("right", laplace.right, (across, across), signed=True)
