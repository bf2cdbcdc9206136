"""How close synthetic rows are to real ones, between two baselines that give that a meaning."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from ihh_er.base.arrays import BLANK, Array, Rows, has_blank, is_blank, length, take, without_blanks
from ihh_er.families.categorical import DEFAULT_PRIOR, Categorical, count
from ihh_er.generative.sample import sample
from ihh_er.network.network import Network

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
    halves = take(real, slice(half)), take(real, slice(half, None))
    sizes = {name: node.size or _BINS for name, node in net.nodes.items()}
    causes = {name: _cause_of_blanks(name, real, sizes) for name in real}

    def measure(size: int) -> Iterator[Distance]:
        for names in itertools.combinations(net.nodes, size):
            first, second = (list(without_blanks(part, names).values()) for part in halves)
            if not (len(first[0]) and len(second[0])):
                continue
            behind = {cause: sizes[cause] for name in names if (cause := causes[name])}
            kept = rng.random(half) < _chance_seen(names, behind, real, synthetic)
            shuffled = [second[0], *map(rng.permutation, second[1:])]
            shape = [sizes[name] for name in names]
            tables = [
                count(first, shape),
                count(second, shape),
                count([synthetic[name] for name in names], shape, kept),
                count(shuffled, shape),
            ]
            if all(table.any() for table in tables):
                base, *rest = (table / table.sum() for table in tables)
                yield Distance(names, *(np.abs(base - table).sum() / 2 for table in rest))

    return list(measure(1)), list(measure(2))


def _cause_of_blanks(name: str, real: Rows, sizes: Mapping[str, int]) -> str | None:
    """The column that best tells where this one is blank, if any does better than chance."""
    blank = is_blank(real[name])
    if not blank.any():
        return None
    best, cause = 0.0, None
    for other in real:
        if other == name:
            continue
        table = count([real[other] + 1, blank], [sizes[other] + 1, 2])[1:]
        apart, pooled = (
            Categorical.of(counts, DEFAULT_PRIOR).log_marginal_likelihood()
            for counts in (table, table.sum(0))
        )
        if apart - pooled > best:
            best, cause = apart - pooled, other
    return cause


def _chance_seen(
    names: Sequence[str], causes: Mapping[str, int], real: Rows, synthetic: Rows
) -> Array | float:
    """For each synthetic row, how often real rows like it in `causes` have all of `names`.

    Thinning by it makes like compare with like, as where only one hospital records a column.
    """
    seen = ~has_blank(real, names)
    if not causes:
        return float(seen.mean())
    groups, shape = [real[name] + 1 for name in causes], [k + 1 for k in causes.values()]
    rows = count(groups, shape)
    share = np.where(rows, count(groups, shape, seen) / np.maximum(rows, 1), seen.mean())
    chance = share[tuple(synthetic[name] + 1 for name in causes)]
    return chance * seen.mean() / (chance.mean() or 1)  # a cause may have blanks of its own


def _codes(values: Array, real: Array, labels: int) -> Array:
    if labels:
        return values.astype(np.int16)
    # Each edge is midway between two real values, so that rounded data and draws compare fairly.
    known = np.sort(real[~is_blank(real)])
    below = known[np.arange(1, _BINS) * len(known) // _BINS]
    above = np.append(known, np.inf)[np.searchsorted(known, below, side="right")]
    codes = np.searchsorted((below + above) / 2, values)
    return np.where(is_blank(values), BLANK, codes).astype(np.int16)
