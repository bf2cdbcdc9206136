"""Adding rows to a regression that has only its posterior to show for the earlier ones.

That posterior, in its Laplace approximation, is the prior for the new rows. The new mode and the
summed curvature are the next one (assumed-density filtering: Opper 1998). Nothing is drawn, so many
small updates come to the same as one large one.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize

from ihh_er.base.arrays import Array
from ihh_er.regression.fit import ENOUGH_ROWS, Fit, Task
from ihh_er.regression.likelihood import inverse_root
from ihh_er.regression.model import Coefficients, Laplace, LogLinear, unspanned

_TOLERANCE = 1e-3  # posterior sds; it must be small against what a single row moves


def updated(model: LogLinear, task: Task, parents: Sequence[str]) -> LogLinear:
    """`task` has the new rows. Its features are the model's, with the counts of all rows."""
    design = replace(model.design, parents=tuple(task.features[name] for name in parents))
    if not len(task.cases):
        return replace(model, child=task.child, design=design)
    task = replace(task, earlier=model.child.counts)
    fit = _at_mode(Fit.resumed(task, parents, replace(model, design=design)), model)
    return fit.model(_narrowed(model.laplace, fit))


def _at_mode(fit: Fit, earlier: LogLinear) -> Fit:
    """By L-BFGS, along axes in which the earlier posterior is a standard normal."""
    (phi, class_of), laplace = fit.task.classes, earlier.laplace
    counts = np.bincount(class_of, earlier.child.counts)
    root, beside_features = np.sqrt(counts + 0.5), unspanned(counts, phi)

    def moved(x: Array) -> Coefficients:
        of_intercepts, of_weights = np.split(x, [len(counts)])
        errors = laplace.errors(of_weights.reshape(laplace.sd.shape))
        intercepts = fit.at.intercepts + beside_features(of_intercepts) / root
        return Coefficients(intercepts, fit.at.weights + errors.reshape(fit.at.weights.shape))

    def loss(x: Array) -> tuple[float, Array]:
        value, margin, slope = fit.likelihood.evaluate(moved(x))
        of_intercepts = beside_features((fit.likelihood.counts - margin) / root)
        pull = np.append(of_intercepts, laplace.pull_back(slope.reshape(laplace.sd.shape)))
        return x @ x / 2 - value, x - pull

    origin, options = np.zeros(len(counts) + laplace.sd.size), {"gtol": _TOLERANCE, "ftol": 0}
    mode = optimize.minimize(loss, origin, jac=True, method="L-BFGS-B", options=options).x
    return replace(fit, at=moved(mode))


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
