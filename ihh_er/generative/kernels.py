"""The compiled steps of the sampler. Tables are data to them, so networks share compilations."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ihh_er.base.arrays import Array

_GENERATOR, _KEY_WORDS = "philox4x32", 2  # on a CPU it is quicker than JAX's default
_BITS = 31  # so that a cumulative probability of exactly 1 still fits in a uint32


def thresholds(table: Array) -> Array:
    """Cumulative probabilities as integers, padded to 2**depth - 1 for a binary search.

    A code is the number of thresholds at or under a uniform integer. A label of probability 0
    has two equal thresholds and no integer between them, which floats cannot promise.
    """
    k = table.shape[-1]
    cumulative = np.cumsum(table, axis=-1)
    padded = np.full((*table.shape[:-1], 2 ** (k - 1).bit_length() - 1), 2**_BITS, np.uint32)
    padded[..., : k - 1] = np.round(cumulative[..., :-1] / cumulative[..., -1:] * 2**_BITS)
    return padded


class Packed(NamedTuple):
    """Numbered tables, end to end."""

    thresholds: jax.Array
    layout: jax.Array  # for each number: the table's start, its depth, and each parent's stride
    depth: int  # the greatest

    @classmethod
    def of(cls, tables: Mapping[int, Array]) -> "Packed":
        most_axes = max((table.ndim for table in tables.values()), default=1)
        layout = np.zeros((max(tables, default=0) + 1, most_axes + 1), np.int32)
        parts, end = [np.zeros(1, np.uint32)], 1
        for i, table in tables.items():
            parts.append(thresholds(table))
            shape = parts[-1].shape
            strides = [math.prod(shape[axis:]) for axis in range(1, table.ndim)]
            layout[i, : table.ndim + 1] = end, shape[-1].bit_length(), *strides
            end += parts[-1].size
        with jax.ensure_compile_time_eval():  # the result is cached, so no trace may own it
            flat = jnp.asarray(np.concatenate(parts, axis=None))
            return cls(flat, jnp.asarray(layout), int(layout[:, 1].max()))


class Stream:
    """Draws `n` values for each numbered column, from independent streams of one key."""

    def __init__(self, key: jax.Array, columns: int, n: int, tables: Packed) -> None:
        self._seeds, self._n, self._tables = _seeds(key, columns), n, tables
        self._no_parent = jax.device_put(np.zeros(n, np.int32))
        self.is_traced = isinstance(self._seeds, jax.core.Tracer)

    def codes(self, i: int, parents: Sequence[jax.Array]) -> jax.Array:
        """From table `i`. Its parents are padded, so that one kernel serves every table."""
        table, layout, depth = self._tables
        parents = self.padded(parents, layout.shape[1] - 2)
        search = _search_inside_jit if self.is_traced else _search_alone
        return search(self._seeds, i, table, layout, parents, self._n, depth)

    def padded(self, parents: Sequence[jax.Array], size: int) -> list[jax.Array]:
        return [*parents, *[self._no_parent] * (size - len(parents))]

    def seed(self, i: int) -> jax.Array:
        return self._seeds[i]

    def uniform(self, i: int) -> jax.Array:
        """Two uniform values for each row."""
        return _uniform(self._seeds, i, self._n)

    def noise(self, i: int) -> tuple[jax.Array, jax.Array]:
        """Standard normal values, and uniform ones."""
        return _noise(self._seeds, i, self._n)


@functools.partial(jax.jit, static_argnames="count")
def _seeds(key: jax.Array, count: int) -> jax.Array:
    return jax.random.bits(key, (count, _KEY_WORDS), jnp.uint32)


def _search(
    seeds: jax.Array,
    i: int,
    table: jax.Array,
    layout: jax.Array,
    parents: Sequence[jax.Array],
    n: int,
    depth: int,
) -> jax.Array:
    key = jax.random.wrap_key_data(seeds[i], impl=_GENERATOR)
    uniform = jax.random.bits(key, (n,), jnp.uint32) >> (32 - _BITS)
    start, own_depth, *strides = layout[i]
    row = start - 1 + sum(x * stride for x, stride in zip(parents, strides, strict=True))
    code = jnp.zeros(n, jnp.int32)
    for level in reversed(range(depth)):
        jump = jnp.where(level < own_depth, 1 << level, 0).astype(jnp.int32)
        cell = table.at[row + code + jump]
        threshold = cell.get(mode="promise_in_bounds", wrap_negative_indices=False)
        code += jnp.where(threshold <= uniform, jump, 0)
    return code


# XLA stops at 256-bit vectors unless asked, and only an outermost `jit` may ask.
_search_inside_jit = jax.jit(_search, static_argnames=("n", "depth"))
_search_alone = jax.jit(
    _search, static_argnames=("n", "depth"), compiler_options={"xla_cpu_prefer_vector_width": 512}
)


@functools.partial(jax.jit, static_argnames="n")
def _noise(seeds: jax.Array, i: int, n: int) -> tuple[jax.Array, jax.Array]:
    normal, uniform = jax.random.split(jax.random.wrap_key_data(seeds[i], impl=_GENERATOR))
    return jax.random.normal(normal, (n,)), jax.random.uniform(uniform, (n,))


@functools.partial(jax.jit, static_argnames="n")
def _uniform(seeds: jax.Array, i: int, n: int) -> jax.Array:
    return jax.random.uniform(jax.random.wrap_key_data(seeds[i], impl=_GENERATOR), (n, 2))
