"""`lay_out`: from files to plates, and to the `Layout` that turns plates back into files."""

import re
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted, suggestion
from ihh_er.base.text import matching_names
from ihh_er.export.contents import DAY, Field, Plate
from ihh_er.export.files import PAIR, UNREADABLE, Cells, File
from ihh_er.export.files.names import is_a_titled_name
from ihh_er.export.files.opening import OpenExport
from ihh_er.export.gate import Gate
from ihh_er.export.layout.clocks import with_days
from ihh_er.export.layout.code_lists import Coded, lists_among, pooled_together
from ihh_er.export.layout.columns import Identifier, Listed, OutputColumn, Placeholder, Value
from ihh_er.export.layout.fields import NO_YES, Fields, in_rules
from ihh_er.export.layout.groups import as_codes, as_values, follow, recoded
from ihh_er.export.layout.identifiers import pattern_of
from ihh_er.export.layout.keys import Key, Place, by_place, unique_sets
from ihh_er.export.layout.labels import (
    Action,
    Change,
    Pooled,
    joined_to_siblings,
    pooled,
    pooled_by_prefix,
    rare_words,
    without_rare_codes,
    without_rare_remarks,
)
from ihh_er.export.layout.layout import FEW_ORPHANS, KeyColumns, Layout, OutputTable
from ihh_er.export.layout.lookups import SharedKey, is_shared, listed_columns, placeholder
from ihh_er.export.layout.mixed_times import with_whole_dates, without_rare_styles
from ihh_er.export.layout.naming import with_neutral_names
from ihh_er.export.layout.order import order_of
from ihh_er.export.layout.tree import Joins, joins_of
from ihh_er.export.plates.samples import Samples, nested_samples, widest
from ihh_er.schema.spec import Spec, listed

_Source = TypeVar("_Source", Value, Identifier)


def lay_out(export: OpenExport, files: Sequence[File], spec: Spec) -> tuple[Layout, Samples]:
    """The layout of an export's `files`, and each sample of their rows. None holds a rare label."""
    _check_anchors(files)
    joins = joins_of(files, spec)
    renamed, sheets = with_neutral_names(files, export.sheets, joins.tree, spec.min_people)
    if any(file.name != file.stem for file in renamed):
        joins = joins_of(renamed, spec)
    layout, samples = _Builder(renamed, joins, spec).result()
    sheets = tuple(x for x in sheets if any(x in dict(file.parts) for file in renamed))
    return replace(layout, is_one_file=export.is_alone, sheets=sheets), samples


def _check_anchors(files: Sequence[File]) -> None:
    fields = [cells.field for file in files for cells in file.columns if cells.field]
    times = [field.heading for field in fields if field.kind in ("time", "clock")]
    for cells in (cells for file in files for cells in file.columns if cells.field):
        for key, name in ("after", cells.rules.after), ("day", cells.rules.day):
            if listed(name) and not matching_names(str(name), times):
                raise InputError(
                    f"The spec gives {quoted(cells.heading)} `{key}` {quoted(name)}, which is "
                    f"not a column of times. {suggestion(name, times)}"
                )


def _with_unique(plate: Plate, table: OutputTable) -> Plate:
    """The plate with its own fields among each list of columns that never repeat together."""
    sources = [column.source for column in table.columns]
    names = [getattr(x, "field", None) or getattr(x, "link", None) for x in sources]
    own = (tuple(str(names[i]) for i in key if names[i] in plate.fields) for key in table.unique)
    return replace(plate, unique=tuple(dict.fromkeys(filter(None, own))))


class _Builder:
    """Puts each column's values in a plate, and notes how the column is to be written."""

    def __init__(self, files: Sequence[File], joins: Joins, spec: Spec) -> None:
        keys, links, tree, _ = self._joins = joins
        files = [without_rare_styles(file, tree, spec.min_people) for file in files]
        files = [with_whole_dates(file, tree) for file in files]
        self._in_rules = in_rules(files)
        self._files = {x.name: with_days(x) if x.name in tree.parents else x for x in files}
        self._cells = by_place(*self._files.values())
        self._keys, self._tree, self._spec = keys, tree, spec
        self._fields = Fields(self._files, tree, spec)
        self._made: dict[Place, OutputColumn] = {}
        self._identifiers: dict[Key, Identifier] = {}
        self._lists = dict[str, dict[int, Pooled]]()
        self._changes: list[Change] = []
        self._key_at = {column.place: key for key in keys for column in key.columns}
        self._copies = {Place(x.child, i): Place(x.parent, j) for x in links for i, j in x.columns}
        shared = [SharedKey(key) for key in keys if is_shared(key, tree, spec.min_people)]
        self._shared = {column.place: key for key in shared for column in key.key.columns}

    def result(self) -> tuple[Layout, Samples]:
        tree, files = self._tree, self._files
        columns = {plate: self._columns(files[plate]) for plate in tree.parents if plate in files}
        ordering = [
            self._source(files[plate], name, "order", Value).field
            for plate in columns
            for name in listed(files[plate].spec.order)
        ]
        parts = {name: self._part(files[name]) for name in columns}
        plates = {name: self._fields.plate(name, ordering) for name in tree.parents}
        tables = [self._table(plates[name], columns[name], parts[name]) for name in columns]
        plates |= {table.name: _with_unique(plates[table.name], table) for table in tables}
        lookups = [file for name, file in files.items() if name not in tree.parents]
        for name, copied in listed_columns(lookups, self._shared).items():
            tables.append(OutputTable(name, files[name].form, None, copied))
        contents = tree.contents(plates, self._fields.values)
        marks = tree.marks(files)
        samples = nested_samples([*plates.values()], contents, marks, self._fields.files)
        layout = Layout(
            plates=tuple(plates.values()),
            people=next(iter(plates)),
            tables=tuple(tables),
            keys=tuple(KeyColumns.of(x) for x in self._keys if x.name in plates or x.columns[1:]),
            links=tuple(self._joins.links),
            alike=self._joins.alike,
            min_people=self._spec.min_people,
            counts={name: self._count(name, samples) for name in plates},
            changes=tuple(self._changes),
        )
        return layout, samples

    def _source(self, file: File, name: str, key: str, wanted: type[_Source]) -> _Source:
        """The source of the column that a `key` of the spec names."""
        source = self._column(Place(file.name, file.position(name))).source
        if not isinstance(source, wanted):
            raise InputError(
                f"In {quoted(file.stem)}, `{key}` names {quoted(name)}, which is blank or of the "
                "wrong kind for that. Change the one or the other."
            )
        return source

    def _columns(self, file: File) -> tuple[OutputColumn, ...]:
        """A date that may be that of another column's time waits until that one is placed."""
        times = [x.values for x in file.columns if x.field and 0 < x.field.step < DAY]

        def waits(cells: Cells) -> bool:
            is_date = bool(cells.field and cells.field.step == DAY)
            return is_date and any((x // DAY * DAY == cells.values).any() for x in times)

        columns = by_place(file)
        for place in sorted(columns, key=lambda place: waits(columns[place])):
            self._column(place)
        return tuple(map(self._column, columns))

    def _column(self, place: Place) -> OutputColumn:
        if place not in self._made:
            self._made[place] = self._new_column(place)
        return self._made[place]

    def _new_column(self, place: Place) -> OutputColumn:
        plate, cells = place.file, self._cells[place]
        rows = self._tree.rows[plate]
        rare, which = rare_words(cells, rows, self._fields.gates[plate])
        if rare:
            cells = cells.without(rare)
            shared = UNREADABLE if UNREADABLE in cells.spelling.blanks else None
            self._count_change(place, "hidden", which, shared)
        values, spelling = cells.values[rows], cells.spelling
        source: Value | Identifier | Placeholder | Listed
        if np.isnan(values).all():
            return OutputColumn(spelling.only(()), Listed())
        if cells.rules.kind == "row number" and place not in self._key_at:
            first = int(cells.texts[0].as_py() != "0")
            return OutputColumn(spelling, Placeholder(plate, "{}", first))
        if place in self._copies:  # a column of a compound link has what the parent's has
            source = self._column(self._copies[place]).source
            labels = self._fields.field(source.field).labels if isinstance(source, Value) else ()
            source = replace(source, day=None) if isinstance(source, Value) else source
            return OutputColumn(replace(spelling.only(labels), signs=()), source)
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
            source, spelling = self._made_up(place, cells, values), spelling.only(())
            is_blank = np.isnan(values) & (isinstance(source, Identifier) and bool(source.link))
        is_a_link = place in self._key_at and len(self._key_at[place].columns) > 1
        if is_a_link and not np.isnan(values).any():  # a sign would break a join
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
        file = self._files[plate]
        within, day = (file.position_of(x) for x in (cells.rules.parent, cells.rules.day))
        if within is not None:
            groups = file.columns[within].values[self._tree.rows[plate]]
            values = joined_to_siblings(values, groups, self._fields.gates[plate])
        name, shared = self._fields.twin(plate, field, labels, values), None
        home, lifted = self._fields.lifted(plate, values, cells)
        if name is None and field.step == DAY and place not in self._in_rules:
            name = self._fields.time_on(home, lifted)
        if name is None:
            protected, gate = lifted, self._fields.gates[home]
            if labels:
                pool = self._pool(place, labels, as_codes(lifted), gate)
                field, protected = replace(field, labels=pool.labels), recoded(lifted, pool.codes)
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
        source = Value(name, is_filled, shared, is_made_up, is_date, day)
        source = replace(source, within=within, has_prefixes=bool(cells.rules.hierarchy))
        return source, is_blank & np.isnan(self._fields.from_above(plate, name))

    def _pool(self, place: Place, labels: Sequence[str], codes: Array, gate: Gate) -> Pooled:
        """The labels that are shown. One such as "Dr Okafor" counts as a single person's."""
        cells, key = self._cells[place], self._shared.get(place)
        made_up = (key.spare, key.key.texts) if key and key.spare else (None, None)
        counts = gate.holders(codes, len(labels))
        if not key and not cells.rules.public:
            counts = np.where(list(map(is_a_titled_name, labels)), counts.clip(max=1), counts)
        if cells.rules.hierarchy and not (key and key.spare):
            pool = self._listed(place.file).get(place.column)
            pool = pool or pooled_by_prefix(labels, codes, gate, cells.spelling.storage)
        else:
            pool = pooled(labels, counts, gate, cells.spelling.storage, *made_up)
        if key:
            key.show(pool)
        return pool

    def _listed(self, name: str) -> dict[int, Pooled]:
        """The labels of each of a file's columns that holds one list of codes with others."""
        if name not in self._lists:
            file, rows, coded = self._files[name], self._tree.rows[name], dict[int, Coded]()
            for place, cells in by_place(file).items():
                key = self._shared.get(place)
                if cells.rules.hierarchy and key and not key.spare:
                    coded[place.column] = list(key.labels), key.key.codes[place][rows]
                elif cells.rules.hierarchy and cells.field and not key:
                    coded[place.column] = list(cells.field.labels), as_codes(cells.values[rows])
            self._lists[name], gate = {}, self._fields.gates[name]
            for columns in (columns for columns in lists_among(coded) if columns[1:]):
                storage = file.columns[columns[0]].spelling.storage
                self._lists[name] |= pooled_together({i: coded[i] for i in columns}, gate, storage)
        return self._lists[name]

    def _count_change(
        self, place: Place, action: Action, values: Array, shared: str | None = None
    ) -> None:
        """Notes what was done to a column. `values` has NaN in each row that was left alone."""
        cells, is_changed = self._cells[place], ~np.isnan(values)
        counts = len(pd.unique(values[is_changed])), int(is_changed.sum()), shared
        if is_changed.any():
            told = counts if self._fields.gates[place.file].passes(is_changed) else (0, 0, None)
            to_prefixes = bool(cells.rules.hierarchy)
            self._changes.append(Change(place.file, cells.heading, action, *told, to_prefixes))

    def _made_up(self, place: Place, cells: Cells, values: Array) -> Identifier | Placeholder:
        key = self._key_at.get(place)
        is_text = key is None or cells.role == "text"
        self._count_change(place, "replaced" if is_text else "made up", values)
        if key is not None and key.name in self._tree.parents:
            home = key.name
        else:
            home, _ = self._fields.lifted(place.file, values, cells)
        if key is None or is_text:
            return placeholder(cells, home)
        if key not in self._identifiers:
            self._identifiers[key] = self._identifier(key, place, home)
        return self._pointing(replace(self._identifiers[key], plate=home), key, place)

    def _identifier(self, key: Key, place: Place, home: str) -> Identifier:
        """The source of a key, from the first of its columns to be written."""
        file, made_of = self._files[key.columns[0].file.name], key.columns[0].cells.rules.made_of
        parts, own, texts = re.split(r"\{(.*?)\}", made_of) if made_of else [], None, key.texts
        for i in (i for i in range(1, len(parts), 2) if parts[i]):
            if file.columns[file.position(parts[i])].field is None:
                own, parts[i] = self._source(file, parts[i], "made_of", Identifier), ""
            else:
                parts[i] = self._source(file, parts[i], "made_of", Value).field
        labelled = self._fields.labelled(home)
        if parts and [name for name in parts[1::2] if name not in labelled] != [""]:
            raise InputError(
                f"In {quoted(file.stem)}, `made_of` {quoted(made_of)} needs one identifier or "
                "{}, and otherwise only labels that are fixed for each value of its key."
            )
        if own:
            return replace(own, parts=tuple(parts))
        if parts:
            slots = (
                (".*?" if x else "(.+)") if i % 2 else re.escape(x) for i, x in enumerate(parts)
            )
            texts = pc.replace_substring_regex(texts, f"^{''.join(slots)}$", r"\1")
        codes = key.codes[key.by_file[place.file].place][self._tree.rows[place.file]]
        owners = np.zeros(key.size + 1, int)
        owners[codes] = self._fields.gates[place.file].people
        in_order = texts.take(pd.unique(codes[codes >= 0]))
        pattern = pattern_of(texts, Gate(owners[:-1], self._spec.min_people), in_order)
        pattern, series = pattern.within(key.largest, key.size), self._keys.index(key)
        return Identifier(home, pattern, series, parts=tuple(parts))

    def _pointing(self, source: Identifier, key: Key, place: Place) -> Identifier:
        """The source of one of a key's columns, which may name another row than its own."""
        plate, home, tree = place.file, source.plate, self._tree
        heading = self._cells[place].heading
        if tree.is_beside(plate, home):
            field, rows = Field(heading, "number", refers=home), tree.link(plate, key, place)
            return replace(source, link=self._fields.add(plate, plate, field, rows))
        if not key.names_another(place):
            return source
        if home == key.name and home in self._fields.ancestors[plate]:
            named, parents = as_codes(tree.link(plate, key, place)), tree.parent_rows[home]
            are_siblings = follow(named, parents) == parents[self._fields.ancestors[plate][home]]
            flags = tree.is_named(plate, key, place)
            has_enough = self._fields.gates[home].passes_each(as_codes(flags), 2).all()
            if has_enough and are_siblings[named >= 0].mean() < 0.5:
                field = Field(f"{heading} (named in)", "label", NO_YES)
                return replace(source, among=self._fields.add(home, plate, field, flags), parts=())
        return replace(source, is_previous=True)

    def _table(
        self, plate: Plate, columns: tuple[OutputColumn, ...], part: str | None
    ) -> OutputTable:
        file, ancestors = self._files[plate.name], self._fields.ancestors[plate.name]
        sources = [column.source for column in columns if isinstance(column.source, Value)]
        names = [x.field for x in sources] + ([plate.sequence] if plate.sequence else [])
        values = {name: self._fields.from_above(plate.name, name) for name in names}
        order, orphans = order_of(values, ancestors, plate.sequence), self._orphans(file)
        dated = [source.field for source in sources if source.is_date]
        if dated and order.sorted_by is None:  # a file may be sorted by date, and not by time
            by_date = order_of({name: values[name] // DAY for name in dated}, ancestors, None)
            order = by_date if by_date.sorted_by else order
        table = OutputTable(file.name, file.form, plate.name, columns, order, orphans, part)
        is_own = [getattr(x.source, "plate", None) == plate.name for x in columns]
        unique = tuple(key for key in unique_sets(file) if not any(is_own[i] for i in key))
        return replace(table, unique=unique, share=file.share, where=file.spec.where)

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

    def _count(self, plate: str, samples: Samples) -> str:
        """How many rows a plate has, in words. It tells nothing of any one parent."""
        parent, ancestors = self._tree.parents[plate], self._fields.ancestors
        sample, top = widest(samples, plate), [*ancestors[plate]][-1]
        share = next(x.share for x in self._files.values() if plate in ancestors.get(x.name, ()))
        share *= len(sample[top].parent) / len(samples[0][top].parent)
        rows = round(len(sample[plate].parent) / share)
        if not self._fields.gates[plate].passes():
            return "few"
        if parent is None:
            is_first, parents = plate == next(iter(self._tree.parents)), self._tree.parents.values()
            return f"{rows:,} people" if is_first and plate in parents else f"{rows:,}"
        counts = np.bincount(sample[plate].parent, minlength=len(sample[parent].parent))
        if counts.max() <= 1:
            return f"{rows:,}, {'one' if counts.min() else 'at most one'} each"
        return f"{rows:,}, {counts.mean():.1f} each on average"
