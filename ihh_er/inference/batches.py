"""Rows with blanks in different places, sorted into batches that can share one plan."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows, distinct, is_blank, length, take
from ihh_er.base.limits import MAX_QUESTION_CELLS
from ihh_er.inference.problem import Problem, pattern_of, problem_for
from ihh_er.network.network import Network

_PLANNING = 30_000  # the overhead of one column in a plan, in cells of arithmetic
# Past both of these, in cells for one row and for all rows alike, regressions are sampled.
_EXACT, _EXACT_IN_ALL = 300_000, 30_000_000
_WORKING_SET = 1 << 22  # cells; a batch of this size stays in the processor's cache


class Batch(NamedTuple):
    which: Array  # the rows' positions
    rows: Rows
    problem: Problem
    is_exact: bool  # otherwise its rows have one pattern of blanks, and are to be sampled


def batches(
    net: Network, rows: Rows, asked: frozenset[str] = frozenset(), filling: bool = False
) -> Iterator[Batch]:
    """One plan serves all rows, but a pattern of blanks gets its own where that saves time.

    Plans for `filling` blanks leave out the families that have none, which cancel. They are
    small, and used many times.
    """

    def plan(part: Rows) -> Problem:
        pattern = pattern_of(net.nodes, part, asked)
        if filling:
            whole = (
                n for n in pattern.observed if pattern.observed.issuperset(net.nodes[n].parents)
            )
            pattern = pattern._replace(cut=frozenset(whole))
        return problem_for(net, pattern)

    n = length(rows)
    if not n:
        return
    groups = [np.arange(n)]
    blanks = {name: blank for name, x in rows.items() if (blank := is_blank(x)).any()}
    if blanks:
        shared, pattern = plan(rows), distinct(blanks)[1]
        copies = np.bincount(pattern)
        holes = np.bincount(pattern, np.sum(list(blanks.values()), axis=0)) / copies
        columns = 2 * holes + 1 if filling else len(net.nodes)  # in a pattern's own plan
        own = copies * float(min(shared.cost, 10**18)) > _PLANNING * columns
        own |= shared.largest > MAX_QUESTION_CELLS or not shared.is_exact(_EXACT)
        key = np.where(own[pattern], pattern, -1)
        order = np.argsort(key, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(key[order])) + 1)
    for group in groups:
        problem = plan(rows if len(groups) == 1 else take(rows, group))
        is_exact = filling or problem.is_exact(max(_EXACT, _EXACT_IN_ALL // max(len(group), 3)))
        for which in blocks(group, problem) if is_exact else [group]:
            yield Batch(which, take(rows, which), problem, is_exact)


def blocks(positions: Array, problem: Problem) -> list[Array]:
    """The positions of rows, in runs that are a good size to solve at once."""
    step = max(_WORKING_SET // problem.cost, 1)
    return np.split(positions, range(step, len(positions), step))
