"""The compiled steps that draw from and score a regression too large to tabulate.

Its parameters are data to the kernels, padded to a few common shapes, so that one compilation
serves many columns.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.families.regression import Regression
from ihh_er.generative.kernels import kernel, lookup
from ihh_er.schema.binning import MOST_STATES

T = TypeVar("T")

_WORD = 32  # rules in one bit mask
_BITS_OF_BYTE = (np.arange(256)[:, None] >> np.arange(8)) & 1
_ROWS_ON_CPU, _LOGITS = 512, 1 << 25  # at once
_IMPOSSIBLE = -1e30

_times = functools.partial(jnp.matmul, precision="highest")


class Tilted(NamedTuple):
    """One regression. Its parents' states are numbered end to end, after one that does nothing."""

    starts: Array  # (parents,): the number of each parent's first state
    points: Array  # (all states,): what each adds to the index
    cuts: Array  # the index's, as many as a number can have
    index_start: Array  # the number of the index's first state, or 0 if there is none
    effects: Array  # (all states, p)
    allowed: Array  # (words, all states): a bit for each rule that allows the state
    rule_effects: Array  # (words, 4, 256, p): the sum for each value of each byte of a word
    phi: Array  # (p, runs * states in a run)
    intercepts: Array  # (runs, states in a run)
    last: Array  # the child's last state

    def padded(self, parents: list[jax.Array]) -> list[jax.Array]:
        """The parents' states as the kernels take them. Those that are added have no effect."""
        return parents + parents[:1] * (len(self.starts) - len(parents))


def pack(regressions: Mapping[T, Regression]) -> dict[T, Tilted]:
    """Those whose children have about as many states get the same shapes."""
    packed, shapes = {}, {i: _runs(len(own.intercepts)) for i, own in regressions.items()}
    for runs, length in set(shapes.values()):
        alike = {i: _unpadded(regressions[i]) for i in shapes if shapes[i] == (runs, length)}
        parents, words, states, p = np.max(
            [(len(x.starts), *x.allowed.shape, len(x.phi)) for x in alike.values()], axis=0
        )
        cuts = MOST_STATES * any(len(own.cuts) for own in alike.values())
        states, p = -(-states // 1024) * 1024, -(-p // 8) * 8
        for i, own in alike.items():
            packed[i] = Tilted(
                _padded(own.starts, parents).astype(np.int32),
                _padded(own.points, states).astype(np.int32),
                _padded(own.cuts, cuts, fill=2**31 - 1).astype(np.int32),
                own.index_start,
                _padded(own.effects, states, p),
                _padded(own.allowed, words, states),
                _padded(own.rule_effects, words, 4, 256, p),
                _padded(own.phi, p, runs * length),
                _padded(own.intercepts, runs * length, fill=_IMPOSSIBLE).reshape(runs, length),
                own.last,
            )
    with jax.ensure_compile_time_eval():  # the result is cached, so no trace may own it
        return jax.tree.map(jnp.asarray, packed)


def _runs(states: int) -> tuple[int, int]:
    """How many runs the child's states are cut into, and their length."""
    if states <= 16:
        return 4, 4
    side = math.ceil(math.sqrt(states))
    return (13, 8) if states <= 104 else (side, side)


def _unpadded(regression: Regression) -> Tilted:
    design, weights = regression.design, regression.weights
    p = weights.shape[1]
    rules = -(-len(design.rules) // _WORD) * _WORD
    masks = np.vstack([np.ones((1, len(design.rules)), bool), *design.allowed])
    bits = np.packbits(_padded(masks, len(masks), rules), axis=1, bitorder="little")
    starts, index = np.cumsum([1, *(len(own.counts) for own in design.parents)]), design.index
    return Tilted(
        starts[:-1],
        np.append(0, index.points if index else []),
        index.cuts if index else np.zeros(0, np.int32),
        np.array(starts[-1] if index else 0, np.int32),
        np.vstack([np.zeros(p), *design.effects(weights)]),
        np.ascontiguousarray(bits).view("<i4").T,
        _BITS_OF_BYTE @ _padded(weights[design.starts[-1] :], rules, p).reshape(-1, 4, 8, p),
        regression.child.as_child.T,
        regression.intercepts,
        np.array(len(regression.intercepts) - 1, np.int32),
    )


def _padded(array: Array, *shape: int, fill: float = 0) -> Array:
    widths = [(0, size - own) for size, own in zip(shape, array.shape, strict=True)]
    return np.pad(array, widths, constant_values=fill)


@kernel()
def draw(tilted: Tilted, parents: Sequence[jax.Array], uniform: jax.Array) -> jax.Array:
    """A state for each row.

    One uniform value picks a run of states, and the other a state in it. Two short searches are
    quicker than one long one.
    """
    runs, length = tilted.intercepts.shape

    def passed(masses: jax.Array, width: int, level: jax.Array) -> jax.Array:
        """The first group of `width` states by which the mass is above `level` times the whole."""
        groups = jnp.arange(len(masses)) // width
        is_below = groups <= jnp.arange(len(masses) // width)[:, None]
        cumulative = _times(is_below.astype(masses.dtype), masses)
        return _count([own <= level * cumulative[-1] for own in cumulative[:-1]])

    def block(parents: Sequence[jax.Array], uniform: jax.Array) -> jax.Array:
        logits = _logits(tilted, parents)
        masses = jnp.exp(logits - logits.max(0))
        first = length * passed(masses, length, uniform[:, 0])
        run = _at(masses, first + jnp.arange(length)[:, None])
        return jnp.minimum(first + passed(run, 1, uniform[:, 1]), tilted.last)

    return _in_blocks(block, (parents, uniform), runs * length, jnp.int32)


@kernel()
def log_prob(tilted: Tilted, parents: Sequence[jax.Array], child: jax.Array) -> jax.Array:
    """Of each row's state."""

    def block(parents: Sequence[jax.Array], child: jax.Array) -> jax.Array:
        logits = _logits(tilted, parents)
        return _at(logits, child) - jax.nn.logsumexp(logits, 0)

    return _in_blocks(block, (parents, child), tilted.intercepts.size, tilted.phi.dtype)


def _logits(tilted: Tilted, parents: Sequence[jax.Array]) -> jax.Array:
    """Shape (padded states, rows), so that a sum over states runs along whole vectors."""
    starts = tilted.starts[:, None]
    numbers = jnp.where(starts > 0, jnp.stack(parents) + starts, 0)

    def of_index() -> jax.Array:
        total = lookup(tilted.points, numbers).sum(0)
        return jnp.sum(tilted.cuts[:, None] <= total, 0, jnp.int32) + tilted.index_start

    def of_rules(allowed: jax.Array, by_byte: jax.Array) -> list[jax.Array]:
        word = jnp.bitwise_and.reduce(lookup(allowed, numbers), axis=0) & lookup(allowed, index)
        return [lookup(table, (word >> 8 * i) & 255) for i, table in enumerate(by_byte)]

    index = jnp.zeros_like(numbers[0])
    if len(tilted.cuts):
        index = jax.lax.cond(tilted.index_start > 0, of_index, lambda: jnp.zeros_like(numbers[0]))
    terms = [lookup(tilted.effects, x) for x in (*numbers, index)]
    for allowed, by_byte in zip(tilted.allowed, tilted.rule_effects, strict=True):
        terms += of_rules(allowed, by_byte)
    tilt = functools.reduce(jnp.add, terms)
    return _times(tilted.phi.T, tilt.T) + tilted.intercepts.reshape(-1, 1)


def _count(masks: Sequence[jax.Array]) -> jax.Array:
    return functools.reduce(jnp.add, (mask.astype(jnp.int32) for mask in masks))


def _at(by_state: jax.Array, states: jax.Array) -> jax.Array:
    """From shape (states, rows), each row's entries at `states`."""
    n = by_state.shape[1]
    return lookup(by_state.ravel(), states * n + jnp.arange(n))


def _in_blocks(block: Callable[..., jax.Array], rows: Any, states: int, dtype: Any) -> jax.Array:
    """`block` on a run of rows at a time. The last run may overlap the one before."""
    n = len(rows[-1])
    size = min(_ROWS_ON_CPU if jax.default_backend() == "cpu" else _LOGITS // states, n)

    def step(i: int, result: jax.Array) -> jax.Array:
        part = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, i * size, size), rows)
        return jax.lax.dynamic_update_slice_in_dim(result, block(*part).astype(dtype), i * size, 0)

    result = jnp.zeros(n, dtype)
    return jax.lax.fori_loop(0, -(-n // size), step, result) if n else result
