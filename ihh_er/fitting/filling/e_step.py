"""The E-step: the statistics that rows with blanks are expected to add to each family."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from ihh_er.base.arrays import Array, Rows, distinct, has_blank, is_blank, take
from ihh_er.base.cases import Cases
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_FILLED_CELLS
from ihh_er.families.continuous import Expected
from ihh_er.families.node import Node
from ihh_er.families.protocol import Counted, Family
from ihh_er.families.registry import CONJUGATE
from ihh_er.families.table import ProbabilityTable
from ihh_er.fitting.filling.enumeration import Enumeration, entries
from ihh_er.inference.elimination.batches import Batch, batches
from ihh_er.inference.elimination.contraction import beliefs
from ihh_er.inference.elimination.linear_gaussian import Cluster, Solution
from ihh_er.inference.elimination.pattern import QueryShape
from ihh_er.inference.elimination.problem import Outcome, ParameterSet, Problem
from ihh_er.network.network import Network

# Between these sizes, a row is enumerated if that costs less than its share of one common plan.
# Both ways give the same statistics, and the sizes were set by hand.
_FEW_ENTRIES, _MANY_ENTRIES = 5_000, 200_000
_ALL_ENTRIES = 30_000_000  # of all rows together: 360 MB, as a sparse matrix


def _informative(nodes: Mapping[str, Node], rows: Rows) -> dict[str, Array]:
    """For each column, the rows that know it or one of its descendants.

    In any other row the column sums out to 1, so there is nothing to fill in or to learn.
    """
    known = {name: ~is_blank(rows[name]) for name in nodes}
    for name, node in reversed(list(nodes.items())):
        for parent in node.parents:
            known[parent] |= known[name]
    return known


def incomplete_rows(net: Network, cases: Cases) -> "Incomplete | None":
    """The rows that need EM, if there are any."""
    matters = _informative(net.nodes, cases.rows)
    needs_em = np.logical_or.reduce([is_blank(cases.rows[x]) & matters[x] for x in net.nodes])
    if not needs_em.any():
        return None
    unique, position = distinct(take(cases.rows, needs_em))
    return Incomplete(net, unique, np.bincount(position, cases.each[needs_em]))


class Incomplete:
    """Distinct rows with blanks, which occur `weights` times, planned once for many passes.

    Rows whose gaps have few fillings are enumerated, and the others go through elimination.

    Attributes:
        names: The families in which some row has a blank to fill.
        cells: Of their tables.
        cost: Roughly the cells of arithmetic in one pass.
    """

    def __init__(self, net: Network, rows: Rows, weights: Array) -> None:
        self.net, self._rows, self.weights = net, rows, weights
        matters = _informative(net.nodes, rows)
        masks = {name: matters[name] & has_blank(rows, x.members) for name, x in net.nodes.items()}
        self._unfilled = {name: mask for name, mask in masks.items() if mask.any()}
        self.names = list(self._unfilled)
        self.cells = sum(net.nodes[name].cells for name in self.names)
        sizes = entries(net, rows, self._unfilled)
        self._enumerated, rest = _split(net, rows, sizes)
        self._batches = [
            batch._replace(which=rest[batch.which])
            for batch in batches(net, take(rows, rest), filling=True)
        ]
        self.cost = sizes[self._enumerated].sum()
        self.cost += sum(len(batch.which) * batch.problem.cost for batch in self._batches)

    @cached_property
    def _enumeration(self) -> Enumeration:
        which = self._enumerated
        rows, unfilled = take(self._rows, which), take(self._unfilled, which)
        unfilled = {name: mask for name, mask in unfilled.items() if mask.any()}
        return Enumeration(self.net.nodes, rows, self.weights[which], unfilled)

    def check_size(self) -> None:
        if self.cells > MAX_FILLED_CELLS:
            largest = max(self.names, key=lambda name: self.net.nodes[name].cells)
            raise InputError(
                f"The tables that have blanks to fill hold {self.cells:,} cells, and the limit is "
                f"{MAX_FILLED_CELLS:,}. Remove edges into {quoted(largest)}, or put "
                'blanks = "state" in the spec.'
            )

    def expected(self, families: Mapping[str, Family]) -> tuple[dict[str, Counted], Array]:
        """The expected statistics, and the rows' scores up to a constant."""
        totals: dict[str, Counted] = {}
        scores = np.empty(len(self.weights))
        if len(self._enumerated):
            totals, scores[self._enumerated] = self._enumeration.expected(families)
        for batch in self._batches:
            outcome = batch.problem.solve(batch.rows, ParameterSet(families))
            scores[batch.which] = outcome.log_evidence()
            weights = self._weights_by_family(batch)
            for name, added in _expectations(self.net, batch, outcome, weights):
                totals[name] = totals[name] + added if name in totals else added
        return totals, scores

    def _weights_by_family(self, batch: Batch) -> dict[str, Array]:
        """For each family with a blank in the batch, the weight of each row that has one."""
        names = (name for name in batch.problem.active if name in self._unfilled)
        masks = {name: self._unfilled[name][batch.which] for name in names}
        return {name: self.weights[batch.which] * x for name, x in masks.items() if x.any()}


def _split(net: Network, rows: Rows, sizes: Array) -> tuple[Array, Array]:
    """The positions of the rows to enumerate, which are the cheapest, and those of the others."""
    most = _FEW_ENTRIES
    if sizes.max() > most:
        partial = frozenset(name for name in net.nodes if is_blank(rows[name]).any())
        shared = Problem(net, QueryShape(frozenset(net.nodes) - partial, partial))
        most = max(most, min(2 * shared.cost, _MANY_ENTRIES))
    order = np.argsort(sizes, kind="stable")
    count = np.count_nonzero((sizes[order] <= most) & (sizes[order].cumsum() <= _ALL_ENTRIES))
    return np.sort(order[:count]), np.sort(order[count:])


def _expectations(
    net: Network, batch: Batch, outcome: Outcome, weights: Mapping[str, Array]
) -> Iterator[tuple[str, Counted]]:
    """The expected statistics of each family, over the batch's rows in which it has a blank."""
    problem = batch.problem
    with np.errstate(all="ignore"):
        posteriors = iter(beliefs(problem.plan, outcome.slots, outcome.ring))
    for name, slicer in problem.tables.items():
        posterior = next(posteriors)
        if name in weights:
            index = slicer.index(batch.rows)
            yield name, _expected_counts(net.nodes[name], index, posterior, weights[name])
    for cluster, solution in zip(problem.clusters, outcome.solutions, strict=True):
        posterior = next(posteriors)
        for node, slicer in zip(cluster.nodes, cluster.slicers, strict=True):
            if node.name in weights:
                group, is_zero = slicer.index(batch.rows), batch.rows[node.name] == 0
                mass = posterior * weights[node.name]
                rows = _expected_rows(node, cluster, solution, group, is_zero, mass)
                yield node.name, CONJUGATE[node.kind].expected(node, rows)


def _expected_counts(node: Node, index: Array, posterior: Array, weights: Array) -> Counted:
    """`posterior` is over the cells at a slicer's `index`."""
    rows_agree = index.shape[-1] == 1
    mass = np.einsum("...r,r->...", posterior, weights) if rows_agree else posterior * weights
    counts = np.bincount(index.ravel(), np.ravel(mass), node.cells)
    return ProbabilityTable.filled(counts.reshape(*node.shape, node.size))


def _expected_rows(
    node: Node, cluster: Cluster, solution: Solution, group: Array, is_zero: Array, weights: Array
) -> Expected:
    def flat(values: Array) -> Array:
        return np.broadcast_to(values, weights.shape).ravel()

    names = (*node.regressors, node.name)
    covariance = np.zeros((weights.size, len(names), len(names)))
    hidden = [(i, cluster.hidden.index(x)) for i, x in enumerate(names) if x in cluster.hidden]
    for (i, row), (j, column) in itertools.product(hidden, repeat=2):
        covariance[:, i, j] = flat(solution.covariance[..., row, column])
    values = [flat(solution.values[name]) for name in names]
    return Expected(flat(group), values, weights.ravel(), covariance, flat(is_zero))
