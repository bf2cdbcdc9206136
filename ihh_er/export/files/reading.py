"""Reading an export's tables as a spec says. Nothing here is guessed."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted, suggestion
from ihh_er.base.text import find_name, matching_names
from ihh_er.export.files.codes import with_codes
from ihh_er.export.files.columns import Cells, ColumnReader
from ihh_er.export.files.form import Form, written_name
from ihh_er.export.files.opening import OpenExport, OpenFile, same_headings
from ihh_er.export.files.totals import with_footer
from ihh_er.schema.spec import ColumnSpec, Spec, listed
from ihh_er.tables.readers.layout import Sheet

# The keys of a column that say how it relates to others, and not how its cells are read.
_RELATIONS: dict[str, Any] = dict.fromkeys(
    ["references", "parent", "made_of", "day", "hierarchy", "public", "fixed"]
)


class File(NamedTuple):
    """One table of an export.

    Attributes:
        name: What the stand-in calls it. That is `stem`, unless the stem may name a person.
        stem: What the spec calls it.
        columns: All of them, in the file's order.
        spec: The table's own.
        parts: The name of each file that it was joined from, and the number of its rows.
        ignored: By position, the real cells of the columns that the spec blanks, as codes. They
            tell whose each row is, and nothing else may read them.
        is_cut, share, samples: As an `OpenFile` has them.
    """

    name: str
    stem: str
    form: Form
    columns: list[Cells]
    spec: Spec
    parts: tuple[tuple[str, int], ...] = ()
    ignored: Mapping[int, Cells] = {}
    is_cut: bool = False
    share: float = 1.0
    samples: Array | None = None

    @property
    def with_ignored(self) -> "File":
        """The file with the real cells of its ignored columns."""
        return self._replace(columns=[self.ignored.get(*x) for x in enumerate(self.columns)])

    @property
    def part_of_rows(self) -> Array:
        """For each row, the position of its file among `parts`."""
        return np.repeat(np.arange(len(self.parts)), [size for _, size in self.parts])

    @property
    def size(self) -> int:
        return len(self.columns[0].values)

    @property
    def is_lookup(self) -> bool:
        return bool(self.spec.lookup or self.spec.public)

    def has(self, name: str) -> bool:
        return bool(matching_names(name, (cells.name for cells in self.columns)))

    def position(self, name: str) -> int:
        """Where the column is that a spec names so. Raises if there is none."""
        names = [cells.name for cells in self.columns]
        return names.index(find_name(name, names, quoted(self.stem)))

    def position_of(self, stated: str | None) -> int | None:
        """The same, for the value of a key that may be absent or "none"."""
        return next(map(self.position, listed(stated)), None)


class TableReader:
    """Reads a table from its files. A column is read only once in any one way."""

    def __init__(self, files: Sequence[OpenFile]) -> None:
        self.files, self.names = files, files[0].header
        self.filled = [file for file in files if file.size] or list(files)
        self.parts = tuple((written_name(file.file_name), file.size) for file in files)
        self._known: dict[tuple[int, str], Cells] = {}

    def file(self, spec: Spec) -> File:
        """The table as its own spec says. A column with no kind is text."""
        first, columns, ignored = self.files[0], list[Cells](), dict[int, Cells]()
        for position, name in enumerate(self.names):
            rules = spec.column(name)
            if matching_names(first.source.header[position] or name, spec.ignore):
                kind = rules.kind if rules.kind in ("identifier", "name") else "text"
                ignored[position] = self.column(position, dataclasses.replace(rules, kind=kind))
            columns.append(self.column(position, rules, is_blanked=position in ignored))
        if isinstance(first.source, Sheet) and first.source.footer:
            columns = with_footer(columns, first.source.footer)
        file = File(first.stem, first.stem, first.form[0], columns, spec, self.parts, ignored)
        is_cut = any(x.is_cut for x in self.files)
        return file._replace(is_cut=is_cut, share=first.share, samples=self.samples)

    @property
    def samples(self) -> Array | None:
        marks = [x.samples for x in self.filled if x.samples is not None]
        return np.concatenate(marks) if marks else None

    def column(self, position: int, rules: ColumnSpec, *, is_blanked: bool = False) -> Cells:
        key = position, repr((dataclasses.replace(rules, reasons={}, **_RELATIONS), is_blanked))
        if key not in self._known:
            reader = ColumnReader(self.files[0], self.filled, position, rules)
            cells = reader.as_empty() if is_blanked else reader.read()
            self._known[key] = with_codes(cells, self.files)
        table, name = self.files[0].stem, self.names[position]
        return self._known[key]._replace(table=table, name=name, rules=rules)


def table_readers(export: OpenExport, spec: Spec) -> dict[str, TableReader]:
    """A reader for each table. Files are one table if they have one stem, or are its `parts`."""
    stems, groups = [file.stem for file in export.files], dict[str, list[OpenFile]]()
    for name in (name for name in spec.tables if not matching_names(name, stems)):
        raise InputError(
            f"The spec has [tables.{name}], but the export has no file {quoted(name)}. "
            f"{suggestion(name, stems)}"
        )
    for file in export.files:
        parts = spec.of_table(file.stem).parts
        stem = next((x for x in groups if x in parts and file.stem in parts), file.stem)
        first = groups.setdefault(stem, [])[:1] or [file]
        if same_headings(first[0].source.header) != same_headings(file.source.header):
            raise InputError(
                f"{first[0].name} and {file.name} have other columns, and would both be the "
                f"table {quoted(stem)}. Rename one, or pass a dict of named frames."
            )
        groups[stem].append(file)
    _check_columns(spec, export.files[0], [name for file in export.files for name in file.header])
    for (name, section), file in itertools.product(spec.tables.items(), export.files):
        if matching_names(name, [file.stem]):
            _check_columns(section, file, file.header)
    return {stem: TableReader(files) for stem, files in groups.items()}


def _check_columns(spec: Spec, file: OpenFile, names: Sequence[str]) -> None:
    for name in (*spec.columns, *spec.ignore):
        if not matching_names(name, names):
            raise InputError(f"The spec names a column, but {file.lacks(name)}")


def read_files(readers: Mapping[str, TableReader], spec: Spec) -> list[File]:
    """Every table that the spec does not `skip`."""
    files, log = [], logging.getLogger("ihh_er")
    for stem, reader in readers.items():
        first, rules = reader.files[0], spec.of_table(stem)
        if rules.skip:
            log.warning("%s is left out. To keep it, set skip = false for its table.", first.name)
            continue
        files.append(reader.file(rules))
        if (written := files[-1].form.file_name) != first.file_name:
            log.warning(
                "%s: no library writes its format, so its stand-in is %s.", first.name, written
            )
    return files
