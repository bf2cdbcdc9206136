"""The IHH ER model: p(d, c, h, a) = p(d) p(c | d) p(h | c) p(a | c, h).

It comes from the joint-probability chapter of Yaniv Yacoby's *Probabilistic Foundations of Machine
Learning*. D is the day (0 is Monday), C the condition, H whether the patient is hospitalized, and
A whether they are given antibiotics (0 is No, 1 is Yes).
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.distributions import Categorical
from numpyro.infer.util import log_density

from ihh_er.base.arrays import Array, read_only
from ihh_er.base.errors import InputError
from ihh_er.er.codes import checked_codes
from ihh_er.families.categorical import Fixed
from ihh_er.generative.keys import check_key
from ihh_er.network.network import Network
from ihh_er.schema.er_spec import ER_COLUMNS, ER_GRAPH, ER_SPEC


class Parameters(NamedTuple):
    """The four tables. Parents' codes index the first axes, and the last axis sums to 1."""

    day: ArrayLike  # (7,)
    condition: ArrayLike  # (7, 5)
    hospitalized: ArrayLike  # (5, 2)
    antibiotics: ArrayLike  # (5, 2, 2)


def _no_yes(p_yes: list[Any]) -> Array:
    """Yes/no is a Categorical too: Bernoulli clamps, and scores the impossible above -inf."""
    return read_only(np.stack([1 - np.array(p_yes), np.array(p_yes)], axis=-1))


# By condition: Entangled Antennas, Allergic Reaction, Intoxication, High Fever, Broken Limb.
_WEEKDAY = [0.1, 0.4, 0.1, 0.3, 0.1]
_WEEKEND = [1 / 15, 4 / 15, 0.4, 0.2, 1 / 15]

BUILT_IN = Parameters(
    day=read_only(np.array([0.20, 0.15, 0.14, 0.14, 0.14, 0.11, 0.12])),
    condition=read_only(np.array([_WEEKDAY] * 5 + [_WEEKEND] * 2)),
    hospitalized=_no_yes([0, 0.5, 0.1, 0.7, 0.1]),
    antibiotics=_no_yes([[0, 0], [0, 0.8], [0, 0], [0, 0], [0, 0]]),
)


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
    return jnp.asarray(table)[tuple(checked_codes(**codes).values())]


def model(params: Parameters = BUILT_IN) -> dict[str, jax.Array]:
    """One visit, as a NumPyro model with the sites D, C, H and A."""
    d = numpyro.sample("D", p_day(params))
    c = numpyro.sample("C", p_condition(d, params))
    h = numpyro.sample("H", p_hospitalized(c, params))
    a = numpyro.sample("A", p_antibiotics(c, h, params))
    return {"D": d, "C": c, "H": h, "A": a}


def IHH_ER_generative_model_sample(key: jax.Array) -> dict[str, jax.Array]:
    """One visit drawn from `model`: its codes, under the keys D, C, H and A."""
    check_key(key)
    return dict(zip("DCHA", _sample(key), strict=True))


def IHH_ER_generative_model_log_prob(
    d: ArrayLike, c: ArrayLike, h: ArrayLike, a: ArrayLike
) -> jax.Array:
    """log p(d, c, h, a) by `log_density` of `model`, for codes that broadcast together.

    An impossible visit scores -inf. A code out of range raises, or scores -inf under `jit`.

    >>> round(float(IHH_ER_generative_model_log_prob(6, 2, 0, 0)), 4)
    -3.1419
    """
    return _log_prob(*checked_codes(D=d, C=c, H=h, A=a).values())


# Both run under `block`, or a caller's own handlers would be compiled into them.


@jax.jit
def _sample(key: jax.Array) -> tuple[jax.Array, ...]:
    with handlers.block():
        return tuple(handlers.seed(model, key)().values())


@jax.jit
@jnp.vectorize  # `log_density` adds up whatever it is given, so it gets one visit at a time
def _log_prob(*codes: jax.Array) -> jax.Array:
    visit, in_range = {}, jnp.array(True)
    for site, code, column in zip("DCHA", codes, ER_COLUMNS.values(), strict=True):
        visit[site] = jnp.clip(code.astype(jnp.int32), 0, len(column.labels) - 1)
        in_range &= visit[site] == code
    with handlers.block():
        return jnp.where(in_range, log_density(model, (), {}, visit)[0], -jnp.inf)


@functools.cache
def network() -> Network:
    """The same distribution as a `Network`, for `sample`, `query` and the other verbs."""
    tables = {name: Fixed(np.asarray(t)) for name, t in zip(ER_COLUMNS, BUILT_IN, strict=True)}
    return Network(ER_GRAPH, ER_COLUMNS, tables, spec=ER_SPEC)


def parameters(net: Network) -> Parameters:
    """The tables of a network that was fitted to an ER file, to pass to `model`."""
    if net.graph.edges != ER_GRAPH.edges or dict(net.columns) != ER_COLUMNS:
        raise InputError(
            "This network does not have the ER model's graph and labels. `fit(data)` gives one "
            "that does, and `numpyro_model(net)` is the model function of any network."
        )
    return Parameters(*map(net.probabilities, ER_COLUMNS))
