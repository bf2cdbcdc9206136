"""Normal and lognormal columns, integrated out in closed form for each state of their parents."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows
from ihh_er.families.continuous import Linear, log_hurdle
from ihh_er.families.node import Node
from ihh_er.families.slicer import Slicer


class Solution(NamedTuple):
    """Every array starts with the axes (*scope, batch). A lognormal column is on its log scale."""

    log_likelihood: Array
    values: dict[str, Array]  # observed, or else the posterior mean
    covariance: Array  # of the hidden columns: (..., hidden, hidden)
    zeros: dict[str, Array]  # each lognormal column's probability of 0


class _Equation(NamedTuple):
    """One family's standardized residual, which is (weights . values - intercept) / sd."""

    weights: dict[str, Array]
    intercept: Array
    sd: Array

    def residual(self, values: Mapping[str, Array]) -> Array:
        total = sum(weight * values[name] for name, weight in self.weights.items())
        return (total - self.intercept) / self.sd


class Cluster:
    """Continuous families that share unobserved continuous columns.

    Their standardized residuals are linear in the unobserved values z: r = A z + c. So the
    posterior of z is that of least squares, and the likelihood is a factor over `scope`.
    """

    def __init__(
        self, nodes: Sequence[Node], observed: Collection[str], sizes: Mapping[str, int]
    ) -> None:
        self.nodes = nodes
        self.hidden = [node.name for node in nodes if node.name not in observed]
        parents = {parent for node in nodes for parent in node.parents}
        self.scope = tuple(name for name in sizes if name in parents and name not in observed)
        self.slicers = [Slicer(node.groups, self.scope, observed, sizes) for node in nodes]
        self._numbers = {
            name: (node.columns[name], Slicer((name,), self.scope, observed, sizes))
            for node in nodes
            for name in node.regressors
            if name in sizes
        }
        # A rough count of the arithmetic in `solve`, which is only weighed against budgets.
        per_value = len(nodes) * (4 + len(self.hidden)) + 20 * len(self.hidden)
        self.cost = math.prod(sizes[name] for name in self.scope) * per_value

    def solve(self, rows: Rows, line_of: Callable[[str], Linear]) -> Solution:
        """A hidden column may still be known in some rows; in the others it is NaN or absent."""
        known, constant, zeros, equations = self._known(rows), np.zeros(1), {}, []
        for node, slicer in zip(self.nodes, self.slicers, strict=True):
            index, linear = slicer.index(rows), line_of(node.name)
            if linear.zero is not None:
                y, zeros[node.name] = known[node.name], _pick(linear.zero, index)
                constant = constant + np.where(np.isnan(y), 0, log_hurdle(y, zeros[node.name]))
                known[node.name] = np.log(np.where(y > 0, y, np.nan))
            equations.append(_equation(node, linear, index))
            constant = constant - np.log(equations[-1].sd * math.sqrt(2 * math.pi))
        return self._integrated(equations, known, constant, zeros)

    def _known(self, rows: Rows) -> Rows:
        """Each variable's values, or NaN. A number has the value of each state in the scope."""
        names = (name for node in self.nodes for name in (*node.regressors, node.name))
        known = {name: rows.get(name, np.full(1, np.nan)) for name in names}
        for name, (column, slicer) in self._numbers.items():
            known[name] = column.covariate(slicer.index(rows))
        return known

    def _integrated(
        self, equations: list[_Equation], known: Rows, constant: Array, zeros: Rows
    ) -> Solution:
        """`constant` is the part of the log-likelihood that is not in the residuals."""
        values = {name: np.where(np.isnan(x), 0, x) for name, x in known.items()}
        r = np.stack(np.broadcast_arrays(*(x.residual(values) for x in equations)), -1)
        if not self.hidden:
            covariance = np.zeros((*r.shape[:-1], 0, 0))
            return Solution(constant - (r**2).sum(-1) / 2, values, covariance, zeros)

        is_free = np.stack(np.broadcast_arrays(*(np.isnan(known[x]) for x in self.hidden)), -1)
        a = np.zeros((*r.shape, len(self.hidden)))
        for i, (weights, _, sd) in enumerate(equations):
            for j, name in enumerate(self.hidden):
                if name in weights:
                    a[..., i, j] = weights[name] / sd * is_free[..., j]
        # A column that is known in this row gets a unit precision, and drops out.
        precision = a.mT @ a + np.eye(len(self.hidden)) * ~is_free[..., None, :]
        covariance = np.linalg.inv(precision) * is_free[..., None, :]
        for _ in range(2):  # the second pass mends the rounding of a large offset
            z = -covariance @ (a.mT @ r[..., None])
            r = r + (a @ z)[..., 0]
            values |= {name: values[name] + z[..., j, 0] for j, name in enumerate(self.hidden)}
        volume = is_free.sum(-1) * math.log(2 * math.pi) - np.linalg.slogdet(precision)[1]
        return Solution(constant + volume / 2 - (r**2).sum(-1) / 2, values, covariance, zeros)

    def mean_and_variance(self, solution: Solution, name: str) -> tuple[Array, Array]:
        """Of a hidden column, on its own scale, for each value of the scope."""
        j = self.hidden.index(name)
        mean, variance = solution.values[name], solution.covariance[..., j, j]
        if name not in solution.zeros:
            return mean, variance
        zero, positive_mean = solution.zeros[name], np.exp(mean + variance / 2)
        variance = (1 - zero) * positive_mean**2 * (np.expm1(variance) + zero)
        return (1 - zero) * positive_mean, variance


def _equation(node: Node, linear: Linear, index: Array) -> _Equation:
    slopes = _pick(linear.slopes, index)
    weights = {name: -slopes[..., i] for i, name in enumerate(node.regressors)}
    weights[node.name] = np.ones(1)
    return _Equation(weights, _pick(linear.intercept, index), _pick(linear.sd, index))


def _pick(values: Array, index: Array) -> Array:
    """From parameters of shape (groups, draws, ...), those at a `Slicer`'s index."""
    return values[:, 0][index] if values.shape[1] == 1 else values[index[..., 0]]


def clusters(
    nodes: Sequence[Node], observed: Collection[str], sizes: Mapping[str, int]
) -> list[Cluster]:
    """The continuous nodes, parents first, split wherever observed values separate them."""
    groups: list[list[Node]] = []
    for node in nodes:
        links = set(node.regressors).difference(observed)
        joined = [group for group in groups if any(other.name in links for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*(other for group in joined for other in group), node])
    return [Cluster(group, observed, sizes) for group in groups]
