"""A person's fields that come from other tables, as one row of a plate under the person."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from ihh_er.export.contents import Contents, Plate, PlateRows
from ihh_er.export.plates.rows import everyone_in
from ihh_er.export.reshapes.reshape import (
    PlateTree,
    RealExport,
    Reshape,
    named,
    with_plates,
    with_values,
)
from ihh_er.export.rules.names import part_of


class Detached(Reshape, frozen=True, tag="detached"):
    """Moves the fields that only the sampled people have, such as their flags and levels.

    The fields that stay can then be learned from everyone in the people's own table.
    """

    fields: tuple[str, ...]

    @property
    def _below(self) -> str:
        return part_of(self.plate, "from other tables")

    def plates(self, plates: PlateTree) -> PlateTree:
        plate = named(plates, self.plate)
        own = {name: field for name, field in plate.fields.items() if name not in self.fields}
        below = Plate(self._below, self.plate, {name: plate.fields[name] for name in self.fields})
        return with_plates(plates, self.plate, replace(plate, fields=own), below)

    def forward(self, plates: PlateTree, contents: Contents) -> Contents:
        values, people = contents[self.plate]
        return contents | {self._below: PlateRows(values, np.arange(len(people)))}

    def inverse(self, plates: PlateTree, contents: Contents) -> Contents:
        return with_values(contents, self.plate, contents[self._below].values)


def find_detached(real: RealExport, read: Contents) -> Iterator[Detached]:
    """Yields one for each top plate that was `read` for more people than its other tables were."""
    for plate in real.plates:
        if everyone := read.get(everyone_in(plate.name)):
            fields = tuple(name for name in plate.fields if name not in everyone.values)
            if fields and real.declared.isdisjoint(fields):
                yield Detached(plate.name, fields)
