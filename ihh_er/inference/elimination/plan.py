"""A plan of variable elimination: which two factors to multiply next, and what to sum out.

All scopes list variables in one order, so a reshape aligns any two factors.
"""

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ihh_er.families.slicer import Scope
from ihh_er.inference.elimination.order import elimination_order


class Contraction(NamedTuple):
    """Multiplies the factors in two slots, sums out some axes, and fills the next slot."""

    slots: tuple[int, int]
    shapes: tuple[tuple[int, ...], tuple[int, ...]]  # of the two factors, aligned to `scope`
    scope: Scope
    summed: tuple[int, ...]
    cells: int  # of the product


class Plan(NamedTuple):
    steps: tuple[Contraction, ...]
    largest: int  # cells in the largest factor, given or built
    widest: int  # cells in the largest product, which need not be built
    cost: int  # cells in all of the products


def aligned(scope: Scope, within: Scope, sizes: Mapping[str, int]) -> tuple[int, ...]:
    """The shape that lets a factor over `scope` broadcast against one over `within`."""
    return (*[sizes[name] if name in scope else 1 for name in within], -1)


def make_plan(scopes: Sequence[Scope], keep: Scope, sizes: Mapping[str, int]) -> Plan:
    """The steps that reduce two or more factors to one over `keep`. `sizes` fixes the axes' order.

    For each variable in turn, the factors that have it are multiplied, smallest first. A variable
    is summed out as soon as no other factor has it.
    """
    names, rank = list(sizes), {name: i for i, name in enumerate(sizes)}
    order = elimination_order(  # of integers, so that hashing cannot sway it
        [[rank[name] for name in scope] for scope in scopes],
        {rank[name] for name in keep},
        list(sizes.values()),
    )
    factors = _Factors(scopes, keep, sizes)
    for i in order:
        factors.multiply_all(factors.holders[names[i]])
    factors.multiply_all(factors.unused)
    products = [step.cells for step in factors.steps]
    return Plan(tuple(factors.steps), max(factors.cells), max(products), sum(products))


class _Factors:
    """The slots of a plan as it is made.

    Attributes:
        cells: The size of the factor in each slot.
        unused: The slots that no step has taken yet.
        holders: For each variable, the unused slots that have it.
    """

    def __init__(self, scopes: Sequence[Scope], keep: Scope, sizes: Mapping[str, int]) -> None:
        self._scopes, self._keep, self._sizes = list(scopes), keep, sizes
        self._rank = {name: i for i, name in enumerate(sizes)}
        self.steps: list[Contraction] = []
        self.cells = [math.prod([sizes[name] for name in scope]) for scope in scopes]
        self.unused = set(range(len(scopes)))
        self.holders: dict[str, set[int]] = {name: set() for name in sizes}
        for slot, scope in enumerate(scopes):
            for name in scope:
                self.holders[name].add(slot)

    def multiply_all(self, slots: Collection[int]) -> None:
        if len(slots) > 1:
            functools.reduce(self._multiply, sorted(sorted(slots), key=self.cells.__getitem__))

    def _multiply(self, left: int, right: int) -> int:
        """Adds a step, and returns the slot of its result."""
        slot, a, b, sizes = len(self._scopes), self._scopes[left], self._scopes[right], self._sizes
        scope = a if a == b else tuple(sorted({*a, *b}, key=self._rank.__getitem__))
        summed, remaining = [], []
        for axis, name in enumerate(scope):
            holders = self.holders[name]
            holders -= {left, right}
            if holders or name in self._keep:
                holders.add(slot)
                remaining.append(name)
            else:
                summed.append(axis)
        shapes = aligned(a, scope, sizes), aligned(b, scope, sizes)
        cells = math.prod([sizes[name] for name in scope])
        self.steps.append(Contraction((left, right), shapes, scope, tuple(summed), cells))
        self._scopes.append(tuple(remaining))
        self.cells.append(math.prod([sizes[name] for name in remaining]))
        self.unused ^= {left, right, slot}
        return slot


def cutset(
    plan: Plan, keep: Collection[str], sizes: Mapping[str, int], limit: int
) -> Iterator[str]:
    """Variables which, if known, bring the plan's products under a limit, as far as any can."""
    steps = [({*step.scope}.difference(keep), step.cells) for step in plan.steps]
    while True:
        steps = [(scope, cells) for scope, cells in steps if scope and cells > limit]
        if not steps:
            return
        gains = Counter[str]()
        for scope, cells in steps:
            gains.update({name: cells - cells // sizes[name] for name in scope})
        best = max(sorted(gains), key=gains.__getitem__)
        yield best
        steps = [
            (scope - {best}, cells // sizes[best] if best in scope else cells)
            for scope, cells in steps
        ]
