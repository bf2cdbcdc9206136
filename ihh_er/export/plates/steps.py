"""How each field is made of parts. `run` reads like its factorization, and fits, draws and scores.

`obs` is the field's real values. In drawing it is all NaN, and nothing that comes of it is used.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY
from ihh_er.export.plates.history import in_recent_rows
from ihh_er.export.plates.members import Members, group_of
from ihh_er.export.plates.trace import WEEK, YEAR, YES_OR_NO, Site, Trace
from ihh_er.export.plates.units import SCORE_STEP, Units
from ihh_er.export.rules.names import part_of, split
from ihh_er.export.rules.terms import OPERATIONS, Expression, are_equal, evaluate, term

_date_of = OPERATIONS["date"]


class Source(NamedTuple):
    """A value that a field often has, or always has wherever it is known."""

    name: str
    expression: Expression
    is_exact: bool = False


class Distinct(NamedTuple):
    """A field and some `others` never repeat together, unless `label` is one of `repeatable`."""

    others: tuple[str, ...]
    label: str
    repeatable: tuple[int, ...]

    def repeats(self, trace: Trace, name: str) -> Array:
        """Returns the field's values that would repeat a recent row, with the shape (rows, any)."""
        is_alike = ~np.isin(trace.values[in_recent_rows(self.label)], self.repeatable)
        for other in self.others:
            is_alike &= trace.values[in_recent_rows(other)] == trace.values[other][:, None]
        return np.where(is_alike, trace.values[in_recent_rows(name)], np.nan)


class Step(Struct, frozen=True, eq=False, kw_only=True, dict=True, omit_defaults=True, tag="value"):
    """A label or a number is blank, or has the value of a source, or is drawn.

    Attributes:
        low, high, step: The limits and the grid of its values.
        blank_with: An earlier field that is blank in the same rows.
        hints: Variables that are worked out first, for its conditionals to use.
        soft_bounds: Variables that it is seldom above, so that whether it is comes first.
        reuses: Memories of earlier labels, one of which it may have again, with a weight for each.
        units: Its scale under each label of another field.
        origin: What it may be drawn as a change from. A label only has another conditional there.
        wrap: DAY for a time of day, whose changes go round the clock.
        rounding: A unit that many of its values are multiples of, such as five minutes.
        rules: What no row may match. This step gives the last of their variables.
        soft_rules: Those of a count that give way if nothing keeps them and its `rules` too.
        members: The groups of its labels, if the parent's flags say which of them it may have.
        distinct: The combinations that it completes, and that never repeat under a parent.
    """

    name: str
    labels: tuple[str, ...] = ()
    low: float
    high: float
    step: float = 0.0
    has_blanks: bool = False
    blank_with: str | None = None
    hints: dict[str, Expression] = {}
    sources: tuple[Source, ...] = ()
    soft_bounds: tuple[str, ...] = field(default=(), name="fences")
    reuses: dict[str, Array] = {}
    units: Units | None = None
    origin: Expression | None = None
    wrap: float = 0.0
    rounding: float = 0.0
    rules: tuple[Expression, ...] = ()
    soft_rules: tuple[Expression, ...] = ()
    members: Members | None = None
    distinct: tuple[Distinct, ...] = ()

    def run(self, trace: Trace, obs: Array) -> None:
        is_open = np.ones(trace.size, bool)
        if self.blank_with:
            is_open = ~np.isnan(trace.values[self.blank_with])
        elif self.has_blanks:
            is_open = ~trace.flag(self.part("blank"), is_open, np.isnan(obs))
        for name, hint in self.hints.items():
            trace.set(name, evaluate(hint, trace.values))
        for bound in self.soft_bounds:
            limit = trace.values[bound]
            trace.flag(self.part(f"beyond {bound}"), is_open & ~np.isnan(limit), obs > limit)

        site = Site(self.name, self.name, self.labels, self.step, self.low, self.high)
        if repeats := [x.repeats(trace, self.name) for x in self.distinct]:
            site = site._replace(taken=np.hstack(repeats))
        if self.members:
            self.members.sample_group(trace, site, obs)
        value, is_open, taken = _copied(trace, site, self.sources, is_open, obs)
        taken += repeats
        for memory, weights in self.reuses.items():
            earlier = trace.values[memory]
            if self.members:
                earlier = self.members.open_among(trace, self.name, earlier)
            for offered in taken:
                is_taken = earlier[..., None] == offered.reshape(trace.size, 1, offered[:1].size)
                earlier = np.where(is_taken.any(-1), np.nan, earlier)
            has_any, is_among = ~np.isnan(earlier).all(1), (earlier == obs[:, None]).any(1)
            choices = np.where(trace.may_copy(site, is_open, earlier), earlier, np.nan)
            has_choice = np.count_nonzero(~np.isnan(choices), 1) > 0
            is_same = trace.flag(self._is_among(memory), is_open & has_any, is_among, has_choice)
            value = np.where(is_same, trace.choose(choices, weights, obs), value)
            is_open, taken = is_open & ~is_same, [*taken, earlier]

        site = site._replace(wrap=self.wrap, taken=np.column_stack(taken) if taken else None)
        if self.rounding:
            is_round = trace.flag(
                self.part("is round"), is_open, evaluate(self._is_round, {self.name: obs})
            )
            site = site._replace(rounding=is_round * self.rounding)
        origin = evaluate(self.origin, trace.values) if self.origin else value * np.nan
        drawn = self._in_units if self.units else self._drawn
        value = np.where(is_open, drawn(trace, site, is_open, obs, origin), value)
        inexact = (source.name for source in self.sources if not source.is_exact)
        for source, offered in zip(inexact, taken, strict=False):
            if (is_same := is_open & (value == offered)).any():  # the rules left nothing else
                name = self.part(f"is {source}")
                trace.set(name, np.where(is_same, 1, trace.values[name]), YES_OR_NO)
        trace.set(self.name, value, self.labels)
        for name, expression in self.derived.items():
            trace.set(name, evaluate(expression, trace.values))

    def _drawn(self, trace: Trace, site: Site, where: Array, obs: Array, origin: Array) -> Array:
        """Samples the value. Rows with an origin have a conditional of their own."""
        if self.members:
            return self.members.sample_label(trace, site, where, obs)
        has_origin = ~np.isnan(origin)
        value = trace.sample(site, where & ~has_origin, obs)
        if not self.origin:
            return value
        moved = site._replace(key=part_of(site.key, "moved"))
        if not site.labels:
            moved = moved._replace(origin=origin, is_origin_optional=True)
        return np.where(has_origin, trace.sample(moved, where & has_origin, obs), value)

    def _in_units(self, trace: Trace, _: Site, where: Array, obs: Array, origin: Array) -> Array:
        assert self.units
        labels, name = trace.values[self.units.key], self.part("score")
        real = self.units.scores(labels, obs, trace.tiebreaks())
        start = self.units.scores(labels, origin)
        trace.set(self.part("score of its origin"), start)
        score = self._drawn(trace, Site(name, name, (), SCORE_STEP), where, real, start)
        trace.set(name, score)
        trace.factor(where, functools.partial(self.units.log_widths, labels, obs))
        return trace.value_of(self.units.values(labels, score), obs)

    def _is_among(self, memory: str) -> str:
        return self.part(f"is {split(memory)[1]}")

    @property
    def _is_round(self) -> Expression:
        return term("==", self.name, term("round", self.name, self.rounding))

    def part(self, what: str) -> str:
        return part_of(self.name, what)

    @property
    def blank_flags(self) -> list[str]:
        """The part that says whether it is blank, if it has one."""
        return [self.part("blank")] if self.has_blanks and not self.blank_with else []

    @property
    def is_computed(self) -> bool:
        return any(source.is_exact for source in self.sources)

    @functools.cached_property
    def derived(self) -> dict[str, Expression]:
        """Other views of its value, for later steps and plates."""
        return {}

    @property
    def gaps(self) -> list[str]:
        """Those of the derived variables that measure the time since its origin."""
        return [name for name in self.derived if name.endswith(" after")]

    @property
    def carried(self) -> list[str]:
        """The variables beside the field that the next row looks back at."""
        sources = [self.part(f"is {x.name}") for x in self.sources if not x.is_exact]
        scores = [self.part("score")] if self.units else []
        groups = [group_of(self.name)] if self.members else []
        return [*sources, *map(self._is_among, self.reuses), *scores, *groups, *self.gaps]

    @property
    def expressions(self) -> list[Expression]:
        """All that it works out from other variables."""
        offers = (source.expression for source in self.sources)
        others = filter(None, (self.origin, self.blank_with))
        return [*self.hints.values(), *offers, *others, *self.all_rules]

    @functools.cached_property
    def all_rules(self) -> list[Expression]:
        """Its rules, and those that make its value agree with its own parts."""
        return [*self.rules, *self.soft_rules, *self._rules_of_parts()]

    def _rules_of_parts(self) -> list[Expression]:
        rules: list[Expression] = [
            term("and", term("==", self.part(f"beyond {x}"), answer), term(sign, self.name, x))
            for x in self.soft_bounds
            for answer, sign in ((0, ">"), (1, "<="))
        ]
        if self.rounding:
            rules.append(term("and", term("==", self.part("is round"), 0), self._is_round))
        return rules


def _copied(
    trace: Trace, site: Site, sources: Sequence[Source], is_open: Array, obs: Array
) -> tuple[Array, Array, list[Array]]:
    """Returns the values copied from sources, the rows still open, and the values they refused."""
    value, taken = np.full(trace.size, np.nan), []
    for source, expression, is_exact in sources:
        offered = evaluate(expression, trace.values)
        is_same = is_open & ~np.isnan(offered)
        if not is_exact:
            name = part_of(site.name, f"is {source}")
            is_allowed = trace.may_copy(site, is_same, offered[:, None])[:, 0]
            is_same = trace.flag(name, is_same, are_equal(obs, offered), is_allowed)
            taken.append(offered)
        value, is_open = np.where(is_same, trace.value_of(offered, obs), value), is_open & ~is_same
    return value, is_open, taken


class TimeStep(Step, frozen=True, kw_only=True, omit_defaults=True, tag="time"):
    """A time is a gap from its origin, if it is near that. Otherwise it is a day and a time of day.

    Attributes:
        near: The seconds within which the gap matters more than the clock.
        same_days: Other dates that it often falls on.
    """

    near: float = 0.0
    same_days: tuple[Source, ...] = ()

    def _drawn(self, trace: Trace, site: Site, where: Array, obs: Array, origin: Array) -> Array:
        if self.step >= DAY:
            site = site._replace(cycles=(WEEK, YEAR))
            return super()._drawn(trace, site, where, obs, _date_of(origin))
        value = np.full(trace.size, np.nan)
        if self.near:
            has_origin = where & ~np.isnan(origin)
            is_near = trace.flag(self.part("is near"), has_origin, np.abs(obs - origin) < self.near)
            gap = site._replace(key=self.part("gap"), origin=origin, cycles=(DAY, WEEK, YEAR))
            value, where = trace.sample(gap, is_near, obs), where & ~is_near

        date = self._date(trace, where, _date_of(obs), _date_of(origin))
        clock = site._replace(key=self.part("clock"), origin=date)
        return np.where(where, trace.sample(clock, where & ~np.isnan(date), obs), value)

    def _date(self, trace: Trace, where: Array, obs: Array, origin: Array) -> Array:
        name, ends = self.part("date"), (_date_of(self.low), _date_of(self.high))
        site = Site(name, name, (), DAY, *ends, cycles=(WEEK, YEAR))
        date, where, taken = _copied(trace, site, self.same_days, where, obs)
        site = site._replace(taken=np.column_stack(taken) if taken else None)
        date = np.where(where, super()._drawn(trace, site, where, obs, origin), date)
        trace.set(name, date)
        trace.set(self.part("weekday of the date"), OPERATIONS["weekday"](date))
        trace.set(self.part("days to the date"), (date - origin) / DAY)
        return date

    @property
    def expressions(self) -> list[Expression]:
        return [*super().expressions, *(source.expression for source in self.same_days)]

    @functools.cached_property
    def derived(self) -> dict[str, Expression]:
        parts = ["weekday", "month", "time of day"] if self.step < DAY else ["weekday", "month"]
        derived: dict[str, Expression] = {self.part(x): term(x, self.name) for x in parts}
        if self.origin:
            derived[self.part("days after")] = term("days", self.origin, self.name)
        if self.origin and self.near:
            derived[self.part("seconds after")] = term("-", self.name, self.origin)
        return derived

    def _rules_of_parts(self) -> list[Expression]:
        rules = super()._rules_of_parts()
        if self.near and self.origin:
            is_near = term("<", term("abs", term("-", self.name, self.origin)), self.near)
            rules.append(term("and", term("==", self.part("is near"), 0), is_near))
        return rules
