"""What the other columns say of one: whether people share its values, and whether it is a key."""

from collections.abc import Mapping
from dataclasses import dataclass

from ihh_er.tables.kinds import shapes
from ihh_er.tables.kinds.links import Link, Links
from ihh_er.tables.kinds.profile import FEW, Profile, Verdict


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
    links: Links
    earlier: Mapping[str, Verdict]
    people: frozenset[str] = frozenset()
    keys: frozenset[str] = frozenset()

    @property
    def is_shared(self) -> bool:
        """Whether the rows with one value are of different people, or of different sexes."""
        witnesses = self._sexes | self.people
        return bool(witnesses & self._link.free) and not witnesses & self._link.fixed

    @property
    def nests_in_a_person(self) -> bool:
        """Whether each value belongs to one person, as a stay's number does."""
        return bool(self.people & self._link.fixed)

    @property
    def nests_in_a_key(self) -> bool:
        return bool(self.keys & self._link.fixed) and not self.is_shared

    @property
    def acts_as_a_key(self) -> bool:
        """Whether each value has its own sex, age or birth date, or its own short spell of time.

        Where it has many values, any short list of labels will do in place of the sex.
        """
        traits = self._sexes | self._taken_as("continuous", "date", "timestamp")
        if self.profiles[self.name].distinct > FEW:
            traits |= self._taken_as("categorical") - self._long_lists
        is_a_spell = self._taken_as("timestamp") & self._link.close
        looks_like_one = (traits & self._link.traits or is_a_spell) and not self.is_shared
        return bool(looks_like_one) or self.nests_in_a_person or self.nests_in_a_key

    @property
    def varies_within_a_person(self) -> bool:
        return any(self.name in self.links[person].free for person in self.people)

    @property
    def describes_a_code(self) -> bool:
        """Whether a column of codes that is kept fixes this one, which then tells no more."""
        codes = (name for name in self._long_lists if self.name in self.links[name].fixed)
        return any(shapes.are_made_up(self.profiles[code]) for code in codes)

    @property
    def has_a_description(self) -> bool:
        """Whether it fixes a column of words that is kept, and that has half as many values."""
        least = self.profiles[self.name].distinct / 2
        fixed = (self.profiles[name] for name in self._long_lists & self._link.fixed)
        return any(profile.distinct >= least and shapes.are_words(profile) for profile in fixed)

    @property
    def neighbours(self) -> list[Profile]:
        """The columns on each side."""
        names = list(self.profiles)
        position = names.index(self.name)
        return [self.profiles[name] for i, name in enumerate(names) if abs(i - position) == 1]

    @property
    def _link(self) -> Link:
        return self.links[self.name] if self.earlier else Link()

    def _taken_as(self, *kinds: Verdict) -> set[str]:
        return {name for name, kind in self.earlier.items() if kind in kinds}

    @property
    def _sexes(self) -> set[str]:
        return {n for n in self._taken_as("categorical") if shapes.are_sexes(self.profiles[n])}

    @property
    def _long_lists(self) -> set[str]:
        return {n for n in self._taken_as("categorical") if self.profiles[n].distinct > FEW}
