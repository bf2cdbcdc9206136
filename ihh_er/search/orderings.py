"""Graph search over orderings of the columns (after Teyssier and Koller 2005).

Under an ordering each column picks its best parents from those before it, so no cycle can arise
and one move can turn many edges round. The parent sets on offer grow as the search goes: those
in use at each local optimum are extended and trimmed by one column.
"""

import functools
import itertools
import math
import operator
import random

from ihh_er.base.progress import progress
from ihh_er.search.bic import FamilyScores, is_counted_edge, mask_of, members
from ihh_er.search.constraints import Constraints

# Differences of score. Each need only be far under the next, and far under a real edge's worth.
_NOTHING = 1e-7  # a smaller one is rounding
_AGAINST_FILE_ORDER = 1e-5  # among graphs that fit equally well, edges follow the file's order
_PROGRESS = 1e-3  # a smaller gain does not keep a restart going
_LOWEST_SCORE = -1e15  # in place of -inf, so that scores can be subtracted

BestParents = dict[int, tuple[float, int]]  # each column's score and parents


class _ParentSets:
    """The parent sets that are known for one column."""

    def __init__(self, child: int, scores: FamilyScores, constraints: Constraints) -> None:
        self._child, self._scores, self._constraints = child, scores, constraints
        self._required = constraints.required[child]
        self._possible = [
            x
            for x, column in enumerate(scores.columns)
            if is_counted_edge(column, scores.columns[child])
            and not constraints.barred[child] >> x & 1
        ]
        self._offers: dict[int, float] = {}
        self._extended: set[int] = set()
        self._explored: set[int] = set()
        self._ranked: list[tuple[float, int]] = []
        self._choices: dict[int, tuple[float, int]] = {}
        self.relevant = 0  # the columns in any of the sets
        self.explore(self._required)

    def best(self, allowed: int) -> tuple[float, int]:
        """The score and the parents of the best set within `allowed`."""
        allowed = allowed & self.relevant | self._required
        choice = self._choices.get(allowed)
        if choice is None:
            within = ((score, mask) for score, mask in self._ranked if not mask & ~allowed)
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
                others = [x for x in self._possible if not base >> x & 1]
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


class _Search:
    def __init__(self, scores: FamilyScores, constraints: Constraints) -> None:
        self._sets = [
            _ParentSets(child, scores, constraints) for child in range(len(scores.columns))
        ]
        self._earlier, self._rng = constraints.earlier, random.Random(0)
        self._constrained = functools.reduce(
            operator.or_, (mask | 1 << x for x, mask in enumerate(constraints.earlier) if mask), 0
        )

    def start(self, is_random: bool) -> list[int]:
        """An ordering that the constraints allow: a random one, or the nearest to the file's."""
        order, left = [], list(range(len(self._sets)))
        while left:
            waiting = mask_of(left)
            ready = [x for x in left if not self._earlier[x] & waiting]
            order.append(self._rng.choice(ready) if is_random else ready[0])
            left.remove(order[-1])
        return order

    def choices(self, order: list[int]) -> BestParents:
        return {
            x: self._sets[x].best(seen) for x, seen in zip(order, _prefixes(order), strict=False)
        }

    def score(self, order: list[int]) -> float:
        return math.fsum(score for score, _ in self.choices(order).values())

    def _places(self, x: int, rest: list[int]) -> range:
        """The positions in `rest` at which the constraints let `x` go."""
        if not self._constrained >> x & 1:
            return range(len(rest) + 1)
        first = max((i + 1 for i, y in enumerate(rest) if self._earlier[x] >> y & 1), default=0)
        last = min((i for i, y in enumerate(rest) if self._earlier[y] >> x & 1), default=len(rest))
        return range(first, last + 1)

    def _gains_by_place(self, x: int, rest: list[int]) -> list[float]:
        """The score with `x` at each position in `rest`, less that with it first."""
        bit, sets, of_x = 1 << x, self._sets, self._sets[x]
        totals, seen, total, present = [0.0], 0, 0.0, of_x.best(0)[0]
        for y in rest:  # moving x past y lets y be its parent, and stops it being y's
            if sets[y].relevant & bit:
                score, parents = sets[y].best(seen | bit)
                if parents & bit:
                    total += sets[y].best(seen)[0] - score
            seen |= 1 << y
            if of_x.relevant >> y & 1:
                before, present = present, of_x.best(seen)[0]
                total += present - before
            totals.append(total)
        return totals

    def _reinsert(self, order: list[int], x: int) -> bool:
        """Moves `x` to its best place, breaking ties at random. Returns whether that gained."""
        was = order.index(x)
        order.remove(x)
        totals = self._gains_by_place(x, order)
        places = self._places(x, order)
        top = max(totals[places.start : places.stop])
        order.insert(self._rng.choice([i for i in places if totals[i] > top - _NOTHING]), x)
        return top > totals[was] + 2 * _NOTHING

    def climb(self, order: list[int], settled: BestParents | None = None) -> list[int]:
        """A local optimum: no move of one column gains, nor does one change to any parent set.

        Args:
            settled: The choices at an optimum nearby. Only the columns of the families that have
                come to differ from those are moved.
        """
        region, has_changed = 0 if settled else mask_of(order), True
        choices = self.choices(order)
        while has_changed:
            for x, (_, parents) in choices.items():
                if settled and parents != settled[x][1]:
                    region |= 1 << x | parents | settled[x][1]
            movable = self._rng.sample(members(region), region.bit_count())
            has_changed = sum(self._reinsert(order, x) for x in movable) > 0
            choices = self.choices(order)
            if not has_changed:
                new = [self._sets[x].explore(parents) for x, (_, parents) in choices.items()]
                has_changed = any(new)
        return order

    def shaken(self, order: list[int]) -> list[int]:
        """The ordering with one column and its neighbours in the graph put in random places."""
        choices, centre = self.choices(order), self._rng.choice(order)
        children = [x for x, (_, parents) in choices.items() if parents >> centre & 1]
        order = order.copy()
        for x in (centre, *members(choices[centre][1]), *children, self._rng.choice(order)):
            order.remove(x)
            order.insert(self._rng.choice(self._places(x, order)), x)
        return order


def _prefixes(order: list[int]) -> list[int]:
    return list(itertools.accumulate((1 << x for x in order), operator.or_, initial=0))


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
                rival = searcher.climb(searcher.shaken(order), searcher.choices(order))
                gain = searcher.score(rival) - searcher.score(order)
                order = rival if gain > -_NOTHING else order
                failures = 0 if gain > _PROGRESS else failures + 1
                bar.update()
            optima.append(order)
    choices = searcher.choices(searcher.climb(max(optima, key=searcher.score)))
    return [choices[child][1] for child in range(len(choices))]
