"""From one plate's real rows to its steps: their order, their sources and origins, their rules."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.contents import DAY, Field, Plate
from ihh_er.export.plates import timing
from ihh_er.export.plates.history import (
    REMEMBERED,
    History,
    Labels,
    last_recorded,
    previous,
    when_last_alike,
)
from ihh_er.export.plates.program import Context, Program
from ihh_er.export.plates.protection import limits_of
from ihh_er.export.plates.steps import Source, Step, TimeStep
from ihh_er.export.rules import formulas, orders
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, some_rows, typing_errors
from ihh_er.export.rules.lookups import Groups
from ihh_er.export.rules.terms import Expression, Lookup, Term, are_equal, evaluate, names_in, term
from ihh_er.schema.grid import decimal_step

_LONG_LIST = 12  # labels; a regression learns what each label of a shorter list implies
_FEWEST_TO_REPEAT = 4  # values; with fewer, the previous value is a parent like any other
_SELDOM = 0.25  # of the rows
_MOST_COPIED, _GLANCE = 2, 5_000


class Real(NamedTuple):
    """One plate's rows, with what is known of their ancestors.

    Attributes:
        above: The ancestors' fields.
        labels: Of the inherited variables that are labels.
        people: Whose each row is.
    """

    plate: Plate
    values: Rows
    context: Context
    above: Mapping[str, Field]
    labels: Labels
    people: Array
    min_people: int


def planned(real: Real, declared: Sequence[Expression]) -> Program:
    """With the rules among numbers and times, and those that the spec declares."""
    planner = _Planner(real)
    steps = [planner.step(name) for name in planner.order]
    carried = tuple(name for step in steps for name in step.carried)
    history = planner.history and replace(
        planner.history, carried=planner.history.carried + carried
    )
    return with_rules(Program(history, tuple(steps)), [*declared, *planner.orders()])


def with_rules(program: Program, rules: Iterable[Expression]) -> Program:
    """Each goes to the step that gives the last of its variables."""
    steps = list(program.steps)
    for rule in rules:
        names = names_in(rule)
        given = (names & {x.name, x.part("blank"), *x.derived} for x in steps)
        last = max((i for i, shared in enumerate(given) if shared), default=0)
        steps[last] = replace(steps[last], rules=(*steps[last].rules, rule))
    return replace(program, steps=tuple(steps))


class _Planner:
    def __init__(self, real: Real) -> None:
        self._real, self._fields = real, real.plate.fields
        self._all_fields = {**real.above, **self._fields}
        self._bare = {name: self._bare_step(name) for name in self._fields}
        self.history = self._history()
        bare = Program(self.history, tuple(self._bare.values()))
        self._values = bare.observe(real.context, real.values, real.labels).values
        self._search = formulas.Search(self._values, list(self._inputs_of_formulas()))
        self._needs = {name: set[str]() for name in self._fields}
        self._fixed, self._has_close_formula = dict[str, Source](), set[str]()
        self._find_exact_formulas()
        self._find_lookups()
        self.order = self._ordered()

    def _of_kind(self, *kinds: str, among: Iterable[str]) -> list[str]:
        return [name for name in among if self._all_fields[name].kind in kinds]

    def _bare_step(self, name: str) -> Step | TimeStep:
        field, values = self._fields[name], self._real.values[name]
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        low, high, step = 0.0, float(len(field.labels)), field.step
        if field.kind != "label" and len(distinct):
            low, high = limits_of(values, self._real.people, self._real.min_people)
            step = step or decimal_step(distinct, counts, 0.99) or 0.0
        return (TimeStep if field.kind == "time" else Step)(
            name=name,
            labels=field.labels,
            low=min(low, high),
            high=high,
            step=step,
            has_blanks=bool(counts.sum() < len(values)),
            wrap=DAY * (field.kind == "clock"),
        )

    @cached_property
    def _counts(self) -> dict[str, Array]:
        """For each field, the rows that have each of its values."""
        values = self._real.values
        return {
            x: np.unique(values[x][~np.isnan(values[x])], return_counts=True)[1] for x in values
        }

    def _history(self) -> History | None:
        sequences = self._real.context.sequences
        if np.count_nonzero(np.diff(sequences) == 0) == 0:
            return None
        labels = [x for x in self._of_kind("label", among=self._fields) if len(self._counts[x]) > 2]
        numbers = self._of_kind("number", among=self._fields)
        key = max(labels, key=lambda name: _information(self._counts[name]), default=None)
        short = [name for name in labels if len(self._counts[name]) <= REMEMBERED]
        codes = {x: np.unique(self._real.values[x])[: len(self._counts[x])] for x in short}
        return History(
            self._real.plate.name,
            carried=tuple(self._fields),
            held=tuple(name for name, step in self._bare.items() if step.has_blanks),
            averaged=tuple(x for x in self._fields if x in numbers or len(self._counts[x]) == 2),
            counted={name: tuple(map(int, x)) for name, x in codes.items()},
            listed=tuple(name for name in labels if name == key or name not in short),
            key=key,
            matched=tuple(name for name in self._fields if key and name != key),
        )

    def _latest(self, name: str) -> str:
        """The variable that has a field's value in the latest row that has one."""
        return last_recorded(name) if self._bare[name].has_blanks else previous(name)

    def _inputs_of_formulas(self) -> Iterator[Expression]:
        yield from self._of_kind("number", among=self._all_fields)
        times = self._of_kind("time", among=self._all_fields)
        for name in times:
            yield from (term(part, name) for part in ("hour", "weekday", "month", "year"))
        for pair in itertools.combinations(timing.in_order_of_time(times, self._values), 2):
            start, end = pair[::-1] if self._share_above(*pair) > 0.5 else pair
            yield from (term("days", start, end), term("years", start, end), term("-", end, start))
        for pair in itertools.permutations(self._of_kind("clock", among=self._all_fields), 2):
            yield term("%", term("-", *pair), DAY)
        if self.history:
            yield from self.history.place[2:]
            yield from map(previous, self._of_kind("number", among=self._fields))

    def _share_above(self, name: str, other: str) -> float:
        gaps = self._values[name] - self._values[other]
        return int(np.sum(gaps > 0)) / max(int(np.sum(~np.isnan(gaps))), 1)

    def _descendants(self, name: str) -> set[str]:
        children = [other for other, needs in self._needs.items() if name in needs]
        return set(children).union(*map(self._descendants, children))

    def _fix(self, name: str, source: Source) -> None:
        self._fixed[name], self._needs[name] = source, names_in(source.expression) & {*self._fields}

    def _find_exact_formulas(self) -> None:
        """Of numbers that give each other, the finest is computed, so that all stay true."""
        numbers = [
            x for x in self._of_kind("number", among=self._fields) if len(self._counts[x]) > 1
        ]
        for name in sorted(
            numbers,
            key=lambda x: (self._bare[x].step / np.nanstd(self._values[x]), -numbers.index(x)),
        ):
            formula = self._search.best(name, self._bare[name].step, self._descendants(name))
            if formula and formula.is_exact:
                self._fix(name, Source("by a formula", formula.expression, True))
            elif formula:
                self._has_close_formula.add(name)

    @cached_property
    def _groups(self) -> list[Groups]:
        """By each long list of labels, and by each part of a time. The coarsest come first."""
        keys: list[Expression] = [
            term(part, name)
            for part in ("weekday", "month", "hour", "date")
            for name in self._of_kind("time", among=self._all_fields)
        ]
        keys += [x for x, field in self._all_fields.items() if len(field.labels) > _LONG_LIST]
        real = self._real
        return [Groups(x, evaluate(x, self._values), real.people, real.min_people) for x in keys]

    def _within_limits(self, name: str) -> Array:
        return self._values[name].clip(self._bare[name].low, self._bare[name].high)

    def _find_lookups(self) -> None:
        for name in reversed(self._of_kind("label", "number", among=self._fields)):
            barred = {name, *self._descendants(name)}
            usable = (x for x in self._groups if not names_in(x.key) & barred)
            lookups = (
                [] if name in self._fixed else [x.shared(self._within_limits(name)) for x in usable]
            )
            best = max(filter(None, lookups), key=lambda x: x.is_exact, default=None)
            if best:
                self._fix(name, Source("as listed", best.lookup, best.is_exact))

    def _ordered(self) -> list[str]:
        """The file's order, but for what others are measured from or computed from."""
        sequence, key = self._real.plate.sequence, self.history and self.history.key
        times = timing.in_order_of_time(self._of_kind("time", among=self._fields), self._values)
        times.sort(key=lambda name: name != sequence)
        in_turn = iter(times)
        preferred = [next(in_turn) if name in times else name for name in self._fields]
        first = [name for name in self._fields if name in (key, sequence, *times[:1])]
        order: dict[str, None] = {}

        def place(name: str) -> None:
            if name not in order:
                for needed in sorted(self._needs[name], key=preferred.index):
                    place(needed)
                order[name] = None

        for name in (*first, *preferred):
            place(name)
        return list(order)

    def step(self, name: str) -> Step | TimeStep:
        step, field = self._bare[name], self._fields[name]
        if len(self._counts[name]) < 2:
            return step
        earlier = self.order[: self.order.index(name)]
        before = self._of_kind(field.kind, among=[*self._real.above, *earlier])
        remembered = [self._latest(name)] if self.history else []
        if self.history and self.history.key in earlier:
            remembered.insert(0, when_last_alike(name))
        if isinstance(step, TimeStep):
            return self._time_step(step, before, remembered)
        fixed = [self._fixed[name]] if name in self._fixed else []
        step = replace(step, sources=tuple(fixed), fences=self._fences(name))
        if step.is_computed:
            return step
        offers: dict[str, Expression] = {x: x for x in remembered}
        hints = dict(self._typical(step, earlier))
        if name in self._has_close_formula:
            formula = self._search.best(name, step.step, {*self._fields} - {*earlier})
            if formula:
                hints[step.part("by a formula")] = formula.expression
                offers[step.part("by a formula")] = formula.expression
        if field.kind == "clock":
            offers |= {other: other for other in before}
        origin = None if step.labels else self._origin(step, offers)
        copies = dict(self._copies(step, before))
        sources = (*fixed, *self._often_equal(step, offers, 1), *self._often_equal(step, copies, 3))
        reuses = bool(
            self.history and name in self.history.listed and len(self._counts[name]) > REMEMBERED
        )
        return replace(
            step,
            hints=hints | self._room(step, origin),
            sources=sources,
            origin=origin,
            reuses=reuses,
        )

    def _time_step(self, step: TimeStep, before: list[str], remembered: list[str]) -> TimeStep:
        values = self._values[step.name]
        if self.history:
            remembered = list(map(self._latest, self._of_kind("time", among=self._fields)))
        candidates = {name: self._values[name] for name in (*before, *remembered)}
        origin = timing.origin_among(values, candidates, step.step)
        step = replace(step, fences=self._fences(step.name), origin=origin)
        if step.step < DAY:
            step = replace(step, rounding=timing.rounding_of(values, step.step))
        if not origin:
            return step
        if step.step < DAY:
            near = timing.nearness(values, evaluate(origin, self._values), step.step)
            step = replace(step, near=near)
        same = {"its origin": term("floor", origin, step.step)}
        return replace(
            step, sources=tuple(self._often_equal(step, same, 1)), hints=self._room(step, origin)
        )

    def _origin(self, step: Step, offers: Mapping[str, Expression]) -> Expression | None:
        if len(self._counts[step.name]) <= _LONG_LIST:
            return None
        own = self._values[step.name]
        candidates = {name: evaluate(x, self._values) for name, x in offers.items()}
        if step.wrap:
            candidates = {name: own - (own - x) % step.wrap for name, x in candidates.items()}
        return timing.origin_among(own, candidates, step.step)

    def _copies(self, step: Step, before: Sequence[str]) -> Iterator[tuple[str, Expression]]:
        """Earlier fields that could have the same value. A label is the same by its text."""
        code_of = {label: code for code, label in enumerate(step.labels)}
        for other in before if len(self._counts[step.name]) > _LONG_LIST else ():
            codes = [code_of.get(label, np.nan) for label in self._all_fields[other].labels]
            if not step.labels:
                yield other, other
            elif np.count_nonzero(~np.isnan(codes)) > 1:
                yield (
                    other,
                    Lookup(other, np.arange(len(codes), dtype=float), np.array(codes, float)),
                )

    def _often_equal(
        self, step: Step, offers: Mapping[str, Expression], times: float
    ) -> list[Source]:
        """Those that it equals so many times as often as by chance, and clearly more often."""
        rows = some_rows(np.flatnonzero(~np.isnan(self._values[step.name])), _GLANCE)
        own, sources = self._values[step.name][rows], list[Source]()
        is_open = np.ones(len(rows), bool)
        for name, expression in (
            offers.items() if len(self._counts[step.name]) >= _FEWEST_TO_REPEAT else ()
        ):
            offered = evaluate(expression, {x: self._values[x][rows] for x in names_in(expression)})
            is_equal = are_equal(own, offered) & is_open
            rivals = [np.roll(own, len(own) // 2)]
            if (
                times > 1 and not step.labels
            ):  # two close numbers are equal as often as they are one step apart
                rivals += [own - step.step, own + step.step] * bool(step.step)
            by_chance = max(np.count_nonzero(are_equal(x, offered) & is_open) for x in rivals)
            excess = is_equal.sum() - times * by_chance
            if excess > max(ENOUGH_EXPECTED + 3 * by_chance**0.5, len(rows) / 50):
                sources.append(Source(name.removeprefix(f"{step.name} ").strip("()"), expression))
                is_open &= ~is_equal
        return sources[: _MOST_COPIED + 1]

    def _typical(self, step: Step, earlier: Sequence[str]) -> Iterator[tuple[str, Expression]]:
        """What is usual for the row's day, or for its label in a long list."""
        if step.labels and len(self._counts[step.name]) > 2:
            return
        for groups in self._groups:
            (key,) = names_in(groups.key)
            is_long = getattr(groups.key, "operation", "date") == "date"
            if is_long and (key in earlier or key in self._real.above):
                typical = groups.typical(self._values[step.name])
                if typical:
                    yield step.part(f"typical for {key}"), typical

    def _ends(self, name: str) -> dict[str, float]:
        """The ancestors' fields that it is seldom above, with the share of rows in which it is."""
        kind = self._fields[name].kind
        if kind != "time" and name != self._real.plate.sequence:
            return {}
        own, ends = self._values[name], {}
        for other in self._of_kind(kind, among=self._real.above):
            share = self._share_above(name, other)
            by_chance = np.mean(np.roll(own, len(own) // 2) > self._values[other])
            if share <= _SELDOM and (by_chance - 2 * share) * len(own) >= ENOUGH_EXPECTED:
                ends[other] = share
        return dict(list(ends.items())[-_MOST_COPIED:])

    def _fences(self, name: str) -> tuple[str, ...]:
        rows = len(self._values[name])
        return tuple(
            x for x, share in self._ends(name).items() if share * rows > typing_errors(rows)
        )

    def _room(self, step: Step, origin: Expression | None) -> dict[str, Expression]:
        """In a sequence, the time that is left for each of the rows that are left."""
        if not (origin and self.history and step.name == self._real.plate.sequence):
            return {}
        rows = term("+", self.history.place[3], 1)
        ends: dict[str, Expression] = {x: x for x in self._ends(step.name)} or {
            "the end": step.high
        }
        return {
            step.part(f"room before {name}"): term("/", term("-", end, origin), rows)
            for name, end in ends.items()
        }

    def orders(self) -> Iterator[Expression]:
        values, steps = self._values, {x: field.step for x, field in self._all_fields.items()}
        numbers = self._of_kind("number", among=self._all_fields)
        known: list[Term] = []
        for i, name in enumerate(self.order):
            field = self._fields[name]
            others = self._of_kind(field.kind, among=[*self._real.above, *self.order[:i]])
            if field.after:
                yield term("<", *orders.comparable(name, field.after, steps))
            if field.kind == "time":
                times = self._of_kind("time", among=self._fields) if self.history else []
                steps |= {previous(x): steps[x] for x in times}
                yield from orders.orders_of_time(
                    name, [*others, *map(previous, times)], values, steps
                )
            elif field.kind != "label" and name not in self._fixed:
                known += orders.orders_of_number(
                    name, others + [previous(name)] * bool(self.history), values
                )
        yield from known
        for name in self._of_kind("number", among=self._fields):
            if name not in self._fixed and len(self._counts[name]) > _LONG_LIST:
                others = [x for x in numbers if x != name]
                about = [rule for rule in known if name in names_in(rule)]
                yield from orders.sums_within(name, others, values, about)


def _information(counts: Array) -> float:
    """Of all of a field's recorded values together, in nats."""
    return float(-counts @ np.log(counts / counts.sum()))
