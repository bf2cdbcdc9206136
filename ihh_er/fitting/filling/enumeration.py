"""The E-step by enumeration, for rows whose blanks have few fillings.

A filling's log-probability is linear in the log tables, and the expected counts are linear in the
fillings' posterior. So one sparse matrix, built once, serves both halves of every pass.
"""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import Array, Rows, flat_index, length
from ihh_er.families.discrete import as_discrete
from ihh_er.families.node import Node
from ihh_er.families.protocol import Counted, Family
from ihh_er.families.table import ProbabilityTable
from ihh_er.fitting.filling.gaps import Gaps
from ihh_er.fitting.filling.gaussian_gaps import GaussianGaps, blocks, is_too_sharp
from ihh_er.network.network import Network


def entries(net: Network, rows: Rows, unfilled: Mapping[str, Array]) -> Array:
    """For each row, about how many numbers its enumeration would hold; infinite if it has none."""
    gaps = Gaps(net.nodes, rows, unfilled)
    each = np.zeros(len(gaps.row))
    for name, touched in gaps.touching.items():
        if net.nodes[name].has_states:
            each[touched] += 1
        elif is_too_sharp(net.linear(name), rows[name]):
            each[touched] = np.inf
    for block in blocks(net.nodes, gaps):
        each[block.gaps] += (len(block.variables) + 1) ** 2
    return np.bincount(gaps.row, each * gaps.sizes, length(rows))


class Enumeration:
    """Rows that occur `weights` times. `unfilled` has each family's rows with a blank to fill."""

    def __init__(
        self, nodes: Mapping[str, Node], rows: Rows, weights: Array, unfilled: Mapping[str, Array]
    ) -> None:
        gaps = Gaps(nodes, rows, unfilled)
        self._row, self._row_count, self._weights = gaps.row, len(weights), weights[gaps.row]
        self._sizes = gaps.sizes.astype(np.intp)
        self._starts = self._sizes.cumsum() - self._sizes
        self._gaussians = [GaussianGaps(block, gaps) for block in blocks(nodes, gaps)]
        self._nodes = [nodes[name] for name in gaps.touching if nodes[name].has_states]
        self._first_cells = np.cumsum([0, *(node.cells for node in self._nodes)])
        uses = np.cumsum([0, *(self._sizes[gaps.touching[x.name]].sum() for x in self._nodes)])
        fillings, cells = np.empty((2, uses[-1]), np.int32)
        for i, node in enumerate(self._nodes):
            part = slice(uses[i], uses[i + 1])
            fillings[part], states = gaps.fillings(gaps.touching[node.name], node.members)
            sizes = *node.shape, node.size
            cells[part] = flat_index(list(states.values()), sizes, length(states))
            cells[part] += self._first_cells[i]
        shape = self._sizes.sum(), self._first_cells[-1]
        self._uses = sparse.csr_array((np.ones(uses[-1], np.int8), (fillings, cells)), shape)
        self._uses.data = self._uses.data.astype(float)  # only now, to keep the peak of memory low

    def expected(self, families: Mapping[str, Family]) -> tuple[dict[str, Counted], Array]:
        """The expected statistics, and the rows' scores up to a constant."""
        by_table = (as_discrete(families[node.name]).table for node in self._nodes)
        tables = np.concatenate([[], *by_table], None)
        logs = self._uses @ np.log(tables.clip(1e-300, np.inf, out=tables), out=tables)
        solutions = [block.solve(families) for block in self._gaussians]
        for solution in solutions:
            logs += solution.log_likelihood
        peaks = np.maximum.reduceat(logs, self._starts)
        logs -= peaks.repeat(self._sizes)
        mass = np.exp(logs, out=logs)
        totals = np.add.reduceat(mass, self._starts)
        mass *= (self._weights / totals).repeat(self._sizes)
        by_node = np.split(mass @ self._uses, self._first_cells[1:])[:-1]
        statistics: dict[str, Counted] = {
            node.name: ProbabilityTable.filled(counts.reshape(*node.shape, node.size))
            for node, counts in zip(self._nodes, by_node, strict=True)
        }
        for block, solution in zip(self._gaussians, solutions, strict=True):
            statistics |= block.expected(solution, mass)
        return statistics, np.bincount(self._row, peaks + np.log(totals), self._row_count)
