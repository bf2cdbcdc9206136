"""An export's plates as variables to compare: columns, times, gaps, changes and whole people."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY, Contents, Field, Plate, PlateRows
from ihh_er.export.layout.groups import relatives
from ihh_er.export.plates.rows import joined, people_of
from ihh_er.export.plates.trace import YES_OR_NO
from ihh_er.export.rules.terms import OPERATIONS
from ihh_er.reporting.comparing.sides import Sides, Variable
from ihh_er.reporting.stand_in.related import summaries_of
from ihh_er.schema.column import MONTHS, WEEKDAYS

Both = tuple[Contents, Contents]  # the real and the synthetic

_UNITS = {"years": 365.25 * DAY, "days": DAY, "hours": 3600.0, "minutes": 60.0}
_PERIODS = ((1, "D"), (7, "D"), (1, "M"), (3, "M"), (1, "Y"), (5, "Y"), (25, "Y"))
_MOST_PERIODS = 40  # bars, which is what a phone has room for
_OF_LABELS = {"first": "the first {}", "last": "the last {}", "nunique": "the variety of {}"}
_OF_NUMBERS = {"min": "the least {}", "max": "the greatest {}", "mean": "the mean {}"}


class PlateView:
    """One plate's variables, by what they tell of, over the real and the synthetic rows.

    Attributes:
        rows: Whose each row is, and how many are real.
        ancestry, parent: Each row's place in this plate and in each above it, and in its parent.
        fields: All but the links, whose values are only positions among other rows.
        calendar: Its times by date, by weekday, by month and by hour.
        above: The columns and times of the plates above.

    Args:
        views: By name. It has the plates above, and will have all the others.
    """

    def __init__(
        self, plate: Plate, contents: PlateRows, rows: Sides, views: Mapping[str, "PlateView"]
    ) -> None:
        self.name, self.rows, self._plate, self._views = plate.name, rows, plate, views
        self._values, self.parent = contents
        self._is_sequence = bool((np.diff(rows.real(self.parent)) == 0).any())
        own = {name: field for name, field in plate.fields.items() if not field.refers}
        self.fields = [Variable(name, self._values[name], x.labels) for name, x in own.items()]
        self.calendar = [part for x in self.fields for part in _calendar(x, own[x.name], rows)]
        self._plain = [x for x in self.fields if own[x.name].kind in ("label", "number")]
        self._times = self._recorded(x for x in self.fields if own[x.name].kind == "time")
        self.ancestry = {self.name: np.arange(len(self.parent))}
        self.above, self._anchors = list[Variable](), list[Variable]()
        if plate.parent:
            up = views[plate.parent]
            self.ancestry |= {name: x[self.parent] for name, x in up.ancestry.items()}
            self.above = [x.take(self.parent) for x in (*up.above, *up._plain, *up._times)]
            self._anchors = [x.take(self.parent) for x in up._times or up._anchors]

    def sides(self, *parts: list[Variable]) -> Sides:
        return self.rows._replace(variables=list(itertools.chain(*parts)))

    @property
    def top(self) -> "PlateView":
        """The plate whose rows are its people."""
        return self._views[list(self.ancestry)[-1]]

    @cached_property
    def _links(self) -> list[tuple[str, str, Array]]:
        """The name of each link and of its plate, and the row that it names there or -1."""
        links = []
        for name, target in ((x, f.refers) for x, f in self._plate.fields.items() if f.refers):
            first, end = relatives(self.ancestry, self._views[target].ancestry)
            rows = first + self._values[name]
            links.append((name, target, np.where(rows < end, rows, -1).astype(int)))
        return links

    @cached_property
    def _owners(self) -> dict[str, Array]:
        """Each row's place in its parent, and in any plate that it names and that one does not."""
        if not (parent := self._plate.parent):
            return {}
        further = {target for _, target, _ in self._views[parent]._links}
        return {parent: self.parent} | {x: rows for _, x, rows in self._links if x not in further}

    @cached_property
    def columns(self) -> list[Variable]:
        """Its labels and numbers, and whether each link names a row."""
        return self._plain + [
            Variable(f"{name} names a row of {target}", 1.0 * (rows >= 0), YES_OR_NO)
            for name, target, rows in self._links
        ]

    @cached_property
    def spans(self) -> list[Variable]:
        """How many rows each has below it, and the gaps between its times and others."""
        spans = []
        for child in (x for x in self._views.values() if x._plate.parent == self.name):
            counts = np.bincount(child.parent, minlength=len(self.parent))
            spans.append(Variable(f"Rows of {child.name} per {self.name} row", 1.0 * counts))
        spans += self._gaps(self._times, self._anchors)
        for _, target, rows in self._links:
            times = self._views[target]._times
            named = [replace(x, values=np.append(x.values, np.nan)[rows]) for x in times]
            spans += self._gaps(self._times[:1], named)
        return spans + self.gaps_between_rows

    @cached_property
    def gaps_between_rows(self) -> list[Variable]:
        """From each of the previous row's times, which also shows whether two rows overlap."""
        ends = [x for x in self._times if self._is_sequence and x.name == self._plate.sequence]
        pairs = itertools.product(ends, self._times)
        return [self._gap(self._previous(start), end, "none before") for end, start in pairs]

    @cached_property
    def changes(self) -> list[Variable]:
        """Each column against its value in the previous row."""
        return [self._change(x) for x in self._recorded(self.columns) if self._is_sequence]

    @cached_property
    def before(self) -> list[Variable]:
        """The previous row's labels."""
        labelled = self._recorded(x for x in self.columns if x.labels)
        return [self._previous(x) for x in labelled if self._is_sequence]

    @cached_property
    def below(self) -> dict[str, list[Variable]]:
        """For each plate whose rows belong to its own or name them, what they say of each."""
        size, owned = len(self.parent), (x for x in self._views.values() if self.name in x._owners)
        return {
            x.name: list(summaries_of(x.name, x.sides(x.columns), x._owners[self.name], size))
            for x in owned
        }

    def _recorded(self, variables: Iterable[Variable]) -> list[Variable]:
        return [x for x in variables if not np.isnan(self.rows.real(x.values)).all()]

    def _gaps(self, times: list[Variable], anchors: list[Variable]) -> Iterator[Variable]:
        """From each time to the next, and to the first from each of the `anchors`."""
        for start, end in [*itertools.product(anchors, times[:1]), *itertools.pairwise(times)]:
            gaps = self.rows.real(end.values - start.values)
            if (gaps < 0).sum() > (gaps > 0).sum():
                start, end = end, start
            yield self._gap(start, end)

    def _gap(self, start: Variable, end: Variable, blank: str = "blank") -> Variable:
        """In the largest unit of which a typical gap has two."""
        seconds = end.values - start.values
        sizes = np.abs(self.rows.real(seconds))
        typical = np.median(sizes[sizes > 0]) if (sizes > 0).any() else 0
        unit = next((name for name, size in _UNITS.items() if typical >= 2 * size), "minutes")
        name = f"From {start.name} to {end.name}, in {unit}"
        return Variable(name, seconds / _UNITS[unit], blank=blank)

    def _previous(self, variable: Variable) -> Variable:
        """Its value in the latest of the parent's earlier rows that has one."""
        rows = np.arange(len(self.parent))
        latest = np.maximum.accumulate(
            np.append(-1, np.where(np.isnan(variable.values), -1, rows))
        )[:-1]
        is_its = (latest >= 0) & (self.parent[latest] == self.parent)
        values = np.where(is_its, variable.values[latest], np.nan)
        return Variable(f"the previous {variable.name}", values, variable.labels, blank="none")

    def _change(self, variable: Variable) -> Variable:
        change = variable.values - self._previous(variable).values
        values = np.sign(np.abs(change)) if variable.labels else change.round(9)
        name = f"{variable.name}, against the previous one"
        labels = ("the same", "another") if variable.labels else ()
        return Variable(name, values, labels, blank="none to compare")


def views_of(plates: Sequence[Plate], both: Both, min_people: int) -> list[PlateView]:
    contents, views = joined(plates, both), dict[str, PlateView]()
    people = people_of(plates, contents)
    for plate in plates:
        rows = Sides([], people[plate.name], len(both[0][plate.name].parent), min_people)
        views[plate.name] = PlateView(plate, contents[plate.name], rows, views)
    return list(views.values())


def _calendar(time: Variable, field: Field, rows: Sides) -> Iterator[Variable]:
    if field.kind == "time":
        edges = _ends_of_periods(rows.real(time.values))
        yield replace(time, edges=edges, spell=_date, over="after")
        yield Variable(f"{time.name}, by weekday", OPERATIONS["weekday"](time.values), WEEKDAYS)
        yield Variable(f"{time.name}, by month", OPERATIONS["month"](time.values) - 1, MONTHS)
    if field.kind in ("time", "clock") and field.step < DAY:
        hours = OPERATIONS["hour"](time.values)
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


def whole_people(views: Sequence[PlateView], people: str) -> Sides:
    """A row for each row of the top plate, with summaries of all that belongs to it."""
    top, variables = next(x for x in views if x.name == people), []

    def summary(values: Array, owners: Array, how: str) -> Array:
        summaries = pd.Series(values).groupby(owners).agg(how)
        return summaries.reindex(top.rows.people).to_numpy(float).round(9)

    for view in (x for x in views if x.top is top):
        owners = view.rows.people
        is_sequence = bool((np.diff(view.rows.real(owners)) == 0).any())
        if view is not top:
            variables.append(Variable(f"rows of {view.name}", summary(owners, owners, "size")))
        for field in view.fields:
            summaries = _OF_LABELS if field.labels else _OF_NUMBERS
            for how, words in summaries.items() if is_sequence else [("first", "{}")]:
                values = summary(field.values, owners, how)
                labels = () if how == "nunique" else field.labels
                variables.append(Variable(words.format(field.name), values, labels))
    return top.sides(variables)
