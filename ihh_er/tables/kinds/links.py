"""How one column's values go with the other columns', in the survey's sample of rows.

Rows that share a value are paired. Another column is *fixed* by it if those pairs almost never
differ there, and *free* of it if they differ nearly as often as any two rows do.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ihh_er.base.arrays import Array
from ihh_er.tables.kinds.profile import Profile

_MOST_PAIRS, _PAIRS_PER_VALUE = 2_000, 5  # so that one common value does not speak for the rest
_ENOUGH = 8  # pairs that would differ by chance; the chance that none does is then 0.0003
_FIXED, _FREE = 0.05, 0.5  # of those pairs; the first leaves room for typing errors
_CLOSE = 0.03  # of the rows, between a typical pair; two rows at random have 0.29 between them


class Link(NamedTuple):
    """The other columns, by how they go with one column.

    Attributes:
        fixed, free: As above.
        traits: The fixed ones that the next value says nothing of, as the next patient's number
            says nothing of sex. An age group is no trait of an age.
        close: Those in whose order the rows with one value lie close together.
    """

    fixed: frozenset[str] = frozenset()
    free: frozenset[str] = frozenset()
    traits: frozenset[str] = frozenset()
    close: frozenset[str] = frozenset()


class Links:
    """Works out the `Link` of any column that it is asked for."""

    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        self._profiles, self._names = profiles, list(profiles)
        self._known: dict[str, Link] = {}

    def __getitem__(self, name: str) -> Link:
        if name not in self._known:
            self._known[name] = self._link(name) if len(self._names) > 1 else Link()
        return self._known[name]

    @cached_property
    def _ranks(self) -> Array:
        """Shape (columns, rows), with the rows shuffled. See `_ranks_of`."""
        ranks = np.array([_ranks_of(profile) for profile in self._profiles.values()], np.float32)
        return ranks[:, np.random.default_rng(0).permutation(ranks.shape[1])]

    @cached_property
    def _by_chance(self) -> tuple[Array, Array]:
        """For each column, how often two of its rows differ, and their mean distance."""
        distances = [np.abs(np.diff(ranks[~np.isnan(ranks)])) for ranks in self._ranks]
        pairs = np.maximum(list(map(len, distances)), 1)
        return list(map(np.count_nonzero, distances)) / pairs, list(map(np.sum, distances)) / pairs

    def _link(self, name: str) -> Link:
        alike, adjacent = (
            np.abs(self._ranks[:, rows] - self._ranks[:, partners])
            for rows, partners in _pairs(self._ranks[self._names.index(name)])
        )
        chance_of_differing, usual_distance = self._by_chance
        expected = np.isfinite(alike).sum(1) * chance_of_differing
        differing, is_tested = (alike > 0).sum(1), expected >= _ENOUGH
        is_fixed = is_tested & (differing <= _FIXED * expected)
        is_erratic = np.nansum(adjacent, 1) > _FREE * usual_distance * np.isfinite(adjacent).sum(1)

        def others(is_chosen: Array) -> frozenset[str]:
            return frozenset(self._names[i] for i in np.flatnonzero(is_chosen)) - {name}

        return Link(
            fixed=others(is_fixed),
            free=others(is_tested & (differing > _FREE * expected)),
            traits=others(is_fixed & is_erratic),
            close=others(is_tested & ((alike < _CLOSE).sum(1) > (alike >= _CLOSE).sum(1))),
        )


def _ranks_of(profile: Profile) -> Array:
    """For each sampled row, the share of rows below the middle of its value's, or NaN if blank."""
    if profile.holds_dates:
        order = np.argsort(profile.instants)
    elif profile.holds_numbers:
        order = np.argsort(profile.numbers)
    else:
        order = pc.sort_indices(profile.texts).to_numpy()
    counts = np.bincount(profile.sample[profile.sample >= 0], minlength=len(order))[order]
    shares = np.empty(len(order))
    shares[order] = (counts.cumsum() - counts / 2) / max(counts.sum(), 1)
    return profile.sampled(shares)


def _pairs(ranks: Array) -> list[tuple[Array, Array]]:
    """Pairs of rows with the same value, and pairs with one value and the next."""
    rows = np.argsort(ranks, kind="stable")[: np.isfinite(ranks).sum()]
    ordered = ranks[rows]
    place_in_value = (np.arange(len(rows)) - np.searchsorted(ordered, ordered))[1:]
    pairs = []
    for is_used in (
        (place_in_value > 0) & (place_in_value <= _PAIRS_PER_VALUE),
        place_in_value == 0,
    ):
        used = np.flatnonzero(is_used)
        used = used[:: len(used) // _MOST_PAIRS + 1]
        pairs.append((rows[used], rows[used + 1]))
    return pairs
