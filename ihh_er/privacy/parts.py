"""The parts that a private stand-in measures, made from one person's rows and the spec alone."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.text import find_name
from ihh_er.export.contents import DAY
from ihh_er.export.private.model import SIZE, size_states
from ihh_er.export.private.times import Time
from ihh_er.privacy.declared import Declared
from ihh_er.schema.column import WEEKDAYS, Column
from ihh_er.schema.spec import Spec


def anchors_of(columns: Mapping[str, Declared], spec: Spec) -> dict[str, str]:
    """For each column with `after`, the time that it never precedes."""
    anchors = {}
    for name, declared in columns.items():
        if after := spec.column(name).after:
            anchors[name] = anchor = find_name(after, columns, "the spec")
            if not declared.time_kind or declared.time_kind != columns[anchor].time_kind:
                raise InputError(
                    f"{quoted(name)} is `after` {quoted(anchor)}, so both must be dates or both "
                    "times of day. For numbers, write a rule under `never`."
                )
            if declared.high < columns[anchor].low:
                raise InputError(
                    f"{quoted(name)} is `after` {quoted(anchor)}, but its `range` ends before that "
                    "one's starts. Correct one of them."
                )
    return anchors


def times_of(
    columns: Mapping[str, Declared], anchors: Mapping[str, str], fixed: Collection[str]
) -> list[Time]:
    """Anchors first. A person's own time is not drawn from one that differs between rows."""
    times = []
    for name, declared in columns.items():
        chain = [name]
        while anchor := anchors.get(chain[-1]):
            if anchor in chain:
                raise InputError(f"{quoted(anchor)} comes `after` itself. Remove one `after`.")
            chain.append(anchor)
        chain = [x for x in chain if x in fixed or name not in fixed]
        if declared.time_kind:
            grid = declared.low, declared.high, declared.step, declared.time_kind == "clock"
            origin = min(columns[x].low for x in chain)
            gap_step = max(columns[x].step for x in chain[:2]) if chain[1:] else DAY
            times.append(Time(name, *grid, tuple(chain[1:]), origin, gap_step))
    return sorted(times, key=lambda time: len(time.anchors))


@dataclasses.dataclass(frozen=True)
class Parts:
    """`longest` is the most rows that anyone is seen to have."""

    columns: Mapping[str, Declared]
    times: Sequence[Time]
    longest: int = 1

    @property
    def declared(self) -> dict[str, Declared]:
        """Every part. Only the first that a time is drawn from says whether it is blank."""
        parts = {name: column for name, column in self.columns.items() if not column.time_kind}
        for time in self.times:
            for position, (name, points) in enumerate((time.drawn | time.calendar).items()):
                is_weekday = name == time.part("weekday")
                column = Column(name, labels=WEEKDAYS) if is_weekday else Column(name, "number")
                parts[name] = Declared(column, points, "fill" if position else None, 0, points - 1)
        if self.longest > 1:
            states = range(int(size_states(np.array(self.longest))) + 1)
            column = Column(SIZE, labels=tuple(f"up to {2**state}" for state in states))
            parts[SIZE] = Declared(column, len(states), None)
        return parts

    @property
    def unlinked(self) -> set[str]:
        """The calendar of a later time. It is not drawn, so only its shares are measured."""
        return {name for time in self.times for name in time.calendar if name not in time.drawn}

    def of(self, name: str) -> list[str]:
        """The parts of a column."""
        of_times = {time.name: list(time.drawn | time.calendar) for time in self.times}
        return of_times.get(name, [name])

    def __call__(self, rows: Rows, sizes: Array) -> Rows:
        """The ticks of the parts, from each row's ticks and its person's number of rows."""
        seconds = {x.name: self.columns[x.name].field_values(rows[x.name]) for x in self.times}
        values = {name: part for time in self.times for name, part in time.parts(seconds).items()}
        values[SIZE] = size_states(np.minimum(sizes, self.longest))
        return {
            name: part.ticks(values[name]) if name in values else rows[name]
            for name, part in self.declared.items()
        }
