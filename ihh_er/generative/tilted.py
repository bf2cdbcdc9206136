"""The compiled step that draws from a regression too large to tabulate.

Its parameters are data to the kernel, padded to a few common shapes, so that one compilation serves
many columns.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.families.regression import Regression
from ihh_er.fitting.binning import MOST_STATES

_WORD = 32  # rules in one bit mask
_BLOCK = 1 << 17  # logits at once
_IMPOSSIBLE = -1e30


class Tilted(NamedTuple):
    """One regression. Its parents' states are numbered end to end, after one that does nothing."""

    starts: Array  # (parents,): the number of each parent's first state
    points: Array  # (all states,): what each adds to the index
    cuts: Array  # the index's, as many as a number can have
    index_start: Array  # the number of the index's first state, or 0 if there is none
    effects: Array  # (all states, p)
    allowed: Array  # (all states, words): a bit for each rule that allows the state
    rule_weights: Array  # (words * 32, p)
    phi: Array  # (p, runs * states in a run)
    intercepts: Array  # (runs, states in a run)
    last: Array  # the child's last state


def pack(regressions: Mapping[int, Regression]) -> dict[int, Tilted]:
    """Those whose children have about as many states get the same shapes."""
    packed, sides = {}, {i: _side(len(own.intercepts)) for i, own in regressions.items()}
    for side in set(sides.values()):
        alike = {i: _unpadded(regressions[i]) for i in sides if sides[i] == side}
        parents, states, words, p = np.max(
            [(len(x.starts), *x.allowed.shape, len(x.phi)) for x in alike.values()], axis=0
        )
        states, p = -(-states // 1024) * 1024, -(-p // 8) * 8
        for i, own in alike.items():
            packed[i] = Tilted(
                _padded(own.starts, parents).astype(np.int32),
                _padded(own.points, states).astype(np.int32),
                _padded(own.cuts, MOST_STATES, fill=2**31 - 1).astype(np.int32),
                own.index_start,
                _padded(own.effects, states, p),
                _padded(own.allowed, states, words),
                _padded(own.rule_weights, words * _WORD, p),
                _padded(own.phi, p, side**2),
                _padded(own.intercepts, side**2, fill=_IMPOSSIBLE).reshape(side, side),
                own.last,
            )
    with jax.ensure_compile_time_eval():  # the result is cached, so no trace may own it
        return jax.tree.map(jnp.asarray, packed)


def _side(states: int) -> int:
    return 4 if states <= 16 else max(math.ceil(math.sqrt(states)), 11)


def _unpadded(regression: Regression) -> Tilted:
    design, weights = regression.design, regression.weights
    rules = -(-len(design.rules) // _WORD) * _WORD
    masks = np.vstack([np.ones((1, len(design.rules)), bool), *design.allowed])
    bits = np.packbits(_padded(masks, len(masks), rules), axis=1, bitorder="little")
    starts, index = np.cumsum([1, *(len(own.counts) for own in design.parents)]), design.index
    return Tilted(
        starts[:-1],
        np.append(0, index.points if index else []),
        index.cuts if index else np.zeros(0, np.int32),
        np.array(starts[-1] if index else 0, np.int32),
        np.vstack([np.zeros(weights.shape[1]), *design.effects(weights)]),
        np.ascontiguousarray(bits).view("<u4"),
        weights[design.starts[-1] :],
        regression.child.as_child.T,
        regression.intercepts,
        np.array(len(regression.intercepts) - 1, np.int32),
    )


def _padded(array: Array, *shape: int, fill: float = 0) -> Array:
    widths = [(0, size - own) for size, own in zip(shape, array.shape, strict=True)]
    return np.pad(array, widths, constant_values=fill)


@jax.jit
def draw(tilted: Tilted, parents: Sequence[jax.Array], uniform: jax.Array) -> jax.Array:
    """A state for each row. `parents` is padded with zeros to the length of `starts`."""
    times = functools.partial(jnp.matmul, precision="highest")

    def passed(mass: jax.Array, level: jax.Array) -> jax.Array:
        """The first position at which the cumulative mass is above `level` times the whole."""
        cumulative = times(mass, jnp.triu(jnp.ones((len(mass), len(mass)), mass.dtype)))
        return jnp.sum(cumulative[:-1] <= level * cumulative[-1], dtype=jnp.int32)

    def one_row(row: tuple[Sequence[jax.Array], jax.Array]) -> jax.Array:
        numbers = [state + tilted.starts[i] for i, state in enumerate(row[0])]
        total = sum(jnp.take(tilted.points, x, mode="clip") for x in numbers)
        numbers.append(tilted.index_start + jnp.sum(tilted.cuts <= total, dtype=jnp.int32))
        tilt = sum(jnp.take(tilted.effects, x, 0, mode="clip") for x in numbers)
        if tilted.allowed.shape[1]:
            masks = (jnp.take(tilted.allowed, x, 0, mode="clip") for x in numbers)
            bits = functools.reduce(jnp.bitwise_and, masks)[:, None] >> jnp.arange(
                _WORD, dtype=jnp.uint32
            )
            tilt += times((bits & 1).ravel().astype(tilted.phi.dtype), tilted.rule_weights)
        logits = times(tilt, tilted.phi).reshape(tilted.intercepts.shape) + tilted.intercepts
        mass = jnp.exp(logits - logits.max())
        run = passed(mass.sum(1), row[1][0])  # two short searches are quicker than one long one
        return jnp.minimum(run * mass.shape[1] + passed(mass[run], row[1][1]), tilted.last)

    n = len(uniform)
    size = max(min(_BLOCK // tilted.intercepts.size, n), 1)
    rows = jax.tree.map(
        lambda x: jnp.pad(x, [(0, -n % size)] + [(0, 0)] * (x.ndim - 1)), (parents, uniform)
    )
    return jax.lax.map(one_row, rows, batch_size=size)[:n]
