"""`CondNormal`: one variable of a bivariate normal, given the other."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Normal

from ihh_er.base.errors import InputError
from ihh_er.gaussian.paired import paired
from ihh_er.generative.keys import check_key


@dataclass(frozen=True)
class CondNormal:
    """X1 given X2, in a bivariate normal with means m, standard deviations s and correlation rho.

    X1 | X2 = a is normal, with mean m1 + (s1 / s2) rho (a - m2) and variance (1 - rho²) s1².

    >>> p = CondNormal(m_1=0, m_2=0, s_1=2, s_2=1, rho=0.6)
    >>> p.mean(1.0), p.sd
    (1.2, 1.6)
    """

    m_1: float
    m_2: float
    s_1: float
    s_2: float
    rho: float

    def __post_init__(self) -> None:
        values = vars(self).values()
        if any(isinstance(value, jax.core.Tracer) for value in values):
            return
        if not (
            all(map(math.isfinite, values)) and min(self.s_1, self.s_2) > 0 and abs(self.rho) < 1
        ):
            raise InputError(f"{self} needs finite values, s_1 > 0, s_2 > 0 and -1 < rho < 1.")

    @classmethod
    def fit(cls, x1: ArrayLike, x2: ArrayLike) -> "CondNormal":
        """X1 given X2, from the sample moments (ddof 1)."""
        x1, x2 = paired(x1, x2, fewest=3)
        moments = x1.mean(), x2.mean(), x1.std(ddof=1), x2.std(ddof=1), np.corrcoef(x1, x2)[0, 1]
        return cls(*map(float, moments))

    def mean(self, a: Any) -> Any:
        """E[X1 | X2 = a]."""
        return self.m_1 + self._shift(a)

    def _shift(self, a: Any) -> Any:
        return self.s_1 / self.s_2 * self.rho * (as_array(a) - self.m_2)

    @property
    def sd(self) -> float:
        """The standard deviation of X1 given X2: the root of the variance, as `Normal` wants."""
        return self.s_1 * (1 - self.rho**2) ** 0.5

    def given(self, a: ArrayLike) -> Normal:
        """p(X1 | X2 = a), as a NumPyro distribution."""
        return Normal(self.mean(a), self.sd)

    def log_prob(self, a: ArrayLike, b: ArrayLike) -> jax.Array:
        """log p(X1 = b | X2 = a). Deviations are taken first, before any rounding to float32."""
        return Normal(0, self.sd).log_prob(jnp.asarray(as_array(b) - self.m_1 - self._shift(a)))

    def pdf(self, a: ArrayLike, b: ArrayLike) -> jax.Array:
        """p(X1 = b | X2 = a)."""
        return jnp.exp(self.log_prob(a, b))

    def sample(self, key: jax.Array, a: ArrayLike) -> jax.Array:
        """One draw of X1 for each value in `a`."""
        check_key(key)
        return self.given(a).sample(key)

    def empirical_log_proba(self, pairs: Any) -> float:
        """The total of log p(X1 = b | X2 = a) over pairs of (a, b), in float64."""
        table = np.asarray(pairs if hasattr(pairs, "shape") else list(pairs), float)
        if table.size and (table.ndim != 2 or table.shape[1] != 2):
            raise InputError(
                f"Pass pairs of (a, b), such as zip(a, b), not the shape {table.shape}."
            )
        a, b = table.reshape(-1, 2).T
        z = (b - self.mean(a)) / self.sd
        return float(-np.sum(z**2 / 2 + math.log(self.sd * math.sqrt(2 * math.pi))))


def as_array(values: Any) -> Any:
    return values if isinstance(values, jax.Array | float) else np.asarray(values, float)
