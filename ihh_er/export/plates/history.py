"""What a row remembers of its person's earlier rows. Each memory follows from the last row's.

Most memories start afresh with each parent, such as each visit. A few last for the whole person.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.plates.members import last_tally_of, tally_of
from ihh_er.export.plates.trace import YES_OR_NO, Trace
from ihh_er.export.rules.names import part_of, split

Labels = Mapping[str, tuple[str, ...]]

REMEMBERED = 40  # slots, for the latest distinct labels; few people go back to one before those


def previous(name: str) -> str:
    return part_of(name, "previous row")


def last_recorded(name: str) -> str:
    return part_of(name, "last recorded")


def when_last_alike(name: str) -> str:
    return part_of(name, "in the last row like this")


def mean_so_far(name: str) -> str:
    return part_of(name, "mean so far")


def rows_so_far(name: str, label: str) -> str:
    return part_of(name, f"rows so far with {label}")


def remembered(variable: str) -> str:
    """Names the variable whose earlier value this one holds, or else gives an empty name."""
    name = split(variable)[0]
    return name if variable in (previous(name), last_recorded(name), when_last_alike(name)) else ""


def labels_so_far(name: str, is_of_parent: bool = False) -> str:
    """Names the (rows, slots) memory of a person's or parent's labels, latest first."""
    return part_of(name, "an earlier one here" if is_of_parent else "an earlier one")


def in_recent_rows(name: str) -> str:
    """Names the memory of a field in the parent's last rows, of shape (rows, slots)."""
    return part_of(name, "in recent rows")


def left_to_copy(name: str) -> str:
    """Names the (rows, slots) memory of the previous parent's labels that this one lacks."""
    return part_of(name, "one of the previous list")


class History(Struct, frozen=True, omit_defaults=True):
    """The names of the variables that are remembered in each way.

    Attributes:
        plate: The name that a row's place in the sequence goes by.
        spans_parents: Whether one person's rows have several parents.
        carried: As they were in the parent's previous row.
        held: As they last were for the person, when they were not blank.
        averaged: Numbers, as their mean so far under the parent.
        counted: Short lists of labels, with the codes of those that are counted so far under it.
        listed: Long lists of labels, as the distinct ones so far.
        key: One of the listed, such as the test in a table of results.
        matched: As they were in the person's last row that had this row's key.
        recent: As they were in each of the parent's last rows.
        tallied: Labels, with how many there are, as the parent's rows so far with each.
        copied: Some of the recent, as the previous parent's labels that have not come again yet.
    """

    plate: str
    carried: tuple[str, ...]
    spans_parents: bool = False
    held: tuple[str, ...] = ()
    averaged: tuple[str, ...] = ()
    counted: dict[str, tuple[int, ...]] = {}
    listed: tuple[str, ...] = ()
    key: str | None = None
    matched: tuple[str, ...] = ()
    recent: tuple[str, ...] = ()
    tallied: dict[str, int] = {}
    copied: tuple[str, ...] = ()

    @property
    def place(self) -> list[str]:
        return [part_of(self.plate, x) for x in ("first row", "last row", "position", "rows left")]

    def lists(self, name: str) -> list[str]:
        """Names the memories of a listed field's earlier labels, the parent's first."""
        return [labels_so_far(name, x) for x in ((True, False) if self.spans_parents else (False,))]

    def keeping(self, used: Collection[str], labels: Labels) -> Self:
        """Drops the memories of single values that are not among the `used` variables."""
        counted = {
            name: tuple(x for x in codes if rows_so_far(name, labels[name][x]) in used)
            for name, codes in self.counted.items()
        }
        return replace(
            self,
            carried=tuple(x for x in self.carried if previous(x) in used),
            held=tuple(x for x in self.held if last_recorded(x) in used),
            averaged=tuple(x for x in self.averaged if mean_so_far(x) in used),
            counted={name: codes for name, codes in counted.items() if codes},
            matched=tuple(x for x in self.matched if when_last_alike(x) in used),
        )

    def recall(
        self, trace: Trace, before: Rows, position: Array, left: Array, labels: Labels
    ) -> None:
        """Starts a row, from the variables of the person's row `before`. The first has none."""
        memory = _Memory(trace, before, position == 0)
        is_first, is_last, at, to_come = self.place
        trace.set(is_first, (position == 0).astype(float), YES_OR_NO)
        trace.set(is_last, (left == 0).astype(float), YES_OR_NO)
        trace.set(at, position.astype(float))
        trace.set(to_come, left.astype(float))
        for name in self.carried:
            trace.set(previous(name), memory.of_parent(name), labels.get(name, ()))
        for name in self.held:
            value, older = memory.of_person(name), memory.of_person(last_recorded(name))
            trace.set(
                last_recorded(name), np.where(np.isnan(value), older, value), labels.get(name, ())
            )
        for name in self.averaged:
            memory.average(name)
        for name, codes in self.counted.items():
            latest = memory.of_parent(name)
            for code in codes:
                tally = rows_so_far(name, labels[name][code])
                trace.set(tally, memory.of_parent(tally, 0) + (latest == code))
        for name in self.recent:
            older = memory.restarted(memory.slots(in_recent_rows(name)))[:, :-1]
            trace.set(in_recent_rows(name), np.column_stack([memory.of_parent(name), older]))
        for name in self.copied:
            memory.tick_off(name)
        for name, size in self.tallied.items():
            memory.tally(name, size)
        for name in self.listed:
            memory.list_labels(name, self.matched if name == self.key else (), self.spans_parents)
            distinct = np.count_nonzero(~np.isnan(trace.values[self.lists(name)[0]]), 1)
            trace.set(part_of(name, "distinct so far"), distinct.astype(float))

    def match(self, trace: Trace, key: str, labels: Labels) -> None:
        """Recalls the matched fields from the person's last row that had this row's key."""
        is_alike = trace.values[labels_so_far(key)] == trace.values[key][:, None]
        rows, slot, has_any = np.arange(trace.size), is_alike.argmax(1), is_alike.any(1)
        for name in self.matched:
            value = np.where(has_any, trace.values[_by_key(name)][rows, slot], np.nan)
            trace.set(when_last_alike(name), value, labels.get(name, ()))


def widened(memory: Array, slots: int) -> Array:
    """Fills a memory of several values out with blanks, to so many slots."""
    lacking = slots - memory.shape[1]
    return np.hstack([memory, np.full((len(memory), lacking), np.nan)]) if lacking else memory


def _by_key(name: str) -> str:
    """Names the (rows, slots) memory of a field's last value under each label of the key."""
    return part_of(name, "by key")


class _Memory:
    def __init__(self, trace: Trace, before: Rows, is_first: Array) -> None:
        self._trace, self._before, self._is_first = trace, before, is_first
        self._has_first = bool(is_first.any())

    def of_person(self, name: str, at_first: float = np.nan, *shape: int) -> Array:
        if self._before:
            return self._before[name]
        return np.full((self._trace.size, *shape), at_first, float)

    def of_parent(self, name: str, at_first: float = np.nan, *shape: int) -> Array:
        return self.restarted(self.of_person(name, at_first, *shape), at_first)

    def slots(self, name: str) -> Array:
        """Returns a person's memory of several values. It gains a slot a row until it is full."""
        values = self.of_person(name, np.nan, 0)
        return widened(values, min(values.shape[1] + 1, REMEMBERED))

    def restarted(self, values: Array, at_first: float = np.nan) -> Array:
        """Forgets the values in each parent's first row."""
        return np.where(self._is_first, at_first, values.T).T if self._has_first else values

    def average(self, name: str) -> None:
        latest, running = self.of_parent(name), part_of(name, "sum and count")
        totals, is_recorded = self.of_parent(running, 0, 2).copy(), ~np.isnan(latest)
        totals[:, 0] += np.where(is_recorded, latest, 0)
        totals[:, 1] += is_recorded
        self._trace.set(running, totals)
        count = np.where(totals[:, 1], totals[:, 1], np.nan)
        self._trace.set(mean_so_far(name), totals[:, 0] / count)

    def tally(self, name: str, size: int) -> None:
        is_latest = self.of_person(name)[:, None] == np.arange(size)
        rows, is_first = (
            self.of_person(tally_of(name), 0, size) + is_latest,
            self._is_first[:, None],
        )
        self._trace.set(tally_of(name), rows * ~is_first)
        older = self.of_person(last_tally_of(name), 0, size)
        self._trace.set(last_tally_of(name), np.where(is_first, rows, older))

    def tick_off(self, name: str) -> None:
        latest = self.of_person(name)[:, None]
        whole = np.hstack([latest, self.slots(in_recent_rows(name))[:, :-1]])
        left = self.slots(left_to_copy(name))
        is_latest = left == latest
        left = np.where(is_latest & (is_latest.cumsum(1) == 1), np.nan, left)
        self._trace.set(left_to_copy(name), np.where(self._is_first[:, None], whole, left))

    def list_labels(self, name: str, matched: tuple[str, ...], spans_parents: bool) -> None:
        kept = {labels_so_far(name): name} | {_by_key(other): other for other in matched}
        lists: list[tuple[Callable[[Array], Array], dict[str, str]]] = [(np.asarray, kept)]
        lists += [(self.restarted, {labels_so_far(name, True): name})] if spans_parents else []
        for recalled, fields in lists:
            labels = recalled(self.slots(next(iter(fields))))
            places = _moved_to_front(recalled(self.of_person(name)), labels)
            places += np.arange(len(labels))[:, None] * (labels.shape[1] + 1)
            for variable, field in fields.items():
                both = np.column_stack([self.of_person(field), self.slots(variable)])
                self._trace.set(variable, recalled(both).take(places))


def _moved_to_front(latest: Array, memory: Array) -> Array:
    """Returns each slot's new content, as a position in the latest label and then the memory."""
    is_there = memory == latest[:, None]
    vacated = np.where(is_there.any(1), is_there.argmax(1), memory.shape[1] - 1)
    slots = np.arange(memory.shape[1])
    return slots + (slots > np.where(np.isnan(latest), -1, vacated)[:, None])
