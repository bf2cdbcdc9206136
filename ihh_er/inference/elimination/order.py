"""The order in which to sum variables out, by greedy triangulation (Kjærulff 1990).

Variables are numbered, and two are neighbours if they share a factor. Summing one out builds a
table over it and its neighbours, which makes those neighbours of each other: the fill-in.
"""

import heapq
import math
import random
from collections.abc import Callable, Collection, Iterable, Sequence

Neighbours = dict[int, set[int]]
Score = Callable[[int, Neighbours, Sequence[int]], float]

# These trade the time to plan against the time to solve, and were set by hand. The first two are
# cells of arithmetic for each variable, under which a better order is not worth looking for. A
# plan may serve many rows, so the first few tries come cheap.
_WORTH_A_HEURISTIC, _WORTH_A_RESTART = 500, 150_000
_MOST_RESTARTS, _MOST_REORDERED = 40, 3_000  # restarts, and variables in all of them
HOPELESS = 10**13  # cells in all tables, past which no order will do
_MOST_NEIGHBOURS = 32  # past which a variable is too costly to sum out, and slow to score
_JITTER = 0.5  # the most that a restart adds to a score, as a share of it


def _weight(variable: int, neighbours: Neighbours, sizes: Sequence[int]) -> int:
    """The cells of the table that summing it out leaves."""
    return math.prod([sizes[other] for other in neighbours[variable]])


def _fill(variable: int, neighbours: Neighbours, sizes: Sequence[int]) -> int:
    """Twice the number of links that summing it out adds."""
    around = neighbours[variable]
    return sum([len(around - neighbours[other]) for other in around]) - len(around)


def _weighted_fill(variable: int, neighbours: Neighbours, sizes: Sequence[int]) -> int:
    """The same, with each link weighted by the product of its ends' sizes."""
    around, size = neighbours[variable], sizes.__getitem__
    return sum([size(x) * (sum(map(size, around - neighbours[x])) - size(x)) for x in around])


def elimination_order(
    scopes: Iterable[Collection[int]], keep: Collection[int], sizes: Sequence[int]
) -> list[int]:
    """Every variable of the scopes that is not in `keep`.

    No heuristic is best on all graphs. Each is tried, and then they are restarted with jittered
    scores, for as long as that takes less time than the best order so far would.
    """
    neighbours: Neighbours = {}
    for scope in scopes:
        for variable in scope:
            neighbours.setdefault(variable, set()).update(scope)
    for variable, around in neighbours.items():
        around.remove(variable)
    start, fixed_cost = _simplicial(neighbours, keep, sizes)
    free = [variable for variable in neighbours if variable not in keep]
    if not free:
        return start

    best, least = list[int](), math.inf
    for score in (_weight, _weighted_fill, _fill):
        order, cost = _greedy(neighbours, dict.fromkeys(free, 1.0), sizes, score, least)
        if cost < least or not best:
            best, least = order, cost
        if fixed_cost + least < _WORTH_A_HEURISTIC * len(free):
            break
    rng = random.Random(0)
    for restart in range(1, min(_MOST_RESTARTS, _MOST_REORDERED // len(free) + 2)):
        if not restart * _WORTH_A_RESTART * len(free) < least < HOPELESS:
            break
        jitter = {variable: 1 + _JITTER * rng.random() for variable in free}
        score = _weighted_fill if restart % 2 else _fill
        order, cost = _greedy(neighbours, jitter, sizes, score, least)
        if cost < least:
            best, least = order, cost
    return start + best


def _simplicial(
    neighbours: Neighbours, keep: Collection[int], sizes: Sequence[int]
) -> tuple[list[int], int]:
    """Removes the variables that add no link, which is never wrong. Also gives their cost."""
    order, cost, pending = [], 0, sorted(neighbours)
    while pending:
        variable = pending.pop()
        around = neighbours.get(variable)
        if around is None or variable in keep:
            continue
        if all(len(around - neighbours[other]) == 1 for other in around):
            order.append(variable)
            cost += sizes[variable] * _weight(variable, neighbours, sizes)
            for other in neighbours.pop(variable):
                neighbours[other].remove(variable)
            pending += around
    return order, min(cost, HOPELESS)


def _greedy(
    neighbours: Neighbours,
    jitter: dict[int, float],
    sizes: Sequence[int],
    score: Score,
    bound: float,
) -> tuple[list[int], float]:
    """An order of the variables in `jitter`, and the cells of all its tables.

    It always takes the variable of least score. Once the cost passes `bound` or is hopeless, the
    rest follow in any order, and the cost is infinite.
    """
    neighbours = {variable: set(around) for variable, around in neighbours.items()}

    def entry(variable: int) -> tuple[float, int, int]:
        degree = len(neighbours[variable])
        if degree > _MOST_NEIGHBOURS:
            return math.inf, degree, variable
        return score(variable, neighbours, sizes) * jitter[variable], degree, variable

    current = {variable: entry(variable) for variable in jitter}
    heap, order, cost = sorted(current.values()), list[int](), 0
    while current:
        popped = heapq.heappop(heap)
        variable = popped[-1]
        if current.get(variable) is not popped:  # it has been scored again since
            continue
        cost += sizes[variable] * _weight(variable, neighbours, sizes)
        if cost > min(bound, HOPELESS):
            return order + sorted(current, key=current.__getitem__), math.inf
        order.append(variable)
        del current[variable]
        for other in _eliminate(variable, neighbours, score is not _weight) & current.keys():
            current[other] = entry(other)
            heapq.heappush(heap, current[other])
    return order, cost


def _eliminate(variable: int, neighbours: Neighbours, counts_fill: bool) -> set[int]:
    """Links its neighbours in its place, and returns the variables whose score may have changed."""
    around = neighbours.pop(variable)
    changed = set(around)
    for other in around:
        neighbours[other].remove(variable)
        if counts_fill:  # a new link is one less to fill for those beside both ends
            for end in around - neighbours[other] - {other}:
                changed |= neighbours[other] & neighbours[end]
        neighbours[other] |= around - {other}
    return changed
