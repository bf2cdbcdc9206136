"""The E-step: the statistics that rows with blanks are expected to add to each family."""

from collections.abc import Iterator, Mapping

import numpy as np

from ihh_er.base.arrays import Array, Rows, has_blank
from ihh_er.families.categorical import Categorical
from ihh_er.families.lognormal import Lognormal
from ihh_er.families.moments import Moments
from ihh_er.families.node import Node
from ihh_er.families.normal import Normal
from ihh_er.families.statistics import Fitted, merge
from ihh_er.fitting.tallies import informative
from ihh_er.inference.batches import Batch, batches
from ihh_er.inference.elimination import beliefs
from ihh_er.inference.linear_gaussian import Cluster, Solution
from ihh_er.inference.problem import Outcome
from ihh_er.inference.slicing import Parameters
from ihh_er.network.network import Network


class Incomplete:
    """Distinct rows with blanks, which occur `weights` times, planned once for many passes.

    Attributes:
        names: The families in which some row has a blank to fill.
    """

    def __init__(self, net: Network, rows: Rows, weights: Array) -> None:
        self.net, self.rows, self.weights = net, rows, weights
        matters, self._shares = informative(net.nodes, rows), {}
        for name, node in net.nodes.items():
            self._shares[name] = weights * (matters[name] & has_blank(rows, node.family))
        self.names = [name for name, share in self._shares.items() if share.any()]
        self._batches = list(batches(net, rows, filling=True))

    def added_to(
        self, counted: Mapping[str, Fitted], parameters: Parameters
    ) -> tuple[dict[str, Fitted], Array]:
        """The families with the expected statistics, and the rows' scores up to a constant."""
        families, scores = dict(counted), np.empty(len(self.weights))
        for batch in self._batches:
            outcome = batch.problem.solve(batch.rows, parameters)
            scores[batch.which] = outcome.log_evidence()
            for name, expected in _expectations(self.net, batch, outcome, self._shares):
                families[name] = merge(families[name], expected)
        return families, scores


def _expectations(
    net: Network, batch: Batch, outcome: Outcome, shares: Mapping[str, Array]
) -> Iterator[tuple[str, Fitted]]:
    """The expected statistics of each family, over the batch's rows in which it has a blank."""
    problem = batch.problem
    with np.errstate(all="ignore"):
        posteriors = iter(beliefs(problem.plan, outcome.slots, outcome.ring))
    for (name, slicer), posterior in zip(problem.tables.items(), posteriors, strict=False):
        node, share = net.nodes[name], shares[name][batch.which]
        if share.any():
            counts = _spread(slicer.index(batch.rows), posterior, share, node.cells)
            yield name, _unseen_counts(counts.reshape(*node.shape, node.size))
    for cluster, solution, posterior in zip(
        problem.clusters, outcome.solutions, posteriors, strict=False
    ):
        for node, slicer in zip(cluster.nodes, cluster.slicers, strict=True):
            share, index = shares[node.name][batch.which], slicer.index(batch.rows)
            if not share.any():
                continue
            if node.kind == "normal":
                yield node.name, _unseen_moments(node, cluster, solution, index, posterior * share)
                continue
            zero, groups = batch.rows[node.name] == 0, int(np.prod(node.shape))
            halves = [_spread(index, posterior, share * part, groups) for part in (~zero, zero)]
            zeros = _unseen_counts(np.stack(halves, -1).reshape(*node.shape, 2))
            logs = _unseen_moments(node, cluster, solution, index, posterior * share * ~zero)
            yield node.name, Lognormal(zeros, logs)


def _spread(index: Array, posterior: Array, share: Array, cells: int) -> Array:
    """Adds each row's posterior, weighted by its share, into the cells that `index` names."""
    mass = posterior * share
    return np.bincount(
        index.ravel(), np.ravel(mass.sum(-1) if index.shape[-1] == 1 else mass), cells
    )


def _unseen_counts(counts: Array) -> Categorical:
    return Categorical(counts, np.zeros(counts.shape[:-1], np.int64), 0)


def _unseen_moments(
    node: Node, cluster: Cluster, solution: Solution, index: Array, weights: Array
) -> Normal:
    def flat(values: Array) -> Array:
        return np.broadcast_to(values, weights.shape).ravel()

    names = (*node.regressors, node.name)
    covariance = np.zeros((weights.size, len(names), len(names)))
    hidden = [
        (i, cluster.hidden.index(name)) for i, name in enumerate(names) if name in cluster.hidden
    ]
    for i, own in hidden:
        for j, other in hidden:
            covariance[:, i, j] = flat(solution.covariance[..., own, other])
    values = [flat(solution.values[name]) for name in names]
    moments = Moments.of(flat(index), node.shape, values, weights.ravel(), covariance)
    return Normal(moments, np.zeros(node.shape), 0)
