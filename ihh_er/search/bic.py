"""The BIC of a table or of a normal column, which the search over orderings adds up and compares.

Columns are numbered, and a set of columns is an integer with one bit for each.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ihh_er.base.arrays import Array, distinct, flat_index, length
from ihh_er.base.cases import Cases
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.node import Node
from ihh_er.families.protocol import DEFAULT_PRIOR
from ihh_er.families.registry import counted_family
from ihh_er.network.skeleton import can_parent
from ihh_er.regression.model import indicators, one_hot
from ihh_er.schema.column import Column

_MOST_COUNTED = 1 << 20  # cells of several tables at once: 8 MB
_MOST_HELD, _FEW_STATES = 1 << 23, 6  # indicators, and of a column: about as many as a count costs


def members(mask: int) -> list[int]:
    columns = []
    while mask:
        columns.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return columns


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
    """With equal rows as one."""
    if not cases.rows:
        return cases
    unique, position = distinct(cases.rows)
    has_copies = length(unique) < len(cases)
    return Cases(unique, np.bincount(position, cases.each)) if has_copies else cases


def _weighted_indicators(cases: Cases, sizes: list[int]) -> Array | None:
    """Shape (rows, all states), if adding up its rows is exact and quicker than counting."""
    if not sizes or sum(sizes) > min(_FEW_STATES * len(sizes), _MOST_HELD / len(cases)):
        return None
    if cases.total > 2**24 or (cases.each % 1).any():
        return None
    in_state = indicators(list(cases.rows.values()), sizes).T.toarray()
    return np.multiply(in_state, cases.each[:, None], out=in_state)


def _log_likelihoods(counts: Array) -> Array:
    """The maximum for each table in a stack of shape (tables, states, parent combinations)."""
    shares = counts / (counts.sum(1, keepdims=True) + 1e-300)
    return np.einsum("tsg,tsg->t", counts, np.log(shares + 1e-300))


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
        self._labels = np.array([len(column.labels) for column in self.columns])
        self._states = np.array([column.states for column in self.columns])
        sizes = [columns[name].states for name in codes]
        self._indicators = _weighted_indicators(self._labelled, sizes)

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

    def with_each(self, child: int, parents: int, others: Array) -> dict[int, float]:
        """The family's score with each of `others` as one more parent, where that is higher."""
        node, present = self._node(child, parents), self.family(child, parents)
        parameters, effect = free_parameters(node), self._effects[child]
        room = min(self._rows / max(parameters, 1), MAX_TABLE_CELLS / node.cells)
        others = others[self._labels[others] < room]
        if node.has_states:
            at_best = self._states * bic(0, parameters, self._rows, effect)
            others = others[at_best[others] > present]  # since a log-likelihood is at most 0
            scores = at_best[others] + self._fits(node, others) / effect
        else:
            scores = np.array([self.family(child, parents | 1 << x) for x in others.tolist()])
        is_higher = scores > present
        higher = dict(zip(others[is_higher].tolist(), scores[is_higher].tolist(), strict=True))
        self._scores |= {(child, parents | 1 << x): score for x, score in higher.items()}
        return higher

    def _fits(self, node: Node, others: Array) -> Array:
        """The log-likelihood of a table with each of `others` as one more parent."""
        cases, fits = self._labelled, [np.zeros(0)]
        if not len(others):
            return fits[0]
        codes = [cases.rows[name] for name in (node.name, *node.parents)]
        cell = flat_index(codes, (node.size, *node.shape), len(cases))
        step = max(_MOST_COUNTED // (node.cells * int(self._states[others].max())), 1)
        for some in (others[i : i + step] for i in range(0, len(others), step)):
            states, counts = self._states[some], self._counts(some, cell, node.cells)
            by_state = _log_likelihoods(counts.reshape(len(counts), node.size, -1))
            fits.append(np.add.reduceat(by_state, states.cumsum() - states))
        return np.concatenate(fits)

    def _counts(self, columns: Array, cell: Array, cells: int) -> Array:
        """Shape (the columns' states end to end, cells)."""
        if self._indicators is None or cells * self._indicators.shape[1] > _MOST_COUNTED:
            sizes = {self.columns[x].name: self.columns[x].states for x in columns.tolist()}
            return self._labelled.counts_against(sizes, cell, cells)
        is_wanted = np.bincount(columns, minlength=len(self.columns)).astype(bool)
        of_all = one_hot(cell, cells, np.ones(len(cell), np.float32)).T @ self._indicators
        return of_all.T[is_wanted.repeat(np.where(self._labels, self._states, 0))].astype(float)
