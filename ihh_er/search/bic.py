"""The BIC of a table or of a normal column, which the search over orderings adds up and compares.

Columns are numbered, and a set of columns is an integer with one bit for each.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Rows, distinct, flat_index, length, without_blanks
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.categorical import DEFAULT_PRIOR, count, counts_log_likelihood
from ihh_er.families.node import Node
from ihh_er.families.registry import counted_family
from ihh_er.network.skeleton import can_parent
from ihh_er.schema.column import Column


def members(mask: int) -> list[int]:
    return [i for i in range(mask.bit_length()) if mask >> i & 1]


def mask_of(columns: Iterable[int]) -> int:
    return sum(1 << i for i in set(columns))


def is_counted_edge(parent: Column, child: Column) -> bool:
    """Whether the edge leaves the child a table, or a normal or lognormal column."""
    are_labels = parent.is_categorical and child.is_categorical
    return can_parent(parent, child) and (are_labels or not child.has_states)


def free_parameters(node: Node) -> int:
    return counted_family(node).free_parameters(node)


def log_likelihood(node: Node, rows: Rows) -> float:
    """Of a family at its best fit to rows that have no blank in it."""
    # The prior only keeps a variance away from 0.
    return counted_family(node).tally(node, rows, DEFAULT_PRIOR).log_likelihood()


class Scores:
    """Log-likelihood, less half the log of the row count for each free parameter.

    A normal column's family may have blanks. Its score is then that of the column alone, plus what
    the parents gain on the rows that have all of them.
    """

    def __init__(self, columns: Mapping[str, Column], rows: Rows) -> None:
        self.columns, self._by_name, self._rows = list(columns.values()), columns, rows
        self._n = length(rows)
        self._per_parameter = math.log(self._n) / 2
        self._known: dict[tuple[int, int], float] = {}

        self._codes = {name: rows[name] for name in columns if columns[name].is_categorical}
        self._weights = None
        if self._codes:
            unique, position = distinct(self._codes)
            if length(unique) < self._n / 2:
                self._codes, self._weights = unique, np.bincount(position).astype(float)

    def _node(self, child: int, parents: int) -> Node:
        names = tuple(self.columns[i].name for i in members(parents))
        return Node.of(self.columns[child].name, names, self._by_name)

    def family(self, child: int, parents: int) -> float:
        if (child, parents) not in self._known:
            node = self._node(child, parents)
            rows = without_blanks(self._rows, node.members)
            score = log_likelihood(node, rows)
            if parents and not node.size:
                alone = self._node(child, 0)
                score += log_likelihood(alone, without_blanks(self._rows, alone.members))
                score -= log_likelihood(alone, rows)
            self._known[child, parents] = score - free_parameters(node) * self._per_parameter
        return self._known[child, parents]

    def with_each(self, child: int, parents: int, others: Sequence[int]) -> dict[int, float]:
        """The family's score with each of `others` as one more parent, where that might pay."""
        node, present = self._node(child, parents), self.family(child, parents)
        parameters = free_parameters(node)
        room = min(self._n / max(parameters, 1), MAX_TABLE_CELLS / node.cells)
        others = [x for x in others if len(self.columns[x].labels) < room]
        if not node.size or not others:
            return {x: self.family(child, parents | 1 << x) for x in others}
        codes = [self._codes[name] for name in node.members]
        index = flat_index(codes, (*node.shape, node.size), len(codes[0]))
        scores = {}
        for x in others:
            column, wider = self.columns[x], parents | 1 << x
            penalty = parameters * column.states * self._per_parameter
            if penalty >= -present:  # a log-likelihood is at most 0, so this can never pay
                continue
            if (child, wider) not in self._known:
                shape = (column.states, node.cells)
                counts = count([self._codes[column.name], index], shape, self._weights)
                fit = counts_log_likelihood(counts.reshape(-1, node.size))
                self._known[child, wider] = fit - penalty
            scores[x] = self._known[child, wider]
        return scores
