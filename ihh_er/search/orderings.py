"""Graph search over orderings of the columns (after Teyssier and Koller 2005).

Under an ordering each column picks its best parents from those before it, so no cycle can arise
and one move can turn many edges round. The parent sets on offer grow as the search goes: those
in use at each local optimum are extended and trimmed by one column.
"""

import itertools
import math
import random

import numpy as np

from ihh_er.base.progress import progress
from ihh_er.search.bic import FamilyScores, is_counted_edge, mask_of, members
from ihh_er.search.constraints import Constraints

# Differences of score. Each need only be far under the next, and far under a real edge's worth.
_NOTHING = 1e-7  # a smaller one is rounding
_AGAINST_FILE_ORDER = 1e-5  # among graphs that fit equally well, edges follow the file's order
_PROGRESS = 1e-3  # a smaller gain does not keep a restart going
_LOWEST_SCORE = -1e15  # in place of -inf, so that scores can be subtracted

Choice = tuple[float, int]  # a column's score and parents


class _ParentSets:
    """The parent sets that are known for one column."""

    def __init__(self, child: int, scores: FamilyScores, constraints: Constraints) -> None:
        self._child, self._scores, self._constraints = child, scores, constraints
        self._required = constraints.required[child]
        column = scores.columns[child]
        self._is_possible = np.array([is_counted_edge(x, column) for x in scores.columns])
        self._is_possible[members(constraints.barred[child] % 2 ** len(scores.columns))] = False
        self._offers: dict[int, float] = {}
        self._extended: set[int] = set()
        self._explored: set[int] = set()
        self._ranked: list[Choice] = []
        self._choices: dict[int, Choice] = {}
        self.relevant = 0  # the columns in any of the sets
        self.explore(self._required)

    def best(self, allowed: int) -> Choice:
        """The score and the parents of the best set within `allowed`."""
        allowed = allowed & self.relevant | self._required
        choice = self._choices.get(allowed)
        if choice is None:
            barred = self.relevant & ~allowed
            within = (offer for offer in self._ranked if not offer[1] & barred)
            choice = self._choices[allowed] = next(within)
        return choice

    def explore(self, parents: int) -> bool:
        """Offers the sets one addition, removal or swap away. Returns whether any was new."""
        if parents in self._explored:
            return False
        self._explored.add(parents)
        before = len(self._offers)
        for base in (parents, *(parents ^ 1 << x for x in members(parents & ~self._required))):
            if base in self._extended:
                continue
            self._extended.add(base)
            present = self._scores.family(self._child, base)
            self._offer(base, present)
            if base.bit_count() < self._constraints.max_parents:
                is_other = self._is_possible.copy()
                is_other[members(base)] = False
                others = np.flatnonzero(is_other)
                for x, score in self._scores.with_each(self._child, base, others).items():
                    if score > present + _NOTHING:
                        self._offer(base | 1 << x, score)
        if len(self._offers) == before:
            return False
        self._ranked = sorted(((score, mask) for mask, score in self._offers.items()), reverse=True)
        self._choices.clear()
        return True

    def _offer(self, parents: int, score: float) -> None:
        backward = (parents >> self._child).bit_count()
        self._offers[parents] = max(score, _LOWEST_SCORE) - _AGAINST_FILE_ORDER * backward
        self.relevant |= parents


class _Ordering:
    """Some order of the columns.

    Attributes:
        before: For each column, those that come before it. So these masks sort as the columns do.
        choices: Each column's best among those.
    """

    def __init__(self, columns: list[int], sets: list[_ParentSets]) -> None:
        self.columns, self.before, seen = columns, [0] * len(columns), 0
        for x in columns:
            self.before[x] = seen
            seen |= 1 << x
        self.choices = list(map(_ParentSets.best, sets, self.before))

    def score(self) -> float:
        return math.fsum(score for score, _ in self.choices)

    def move(self, x: int, place: int) -> int:
        """Gives the columns that it passed, whose choices may now be out of date."""
        was, bit, passed = self.before[x].bit_count(), 1 << x, 0
        del self.columns[was]
        for y in self.columns[min(was, place) : max(was, place)]:
            self.before[y] ^= bit
            passed |= 1 << y
        self.columns.insert(place, x)
        self.before[x] ^= passed
        return passed


class _Search:
    def __init__(self, scores: FamilyScores, constraints: Constraints) -> None:
        columns = range(len(scores.columns))
        self._sets = [_ParentSets(child, scores, constraints) for child in columns]
        self._earlier, self._rng = constraints.earlier, random.Random(0)
        self._linked: list[set[int]] = [set() for _ in columns]  # those whose order can matter
        for x in columns:
            self._link(x)

    def _link(self, x: int) -> None:
        for y in members(self._sets[x].relevant | self._earlier[x]):
            self._linked[x].add(y)
            self._linked[y].add(x)

    def ordering(self, columns: list[int]) -> _Ordering:
        return _Ordering(columns, self._sets)

    def start(self, is_random: bool) -> _Ordering:
        """An ordering that the constraints allow: a random one, or the nearest to the file's."""
        order, left = [], list(range(len(self._sets)))
        waiting = mask_of(left)
        while left:
            ready = [x for x in left if not self._earlier[x] & waiting]
            order.append(self._rng.choice(ready) if is_random else ready[0])
            left.remove(order[-1])
            waiting ^= 1 << order[-1]
        return self.ordering(order)

    def _gains_by_place(self, order: _Ordering, x: int) -> list[tuple[float, int, int]]:
        """Each run of places that `x` may take: its score up to a constant, its start and stop."""
        bit, sets, of_x, before = 1 << x, self._sets, self._sets[x], order.before
        runs, start, of_children, of_itself = [], 0, 0.0, of_x.best(0)[0]
        for y in sorted(self._linked[x], key=before.__getitem__):
            seen = before[y] & ~bit
            stop = seen.bit_count() + 1
            runs.append((of_children + of_itself, start, stop))
            start = stop
            if self._earlier[y] & bit:
                return runs
            if self._earlier[x] >> y & 1:
                runs.clear()
            if sets[y].relevant & bit:  # moving x past y stops it being y's parent
                is_after = seen != before[y]
                score, parents = order.choices[y] if is_after else sets[y].best(seen | bit)
                if parents & bit:
                    of_children += (sets[y].best(seen) if is_after else order.choices[y])[0] - score
            if of_x.relevant >> y & 1:  # and lets y be its own
                of_itself = of_x.best(seen | 1 << y)[0]
        return [*runs, (of_children + of_itself, start, len(sets))]

    def _reinsert(self, order: _Ordering, x: int) -> bool:
        """Moves `x` to its best place, breaking ties at random. Returns whether that gained."""
        runs, was = self._gains_by_place(order, x), order.before[x].bit_count()
        top, present = max(runs)[0], next(score for score, _, stop in runs if was < stop)
        places = [range(start, stop) for score, start, stop in runs if score >= top - _NOTHING]
        passed = order.move(x, self._rng.choice(list(itertools.chain(*places))))
        for y in [x, *(y for y in self._linked[x] if passed >> y & 1)]:
            order.choices[y] = self._sets[y].best(order.before[y])
        return top > present + 2 * _NOTHING

    def _explore(self, order: _Ordering) -> bool:
        """Around each column's choice. Returns whether any parent set was new."""
        choices = enumerate(order.choices)
        grown = [x for x, (_, parents) in choices if self._sets[x].explore(parents)]
        for x in grown:
            self._link(x)
            order.choices[x] = self._sets[x].best(order.before[x])
        return bool(grown)

    def climb(self, order: _Ordering, settled: _Ordering | None = None) -> _Ordering:
        """A local optimum: no move of one column gains, nor does one change to any parent set.

        Args:
            settled: An optimum nearby. Only the columns of the families that have come to differ
                from its own are moved.
        """
        region, has_changed = 0 if settled else mask_of(order.columns), True
        while has_changed:
            for x, (_, earlier) in enumerate(settled.choices if settled else ()):
                if order.choices[x][1] != earlier:
                    region |= 1 << x | order.choices[x][1] | earlier
            movable = members(region)
            self._rng.shuffle(movable)
            has_changed = sum(self._reinsert(order, x) for x in movable) > 0 or self._explore(order)
        return order

    def shaken(self, order: _Ordering) -> _Ordering:
        """The ordering with one column and its neighbours in the graph put in random places."""
        columns, centre = order.columns.copy(), self._rng.choice(order.columns)
        children = [x for x in columns if order.choices[x][1] >> centre & 1]
        for x in (centre, *members(order.choices[centre][1]), *children, self._rng.choice(columns)):
            columns.remove(x)
            columns.insert(self._rng.choice(self._places(x, columns)), x)
        return self.ordering(columns)

    def _places(self, x: int, rest: list[int]) -> range:
        """The positions in `rest` at which the constraints let `x` go."""
        later = (y for y in self._linked[x] if self._earlier[y] >> x & 1)
        first = max(map(rest.index, members(self._earlier[x])), default=-1) + 1
        return range(first, min(map(rest.index, later), default=len(rest)) + 1)


def search(
    scores: FamilyScores, constraints: Constraints, restarts: int, patience: int
) -> list[int]:
    """Each column's parents in the best graph found.

    Each restart shakes and climbs until `patience` tries in a row have gained nothing. The
    first starts from the file's order, which is often that of time.
    """
    searcher, optima = _Search(scores, constraints), []
    with progress("Searching", unit=" climbs") as bar:
        for restart in range(restarts):
            order, failures = searcher.climb(searcher.start(is_random=restart > 0)), 0
            while failures < patience:
                candidate = searcher.climb(searcher.shaken(order), order)
                order = searcher.ordering(order.columns)  # with the sets that the climb has found
                gain = candidate.score() - order.score()
                order = candidate if gain > -_NOTHING else order
                failures = 0 if gain > _PROGRESS else failures + 1
                bar.update()
            optima.append(order.columns)
    best = searcher.climb(max(map(searcher.ordering, optima), key=_Ordering.score))
    return [parents for _, parents in best.choices]
