"""Rows with blanks in different places, sorted into batches that can share one plan."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows, distinct, length, take
from ihh_er.inference.elimination.pattern import Patterns
from ihh_er.inference.elimination.problem import Problem, problem_for
from ihh_er.inference.elimination.zeros import doubts
from ihh_er.network.network import Network

# These choose among ways to the same answer, and were set by hand to balance their times.
_PLANNING = 30_000  # the overhead of one column in a plan, in cells of arithmetic
# So few patterns over so many columns are solved before a plan for all of them would be found.
_FEW_PATTERNS, _MANY_COLUMNS = 20, 200
_WORKING_SET = 1 << 22  # cells in a batch: 32 MB of float64, about a processor's last cache
_STEPS_PER_WORKING_SET, _MOST_WORKING_SETS = 100, 4  # a long plan pays an overhead in each step

# Past both of these, in cells for one row and for all rows alike, regressions are sampled. At a
# hundred million cells a second, they are 3 ms and 0.3 s.
_MOST_FOR_A_ROW, _MOST_FOR_ALL = 300_000, 30_000_000
_FEWEST_SHARING = 3  # rows that share the second, so one row gets a third of it at most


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
    if not length(rows):
        return
    planner = _Planner(net, rows, asked, filling)
    groups = planner.groups()
    for group in groups:
        problem = planner.problem(slice(None) if len(groups) == 1 else group)
        budget = max(_MOST_FOR_A_ROW, _MOST_FOR_ALL // max(len(group), _FEWEST_SHARING))
        if not (filling or problem.is_exact(budget)):
            yield Batch(group, take(rows, group), problem, is_exact=False)
            continue
        names = problem.pattern.observed | problem.pattern.partial if asked else rows
        used = {name: rows[name] for name in names}
        for which in _blocks(group, problem):
            yield Batch(which, take(used, which), problem, is_exact=True)


class _Planner:
    def __init__(self, net: Network, rows: Rows, asked: frozenset[str], filling: bool) -> None:
        self._net, self._asked, self._filling = net, asked, filling
        self._size, self._patterns = length(rows), Patterns(net.nodes, rows)
        self._doubts = doubts(net, rows) if asked else {}

    def problem(self, which: Array | slice) -> Problem:
        """The one that serves all of these rows."""
        nodes, pattern = self._net.nodes, self._patterns.of(which, self._asked)
        if self._filling:
            observed = pattern.observed
            whole = (name for name in observed if observed.issuperset(nodes[name].parents))
            pattern = pattern._replace(cut=frozenset(whole))
        if self._asked:
            watched = [name for name, mask in self._doubts.items() if mask[which].any()]
            pattern = pattern.pruned(nodes, watched)
        return problem_for(self._net, pattern)

    def groups(self) -> list[Array]:
        """The positions of the rows that are to share each plan."""
        if not self._patterns.blank.any():
            return [np.arange(self._size)]
        packed = np.packbits(self._patterns.blank, axis=0).astype(np.int16)
        pattern_of = distinct({str(i): bits for i, bits in enumerate(packed)})[1]
        plan_of = np.where(self._is_worth_a_plan(pattern_of)[pattern_of], pattern_of, -1)
        order = np.argsort(plan_of, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(plan_of[order])) + 1)

    def _is_worth_a_plan(self, pattern_of: Array) -> Array:
        """For each pattern, whether its rows would cost more in the shared plan than planning."""
        copies, blank = np.bincount(pattern_of), self._patterns.blank
        if not self._filling and len(copies) <= _FEW_PATTERNS and len(blank) >= _MANY_COLUMNS:
            return np.ones(len(copies), bool)
        shared = self.problem(slice(None))
        if not (shared.fits and shared.is_exact(_MOST_FOR_A_ROW)):
            return np.ones(len(copies), bool)
        blanks = np.bincount(pattern_of, blank.sum(0)) / copies
        return copies * float(shared.cost) > _PLANNING * self._planned_columns(blanks)

    def _planned_columns(self, blanks: Array) -> Array | int:
        """A guess at the columns in a plan for one pattern. Few blanks bear on what is asked."""
        if self._filling:
            return 2 * blanks + 1
        return blanks / 4 + 5 if self._asked else len(self._net.nodes)


def _blocks(positions: Array, problem: Problem) -> list[Array]:
    """The positions of rows, in runs that are a good size to solve at once."""
    working_sets = min(1 + len(problem.plan.steps) // _STEPS_PER_WORKING_SET, _MOST_WORKING_SETS)
    step = max(working_sets * _WORKING_SET // problem.cost, 1)
    return np.split(positions, range(step, len(positions), step))
