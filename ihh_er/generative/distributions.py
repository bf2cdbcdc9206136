"""The distributions that our models need and NumPyro lacks."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions.util import validate_sample

from ihh_er.families.continuous import Linear
from ihh_er.schema.column import Column


class Categorical(dist.CategoricalProbs):
    """NumPyro's `Categorical`, which also scores `True` and `1.0` as the code 1, like Bernoulli."""

    def log_prob(self, value: Any) -> jax.Array:
        value = jnp.asarray(value)
        return self._log_prob_of_number(value.astype(int) if value.dtype == bool else value)

    @validate_sample  # so that 0.5 scores -inf, and is not rounded to a code
    def _log_prob_of_number(self, value: jax.Array) -> jax.Array:
        return super().log_prob(jnp.clip(value.astype(int), 0, self.probs.shape[-1] - 1))


class LogNormalOrZero(dist.Distribution):
    """Exactly 0 with probability `zero`, and otherwise LogNormal(loc, scale)."""

    support = dist.constraints.nonnegative
    pytree_data_fields = ("zero", "loc", "scale")

    def __init__(self, zero: jax.Array, loc: jax.Array, scale: jax.Array) -> None:
        self.zero, self.loc, self.scale = jnp.broadcast_arrays(zero, loc, scale)
        super().__init__(batch_shape=self.loc.shape)

    @property
    def _line(self) -> Linear:
        parameters: tuple[Any, ...] = self.loc, None, self.scale, self.zero
        return Linear(*parameters)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        (how_much, whether), shape = jax.random.split(key), self.shape(sample_shape)
        noise = jax.random.normal(how_much, shape), jax.random.uniform(whether, shape)
        return self._line.value((), *noise, jnp)

    def log_prob(self, value: jax.Array) -> jax.Array:
        return self._line.log_density(value, (), jnp)


class OverStates(dist.Distribution):
    """A `Categorical` over a column's states, seen as the column's own codes or values.

    The blank state is -1 among codes, and NaN among numbers. A number is drawn within its state,
    and its `log_prob` is a density.
    """

    pytree_data_fields = ("states",)
    pytree_aux_fields = ("column",)

    def __init__(self, states: dist.Distribution, column: Column) -> None:
        self.states, self.column = states, column
        super().__init__(batch_shape=states.batch_shape, validate_args=False)

    @property
    def support(self) -> dist.constraints.Constraint:
        if self.column.ranges:
            return dist.constraints.real
        return dist.constraints.integer_interval(-1, len(self.column.labels) - 1)

    @property
    def has_enumerate_support(self) -> bool:
        return self.column.is_categorical

    def enumerate_support(self, expand: bool = True) -> jax.Array:
        return self.column.from_states(self.states.enumerate_support(expand), xp=jnp)

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        which, where = jax.random.split(key)
        states = self.states.sample(which, sample_shape)
        return self.column.from_states(states, jax.random.uniform(where, (2, *states.shape)), jnp)

    def log_prob(self, value: jax.Array) -> jax.Array:
        of_state = self.states.log_prob(self.column.to_states(value, jnp).astype(int))
        return of_state + self.column.log_density(value, jnp)
