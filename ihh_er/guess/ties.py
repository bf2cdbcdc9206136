"""What the other columns say of one: whether people share its values, and whether it is a key.

Rows that share a value are paired. Another column is *fixed* by it if those pairs almost never
differ there, and *free* of it if they differ nearly as often as any two rows do.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ihh_er.base.arrays import Array
from ihh_er.guess import shapes
from ihh_er.guess.profile import Profile
from ihh_er.schema.column import FEW

_MOST_PAIRS, _PAIRS_PER_VALUE = 2_000, 5  # so that one common value does not speak for the rest
_ENOUGH = 8  # pairs that would differ by chance; the chance that none does is then 0.0003
_FIXED, _FREE = 0.05, 0.5  # of those pairs; the first leaves room for typing errors
_CLOSE = 0.03  # of the rows, between a typical pair; two rows at random have 0.29 between them


class Agreement(NamedTuple):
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


class Agreements(dict[str, Agreement]):
    """Works out the `Agreement` of any column that it is asked for."""

    def __init__(self, profiles: Mapping[str, Profile]) -> None:
        self._profiles, self._names = profiles, list(profiles)

    def __missing__(self, name: str) -> Agreement:
        return self.setdefault(name, self._agreement(name) if len(self._names) > 1 else Agreement())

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

    def _agreement(self, name: str) -> Agreement:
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

        return Agreement(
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
    is_alike, pairs = (place_in_value > 0) & (place_in_value <= _PAIRS_PER_VALUE), []
    for is_used in (is_alike, place_in_value == 0):
        used = np.flatnonzero(is_used)
        used = used[:: len(used) // _MOST_PAIRS + 1]
        pairs.append((rows[used], rows[used + 1]))
    return pairs


@dataclass(frozen=True)
class Ties:
    """The ties of the column `name`. With no `earlier` verdicts, every answer is no.

    Attributes:
        earlier: What each column was taken to be in the round before.
        people: The columns that the spec or their headings say name a person.
        keys: The columns that were found to be identifiers in some other way.
    """

    name: str
    profiles: Mapping[str, Profile]
    agreements: Agreements
    earlier: Mapping[str, str]
    people: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()

    @property
    def is_shared(self) -> bool:
        """Whether the rows with one value are of different people, or of different sexes.

        For words that are no names, any column that halves the rows may be the sex, in any script.
        """
        witnesses, profile = self._sexes | self.people, self.profiles[self.name]
        if not witnesses and shapes.are_words(profile) and not shapes.are_full_names(profile):
            labels = (self.profiles[name] for name in self._taken_as("categorical"))
            halves = (x for x in labels if x.distinct == 2 and 3 * min(x.counts) > x.rows)
            witnesses = {x.heading for x in halves}
        return bool(witnesses & self._agreement.free) and not witnesses & self._agreement.fixed

    @property
    def nests_in_a_person(self) -> bool:
        """Whether each value belongs to one person, as a stay's number does."""
        return bool(self.people & self._agreement.fixed)

    @property
    def nests_in_a_key(self) -> bool:
        return bool(self.keys & self._agreement.fixed) and not self.is_shared

    @property
    def acts_as_a_key(self) -> bool:
        """Whether each value has its own sex, age or birth date, or its own day or spell of time.

        Where it has many values, any short list of labels will do in place of the sex.
        """
        traits = self._sexes | self._taken_as("continuous", "date", "timestamp")
        if self.profiles[self.name].distinct > FEW:
            traits |= self._taken_as("categorical") - self._long_lists
        is_a_spell = self._taken_as("timestamp") & self._agreement.close
        if not self.profiles[self.name].holds_numbers:  # a count of days would fix the date too
            is_a_spell |= self._taken_as("date") & self._agreement.fixed
        looks_like_one = (traits & self._agreement.traits or is_a_spell) and not self.is_shared
        return bool(looks_like_one) or self.nests_in_a_person or self.nests_in_a_key

    @property
    def varies_within_a_person(self) -> bool:
        return any(self.name in self.agreements[person].free for person in self.people)

    @property
    def describes_a_code(self) -> bool:
        """Whether a column of codes that is kept fixes this one, which then tells no more."""
        codes = (name for name in self._long_lists if self.name in self.agreements[name].fixed)
        return any(shapes.are_made_up(self.profiles[code]) for code in codes)

    @property
    def has_a_description(self) -> bool:
        """Whether it fixes a column of words that is kept, and that has half as many values."""
        least = self.profiles[self.name].distinct / 2
        fixed = (self.profiles[name] for name in self._long_lists & self._agreement.fixed)
        return any(profile.distinct >= least and shapes.are_words(profile) for profile in fixed)

    @property
    def neighbours(self) -> list[Profile]:
        """The columns on each side."""
        names = list(self.profiles)
        position = names.index(self.name)
        return [self.profiles[name] for i, name in enumerate(names) if abs(i - position) == 1]

    @property
    def _agreement(self) -> Agreement:
        return self.agreements[self.name] if self.earlier else Agreement()

    def _taken_as(self, *kinds: str) -> set[str]:
        return {name for name, kind in self.earlier.items() if kind in kinds}

    @property
    def _sexes(self) -> set[str]:
        labels = {name: self.profiles[name] for name in self._taken_as("categorical")}
        return {name for name, x in labels.items() if shapes.are_sexes(x.examples, x.heading)}

    @property
    def _long_lists(self) -> set[str]:
        return {n for n in self._taken_as("categorical") if self.profiles[n].distinct > FEW}
