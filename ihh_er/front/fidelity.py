"""How close synthetic rows are to real ones, between two baselines that give that a meaning."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from ihh_er.generative.sampling import sample
from ihh_er.network.arrays import Array, Rows, is_blank, length, take
from ihh_er.network.categorical import count
from ihh_er.network.network import Network
from ihh_er.structure.columns import BLANK

_MOST_ROWS = 50_000  # in each half
_BINS = 5


class Distance(NamedTuple):
    """Total variation distances from one half of the real rows, all at one sample size."""

    columns: tuple[str, ...]
    real: float  # to the other half: as close as chance allows
    synthetic: float
    independent: float  # to the other half with each column shuffled by itself


def distances(net: Network, rows: Rows) -> tuple[list[Distance], list[Distance]]:
    """By column and by pair of columns. A continuous column is cut at its real quintiles."""
    rng, half = np.random.default_rng(0), min(length(rows) // 2, _MOST_ROWS)
    picked = take(rows, rng.permutation(length(rows))[: 2 * half])
    drawn = jax.device_get(sample(jax.random.key(0), net, half))
    real, synthetic = (
        {name: _codes(part[name], rows[name], node.size) for name, node in net.nodes.items()}
        for part in (picked, drawn)
    )
    first, second = take(real, slice(half)), take(real, slice(half, None))
    shuffled = {n: np.resize(rng.permutation(x[~is_blank(x)]), half) for n, x in second.items()}

    def measure(size: int) -> Iterator[Distance]:
        for names in itertools.combinations(net.nodes, size):
            shape = [net.nodes[name].size or _BINS for name in names]
            one, other, *complete = (
                count([part[name] + 1 for name in names], [k + 1 for k in shape])
                for part in (first, second, synthetic, shuffled)
            )
            seen, known = _share_seen(one + other), (slice(1, None),) * size
            tables = [one[known], other[known], *(rng.binomial(t[known], seen) for t in complete)]
            if all(table.any() for table in tables):
                base, *rest = (table / table.sum() for table in tables)
                yield Distance(names, *(np.abs(base - table).sum() / 2 for table in rest))

    return list(measure(1)), list(measure(2))


def _share_seen(table: Array) -> Array:
    """For each cell, the chance that a real row there has no blank, which is in slot 0.

    Thinning the other rows by it makes like compare with like, even where one column is blank
    for one value of another.
    """
    share = np.ones(table.shape)
    for axis in range(table.ndim):
        rows = table.sum(axis, keepdims=True)
        share *= 1 - table.take([0], axis) / np.maximum(rows, 1)
    return share[(slice(1, None),) * table.ndim]


def _codes(values: Array, real: Array, labels: int) -> Array:
    if labels:
        return values.astype(np.int16)
    # Each edge is midway between two real values, so that rounded data and draws compare fairly.
    known = np.sort(real[~is_blank(real)])
    below = known[np.arange(1, _BINS) * len(known) // _BINS]
    above = np.append(known, np.inf)[np.searchsorted(known, below, side="right")]
    codes = np.searchsorted((below + above) / 2, values)
    return np.where(is_blank(values), BLANK, codes).astype(np.int16)
