"""L-BFGS for a convex loss whose curvature is near 1 (Nocedal and Wright 2006, algorithm 7.4).

SciPy's takes a first step of length 1, whatever the gradient. Here the gradient is nearly Newton's
step, and to take it whole saves one or two of the few evaluations that a fit needs.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array

Loss = Callable[[Array], tuple[float, Array]]  # its value and gradient, or else inf and NaN

_MEMORY = 20  # steps; the book finds 3 to 20 to be enough
_SHORTEST, _LONGEST = 0.1, 0.5  # shares of a failed step to try next, as is usual in backtracking


class _Secant(NamedTuple):
    step: Array
    change: Array  # in the gradient
    curvature: float  # their product


def minimum(loss: Loss, size: int, tolerance: float, most: int) -> tuple[Array, bool]:
    """From 0 until no slope is over `tolerance`, and whether `most` tries were enough for that."""
    x, secants = np.zeros(size), deque[_Secant](maxlen=_MEMORY)
    value, gradient = loss(x)
    step = -gradient
    for _ in range(most):
        if np.abs(gradient).max(initial=0) <= tolerance:
            break
        new_value, new_gradient = loss(x + step)
        slope, new_slope = gradient @ step, new_gradient @ step
        if new_value < value or new_slope <= 0:  # the slope shows a gain that rounding may hide
            if new_slope > slope:
                secants.append(_Secant(step, new_gradient - gradient, new_slope - slope))
            x, value, gradient = x + step, new_value, new_gradient
            step = _next_step(gradient, secants)
        else:  # to the lowest point of the parabola through both values
            step = step * np.clip(slope / (2 * (slope + value - new_value)), _SHORTEST, _LONGEST)
    return x, bool(np.abs(gradient).max(initial=0) <= tolerance)


def guided(loss: Loss, rough: Loss, size: int, tolerance: float, most: int) -> Array:
    """Returns a point nearer the minimum, by few calls of `loss` and many of a cheap estimate.

    Each step minimizes `rough`, tilted to have the true gradient where the step begins. The last
    step is the first that does not halve the gradient.
    """

    def tilted(step: Array) -> tuple[float, Array]:
        rough_value, rough_gradient = rough(x + step)
        return rough_value + tilt @ step, rough_gradient + tilt

    x = np.zeros(size)
    value, gradient = loss(x)
    while np.abs(gradient).max() > tolerance:
        tilt = gradient - rough(x)[1]
        new_x = x + minimum(tilted, size, tolerance / 2, most)[0]
        new_value, new_gradient = loss(new_x)
        if not (new_value < value and new_gradient @ new_gradient < gradient @ gradient / 4):
            return new_x if new_value < value else x
        x, value, gradient = new_x, new_value, new_gradient
    return x


def _next_step(gradient: Array, secants: Sequence[_Secant]) -> Array:
    """Newton's, under the curvature that the earlier steps have shown."""
    direction, shares = -gradient, []
    for step, change, curvature in reversed(secants):
        shares.append(step @ direction / curvature)
        direction -= shares[-1] * change
    if secants:
        direction *= secants[-1].curvature / (secants[-1].change @ secants[-1].change)
    for step, change, curvature in secants:
        direction += (shares.pop() - change @ direction / curvature) * step
    return direction
