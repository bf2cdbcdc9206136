"""Rows with blanks in different places, sorted into batches that can share one plan."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ihh_er.inference.problem import Problem, pattern_of, problem_for
from ihh_er.network.arrays import Array, Rows, distinct, is_blank, length, take
from ihh_er.network.network import Network
from ihh_er.structure.limits import MAX_QUESTION_CELLS

_PLANNING = 30_000  # the cost of planning for one column, in cells of arithmetic
_WORKING_SET = 1 << 22  # cells; a batch of this size stays in the processor's cache


class Batch(NamedTuple):
    which: Array  # the rows' positions
    rows: Rows
    problem: Problem


def batches(net: Network, rows: Rows, asked: frozenset[str] = frozenset()) -> Iterator[Batch]:
    """One plan serves all rows, but a pattern of blanks gets its own where that saves time."""

    def plan(part: Rows) -> Problem:
        return problem_for(net, pattern_of(net.nodes, part, asked))

    n = length(rows)
    groups = [np.arange(n)]
    blanks = {name: blank for name, x in rows.items() if (blank := is_blank(x)).any()}
    if blanks:
        shared, pattern = plan(rows), distinct(blanks)[1]
        own = np.bincount(pattern) * float(shared.cost) > _PLANNING * len(net.nodes)
        own |= shared.largest > MAX_QUESTION_CELLS
        key = np.where(own[pattern], pattern, -1)
        order = np.argsort(key, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(key[order])) + 1)
    for group in groups if n else ():
        problem = plan(rows if len(groups) == 1 else take(rows, group))
        for which in blocks(group, problem):
            yield Batch(which, take(rows, which), problem)


def blocks(positions: Array, problem: Problem) -> list[Array]:
    """The positions of rows, in runs that are a good size to solve at once."""
    step = max(_WORKING_SET // problem.cost, 1)
    return np.split(positions, range(step, len(positions), step))
