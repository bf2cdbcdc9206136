"""Variable elimination: the sum of a product of factors, taken two factors at a time.

A factor is an array with one axis per variable of its scope, and a last axis for the batch (rows
or parameter draws).
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.threads import one_blas_thread
from ihh_er.inference.elimination.plan import Contraction, Plan

T = TypeVar("T")

# These two change only the time, and were set by hand.
_LARGE_STEP = 4_000  # cells for one row, from which a product is summed without being built
_WORTH_BLAS = 100  # multiplications in one matrix product

# Not every BLAS reports an underflow. Each loses under 1e-307 of the total probability, so above
# this total they cannot matter.
_SAFE_TOTAL = 1e-200


class Semiring(NamedTuple):
    """The arithmetic of factors: on probabilities, or on their logarithms."""

    plus: np.ufunc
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


LINEAR = Semiring(np.add, np.multiply, np.divide, np.add.reduce, np.asarray, np.asarray, _log)
LOG = Semiring(np.logaddexp, np.add, np.subtract, _log_total, _log, np.exp, np.asarray)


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


def product(step: Contraction, slots: Sequence[Array], ring: Semiring) -> Array:
    (left, right), (left_shape, right_shape) = step.slots, step.shapes
    return ring.times(slots[left].reshape(left_shape), slots[right].reshape(right_shape))


def _sum_of_product(
    left: Array, right: Array, axes: tuple[int, ...], cells: int, ring: Semiring
) -> Array:
    """Of two aligned factors, whose product has so many cells for each row."""
    if cells >= _LARGE_STEP:
        return _as_matrix_products(left, right, axes, ring)
    joint = ring.times(left, right)
    return ring.total(joint, axes) if axes else joint


def _as_matrix_products(left: Array, right: Array, axes: tuple[int, ...], ring: Semiring) -> Array:
    """The same sum, since NumPy is slow over many short axes and quick over a few long ones.

    The `inner` axes are summed. Of the rest, both factors have the `stack`, only the larger one
    has those `down`, and only the smaller one those `across`.
    """
    if left.size < right.size:
        left, right = right, left
    inner, stack, down, across = list[int](), list[int](), list[int](), list[int]()
    for axis in sorted(range(left.ndim), key=lambda axis: -left.strides[axis]):
        is_shared = left.shape[axis] == right.shape[axis]
        if axis not in axes:
            (stack if is_shared else down if left.shape[axis] > 1 else across).append(axis)
            continue
        if not is_shared:
            left, right = (np.expand_dims(ring.total(x, (axis,)), axis) for x in (left, right))
        inner.append(axis)
    sizes = np.broadcast_shapes(left.shape, right.shape)
    k, m, n = (math.prod(sizes[axis] for axis in group) for group in (inner, down, across))
    if ring is LINEAR and k > 1 and k * m * n >= _WORTH_BLAS:
        order, outer = stack + across + down, across + down
        result = _grouped(right, stack, outer, inner) @ _grouped(left, stack, inner, outer)
    else:
        order = across + down + stack
        left, right = (_grouped(factor, inner, across, down, stack) for factor in (left, right))
        result = _sum_over_first_axis(left, right, ring)
    return result.reshape([sizes[axis] for axis in order]).transpose(np.argsort(order))


def _grouped(factor: Array, *groups: list[int]) -> Array:
    """With each group of axes as one."""
    lengths = [math.prod(factor.shape[axis] for axis in group) for group in groups]
    return factor.transpose([axis for group in groups for axis in group]).reshape(lengths)


def _sum_over_first_axis(left: Array, right: Array, ring: Semiring) -> Array:
    """Of their product, a few terms at a time."""
    total = ring.times(left[0], right[0])
    step = max(_LARGE_STEP // total.size, 1)
    for i in range(1, len(left), step):
        terms = ring.times(left[i : i + step], right[i : i + step])
        ring.plus(total, ring.total(terms, (0,)) if step > 1 else terms[0], out=total)
    return total


def contract(plan: Plan, factors: Sequence[Array], ring: Semiring) -> list[Array]:
    """The factors followed by the result of each step. The last is the answer."""
    slots, uses_blas = list(factors), ring is LINEAR and plan.widest >= _LARGE_STEP
    with one_blas_thread() if uses_blas else contextlib.nullcontext():
        for (i, j), (left, right), _, summed, cells in plan.steps:
            pair = slots[i].reshape(left), slots[j].reshape(right)
            slots.append(_sum_of_product(*pair, summed, cells, ring))
    if uses_blas:
        totals = np.abs(slots[-1]).sum(tuple(range(slots[-1].ndim - 1)))
        if totals.min() < _SAFE_TOTAL:
            raise FloatingPointError
    return slots


def beliefs(plan: Plan, slots: Sequence[Array], ring: Semiring) -> list[Array]:
    """The posterior over each factor's scope, from a contraction that kept no variable.

    It is the factor times the derivative of the log total, so one backward pass gives them all.
    """
    inputs = len(slots) - len(plan.steps)
    derivatives = {len(slots) - 1: ring.over(ring.from_linear(np.ones(1)), slots[-1])}
    for slot, step in reversed(list(enumerate(plan.steps, inputs))):
        outside = np.expand_dims(derivatives.pop(slot), step.summed)
        for this, other in ((0, 1), (1, 0)):
            beside = slots[step.slots[other]].reshape(step.shapes[other])
            lacking = tuple(axis for axis, size in enumerate(step.shapes[this]) if size == 1)
            joint = _sum_of_product(outside, beside, lacking, step.cells, ring)
            joint = np.expand_dims(joint, lacking) if lacking else joint
            shape = (*step.shapes[this][:-1], joint.shape[-1])
            axes = slots[step.slots[this]].shape[:-1]
            derivatives[step.slots[this]] = np.broadcast_to(joint, shape).reshape(*axes, -1)
    return [ring.to_linear(ring.times(slots[slot], derivatives[slot])) for slot in range(inputs)]
