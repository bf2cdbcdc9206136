"""A time as parts that are small whole numbers, and back. Each step sees one row and the spec."""

import math

import numpy as np
from msgspec import Struct

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.contents import DAY
from ihh_er.export.rules.terms import evaluate, term

_A_MONDAY = 4  # in days since 1970
_UNITS = {DAY: "days", 3600.0: "hours", 60.0: "minutes", 1.0: "seconds"}


class Time(Struct, frozen=True):
    """A column of times, in seconds. A part is named after it, and counts from 0.

    A first time is drawn as its `calendar`. A later one is drawn as a gap from the first of its
    `anchors` that is recorded, or else from `origin`.

    Attributes:
        is_clock: Whether it is a time of day alone.
        anchors: The time that it never precedes, the one that that never precedes, and so on.
        gap_step: The coarser of its own step and its anchor's.
    """

    name: str
    low: float
    high: float
    step: float
    is_clock: bool
    anchors: tuple[str, ...] = ()
    origin: float = 0.0
    gap_step: float = DAY

    def part(self, name: str) -> str:
        return f"{self.name} ({name})"

    @property
    def _gap(self) -> str:
        return self.part(f"{_UNITS[self.gap_step]} after {self.anchors[0]}")

    @property
    def _rest(self) -> str:
        """The name of the part that is left over from the gap or the date."""
        return self.part("time of day" if self.gap_step == DAY else "past the gap")

    @property
    def _first_monday(self) -> float:
        return (self.low // DAY - _A_MONDAY) // 7 * 7 + _A_MONDAY

    @property
    def calendar(self) -> dict[str, int]:
        """How many values its week, its weekday and its time of day have."""
        weeks = int(self.high // DAY - self._first_monday) // 7 + 1
        of_date = {} if self.is_clock else {self.part("week"): weeks, self.part("weekday"): 7}
        of_clock = {self.part("time of day"): round(DAY / self.step)}
        return of_date | (of_clock if self.step < DAY else {})

    @property
    def drawn(self) -> dict[str, int]:
        """How many values each drawn part has. The time is blank where the first part is."""
        if not self.anchors:
            return self.calendar
        gaps = math.floor(self.high // self.gap_step - self.origin // self.gap_step) + 1
        rest = {self._rest: round(self.gap_step / self.step)} if self.step < self.gap_step else {}
        return {self._gap: gaps} | rest

    def _start(self, values: Rows) -> Array:
        """Returns the time that each row's gap starts from, in whole steps of the gap."""
        start = evaluate(term("first recorded", *self.anchors, self.origin), values)
        return start // self.gap_step

    def parts(self, values: Rows) -> dict[str, Array]:
        """Splits times into the parts of `calendar` and `drawn`. A gap is never below 0."""
        seconds = values[self.name]
        weeks, weekdays = np.divmod(seconds // DAY - self._first_monday, 7)
        parts = {self.part("week"): weeks, self.part("weekday"): weekdays}
        parts[self.part("time of day")] = seconds % DAY // self.step
        if self.anchors:
            parts[self._gap] = np.maximum(seconds // self.gap_step - self._start(values), 0)
            parts[self._rest] = seconds % self.gap_step // self.step
        return {name: parts[name] for name in self.calendar | self.drawn}

    def value(self, values: Rows) -> Array:
        """Returns each row's time, from its drawn parts and its anchors."""
        rest = values[self._rest] * self.step if self._rest in self.drawn else 0
        if self.anchors:
            return (self._start(values) + values[self._gap]) * self.gap_step + rest
        if self.is_clock:
            return np.asarray(rest)
        days = self._first_monday + 7 * values[self.part("week")] + values[self.part("weekday")]
        return days * DAY + rest

    def is_outside(self, seconds: Array) -> Array:
        return (seconds < self.low) | (seconds > self.high)
