"""A row's blanks, split into gaps that are independent given the cells that it has.

Two blanks are in one gap if a chain of families links them. Where blanks are scattered, nearly all
gaps are a cell or a few, however large the network.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from ihh_er.base.arrays import BLANK, Array, Rows, is_blank, length
from ihh_er.families.node import Node


class Gaps:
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
