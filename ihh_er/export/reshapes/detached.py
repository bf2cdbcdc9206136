"""What a wider sample of people lacks comes last, so that the rest can be learned from that one."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from ihh_er.export.contents import Contents, Field, Plate, PlateRows
from ihh_er.export.reshapes.reshape import PlateTree, RealExport, Reshape, with_values
from ihh_er.export.rules.names import part_of


class Detached(Reshape, frozen=True, tag="detached"):
    """Moves some plates to the end. Before them come the fields that they gave to other plates.

    Those fields, such as a visit's flags or a person's levels, become one row under their own.

    Attributes:
        plate: The first of the plates that are moved.
        last: All of those plates.
        fields: By the name of their plate.
    """

    last: tuple[str, ...]
    fields: dict[str, tuple[str, ...]]

    def _below(self, name: str) -> str:
        return part_of(name, f"from the last {len(self.last)} tables")

    def plates(self, plates: PlateTree) -> PlateTree:
        def with_fields(plate: Plate, are_moved: bool) -> dict[str, Field]:
            moved = self.fields.get(plate.name, ())
            return {name: x for name, x in plate.fields.items() if (name in moved) == are_moved}

        first = [x for x in plates if x.name not in self.last]
        below = [Plate(self._below(x.name), x.name, with_fields(x, True)) for x in first]
        return (
            *(replace(plate, fields=with_fields(plate, False)) for plate in first),
            *(plate for plate in below if plate.fields),
            *(plate for plate in plates if plate.name in self.last),
        )

    def forward(self, plates: PlateTree, contents: Contents) -> Contents:
        return contents | {
            self._below(name): PlateRows(values, np.arange(len(parent)))
            for name in self.fields
            for values, parent in [contents[name]]
        }

    def inverse(self, plates: PlateTree, contents: Contents) -> Contents:
        for name in self.fields:
            contents = with_values(contents, name, contents[self._below(name)].values)
        return contents


def find_detached(real: RealExport, wider: Contents) -> Iterator[Detached]:
    """Yields the step after which the plates that a wider sample has are whole in it, and first."""
    lacking = {
        plate.name: tuple(x for x in plate.fields if x not in wider[plate.name].values)
        for plate in real.plates
        if plate.name in wider
    }
    fields = {name: x for name, x in lacking.items() if x and real.declared.isdisjoint(x)}
    last = tuple(plate.name for plate in real.plates if plate.name not in wider)
    if fields or last != tuple(plate.name for plate in real.plates[len(lacking) :]):
        yield Detached(last[0], last, fields)
