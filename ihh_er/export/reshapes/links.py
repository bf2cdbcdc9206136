"""An optional link: results are under their visit if they name one, and else under the person."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from ihh_er.export.contents import Contents, Plate, PlateRows
from ihh_er.export.plates.rows import in_order, joined, only
from ihh_er.export.reshapes.reshape import (
    PlateTree,
    RealExport,
    Reshape,
    ancestor_rows,
    lineage,
    named,
)
from ihh_er.export.reshapes.unique import Unique, find_unique
from ihh_er.export.rules.names import part_of


class LinkSplit(Reshape, frozen=True, tag="link"):
    """Moves the plate under the one that `link` refers to. Rows with a blank stay, in a twin.

    The plate's descendants are split with it. Both come last, so that they know all other plates.
    """

    link: str

    def _branch(self, plates: PlateTree) -> PlateTree:
        return tuple(x for x in plates if self.plate in lineage(plates, x.name))

    def _twins(self, plates: PlateTree) -> dict[str, str]:
        """Maps each plate and field of the branch to its name among the rows with no link."""
        names = (name for x in self._branch(plates) for name in (x.name, *x.fields))
        suffix = f"with no {named(plates, self.plate).fields[self.link].heading}"
        return {name: part_of(name, " ".join(suffix.split())) for name in names}

    def plates(self, plates: PlateTree) -> PlateTree:
        (top, *below), twins = self._branch(plates), self._twins(plates)
        fields = {name: field for name, field in top.fields.items() if name != self.link}
        sequence = None if top.sequence == self.link else top.sequence
        unique = tuple(names for names in top.unique if self.link not in names)
        within = tuple(tuple(x for x in names if x != self.link) for names in top.unique)
        rest = replace(top, fields=fields, sequence=sequence, unique=unique)
        linked = replace(
            rest, parent=top.fields[self.link].refers, unique=tuple(filter(None, within))
        )
        others = [x for x in plates if x not in (top, *below)]
        return (*others, linked, *below, *(_renamed(x, twins) for x in (rest, *below)))

    def forward(self, plates: PlateTree, contents: Contents) -> Contents:
        plate, (values, parent) = named(plates, self.plate), contents[self.plate]
        target, twins = str(plate.fields[self.link].refers), self._twins(plates)
        owners = ancestor_rows(plates, contents, target, str(plate.parent))
        rows = owners.searchsorted(parent) + values[self.link]
        has_link = rows < owners.searchsorted(parent, "right")
        linked, rest = (only(plates, contents, {self.plate: x}) for x in (has_link, ~has_link))
        linked[self.plate] = linked[self.plate]._replace(parent=rows[has_link].astype(int))
        for x in self._branch(plates):
            renamed = {twins.get(name, name): v for name, v in rest[x.name].values.items()}
            linked[twins[x.name]] = PlateRows(renamed, rest[x.name].parent)
        return in_order(self.plates(plates), linked, {})

    def inverse(self, plates: PlateTree, contents: Contents) -> Contents:
        plate, (values, rows) = named(plates, self.plate), contents[self.plate]
        target, twins = str(plate.fields[self.link].refers), self._twins(plates)
        owners = ancestor_rows(plates, contents, target, str(plate.parent))
        positions = (rows - owners.searchsorted(owners[rows])).astype(float)
        linked = contents | {self.plate: PlateRows(values | {self.link: positions}, owners[rows])}
        rest = {}
        for x in self._branch(plates):
            values, parent = contents[twins[x.name]]
            blanks = np.full(len(parent), np.nan)
            rest[x.name] = PlateRows({k: values.get(twins[k], blanks) for k in x.fields}, parent)
        contents = contents | joined(self._branch(plates), [linked, rest])
        values = contents[self.plate].values
        keys = {self.plate: values[plate.sequence]} if plate.sequence else {}
        return in_order(plates, contents, keys)


def _renamed(plate: Plate, names: dict[str, str]) -> Plate:
    def new(name: str | None) -> str | None:
        return name and names.get(name, name)

    fields = {names[name]: replace(x, after=new(x.after)) for name, x in plate.fields.items()}
    unique = tuple(tuple(names[name] for name in x) for x in plate.unique)
    return Plate(
        names[plate.name], new(plate.parent), fields, new(plate.sequence), plate.never, unique
    )


def find_link(real: RealExport, plate: Plate) -> Iterator[LinkSplit | Unique]:
    """Yields a split by the plate's link to the deepest plate under its parent, if it has one."""
    lines = {
        name: lineage(real.plates, field.refers)
        for name, field in plate.fields.items()
        if field.refers and name not in real.declared
    }
    links = [x for x, line in lines.items() if plate.parent in line[1:] and plate.name not in line]
    branch = [plate, *real.below(plate)]
    # The spec's rules go by headings, so a plate above must not hide one of the branch's own.
    headings = {field.heading for x in branch for field in x.fields.values()}
    if any(x.never for x in branch):
        fields = {x: {k for y in lines[x] for k in named(real.plates, y).fields} for x in links}
        links = [name for name in links if headings.isdisjoint(fields[name])]
    if links and not any(map(real.is_referred_to, branch)):
        yield from find_unique(real, plate)  # which neither half could see to alone
        yield LinkSplit(plate.name, max(links, key=lambda name: len(lines[name])))
