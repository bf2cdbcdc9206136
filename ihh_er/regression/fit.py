"""The posterior mode for a given design: L-BFGS for the weights, empirical Bayes for their prior.

A `Fit` is a frozen value, and each step returns a better one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from ihh_er.base.arrays import Array, distinct, rounded
from ihh_er.base.cases import Cases
from ihh_er.regression.design import Design
from ihh_er.regression.features import Features
from ihh_er.regression.likelihood import DesignMatrix, Likelihood, inverse_root, one_hot
from ihh_er.regression.model import Coefficients, Laplace, LogLinear

RULE_SD = 0.5  # where the prior of an interaction starts: half of a main effect's
ENOUGH_ROWS = 30_000  # for a curvature, or to choose terms on; the fit itself uses all rows
_FLAT_SD = 30.0  # stands in for the intercepts' flat prior, where a curvature must be inverted
_STEPS = 15  # of L-BFGS, before the curvature and the prior are worked out again
_SETTLED = 0.2  # a change in the log of a prior's scale that is too small to climb again for
_MOST_EXACT = 500  # weights whose whole covariance is saved: a megabyte
_FEWEST_SKETCHED, _PER_FEATURE = 3_000, 15  # groups, for the curvature that only guides a climb
_TIGHT = 3.0  # a prior scale that marks a tight link
_MOST_FOR_NEWTON = 3e9  # multiplications in a Hessian: a fraction of a second


class Effort(NamedTuple):
    """Climb until no weight is `tolerance` posterior sds from the mode, for `rounds` at most."""

    rounds: int
    tolerance: float
    rescales: bool = True  # whether the prior's scales are estimated again after each round


@dataclass(frozen=True, eq=False)
class Task:
    """What is to be regressed.

    Attributes:
        name: The child's, in `features` and `cases`. They also hold any parent that it may get.
        design_effect: Evidence for a term is divided by it, since rows of one unit are alike.
        may_tighten: Whether the data may make a prior sd smaller than usual, or only larger.
        earlier: In an update, the rows in each of the child's states that came before `cases`.
    """

    name: str
    features: Mapping[str, Features]
    cases: Cases
    design_effect: float = 1.0
    may_tighten: bool = True
    earlier: Array | None = None

    @property
    def child(self) -> Features:
        return self.features[self.name]

    @property
    def usual_sd(self) -> Array:
        """Each of the child's features' factor in the prior sd."""
        return self.child.usual_sd[: self.child.as_child.shape[1]]

    @cached_property
    def classes(self) -> tuple[Array, Array]:
        """States with the same features differ only in their intercepts, so they are fitted as one.

        These are the features of each such class, and the class of each state.
        """
        phi, class_of = np.unique(self.child.as_child, axis=0, return_inverse=True)
        return phi, class_of.ravel()

    @cached_property
    def shares_within(self) -> Array:
        """Each state's share of the rows of its class."""
        counts, class_of = self.cases.counts([self.name], [self.child.states]), self.classes[1]
        counts = counts + (1e-9 if self.earlier is None else self.earlier + 1e-9)
        return counts / np.bincount(class_of, counts)[class_of]


@dataclass(frozen=True, eq=False)
class Fit:
    """A regression on the way to its mode.

    Attributes:
        group_of: Each row's group in the likelihood.
        at: θ by class of states, and W under a first row for the constant.
        scales: Of the prior sd of each weight in `at`, as against the usual one.
    """

    task: Task
    parents: tuple[str, ...]
    likelihood: Likelihood
    group_of: Array
    at: Coefficients
    scales: Array

    @classmethod
    def start(cls, task: Task) -> "Fit":
        """With no parents."""
        likelihood, group_of = _likelihood(task, (), Design(()))
        weights = np.zeros((1, len(task.usual_sd)))
        at = Coefficients(np.log(likelihood.counts), weights)
        return cls(task, (), likelihood, group_of, at, np.ones_like(weights))

    @classmethod
    def resumed(cls, task: Task, parents: Sequence[str], model: LogLinear) -> "Fit":
        """From where an earlier fit ended, on the task's rows."""
        likelihood, group_of = _likelihood(task, parents, model.design)
        peak = model.intercepts.max()
        intercepts = np.log(np.bincount(task.classes[1], np.exp(model.intercepts - peak)))
        at = Coefficients(intercepts, np.insert(model.weights, 0, 0, axis=0))
        scales = np.insert(model.prior_sd, 0, 1, axis=0) / _usual_sd(task, model.design)
        return cls(task, tuple(parents), likelihood, group_of, at, scales)

    @property
    def design(self) -> Design:
        return self.likelihood.psi.design

    @property
    def prior_sd(self) -> Array:
        prior_sd = _usual_sd(self.task, self.design) * self.scales
        prior_sd[0] = _FLAT_SD
        return prior_sd

    def with_parents(self, parents: Sequence[str]) -> "Fit":
        """Before it has any interaction."""
        return self.with_design(Design(tuple(self.task.features[x] for x in parents)), parents)

    def with_design(self, design: Design, parents: Sequence[str] | None = None) -> "Fit":
        """The terms that it already has keep their weights, and the others start at 0."""
        parents = self.parents if parents is None else tuple(parents)
        position = {term: i for i, term in enumerate(_terms(self.design, self.parents))}
        before = [position.get(term, -1) for term in _terms(design, parents)]
        weights = np.pad(self.at.weights, ((0, 1), (0, 0)))[before]
        scales = np.pad(self.scales, ((0, 1), (0, 0)), constant_values=1)[before]
        likelihood, group_of = _likelihood(self.task, parents, design)
        at = self.at._replace(weights=weights)
        return Fit(self.task, parents, likelihood, group_of, at, scales)

    def with_cases(self, cases: Cases) -> "Fit":
        return replace(self, task=replace(self.task, cases=cases)).with_design(self.design)

    def laplace(self, is_compact: bool) -> Laplace:
        """If compact, it is factored however few the weights, which keeps a model file small."""
        is_small = self.at.weights.size <= _MOST_EXACT and not is_compact
        sketch = self.likelihood.sketch(ENOUGH_ROWS)
        is_whole = is_small or len(self.task.usual_sd) == 1  # one feature leaves nothing to factor
        method = sketch.exact_laplace if is_whole else sketch.factored_laplace
        parts = vars(method(self.at, self.prior_sd)).values()
        return Laplace(*(part.astype(np.float32) for part in parts))

    def model(self, laplace: Laplace) -> LogLinear:
        """As it stands, rounded so that it is the same once it has been saved."""
        (phi, class_of), (intercepts, weights) = self.task.classes, self.at
        intercepts = (intercepts + phi @ weights[0])[class_of] + np.log(self.task.shares_within)
        return LogLinear(
            self.task.child,
            self.design,
            rounded(intercepts - np.median(intercepts), 10),
            rounded(weights[1:], 10),
            rounded(self.prior_sd[1:], 3),
            laplace,
        )


def _likelihood(task: Task, parents: Sequence[str], design: Design) -> tuple[Likelihood, Array]:
    """With each row's group in it."""
    (phi, class_of), cases = task.classes, task.cases
    groups, group_of = dict[str, Array](), np.zeros(len(cases), int)
    if parents:
        groups, group_of = distinct({name: cases.rows[name] for name in parents})
    psi = DesignMatrix(design, list(groups.values()), len(phi))
    by_row = one_hot(class_of[cases.rows[task.name]], len(phi), cases.each)
    outcomes: sparse.csr_array = one_hot(group_of, psi.size).T.tocsr() @ by_row
    return Likelihood(psi, phi, outcomes, is_first=task.earlier is None), group_of


def _terms(design: Design, parents: Sequence[str]) -> list[object]:
    """A name for each row of W, which stays the same as the design grows."""
    named = zip((*parents, None), design.sources, strict=False)
    return ["constant", *((name, i) for name, x in named for i in range(x.size)), *design.rules]


def _usual_sd(task: Task, design: Design) -> Array:
    down = [np.ones(1), *(x.usual_sd for x in design.sources), np.full(len(design.rules), RULE_SD)]
    return np.outer(np.concatenate(down), task.usual_sd)


def optimized(fit: Fit, effort: Effort) -> Fit:
    for _ in range(effort.rounds if fit.parents else 0):
        sketch = fit.likelihood.sketch(max(_FEWEST_SKETCHED, _PER_FEATURE * fit.design.size))
        laplace = sketch.factored_laplace(fit.at, fit.prior_sd)
        fit, has_converged = _climbed(fit, _factored_axes(fit, laplace), effort.tolerance)
        if not has_converged and _needs_newton(fit):
            fit, has_converged = _climbed(fit, _newton_axes(fit), effort.tolerance)
        before = fit.scales
        if effort.rescales:
            fit = replace(fit, scales=_rescaled(fit, laplace))
        if has_converged and np.abs(np.log(fit.scales / before)).max() < _SETTLED:
            break
    return fit


def balanced(fit: Fit) -> Fit:
    """With the child's margin exact, by three steps of iterative scaling."""
    at = fit.at
    for _ in range(3):
        shortfall = np.log(fit.likelihood.counts / fit.likelihood.evaluate(at).margin)
        at = at._replace(intercepts=at.intercepts + shortfall)
    return replace(fit, at=at)


def _rescaled(fit: Fit, laplace: Laplace) -> Array:
    """MacKay's update of the prior, with one pseudo-weight at the usual sd.

    The weights from one sort of feature of one parent to one sort of the child's share a scale.
    So a tight link is not shrunk, and a parent that adds only noise is.
    """
    design, prior_sd = fit.design, fit.prior_sd[1:]
    sorts = [4 * i + source.sorts for i, source in enumerate(design.sources)]
    down = np.concatenate([*sorts, np.full(len(design.rules), 4 * len(sorts))])
    block = 4 * down[:, None] + fit.task.child.sorts[: prior_sd.shape[1]]
    squares = (fit.at.weights[1:] * fit.scales[1:] / prior_sd) ** 2
    determined = np.clip(1 - laplace.variances()[1:] / prior_sd**2, 0, 1)
    totals = [np.bincount(block.ravel(), x.ravel()) + 1 for x in (squares, determined)]
    scales = np.sqrt(totals[0] / totals[1])[block]
    return np.vstack([fit.scales[:1], scales if fit.task.may_tighten else np.maximum(scales, 1)])


class _Axes(NamedTuple):
    """Coordinates for θ and W, flattened, in which the posterior is nearly a standard normal."""

    step: Callable[[Array], Array]  # from them
    gradient: Callable[[Array], Array]  # to them


def _factored_axes(fit: Fit, laplace: Laplace) -> _Axes:
    intercept_sd = (fit.likelihood.counts + 1) ** -0.5
    k, shape = len(intercept_sd), laplace.sd.shape
    return _Axes(
        lambda x: np.append(intercept_sd * x[:k], laplace.errors(x[k:].reshape(shape))),
        lambda g: np.append(intercept_sd * g[:k], laplace.pull_back(g[k:].reshape(shape))),
    )


def _needs_newton(fit: Fit) -> bool:
    """A tight link's curvature is far from a Kronecker product."""
    cost = fit.likelihood.psi.size * fit.at.weights.size**2
    return fit.scales.max() > _TIGHT and cost <= _MOST_FOR_NEWTON


def _newton_axes(fit: Fit) -> _Axes:
    hessian = fit.likelihood.sketch(ENOUGH_ROWS).hessian(fit.at, with_intercepts=True)
    root = inverse_root(hessian, np.append(np.full(len(fit.at.intercepts), _FLAT_SD), fit.prior_sd))
    return _Axes(root.__matmul__, root.T.__matmul__)


def _climbed(fit: Fit, axes: _Axes, tolerance: float) -> tuple[Fit, bool]:
    """After L-BFGS along the axes, and whether that converged."""
    likelihood, (intercepts, weights), precision = fit.likelihood, fit.at, fit.prior_sd**-2
    precision[0] = 0

    def moved(x: Array) -> Coefficients:
        of_intercepts, of_weights = np.split(axes.step(x), [len(intercepts)])
        return Coefficients(intercepts + of_intercepts, weights + of_weights.reshape(weights.shape))

    def loss(x: Array) -> tuple[float, Array]:
        at = moved(x)
        value, margin, slope = likelihood.evaluate(at)
        pull = precision * at.weights
        gradient = np.append(margin - likelihood.counts, pull - slope)
        return (pull * at.weights).sum() / 2 - value, axes.gradient(gradient)

    options = {"maxiter": _STEPS, "maxfun": 2 * _STEPS, "gtol": tolerance, "ftol": 0}
    origin = np.zeros(len(intercepts) + weights.size)
    result = optimize.minimize(loss, origin, jac=True, method="L-BFGS-B", options=options)
    return replace(fit, at=moved(result.x)), bool(result.status != 1)
