"""The BIC of a table or of a normal column, which the search over orderings adds up and compares.

Columns are numbered, and a set of columns is an integer with one bit for each.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import distinct, flat_index, length
from ihh_er.base.cases import Cases, count
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.node import Node
from ihh_er.families.protocol import DEFAULT_PRIOR
from ihh_er.families.registry import counted_family
from ihh_er.families.table import counts_log_likelihood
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


def log_likelihood(node: Node, cases: Cases) -> float:
    """Of a family at its best fit to cases that have no blank in it."""
    # The prior only keeps a variance away from 0.
    return counted_family(node).tally(node, cases, DEFAULT_PRIOR).log_likelihood()


def bic(log_likelihood: float, parameters: int, rows: float, design_effect: float) -> float:
    """The log-likelihood, less half the log of the rows for each free parameter.

    Both are those of the effective rows, of which there are `design_effect` times fewer.
    """
    return log_likelihood / design_effect - parameters * math.log(max(rows / design_effect, 1)) / 2


def _merged(cases: Cases) -> Cases:
    """With equal rows as one, if that halves them: a count with weights takes twice as long."""
    if not cases.rows:
        return cases
    unique, position = distinct(cases.rows)
    is_halved = length(unique) < len(cases) / 2
    return Cases(unique, np.bincount(position, cases.each)) if is_halved else cases


class FamilyScores:
    """The BIC of each family that is asked for.

    A normal column's family may have blanks. Its score is then that of the column alone, plus what
    the parents gain on the rows that have all of them.
    """

    def __init__(
        self, columns: Mapping[str, Column], cases: Cases, design_effects: Mapping[str, float]
    ) -> None:
        self.columns, self._by_name, self._cases = list(columns.values()), columns, cases
        self._rows, self._effects = cases.total, [design_effects.get(name, 1) for name in columns]
        self._scores: dict[tuple[int, int], float] = {}
        codes = {name: cases.rows[name] for name in columns if columns[name].is_categorical}
        self._labelled = _merged(Cases(codes, cases.weights))

    def _node(self, child: int, parents: int) -> Node:
        names = tuple(self.columns[i].name for i in members(parents))
        return Node.of(self.columns[child].name, names, self._by_name)

    def family(self, child: int, parents: int) -> float:
        if (child, parents) not in self._scores:
            node = self._node(child, parents)
            cases = self._labelled if node.has_only_labels else self._cases.complete(node.members)
            fit = log_likelihood(node, cases)
            if parents and not node.has_states:
                alone = self._node(child, 0)
                fit += log_likelihood(alone, self._cases.complete(alone.members))
                fit -= log_likelihood(alone, cases)
            score = bic(fit, free_parameters(node), self._rows, self._effects[child])
            self._scores[child, parents] = score
        return self._scores[child, parents]

    def with_each(self, child: int, parents: int, others: Sequence[int]) -> dict[int, float]:
        """The family's score with each of `others` as one more parent, where that might pay."""
        node, present = self._node(child, parents), self.family(child, parents)
        parameters, effect = free_parameters(node), self._effects[child]
        room = min(self._rows / max(parameters, 1), MAX_TABLE_CELLS / node.cells)
        others = [x for x in others if len(self.columns[x].labels) < room]
        if not node.has_states or not others:
            return {x: self.family(child, parents | 1 << x) for x in others}
        codes, weights = self._labelled.rows, self._labelled.weights
        cell = flat_index([codes[x] for x in node.members], (*node.shape, node.size), length(codes))
        scores = {}
        for x in others:
            column, wider = self.columns[x], parents | 1 << x
            at_best = bic(0, parameters * column.states, self._rows, effect)
            if at_best <= present:  # a log-likelihood is at most 0, so this can never pay
                continue
            if (child, wider) not in self._scores:
                counts = count([codes[column.name], cell], (column.states, node.cells), weights)
                fit = counts_log_likelihood(counts.reshape(-1, node.size))
                self._scores[child, wider] = at_best + fit / effect
            scores[x] = self._scores[child, wider]
        return scores
