"""The two sides of a comparison. Each array has the real rows, and then the synthetic ones."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.export.gate import Gate

# The chance that one check fails on rows that are right. A page has about a dozen checks.
FALSE_ALARM = 0.005
FEWEST_DRAWN, MOST_COMPARED = 2_000, 50_000  # rows, which know a share to 1 and to 0.2 points


@dataclass(frozen=True, eq=False)
class Variable:
    """A column, or something that is worked out from columns.

    Attributes:
        values: Numbers, or positions among `labels`, as floats. NaN is a blank.
        edges: Where to cut a number for showing it, if not at its deciles.
        blank: What to call a blank, or "" if blanks only repeat what another variable says.
        over: The word for being above a value.
    """

    name: str
    values: Array
    labels: tuple[str, ...] = ()
    edges: Array | None = None
    spell: Callable[[float], str] = "{:z,.10g}".format
    blank: str = "blank"
    over: str = "over"

    def take(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])


class Sides(NamedTuple):
    """Real and synthetic rows of one sort.

    Attributes:
        people: The number of each row's person.
        real_rows: How many of the rows are real.
        min_people: The fewest real people who must hold a value for the page to show it.
    """

    variables: list[Variable]
    people: Array
    real_rows: int
    min_people: int

    def real(self, values: Array) -> Array:
        return values[: self.real_rows]

    def split(self, values: Array) -> list[Array]:
        """The real and the synthetic part of an array whose last axis is the rows."""
        return [values[..., : self.real_rows], values[..., self.real_rows :]]

    @property
    def gate(self) -> Gate:
        """Of the real rows."""
        return Gate(self.real(self.people), self.min_people)

    def at_most(self, size: int) -> "Sides":
        """With no more than so many rows on each side, picked at random."""
        if max(self.real_rows, len(self.people) - self.real_rows) <= size:
            return self
        rng, sides = np.random.default_rng(0), self.split(np.arange(len(self.people)))
        return self.take(np.concatenate([rng.permutation(rows)[:size] for rows in sides]))

    def take(self, rows: Array) -> "Sides":
        """With the rows at these positions, of which the real ones must be first."""
        variables, real_rows = [x.take(rows) for x in self.variables], np.sum(rows < self.real_rows)
        return Sides(variables, self.people[rows], int(real_rows), self.min_people)


class Difference(NamedTuple):
    """One figure on both sides.

    Attributes:
        real: NaN if too few people stand behind it to show it.
        chance: The p-value of the difference, or 1 if it is too small to matter.
        margins: Half of each side's 95% interval.
    """

    label: str
    real: float
    synthetic: float
    chance: float
    margins: tuple[float, float] = (np.nan, np.nan)


class Card(NamedTuple):
    """Figures that are shown together, and the number of comparisons that they were picked from."""

    title: str
    differences: list[Difference]
    tried: int
    table: str = ""


class Check:
    """Some cards. With Bonferroni's correction, more of them bring no more false alarms."""

    def __init__(self, cards: Iterable[Card]) -> None:
        self.cards = [card for card in cards if card.differences]
        self._threshold = FALSE_ALARM / max(sum(card.tried for card in self.cards), 1)

    def is_off(self, difference: Difference) -> bool:
        return difference.chance < self._threshold

    def worst(self, card: Card) -> Difference | None:
        """The surest of its differences, if chance cannot explain it."""
        surest = min(card.differences, key=lambda difference: difference.chance)
        return surest if self.is_off(surest) else None

    @property
    def faults(self) -> list[tuple[Card, Difference]]:
        """Each card that is off, with its worst figure. The surest come first."""
        faults = [(card, worst) for card in self.cards if (worst := self.worst(card))]
        return sorted(faults, key=lambda fault: fault[1].chance)

    @property
    def passing(self) -> dict[str, list[Card]]:
        """The other cards, by their table."""
        by_table: dict[str, list[Card]] = {}
        for card in itertools.filterfalse(self.worst, self.cards):
            by_table.setdefault(card.table, []).append(card)
        return by_table


def coarse(values: Array, real: Array, has_labels: bool, bins: int) -> Array:
    """Each value's place among the real quantiles or commonest labels, from 1. A blank is 0."""
    known, is_known = real[~np.isnan(real)], ~np.isnan(values)
    cells = np.zeros(len(values), np.uint8)
    if has_labels:
        codes = values[is_known].astype(int)
        counts = np.bincount(known.astype(int), minlength=codes.max(initial=0) + 1)
        ranks = np.argsort(-counts, kind="stable").argsort()
        cells[is_known] = np.minimum(ranks, bins - 1)[codes] + 1
    else:
        edges = np.sort(known)[np.arange(1, bins) * len(known) // bins] if len(known) else known
        cells[is_known] = np.searchsorted(edges, values[is_known]) + 1
    return cells
