"""The BIC of one family, which graph search adds up and compares.

Columns are numbered, and a set of columns is an integer with one bit for each.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.special import xlogy

from ihh_er.base.arrays import (
    Array,
    Rows,
    distinct,
    flat_index,
    is_blank,
    length,
    without_blanks,
)
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.categorical import DEFAULT_PRIOR, Categorical, count
from ihh_er.families.node import Node
from ihh_er.families.statistics import tally
from ihh_er.schema.column import Column


def members(mask: int) -> list[int]:
    return [i for i in range(mask.bit_length()) if mask >> i & 1]


def mask_of(columns: Iterable[int]) -> int:
    return sum(1 << i for i in set(columns))


def can_parent(parent: Column, child: Column) -> bool:
    """Whether the kinds of two columns allow the edge."""
    fits = parent.is_categorical or (parent.kind == "normal" and not child.is_categorical)
    return fits and parent.name != child.name


def log_likelihood(node: Node, rows: Rows) -> float:
    """Of a family at its best fit to rows that have no blank in it."""
    family = tally(node, rows, DEFAULT_PRIOR)  # the prior only keeps a variance away from 0
    if isinstance(family, Categorical):
        return _of_counts(family.counts.reshape(-1, node.size))
    return family.log_likelihood()


def _of_counts(counts: Array) -> float:
    totals = counts.sum(1)
    return float(xlogy(counts, counts).sum() - xlogy(totals, totals).sum())


class Scores:
    """Log-likelihood, less half the log of the row count for each free parameter.

    Filled-in cells would pass for evidence, so a family's penalty is divided by the share of
    rows in which it had no blank. With no blanks this is plain BIC.

    Args:
        rows: As they were read.
        filled: The same with their blanks filled in, but for those of lognormal columns.
        rough: Halve the penalty instead. Blanks that were filled without an edge hide it, so a
            graph that is only for filling them should err toward having it.
    """

    def __init__(
        self, columns: Mapping[str, Column], rows: Rows, filled: Rows, rough: bool = False
    ) -> None:
        self.columns, self._by_name, self._filled = list(columns.values()), columns, filled
        self._n = length(rows)
        self._per_parameter = math.log(self._n) / (4 if rough else 2)
        self._seen = None
        if not rough and any(is_blank(values).any() for values in rows.values()):
            self._seen = np.array([np.packbits(~is_blank(rows[name])) for name in columns])
        self._known: dict[tuple[int, int], float] = {}

        self._codes = {name: filled[name] for name in columns if columns[name].is_categorical}
        self._weights = None
        if self._codes:
            unique, position = distinct(self._codes)
            if length(unique) < self._n / 2:
                self._codes, self._weights = unique, np.bincount(position).astype(float)

    def _node(self, child: int, parents: int) -> Node:
        names = tuple(self.columns[i].name for i in members(parents))
        return Node.of(self.columns[child].name, names, self._by_name)

    def _penalty(self, family: int, parameters: int) -> float:
        seen = self._n
        if self._seen is not None:
            complete = np.bitwise_and.reduce(self._seen[members(family)])
            seen = int(np.bitwise_count(complete).sum())
        return parameters * self._per_parameter * self._n / seen if seen else math.inf

    def family(self, child: int, parents: int) -> float:
        if (child, parents) not in self._known:
            node = self._node(child, parents)
            score = -self._penalty(parents | 1 << child, node.free_parameters)
            score += log_likelihood(node, without_blanks(self._filled, node.family))
            self._known[child, parents] = score
        return self._known[child, parents]

    def with_each(self, child: int, parents: int, others: Sequence[int]) -> dict[int, float]:
        """The family's score with each of `others` as one more parent, where that might pay."""
        node, present = self._node(child, parents), self.family(child, parents)
        room = min(self._n / max(node.free_parameters, 1), MAX_TABLE_CELLS / node.cells)
        others = [x for x in others if self.columns[x].size < room]
        if not node.size:
            return {x: self.family(child, parents | 1 << x) for x in others}
        codes = [self._codes[name] for name in node.family]
        index = flat_index(codes, (*node.shape, node.size), len(codes[0]))
        scores = {}
        for x in others:
            column, wider = self.columns[x], parents | 1 << x
            penalty = self._penalty(wider | 1 << child, node.free_parameters * column.size)
            if penalty >= -present:  # a log-likelihood is at most 0, so this can never pay
                continue
            if (child, wider) not in self._known:
                shape = (column.size, node.cells)
                counts = count([self._codes[column.name], index], shape, self._weights)
                self._known[child, wider] = _of_counts(counts.reshape(-1, node.size)) - penalty
            scores[x] = self._known[child, wider]
        return scores
