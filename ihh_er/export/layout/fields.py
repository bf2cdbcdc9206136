"""The plates' fields, as they are gathered: each goes to the highest plate that it is fixed in."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.text import matching_names, name_key
from ihh_er.export.contents import DAY, Field, Plate
from ihh_er.export.files import Cells, File
from ihh_er.export.layout.groups import STRAY, Pairs, are_strays, as_codes, commonest_in, recoded
from ihh_er.export.layout.keys import Place, by_place, unused_name
from ihh_er.export.layout.tree import Tree
from ihh_er.schema.spec import Spec

NO_YES = ("no", "yes")
_SLIPS = 0.002  # of the rows. Far more stays than that cross midnight, even in a clinic


class Fields:
    """The fields of every plate, with their values in the order of the files.

    Attributes:
        ancestors: The `ancestry` of each plate.
        gates: For the rows of each plate.
        unprotected: A column's values and labels before the rare ones were hidden, by its field.
        files: The file that each field came from.
    """

    def __init__(self, files: Mapping[str, File], tree: Tree, spec: Spec) -> None:
        self._files, self._tree, self._spec = files, tree, spec
        self.ancestors = {plate: tree.ancestry(plate) for plate in tree.parents}
        self.gates = {plate: tree.gate(plate, spec.min_people) for plate in tree.parents}
        self.values: dict[str, Rows] = {plate: {} for plate in tree.parents}
        self.unprotected: dict[str, tuple[Array, list[str]]] = {}
        self.files: dict[str, str] = {}
        self._fields: dict[str, dict[str, Field]] = {plate: {} for plate in tree.parents}
        self._pairs: dict[tuple[str, str], Pairs] = {}

    def pairs(self, plate: str, above: str) -> Pairs:
        """Pairs of a plate's rows that are under one row of a plate above it."""
        if (plate, above) not in self._pairs:
            self._pairs[plate, above] = Pairs(self.ancestors[plate][above])
        return self._pairs[plate, above]

    def lifted(self, plate: str, values: Array, cells: Cells | None = None) -> tuple[str, Array]:
        """The highest plate within whose rows the values are constant, and its values.

        If they are those of a column's `cells`, its `fixed` has the last word.
        """
        is_fixed = cells.rules.fixed if cells else None
        for above in list(self.ancestors[plate])[1:] if is_fixed is not False else ():
            groups, size = self.ancestors[plate][above], len(self._tree.rows[above])
            pairs = self.pairs(plate, above)
            # A list of people in which a few are there twice has too few pairs to prove anything.
            is_a_list = above not in self._files and abs(len(groups) - size) <= STRAY * size
            is_likely = is_a_list and cells is not None and pairs.never_differ_in(values)
            if is_fixed or is_likely or pairs.agree_in(values):
                plate, values = above, commonest_in(groups, values, size)
        return plate, values

    def add(self, home: str, file_name: str, field: Field, values: Array) -> str:
        """Puts a field in a plate, and returns its name, which no other plate has."""
        taken = {name for fields in self._fields.values() for name in fields}
        name = field.heading or "unnamed"
        name = unused_name(f"{name} ({file_name})" if name in taken else name, taken)
        self._fields[home][name], self.values[home][name] = field, values
        self.files[name] = file_name
        return name

    def twin(self, plate: str, field: Field, labels: Sequence[str], values: Array) -> str | None:
        """The field above, from another file, that has this heading and these values."""
        for above in list(self.ancestors[plate])[1:]:
            for name, other in self._fields[above].items():
                is_alike = (other.kind, other.step) == (field.kind, field.step)
                if not is_alike or name_key(other.heading) != name_key(field.heading):
                    continue
                theirs, their_labels = self.unprotected[name]
                theirs = theirs[self.ancestors[plate][above]]
                if labels:
                    position = {label: code for code, label in enumerate(labels)}
                    codes = [position.get(label, -1) for label in their_labels]
                    theirs = np.append(codes, np.nan)[as_codes(theirs)]
                is_known = ~np.isnan(values)
                ours, theirs = values[is_known], theirs[is_known]
                by_chance = np.count_nonzero(ours != np.random.default_rng(0).permutation(theirs))
                differing = np.count_nonzero(ours != theirs)
                if not np.isnan(theirs).mean() > 0.5 and are_strays(differing, by_chance):
                    return name
        return None

    def time_on(self, plate: str, dates: Array) -> str | None:
        """The field, in a plate or above it, whose times are on the dates of that plate's rows."""
        is_known = ~np.isnan(dates)
        slips = {
            name: np.mean((self.from_above(plate, name) // DAY * DAY != dates)[is_known])
            for above in self.ancestors[plate]
            for name, field in self._fields[above].items()
            if field.kind == "time" and field.step < DAY
        }
        return min((x for x in slips if slips[x] <= _SLIPS), key=slips.__getitem__, default=None)

    def note(
        self, plate: str, heading: str, labels: Sequence[str], values: Array
    ) -> tuple[str | None, tuple[int, ...]]:
        """A field that is in no column, and the labels that it keeps. Rare ones are left out."""
        counts = self.gates[plate].holders(as_codes(values), len(labels))
        is_common = self.gates[plate].admits(counts) | (counts == max(counts.max(), 1))
        shown = np.flatnonzero(is_common)
        if shown.tolist() in ([], [int(labels is NO_YES)]):
            return None, ()
        positions = np.where(is_common, is_common.cumsum() - 1, counts[shown].argmax())
        values = recoded(values, positions)
        home, values = self.lifted(plate, values) if not np.isnan(values).any() else (plate, values)
        field = Field(heading, "label", tuple(labels[code] for code in shown.tolist()))
        return self.add(home, plate, field, values), tuple(shown.tolist())

    def field(self, name: str) -> Field:
        return next(fields[name] for fields in self._fields.values() if name in fields)

    def labelled(self, plate: str) -> list[str]:
        """The fields of labels in a plate or above it."""
        return [name for name in self._visible(plate).values() if self.field(name).labels]

    def from_above(self, plate: str, name: str) -> Array:
        """A field's value for each row of a plate that is in or under its own."""
        home = next(above for above in self.ancestors[plate] if name in self.values[above])
        return self.values[home][name][self.ancestors[plate][home]]

    def plate(self, name: str, ordering: Sequence[str]) -> Plate:
        """The finished plate. Its sequence is the first of the `ordering` fields that it has."""
        parent, fields = self._tree.parents[name], self._fields[name]
        sequence = next((x for x in ordering if x in fields and parent), None)
        visible = self._visible(name)
        for field_name, field in fields.items():
            if field.after is not None:
                anchors = matching_names(field.after, visible)
                fields[field_name] = replace(field, after=visible[anchors[0]] if anchors else None)
        return Plate(name, parent, fields, sequence, self._never(name))

    def _visible(self, plate: str) -> dict[str, str]:
        """The names of a plate's fields and its ancestors', by heading. The lowest has the say."""
        above = reversed(self.ancestors[plate])
        return {field.heading: name for a in above for name, field in self._fields[a].items()}

    def _never(self, plate: str) -> tuple[str, ...]:
        """A table's own expressions, and those of the export that name its columns best."""
        if plate not in self._files:
            return ()

        def mentions(text: str, file_name: str) -> int:
            return sum(name_key(h) in name_key(text) for h in self._visible(file_name) if h)

        files = [name for name in self._tree.parents if name in self._files]
        return tuple(
            text
            for text in self._files[plate].spec.never
            if text not in self._spec.never or plate == max(files, key=lambda f: mentions(text, f))
        )


def in_rules(files: Sequence[File]) -> set[Place]:
    """The columns that the spec's `never` or `after` may be about, which stay as they are."""
    fields = {place: cells.field for place, cells in by_place(*files).items() if cells.field}
    texts = [text for file in files for text in file.spec.never]
    texts += [f"{x.heading} {x.after}" for x in fields.values() if x.after]
    return {p for p, x in fields.items() if any(name_key(x.heading) in name_key(t) for t in texts)}
