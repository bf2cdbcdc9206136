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
