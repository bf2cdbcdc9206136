"""Columns that are the slots of one list, such as DX1 to DX20, as rows under their row."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.contents import Contents, Field, Plate, PlateRows
from ihh_er.export.layout.labels import SHARED_LABEL
from ihh_er.export.plates.rows import places
from ihh_er.export.reshapes.reshape import (
    ROW,
    PlateTree,
    RealExport,
    Reshape,
    combined,
    is_repeat,
    named,
    of_kind,
    with_plates,
    with_values,
)
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, typing_errors
from ihh_er.export.rules.names import part_of, spoken

_LEAST_SHARED = 0.25  # of a slot's labels. The first has a few of its own; set by hand


class Slots(Reshape, frozen=True, tag="slots"):
    """Moves the labels of the fields, which are filled from the left, to a new plate below."""

    fields: tuple[str, ...]

    @property
    def _names(self) -> tuple[str, str]:
        """Of the new plate, and of its one field."""
        first, last = self.fields[0], spoken(self.fields[-1])
        return part_of(self.plate, f"{spoken(first)} to {last}"), part_of(first, f"to {last}")

    def _labels(self, plate: Plate) -> tuple[str, ...]:
        return tuple(dict.fromkeys(x for name in self.fields for x in plate.fields[name].labels))

    def plates(self, plates: PlateTree) -> PlateTree:
        plate, (below, field) = named(plates, self.plate), self._names
        fields = {name: x for name, x in plate.fields.items() if name not in self.fields}
        listed = Plate(
            below, self.plate, {field: Field(spoken(field), "label", self._labels(plate))}
        )
        return with_plates(plates, self.plate, replace(plate, fields=fields), listed)

    def codes(self, plate: Plate, values: Rows) -> Array:
        """Returns each slot's position among the labels of all, with the shape (rows, slots)."""
        position = {label: i for i, label in enumerate(self._labels(plate))}
        tables = {x: [*map(position.get, plate.fields[x].labels), np.nan] for x in self.fields}
        return np.column_stack([_looked_up(tables[x], values[x]) for x in self.fields])

    def forward(self, plates: PlateTree, contents: Contents) -> Contents:
        values, (below, field) = contents[self.plate].values, self._names
        codes = self.codes(named(plates, self.plate), values)
        rows, slots = np.nonzero(~np.isnan(codes))
        return contents | {
            below: PlateRows({ROW: values[ROW][rows], field: codes[rows, slots]}, rows)
        }

    def inverse(self, plates: PlateTree, contents: Contents) -> Contents:
        """Refills the slots. One that lacks a label takes its longest prefix, or the shared label.

        If it has neither, or the list has that prefix already, the list ends there.
        """
        plate, (below, field) = named(plates, self.plate), self._names
        (values, parent), slots, labels = contents[below], {}, self._labels(plate)
        lists = np.full((len(contents[self.plate].parent), len(self.fields)), np.nan)
        lists[parent, places(parent)[0]] = values[field]
        code_of = {label: code for code, label in enumerate(labels)}
        for slot, name in enumerate(self.fields):
            own = {label: code for code, label in enumerate(plate.fields[name].labels)}
            options = ([*(x[:n] for n in range(len(x), 0, -1)), SHARED_LABEL] for x in labels)
            texts = [next((x for x in choices if x in own), "") for choices in options]
            written = _looked_up([*map(code_of.get, texts), np.nan], lists[:, slot])
            is_twice = (lists == written[:, None]).any(1) & (written != lists[:, slot])
            has_ended = np.isnan(written) | (is_twice & (written != code_of.get(SHARED_LABEL)))
            lists[has_ended, slot:] = np.nan
            slots[name] = _looked_up([*map(own.get, texts), np.nan], lists[:, slot])
            lists[~has_ended, slot] = written[~has_ended]
        return with_values(contents, self.plate, slots)


def _looked_up(table: list, codes: Array) -> Array:
    """Returns the table's entry for each code, and its last one for a blank."""
    return np.array(table, float)[np.nan_to_num(codes, nan=-1).astype(int)]


def find_slots(real: RealExport, plate: Plate) -> Iterator[Slots]:
    """Yields each list of fields that share their labels, fill from the left and seldom repeat."""
    values, runs = real.contents[plate.name].values, list[list[str]]()
    fixed = {*real.declared, plate.sequence, *(name for x in plate.unique for name in x)}
    labels = {x: {*plate.fields[x].labels} for x in of_kind(plate, "label") if x not in fixed}
    for name, own in labels.items():
        # One label in common may be only the one that stands for the rare ones.
        alike = [run for run in runs if any(len(own & labels[other]) > 1 for other in run)]
        runs = [*(x for x in runs if x not in alike), [*itertools.chain(*alike), name]]
    for run in runs:
        uses = Counter(label for name in run for label in labels[name])
        shared = {x: np.mean([uses[label] > 1 for label in labels[x]]) for x in labels if x in run}
        slots = Slots(plate.name, tuple(x for x in shared if shared[x] > _LEAST_SHARED))
        if len(slots.fields) > 2:
            is_blank = np.isnan(codes := slots.codes(plate, values))
            gaps = np.sum((is_blank[:, :-1] & ~is_blank[:, 1:]).any(1))
            varies = is_blank[:, -1].mean() > 1 / 2  # columns that are mostly full have roles
            if varies and gaps <= typing_errors(len(codes)) and _avoids_repeats(codes):
                yield slots


def _avoids_repeats(codes: Array) -> bool:
    """Tells whether a row has a label twice far less often than by chance, as answers would not.

    The label that is repeated most is left out, since it may stand for all of the rare ones.
    """
    rows, labels = np.nonzero(~np.isnan(codes))[0], codes[~np.isnan(codes)].astype(int)
    real, by_chance = (
        np.bincount(x[is_repeat(combined(rows, x))], minlength=labels.max(initial=0) + 1)
        for x in (labels, np.random.default_rng(0).permutation(labels))
    )
    is_clear = (by_chance - 2 * real)[real < by_chance / 4].sum() >= ENOUGH_EXPECTED
    return bool(is_clear and np.isin(labels, np.flatnonzero(real <= by_chance / 4)).mean() > 1 / 4)
