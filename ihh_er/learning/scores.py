"""The BIC of one family, which graph search and the report add up and compare.

Columns are numbered, and a set of columns is an integer with one bit for each.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.special import xlogy

from ihh_er.network.arrays import Rows, distinct, flat_index, is_blank, length, without_blanks
from ihh_er.network.categorical import DEFAULT_PRIOR, Categorical
from ihh_er.network.families import tally
from ihh_er.network.skeleton import Node
from ihh_er.structure.columns import Column
from ihh_er.structure.limits import MAX_TABLE_CELLS


def members(mask: int) -> list[int]:
    return [i for i in range(mask.bit_length()) if mask >> i & 1]


def mask_of(columns: Iterable[int]) -> int:
    return sum(1 << i for i in set(columns))


class Scores:
    """Log-likelihood, less half the log of the row count for each free parameter.

    Filled-in cells would pass for evidence, so a family's penalty is divided by the share of
    rows in which it had no blank. With no blanks this is plain BIC.

    Args:
        rows: As they were read.
        filled: The same with their blanks filled in, but for those of lognormal columns.
    """

    def __init__(self, columns: Mapping[str, Column], rows: Rows, filled: Rows) -> None:
        self.names, self._columns, self._filled = list(columns), columns, filled
        self._n = length(rows)
        self._seen = np.array([np.packbits(~is_blank(rows[name])) for name in columns])
        self._has_blanks = any(is_blank(values).any() for values in rows.values())
        self._sizes = np.array([column.size for column in columns.values()])
        self._known: dict[tuple[int, int], float] = {}

        self._codes = {i: filled[name] for i, name in enumerate(columns) if self._sizes[i]}
        self._weights = None
        if self._codes:
            unique, position = distinct({str(i): x for i, x in self._codes.items()})
            if length(unique) < self._n / 2:
                self._codes = dict(zip(self._codes, unique.values(), strict=True))
                self._weights = np.bincount(position)
        self._xlogx = xlogy(*[np.arange(self._n + 1.0)] * 2)

    def node(self, child: int, parents: int) -> Node:
        names = tuple(self.names[i] for i in members(parents))
        return Node.of(self.names[child], names, self._columns)

    def can_parent(self, parent: int, child: int) -> bool:
        """Whether the kinds of the two columns allow the edge."""
        kind = self._columns[self.names[parent]].kind
        return parent != child and (
            kind == "categorical" or (kind == "normal" and not self._sizes[child])
        )

    def family(self, child: int, parents: int) -> float:
        if (child, parents) not in self._known:
            node = self.node(child, parents)
            penalty = self._penalty(child, parents, node.free_parameters)
            affordable = node.cells <= MAX_TABLE_CELLS and penalty < math.inf
            self._known[child, parents] = (
                self.log_likelihood(node) - penalty if affordable else -math.inf
            )
        return self._known[child, parents]

    def log_likelihood(self, node: Node) -> float:
        rows = without_blanks(self._filled, node.family)
        family = tally(node, rows, DEFAULT_PRIOR)  # the prior keeps a variance away from 0
        if isinstance(family, Categorical):
            return float(self._xlogx[family.counts].sum() - self._xlogx[family.seen].sum())
        return family.log_likelihood()

    def _penalty(self, child: int, parents: int, parameters: float) -> float:
        penalty = parameters * math.log(self._n) / 2
        if not self._has_blanks:
            return penalty
        seen = int(
            np.bitwise_count(np.bitwise_and.reduce(self._seen[[child, *members(parents)]])).sum()
        )
        return penalty * self._n / seen if seen else math.inf

    def with_each(self, child: int, parents: int, others: Sequence[int]) -> dict[int, float]:
        """The family's score with each of `others` as one more parent, where that might pay."""
        node = self.node(child, parents)
        if not node.size:
            affordable = [
                x for x in others if node.free_parameters * max(self._sizes[x], 1) < self._n
            ]
            return {x: self.family(child, parents | 1 << x) for x in affordable}
        # A log-likelihood is at most 0, so a penalty beyond the present score can never pay.
        sizes, present = self._sizes.tolist(), self.family(child, parents)
        penalties = {
            x: self._penalty(child, parents | 1 << x, node.free_parameters * sizes[x])
            for x in others
        }
        others = [x for x in others if penalties[x] < -present]
        family = [self._codes[i] for i in (*members(parents), child)]
        index = flat_index(family, (*node.shape, node.size), len(family[0])).astype(np.intp)
        scores = {}
        for x in others:
            cell = self._codes[x] * np.intp(node.cells)
            cell += index
            counts = np.bincount(cell, self._weights, sizes[x] * node.cells).astype(
                np.intp, copy=False
            )
            fit = (
                self._xlogx[counts].sum() - self._xlogx[counts.reshape(-1, node.size).sum(1)].sum()
            )
            scores[x] = self._known.setdefault((child, parents | 1 << x), float(fit) - penalties[x])
        return scores
