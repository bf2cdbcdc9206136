"""`contents_of`: real or synthetic files as the plates of a `Layout` that is already known."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.text import find_name, fold, name_key
from ihh_er.export.contents import Contents, Field
from ihh_er.export.files import PAIR, UNREADABLE, Cells, ExportData, File, Spelling
from ihh_er.export.files.opening import OpenFile, distinct_names, open_export, same_headings
from ihh_er.export.files.reading import TableReader
from ihh_er.export.layout.clocks import with_days
from ihh_er.export.layout.columns import Identifier, Listed, OutputColumn, Value
from ihh_er.export.layout.groups import as_codes, commonest_in, recoded
from ihh_er.export.layout.keys import Coded, Key, Place
from ihh_er.export.layout.labels import (
    SHARED_LABEL,
    are_numbers,
    commonest_first,
    joined_to_siblings,
    longest_prefixes,
    nearest,
)
from ihh_er.export.layout.layout import KeyColumns, Layout, OutputTable
from ihh_er.export.layout.mixed_times import with_whole_dates
from ihh_er.export.layout.sampling import MOST_READ, routes_of, sample_of_people
from ihh_er.export.layout.tree import Tree, join
from ihh_er.export.plates.samples import Samples, nested_samples
from ihh_er.schema.spec import ColumnSpec, Spec
from ihh_er.tables.cells.identifiers import folded_keys

Picked = Literal["all", "a sample", "a sample of the cohort"]  # of the people


def contents_of(layout: Layout, data: ExportData, picked: Picked = "all") -> Contents:
    """The rows of files or frames like the layout's, with its plates, fields and label codes.

    A label that the layout lacks becomes the shared one. Rows with no parent are left out.
    """
    return samples_and_keys(layout, data, picked)[0][0]


def samples_and_keys(
    layout: Layout, data: ExportData, picked: Picked = "all"
) -> tuple[Samples, pd.Index]:
    """`contents_of` and any wider samples, and the real key of each of the people, in order.

    The index is named by the key's heading. With no key, it has the position of each person's
    first row in their file.
    """
    plates = {plate.name: plate for plate in layout.plates}
    files = _files(with_keys(layout), data, picked)
    keys = [_key(layout, key, files) for key in layout.keys if key.name in plates]
    tree = join(layout.parents, list(files.values()), keys, layout.links, layout.alike)

    homes = {name: plate.name for plate in layout.plates for name in plate.fields}
    values, sources = dict[str, Array](), dict[str, str]()
    for table in (table for table in layout.tables if table.plate):
        ancestors = tree.ancestry(table.name)
        for name, column in _fields_in(layout, table, files[table.name], tree, keys):
            if (home := homes[name]) != table.name:
                column = commonest_in(ancestors[home], column, len(tree.rows[home]))
            values.setdefault(name, column)
            sources.setdefault(name, table.name)
    contents = tree.contents(plates, {p: {n: values[n] for n in plates[p].fields} for p in plates})
    samples = nested_samples(layout.plates, contents, tree.marks(files), sources)
    if layout.alike:
        return samples, pd.Index(np.unique(tree.parent_rows[layout.counted], return_index=True)[1])
    own_keys = [key for key in keys if key.name == layout.people]
    return samples, _index(own_keys, len(tree.rows[layout.people]))


def _index(keys: Sequence[Key], size: int) -> pd.Index:
    """The identifiers of a top plate's rows, by the key that most files use. Some may be blank."""
    if not keys:
        return pd.RangeIndex(size)
    key = max(keys, key=lambda key: len(key.columns))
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
    plates = layout.parents.keys()
    homes = {place: key.name for key in layout.keys if key.name in plates for place in key.places}
    homes |= {(layout.counted, position): layout.people for position in layout.alike}
    homes |= {place: x.parent for x in layout.links for place in x.places if place not in homes}
    columns = {table.name: list(table.columns) for table in layout.tables}
    blanked = {x for (name, i), x in homes.items() if isinstance(columns[name][i].source, Listed)}
    for (name, i), home in homes.items():
        if home in blanked and name in plates and not isinstance(columns[name][i].source, Value):
            columns[name][i] = OutputColumn(Spelling(), Identifier(home))
    tables = (replace(table, columns=tuple(columns[table.name])) for table in layout.tables)
    return replace(layout, tables=tuple(tables))


def _files(layout: Layout, data: ExportData, picked: Picked) -> dict[str, File]:
    """The file of each plate, under its name, with the layout's columns in the layout's order.

    Files are told by their names or, failing those, by their headings.
    """
    tables = {table.name: table for table in layout.tables}
    specs = {name: _spec_of(table, layout.fields) for name, table in tables.items()}
    first = specs[layout.tables[0].name]
    spec = first if len(tables) == 1 else Spec(encoding=first.encoding, tables=specs)
    spec = spec.but(schema=getattr(layout.tables[0].form.declared, "schema", None))
    by_file = {x: table.name for table in layout.tables for x in layout.file_names(table)}
    headers = {name: table.form.header[: len(table.columns)] for name, table in tables.items()}
    by_headings = {same_headings(headers[name]): name for name in reversed(headers)}
    opened = open_export(data, spec, math.inf if picked == "all" else MOST_READ).files
    lone_table = layout.tables[0].name if len(opened) == len(tables) == 1 else None
    parts = dict[str | None, list[OpenFile]]()
    for file in opened:
        name = file.stem if file.stem in tables or not file.size else by_file.get(file.file_name)
        name = name or by_headings.get(same_headings(file.source.header)) or lone_table
        parts.setdefault(name, []).append(file)
    plates = [table for table in layout.tables if table.plate]
    if absent := [table.name for table in plates if table.name not in parts]:
        raise InputError(f"The data lacks {listing(absent)}. Give all the files of the export.")
    files = {x.name: parts[x.name] for x in plates}
    wheres = {x.name: x.where for x in plates if x.where and picked == "a sample of the cohort"}
    is_large = any(sum(file.size for file in x) >= MOST_READ for x in files.values())
    if wheres or (is_large and picked != "all"):
        names = {x.name: distinct_names([str(y).strip() for y in x.form.header]) for x in plates}
        routes = routes_of(layout.parents, layout.keys, layout.links, layout.alike, names)
        cohorts = {name: dataclasses.replace(specs[name], where=wheres[name]) for name in wheres}
        files = sample_of_people(files, routes, cohorts)
    return {x.name: _read(x, TableReader(files[x.name]), layout.fields) for x in plates}


def _spec_of(table: OutputTable, fields: Mapping[str, Field]) -> Spec:
    """What a reader needs to open the table's files."""
    columns = {x: _rules(table.columns[i], fields) for i, x in _plain_headings(table).items()}
    return Spec(encoding=table.form.encoding, columns=columns)


def _rules(column: OutputColumn, fields: Mapping[str, Field]) -> ColumnSpec:
    source = column.source
    if not isinstance(source, Value):
        return column.spelling.rules("identifier" if isinstance(source, Identifier) else "text")
    kind = fields[source.field].kind
    if kind == "label":
        return column.spelling.rules("categorical")
    return column.spelling.rules("number" if kind == "number" else "time")


def _read(table: OutputTable, reader: TableReader, fields: Mapping[str, Field]) -> File:
    """Names that are blank or repeated differ between readers, so those go by their position."""
    places = list(range(len(table.columns)))
    for place, heading in _plain_headings(table).items():
        places[place] = reader.names.index(find_name(heading, reader.names, quoted(table.name)))
    if max(places) >= len(reader.names):
        raise InputError(f"{quoted(table.name)} has fewer columns than the real file.")
    columns = []
    for place, column in zip(places, table.columns, strict=True):
        day = getattr(column.source, "day", None)
        day = None if day is None else reader.names[places[day]]
        columns.append(reader.column(place, dataclasses.replace(_rules(column, fields), day=day)))
    file = File(table.name, table.name, table.form, columns, Spec(), reader.parts)
    return file._replace(samples=reader.samples)


def _plain_headings(table: OutputTable) -> dict[int, str]:
    """By position, those that name one column."""
    headings = [str(heading).strip() for heading in table.form.header[: len(table.columns)]]
    uses = Counter(map(name_key, headings))
    return {
        position: heading
        for position, heading in enumerate(headings)
        if heading and uses[name_key(heading)] == 1 and "__index_level_" not in heading
    }


def _key(layout: Layout, key: KeyColumns, files: Mapping[str, File]) -> Key:
    sources = {x.name: [column.source for column in x.columns] for x in layout.tables}
    places = sorted(key.places, key=lambda x: getattr(sources[x[0]][x[1]], "is_previous", False))
    columns = [Coded(files[name], i, key.site) for name, i in places if name in files]
    return Key(columns, key.has_home, key.name)


def _fields_in(
    layout: Layout, table: OutputTable, file: File, tree: Tree, keys: Sequence[Key]
) -> Iterator[tuple[str, Array]]:
    """Each field that a file holds, for the rows that have a parent."""
    pairs = zip(table.columns, file.columns, strict=True)
    file = file._replace(columns=[_in_known_styles(column, cells) for column, cells in pairs])
    file = with_days(with_whole_dates(file, tree))
    rows, gate = tree.rows[table.name], tree.gate(table.name, layout.min_people)
    links = {position for key in layout.keys for name, position in key.places if name == table.name}
    for position, (column, cells) in enumerate(zip(table.columns, file.columns, strict=True)):
        values, source = cells.values[rows], column.source
        if isinstance(source, Value) and source.second:
            yield from zip(source.fields, np.divmod(values, PAIR), strict=True)
        elif isinstance(source, Value) and not source.is_date:
            if labels := layout.fields[source.field].labels:
                if source.within is not None:
                    groups = file.columns[source.within].values[rows]
                    values = joined_to_siblings(values, groups, gate)
                codes = _codes(cells, labels, is_key=position in links and not source.has_prefixes)
                counts = gate.holders(as_codes(values), len(codes))
                codes = _with_hidden(codes, cells.texts, counts, labels, source)
                values = recoded(values, codes)
            yield source.field, values
        elif isinstance(source, Identifier) and (source.link or source.among):
            place = Place(table.name, position)
            key = next(key for key in keys if place in key.codes)
            if source.link:
                yield source.link, tree.link(table.name, key, place)
            if source.among:
                above = tree.ancestry(table.name)[key.name]
                yield source.among, tree.is_named(table.name, key, place)[above]
        if column.recorded:
            has_yes = len(layout.fields[column.recorded].labels) > 1  # unless too few people do
            yield column.recorded, has_yes * (1.0 - np.isnan(values))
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


def _codes(cells: Cells, labels: Sequence[str], *, is_key: bool) -> Array:
    """The position of each text among the labels, or -1. In a key, "007" may be the same as "7"."""

    def compared(texts: pa.Array) -> list[str]:
        if cells.rules.exact:
            return texts.to_pylist()
        return folded_keys(texts).to_pylist() if is_key else list(map(fold, texts.to_pylist()))

    theirs, ours = compared(cells.texts), compared(pa.array(labels))
    positions = {label: code for code, label in enumerate(ours)}
    as_written = {label: code for code, label in enumerate(labels)}  # a key may have both
    pairs = zip(cells.texts.to_pylist(), theirs, strict=True)
    return np.array([as_written.get(text, positions.get(key, -1)) for text, key in pairs], int)


def _with_hidden(
    codes: Array, texts: pa.Array, counts: Array, labels: Sequence[str], source: Value
) -> Array:
    """With a code for each text that is not a label. `counts` people have each text."""
    if source.has_prefixes and not source.is_made_up:
        codes[codes < 0] = longest_prefixes(texts.filter(codes < 0).to_pylist(), labels)
    is_hidden, shared = codes < 0, source.shared or SHARED_LABEL
    hidden = texts.filter(is_hidden).to_pylist()
    code = labels.index(shared) if shared in labels else -1
    if source.is_made_up and hidden:  # so these are the real identifiers
        ranks = np.argsort(commonest_first(counts, texts))
        return np.where(ranks < len(labels) - (code >= 0), ranks, code)
    if code < 0 and are_numbers([*labels, *hidden]):
        codes[is_hidden] = nearest(hidden, labels)
    else:
        codes[is_hidden] = 0 if code < 0 and len(labels) == len(hidden) == 1 else code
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
