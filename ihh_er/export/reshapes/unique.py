"""Combinations of values that never come twice under one parent, such as a date and a drug."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from ihh_er.base.arrays import Array, Rows, take
from ihh_er.export.contents import Contents, Plate
from ihh_er.export.gate import Gate
from ihh_er.export.learning.invariants import Invariants
from ihh_er.export.plates.rows import only, places
from ihh_er.export.reshapes.reshape import (
    ROW,
    PlateTree,
    RealExport,
    Reshape,
    combined,
    is_repeat,
    of_kind,
    with_values,
)
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, FEW_VALUES, is_enough, typing_errors
from ihh_er.export.rules.names import spoken
from ihh_er.export.rules.wording import Rule

_PROBE_ROWS = 5_000  # that each combination of several fields is first tried on
_MOST_FIELDS = {
    1: None,
    2: 24,
    3: 8,
}  # that combinations of each size are made of: under 400 in all
_MOST_FOUND = 6  # of one plate. Further ones mostly say the same of a code's title or a date's day
_STRAY = 0.05  # of the repeats that chance would give, as in the layout's tests of keys


class Unique(Reshape, frozen=True, tag="unique"):
    """Tells the model to avoid repeats of the fields, and drops any row that still is one.

    A row with a blank among them repeats nothing, as in SQL.

    Attributes:
        repeatable: The labels of the last field that may repeat, such as the one for all rare ones.
        is_serial: Whether the one field numbers a parent's rows from 1. Its values are then ranked.
    """

    fields: tuple[str, ...]
    repeatable: tuple[int, ...] = ()
    is_serial: bool = False

    def repeats(self, values: Rows, parent: Array) -> Array:
        """Marks the rows that repeat an earlier one."""
        columns = [values[name] for name in self.fields]
        is_exempt = np.isnan(columns).any(0) | np.isin(columns[-1], self.repeatable)
        return is_repeat(combined(parent, *columns)) & ~is_exempt

    def inverse(self, plates: PlateTree, contents: Contents) -> Contents:
        values, parent = contents[self.plate]
        if not self.is_serial:
            return only(plates, contents, {self.plate: ~self.repeats(values, parent)})
        (name,) = self.fields
        return with_values(contents, self.plate, {name: _ranks(values[name], parent)})

    def declare(self, plates: PlateTree, invariants: Invariants) -> None:
        if self.is_serial:
            invariants.unwritten.update(self.fields)
        else:
            invariants.unique[self.plate, self.fields] = self.repeatable

    def rule(self) -> Rule:
        but = ", but for labels that often repeat" if self.repeatable else ""
        names = " and ".join(map(spoken, self.fields))
        return Rule(self.plate, f"no two rows of one parent have the same {names}{but}", ROW)

    def broken(self, plates: PlateTree, contents: Contents) -> Array:
        return self.repeats(*contents[self.plate])


def find_unique(real: RealExport, plate: Plate) -> Iterator[Unique]:
    """Yields the combinations that the spec declares, and those that clearly never repeat."""
    if not plate.parent:
        return
    (values, parent), gate = real.contents[plate.name], real.gates[plate.name]
    has_link = any(field.refers for field in plate.fields.values())
    for unique in combinations(plate, values, parent, gate):
        # A sequence's own rules keep its rows apart.
        if unique.fields != (plate.sequence,) or has_link or unique.fields in plate.unique:
            yield unique


def combinations(plate: Plate, values: Rows, parent: Array, gate: Gate) -> list[Unique]:
    """Lists the declared combinations, then the smallest that avoid the most repeats."""
    found = [_fitted(plate, names, values, parent, gate) for names in plate.unique]
    if not np.any(np.diff(parent) == 0):
        return found
    first = np.arange(min(len(parent), _PROBE_ROWS))
    probe = take(values, first), parent[first], gate.take(first)
    names = _candidates(plate, probe[0])
    codes = {name: combined(probe[0][name]) for name in names}

    @functools.cache
    def repeats(*fields: str) -> int:
        return int(is_repeat(combined(probe[1], *(codes[x] for x in fields))).sum())

    def is_promising(fields: tuple[str, ...]) -> bool:
        """Each field is needed, so without any one of them some rows repeat."""
        fewer = itertools.starmap(repeats, itertools.combinations(fields, len(fields) - 1))
        if min(fewer) - repeats(*fields) < ENOUGH_EXPECTED:
            return False
        return bool(_avoided(_fitted(plate, fields, *probe), *probe[:2]))

    for size, most in _MOST_FIELDS.items():
        evidence = {}
        for fields in itertools.combinations(names[:most], size):
            is_new = not any({*x.fields} <= {*fields} for x in found)
            if is_new and (size == 1 or is_promising(fields)):
                unique = _fitted(plate, fields, values, parent, gate)
                evidence[unique] = _avoided(unique, values, parent)
        found += sorted(filter(evidence.get, evidence), key=lambda x: -evidence[x])
    return found[: len(plate.unique) + _MOST_FOUND]


def _candidates(plate: Plate, values: Rows) -> list[str]:
    """Lists the fields that vary and are no measurement, without any that mirrors another."""
    names = of_kind(plate, "label", "time", "number")
    patterns = {
        combined(values[name]).tobytes(): name
        for name in sorted(names, key=lambda x: x != plate.sequence)[::-1]
        if (most := combined(values[name]).max())
        and (most < FEW_VALUES or not np.nansum(values[name] % 1))
    }
    return sorted(patterns.values(), key=lambda x: (x != plate.sequence, names.index(x)))


def _fitted(plate: Plate, names: Sequence[str], values: Rows, parent: Array, gate: Gate) -> Unique:
    """Returns the combination, with the labels that enough people repeat as its exceptions."""
    fields = tuple(sorted(names, key=lambda name: len(plate.fields[name].labels)))
    last, size = values[fields[-1]], len(plate.fields[fields[-1]].labels)
    if size:
        repeats = np.where(Unique(plate.name, fields).repeats(values, parent), last, -1)
        repeatable = np.flatnonzero(gate.passes_each(repeats, size))
        return Unique(plate.name, fields, tuple(repeatable.tolist()))
    is_serial = len(fields) == 1 and np.mean(last != _ranks(last, parent)) <= _STRAY
    return Unique(plate.name, fields, is_serial=bool(is_serial))


def _ranks(values: Array, parent: Array) -> Array:
    """Returns each row's place by its value among its parent's rows, from 1."""
    return places(parent)[0][np.lexsort([values, parent]).argsort()] + 1.0


def _avoided(unique: Unique, values: Rows, parent: Array) -> int:
    """Counts the repeats that shuffling a field gives, if the real rows clearly avoid them."""
    if unique.fields[1:] and np.isin(values[unique.fields[-1]], unique.repeatable).mean() > 1 / 2:
        return 0
    if (errors := int(unique.repeats(values, parent).sum())) > _STRAY * len(parent):
        return 0
    order = np.arange(len(parent))
    is_whole = ~np.isnan([values[name] for name in unique.fields]).any(0)
    order[is_whole] = np.random.default_rng(0).permutation(order[is_whole])
    shuffled = (values | {name: values[name][order]} for name in unique.fields)
    expected = max(int(unique.repeats(x, parent).sum()) for x in shuffled)
    for fewer in itertools.combinations(unique.fields, len(unique.fields) - 1):  # each is needed
        groups = combined(parent[is_whole], *(values[name][is_whole] for name in fewer))
        expected = min(expected, int(is_repeat(groups).sum()))
    # A label that too few people repeat cannot be an exception, so its repeats count as errors.
    is_strict = errors <= typing_errors(len(parent)) and is_enough(expected, errors)
    is_clear = is_strict or (unique.repeatable and errors <= expected / 2)
    return expected if is_clear and expected >= 2 * ENOUGH_EXPECTED else 0
