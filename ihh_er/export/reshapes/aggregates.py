"""A total, a greatest value or an "any" over the rows below, which is computed after the draw."""

import functools
import itertools
from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.export.contents import Contents, Plate
from ihh_er.export.learning.density import grid_and_limits
from ihh_er.export.learning.invariants import Invariants
from ihh_er.export.plates.rows import only
from ihh_er.export.reshapes.reshape import (
    PlateTree,
    RealExport,
    Reshape,
    ancestor_rows,
    combined,
    is_repeat,
    lineage,
    named,
    of_kind,
    with_plates,
    with_values,
)
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, FEW_VALUES, is_off_mode, typing_errors
from ihh_er.export.rules.names import spoken
from ihh_er.export.rules.terms import are_equal, on_grid
from ihh_er.export.rules.wording import Rule


class Aggregate(Reshape, frozen=True, tag="aggregate"):
    """Computes the field from the rows of `child`.

    A number leaves the model, and a person in whom it passes its limits is dropped. An "any" stays,
    since other fields may depend on it, and is then corrected.

    Attributes:
        source: The child's field. With none, each row counts as 1.
        values: The field's two limits, or for an "any", its no and its yes.
        empty: Its value if no row has one. None is a blank.
        marks: For an "any", the source's values that make it yes.
    """

    field: str
    child: str
    operation: Literal["sum", "max", "any"]
    source: str | None
    values: tuple[float, float]
    empty: float | None = None
    step: float = 0.0
    marks: tuple[float, ...] = ()

    @property
    def reads(self) -> set[str]:
        return {self.plate, self.child}

    def computed(self, plates: PlateTree, contents: Contents) -> Array:
        owners = ancestor_rows(plates, contents, self.child, self.plate)
        each = contents[self.child].values[self.source] if self.source else np.ones(len(owners))
        each = 1.0 * np.isin(each, self.marks) if self.operation == "any" else each
        owners, each = owners[~np.isnan(each)], each[~np.isnan(each)]
        result = np.full(
            len(contents[self.plate].parent), np.nan if self.empty is None else self.empty
        )
        result[owners] = -np.inf if self.operation == "max" else 0
        (np.maximum if self.operation == "max" else np.add).at(result, owners, each)
        if self.operation == "any":
            result[owners] = np.where(result[owners], *self.values[::-1])
        return on_grid(result, self.step)

    def broken(self, plates: PlateTree, contents: Contents) -> Array:
        real, computed = contents[self.plate].values[self.field], self.computed(plates, contents)
        return ~are_equal(real, computed) & ~(np.isnan(real) & np.isnan(computed))

    def plates(self, plates: PlateTree) -> PlateTree:
        plate = named(plates, self.plate)
        fields = {
            k: x for k, x in plate.fields.items() if k != self.field or self.operation == "any"
        }
        return with_plates(plates, self.plate, replace(plate, fields=fields))

    def inverse(self, plates: PlateTree, contents: Contents) -> Contents:
        values, top = self.computed(plates, contents), lineage(plates, self.plate)[-1]
        is_beyond = (values < min(self.values)) | (values > max(self.values))
        people = ancestor_rows(plates, contents, self.plate, top)[is_beyond]
        contents = with_values(contents, self.plate, {self.field: values})
        return only(plates, contents, {top: ~np.isin(contents[top].parent, people)})

    def declare(self, plates: PlateTree, invariants: Invariants) -> None:
        if self.operation == "any":
            invariants.unwritten.add(self.field)

    def rule(self) -> Rule:
        source, rows = spoken(self.source or ""), f"its rows in {spoken(self.child)}"
        words = {
            "sum": f"= the sum of {source} over {rows}" if source else f"= the number of {rows}",
            "max": f"= the greatest {source} of {rows}",
            "any": f"says whether any of {rows} has a certain {source}",
        }
        return Rule(self.plate, f"{spoken(self.field)} {words[self.operation]}", self.field)


def find_aggregates(real: RealExport, plate: Plate) -> Iterator[Aggregate]:
    """Yields each field that the rows of a plate below give, but for typing errors."""
    fixed = {*real.declared, plate.sequence, *(name for x in plate.unique for name in x)}
    fixed |= {x.field for x in real.steps if isinstance(x, Aggregate)}
    children = [x for x in real.searched_below(plate) if real.has_siblings(x)]
    below = [_Below(real, plate, child) for child in children]
    for name in (x for x in of_kind(plate, "number", "label") if x not in fixed):
        candidates = (x for rows in below for x in rows.candidates(name))
        for candidate in candidates:
            errors = candidate.broken(real.plates, real.contents)
            if errors.sum() <= typing_errors(len(errors)):
                yield candidate
                break


class _Below:
    """The rows of a child plate, as the source of a field of a plate above it."""

    def __init__(self, real: RealExport, plate: Plate, child: Plate) -> None:
        self._real, self._plate, self._child = real, plate, child
        self._values, self._gate = real.contents[child.name].values, real.gates[child.name]
        self._owners = ancestor_rows(real.plates, real.contents, child.name, plate.name)

    def candidates(self, name: str) -> Iterator[Aggregate]:
        real, plate = self._real, self._plate
        values, gate = real.contents[plate.name].values[name], real.gates[plate.name]
        sizes, common = np.bincount(self._owners, minlength=len(values)), gate.common(values)
        telling = values[(sizes > 1) & ~np.isnan(values)]
        if not len(telling) or is_off_mode(telling).sum() < 2 * ENOUGH_EXPECTED:
            return
        like = functools.partial(Aggregate, plate.name, name, self._child.name)
        if len(common) == 2 and np.isin(telling, common).all():
            for no, yes in (common.tolist(), common.tolist()[::-1]):
                empty = None if np.isnan(values[sizes == 0]).any() else no
                for source in self._holdings:
                    if marks := self._marks(source, values == yes):
                        yield like("any", source, (no, yes), empty, marks=marks)
        elif plate.fields[name].kind == "number" and (grid := grid_and_limits(values, gate, 0)):
            step, limits, numbers = grid[0], grid[1:], of_kind(self._child, "number")
            sources = itertools.product([None, *numbers], (0.0, None))
            yield from (like("sum", source, limits, empty, step) for source, empty in sources)
            yield from (like("max", source, limits, None, step) for source in numbers)

    @functools.cached_property
    def _holdings(self) -> dict[str, tuple[Array, Array, Array]]:
        """For each field of few values: the common ones, and each pair of an owner and a place."""
        holdings = {}
        for source in of_kind(self._child, "label", "number"):
            each = self._values[source]
            common = self._gate.common(each)
            if len(common) <= FEW_VALUES or self._child.fields[source].labels:
                is_first = np.isin(each, common) & ~is_repeat(combined(self._owners, each))
                places = common.searchsorted(each[is_first])
                holdings[source] = common, self._owners[is_first], places
        return holdings

    def _marks(self, source: str, is_yes: Array) -> tuple[float, ...]:
        """Returns the source's values that come only under a yes, far more often than by chance."""
        (common, owners, places), labels = self._holdings[source], self._child.fields[source].labels
        is_clear = -np.bincount(places) * np.log(is_yes.mean()) >= ENOUGH_EXPECTED
        errors = np.bincount(places, ~is_yes[owners])
        marks = common[is_clear & (errors <= typing_errors(len(is_yes)))]
        # Many unrelated values could match any flag. If all rows have a mark, the flag causes them.
        is_a_family = labels and len({labels[int(code)][:1] for code in marks}) == 1
        if not (0 < len(marks) <= 2 or is_a_family):
            return ()
        has_others = self._gate.passes(is_yes[self._owners] & ~np.isin(self._values[source], marks))
        return tuple(marks.tolist()) if has_others else ()
