"""`CondNormal`: one variable of a bivariate normal, given the other."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Normal

from ihh_er.base.arrays import ArrayValue, read_only
from ihh_er.base.errors import InputError
from ihh_er.gaussian.paired import paired
from ihh_er.generative.arguments import check_key


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, init=False)
class CondNormal(ArrayValue):
    """X1 given X2, in a bivariate normal with means m, standard deviations s and correlation rho.

    X1 | X2 = a is normal, with mean m1 + (s1 / s2) rho (a - m2) and variance (1 - rho²) s1².
    `p` is another name for `rho`. The parameters may be arrays, which broadcast with each other
    and with the values. It is a pytree, so it passes through `jit`, `vmap` and `grad`.

    >>> p = CondNormal(m_1=0, m_2=0, s_1=2, s_2=1, rho=0.6)
    >>> p.mean(1.0), p.sd
    (1.2, 1.6)
    """

    m_1: Any
    m_2: Any
    s_1: Any
    s_2: Any
    rho: Any

    def __init__(
        self, m_1: Any, m_2: Any, s_1: Any, s_2: Any, rho: Any = None, *, p: Any = None
    ) -> None:
        if (rho is None) == (p is None):
            raise InputError("Give the correlation once, as either `rho` or `p`.")
        values = [*map(_parameter, (m_1, m_2, s_1, s_2, p if rho is None else rho))]
        self._set(values)
        if not any(isinstance(value, jax.core.Tracer) for value in values):
            self._check(values)

    def _set(self, values: Any) -> None:
        for field, value in zip(fields(self), values, strict=True):
            object.__setattr__(self, field.name, value)

    def _check(self, values: list[Any]) -> None:
        try:
            table = np.array(np.broadcast_arrays(*values))
        except ValueError:
            shapes = ", ".join(str(np.shape(value)) for value in values)
            raise InputError(f"The parameters' shapes do not broadcast: {shapes}.") from None
        *_, s_1, s_2, rho = table
        if not (np.isfinite(table) & (s_1 > 0) & (s_2 > 0) & (abs(rho) < 1)).all():
            raise InputError(f"{self} needs finite values, s_1 > 0, s_2 > 0 and -1 < rho < 1.")

    def __hash__(self) -> int:
        return hash(self.tree_flatten()[0])

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        return (self.m_1, self.m_2, self.s_1, self.s_2, self.rho), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> Self:
        """With no checks, since JAX also makes trees of gradients and of placeholders."""
        conditional = object.__new__(cls)
        conditional._set(leaves)
        return conditional

    @property
    def p(self) -> Any:
        """The correlation, `rho`."""
        return self.rho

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
    def sd(self) -> Any:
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
        """One draw of X1 for each value in `a`, broadcast with the parameters."""
        check_key(key)
        return self.given(a).sample(key)

    def empirical_log_proba(self, pairs: Any) -> Any:
        """The total of log p(X1 = b | X2 = a) over pairs of (a, b), in NumPy's float64.

        It is a float, or an array of the parameters' shape.
        """
        table = np.asarray(pairs if hasattr(pairs, "shape") else list(pairs), float)
        if table.size and (table.ndim != 2 or table.shape[1] != 2):
            raise InputError(
                f"Pass pairs of (a, b), such as zip(a, b), not the shape {table.shape}."
            )
        a, b = table.reshape(-1, 2).T
        each = jax.tree.map(lambda value: np.asarray(value, float)[..., None], self)
        z = (b - each.mean(a)) / each.sd
        total = -np.sum(z**2 / 2 + np.log(each.sd * math.sqrt(2 * math.pi)), -1)
        return total if total.ndim else float(total)


def _parameter(value: Any) -> Any:
    """A float or a read-only float64 array, unless it is traced."""
    if isinstance(value, jax.core.Tracer):
        return value
    return read_only(np.array(value, float)) if np.ndim(value) else float(value)


def as_array(values: Any) -> Any:
    return values if isinstance(values, jax.Array | float) else np.asarray(values, float)
