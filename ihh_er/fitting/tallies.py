"""The statistics of a stream of rows, gathered one chunk at a time."""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from ihh_er.base.arrays import (
    Array,
    Rows,
    concatenate,
    distinct,
    is_blank,
    length,
    take,
    without_blanks,
)
from ihh_er.families.lognormal import Lognormal, lognormal_gain
from ihh_er.families.node import Node
from ihh_er.families.normal import Normal
from ihh_er.families.statistics import Fitted, empty, merge, tally


def informative(nodes: Mapping[str, Node], rows: Rows) -> dict[str, Array]:
    """For each column, the rows that know it or one of its descendants.

    In any other row the column sums out to 1, so there is nothing to fill in or to learn.
    """
    known = {name: ~is_blank(rows[name]) for name in nodes}
    for name, node in reversed(list(nodes.items())):
        for parent in node.parents:
            known[parent] |= known[name]
    return known


class Tallies:
    """Each family counts the rows in which it has no blank. Rows that need EM are kept as well.

    A column in `undecided` is tallied as both normal and lognormal, until a value is negative.
    """

    def __init__(self, nodes: Mapping[str, Node], prior: float, undecided: Collection[str]) -> None:
        self._nodes, self._prior = nodes, prior
        self.rows = 0
        self.blanks: Counter[str] = Counter()
        self._families = {node: empty(node, prior) for node in nodes.values()}
        for name in undecided:
            rival = nodes[name]._replace(kind="lognormal")
            self._families[rival] = empty(rival, prior)
        self._least_positive = dict.fromkeys(undecided, np.inf)
        self._kept: list[tuple[Rows, Array]] = []

    def add(self, rows: Rows) -> None:
        self.rows += length(rows)
        blanks = {name: blank for name, x in rows.items() if (blank := is_blank(x)).any()}
        self.blanks.update({name: int(blank.sum()) for name, blank in blanks.items()})
        for name, least in self._least_positive.items():
            self._least_positive[name] = rows[name].min(where=rows[name] > 0, initial=least)
            if (rows[name] < 0).any():
                self._families.pop(self._nodes[name]._replace(kind="lognormal"), None)
        for node, so_far in self._families.items():
            family = without_blanks(rows, node.family) if blanks else rows
            self._families[node] = merge(so_far, tally(node, family, self._prior))
        if blanks:
            matters = informative(self._nodes, rows)
            needs_em = np.logical_or.reduce(
                [blank & matters[name] for name, blank in blanks.items()]
            )
            if needs_em.any():
                unique, position = distinct(take(rows, needs_em))
                self._kept.append((unique, np.bincount(position)))

    def incomplete(self) -> tuple[Rows, Array] | None:
        """The distinct rows that need EM, and how often each occurs."""
        if not self._kept:
            return None
        unique, position = distinct(concatenate([rows for rows, _ in self._kept]))
        return unique, np.bincount(position, np.concatenate([n for _, n in self._kept]))

    def chosen(self) -> dict[str, Fitted]:
        """The family of each column, of the kind that fits better where that was undecided."""
        families = {name: self._families[node] for name, node in self._nodes.items()}
        for node, rival in self._families.items():
            normal = families[node.name]
            if isinstance(normal, Normal) and isinstance(rival, Lognormal):
                gain = lognormal_gain(normal, rival, self._least_positive[node.name])
                families[node.name] = rival if gain > 0 else normal
        return families
