"""Compiled steps on tables. The tables are data to them, so one compilation serves them all."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from ihh_er.base.arrays import Array

T = TypeVar("T")

_GENERATOR, _KEY_WORDS = "philox4x32", 2  # on a CPU it is quicker than JAX's default
# SplitMix64's step and its two multipliers.
_GAMMA, *_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)
_BITS = 31  # so that a cumulative probability of exactly 1 still fits in a uint32
# Of so few states, every threshold is compared. In a binary search one lookup waits for another,
# and without AVX-512 the whole loop is then left unvectorized, which takes four times as long.
_FEW_STATES = 4
_MANY_ROWS = 50_000  # with which a kernel for each small number of states repays its compiling


def kernel(
    *static: str, donated: tuple[str, ...] = ()
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`jit`, with the widest vectors. XLA stops at 256 bits unless an outermost `jit` asks."""

    def compiled(function: Callable[..., T]) -> Callable[..., T]:
        options = {"xla_cpu_prefer_vector_width": 512}
        alone = jax.jit(
            function, static_argnames=static, donate_argnames=donated, compiler_options=options
        )
        inside = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def either(*arguments: Any) -> T:
            is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(arguments))
            return (inside if is_traced else alone)(*arguments)

        return either

    return compiled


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

    cells: jax.Array
    starts: jax.Array
    shapes: jax.Array  # (tables, most axes): each table's, after leading 1s
    strides: jax.Array  # likewise, with 0 for those

    @classmethod
    def of(cls, tables: Mapping[int, Array]) -> "Packed":
        axes = max((table.ndim for table in tables.values()), default=1)
        starts = np.zeros(max(tables, default=0) + 1, np.int32)
        shapes, end = np.ones((len(starts), axes), np.int32), 0
        for i, table in tables.items():
            starts[i], shapes[i, axes - table.ndim :], end = end, table.shape, end + table.size
        strides = np.ones_like(shapes)
        strides[:, :-1] = shapes[:, :0:-1].cumprod(1)[:, ::-1]
        strides[shapes == 1] = 0
        cells = np.concatenate([*tables.values(), np.zeros(1, np.uint32)], axis=None)
        with jax.ensure_compile_time_eval():  # the result is cached, so no trace may own it
            return cls(*map(jnp.asarray, (cells, starts, shapes, strides)))

    def position(self, i: int, states: Sequence[ArrayLike]) -> jax.Array:
        """In `cells`, for table `i`. The states of its leading 1s are unused, and can be any."""
        pairs = zip(self.strides[i], states, strict=True)
        return sum((stride * state for stride, state in pairs), self.starts[i])


def lookup(table: ArrayLike, which: jax.Array) -> jax.Array:
    """Indexing of the kind that XLA compiles best."""
    return jnp.asarray(table).at[which].get(mode="clip", wrap_negative_indices=False)


class Stream:
    """Draws `n` values for each numbered column, from independent streams of one key."""

    def __init__(self, key: jax.Array, columns: int, n: int, tables: Packed) -> None:
        self._seeds, self.n, self._tables = _seeds(key, columns), n, tables
        self.is_traced = isinstance(self._seeds, jax.core.Tracer)

    @functools.cached_property
    def _no_parent(self) -> jax.Array:
        return jax.device_put(np.zeros(self.n, np.int32))

    def by_search(self, i: int, parents: Sequence[jax.Array], states: int, most: int) -> jax.Array:
        """Draws from the `thresholds` numbered `i`, which has `states`. None has over `most`."""
        is_own = states <= _FEW_STATES and self.n >= _MANY_ROWS
        unused = self._tables.shapes.shape[1] - 1 - len(parents)  # so that one kernel serves all
        padded = [*[parents[0] if parents else self._no_parent] * unused, *parents]
        return _search(self._seeds, i, self._tables, padded, self.n, states if is_own else most)

    def seed(self, i: int) -> jax.Array:
        return self._seeds[i]

    def uniform(self, i: int) -> jax.Array:
        return _uniform(self._seeds, i, self.n)

    def noise(self, i: int) -> tuple[jax.Array, jax.Array]:
        """Standard normal values, and uniform ones."""
        return _noise(self._seeds, i, self.n)


@functools.partial(jax.jit, static_argnames="count")
def _seeds(key: jax.Array, count: int) -> jax.Array:
    return jax.random.bits(key, (count, _KEY_WORDS), jnp.uint32)


@functools.partial(jax.jit, static_argnames="n")
def _bits(seed: jax.Array, n: int) -> jax.Array:
    """Philox would take a third of a large draw's time, so that has SplitMix64 (Steele 2014)."""
    if n < _MANY_ROWS:
        return jax.random.bits(jax.random.wrap_key_data(seed, impl=_GENERATOR), (n,), jnp.uint32)
    with jax.enable_x64(True):
        high, low = seed.astype(jnp.uint64)
        z = (high << 32 | low) + _GAMMA * jnp.arange(n, dtype=jnp.uint64)
        z = (z ^ z >> 30) * _MIXERS[0]
        z = (z ^ z >> 27) * _MIXERS[1]
        return ((z ^ z >> 31) >> 32).astype(jnp.uint32)


@kernel("n", "most")
def _search(
    seeds: jax.Array, i: int, tables: Packed, parents: Sequence[jax.Array], n: int, most: int
) -> jax.Array:
    uniform, row = _bits(seeds[i], n) >> (32 - _BITS), tables.position(i, [*parents, 0]) - 1
    code = jnp.zeros(n, jnp.int32)
    if most <= _FEW_STATES:
        for j in range(1, most):
            code += (lookup(tables.cells, row + j) <= uniform) & (j <= tables.shapes[i, -1])
        return code
    for level in reversed(range((most - 1).bit_length())):
        jump = jnp.where(1 << level <= tables.shapes[i, -1], 1 << level, 0).astype(jnp.int32)
        code += jnp.where(lookup(tables.cells, row + code + jump) <= uniform, jump, 0)
    return code


@kernel("n")
def _noise(seeds: jax.Array, i: int, n: int) -> tuple[jax.Array, jax.Array]:
    normal, uniform = jax.random.split(jax.random.wrap_key_data(seeds[i], impl=_GENERATOR))
    return jax.random.normal(normal, (n,)), jax.random.uniform(uniform, (n,))


@kernel("n")
def _uniform(seeds: jax.Array, i: int, n: int) -> jax.Array:
    return jax.random.uniform(jax.random.wrap_key_data(seeds[i], impl=_GENERATOR), (n,))
