"""What a row remembers of its parent's earlier rows. Each memory follows from the last row's."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.plates.trace import YES_OR_NO, Trace
from ihh_er.export.rules.names import part_of

Labels = Mapping[str, tuple[str, ...]]

REMEMBERED = 24  # of the latest distinct labels; few people go back to one before those


def previous(name: str) -> str:
    return part_of(name, "previous row")


def last_recorded(name: str) -> str:
    return part_of(name, "last recorded")


def earlier_values(name: str) -> str:
    """Shape (rows, REMEMBERED): the distinct labels so far, latest first."""
    return part_of(name, "earlier")


def when_last_alike(name: str) -> str:
    return part_of(name, "in the last row like this")


class History(Struct, frozen=True, omit_defaults=True):
    """The names of the variables that are remembered in each way.

    Attributes:
        plate: The name that a row's place in the sequence goes by.
        carried: As they were in the previous row.
        held: As they last were when they were not blank.
        averaged: Numbers, as their mean so far.
        counted: Short lists of labels, with the codes of those that are counted so far.
        listed: Long lists of labels, as the distinct ones so far.
        key: One of the listed, such as the test in a table of results.
        matched: As they were in the last row that had this row's key.
    """

    plate: str
    carried: tuple[str, ...]
    held: tuple[str, ...] = ()
    averaged: tuple[str, ...] = ()
    counted: dict[str, tuple[int, ...]] = {}
    listed: tuple[str, ...] = ()
    key: str | None = None
    matched: tuple[str, ...] = ()

    @property
    def place(self) -> list[str]:
        return [part_of(self.plate, x) for x in ("first row", "last row", "position", "rows left")]

    def recall(
        self, trace: Trace, before: Rows, position: int, left: Array, labels: Labels
    ) -> None:
        """Starts a row, from the variables of the one `before`. The first row has none."""
        size = trace.size

        def then(name: str, at_first: float = np.nan, *shape: int) -> Array:
            return before[name][:size] if before else np.full((size, *shape), at_first, float)

        is_first, is_last, at, to_come = self.place
        trace.set(is_first, np.full(size, float(position == 0)), YES_OR_NO)
        trace.set(is_last, (left == 0).astype(float), YES_OR_NO)
        trace.set(at, np.full(size, float(position)))
        trace.set(to_come, left.astype(float))
        for name in self.carried:
            trace.set(previous(name), then(name), labels.get(name, ()))
        for name in self.held:
            value = np.where(np.isnan(then(name)), then(last_recorded(name)), then(name))
            trace.set(last_recorded(name), value, labels.get(name, ()))
        for name in self.averaged:
            totals = then(part_of(name, "sum and count"), 0, 2).copy()
            is_recorded = ~np.isnan(then(name))
            totals[:, 0] += np.where(is_recorded, then(name), 0)
            totals[:, 1] += is_recorded
            trace.set(part_of(name, "sum and count"), totals)
            count = np.where(totals[:, 1], totals[:, 1], np.nan)
            trace.set(part_of(name, "mean so far"), totals[:, 0] / count)
        for name, codes in self.counted.items():
            for code in codes:
                tally = part_of(name, f"rows so far with {labels[name][code]}")
                trace.set(tally, then(tally, 0) + (then(name) == code))
        for name in self.listed:
            slots = _moved_to_front(then(name), then(earlier_values(name), np.nan, REMEMBERED))
            for other in (name, *self.matched * (name == self.key)):
                memory = _memory(name, other)
                both = np.column_stack([then(other), then(memory, np.nan, REMEMBERED)])
                trace.set(memory, both[np.arange(size)[:, None], slots])
            distinct = np.count_nonzero(~np.isnan(trace.values[earlier_values(name)]), 1)
            trace.set(part_of(name, "distinct so far"), distinct.astype(float))

    def match(self, trace: Trace, key: str, labels: Labels) -> None:
        """Once the row has its key."""
        is_alike = trace.values[earlier_values(key)] == trace.values[key][:, None]
        rows, slot, has_any = np.arange(trace.size), is_alike.argmax(1), is_alike.any(1)
        for name in self.matched:
            value = np.where(has_any, trace.values[_memory(key, name)][rows, slot], np.nan)
            trace.set(when_last_alike(name), value, labels.get(name, ()))


def _memory(listed: str, name: str) -> str:
    return earlier_values(name) if name == listed else part_of(name, f"earlier, by {listed}")


def _moved_to_front(latest: Array, memory: Array) -> Array:
    """Which of the latest label and the remembered ones, side by side, each slot now holds."""
    is_there = memory == latest[:, None]
    vacated = np.where(is_there.any(1), is_there.argmax(1), REMEMBERED - 1)
    slots = np.arange(REMEMBERED)
    return slots + (slots > np.where(np.isnan(latest), -1, vacated)[:, None])
