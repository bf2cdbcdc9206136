"""How close synthetic rows are to real ones, between two baselines that give that a meaning."""

import itertools
from typing import NamedTuple

import jax
import numpy as np

from ihh_er.generative.sampling import sample
from ihh_er.network.arrays import Array, Rows, is_blank, length, take, without_blanks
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
    order = rng.permutation(length(rows))
    drawn = {name: np.asarray(x) for name, x in sample(jax.random.key(0), net, half).items()}
    first, second, synthetic = (
        {name: _codes(part[name], rows[name], node.size) for name, node in net.nodes.items()}
        for part in (take(rows, order[:half]), take(rows, order[half : 2 * half]), drawn)
    )
    shuffled = {name: codes.copy() for name, codes in second.items()}
    for name, codes in second.items():  # the same blanks throughout, so the sizes stay equal
        synthetic[name][is_blank(codes)] = BLANK
        shuffled[name][~is_blank(codes)] = rng.permutation(codes[~is_blank(codes)])

    def measure(size: int) -> list[Distance]:
        found = []
        for names in itertools.combinations(net.nodes, size):
            shape = [net.nodes[name].size or _BINS for name in names]
            parts = (without_blanks(part, names) for part in (first, second, synthetic, shuffled))
            tables = [count(list(part.values()), shape) for part in parts]
            if all(table.any() for table in tables):
                real, *others = (table / table.sum() for table in tables)
                found.append(Distance(names, *(np.abs(real - other).sum() / 2 for other in others)))
        return found

    return measure(1), measure(2)


def _codes(values: Array, real: Array, labels: int) -> Array:
    if labels:
        return values.astype(np.int16)
    # Each edge is midway between two real values, so that rounded data and draws compare fairly.
    known = np.sort(real[~is_blank(real)])
    below = known[np.arange(1, _BINS) * len(known) // _BINS]
    above = np.append(known, np.inf)[np.searchsorted(known, below, side="right")]
    codes = np.searchsorted((below + above) / 2, values)
    return np.where(is_blank(values), BLANK, codes).astype(np.int16)
