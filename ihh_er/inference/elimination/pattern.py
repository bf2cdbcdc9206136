"""Which columns of some rows are known, and which conditionals an answer then needs."""

from collections.abc import Collection, Mapping
from itertools import compress
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows, is_blank
from ihh_er.families.node import Node


class QueryShape(NamedTuple):
    """Which columns are known and which are asked about."""

    observed: frozenset[str]  # known in every row
    partial: frozenset[str]  # known in some rows, or only to be among some labels
    asked: frozenset[str] = frozenset()
    cut: frozenset[str] = frozenset()  # observed, with no factor: they were set, or theirs cancels

    def needed(self, nodes: Mapping[str, Node]) -> set[str]:
        """What is known or asked, and its ancestors. The other columns sum to 1."""
        needed = {*self.observed, *self.partial, *self.asked}
        for name, node in reversed(list(nodes.items())):
            if name in needed and name not in self.cut:
                needed.update(node.parents)
        return needed

    def pruned(self, nodes: Mapping[str, Node], watched: Collection[str] = ()) -> "QueryShape":
        """Without the evidence whose factors cancel from the answer (Shachter 1998).

        A family stays if a chain of unknown columns links it to one that is asked about, or to a
        `watched` family.
        """
        active, children = self.needed(nodes) - self.cut, dict[str, list[str]]()
        for name in active:
            for parent in nodes[name].parents:
                if parent not in self.observed:
                    children.setdefault(parent, []).append(name)
        linked, pending = set(), [*self.asked, *active.intersection(watched)]
        while pending:
            name = pending.pop()
            if name not in linked:
                linked.add(name)
                pending += children.get(name, ())
                pending += (parent for parent in nodes[name].parents if parent in children)
        observed = self.observed & linked.union(*(nodes[name].parents for name in linked))
        return QueryShape(observed, self.partial & linked, self.asked, observed - linked)


class Patterns:
    """The pattern of any subset of some rows.

    Attributes:
        blank: Shape (columns, rows), for the columns that some row does not know.
    """

    def __init__(self, nodes: Mapping[str, Node], rows: Rows) -> None:
        # A lognormal zero says nothing of the normal variable behind the positive values.
        masks = {
            name: ~(values > 0) if nodes[name].kind == "lognormal" else is_blank(values)
            for name, values in rows.items()
        }
        self._all = frozenset(rows)
        self._names = [name for name, mask in masks.items() if mask.any()]
        self._unknown = np.array([masks[name] for name in self._names])
        self.blank = np.array([is_blank(rows[name]) for name in self._names])

    def of(self, which: Array | slice, asked: frozenset[str]) -> QueryShape:
        if not self._names:
            return QueryShape(self._all, frozenset(), asked)
        unknown = frozenset(compress(self._names, np.any(self._unknown[:, which], 1).tolist()))
        absent = compress(self._names, np.all(self.blank[:, which], 1).tolist())
        return QueryShape(self._all - unknown, unknown.difference(absent), asked)
