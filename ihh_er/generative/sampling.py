"""`sample`: ancestral sampling, one compiled kernel call per column.

The tables are data to the kernel, so one compilation serves a network of any number of nodes.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ihh_er.generative.model import group_of
from ihh_er.generative.precision import needs_numpy
from ihh_er.inference.conditioning import Conditional, conditionals
from ihh_er.inference.evidence import Evidence, Values, read_evidence
from ihh_er.network.arrays import Array
from ihh_er.network.network import Network, per_network
from ihh_er.network.normal import Linear
from ihh_er.structure.errors import InputError
from ihh_er.structure.limits import MAX_SAMPLED_CELLS

_GENERATOR = "threefry4x32"  # unlike the default, XLA fuses it with the table lookup
_KEY_WORDS = 4
_BITS = 31  # so that a cumulative probability of exactly 1 still fits in a uint32


class _Tables(NamedTuple):
    """Every categorical conditional, end to end. Each array has a row for each conditional."""

    thresholds: jax.Array  # flat; a table row is 2**depth - 1 cumulative probabilities
    strides: jax.Array  # (conditionals, parents + 2): each parent's step, the start, the depth


def sample(
    key: jax.Array, net: Network, n: int, given: Values = None, do: Values = None
) -> dict[str, jax.Array]:
    """`n` independent rows, drawn exactly from the network or from its conditional.

    A label of probability 0 is never drawn. This works under `jit` and `vmap` over `key`.

    Args:
        given: What is seen: a label, a list of labels or a number for each column.
        do: What is set by intervention: a label or a number for each column.

    Returns:
        An array of shape (n,) for each column: int32 codes, or floats. If float32 would blur a
        continuous column, the continuous columns are NumPy float64 arrays.
    """
    n = _checked(key, net, n)
    evidence = read_evidence(net, given, do)
    chain, tables, depth = _program(net, evidence)
    seeds = _seeds(key, len(net.nodes))
    xp = np if needs_numpy(net, isinstance(seeds, jax.core.Tracer)) else jnp
    rows: dict[str, Any] = {
        name: jnp.full(n, value, jnp.int32) if net.nodes[name].size else xp.full(n, value)
        for name, value in evidence.values
    }
    padding = (jax.device_put(np.zeros(n, np.int32)),) * (tables.strides.shape[1] - 2)
    for i, step in enumerate(chain):
        if isinstance(step.parameters, Linear):
            shape = tuple(net.nodes[parent].size for parent in step.groups)
            group = group_of(step.groups, shape, rows)
            regressors = [rows[name] for name in step.regressors]
            rows[step.name] = _continuous(
                xp, step.parameters, group, regressors, *_noise(seeds, i, n)
            )
        else:
            parents = (*(rows[name] for name in step.groups), *padding[len(step.groups) :])
            rows[step.name] = _categorical(seeds, i, tables, parents, n, depth)
    return {name: rows[name] for name in net.nodes}


def _checked(key: object, net: Network, n: int) -> int:
    if not isinstance(key, jax.Array | np.ndarray) or not isinstance(net, Network):
        raise InputError("Call sample(key, net, n), with a key such as jax.random.key(0).")
    if not isinstance(n, int | np.integer) or n < 0:
        raise InputError(f"`n` is a whole number of rows, 0 or more, not {n!r}.")
    if n * len(net.nodes) > MAX_SAMPLED_CELLS:
        raise InputError(
            f"{n:,} rows are more than one call holds, which is {MAX_SAMPLED_CELLS:,} cells. "
            "Draw blocks with split keys, or use `ihh-er sample`, which writes them as it goes."
        )
    return operator.index(n)


@per_network
def _program(net: Network, evidence: Evidence) -> tuple[list[Conditional], _Tables, int]:
    chain = conditionals(net, evidence)
    discrete = {
        i: s.parameters for i, s in enumerate(chain) if not isinstance(s.parameters, Linear)
    }
    arity = max((table.ndim - 1 for table in discrete.values()), default=0)
    strides, parts, start = np.zeros((len(chain), arity + 2), np.int32), [np.zeros(1, np.uint32)], 1
    for i, table in discrete.items():
        parts.append(thresholds(table))
        shape = parts[-1].shape
        strides[i, : table.ndim - 1] = [
            math.prod(shape[axis + 1 :]) for axis in range(table.ndim - 1)
        ]
        strides[i, -2:] = start, shape[-1].bit_length()
        start += parts[-1].size
    with jax.ensure_compile_time_eval():  # this is cached, so it must not belong to a trace
        tables = _Tables(*jax.device_put((np.concatenate(parts, axis=None), strides)))
    return chain, tables, int(strides[:, -1].max(initial=0))


def thresholds(table: Array) -> Array:
    """Cumulative probabilities as integers, padded for a binary search.

    A code is the number of thresholds at or under a uniform integer. A label of probability 0
    has two equal thresholds and no integer between them, which floats cannot promise.
    """
    k = table.shape[-1]
    cumulative = np.cumsum(table, axis=-1)
    padded = np.full((*table.shape[:-1], 2 ** (k - 1).bit_length() - 1), 2**_BITS, np.uint32)
    padded[..., : k - 1] = np.round(cumulative[..., :-1] / cumulative[..., -1:] * 2**_BITS)
    return padded


@functools.partial(jax.jit, static_argnames="count")
def _seeds(key: jax.Array, count: int) -> jax.Array:
    return jax.random.bits(key, (count, _KEY_WORDS), jnp.uint32)


@functools.partial(jax.jit, static_argnames=("n", "depth"))
def _categorical(
    seeds: jax.Array, i: int, tables: _Tables, parents: tuple[jax.Array, ...], n: int, depth: int
) -> jax.Array:
    key = jax.random.wrap_key_data(seeds[i], impl=_GENERATOR)
    uniform = jax.random.bits(key, (n,), jnp.uint32) >> (32 - _BITS)
    *steps, start, own_depth = tables.strides[i]
    row = start - 1 + sum(parent * step for parent, step in zip(parents, steps, strict=True))
    code = jnp.zeros(n, jnp.int32)
    for level in reversed(range(depth)):
        jump = jnp.where(level < own_depth, 1 << level, 0).astype(jnp.int32)
        threshold = tables.thresholds.at[row + code + jump].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
        code += jnp.where(threshold <= uniform, jump, 0)
    return code


@functools.partial(jax.jit, static_argnames="n")
def _noise(seeds: jax.Array, i: int, n: int) -> tuple[jax.Array, jax.Array]:
    normal, uniform = jax.random.split(jax.random.wrap_key_data(seeds[i], impl=_GENERATOR))
    return jax.random.normal(normal, (n,)), jax.random.uniform(uniform, (n,))


def _continuous(
    xp: Any, linear: Linear, group: Any, regressors: list[Any], normal: Any, uniform: Any
) -> Any:
    """`xp` is NumPy or jax.numpy."""
    intercept, slopes, sd, zero = linear.at(group, xp)
    value = intercept + sd * xp.asarray(normal, sd.dtype)
    for i, regressor in enumerate(regressors):
        value += slopes[..., i] * regressor
    return value if zero is None else xp.where(xp.asarray(uniform) < zero, 0, xp.exp(value))
