"""How close synthetic rows are to real ones, between two baselines that give that a meaning."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from ihh_er.base.arrays import BLANK, Array, Rows, is_blank, length, take, without_blanks
from ihh_er.base.cases import count
from ihh_er.generative.sample import sample
from ihh_er.network.network import Network
from ihh_er.schema.column import Column
from ihh_er.tables.encode import checked_rows

_MOST_ROWS = 50_000  # in each half
_FEW_BLANKS = 0.05
_BINS, _MOST_LABELS = 5, 50


class Distance(NamedTuple):
    """Total variation distances from one half of the real rows, all at one sample size."""

    columns: tuple[str, ...]
    real: float  # to the other half: as close as chance allows
    synthetic: float
    independent: float  # to the other half with each column shuffled by itself

    @property
    def is_bad(self) -> bool:
        """Whether synthetic rows are clearly off, and more like shuffled rows than real ones."""
        return self.synthetic > max(1.3 * self.real + 0.005, (self.real + self.independent) / 2)


def synthetic_rows(net: Network, real: Rows) -> Rows:
    """As codes and values, from the sampler that users get."""
    return checked_rows(net, sample(jax.random.key(0), net, min(length(real), _MOST_ROWS)))


def distances(net: Network, rows: Rows, drawn: Rows) -> tuple[list[Distance], list[Distance]]:
    """By column and by pair of columns.

    Numbers are cut at their real quintiles, and rare labels are pooled. A blank is one more value
    where it is a state. A column with many filled blanks is left out: its synthetic values stand
    for all rows, and its real ones only for those that record it.
    """
    rng, half = np.random.default_rng(0), min(length(rows) // 2, _MOST_ROWS)
    picked = take(rows, rng.permutation(length(rows))[: 2 * half])
    real, synthetic = (
        {name: coarse(column, part[name], rows[name]) for name, column in net.columns.items()}
        for part in (picked, drawn)
    )
    halves = take(real, slice(half)), take(real, slice(half, None))
    sizes = {name: int(np.append(real[name], synthetic[name]).max(initial=0)) + 1 for name in real}

    def measure(size: int) -> Iterator[Distance]:
        for names in itertools.combinations(comparable(net, rows), size):
            first, second = (list(without_blanks(part, names).values()) for part in halves)
            if len(first[0]) and len(second[0]):
                shuffled = [second[0], *map(rng.permutation, second[1:])]
                parts = (
                    first,
                    second,
                    [synthetic[name][: len(second[0])] for name in names],
                    shuffled,
                )
                base, *rest = (count(x, [sizes[n] for n in names]) / len(x[0]) for x in parts)
                yield Distance(names, *(np.abs(base - table).sum() / 2 for table in rest))

    return list(measure(1)), list(measure(2))


def comparable(net: Network, rows: Rows) -> list[str]:
    return [
        n
        for n, c in net.columns.items()
        if c.has_blank_state or is_blank(rows[n]).mean() <= _FEW_BLANKS
    ]


def coarse(column: Column, values: Array, real: Array, bins: int = _BINS) -> Array:
    """Each value's bin or label among the `real` values, from 1 up. A blank state is 0."""
    known = np.sort(real[~is_blank(real)])
    if column.is_categorical:
        commonest = np.argsort(-np.bincount(known, minlength=len(column.labels)), kind="stable")
        cells = np.minimum(commonest.argsort(), _MOST_LABELS).take(values, mode="clip")
    else:  # each edge is midway between two real values, so that rounding cannot cross it
        below = known[np.arange(1, bins) * len(known) // bins]
        above = np.append(known, np.inf)[np.searchsorted(known, below, side="right")]
        cells = np.searchsorted((below + above) / 2, values)
    cells = np.where(is_blank(values), 0, cells + 1)
    return np.where(is_blank(column.to_states(values)), BLANK, cells).astype(np.int16)
