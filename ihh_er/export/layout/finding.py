"""`lay_out`: from files to plates, and to the `Layout` that turns plates back into files."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.errors import InputError, quoted, suggestion
from ihh_er.base.text import matching_names, name_key
from ihh_er.export.contents import Contents, Field, Plate
from ihh_er.export.files import UNREADABLE, Cells, File, titles
from ihh_er.export.layout.columns import Column, Identifier, Listed, Placeholder, Value
from ihh_er.export.layout.groups import (
    STRAY,
    Pairs,
    are_strays,
    as_codes,
    as_values,
    commonest_in,
    holders,
)
from ihh_er.export.layout.identifiers import Pattern, pattern_of
from ihh_er.export.layout.keys import Key, Place, find_keys, unused_name
from ihh_er.export.layout.labels import Change, Pooled, pooled, rare_words, without_rare_codes
from ihh_er.export.layout.layout import KeyColumns, Layout, Table
from ihh_er.export.layout.lookups import SharedKey, listed_columns, placeholder
from ihh_er.export.layout.nesting import Tree, find_parents, join, references_of
from ihh_er.export.layout.order import order_of, sequence_of
from ihh_er.export.layout.two_columns import two_column_links
from ihh_er.schema.spec import Spec

_NO_YES = ("no", "yes")
_MANY_FILES = 5  # with fewer, each could be of one sex or one year of birth by design


def lay_out(files: Sequence[File], spec: Spec) -> tuple[Layout, Contents]:
    """The layout of an export, and its rows as plates. Neither holds a rare label."""
    names = [file.name for file in files]
    for name in spec.tables:
        if not matching_names(name, names):
            raise InputError(
                f"The spec has [tables.{name}], but the export has no file {quoted(name)}. "
                f"{suggestion(name, names)}"
            )
    filled = [file for file in files if file.size]
    keys = find_keys(filled, spec.unit)
    links = two_column_links(filled, keys)
    references = references_of(filled, keys, links)
    tree = join(find_parents(filled, keys, references, spec.unit), filled, keys, references)
    for plate, rows in tree.rows.items():
        if not len(rows):
            raise InputError(
                f"No row of {quoted(plate)} joins {quoted(tree.parents[plate])}. If they are not "
                f'linked, set parent = "none" under [tables.{plate}] in the spec.'
            )
    layout, contents = _Finder(files, keys, _one_to_one_first(tree), spec).result()
    used = tuple(link for link in links if tree.parents.get(link.child) == link.parent)
    return replace(layout, links=used, is_one_file=files[0].is_alone), contents


def _one_to_one_first(tree: Tree) -> Tree:
    """The same tree, with each plate followed by its children, the one-to-one tables first."""

    def family(parent: str | None) -> list[str]:
        children = [plate for plate in tree.parents if tree.parents[plate] == parent]
        if parent is not None:
            children.sort(key=lambda plate: (not _is_single(tree, plate), plate))
        return [plate for child in children for plate in (child, *family(child))]

    return tree._replace(parents={plate: tree.parents[plate] for plate in family(None)})


def _is_single(tree: Tree, plate: str) -> bool:
    return bool(np.bincount(tree.parent_rows[plate]).max() <= 1)


class _Finder:
    """Puts each column's values in a plate, and notes how the column is to be written."""

    def __init__(self, files: Sequence[File], keys: Sequence[Key], tree: Tree, spec: Spec) -> None:
        self._files = {file.name: file for file in files}
        self._keys, self._tree, self._spec = keys, tree, spec
        self._ancestors = {plate: tree.ancestry(plate) for plate in tree.parents}
        self._fields: dict[str, dict[str, Field]] = {plate: {} for plate in tree.parents}
        self._values: dict[str, Rows] = {plate: {} for plate in tree.parents}
        self._unpooled: dict[str, tuple[Array, list[str]]] = {}
        self._pairs: dict[tuple[str, str], Pairs] = {}
        self._patterns: dict[Key, Pattern] = {}
        self._changes: list[Change] = []
        self._key_at = {column.place: key for key in keys for column in key.columns}
        shared = [SharedKey(key, spec.min_people) for key in keys if self._is_shared(key)]
        self._shared = {column.place: key for key in shared for column in key.key.columns}

    def result(self) -> tuple[Layout, Contents]:
        tree, files = self._tree, self._files
        columns = {
            plate: tuple(self._column(Place(plate, i)) for i in range(len(files[plate].columns)))
            for plate in tree.parents
            if plate in files
        }
        parts = {name: self._part(files[name]) for name in columns}
        plates = {name: self._plate(name) for name in tree.parents}
        tables = [self._table(plates[name], columns[name], parts[name]) for name in columns]
        lookups = [file for name, file in files.items() if name not in tree.parents]
        for name, listed in listed_columns(lookups, self._shared).items():
            tables.append(Table(name, files[name].form, None, listed))
        layout = Layout(
            plates=tuple(plates.values()),
            people=next(iter(plates)),
            tables=tuple(tables),
            keys=tuple(
                KeyColumns(key.name, tuple(c.place for c in key.columns), key.home is not None)
                for key in self._keys
                if key.name in plates or len(key.columns) > 1
            ),
            counts={name: self._count(name) for name in plates},
            changes=tuple(self._changes),
        )
        return layout, tree.contents(plates, self._values)

    def _is_shared(self, key: Key) -> bool:
        """Whether a key is a lookup table's, or most of its rows have a value of many people."""
        if key.name in self._tree.parents or key.home is not None:
            return key.name not in self._tree.parents and key.links_files
        columns = [column for column in key.columns if column.file.name in self._tree.parents]
        if not columns:
            return False
        plate = columns[0].file.name
        codes = key.codes[columns[0].place][self._tree.rows[plate]]
        counts = holders(codes, self._people(plate), key.size)
        return bool(np.median(counts[codes[codes >= 0]]) >= max(self._spec.min_people, 2))

    def _is_a_link(self, place: Place) -> bool:
        return place in self._key_at and len(self._key_at[place].columns) > 1

    def _people(self, plate: str) -> Array:
        return list(self._ancestors[plate].values())[-1]

    def _column(self, place: Place) -> Column:
        plate, cells = place.file, self._files[place.file].columns[place.column]
        rows, people = self._tree.rows[plate], self._people(plate)
        if rare := rare_words(cells, rows, people, self._spec.min_people):
            cells, counts = cells.without(rare), (len(rare), sum(rare.values()))
            shared = UNREADABLE if UNREADABLE in cells.spelling.blanks else None
            self._changes.append(Change(plate, cells.heading, "hidden", *counts, shared))
        values, spelling = cells.values[rows], cells.spelling
        source: Value | Identifier | Placeholder
        if np.isnan(values).all():
            return Column(spelling.only(()), Listed())
        if (first := _first_row_number(cells)) is not None and not self._is_a_link(place):
            return Column(spelling, Placeholder(plate, "{}", first))
        if place in self._shared or (cells.field is not None and place not in self._key_at):
            source, is_blank = self._value(place, cells, values)
            labels = self._field(source.field).labels
            spelling = spelling.only(labels) if labels else spelling
        else:
            source, is_blank = self._made_up(place, cells, values), np.zeros(len(values), bool)
            spelling = spelling.only(())
        recorded = None
        if (np.isnan(values) != is_blank).any():
            flags = np.where(is_blank, np.nan, ~np.isnan(values))
            recorded, _ = self._note(plate, f"{cells.heading} (recorded)", _NO_YES, flags)
        if cells.blank_as is None:
            return Column(spelling, source, recorded)
        ways = [quoted(str(blank)) for blank in cells.spelling.blanks]
        chosen = cells.blank_as[rows]
        blank_as, blanks = self._note(plate, f"{cells.heading} (blank as)", ways, chosen)
        return Column(spelling, source, recorded, blank_as, blanks)

    def _part(self, file: File) -> str | None:
        """The field that says which file a row is in, if the table was joined from several."""
        codes, names = pd.factorize(np.array([name for name, _ in file.parts], object))
        if len(names) < 2:
            return None
        parts = np.repeat(codes, [size for _, size in file.parts])[self._tree.rows[file.name]]
        if len(names) >= _MANY_FILES and self._are_people(file, parts):
            raise InputError(
                f"The {len(names):,} files with the columns of {quoted(file.name)} seem to hold "
                "one person each. Join them into one file, with a column that names the person."
            )
        return self._note(file.name, "(file)", names.tolist(), parts.astype(float))[0]

    def _are_people(self, file: File, parts: Array) -> bool:
        if self._tree.parents[file.name] is not None:
            return bool(np.median(holders(parts, self._people(file.name), parts.max() + 1)) <= 1)
        traits = (cells for cells in file.columns if titles.names_a_trait(cells.heading))
        return any(Pairs(parts).agree_in(cells.values) for cells in traits)

    def _note(
        self, plate: str, heading: str, labels: Sequence[str], values: Array
    ) -> tuple[str | None, tuple[int, ...]]:
        """A field that is in no column, and the labels that it keeps. Rare ones are left out."""
        counts = holders(as_codes(values), self._people(plate), len(labels))
        is_common = counts >= min(self._spec.min_people, max(counts.max(), 1))
        shown = np.flatnonzero(is_common)
        if shown.tolist() in ([], [int(labels is _NO_YES)]):
            return None, ()
        positions = np.where(is_common, is_common.cumsum() - 1, counts[shown].argmax())
        values = np.append(positions, np.nan)[as_codes(values)]
        home, values = (
            self._lifted(plate, values) if not np.isnan(values).any() else (plate, values)
        )
        field = Field(heading, "label", tuple(labels[code] for code in shown.tolist()))
        return self._add(home, plate, field, values), tuple(shown.tolist())

    def _value(self, place: Place, cells: Cells, values: Array) -> tuple[Value, Array]:
        """The source of a column that is modelled, and the rows in which that alone is blank."""
        plate, key = place.file, self._shared.get(place)
        field = cells.field if cells.field and not key else Field(cells.heading, "label")
        labels = key.labels if key else list(field.labels)
        if key:
            values = as_values(key.key.codes[place][self._tree.rows[plate]])
        name, shared = self._twin(plate, field, labels, values), None
        if name is None:
            home, lifted = self._lifted(plate, values, cells.heading)
            protected, people, least = lifted, self._people(home), self._spec.min_people
            if labels:
                counts = holders(as_codes(lifted), people, len(labels))
                made_up = (key.spare, key.key.texts) if key and key.spare else (None, None)
                pool = pooled(labels, counts, least, *made_up)
                self._report(place, pool, values, key)
                field, protected = replace(field, labels=pool.labels), pool.recoded(lifted)
                shared = pool.shared
            elif field.kind == "number":
                protected = without_rare_codes(lifted, people, least)
                if len(moved := lifted[np.abs(protected - lifted) > 0]):
                    counted = len(np.unique(moved)), len(moved)
                    self._changes.append(Change(plate, cells.heading, "hidden", *counted))
            name = self._add(home, plate, field, protected)
            self._unpooled[name] = lifted, labels
        is_blank = np.isnan(self._from_above(plate, name))
        is_above = name not in self._fields[plate]
        source = Value(
            name, is_above and not np.isnan(values).any(), shared, bool(key and key.spare)
        )
        return source, is_blank & np.isnan(values)

    def _report(self, place: Place, pool: Pooled, values: Array, key: SharedKey | None) -> None:
        heading = self._files[place.file].columns[place.column].heading
        rows = np.bincount(as_codes(values) + 1, minlength=len(pool.codes) + 1)[1:]
        if key:
            key.show(pool)
        if key and key.spare:
            count, total = int(np.count_nonzero(rows)), int(rows.sum())
            self._changes.append(Change(place.file, heading, "made up", count, total))
        rows[pool.shown] = 0
        if rows.any():
            count, total = int(np.count_nonzero(rows)), int(rows.sum())
            self._changes.append(Change(place.file, heading, "hidden", count, total, pool.shared))

    def _twin(self, plate: str, field: Field, labels: Sequence[str], values: Array) -> str | None:
        """The field above, from another file, that has this heading and these values."""
        for above in list(self._ancestors[plate])[1:]:
            for name, other in self._fields[above].items():
                is_alike = (other.kind, other.step) == (field.kind, field.step)
                if not is_alike or name_key(other.heading) != name_key(field.heading):
                    continue
                theirs, their_labels = self._unpooled[name]
                theirs = theirs[self._ancestors[plate][above]]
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

    def _lifted(self, plate: str, values: Array, heading: str = "") -> tuple[str, Array]:
        """The highest plate within whose rows the values are constant, and its values."""
        is_fixed = self._files[plate].spec.column(heading).fixed
        for above in list(self._ancestors[plate])[1:]:
            groups, size = self._ancestors[plate][above], len(self._tree.rows[above])
            if (plate, above) not in self._pairs:
                self._pairs[plate, above] = Pairs(groups)
            pairs = self._pairs[plate, above]
            # A list of people in which a few are there twice has too few pairs to prove anything.
            is_a_list = above not in self._files and abs(len(groups) - size) <= STRAY * size
            is_likely = titles.names_a_trait(heading) or (is_a_list and bool(heading))
            if is_fixed or pairs.agree_in(values) or (is_likely and pairs.never_differ_in(values)):
                plate, values = above, commonest_in(groups, values, size)
        return plate, values

    def _add(self, home: str, file_name: str, field: Field, values: Array) -> str:
        taken = {name for fields in self._fields.values() for name in fields}
        name = field.heading or "unnamed"
        name = unused_name(f"{name} ({file_name})" if name in taken else name, taken)
        self._fields[home][name], self._values[home][name] = field, values
        return name

    def _field(self, name: str) -> Field:
        return next(fields[name] for fields in self._fields.values() if name in fields)

    def _from_above(self, plate: str, name: str) -> Array:
        """A field's value for each row of a plate that is in or under its own."""
        home = next(above for above in self._ancestors[plate] if name in self._values[above])
        return self._values[home][name][self._ancestors[plate][home]]

    def _made_up(self, place: Place, cells: Cells, values: Array) -> Identifier | Placeholder:
        key, known = self._key_at.get(place), values[~np.isnan(values)]
        is_text = key is None or cells.role == "text"
        action: Literal["replaced", "made up"] = "replaced" if is_text else "made up"
        count = len(pd.unique(known))
        self._changes.append(Change(place.file, cells.heading, action, count, len(known)))
        if key is not None and key.name in self._tree.parents:
            home = key.name
        else:
            home, _ = self._lifted(place.file, values, cells.heading)
        if key is None or is_text:
            return placeholder(cells, home)
        if key not in self._patterns:
            self._patterns[key] = self._pattern(key, place)
        return Identifier(
            home, self._patterns[key], self._keys.index(key), key.names_another(place)
        )

    def _pattern(self, key: Key, place: Place) -> Pattern:
        """The pattern of a key, from the first of its columns to be written."""
        codes = key.codes[key.by_file[place.file].place][self._tree.rows[place.file]]
        owners = np.zeros(key.size + 1, int)
        owners[codes] = self._people(place.file)
        in_order = key.texts.take(pd.unique(codes[codes >= 0]))
        pattern = pattern_of(key.texts, owners[:-1], self._spec.min_people, in_order)
        return pattern.within(key.largest, key.size)

    def _plate(self, name: str) -> Plate:
        parent, fields = self._tree.parents[name], self._fields[name]
        sequence = sequence_of(fields, self._values[name], self._tree.parent_rows[name])
        visible = self._visible(name)
        for field_name, field in fields.items():
            if field.after is not None:
                anchors = matching_names(field.after, visible)
                fields[field_name] = replace(field, after=visible[anchors[0]] if anchors else None)
        return Plate(name, parent, fields, sequence, self._never(name))

    def _visible(self, plate: str) -> dict[str, str]:
        """The names of a plate's fields and its ancestors', by heading. The lowest has the say."""
        above = reversed(self._ancestors[plate])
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

    def _table(self, plate: Plate, columns: tuple[Column, ...], part: str | None) -> Table:
        file, ancestors = self._files[plate.name], self._ancestors[plate.name]
        names = [column.source.field for column in columns if isinstance(column.source, Value)]
        names += [plate.sequence] if plate.sequence else []
        values = {name: self._from_above(plate.name, name) for name in names}
        orphans = file.size - len(self._tree.rows[plate.name])
        order = order_of(values, ancestors, plate.sequence)
        return Table(file.name, file.form, plate.name, columns, order, orphans, part)

    def _count(self, plate: str) -> str:
        """How many rows a plate has, in words. It tells nothing of any one parent."""
        parent, rows = self._tree.parents[plate], len(self._tree.rows[plate])
        if parent is None:
            are_people = (
                plate == next(iter(self._tree.parents)) and plate in self._tree.parents.values()
            )
            return f"{rows:,}" + " people" * are_people
        counts = np.bincount(self._tree.parent_rows[plate], minlength=len(self._tree.rows[parent]))
        if counts.max() <= 1:
            return f"{rows:,}, {'one' if counts.min() else 'at most one'} each"
        return f"{rows:,}, {counts.mean():.1f} each on average"


def _first_row_number(cells: Cells) -> int | None:
    """0 or 1, if the column is a frame's row numbers."""
    if not titles.is_an_index(cells.heading) or np.isnan(cells.values).any():
        return None
    numbers = cells.values
    if len(cells.texts):
        texts = cells.texts.take(as_codes(numbers))
        if not pc.all(pc.match_substring_regex(texts, r"^\d{1,15}$")).as_py():
            return None
        numbers = texts.cast(pa.int64()).to_numpy()
    return int(numbers[0]) if numbers[0] in (0, 1) and (np.diff(numbers) == 1).all() else None
