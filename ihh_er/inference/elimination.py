"""Variable elimination: the sum of a product of factors, taken two factors at a time.

A factor is an array with one axis per variable of its scope, and a last axis for the batch (rows
or parameter draws). All scopes list variables in one order, so a reshape aligns any two factors.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from opt_einsum.paths import greedy

from ihh_er.base.arrays import Array
from ihh_er.families.slicer import Scope

T = TypeVar("T")

_CHEAP = 50_000  # cells; a plan under this is not worth a second try
# Ways to rank the next pair, from the sizes of the result and of the two factors.
_HEURISTICS: tuple[Callable[..., float], ...] = (
    lambda result, a, b, *_: result - a - b,
    lambda result, a, b, *_: result / (a + b),
    lambda result, a, b, *_: result / (a * b) ** 0.5,
    lambda result, a, b, *_: result / (a * b) ** 0.75,
    lambda result, a, b, *_: result,
)


class Step(NamedTuple):
    """Multiplies the factors in two slots, sums out some axes, and fills the next slot."""

    slots: tuple[int, int]
    shapes: tuple[tuple[int, ...], tuple[int, ...]]  # of the two factors, aligned to `scope`
    scope: Scope
    summed: tuple[int, ...]


class Plan(NamedTuple):
    steps: tuple[Step, ...]
    largest: int  # cells in the largest product
    cost: int  # cells in all of them


def aligned(scope: Scope, within: Scope, sizes: Mapping[str, int]) -> tuple[int, ...]:
    """The shape that lets a factor over `scope` broadcast against one over `within`."""
    return (*(sizes[name] if name in scope else 1 for name in within), -1)


def make_plan(scopes: Sequence[Scope], keep: Scope, sizes: Mapping[str, int]) -> Plan:
    """The steps that reduce two or more factors to one over `keep`. `sizes` fixes the order."""
    rank = {name: i for i, name in enumerate(sizes)}  # integers, so hashing cannot sway the order
    inputs = [frozenset(map(rank.__getitem__, scope)) for scope in scopes]
    output, extent = frozenset(map(rank.__getitem__, keep)), dict(enumerate(sizes.values()))
    plans = []
    for heuristic in _HEURISTICS:
        path = greedy(inputs, output, extent, cost_fn=heuristic)
        plans.append(_follow(path, list(scopes), keep, sizes, rank))
        if plans[-1].cost < _CHEAP:
            break
    return min(plans, key=lambda plan: plan.cost)


def _follow(
    path: Sequence[tuple[int, ...]],
    scopes: list[Scope],
    keep: Scope,
    sizes: Mapping[str, int],
    rank: Mapping[str, int],
) -> Plan:
    uses = Counter(name for scope in (*scopes, keep) for name in scope)
    live, steps = list(range(len(scopes))), []
    for pair in path:
        left, right = (live.pop(i) for i in sorted(pair, reverse=True))
        scope = tuple(sorted({*scopes[left], *scopes[right]}, key=rank.__getitem__))
        uses.subtract(scopes[left] + scopes[right])
        shapes = aligned(scopes[left], scope, sizes), aligned(scopes[right], scope, sizes)
        summed = tuple(axis for axis, name in enumerate(scope) if not uses[name])
        steps.append(Step((left, right), shapes, scope, summed))
        live.append(len(scopes))
        scopes.append(tuple(name for name in scope if uses[name]))
        uses.update(scopes[-1])
    cells = [math.prod(sizes[name] for name in step.scope) for step in steps]
    return Plan(tuple(steps), max(cells), sum(cells))


class Semiring(NamedTuple):
    """The arithmetic of factors: on probabilities, or on their logarithms."""

    times: Callable[[Array, Array], Array]
    over: Callable[[Array, Array], Array]
    total: Callable[[Array, tuple[int, ...]], Array]
    from_linear: Callable[[Array], Array]
    to_linear: Callable[[Array], Array]
    to_log: Callable[[Array], Array]

    def conditional(self, factor: Array, axes: tuple[int, ...]) -> Array:
        """Probabilities that sum to 1 over `axes`; NaN where the factor has no mass."""
        with np.errstate(all="ignore"):
            return self.to_linear(self.over(factor, np.expand_dims(self.total(factor, axes), axes)))


def _log_total(logs: Array, axes: tuple[int, ...]) -> Array:
    peak = logs.max(axes, keepdims=True)
    peak[np.isinf(peak)] = 0
    return np.log(np.exp(logs - peak).sum(axes)) + peak.squeeze(axes)


def _log(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(values, 0))


LINEAR = Semiring(np.multiply, np.divide, np.add.reduce, np.asarray, np.asarray, _log)
LOG = Semiring(np.add, np.subtract, _log_total, _log, np.exp, np.asarray)


def without_underflow(compute: Callable[[Semiring], T], logs_only: bool) -> T:
    """Runs `compute` on probabilities, which is quick, and on logarithms if one underflows."""
    if not logs_only:
        try:
            with np.errstate(under="raise", over="raise", divide="ignore", invalid="ignore"):
                return compute(LINEAR)
        except FloatingPointError:
            pass
    with np.errstate(all="ignore"):
        return compute(LOG)


def product(step: Step, slots: Sequence[Array], ring: Semiring) -> Array:
    (left, right), (left_shape, right_shape) = step.slots, step.shapes
    return ring.times(slots[left].reshape(left_shape), slots[right].reshape(right_shape))


def contract(plan: Plan, factors: Sequence[Array], ring: Semiring) -> list[Array]:
    """The factors followed by the result of each step. The last is the answer."""
    slots = list(factors)
    for step in plan.steps:
        joint = product(step, slots, ring)
        slots.append(ring.total(joint, step.summed) if step.summed else joint)
    return slots


def beliefs(plan: Plan, slots: Sequence[Array], ring: Semiring) -> list[Array]:
    """The posterior over each factor's scope, from a contraction that kept no variable.

    It is the factor times the derivative of the log total, so one backward pass gives them all.
    """
    inputs = len(slots) - len(plan.steps)
    rest = {len(slots) - 1: ring.over(ring.from_linear(np.ones(1)), slots[-1])}
    for slot, step in reversed(list(enumerate(plan.steps, inputs))):
        outside = np.expand_dims(rest.pop(slot), step.summed)
        for own, other in ((0, 1), (1, 0)):
            joint = ring.times(outside, slots[step.slots[other]].reshape(step.shapes[other]))
            lacking = tuple(axis for axis, size in enumerate(step.shapes[own]) if size == 1)
            joint = np.expand_dims(ring.total(joint, lacking), lacking) if lacking else joint
            shape = (*step.shapes[own][:-1], joint.shape[-1])
            axes = slots[step.slots[own]].shape[:-1]
            rest[step.slots[own]] = np.broadcast_to(joint, shape).reshape(*axes, -1)
    return [ring.to_linear(ring.times(slots[slot], rest[slot])) for slot in range(inputs)]
