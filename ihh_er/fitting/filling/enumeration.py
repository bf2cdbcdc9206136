"""The E-step by enumeration, for rows whose blanks have few fillings.

A row's blanks are split into gaps, which are independent given the cells that it has: two blanks
are in one gap if a chain of families links them. Where blanks are scattered, nearly all gaps are a
cell or a few, however large the network.

A filling's log-probability is linear in the log tables, and the expected counts are linear in the
fillings' posterior. So one sparse matrix, built once, serves both halves of every pass.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import BLANK, Array, Rows, flat_index, is_blank, length
from ihh_er.families.discrete import as_discrete
from ihh_er.families.node import Node
from ihh_er.families.protocol import Counted, Family
from ihh_er.families.table import Table


class _Gaps:
    """The gaps of all rows, numbered. A filling gives a state to each blank of one gap.

    Args:
        unfilled: For each family, the rows in which it has a blank to fill.

    Attributes:
        row: Shape (gaps,). The row that each is in.
        sizes: Shape (gaps,). Its number of fillings, as a float, since that can be vast.
        touching: For each family, the gaps that hold its blanks.
    """

    def __init__(
        self, nodes: Mapping[str, Node], rows: Rows, unfilled: Mapping[str, Array]
    ) -> None:
        self._nodes, self._rows, n = nodes, rows, length(rows)
        leaders = _leaders(nodes, rows, unfilled)
        # A gap's key is the position of its first blank among all cells, column by column.
        keys = {}
        for name, mask in unfilled.items():
            least = np.minimum.reduce([leaders[member] for member in nodes[name].members])
            keys[name] = least[mask].astype(np.int64) * n + np.flatnonzero(mask)
        firsts = np.concatenate(
            [i * n + np.flatnonzero(leader == i) for i, leader in enumerate(leaders.values())]
        )
        self.row, self.sizes = firsts % n, np.ones(len(firsts))
        self.touching = {name: np.searchsorted(firsts, key) for name, key in keys.items()}
        self._strides = {}
        for name, gaps in self.touching.items():
            if nodes[name].has_states:
                gaps = gaps[rows[name][self.row[gaps]] == BLANK]
                self._strides[name] = gaps, self.sizes[gaps]
                self.sizes[gaps] = np.minimum(self.sizes[gaps] * nodes[name].size, 1e100)

    def fillings(self, gaps: Array, names: Iterable[str]) -> tuple[Array, Rows]:
        """The numbers of these gaps' fillings, among those of all gaps, and the columns in each."""
        sizes, ends = self.sizes[gaps].astype(np.int32), self.sizes.cumsum()[gaps].astype(np.int32)
        before = sizes.cumsum(dtype=np.int32) - sizes
        within = np.arange(sizes.sum(), dtype=np.int32) - before.repeat(sizes)
        filled = {}
        for name in names:
            values = self._rows[name][self.row[gaps]].repeat(sizes)
            if name in self._strides:
                holding, steps = self._strides[name]
                strides = np.ones(len(self.row), np.int32)
                strides[holding] = steps
                digits = within // strides[gaps].repeat(sizes) % self._nodes[name].size
                values = np.where(values == BLANK, digits, values)
            filled[name] = values
        return (ends - sizes).repeat(sizes) + within, filled


def _leaders(nodes: Mapping[str, Node], rows: Rows, unfilled: Mapping[str, Array]) -> Rows:
    """For each blank to fill, its gap's first column; for other cells, one past the last."""
    none = np.int16(len(nodes))
    leaders = {
        name: np.where(is_blank(rows[name]) & unfilled.get(name, False), np.int16(i), none)
        for i, name in enumerate(nodes)
    }
    has_changed = True
    while has_changed:
        has_changed = False
        for name, mask in unfilled.items():
            members = [leaders[member] for member in nodes[name].members]
            least = np.minimum.reduce(members)
            for leader in members:
                is_lower = mask & (least < leader) & (leader != none)
                if is_lower.any():
                    np.copyto(leader, least, where=is_lower)
                    has_changed = True
    return leaders


def entries(nodes: Mapping[str, Node], rows: Rows, unfilled: Mapping[str, Array]) -> Array:
    """For each row, how many numbers its enumeration would hold.

    That is infinite if a normal or lognormal column has a part in its gaps.
    """
    gaps = _Gaps(nodes, rows, unfilled)
    families = np.zeros(len(gaps.row))
    for name, touched in gaps.touching.items():
        families[touched] += 1 if nodes[name].has_states else np.inf
    return np.bincount(gaps.row, families * gaps.sizes, length(rows))


class Enumeration:
    """Rows that occur `weights` times. `unfilled` has each family's rows with a blank to fill."""

    def __init__(
        self, nodes: Mapping[str, Node], rows: Rows, weights: Array, unfilled: Mapping[str, Array]
    ) -> None:
        gaps = _Gaps(nodes, rows, unfilled)
        self._row, self._row_count, self._weights = gaps.row, len(weights), weights[gaps.row]
        self._sizes = gaps.sizes.astype(np.intp)
        self._starts = self._sizes.cumsum() - self._sizes
        self._nodes = [nodes[name] for name in gaps.touching]
        self._first_cells = np.cumsum([0, *(node.cells for node in self._nodes)])
        uses = np.cumsum([0, *(self._sizes[touched].sum() for touched in gaps.touching.values())])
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
        tables = np.concatenate([as_discrete(families[x.name]).table for x in self._nodes], None)
        logs = self._uses @ np.log(np.maximum(tables, 1e-300))
        peaks = np.maximum.reduceat(logs, self._starts)
        logs -= peaks.repeat(self._sizes)
        mass = np.exp(logs, out=logs)
        totals = np.add.reduceat(mass, self._starts)
        mass *= (self._weights / totals).repeat(self._sizes)
        counts = zip(self._nodes, np.split(mass @ self._uses, self._first_cells[1:-1]), strict=True)
        statistics: dict[str, Counted] = {x.name: filled_counts(x, flat) for x, flat in counts}
        return statistics, np.bincount(self._row, peaks + np.log(totals), self._row_count)


def filled_counts(node: Node, counts: Array) -> Table:
    """The statistics of a table's flat counts, none of whose rows was seen whole."""
    return Table(counts.reshape(*node.shape, node.size), np.zeros(node.shape, np.int64), 0)
