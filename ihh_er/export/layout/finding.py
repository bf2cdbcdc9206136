"""`lay_out`: from files to plates, and to the `Layout` that turns plates back into files."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted, suggestion
from ihh_er.base.text import matching_names, name_key
from ihh_er.export.contents import DAY, Contents, Field, Plate
from ihh_er.export.files import PAIR, UNREADABLE, Cells, File, titles
from ihh_er.export.files.names import is_a_titled_name
from ihh_er.export.gate import Gate
from ihh_er.export.layout.clocks import days_of, with_days
from ihh_er.export.layout.columns import Identifier, Listed, OutputColumn, Placeholder, Value
from ihh_er.export.layout.fields import NO_YES, Fields
from ihh_er.export.layout.groups import Pairs, as_codes, as_values
from ihh_er.export.layout.identifiers import Pattern, pattern_of
from ihh_er.export.layout.keys import Key, Place, find_keys, unused_name
from ihh_er.export.layout.labels import (
    Action,
    Change,
    Pooled,
    pooled,
    rare_words,
    without_rare_codes,
    without_rare_remarks,
)
from ihh_er.export.layout.layout import FEW_ORPHANS, KeyColumns, Layout, OutputTable
from ihh_er.export.layout.lookups import SharedKey, listed_columns, placeholder
from ihh_er.export.layout.mixed_times import with_whole_dates, without_rare_styles
from ihh_er.export.layout.naming import with_neutral_names
from ihh_er.export.layout.nesting import Tree, find_parents, join, references_of
from ihh_er.export.layout.order import order_of
from ihh_er.export.layout.people import identifying_columns, with_people
from ihh_er.export.layout.two_columns import TwoColumnLink, two_column_links
from ihh_er.schema.spec import Spec

_MANY_FILES = 5  # with fewer, each could be of one sex or one year of birth by design


def lay_out(files: Sequence[File], spec: Spec) -> tuple[Layout, Contents]:
    """The layout of an export, and its rows as plates. Neither holds a rare label."""
    _check_names(files, spec)
    keys, links, tree, alike = _structure(files, spec)
    for file in files:
        if file.name in tree.parents and _has_a_part_for_each_person(file, tree):
            raise InputError(
                f"The {len(file.parts):,} files with the columns of {quoted(file.name)} seem to "
                "hold one person each. Join them into one file, with a column that names the "
                "person."
            )
    renamed = with_neutral_names(files, tree, spec.min_people)
    if [file.name for file in renamed] != [file.name for file in files]:
        keys, links, tree, alike = _structure(renamed, spec)
    layout, contents = _Finder(renamed, keys, _one_to_one_first(tree), spec).result()
    used = tuple(link for link in links if tree.parents.get(link.child) == link.parent)
    is_one_file, sheets = files[0].is_alone, renamed[0].sheets
    layout = replace(layout, links=used, alike=alike, is_one_file=is_one_file, sheets=sheets)
    return layout, contents


def _structure(
    files: Sequence[File], spec: Spec
) -> tuple[list[Key], list[TwoColumnLink], Tree, tuple[int, ...]]:
    """The keys, the links, the plates, and the layout's `alike`. Ignored columns count here."""
    filled = [file.with_ignored for file in files if file.size]
    keys = find_keys(filled, spec.unit)
    modelled = [file for file in filled if not file.spec.public]
    if not modelled:
        raise InputError("Every table with rows is `public`, so there is nothing to model.")
    own_keys = [key for key in keys if not _is_public(key)]
    names = {file.name for file in modelled}
    links = [x for x in two_column_links(filled, own_keys) if {x.child, x.parent} <= names]
    references = references_of(filled, own_keys, links)
    for name in {file.name for file in filled} - names:
        del references[name]
    parents = find_parents(modelled, own_keys, references, spec.unit)
    for key in keys:
        public = [column for column in key.columns if column.file.spec.public]
        if public and (key.name in parents or key.is_headed_as_person):
            raise InputError(
                f"{quoted(public[0].file.name)} is `public`, but its {quoted(public[0].heading)} "
                "is a key of people or their records. Remove `public`, or leave that column out."
            )
    tree = join(parents, modelled, own_keys, references)
    for plate, rows in tree.rows.items():
        if not len(rows):
            raise InputError(
                f"No row of {quoted(plate)} joins {quoted(tree.parents[plate])}. If they are not "
                f'linked, set parent = "none" under [tables.{plate}] in the spec.'
            )
    top = next((file for file in modelled if file.name == next(iter(parents))), None)
    is_named = spec.unit or any(x.is_headed_as_person and top and x.name == top.name for x in keys)
    if top is None or is_named or not (alike := identifying_columns(top)):
        return keys, links, tree, ()
    name = unused_name("people", {*(file.name for file in files), *(key.name for key in keys)})
    return keys, links, with_people(tree, name, top, alike), alike


def _is_public(key: Key) -> bool:
    """Whether a public table lists its values."""
    return any(column.file.spec.public for column in ([key.home] if key.home else key.columns))


def _has_a_part_for_each_person(file: File, tree: Tree) -> bool:
    if len(file.parts) < _MANY_FILES:
        return False
    parts = file.part_of_rows[tree.rows[file.name]]
    if tree.parents[file.name] is not None:
        return bool(np.median(tree.gate(file.name, 1).holders(parts, parts.max() + 1)) <= 1)
    traits = (cells for cells in file.columns if titles.names_a_trait(cells.heading))
    return any(Pairs(parts).agree_in(cells.values) for cells in traits)


def _check_names(files: Sequence[File], spec: Spec) -> None:
    names = [file.name for file in files]
    for name in spec.tables:
        if not matching_names(name, names):
            raise InputError(
                f"The spec has [tables.{name}], but the export has no file {quoted(name)}. "
                f"{suggestion(name, names)}"
            )
    fields = [cells.field for file in files for cells in file.columns if cells.field]
    times = [field.heading for field in fields if field.kind in ("time", "clock")]
    for field in fields:
        if field.after and not matching_names(field.after, times):
            raise InputError(
                f"The spec puts {quoted(field.heading)} `after` {quoted(field.after)}, which is "
                f"not a column of times. {suggestion(field.after, times)}"
            )


def _stated(files: Sequence[File]) -> set[Place]:
    """The columns that the spec's `never` or `after` may be about, which stay as they are."""
    fields = {
        Place(file.name, position): cells.field
        for file in files
        for position, cells in enumerate(file.columns)
        if cells.field
    }
    texts = [text for file in files for text in file.spec.never]
    texts += [f"{x.heading} {x.after}" for x in fields.values() if x.after]
    return {p for p, x in fields.items() if any(name_key(x.heading) in name_key(t) for t in texts)}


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
        files = [
            with_whole_dates(without_rare_styles(x, tree, spec.min_people), tree) for x in files
        ]
        self._stated = _stated(files)
        self._days = {
            file.name: days_of(file, [x.column for x in self._stated if x.file == file.name])
            for file in files
            if file.name in tree.parents
        }
        self._files = {x.name: with_days(x, self._days.get(x.name, {})) for x in files}
        self._keys, self._tree, self._spec = keys, tree, spec
        self._fields = Fields(self._files, tree, spec)
        self._patterns: dict[Key, Pattern] = {}
        self._changes: list[Change] = []
        self._key_at = {column.place: key for key in keys for column in key.columns}
        shared = [SharedKey(key) for key in keys if self._is_shared(key)]
        self._shared = {column.place: key for key in shared for column in key.key.columns}

    def result(self) -> tuple[Layout, Contents]:
        tree, files = self._tree, self._files
        columns = {plate: self._columns(files[plate]) for plate in tree.parents if plate in files}
        parts = {name: self._part(files[name]) for name in columns}
        plates = {name: self._fields.plate(name) for name in tree.parents}
        tables = [self._table(plates[name], columns[name], parts[name]) for name in columns]
        lookups = [file for name, file in files.items() if name not in tree.parents]
        for name, listed in listed_columns(lookups, self._shared).items():
            tables.append(OutputTable(name, files[name].form, None, listed))
        layout = Layout(
            plates=tuple(plates.values()),
            people=next(iter(plates)),
            tables=tuple(tables),
            keys=tuple(
                KeyColumns(
                    key.name,
                    tuple(c.place for c in key.columns),
                    key.home is not None,
                    key.columns[0].site,
                )
                for key in self._keys
                if key.name in plates or len(key.columns) > 1
            ),
            counts={name: self._count(name) for name in plates},
            changes=tuple(self._changes),
        )
        return layout, tree.contents(plates, self._fields.values)

    def _is_shared(self, key: Key) -> bool:
        """Whether a key is a lookup table's, or most of its rows have a value of many people."""
        if key.name in self._tree.parents or key.home is not None or _is_public(key):
            return key.name not in self._tree.parents and key.links_files
        columns = [column for column in key.columns if column.file.name in self._tree.parents]
        if not columns:
            return False
        plate = columns[0].file.name
        codes = key.codes[columns[0].place][self._tree.rows[plate]]
        gate = self._fields.gates[plate]
        people = np.median(gate.holders(codes, key.size)[codes[codes >= 0]])
        return bool(people >= 2 and gate.admits(people))

    def _is_a_link(self, place: Place) -> bool:
        return place in self._key_at and len(self._key_at[place].columns) > 1

    def _columns(self, file: File) -> tuple[OutputColumn, ...]:
        """A date that may be that of another column's time waits until that one is placed."""
        times = [x.values for x in file.columns if x.field and 0 < x.field.step < DAY]

        def waits(cells: Cells) -> bool:
            is_date = bool(cells.field and cells.field.step == DAY)
            return is_date and any((x // DAY * DAY == cells.values).any() for x in times)

        positions = sorted(range(len(file.columns)), key=lambda i: waits(file.columns[i]))
        columns = {position: self._column(Place(file.name, position)) for position in positions}
        return tuple(columns[position] for position in sorted(columns))

    def _column(self, place: Place) -> OutputColumn:
        plate, cells = place.file, self._files[place.file].columns[place.column]
        rows = self._tree.rows[plate]
        rare, which = rare_words(cells, rows, self._fields.gates[plate])
        if rare:
            cells = cells.without(rare)
            shared = UNREADABLE if UNREADABLE in cells.spelling.blanks else None
            self._count_change(place, "hidden", which, shared)
        values, spelling = cells.values[rows], cells.spelling
        source: Value | Identifier | Placeholder
        if np.isnan(values).all():
            return OutputColumn(spelling.only(()), Listed())
        if (first := _first_row_number(cells)) is not None and not self._is_a_link(place):
            return OutputColumn(spelling, Placeholder(plate, "{}", first))
        if place in self._shared or (cells.field is not None and place not in self._key_at):
            is_pair = getattr(spelling.style, "between", "")
            source, is_blank = (self._pair if is_pair else self._value)(place, cells, values)
            labels = self._fields.field(source.field).labels
            if labels:
                spelling = spelling.only(labels)
            else:
                storage = without_rare_remarks(spelling.storage, values, self._fields.gates[plate])
                spelling = replace(spelling, storage=storage)
        else:
            source, is_blank = self._made_up(place, cells, values), np.zeros(len(values), bool)
            spelling = spelling.only(())
            if isinstance(source, Identifier) and self._tree.is_beside(plate, source.plate):
                field = Field(cells.heading, "number", refers=source.plate)
                rows_named = self._tree.link(plate, self._key_at[place], place)
                link = self._fields.add(plate, plate, field, rows_named)
                source, is_blank = replace(source, link=link), np.isnan(values)
        if self._is_a_link(place) and not np.isnan(values).any():  # a sign would break a join
            spelling = replace(spelling, signs=())
        recorded = None
        if (np.isnan(values) != is_blank).any():
            flags = np.where(is_blank, np.nan, ~np.isnan(values))
            recorded, _ = self._fields.note(plate, f"{cells.heading} (recorded)", NO_YES, flags)
        if cells.blank_as is None and cells.style_as is None:
            return OutputColumn(spelling, source, recorded)
        heading = f"{cells.heading} ({'blank' if cells.style_as is None else 'written'} as)"
        blank_as, blanks = self._fields.note(plate, heading, cells.spelling.ways, cells.ways[rows])
        return OutputColumn(spelling, source, recorded, blank_as, blanks)

    def _part(self, file: File) -> str | None:
        """The field that says which file a row is in, if the table was joined from several."""
        codes, names = pd.factorize(np.array([name for name, _ in file.parts], object))
        if len(names) < 2:
            return None
        parts = codes[file.part_of_rows[self._tree.rows[file.name]]]
        return self._fields.note(file.name, "(file)", names.tolist(), parts.astype(float))[0]

    def _pair(self, place: Place, cells: Cells, values: Array) -> tuple[Value, Array]:
        """As `_value`, with a field for each of the two numbers."""
        fields = (Field(f"{cells.heading} ({half})", "number") for half in ("first", "second"))
        (first, is_blank), (second, _) = (
            self._value(place, cells._replace(field=field), half)
            for field, half in zip(fields, np.divmod(values, PAIR), strict=True)
        )
        return replace(first, second=second), is_blank

    def _value(self, place: Place, cells: Cells, values: Array) -> tuple[Value, Array]:
        """The source of a column that is modelled, and the rows in which that alone is blank."""
        plate, key = place.file, self._shared.get(place)
        field = cells.field if cells.field and not key else Field(cells.heading, "label")
        labels = key.labels if key else list(field.labels)
        if key:
            values = as_values(key.key.codes[place][self._tree.rows[plate]])
        name, shared = self._fields.twin(plate, field, labels, values), None
        home, lifted = self._fields.lifted(plate, values, cells.heading)
        if name is None and field.step == DAY and place not in self._stated:
            name = self._fields.time_on(home, lifted)
        if name is None:
            protected, gate = lifted, self._fields.gates[home]
            if labels:
                pool = self._pool(place, labels, as_codes(lifted), gate)
                field, protected = replace(field, labels=pool.labels), pool.recoded(lifted)
                shared, is_shown = pool.shared, np.isin(values, pool.shown)
                self._count_change(place, "hidden", np.where(is_shown, np.nan, values), shared)
            elif field.kind == "number":
                protected = without_rare_codes(lifted, gate)
                is_moved = np.isin(values, lifted[protected != lifted])
                self._count_change(place, "hidden", np.where(is_moved, values, np.nan))
            name = self._fields.add(home, plate, field, protected)
            self._fields.unprotected[name] = lifted, labels
        if is_made_up := bool(key and key.spare):
            self._count_change(place, "replaced" if cells.role == "text" else "made up", values)
        is_blank = np.isnan(values)
        is_filled = name not in self._fields.values[plate] and not is_blank.any()
        is_date = self._fields.field(name).step < field.step
        day = self._days[plate].get(place.column)
        source = Value(name, is_filled, shared, is_made_up, is_date, day)
        return source, is_blank & np.isnan(self._fields.from_above(plate, name))

    def _pool(self, place: Place, labels: Sequence[str], codes: Array, gate: Gate) -> Pooled:
        """The labels that are shown. One such as "Dr Okafor" counts as a single person's."""
        file, key = self._files[place.file], self._shared.get(place)
        cells = file.columns[place.column]
        made_up = (key.spare, key.key.texts) if key and key.spare else (None, None)
        counts = gate.holders(codes, len(labels))
        if not key and not file.spec.column(cells.heading).kind:
            counts = np.where(list(map(is_a_titled_name, labels)), counts.clip(max=1), counts)
        pool = pooled(labels, counts, gate, cells.spelling.storage, *made_up)
        if key:
            key.show(pool)
        return pool

    def _count_change(
        self, place: Place, action: Action, values: Array, shared: str | None = None
    ) -> None:
        """Notes what was done to a column. `values` has NaN in each row that was left alone."""
        heading = self._files[place.file].columns[place.column].heading
        if len(rows := np.flatnonzero(~np.isnan(values))):
            gate = self._fields.gates[place.file].take(rows)
            change = Change.of((place.file, heading), action, values[rows], gate, shared)
            self._changes.append(change)

    def _made_up(self, place: Place, cells: Cells, values: Array) -> Identifier | Placeholder:
        key = self._key_at.get(place)
        is_text = key is None or cells.role == "text"
        self._count_change(place, "replaced" if is_text else "made up", values)
        if key is not None and key.name in self._tree.parents:
            home = key.name
        else:
            home, _ = self._fields.lifted(place.file, values, cells.heading)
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
        owners[codes] = self._fields.gates[place.file].people
        in_order = key.texts.take(pd.unique(codes[codes >= 0]))
        pattern = pattern_of(key.texts, Gate(owners[:-1], self._spec.min_people), in_order)
        return pattern.within(key.largest, key.size)

    def _table(
        self, plate: Plate, columns: tuple[OutputColumn, ...], part: str | None
    ) -> OutputTable:
        file, ancestors = self._files[plate.name], self._fields.ancestors[plate.name]
        names = [column.source.field for column in columns if isinstance(column.source, Value)]
        names += [plate.sequence] if plate.sequence else []
        values = {name: self._fields.from_above(plate.name, name) for name in names}
        orphans = self._orphans(file)
        order = order_of(values, ancestors, plate.sequence)
        dated = [
            x.source.field for x in columns if isinstance(x.source, Value) and x.source.is_date
        ]
        if dated and order.sorted_by is None:  # a file may be sorted by date, and not by time
            by_date = order_of({name: values[name] // DAY for name in dated}, ancestors, None)
            order = by_date if by_date.sorted_by else order
        return OutputTable(file.name, file.form, plate.name, columns, order, orphans, part)

    def _orphans(self, file: File) -> int:
        """The rows with no parent, or FEW_ORPHANS if their keys show them to be of few people."""
        rows = np.setdiff1d(np.arange(file.size), self._tree.rows[file.name])
        above = list(self._fields.ancestors[file.name])[1:]
        for key in (x for x in self._keys if x.name in above and file.name in x.by_file):
            codes = key.codes[key.by_file[file.name].place][rows]
            owners = np.where(codes < 0, key.size + rows, codes)
            if len(rows) and not Gate(owners, self._spec.min_people).passes():
                return FEW_ORPHANS
        return len(rows)

    def _count(self, plate: str) -> str:
        """How many rows a plate has, in words. It tells nothing of any one parent."""
        parent, rows = self._tree.parents[plate], len(self._tree.rows[plate])
        if not self._fields.gates[plate].passes():
            return "few"
        if parent is None:
            is_first, parents = plate == next(iter(self._tree.parents)), self._tree.parents.values()
            return f"{rows:,}" + " people" * (is_first and plate in parents)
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
