"""What the planning of a plate's steps knows of its real rows."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.contents import DAY, Field, Plate
from ihh_er.export.gate import Gate
from ihh_er.export.learning.density import grid_and_limits
from ihh_er.export.plates.history import History, Labels, last_recorded, previous
from ihh_er.export.plates.program import Program
from ihh_er.export.plates.steps import Step, TimeStep
from ihh_er.export.plates.turns import Context
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED
from ihh_er.export.rules.formulas import FormulaSearch
from ihh_er.export.rules.lookups import Groups
from ihh_er.export.rules.terms import Expression, evaluate, names_in, term

LONG_LIST = 12  # values; a regression learns what each value of a shorter list implies
MOST_COUNTED = 24  # labels, each of which is counted down a sequence. A longer list is remembered

_LIFETIME = 5 * 365 * DAY  # a date that is typically so long before another is a birth's


class RealRows(NamedTuple):
    """One plate's rows, with what is known of their ancestors.

    Attributes:
        above: The ancestors' fields.
        labels: Of the inherited variables that are labels.
        gate: Whose each row is.
        beside: Those of `above` that are only the first row's of a table beside this one.
        member: The field whose labels are its parent's set, if there is one.
    """

    plate: Plate
    values: Rows
    context: Context
    above: Mapping[str, Field]
    labels: Labels
    gate: Gate
    beside: Collection[str] = ()
    member: str | None = None


class Survey:
    """A plate's real rows, with what each of them inherits and remembers.

    Attributes:
        counts: For each field, the rows that have each of its values.
        bare: A step for each field, with only its limits, its grid and whether it has blanks.
        values: Every variable that such steps give.
    """

    def __init__(self, real: RealRows) -> None:
        self.real, self.fields, self.gate = real, real.plate.fields, real.gate
        self.all_fields = {**real.above, **self.fields}
        tallies = {
            name: np.unique(x[~np.isnan(x)], return_counts=True)
            for name, x in real.values.items()
            if name in self.fields
        }
        self.counts = {name: counts for name, (_, counts) in tallies.items()}
        self.bare = {name: self._bare_step(name) for name in self.fields}
        self.history = self._history({name: distinct for name, (distinct, _) in tallies.items()})
        program = Program(self.history, tuple(self.bare.values()))
        self.values = program.observe(real.context, real.values, real.labels).values

    def _bare_step(self, name: str) -> Step | TimeStep:
        field, values = self.fields[name], self.real.values[name]
        low, high, step = 0.0, float(len(field.labels)), field.step
        if field.kind != "label" and self.size(name):
            # Only a count of rows is kept without limits. It is then what enough people reach.
            most = self.gate.reach(values)[1]
            step, low, high = grid_and_limits(values, self.gate, step) or (step, most, most)
        return (TimeStep if field.kind == "time" else Step)(
            name=name,
            labels=field.labels,
            low=low,
            high=high,
            step=step,
            has_blanks=bool(self.counts[name].sum() < len(values)),
            wrap=DAY if field.kind == "clock" else 0.0,
        )

    def _history(self, distinct: Rows) -> History | None:
        _, sequences, people = self.real.context
        if not np.any(np.diff(people) == 0):
            return None
        spans_parents = bool(np.any((np.diff(people) == 0) & (np.diff(sequences) > 0)))
        labels = [name for name in self.of_kind("label") if self.size(name) > 2]
        short = [name for name in labels if self.size(name) <= MOST_COUNTED]
        numbers = self.of_kind("number")
        key = self.real.member or max(labels, key=self._information, default=None)
        return History(
            self.real.plate.name,
            carried=tuple(self.fields),
            spans_parents=spans_parents,
            held=tuple(name for name, x in self.bare.items() if x.has_blanks or spans_parents),
            averaged=tuple(x for x in self.fields if x in numbers or self.size(x) == 2),
            counted={name: tuple(map(int, distinct[name])) for name in short},
            listed=tuple(x for x in self.fields if x == key or (x in labels and x not in short)),
            key=key,
            matched=tuple(name for name in self.fields if key and name != key),
        )

    def _information(self, name: str) -> float:
        """Returns the entropy of a field's recorded values, summed over its rows, in nats."""
        counts = self.counts[name]
        return float(-counts @ np.log(counts / counts.sum()))

    def size(self, name: str) -> int:
        """Counts the distinct values of a field."""
        return len(self.counts[name])

    def has_clock(self, name: str) -> bool:
        """Tells whether a time is finer than a date."""
        return self.all_fields[name].step < DAY

    def within_limits(self, name: str) -> Array:
        return self.values[name].clip(self.bare[name].low, self.bare[name].high)

    def have_same_blanks(self, name: str, other: str) -> bool:
        """Tells whether two fields are blank in the same rows, and in enough to show a rule."""
        recorded = self.counts[name].sum()
        if min(recorded, len(self.gate.people) - recorded) < ENOUGH_EXPECTED:
            return False
        return recorded == self.counts[other].sum() and np.array_equal(
            np.isnan(self.values[name]), np.isnan(self.values[other])
        )

    def of_kind(self, *kinds: str, among: Iterable[str] | None = None) -> list[str]:
        """Lists the fields of these kinds, by default among the plate's own."""
        names = self.fields if among is None else among
        return [name for name in names if self.all_fields[name].kind in kinds]

    def alike_before(self, name: str, earlier: Iterable[str]) -> list[str]:
        """Lists the inherited and earlier fields that are of the same kind as this one."""
        return self.of_kind(self.fields[name].kind, among=[*self.real.above, *earlier])

    def latest(self, name: str) -> str:
        """Names the variable that has a field's value in the latest row that has one."""
        return last_recorded(name) if self.history and name in self.history.held else previous(name)

    def earlier_times(self) -> dict[str, str]:
        """Maps each variable that holds a time of an earlier row to its field."""
        times = self.of_kind("time") if self.history else []
        return {variable: x for x in times for variable in (previous(x), self.latest(x))}

    def share_above(self, name: str, other: str) -> float:
        """Returns the share of the rows with both fields in which the first is greater."""
        gaps = self.values[name] - self.values[other]
        return int(np.sum(gaps > 0)) / max(int(np.sum(~np.isnan(gaps))), 1)

    def in_order_of_time(self, names: list[str]) -> list[str]:
        """Sorts times from earliest to latest, then those that are often blank, then births."""
        recorded = {name: int(np.sum(~np.isnan(self.values[name]))) for name in names}

        def place(name: str) -> tuple[bool, bool, int]:
            gaps = (self.values[name] - self.values[other] for other in names)
            typical = [np.nanmedian(x) for x in gaps if not np.isnan(x).all()]
            is_birth = any(gap < -_LIFETIME for gap in typical)
            is_often_blank = recorded[name] < 0.9 * max(recorded.values())
            return is_birth, is_often_blank, sum(gap > 0 for gap in typical)

        return sorted(names, key=place)

    @cached_property
    def _own_times(self) -> list[str]:
        """The times of the row and of what it belongs to, whose parts and gaps are searched."""
        return [x for x in self.of_kind("time", among=self.all_fields) if x not in self.real.beside]

    @cached_property
    def groups(self) -> list[Groups]:
        """Groups the rows by each part of a time, coarsest first, and by each long label list."""
        parts = "weekday", "month", "hour", "date"
        pairs = itertools.product(parts, self._own_times)
        keys: list[Expression] = [term(*x) for x in pairs if x[0] != "hour" or self.has_clock(x[1])]
        keys += [name for name, x in self.all_fields.items() if len(x.labels) > LONG_LIST]
        return [Groups(key, evaluate(key, self.values), self.gate) for key in keys]

    @cached_property
    def formulas(self) -> FormulaSearch:
        return FormulaSearch(self.values, list(self._inputs_of_formulas()))

    @cached_property
    def durations(self) -> FormulaSearch:
        """The search for formulas that read no time, and no field of the row itself."""
        barred = {*self.fields, *self.of_kind("time", among=self.all_fields)}
        inputs = [x for x in self._inputs_of_formulas() if not names_in(x) & barred]
        return FormulaSearch(self.values, inputs)

    def _inputs_of_formulas(self) -> Iterator[Expression]:
        yield from self.of_kind("number", among=self.all_fields)
        for name in self._own_times:
            yield from [term("hour", name)] if self.has_clock(name) else []
            yield from (term(part, name) for part in ("weekday", "day", "month", "year"))
        for pair in itertools.combinations(self._own_times, 2):
            start, end = pair[::-1] if self.share_above(*pair) > 0.5 else pair
            yield from (term("days", start, end), term("years", start, end))
            yield from [term("-", end, start)] if any(map(self.has_clock, pair)) else []
        for pair in itertools.permutations(self.of_kind("clock", among=self.all_fields), 2):
            yield term("%", term("-", *pair), DAY)
        if self.history:
            yield from self.history.place[2:]
            yield from map(previous, self.of_kind("number"))
