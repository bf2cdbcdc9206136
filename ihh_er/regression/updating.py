"""Adding rows to a regression that has only its posterior to show for the earlier ones.

That posterior, in its Laplace approximation, is the prior for the new rows. The new mode and the
summed curvature are the next one (assumed-density filtering: Opper 1998). Nothing is drawn, so many
small updates come to the same as one large one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.regression.design import EXCEPTION_SD, Block
from ihh_er.regression.exceptions import find_exceptions
from ihh_er.regression.features import widened
from ihh_er.regression.fit import ENOUGH_ROWS, Fit, Task
from ihh_er.regression.lbfgs import minimum
from ihh_er.regression.likelihood import inverse_root
from ihh_er.regression.model import Coefficients, Laplace, LogLinear, unspanned

Moves = Mapping[str, Array]  # for each column, where each of its old states now is

_CONTRADICTED = 10.0  # log odds of an exception, which chance gives once in 20,000 updates
_ENOUGH_ALONE = 30  # rows, with which a new label is not shrunk toward the others
_TOLERANCE = 1e-3  # posterior sds; it must be small against what a single row moves
_MOST_STEPS = 2_000  # a bound on the work


def updated(model: LogLinear, task: Task, parents: Sequence[str]) -> LogLinear | None:
    """None if the new rows call for an exception that the model has no term for.

    `task` has the new rows. Its features are the model's, with the counts of all rows.
    """
    design = replace(model.design, parents=tuple(task.features[name] for name in parents))
    if not len(task.cases):
        return replace(model, child=task.child, design=design)
    task = replace(task, earlier=model.child.counts)
    fit = _at_mode(Fit.resumed(task, parents, replace(model, design=design)), model)
    if len(task.cases) > 1 and find_exceptions(fit, _CONTRADICTED):
        return None
    precision = model.exception_sd[1] ** -2 + fit.likelihood.exception_information(fit.at)
    return fit.model(_narrowed(model.laplace, fit), precision**-0.5)


def with_states(model: LogLinear, task: Task, parents: Sequence[str], moves: Moves) -> LogLinear:
    """With the labels that are new in the task's features, which are like any other rare ones."""
    design, child = model.design, moves[task.name]
    features = tuple(task.features[name] for name in parents)
    by_source = [moves[name] for name in parents]

    def allowed(source: int, states: tuple[int, ...]) -> tuple[int, ...]:
        if source >= len(parents):
            return states
        was_allowed = np.isin(np.arange(len(by_source[source])), states)
        by_default = was_allowed.mean() > 0.5
        is_allowed = widened(was_allowed, by_source[source], features[source].states, by_default)
        return tuple(np.flatnonzero(is_allowed).tolist())

    def block(move: Array, top: int, bottom: int, left: int, right: int) -> Block:
        down = int(move[top]), int(move[bottom - 1]) + 1
        across = int(child[left]), int(child[right - 1]) + 1
        return down + across

    rules = tuple(tuple((i, allowed(i, states)) for i, states in rule) for rule in design.rules)
    exceptions = tuple(
        x._replace(blocks=tuple(block(by_source[x.parent], *y) for y in x.blocks))
        for x in design.exceptions
    )
    index = design.index
    if index:
        points = np.split(index.points, np.cumsum(list(map(len, by_source[:-1]))))
        parts = (
            widened(x, move, y.states, int(np.median(x)))
            for x, move, y in zip(points, by_source, features, strict=True)
        )
        index = replace(index, points=np.concatenate(list(parts)))
    design = replace(design, parents=features, rules=rules, index=index, exceptions=exceptions)
    model = _with_rare_terms(replace(model, design=design), by_source)
    # Within a class, θ comes from the counts. So a new label of the child can start from nothing.
    intercepts = widened(model.intercepts, child, task.child.states, model.intercepts.min() - 30)
    counts = widened(model.child.counts, child, task.child.states, 0)
    return replace(model, child=replace(task.child, counts=counts), intercepts=intercepts)


def _with_rare_terms(model: LogLinear, moves: Sequence[Array]) -> LogLinear:
    """A parent's new labels get the term that its other rare ones have, at its prior."""
    terms, prior_sd = list(model.design.exceptions), list[float]()
    examples = {term.parent: i for i, term in enumerate(terms) if term.kind == "rare"}
    for parent, i in examples.items():
        new = np.setdiff1d(np.arange(model.design.parents[parent].states), moves[parent]).tolist()
        terms += [terms[i]._replace(blocks=((x, x + 1, *terms[i].blocks[0][2:]),)) for x in new]
        is_few = model.design.parents[parent].counts[new] < _ENOUGH_ALONE
        prior_sd += np.where(is_few, model.exception_sd[0, i], EXCEPTION_SD).tolist()
    return replace(
        model,
        design=replace(model.design, exceptions=tuple(terms)),
        exceptions=np.pad(model.exceptions, (0, len(prior_sd))),
        exception_sd=np.hstack([model.exception_sd, [prior_sd, prior_sd]]),
    )


def _at_mode(fit: Fit, earlier: LogLinear) -> Fit:
    """By L-BFGS, along axes in which the earlier posterior is a standard normal."""
    counts, laplace = np.bincount(fit.classes.of_state, earlier.child.counts), earlier.laplace
    root, exception_sd = np.sqrt(counts + 0.5), earlier.exception_sd[1]
    beside_features = unspanned(counts, fit.likelihood.phi.astype(float))

    def moved(x: Array) -> Coefficients:
        noise = fit.at.like(x)
        weights = laplace.errors(noise.weights.reshape(laplace.sd.shape))
        intercepts = beside_features(noise.intercepts) / root
        step = Coefficients(intercepts, weights, exception_sd * noise.exceptions)
        return fit.at.like(fit.at.flat() + step.flat())

    def loss(x: Array) -> tuple[float, Array]:
        value, gradient, *_ = fit.likelihood.evaluate(moved(x))
        pull = Coefficients(
            beside_features(gradient.intercepts / root),
            laplace.pull_back(gradient.weights.reshape(laplace.sd.shape)),
            exception_sd * gradient.exceptions,
        )
        return x @ x / 2 - value, x - pull.flat()

    return replace(fit, at=moved(minimum(loss, len(fit.at.flat()), _TOLERANCE, _MOST_STEPS)[0]))


def _narrowed(laplace: Laplace, fit: Fit) -> Laplace:
    """With the curvature of the new rows added. A factored one keeps its axes."""
    sketch = fit.likelihood.sketch(ENOUGH_ROWS)
    if laplace.right.size > 1:
        information = sketch.information(sketch.variances(fit.at, laplace.right), laplace.left)
        return replace(laplace, sd=((laplace.sd**-2 + information) ** -0.5).astype(np.float32))
    root = (laplace.left * laplace.sd.T).astype(float)
    curvature = root.T @ sketch.hessian(fit.at, with_intercepts=False) @ root
    root = root @ inverse_root(curvature, np.ones(len(root)))
    return Laplace(root.astype(np.float32), np.ones_like(laplace.sd), laplace.right)
