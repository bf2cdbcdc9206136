"""The posterior mode for a given design: L-BFGS for the weights, empirical Bayes for their prior.

A `Fit` is a frozen value, and each step returns a better one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import Array, distinct, rounded
from ihh_er.base.cases import Cases
from ihh_er.regression.design import RULE_SD, Design, ExceptionTerm
from ihh_er.regression.features import Features
from ihh_er.regression.lbfgs import guided, minimum
from ihh_er.regression.likelihood import DesignMatrix, Likelihood, inverse_root
from ihh_er.regression.model import Coefficients, Laplace, LogLinear
from ihh_er.schema.ranges import Ranges

ENOUGH_ROWS = 30_000  # for a curvature, or to choose terms on; the fit itself uses all rows
_FLAT_SD = 30.0  # stands in for the intercepts' flat prior, where a curvature must be inverted
_STEPS = 16  # of L-BFGS, before the curvature and the prior are worked out again
_MOST_EXACT = 500  # weights whose whole covariance is saved: a megabyte
_FEWEST_SKETCHED, _PER_FEATURE = 3_000, 15  # groups, for the curvature that only guides a climb
_BALANCED = 0.01  # a relative error in the margin, of which one more step leaves a small part
_WORTH_GUIDING = 4  # times the groups of the sketch; it was chosen on generated tables
TIGHT = 3.0  # a prior scale that marks a tight link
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
        cut: Gives the states of a single index, from its value in each row.
    """

    name: str
    features: Mapping[str, Features]
    cases: Cases
    design_effect: float = 1.0
    may_tighten: bool = True
    earlier: Array | None = None
    cut: Callable[[Array], Ranges] | None = None

    @property
    def child(self) -> Features:
        return self.features[self.name]

    @property
    def usual_sd(self) -> Array:
        """Each of the child's features' factor in the prior sd."""
        return self.child.usual_sd[: self.child.as_child.shape[1]]

    @cached_property
    def alike(self) -> Array:
        """For each of the child's states, a number shared by those with the same features."""
        numbers = dict[bytes, int]()
        keys = (features.tobytes() for features in self.child.as_child)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    @cached_property
    def counts(self) -> Array:
        """The rows in each of the child's states, and a trace."""
        counts = self.cases.counts([self.name], [self.child.states]) + 1e-9
        return counts if self.earlier is None else counts + self.earlier


class Classes(NamedTuple):
    """States with the same features and exceptions differ only in θ, so they are fitted as one."""

    of_state: Array
    examples: Array  # a state of each
    shares_within: Array  # each state's share of the rows of its class

    @classmethod
    def of(cls, task: Task, design: Design) -> "Classes":
        of_state = task.alike
        if design.exceptions:
            # Each run of states gets a random mark, so states in the same runs have the same sum.
            runs = np.array(sorted({x[2:] for term in design.exceptions for x in term.blocks}))
            marks = np.random.default_rng(0).integers(2**40, size=len(runs))
            steps = np.zeros(task.child.states + 1, int)
            np.add.at(steps, runs.T, [marks, -marks])
            of_state = distinct({"features": of_state, "runs": steps.cumsum()[:-1]})[1]
        examples = np.unique(of_state, return_index=True)[1]
        return cls(of_state, examples, task.counts / np.bincount(of_state, task.counts)[of_state])

    def merged(self, intercepts: Array) -> Array:
        """θ by class, from θ by state."""
        merged = np.full(self.of_state.max() + 1, -np.inf)
        np.logaddexp.at(merged, self.of_state, intercepts)  # a tight link's differ by thousands
        return merged

    def split(self, intercepts: Array) -> Array:
        return intercepts[self.of_state] + np.log(self.shares_within)


@dataclass(frozen=True, eq=False)
class Fit:
    """A regression on the way to its mode.

    Attributes:
        group_of: Each row's group in the likelihood.
        at: θ by class of states, W under a first row for the constant, and the exceptions.
        scales: Of the prior sd of each weight in W, as against the usual one.
        exception_sd: The prior sd of each exception.
        is_free: Which weights in W a climb may move. A new design frees them all.
    """

    task: Task
    parents: tuple[str, ...]
    classes: Classes
    likelihood: Likelihood
    group_of: Array
    at: Coefficients
    scales: Array
    exception_sd: Array
    is_free: Array | bool = True

    @classmethod
    def of(
        cls,
        task: Task,
        parents: Sequence[str],
        design: Design,
        at: Coefficients,
        scales: Array,
        exception_sd: Array,
    ) -> "Fit":
        """Here `at` has θ by state."""
        classes = Classes.of(task, design)
        likelihood, group_of = _likelihood(task, parents, design, classes)
        at = at._replace(intercepts=classes.merged(at.intercepts))
        return cls(task, tuple(parents), classes, likelihood, group_of, at, scales, exception_sd)

    @classmethod
    def start(cls, task: Task) -> "Fit":
        """With no parents."""
        weights, none = np.zeros((1, len(task.usual_sd))), np.zeros(0)
        at = Coefficients(np.zeros(task.child.states), weights, none)
        fit = cls.of(task, (), Design(()), at, np.ones_like(weights), none)
        return replace(fit, at=at._replace(intercepts=np.log(fit.likelihood.counts)))

    @classmethod
    def resumed(cls, task: Task, parents: Sequence[str], model: LogLinear) -> "Fit":
        """From where an earlier fit ended, on the task's rows."""
        at = model.coefficients._replace(weights=np.insert(model.weights, 0, 0, axis=0))
        scales = np.insert(model.prior_sd, 0, 1, axis=0) / _usual_sd(task, model.design)
        return cls.of(task, parents, model.design, at, scales, model.exception_sd[0])

    @property
    def design(self) -> Design:
        return self.likelihood.psi.design

    @property
    def sketch(self) -> Likelihood:
        """The likelihood of enough groups for a rough curvature."""
        return self.likelihood.sketch(max(_FEWEST_SKETCHED, _PER_FEATURE * self.design.size))

    @cached_property
    def prior_sd(self) -> Array:
        prior_sd = _usual_sd(self.task, self.design) * self.scales
        prior_sd[0] = _FLAT_SD
        return prior_sd

    def with_parents(self, parents: Sequence[str]) -> "Fit":
        """Before it has any other term."""
        if tuple(parents) == self.parents:
            return self
        return self.with_design(Design(tuple(self.task.features[x] for x in parents)), parents)

    def with_design(self, design: Design, parents: Sequence[str] | None = None) -> "Fit":
        """The terms that it already has keep their weights, and the others start at 0.

        Any new exceptions come last.
        """
        parents = self.parents if parents is None else tuple(parents)
        position = {term: i for i, term in enumerate(_terms(self.design, self.parents))}
        before = [position.get(term, -1) for term in _terms(design, parents)]
        is_new = np.array(before)[:, None] < 0
        weights = np.where(is_new, 0, self.at.weights[before])
        scales = np.where(is_new, 1, self.scales[before])
        means, added = design.exception_priors[:, len(self.exception_sd) :]
        exceptions = np.append(self.at.exceptions, means)
        at = Coefficients(self.classes.split(self.at.intercepts), weights, exceptions)
        return Fit.of(self.task, parents, design, at, scales, np.append(self.exception_sd, added))

    def with_exceptions(self, weights: Mapping[ExceptionTerm, float]) -> "Fit":
        if not weights:
            return self
        fit = self.with_design(replace(self.design, exceptions=(*self.design.exceptions, *weights)))
        exceptions = np.append(self.at.exceptions, list(weights.values()))
        return replace(fit, at=fit.at._replace(exceptions=exceptions))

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

    def exception_errors(self) -> Array:
        """The posterior sd of each exception, given the other coefficients."""
        return (self.likelihood.exception_information(self.at) + self.exception_sd**-2) ** -0.5

    def model(self, laplace: Laplace, exception_errors: Array) -> LogLinear:
        """As it stands, rounded so that it is the same once it has been saved."""
        intercepts, weights, exceptions = self.at
        intercepts = self.classes.split(intercepts) + self.task.child.as_child @ weights[0]
        return LogLinear(
            self.task.child,
            self.design,
            rounded(intercepts - np.median(intercepts), 10),
            rounded(weights[1:], 10),
            rounded(self.prior_sd[1:], 3),
            laplace,
            rounded(exceptions, 10),
            rounded(np.array([self.exception_sd, exception_errors]), 5),
        )


def _likelihood(
    task: Task, parents: Sequence[str], design: Design, classes: Classes
) -> tuple[Likelihood, Array]:
    """With each row's group in it."""
    cases, k, phi = task.cases, task.child.states, task.child.as_child[classes.examples]
    groups, group_of = dict[str, Array](), np.zeros(len(cases), int)
    if parents:
        groups, group_of = distinct({name: cases.rows[name] for name in parents})
    psi = DesignMatrix(design, list(groups.values()), len(phi))
    in_cells = group_of, classes.of_state[cases.rows[task.name]]
    outcomes = sparse.coo_array((cases.each, in_cells), (psi.size, len(phi)))
    cells = {
        parent: matrix[(np.arange(0, matrix.shape[0], k)[:, None] + classes.examples).ravel()]
        for parent, matrix in design.exception_cells(k).items()
    }
    return Likelihood(psi, phi, outcomes, cells, is_first=task.earlier is None), group_of


def _terms(design: Design, parents: Sequence[str]) -> list[object]:
    """A name for each row of W, which stays the same as the design grows."""
    names = [*parents, *((x.first, x.second) for x in design.comparisons), "\0index"]
    sources = zip(names, design.sources, strict=False)
    features = ((name, i) for name, source in sources for i in range(source.size))
    rules = (frozenset((names[i], states) for i, states in rule) for rule in design.rules)
    return ["constant", *features, *rules]


def _usual_sd(task: Task, design: Design) -> Array:
    down = [np.ones(1), *(x.usual_sd for x in design.sources), np.full(len(design.rules), RULE_SD)]
    return np.outer(np.concatenate(down), task.usual_sd)


def optimized(fit: Fit, effort: Effort) -> Fit:
    for _ in range(effort.rounds if fit.parents else 0):
        laplace = fit.sketch.factored_laplace(fit.at, fit.prior_sd)
        fit, has_converged = _climbed(fit, _factored_axes(fit, laplace), effort.tolerance)
        if not has_converged and _needs_newton(fit):
            fit, has_converged = _climbed(fit, _newton_axes(fit), effort.tolerance)
        before = fit.scales
        if effort.rescales:
            scales, exception_sd = _rescaled(fit, laplace), _pooled_exception_sd(fit)
            fit = replace(fit, scales=scales, exception_sd=exception_sd)
        # A weight that its prior holds back moves by about as many sds as its log scale does.
        if has_converged and np.abs(np.log(fit.scales / before)).max() < effort.tolerance:
            break
    return fit


def balanced(fit: Fit) -> Fit:
    """With the child's margin exact, by up to three steps of iterative scaling."""
    at, counts = fit.at, fit.likelihood.counts
    for _ in range(3):
        excess = np.log(np.maximum(fit.likelihood.evaluate(at).margin / counts, 1e-9))
        at = at._replace(intercepts=at.intercepts - excess)
        if np.abs(excess).max() < _BALANCED:
            break
    return replace(fit, at=at)


def _rescaled(fit: Fit, laplace: Laplace) -> Array:
    """MacKay's update of the prior, with one pseudo-weight at the usual sd.

    The weights from one sort of feature of one parent to one sort of the child's share a scale.
    So a tight link is not shrunk, and a parent that adds only noise is. The rules on one set of
    sources count as a parent, which gives interactions as a whole a prior with heavy tails. Where
    groups are to speak for themselves, each feature of a parent has its own scales.
    """
    design, prior_sd = fit.design, fit.prior_sd[1:]
    sorts = [4 * i + source.sorts for i, source in enumerate(design.sources)]
    scopes = [tuple(source for source, _ in rule) for rule in design.rules]
    of_rules = np.array([4 * (len(sorts) + scopes.index(scope)) for scope in scopes], int)
    down = np.concatenate([*sorts, of_rules])
    down = down if fit.task.may_tighten else np.arange(len(down))
    block = 4 * down[:, None] + fit.task.child.sorts[: prior_sd.shape[1]]
    squares = (fit.at.weights[1:] * fit.scales[1:] / prior_sd) ** 2
    # A factored posterior blurs the prior, so what the rows add is measured from that same blur.
    # Measured from the prior itself, a scale would swing between two values and never settle.
    blurred = replace(laplace, sd=(laplace.left.T**2 @ fit.prior_sd**-2 @ laplace.right**2) ** -0.5)
    information = (1 / laplace.variances() - 1 / blurred.variances())[1:].clip(0)
    determined = information / (information + prior_sd**-2)
    totals = [np.bincount(block.ravel(), x.ravel()) + 1 for x in (squares, determined)]
    scales = np.sqrt(totals[0] / totals[1])[block]
    return np.vstack([fit.scales[:1], scales if fit.task.may_tighten else np.maximum(scales, 1)])


def _pooled_exception_sd(fit: Fit) -> Array:
    """The same update for the terms of rare labels, which share a prior sd for each parent."""
    is_rare = np.array([term.kind == "rare" for term in fit.design.exceptions], bool)
    if not is_rare.any():
        return fit.exception_sd
    parent = np.array([term.parent for term in fit.design.exceptions])
    determined = 1 - (fit.exception_errors() / fit.exception_sd) ** 2
    squares = np.bincount(parent, is_rare * fit.at.exceptions**2) + RULE_SD**2
    pooled = np.sqrt(squares / (np.bincount(parent, is_rare * determined) + 1))
    return np.where(is_rare, pooled[parent], fit.exception_sd)


class _Axes(NamedTuple):
    """Coordinates for θ and W, flattened, in which the posterior is nearly a standard normal."""

    step: Callable[[Array], Array]  # from them
    gradient: Callable[[Array], Array]  # to them


def _factored_axes(fit: Fit, laplace: Laplace) -> _Axes:
    intercept_sd = (fit.likelihood.counts + 1) ** -0.5
    k, shape = len(intercept_sd), laplace.sd.shape
    return _Axes(
        lambda x: np.concatenate(
            [intercept_sd * x[:k], laplace.errors(x[k:].reshape(shape))], None
        ),
        lambda g: np.concatenate(
            [intercept_sd * g[:k], laplace.pull_back(g[k:].reshape(shape))], None
        ),
    )


def _needs_newton(fit: Fit) -> bool:
    """A tight link's curvature is far from a Kronecker product."""
    cost = fit.likelihood.psi.size * fit.at.weights.size**2
    return fit.scales.max() > TIGHT and cost <= _MOST_FOR_NEWTON


def _newton_axes(fit: Fit) -> _Axes:
    hessian = fit.likelihood.sketch(ENOUGH_ROWS).hessian(fit.at, with_intercepts=True)
    root = inverse_root(hessian, np.append(np.full(len(fit.at.intercepts), _FLAT_SD), fit.prior_sd))
    return _Axes(root.__matmul__, root.T.__matmul__)


def _climbed(fit: Fit, axes: _Axes, tolerance: float) -> tuple[Fit, bool]:
    """After L-BFGS along the axes, and whether that converged."""
    start, smooth = fit.at.flat(), fit.at.intercepts.size + fit.at.weights.size
    exception_sd, of_weights = fit.exception_errors(), fit.prior_sd**-2
    of_weights[0] = 0
    precision = Coefficients(0 * fit.at.intercepts, of_weights, fit.exception_sd**-2).flat()
    centre = np.append(np.zeros(smooth), fit.design.exception_priors[0])
    is_free = np.ones(len(start), bool)
    is_free[fit.at.intercepts.size : smooth] = np.ravel(fit.is_free)

    def moved(x: Array) -> Array:
        return start + is_free * np.concatenate([axes.step(x[:smooth]), exception_sd * x[smooth:]])

    def loss(x: Array, likelihood: Likelihood = fit.likelihood) -> tuple[float, Array]:
        point = moved(x)
        evaluation, pull = likelihood.evaluate(fit.at.like(point)), precision * (point - centre)
        gradient = is_free * (pull - evaluation.gradient.flat())
        along_axes = axes.gradient(gradient[:smooth]), exception_sd * gradient[smooth:]
        return pull @ (point - centre) / 2 - evaluation.value, np.concatenate(along_axes)

    x = np.zeros(len(start))
    if fit.likelihood.psi.size > _WORTH_GUIDING * fit.sketch.psi.size:
        x = guided(loss, partial(loss, likelihood=fit.sketch), len(x), tolerance, _STEPS)
    step, has_converged = minimum(lambda step: loss(x + step), len(x), tolerance, _STEPS)
    return replace(fit, at=fit.at.like(moved(x + step))), has_converged
