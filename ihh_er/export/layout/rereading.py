"""`contents_of`: real or synthetic files as the plates of a `Layout` that is already known."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.text import find_name, fold, name_key
from ihh_er.export.contents import Contents, Field
from ihh_er.export.files import PAIR, UNREADABLE, Cells, ExportData, File, Spelling, read_files
from ihh_er.export.layout.clocks import with_days
from ihh_er.export.layout.columns import Identifier, Listed, OutputColumn, Value
from ihh_er.export.layout.groups import as_codes, as_values, commonest_in, follow
from ihh_er.export.layout.keys import Coded, Key, Place
from ihh_er.export.layout.labels import (
    SHARED_LABEL,
    are_numbers,
    commonest_first,
    is_boolean,
    nearest,
)
from ihh_er.export.layout.layout import KeyColumns, Layout, OutputTable
from ihh_er.export.layout.mixed_times import with_whole_dates
from ihh_er.export.layout.nesting import Tree, join, rows_in
from ihh_er.export.layout.people import with_people
from ihh_er.schema.spec import ColumnSpec, Spec
from ihh_er.tables.kinds.identifiers import people_of, spelled


def contents_of(layout: Layout, data: ExportData, spec: Spec | None = None) -> Contents:
    """The rows of files or frames like the layout's, with its plates, fields and label codes.

    A label that the layout lacks becomes the shared one. Rows with no parent are left out.

    Args:
        spec: Only for its `encoding`, where the files have another than the layout's.
    """
    return contents_and_keys(layout, data, spec)[0]


def contents_and_keys(
    layout: Layout, data: ExportData, spec: Spec | None = None
) -> tuple[Contents, pd.Index]:
    """`contents_of`, and the real key of each row of the people's plate, in that plate's order.

    The index is named by the key's heading. With no key, it has the position of each person's
    first row in their file.
    """
    tables = {table.name: table for table in layout.tables if table.plate is not None}
    forms = {name: table.form for name, table in tables.items()}
    files = _files_of(tables, read_files(data, _reading_spec(layout, spec or Spec()), forms))
    keys = [
        _key(key, files) for key in layout.keys if any(key.name == p.name for p in layout.plates)
    ]
    parents = {plate.name: plate.parent for plate in layout.plates}
    if layout.alike:  # the people are put above their file once that has been joined
        del parents[layout.people]
        parents[layout.counted] = None
    links = {link.child: link.rows(files) for link in layout.links}
    references = {
        plate: {parent: links[plate] if plate in links else _parent_rows(plate, parent, keys)}
        for plate, parent in parents.items()
        if parent is not None
    }
    tree = join(parents, list(files.values()), keys, references)
    if layout.alike:
        tree = with_people(tree, layout.people, files[layout.counted], layout.alike)

    homes = {name: plate.name for plate in layout.plates for name in plate.fields}
    values: Rows = {}
    for plate, table in tables.items():
        ancestors = tree.ancestry(plate)
        for name, column in _fields_in(layout, table, files[plate], tree, keys):
            home = homes[name]
            if home != plate:
                column = commonest_in(ancestors[home], column, len(tree.rows[home]))
            values.setdefault(name, column)
    plates = {plate.name: plate for plate in layout.plates}
    contents = tree.contents(plates, {p: {n: values[n] for n in plates[p].fields} for p in plates})
    if layout.alike:
        return contents, pd.Index(np.unique(tree.parent_rows[layout.counted], return_index=True)[1])
    own_keys = [key for key in keys if key.name == layout.people]
    return contents, _index(own_keys, len(tree.rows[layout.people]))


def _index(keys: Sequence[Key], size: int) -> pd.Index:
    """The identifiers of a top plate's rows, by the key that most files use. Some may be blank."""
    if not keys:
        return pd.RangeIndex(size)
    key = max(keys, key=lambda key: (len(key.columns), key.is_headed_as_person))
    column = key.columns[0]
    codes = key.codes[column.place] if key.home else np.arange(size)
    texts = key.texts.take(pa.array(codes, mask=(codes < 0) | (codes >= key.size)))
    storage = column.cells.spelling.storage
    values = storage.from_texts(texts) if storage.holds(key.texts.to_pylist()) else texts
    return pd.Index(values.to_pandas(integer_object_nulls=True), name=column.heading)


def with_keys(layout: Layout) -> Layout:
    """The layout that writes identifiers where `ignore` blanked the columns that tell the people.

    Only a stand-in from that one can be read again with its people and links.
    """
    plates = {plate.name for plate in layout.plates}
    homes = {place: key.name for key in layout.keys if key.name in plates for place in key.places}
    homes |= {(layout.counted, position): layout.people for position in layout.alike}
    columns = {(x.name, i): column for x in layout.tables for i, column in enumerate(x.columns)}
    blanked = {plate for place, plate in homes.items() if isinstance(columns[place].source, Listed)}
    for place, plate in homes.items():
        if plate in blanked and not isinstance(columns[place].source, Value):
            columns[place] = OutputColumn(Spelling(), Identifier(plate))
    tables = (
        replace(x, columns=tuple(columns[x.name, i] for i in range(len(x.columns))))
        if x.plate
        else x
        for x in layout.tables
    )
    return replace(layout, tables=tuple(tables))


def _reading_spec(layout: Layout, spec: Spec) -> Spec:
    """What the layout knows of its files, so that nothing is guessed again."""

    layout = with_keys(layout)

    def of_table(table: OutputTable) -> Spec:
        headings = _plain_headings(table)
        columns = {headings[i]: _rules(table.columns[i], layout.fields) for i in headings}
        return Spec(encoding=spec.encoding or table.form.encoding, columns=columns)

    first = of_table(layout.tables[0])
    if len(layout.tables) == 1:
        return first
    tables = {table.name: of_table(table) for table in layout.tables if table.plate is not None}
    return dataclasses.replace(first, columns={}, tables=tables)


def _rules(column: OutputColumn, fields: Mapping[str, Field]) -> ColumnSpec:
    source = column.source
    if not isinstance(source, Value):
        return column.spelling.rules("identifier" if isinstance(source, Identifier) else "text")
    kind = fields[source.field].kind
    return column.spelling.rules(
        "categorical" if kind == "label" else "number" if kind == "number" else "time"
    )


def _files_of(tables: Mapping[str, OutputTable], files: Sequence[File]) -> dict[str, File]:
    """The file of each table, under that table's name and with its columns in that order."""
    by_name = {file.name: file for file in files}
    if len(tables) == len(files) == 1:
        by_name = dict.fromkeys(tables, files[0])
    if absent := [name for name in tables if name not in by_name]:
        raise InputError(f"The data lacks {listing(absent)}. Give all the files of the export.")

    return {name: _arranged(by_name[name], table) for name, table in tables.items()}


def _arranged(file: File, table: OutputTable) -> File:
    """Names that are blank or repeated differ between readers, so those go by their position."""
    headings = [cells.heading for cells in file.columns]
    positions = {heading: i for i, heading in enumerate(headings)}
    places = list(range(len(table.columns)))
    for place, heading in _plain_headings(table).items():
        places[place] = positions[find_name(heading, headings, quoted(file.name))]
    if max(places) >= len(headings):
        raise InputError(f"{quoted(file.name)} has fewer columns than the real file.")
    return file._replace(name=table.name, columns=[file.columns[place] for place in places])


def _plain_headings(table: OutputTable) -> dict[int, str]:
    """By position, those that name one column."""
    headings = [str(heading).strip() for heading in table.form.header[: len(table.columns)]]
    uses = Counter(map(name_key, headings))
    return {
        position: heading
        for position, heading in enumerate(headings)
        if heading and uses[name_key(heading)] == 1 and "__index_level_" not in heading
    }


def _key(key: KeyColumns, files: Mapping[str, File]) -> Key:
    columns = [Coded(files[name], i, key.site) for name, i in key.places if name in files]
    return Key(columns, columns[0] if key.has_home else None, key.name)


def _parent_rows(plate: str, parent: str, keys: Sequence[Key]) -> Array:
    outer = [key for key in keys if key.name == parent]
    if key := next((key for key in outer if plate in key.by_file), None):
        return key.rows(key.by_file[plate])
    inner = next(key for key in keys if key.name == plate)
    return rows_in(next(key for key in outer if key.by_file.keys() & inner.by_file), inner)


def _fields_in(
    layout: Layout, table: OutputTable, file: File, tree: Tree, keys: Sequence[Key]
) -> Iterator[tuple[str, Array]]:
    """Each field that a file holds, for the rows that have a parent."""
    days = {i: getattr(column.source, "day", None) for i, column in enumerate(table.columns)}
    pairs = zip(table.columns, file.columns, strict=True)
    file = file._replace(columns=[_in_known_styles(column, cells) for column, cells in pairs])
    file = with_whole_dates(file, tree)
    file = with_days(file, {clock: day for clock, day in days.items() if day is not None})
    rows, gate = tree.rows[table.name], tree.gate(table.name, 1)
    links = {position for key in layout.keys for name, position in key.places if name == table.name}
    for position, (column, cells) in enumerate(zip(table.columns, file.columns, strict=True)):
        values, source = cells.values[rows], column.source
        if isinstance(source, Value) and source.second:
            yield from zip(source.fields, np.divmod(values, PAIR), strict=True)
        elif isinstance(source, Value) and not source.is_date:
            if labels := layout.fields[source.field].labels:
                codes = _codes(cells.texts, labels, is_key=position in links)
                counts = gate.holders(as_codes(values), len(codes))
                codes = _with_hidden(codes, cells.texts, counts, labels, source)
                values = as_values(follow(as_codes(values), codes))
            yield source.field, values
        elif isinstance(source, Identifier) and source.link:
            place = Place(table.name, position)
            key = next(key for key in keys if place in key.codes)
            yield source.link, tree.link(table.name, key, place)
        if column.recorded:
            yield column.recorded, 1.0 - np.isnan(values)
        if column.blank_as:
            yield column.blank_as, _ways(column, cells)[rows]
    if table.part:
        names = layout.fields[table.part].labels
        parts = [names.index(name) if name in names else np.nan for name, _ in file.parts]
        yield table.part, np.array(parts, float)[file.part_of_rows[rows]]


def _in_known_styles(column: OutputColumn, cells: Cells) -> Cells:
    """The cells without the spellings of times that the layout left out as rare."""
    known = column.spelling.ways
    kept = [i for i, style in enumerate(cells.spelling.time_styles) if style.name in known]
    return cells.with_styles(kept or [0])


def _codes(texts: pa.Array, labels: Sequence[str], *, is_key: bool) -> Array:
    """The position of each text among the labels, or -1. In a key, "007" is the same as "7"."""
    theirs, ours = (
        people_of(spelled(cells)).to_pylist() if is_key else map(fold, cells.to_pylist())
        for cells in (texts, pa.array(labels))
    )
    positions = {label: code for code, label in enumerate(ours)}
    return np.array([positions.get(text, -1) for text in theirs], int)


def _with_hidden(
    codes: Array, texts: pa.Array, counts: Array, labels: Sequence[str], source: Value
) -> Array:
    """With a code for each text that is not a label. `counts` people have each text."""
    is_hidden, shared = codes < 0, source.shared or SHARED_LABEL
    hidden, code = (
        texts.filter(is_hidden).to_pylist(),
        labels.index(shared) if shared in labels else -1,
    )
    if source.is_made_up and hidden:  # so these are the real identifiers
        ranks = np.argsort(commonest_first(counts, texts))
        return np.where(ranks < len(labels) - (code >= 0), ranks, code)
    if code < 0 and are_numbers([*labels, *hidden]):
        codes[is_hidden] = nearest(hidden, labels)
    else:
        codes[is_hidden] = 0 if is_boolean([*labels, *hidden]) else code
    return codes


def _ways(column: OutputColumn, cells: Cells) -> Array:
    """For each row, the label of the way in which it is spelled. A new way is the usual one."""
    known, spelling = column.spelling.ways, cells.spelling
    labels = {known[way]: label for label, way in enumerate(column.blanks)}
    blanks = (x if x in column.spelling.blanks else UNREADABLE for x in spelling.blanks or [""])
    of_blanks = np.array([labels.get(quoted(blank), 0) for blank in blanks], float)
    blank_as = 0 if cells.blank_as is None else np.nan_to_num(cells.blank_as).astype(int)
    of_values: Array | float = np.nan
    if column.spelling.other_styles and spelling.time_styles:
        usual = labels.get(column.spelling.time_styles[0].name, 0)
        of_styles = np.array([labels.get(style.name, usual) for style in spelling.time_styles])
        of_values = of_styles[0 if cells.style_as is None else cells.style_as]
    return np.where(np.isnan(cells.values), of_blanks[blank_as], of_values)
