"""Rows with blanks in different places, sorted into batches that can share one plan."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows, distinct, length, take
from ihh_er.inference.elimination.pattern import Patterns
from ihh_er.inference.elimination.problem import Problem, problem_for
from ihh_er.inference.elimination.zeros import doubts
from ihh_er.network.network import Network

_PLANNING = 30_000  # the overhead of one column in a plan, in cells of arithmetic
# So few patterns over so many columns are solved before a plan for all of them would be found.
_FEW_PATTERNS, _MANY_COLUMNS = 20, 200
# Past both of these, in cells for one row and for all rows alike, regressions are sampled.
_MOST_FOR_A_ROW, _MOST_FOR_ALL = 300_000, 30_000_000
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
    small, and used many times. Plans for what is `asked` also leave out the other families that
    cancel, unless those may show a row to be impossible.
    """
    n = length(rows)
    if not n:
        return
    patterns, doubtful = Patterns(net.nodes, rows), doubts(net, rows) if asked else {}

    def plan(which: Array | slice) -> Problem:
        pattern = patterns.of(which, asked)
        if filling:
            whole = (
                n for n in pattern.observed if pattern.observed.issuperset(net.nodes[n].parents)
            )
            pattern = pattern._replace(cut=frozenset(whole))
        if asked:
            watched = [name for name, mask in doubtful.items() if mask[which].any()]
            pattern = pattern.pruned(net.nodes, watched)
        return problem_for(net, pattern)

    groups = [np.arange(n)]
    if patterns.blank.any():
        packed = np.packbits(patterns.blank, axis=0).astype(np.int16)
        pattern = distinct({str(i): bits for i, bits in enumerate(packed)})[1]
        copies = np.bincount(pattern)
        own = np.ones(len(copies), bool)
        if filling or len(copies) > _FEW_PATTERNS or len(patterns.blank) < _MANY_COLUMNS:
            shared = plan(slice(None))
            holes = np.bincount(pattern, patterns.blank.sum(0)) / copies
            # Roughly the columns in a pattern's own plan. Few blanks bear on what is asked.
            columns = 2 * holes + 1 if filling else holes / 4 + 5 if asked else len(net.nodes)
            if shared.fits and shared.is_exact(_MOST_FOR_A_ROW):
                own = copies * float(shared.cost) > _PLANNING * columns
        key = np.where(own[pattern], pattern, -1)
        order = np.argsort(key, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(key[order])) + 1)
    for group in groups:
        problem = plan(slice(None) if len(groups) == 1 else group)
        is_exact = filling or problem.is_exact(
            max(_MOST_FOR_A_ROW, _MOST_FOR_ALL // max(len(group), 3))
        )
        used = rows
        if asked and is_exact:
            used = {name: rows[name] for name in problem.pattern.observed | problem.pattern.partial}
        for which in blocks(group, problem) if is_exact else [group]:
            yield Batch(which, take(used, which), problem, is_exact)


def blocks(positions: Array, problem: Problem) -> list[Array]:
    """The positions of rows, in runs that are a good size to solve at once."""
    cells = _WORKING_SET * min(1 + len(problem.plan.steps) // 100, 4)  # each step has an overhead
    step = max(cells // problem.cost, 1)
    return np.split(positions, range(step, len(positions), step))
