"""An export's plates as variables to compare: columns, times, gaps, changes and whole people."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY, Contents, Field, Plate
from ihh_er.export.plates.rows import people_of
from ihh_er.export.plates.trace import YES_OR_NO
from ihh_er.export.rules.terms import OPERATIONS
from ihh_er.reporting.comparing.sides import Pair, Sides, Variable
from ihh_er.reporting.stand_in.related import rows_above, summaries_of
from ihh_er.schema.column import MONTHS, WEEKDAYS

Both = tuple[Contents, Contents]  # the real and the synthetic

_HOUR = DAY / 24
_UNITS = {"years": 365.25 * DAY, "days": DAY, "hours": _HOUR, "minutes": 60.0}
_PERIODS = ((1, "D"), (7, "D"), (1, "M"), (3, "M"), (1, "Y"), (5, "Y"), (25, "Y"))
_MOST_PERIODS = 40  # bars, which is what a phone has room for
_OF_LABELS = {"first": "the first {}", "last": "the last {}", "nunique": "the variety of {}"}
_OF_NUMBERS = {"min": "the least {}", "max": "the greatest {}", "mean": "the mean {}"}


class PlateView(NamedTuple):
    """One plate's variables, by what they tell of.

    Attributes:
        columns: Its labels and numbers.
        calendar: Its times by date, by weekday, by month and by hour.
        spans: How many rows each has below it, and the gaps between its times and others.
        changes: From the previous row.
        above: The columns and times of the plates above.
        before: The previous row's labels.
        gaps_between_rows: Those of the spans that start at the previous row.
        below: For each plate whose rows belong to its own or name them, what they say of each.
        parent, owners: Each row's parent, and its row in each plate above or named.
    """

    name: str
    people: Pair
    min_people: int
    columns: list[Variable]
    calendar: list[Variable]
    spans: list[Variable]
    changes: list[Variable]
    above: list[Variable]
    before: list[Variable]
    gaps_between_rows: list[Variable]
    below: dict[str, list[Variable]]
    parent: Pair
    owners: dict[str, Pair]

    def sides(self, *parts: list[Variable]) -> Sides:
        return Sides(list(itertools.chain(*parts)), self.people, self.min_people)


def _each(compute: Callable[..., Array], *pairs: Sequence) -> Pair:
    """The same computation on both sides."""
    real, synthetic = map(compute, *pairs)
    return real, synthetic


def views_of(plates: Sequence[Plate], both: Both, min_people: int) -> list[PlateView]:
    people = [people_of(plates, contents) for contents in both]
    by_name = {plate.name: plate for plate in plates}
    real, synthetic = (rows_above(plates, contents) for contents in both)
    views = dict[str, PlateView]()
    inherited = dict[str | None, tuple[list[Variable], list[Variable]]]()
    for plate in plates:
        parent = both[0][plate.name].parent, both[1][plate.name].parent
        owners = {x: (rows, synthetic[plate.name][x]) for x, rows in real[plate.name].items()}
        fields, times = _fields(plate, both), _times(plate, both)
        columns = [x for x in fields if plate.fields[x.name].kind in ("label", "number")]
        calendar = [part for x in fields for part in _calendar(x, plate.fields[x.name])]
        above, anchors = (
            [x.take(parent) for x in xs] for xs in inherited.get(plate.parent, ([], []))
        )
        inherited[plate.name] = [*above, *columns, *times], times or anchors
        is_sequence = bool((np.diff(parent[0]) == 0).any())
        spans = [*_counts(plate, plates, both), *_gaps(times, anchors)]
        for name, target in ((x, by_name[f.refers]) for x, f in plate.fields.items() if f.refers):
            is_named = _each(lambda rows: 1.0 * (rows >= 0), owners[target.name])
            columns.append(Variable(f"{name} names a row of {target.name}", is_named, YES_OR_NO))
            its_times = [_of_named(x, owners[target.name]) for x in _times(target, both)]
            spans += _gaps(times[:1], its_times)
        waits = _gaps_between_rows(times, plate.sequence, parent) if is_sequence else []
        followed = [x for x in columns if is_sequence and _is_recorded(x)]
        views[plate.name] = PlateView(
            plate.name,
            (people[0][plate.name], people[1][plate.name]),
            min_people,
            columns,
            calendar,
            spans + waits,
            [_change(x, parent) for x in followed],
            above,
            [_previous(x, parent) for x in followed if x.labels],
            waits,
            {},
            parent,
            owners,
        )
    for view in views.values():
        _tell_owners(view, views)
    return list(views.values())


def _tell_owners(view: PlateView, views: Mapping[str, PlateView]) -> None:
    """Gives a plate's summaries to its parent, and to each plate whose rows it names."""
    further = {name for owner in list(view.owners)[:1] for name in views[owner].owners}
    for name in (name for name in view.owners if name not in further):
        sizes = [len(people) for people in views[name].people]
        summaries = summaries_of(view.name, view.sides(view.columns), view.owners[name], sizes)
        views[name].below[view.name] = list(summaries)


def _of_named(variable: Variable, named: Pair) -> Variable:
    """Returns the variable of each named row, and a blank for the row -1."""
    padded = _each(lambda values: np.append(values, np.nan), variable.sides)
    return replace(variable, sides=padded).take(named)


def _times(plate: Plate, both: Both) -> list[Variable]:
    fields = _fields(plate, both)
    return [x for x in fields if plate.fields[x.name].kind == "time" and _is_recorded(x)]


def _fields(plate: Plate, both: Both) -> list[Variable]:
    """Returns its fields but the links, whose values are only positions among other rows."""
    real, synthetic = (contents[plate.name].values for contents in both)
    fields = ((name, field) for name, field in plate.fields.items() if not field.refers)
    return [Variable(name, (real[name], synthetic[name]), x.labels) for name, x in fields]


def _is_recorded(variable: Variable) -> bool:
    return not np.isnan(variable.sides[0]).all()


def _calendar(time: Variable, field: Field) -> Iterator[Variable]:
    if field.kind == "time":
        yield replace(time, edges=_ends_of_periods(time.sides[0]), spell=_date, over="after")
        yield Variable(
            f"{time.name}, by weekday", _each(OPERATIONS["weekday"], time.sides), WEEKDAYS
        )
        months = _each(lambda times: OPERATIONS["month"](times) - 1, time.sides)
        yield Variable(f"{time.name}, by month", months, MONTHS)
    if field.kind in ("time", "clock") and field.step < DAY:
        hours = _each(OPERATIONS["hour"], time.sides)
        yield Variable(f"{time.name}, by hour", hours, (), np.arange(23.0), "{:.0f} h".format)


def _ends_of_periods(times: Array) -> Array:
    """The last second of each day, week, month or longer period, so that there are not too many."""
    known = times[~np.isnan(times)]
    if not len(known):
        return known
    ends = np.quantile(known, [0.01, 0.99]).astype(np.int64).astype("datetime64[s]")
    for step, unit in _PERIODS:
        first, last = ends.astype(f"datetime64[{unit}]").astype(np.int64) // step
        if last - first < _MOST_PERIODS:
            break
    starts = (step * np.arange(first + 1, last + 1)).astype(f"datetime64[{unit}]")
    return starts.astype("datetime64[s]").astype(np.int64) - 1.0


def _date(seconds: float) -> str:
    return str(np.datetime64(int(seconds // DAY), "D"))


def _counts(plate: Plate, plates: Sequence[Plate], both: Both) -> Iterator[Variable]:
    for child in (x.name for x in plates if x.parent == plate.name):
        real, synthetic = (
            np.bincount(x[child].parent, minlength=len(x[plate.name].parent)) * 1.0 for x in both
        )
        yield Variable(f"Rows of {child} per {plate.name} row", (real, synthetic))


def _gaps(times: list[Variable], anchors: list[Variable]) -> Iterator[Variable]:
    """From each time to the next, and to the first from each time of the nearest plate above."""
    for start, end in [*itertools.product(anchors, times[:1]), *itertools.pairwise(times)]:
        gaps = end.sides[0] - start.sides[0]
        if (gaps < 0).sum() > (gaps > 0).sum():
            start, end = end, start
        yield _gap(start, end)


def _gaps_between_rows(times: list[Variable], sequence: str | None, parent: Pair) -> list[Variable]:
    """From each of the previous row's times, which also shows whether two rows overlap."""
    ends = [time for time in times if time.name == sequence]
    return [_gap(_previous(start, parent), end, "none before") for end in ends for start in times]


def _gap(start: Variable, end: Variable, blank: str = "blank") -> Variable:
    """In the largest unit of which a typical gap has two."""
    seconds = _each(np.subtract, end.sides, start.sides)
    sizes = np.abs(seconds[0][np.abs(seconds[0]) > 0])
    typical = np.median(sizes) if len(sizes) else 0
    unit = next((name for name, size in _UNITS.items() if typical >= 2 * size), "minutes")
    sides = _each(lambda gaps: gaps / _UNITS[unit], seconds)
    return Variable(f"From {start.name} to {end.name}, in {unit}", sides, blank=blank)


def _previous(variable: Variable, parent: Pair) -> Variable:
    """Its value in the latest of the parent's earlier rows that has one."""

    def latest(values: Array, groups: Array) -> Array:
        return pd.Series(values).groupby(groups).ffill().groupby(groups).shift().to_numpy()

    sides = _each(latest, variable.sides, parent)
    return Variable(f"the previous {variable.name}", sides, variable.labels, blank="none")


def _change(variable: Variable, parent: Pair) -> Variable:
    name = f"{variable.name}, against the previous one"
    changes = _each(np.subtract, variable.sides, _previous(variable, parent).sides)
    if variable.labels:
        is_other = _each(lambda change: np.sign(np.abs(change)), changes)
        return Variable(name, is_other, ("the same", "another"), blank="none to compare")
    return Variable(name, _each(lambda change: change.round(9), changes), blank="none to compare")


def whole_people(plates: Sequence[Plate], top: str, both: Both, min_people: int) -> Sides:
    """A row for each row of the top plate, with summaries of all that belongs to it."""
    people = [people_of(plates, contents) for contents in both]
    everyone, variables, family = (people[0][top], people[1][top]), [], {top}

    def summary(values: Array, owners: Array, persons: Array, how: str) -> Array:
        return pd.Series(values).groupby(owners).agg(how).reindex(persons).to_numpy(float).round(9)

    for plate in (x for x in plates if x.name == top or x.parent in family):
        family.add(plate.name)
        owners = people[0][plate.name], people[1][plate.name]
        is_sequence = bool((np.diff(owners[0]) == 0).any())
        if plate.parent:
            sizes = _each(summary, owners, owners, everyone, ["size"] * 2)
            variables.append(Variable(f"rows of {plate.name}", sizes))
        for field in _fields(plate, both):
            summaries = _OF_LABELS if field.labels else _OF_NUMBERS
            for how, words in summaries.items() if is_sequence else [("first", "{}")]:
                sides = _each(summary, field.sides, owners, everyone, [how] * 2)
                labels = () if how == "nunique" else field.labels
                variables.append(Variable(words.format(field.name), sides, labels))
    return Sides(variables, everyone, min_people)
