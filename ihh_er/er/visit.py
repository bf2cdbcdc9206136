"""The IHH ER model: p(d, c, h, a) = p(d) p(c | d) p(h | c) p(a | c, h).

It comes from the joint-probability chapter of Yaniv Yacoby's *Probabilistic Foundations of Machine
Learning*. D is the day (0 is Monday), C the condition, H whether the patient is hospitalized, and
A whether they are given antibiotics (0 is No, 1 is Yes). `tables.py` holds the probabilities.
"""

from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer.util import log_density

from ihh_er.base.errors import InputError
from ihh_er.er.codes import checked_codes
from ihh_er.er.tables import BUILT_IN, Parameters, checked_parameters
from ihh_er.generative.arguments import check_key
from ihh_er.generative.distributions import Categorical
from ihh_er.network.short_names import SHORT_NAMES


def p_day(params: Parameters = BUILT_IN) -> Categorical:
    """p(D)."""
    return Categorical(jnp.asarray(params.day))


def p_condition(d: ArrayLike, params: Parameters = BUILT_IN) -> Categorical:
    """p(C | D = d)."""
    return Categorical(_row(params.condition, D=d))


def p_hospitalized(c: ArrayLike, params: Parameters = BUILT_IN) -> Categorical:
    """p(H | C = c)."""
    return Categorical(_row(params.hospitalized, C=c))


def p_antibiotics(c: ArrayLike, h: ArrayLike, params: Parameters = BUILT_IN) -> Categorical:
    """p(A | C = c, H = h)."""
    return Categorical(_row(params.antibiotics, C=c, H=h))


def _row(table: ArrayLike, **codes: ArrayLike) -> jax.Array:
    """JAX would answer a code out of range with the table's last row, so check them first."""
    return jnp.asarray(table)[tuple(jnp.asarray(x, int) for x in checked_codes(**codes).values())]


def model(params: Parameters = BUILT_IN) -> dict[str, jax.Array]:
    """One visit, as a NumPyro model with the sites D, C, H and A."""
    d = numpyro.sample("D", p_day(params))
    c = numpyro.sample("C", p_condition(d, params))
    h = numpyro.sample("H", p_hospitalized(c, params))
    a = numpyro.sample("A", p_antibiotics(c, h, params))
    return OrderedDict(D=d, C=c, H=h, A=a)  # `jit` and `vmap` would sort a plain dict's keys


def plated_model(
    N: int,
    d: ArrayLike | None = None,
    c: ArrayLike | None = None,
    h: ArrayLike | None = None,
    a: ArrayLike | None = None,
) -> dict[str, jax.Array]:
    """N visits in a plate, with each table a `numpyro.param` that starts uniform.

    The codes that you pass are observed. SVI with an empty guide then finds the tables of maximum
    likelihood, and `Parameters(**result.params)` holds them.
    """
    params = Parameters(*map(_learnable, Parameters._fields))
    with numpyro.plate("visits", N), handlers.condition(data=_observed(N, D=d, C=c, H=h, A=a)):
        return model(params)


def _learnable(name: str) -> jax.Array:
    shape = getattr(BUILT_IN, name).shape
    return numpyro.param(name, jnp.full(shape, 1 / shape[-1]), constraint=constraints.simplex)


def _observed(N: int, **codes: ArrayLike | None) -> dict[str, jax.Array]:
    given = checked_codes(**{site: x for site, x in codes.items() if x is not None})
    for site, x in given.items():
        if np.shape(x) not in ((), (N,)):
            raise InputError(f"N is {N}, but {site} has the shape {x.shape}. Give a code a visit.")
    return {site: jnp.broadcast_to(x, N) for site, x in given.items()}


def IHH_ER_generative_model_sample(
    key: jax.Array, params: Parameters = BUILT_IN
) -> dict[str, jax.Array]:
    """One visit drawn from `model`: its codes, under the keys D, C, H and A, in that order.

    The tables are the book's, unless `params` gives others, such as `er.parameters(net)`.
    """
    check_key(key)
    return _sample(key, _argument(params))


def IHH_ER_generative_model_log_prob(
    d: ArrayLike, c: ArrayLike, h: ArrayLike, a: ArrayLike, params: Parameters = BUILT_IN
) -> jax.Array:
    """log p(d, c, h, a) by `log_density` of `model`, for codes that broadcast together.

    An impossible visit scores -inf. A code out of range raises, or scores -inf under `jit`.
    The tables are the book's, unless `params` gives others.

    >>> round(float(IHH_ER_generative_model_log_prob(6, 2, 0, 0)), 4)
    -3.1419
    """
    return _log_prob(_argument(params), *checked_codes(D=d, C=c, H=h, A=a).values())


def _argument(params: Parameters) -> Parameters | None:
    """None for the book's tables, which are compiled in, so that a plain loop is quick."""
    return None if params is BUILT_IN else checked_parameters(params)


# Both run under `block`, or a caller's own handlers would be compiled into them.


@jax.jit
def _sample(key: jax.Array, params: Parameters | None) -> dict[str, jax.Array]:
    with handlers.block():
        return handlers.seed(model, key)(params or BUILT_IN)


@jax.jit
def _log_prob(params: Parameters | None, *codes: jax.Array) -> jax.Array:
    @jnp.vectorize  # `log_density` adds up whatever it is given, so it gets one visit at a time
    def of_one_visit(*codes: jax.Array) -> jax.Array:
        visit, in_range = {}, jnp.array(True)
        for (site, column), code in zip(SHORT_NAMES.items(), codes, strict=True):
            visit[site] = jnp.clip(code.astype(jnp.int32), 0, len(column.labels) - 1)
            in_range &= visit[site] == code
        score = log_density(model, (params or BUILT_IN,), {}, visit)[0]
        return jnp.where(in_range, score, -jnp.inf)

    with handlers.block():
        return of_one_visit(*codes)
