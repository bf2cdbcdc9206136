"""A plan of variable elimination: which two factors to multiply next, and what to sum out.

All scopes list variables in one order, so a reshape aligns any two factors.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ihh_er.families.slicer import Scope
from ihh_er.inference.elimination.order import elimination_order


class Step(NamedTuple):
    """Multiplies the factors in two slots, sums out some axes, and fills the next slot."""

    slots: tuple[int, int]
    shapes: tuple[tuple[int, ...], tuple[int, ...]]  # of the two factors, aligned to `scope`
    scope: Scope
    summed: tuple[int, ...]
    cells: int  # of the product


class Plan(NamedTuple):
    steps: tuple[Step, ...]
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
    scopes, steps = list(scopes), list[Step]()
    cells = [math.prod([sizes[name] for name in scope]) for scope in scopes]
    holders: dict[str, set[int]] = {name: set() for name in names}
    for slot, scope in enumerate(scopes):
        for name in scope:
            holders[name].add(slot)
    live = set(range(len(scopes)))

    def multiply(left: int, right: int) -> int:
        slot, a, b = len(scopes), scopes[left], scopes[right]
        scope = a if a == b else tuple(sorted({*a, *b}, key=rank.__getitem__))
        summed, kept, total, remaining = [], [], 1, 1
        for axis, name in enumerate(scope):
            own = holders[name]
            own.discard(left)
            own.discard(right)
            total *= sizes[name]
            if own or name in keep:
                own.add(slot)
                kept.append(name)
                remaining *= sizes[name]
            else:
                summed.append(axis)
        shapes = aligned(a, scope, sizes), aligned(b, scope, sizes)
        steps.append(Step((left, right), shapes, scope, tuple(summed), total))
        scopes.append(tuple(kept))
        cells.append(remaining)
        live.symmetric_difference_update((left, right, slot))
        return slot

    for bucket in [*(holders[names[i]] for i in order), live]:
        if len(bucket) > 1:
            slot, *others = sorted(sorted(bucket), key=cells.__getitem__)
            for other in others:
                slot = multiply(slot, other)
    products = [step.cells for step in steps]
    return Plan(tuple(steps), max(cells), max(products), sum(products))


def cutset(
    plan: Plan, keep: Collection[str], sizes: Mapping[str, int], limit: int
) -> Iterator[str]:
    """Variables which, if known, bring the plan's products under a limit, as far as any can."""
    steps = [({*step.scope}.difference(keep), step.cells) for step in plan.steps]
    while steps := [(scope, cells) for scope, cells in steps if scope and cells > limit]:
        gains = Counter[str]()
        for scope, cells in steps:
            gains.update({name: cells - cells // sizes[name] for name in scope})
        yield (best := max(sorted(gains), key=gains.__getitem__))
        steps = [(own - {best}, x // sizes[best] if best in own else x) for own, x in steps]
