"""What every reshape is, and what the search for one is given."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from msgspec import Struct

from ihh_er.base.arrays import Array, Rows, distinct
from ihh_er.export.contents import Contents, Plate, PlateRows
from ihh_er.export.gate import Gate
from ihh_er.export.learning.invariants import Invariants
from ihh_er.export.plates.rows import people_of
from ihh_er.export.plates.samples import within
from ihh_er.export.rules.names import field_of, part_of
from ihh_er.export.rules.never import parse_never
from ihh_er.export.rules.terms import names_in
from ihh_er.export.rules.wording import Rule

PlateTree = tuple[Plate, ...]  # parents first

ROW = part_of("", "row")  # goes forward with each row's values: its place in the layout's plate


class Reshape(Struct, frozen=True, eq=False, omit_defaults=True):
    """A pair of inverse functions on an export's rows, as a NumPyro `Transform` is on arrays.

    Each method is given the plates as they are before the reshape. A plate or a field that it
    makes is named as a part of the one that it comes from. Values of no field are ignored.
    """

    plate: str

    @property
    def reads(self) -> set[str]:
        """The plates that it needs. A sample of people that lacks one is left as it is."""
        return {self.plate}

    def plates(self, plates: PlateTree) -> PlateTree:
        """Returns the plates as they are after it."""
        return plates

    def forward(self, plates: PlateTree, contents: Contents) -> Contents:
        """Returns the rows as the model sees them."""
        return contents

    def inverse(self, plates: PlateTree, contents: Contents) -> Contents:
        """Returns the rows that `forward` was given, or for drawn rows, the nearest valid ones."""
        return contents

    def declare(self, plates: PlateTree, invariants: Invariants) -> None:
        """Adds what holds of the reshaped rows by construction, for the model to keep."""

    def rule(self) -> Rule | None:
        """Returns what `inverse` ensures of the plate's rows, if a reader would want to know."""
        return None

    def broken(self, plates: PlateTree, contents: Contents) -> Array:
        """Marks the plate's rows that break its `rule`."""
        raise NotImplementedError


def named(plates: PlateTree, name: str | None) -> Plate:
    return next(plate for plate in plates if plate.name == name)


def lineage(plates: PlateTree, name: str | None) -> list[str]:
    """Lists a plate and its ancestors, from the bottom."""
    return [name, *lineage(plates, named(plates, name).parent)] if name else []


def ancestor_rows(plates: PlateTree, contents: Contents, name: str, ancestor: str) -> Array:
    """Returns, for each row of a plate, its row in that plate or in one above it."""
    line, rows = lineage(plates, name), np.arange(len(contents[name].parent))
    for below in line[: line.index(ancestor)]:
        rows = contents[below].parent[rows]
    return rows


def with_plates(plates: PlateTree, name: str, *others: Plate) -> PlateTree:
    """Returns the plates with the others in the place of the named one."""
    return tuple(x for plate in plates for x in (others if plate.name == name else [plate]))


def with_values(contents: Contents, name: str, values: Rows) -> Contents:
    """Returns the contents with these values added to one plate's, or in place of them."""
    return contents | {name: PlateRows(contents[name].values | values, contents[name].parent)}


def combined(*columns: Array) -> Array:
    """Numbers the combinations of values by their first rows. A blank is a value like any other.

    >>> combined(np.array([7, 7, 7, 3]), np.array([np.nan, 1, np.nan, 1])).tolist()
    [0, 1, 0, 2]
    """
    codes = (pd.factorize(x)[0] if x.dtype.kind == "f" else x for x in columns)
    return distinct({str(i): x for i, x in enumerate(codes)})[1]


def is_repeat(groups: Array) -> Array:
    """Marks the rows that are not the first of their group, as `combined` numbers them."""
    return groups <= np.maximum.accumulate(np.append(-1, groups))[:-1]


@dataclass(frozen=True)
class RealExport:
    """One sample's real rows, as the `steps` so far have left them.

    Attributes:
        whole: All the plates, whether or not the sample has them.
        wider: Those that a sample of more people has too, and that are searched there.
    """

    whole: PlateTree
    contents: Contents
    min_people: int
    steps: tuple[Reshape, ...] = ()
    wider: Collection[str] = ()

    @cached_property
    def plates(self) -> PlateTree:
        return within(self.whole, self.contents)

    def has_had(self, kind: str, plate: str) -> bool:
        """Tells whether a step with this tag was applied to the plate, or to the one it halves."""
        tags = (x.__struct_config__.tag for x in self.steps if x.plate in (plate, field_of(plate)))
        return kind in tags

    @cached_property
    def gates(self) -> dict[str, Gate]:
        people = people_of(self.plates, self.contents)
        return {name: Gate(owners, self.min_people) for name, owners in people.items()}

    @cached_property
    def declared(self) -> set[str]:
        """The fields that the spec's rules name, which must therefore stay as they are."""
        names = set[str]()
        for plate in self.whole:
            line = [named(self.whole, x) for x in lineage(self.whole, plate.name)[::-1]]
            fields = {name: field for x in line for name, field in x.fields.items()}
            names = names.union(*(names_in(parse_never(text, fields)) for text in plate.never))
            names |= {x for name, f in plate.fields.items() if f.after for x in (name, f.after)}
        return names

    def below(self, plate: Plate) -> list[Plate]:
        """Lists the plate's descendants."""
        return [x for x in self.whole if plate.name in lineage(self.whole, x.parent)]

    def searched_below(self, plate: Plate) -> list[Plate]:
        """Lists those of them whose widest sample this is."""
        names = {x.name for x in self.below(plate)}.difference(self.wider)
        return [x for x in self.plates if x.name in names]

    def is_referred_to(self, plate: Plate) -> bool:
        """Tells whether a link counts on the positions of the plate's rows."""
        return any(field.refers == plate.name for x in self.whole for field in x.fields.values())

    def is_a_leaf(self, plate: Plate) -> bool:
        return not self.below(plate) and not self.is_referred_to(plate)

    def has_siblings(self, plate: Plate) -> bool:
        """Tells whether enough people have several rows of the plate under one parent."""
        is_later = np.diff(self.contents[plate.name].parent, prepend=-1) == 0
        return self.gates[plate.name].passes(is_later)


def of_kind(plate: Plate, *kinds: str) -> list[str]:
    """Lists the plate's fields of these kinds, without its links."""
    return [name for name, x in plate.fields.items() if x.kind in kinds and not x.refers]
