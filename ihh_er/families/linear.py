"""The parameters of a normal or lognormal conditional, with its sampler and its density.

Methods that take `xp` run on NumPy or on jax.numpy.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ihh_er.base.arrays import Array


class Linear(NamedTuple):
    """y ~ Normal(intercept + slopes . x, sd), for G parent combinations and D parameter draws.

    In a lognormal column that describes log y, and y is exactly 0 with probability `zero`.
    """

    intercept: Array  # (G, D)
    slopes: Array  # (G, D, regressors)
    sd: Array  # (G, D)
    zero: Array | None = None  # (G, D)

    def at(self, group: Any, xp: Any = np, draw: int = 0) -> "Linear":
        """One draw's parameters for each row's group, which the methods below take."""
        return Linear._make(x if x is None else xp.asarray(x)[group, draw] for x in self)

    def location(self, x: Sequence[Any]) -> Any:
        return self.intercept + sum(self.slopes[..., i] * own for i, own in enumerate(x))

    def value(self, x: Sequence[Any], normal: Any, uniform: Any, xp: Any = np) -> Any:
        """The column's value, from a standard normal draw and a uniform one."""
        value = self.location(x) + self.sd * xp.asarray(normal, self.sd.dtype)
        if self.zero is None:
            return value
        is_zero = xp.asarray(uniform) + 2**-24 < self.zero  # in float32, `uniform` can be exactly 0
        return xp.where(is_zero, 0, xp.exp(value))

    def mean(self, x: Sequence[Array]) -> Array:
        if self.zero is None:
            return self.location(x)
        return (1 - self.zero) * np.exp(np.minimum(self.location(x) + self.sd**2 / 2, 600))

    def residual(self, y: Array, x: Sequence[Array]) -> Array:
        """In standard deviations, on the linear scale. That of a lognormal's zero is 0."""
        if self.zero is None:
            return (y - self.location(x)) / self.sd
        return np.where(y > 0, np.log(np.where(y > 0, y, 1)) - self.location(x), 0) / self.sd

    def log_density(self, y: Any, x: Sequence[Any], xp: Any = np) -> Any:
        latent = y if self.zero is None else xp.log(xp.where(y > 0, y, 1))
        z = (latent - self.location(x)) / self.sd
        normal = -(z**2) / 2 - xp.log(self.sd * math.sqrt(2 * math.pi))
        if self.zero is None:
            return normal
        return xp.where(y > 0, normal, 0) + log_hurdle(y, self.zero, xp)


def log_hurdle(y: Any, zero: Any, xp: Any = np) -> Any:
    """What a lognormal value adds to the normal log-density of its logarithm."""
    with np.errstate(divide="ignore"):
        positive = xp.log1p(-zero) - xp.log(xp.where(y > 0, y, 1))
        return xp.where(y > 0, positive, xp.where(y == 0, xp.log(zero), -xp.inf))
