"""The conditional Gaussian pair: p(x, y) = p(x) p(y | x) = p(y) p(x | y)."""

from collections import OrderedDict
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.distributions import Normal
from numpyro.infer.util import log_density

from ihh_er.gaussian.cond_normal import CondNormal, as_array
from ihh_er.generative.arguments import check_key, row_count


class Pair(NamedTuple):
    """X ~ N(mean, sd), and Y | X ~ N(intercept + slope X, noise). Both scales are sds."""

    mean: float = 1.0
    sd: float = 1.0
    intercept: float = 1.0
    slope: float = 3.5
    noise: float = 1.0

    def x_given_y(self) -> CondNormal:
        """The same joint read the other way, by Bayes' rule."""
        mean_y = self.intercept + self.slope * self.mean
        sd_y = ((self.slope * self.sd) ** 2 + self.noise**2) ** 0.5
        return CondNormal(self.mean, mean_y, self.sd, sd_y, self.slope * self.sd / sd_y)


DEFAULT = Pair()


def model(pair: Pair = DEFAULT) -> dict[str, jax.Array]:
    """One point, as a NumPyro model with the sites X and Y."""
    x = numpyro.sample("X", Normal(pair.mean, pair.sd))
    y = numpyro.sample("Y", Normal(pair.intercept + pair.slope * x, pair.noise))
    return OrderedDict(X=x, Y=y)


def model_y_given_x(x: ArrayLike, pair: Pair = DEFAULT) -> jax.Array:
    """p(Y | X = x), as a NumPyro model with the site Y."""
    return numpyro.sample("Y", Normal(pair.intercept + pair.slope * as_array(x), pair.noise))


def model_x_given_y(y: ArrayLike, pair: Pair = DEFAULT) -> jax.Array:
    """p(X | Y = y), as a NumPyro model with the site X."""
    return numpyro.sample("X", pair.x_given_y().given(y))


def sample(key: jax.Array, n: int, pair: Pair = DEFAULT) -> dict[str, jax.Array]:
    """`n` points drawn from `model`, under the keys X and Y."""
    check_key(key)
    with handlers.block(), handlers.seed(rng_seed=key), numpyro.plate("points", row_count(n, 1)):
        return model(pair)


def log_prob(x: ArrayLike, y: ArrayLike, pair: Pair = DEFAULT) -> jax.Array:
    """log p(x, y) by `log_density` of `model`, for values that broadcast together."""

    def of_one_point(x: jax.Array, y: jax.Array) -> jax.Array:
        return log_density(model, (pair,), {}, {"X": x, "Y": y})[0]

    with handlers.block():
        return jnp.vectorize(of_one_point)(as_array(x), as_array(y))
