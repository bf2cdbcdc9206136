"""How a file is laid out around its cells, and the types that it gives its columns."""

import codecs
import datetime
import gzip
import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

import pandas as pd
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from ihh_er.base.limits import MAX_FILE_COLUMNS
from ihh_er.export.files.storage import Storage, in_parquet, stored_as
from ihh_er.tables.database.declaration import Declaration, DeclaredTable
from ihh_er.tables.readers.arrow_types import from_pandas
from ihh_er.tables.readers.delimited import SEPARATORS, DelimitedTable, TextFile
from ihh_er.tables.readers.layout import Sheet
from ihh_er.tables.readers.sources import FrameTable, ParquetTable, SasStataSpssTable
from ihh_er.tables.readers.table import Table
from ihh_er.tables.readers.workbook import Worksheet

_WRITTEN_AS = {".sas7bdat": ".xpt", ".xls": ".xlsx", ".xlsm": ".xlsx"}  # no library writes these
# What a stand-in may be called: the suffix of a format or of plain text, a number, or no suffix.
_DATA_NAME = re.compile(
    r"(?i)(.+\.(csv|tsv|tab|psv|txt|text|dat|data|asc|prn|out|log|lst|\d+|"
    r"parquet|pq|xlsx|xpt|dta|z?sav)|[^.]+)(\.gz)?"
)
_NOT_IN_A_NAME = r"[/\\\0-\x1f]"
_SHEET_ROWS = 1 << 20
_BARE = ("", "NA", "NULL", r"\N")  # blanks, as R and databases write them among quoted cells
_SAYS_NOTHING = re.compile(rf"((# )?Title)?[{SEPARATORS}\s]*|sep=[{SEPARATORS}]")
_UNIT = re.compile(
    r"(?i)[mµμunpkcdf]?(g|l|m|mol|eq|i?u|pa|s)|mmhg|bpm|y(ea)?rs?|days?|h(ou)?rs?|min(ute)?s?|"
    r"[hcfx]|lbs?"
)
_OF_CELLS = {
    float: "double",
    int: "int64",
    bool: "bool",
    datetime.date: "timestamp[ms]",
    datetime.datetime: "timestamp[ms]",
    datetime.time: "duration[ms]",
    datetime.timedelta: "duration[ms]",
}


class Dialect(Struct, frozen=True, omit_defaults=True):
    """How a file of text is saved.

    Attributes:
        gap: The spaces after each separator.
        quoted: The positions of the columns whose cells have quotes that they do not need.
        bare: The blanks that have none even there.
        spare_cells: The empty cells at the end of each row.
        above: The lines that take the place of those above the header.
        has_empty_row: Whether a row is only separators, which a reader takes for blanks.
    """

    separator: str = ","
    gap: str = ""
    encoding: str = "utf-8"
    has_bom: bool = False
    line_end: str = "\n"
    quotes_header: bool = False
    quoted: tuple[int, ...] = ()
    bare: tuple[str, ...] = ()
    spare_cells: int = 0
    above: tuple[str, ...] = ()
    has_empty_row: bool = False

    def __post_init__(self) -> None:
        if self.separator not in tuple(SEPARATORS) or self.line_end not in ("\n", "\r\n", "\r"):
            raise ValueError("a file's separator or line end is unknown")
        if self.gap not in ("", " ") or not set(self.bare) <= set(_BARE):
            raise ValueError("what a file has between its cells, or for a blank, is unknown")
        if not 0 <= self.spare_cells <= MAX_FILE_COLUMNS:
            raise ValueError("a file's number of spare cells is out of range")
        if not all(map(_SAYS_NOTHING.fullmatch, self.above)):
            raise ValueError("a line above a file's header is not a placeholder")
        _check_encoding(self.encoding)


def _check_encoding(name: str) -> None:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("a file's encoding is unknown") from None


class Merged(Struct, frozen=True):
    """A worksheet's column in which a value that repeats down the rows is one merged cell.

    Attributes:
        within: The positions of the columns, itself among them, that are constant beside a merge.
        share: Of the runs of repeated values, those that are merged.
    """

    column: int
    within: tuple[int, ...]
    share: float


class Form(Struct, frozen=True, omit_defaults=True):
    """What is kept of a file besides its columns. The defaults are those of a plain CSV file.

    Attributes:
        header: As it is written. In a file of text it may end in empty cells of no column.
        file_name: Its suffix gives the format.
        is_typed: Whether the real cells had types, as those of a frame or a workbook do.
        sheet: The name of a worksheet, or of a SAS data set.
        corner: The row and the column at which a worksheet's header starts, from 0.
        units: The cells of a row of units under the header, if there is one.
        footer_rows: How many rows of totals or notes are under the table.
        index_levels: How many of a frame's last columns are its index.
        pandas_metadata: A Parquet file's, as JSON.
        version: Of a SAS transport file's or a Stata file's format, if it is known.
        text_encoding: Of such a file, if the format does not say and it is not UTF-8.
        declared: The types and keys of a database's table.
    """

    header: tuple[str | int, ...]
    file_name: str = "rows.csv"
    dialect: Dialect = Dialect()
    is_typed: bool = False
    sheet: str | None = None
    corner: tuple[int, int] = (0, 0)
    units: tuple[str, ...] = ()
    footer_rows: int = 0
    index_levels: int = 0
    pandas_metadata: str | None = None
    merged: tuple[Merged, ...] = ()
    version: int = 0
    text_encoding: str | None = None
    declared: Declaration | None = None

    def __post_init__(self) -> None:
        if re.search(_NOT_IN_A_NAME, self.file_name) or PureWindowsPath(self.file_name).drive:
            raise ValueError("a file's name is a path")
        if not _DATA_NAME.fullmatch(self.file_name):
            raise ValueError("a file's name is not that of a data file")
        if not all(0 <= count < _SHEET_ROWS for count in (*self.corner, self.footer_rows)):
            raise ValueError("a table's place, or the number of rows under it, is out of range")
        if not all(0 <= i < len(self.header) for x in self.merged for i in (x.column, *x.within)):
            raise ValueError("a merged column is absent")
        _check_encoding(self.text_encoding or "utf-8")

    @property
    def encoding(self) -> str | None:
        """The name under which a reader also takes off any BOM. None if the format gives it."""
        if self.is_typed:
            return self.text_encoding
        name = self.dialect.encoding
        return re.sub("-[bl]e$", "", name) if self.dialect.has_bom else name

    @property
    def is_workbook(self) -> bool:
        return self.file_name.lower().endswith(".xlsx")


def written_name(file_name: str) -> str:
    """The name of a file's stand-in, whose suffix differs if its format cannot be written."""
    suffix = Path(file_name).suffix
    name = file_name.removesuffix(suffix) + _WRITTEN_AS.get(suffix.lower(), suffix)
    name = re.sub(rf"{_NOT_IN_A_NAME}|(?<=^.):", "_", name)
    return name if _DATA_NAME.fullmatch(name) else f"{name}.txt"


def form_of(table: Table, file_name: str) -> tuple[Form, list[Storage | None]]:
    """The form of a table that has been read, and the type of each column that has one."""
    file_name = written_name(file_name)
    form = Form(tuple(table.header), file_name, is_typed=True)
    match table:
        case DelimitedTable():
            dialect = _dialect(table)
            headings = table.as_typed(pa.array(table.head[0].cells)).to_pylist()
            header = (headings[0], *(text.removeprefix(dialect.gap) for text in headings[1:]))
            form = Form(header, file_name, dialect, footer_rows=len(table.footer))
            return replace(form, units=_units(table)), [None] * len(table.header)
        case Worksheet():
            number, headings = table.head[0]
            form = replace(
                form,
                header=tuple(headings),
                sheet=table.sheet_name,
                corner=(number - 1, table.left),
                units=_units(table),
                footer_rows=len(table.footer),
                merged=tuple(_merged(table)),
            )
            types = table.cell_types() or [str] * len(table.header)  # if it has no rows
            columns = zip(types, table.number_formats(), strict=True)
            return form, [Storage(_OF_CELLS.get(x, "string"), display=code) for x, code in columns]
        case ParquetTable():
            schema = table.schema
            form = replace(form, header=tuple(schema.names), pandas_metadata=_metadata(schema))
            return form, list(map(in_parquet, schema))
        case DeclaredTable():
            form = replace(form, header=tuple(table.schema.names), declared=table.declaration)
            return form, list(map(in_parquet, table.schema))
        case SasStataSpssTable():
            version, encoding = _release(table)
            sheet = table.dictionary.table_name
            form = replace(form, sheet=sheet, version=version, text_encoding=encoding)
            return form, list(_variables(table))
        case FrameTable():
            names = [name if type(name) is int else str(name) for name in table.frame.columns]
            levels = table.header[len(names) :]
            form = replace(form, header=(*names, *levels), index_levels=len(levels))
            return form, [_in_frame(table, i) for i in range(len(table.header))]
    raise TypeError(type(table))


def _units(table: Sheet) -> tuple[str, ...]:
    """Only the usual units are kept, since the row could be a person's after all."""
    cells = table.units.cells if table.units else ()
    are_units = (all(map(_UNIT.fullmatch, re.findall(r"[^\W\d]+|\d{3,}", x))) for x in cells)
    return tuple(cell if is_one else "Unit" for cell, is_one in zip(cells, are_units, strict=True))


def _merged(table: Worksheet) -> Iterator[Merged]:
    if not (continued := table.continued()):
        return
    cells = table.texts(list(continued))
    repeats = (cells == cells.shift()) & (cells != "")
    for column, rows in continued.items():
        within = [other for other in continued if rows <= continued[other]]
        is_repeat = repeats[within].all(axis=1)
        seconds = cells.index[is_repeat & ~is_repeat.shift(fill_value=False)]  # of each run
        if len(seconds) and seconds.isin(rows).any():
            yield Merged(column, tuple(within), round(float(seconds.isin(rows).mean()), 2))


def _in_frame(table: FrameTable, position: int) -> Storage:
    values = table.values(position)
    dtype = str(values.dtype)
    if dtype == "string":
        dtype = f"string[{values.dtype.storage}]"
    if dtype == "object":
        try:
            kind = pa.array(values.to_numpy(), from_pandas=True).type
        except (pa.ArrowException, OverflowError, UnicodeError):  # values of several types
            kind = pa.string()
        return stored_as(pa.string() if pa.types.is_binary(kind) else kind, dtype)
    kind = from_pandas(values[:1], ".").type
    return stored_as(kind, None if isinstance(values, pd.arrays.IntervalArray) else dtype)


def _release(table: SasStataSpssTable) -> tuple[int, str | None]:
    """The version of the file's format, and the encoding that its stand-in's text must have."""
    with Path(table.name).open("rb") as file:
        start = file.read(40)
    match Path(table.name).suffix.lower():
        case ".xpt":
            return 8 if b"LIBV8" in start else 5, table.encoding
        case ".dta":  # before Unicode, ReadStat takes it for Windows' Western encoding
            version = int(start[28:31]) if start.startswith(b"<stata_dta>") else start[0]
            return version, (table.encoding or "cp1252") if version < 118 else None
    return 0, None


def _variables(table: SasStataSpssTable) -> Iterator[Storage]:
    dictionary = table.dictionary
    for position, name in enumerate(table.frame.columns):
        ranges = (
            (None if x["lo"] == -math.inf else x["lo"], None if x["hi"] == math.inf else x["hi"])
            for x in dictionary.missing_ranges.get(name, ())
        )
        yield replace(
            _in_frame(table, position),
            title=dictionary.column_names_to_labels[name] or "",
            display=dictionary.original_variable_types[name] or "",
            width=dictionary.readstat_variable_types[name],
            missing_ranges=tuple(ranges),
            measure=dictionary.variable_measure[name].replace("unknown", ""),
            display_width=dictionary.variable_display_width[name],
        )


def _metadata(schema: pa.Schema) -> str | None:
    """What pandas needs to restore its dtypes and its index, and nothing about the rows."""
    if not schema.pandas_metadata:
        return None
    needed = ("index_columns", "column_indexes", "columns", "pandas_version")
    metadata = {key: value for key, value in schema.pandas_metadata.items() if key in needed}
    metadata["index_columns"] = [x for x in metadata["index_columns"] if isinstance(x, str)]
    return json.dumps(metadata)


def _dialect(table: DelimitedTable) -> Dialect:
    file, separator = table.file, table.separator
    lines = list(itertools.islice(file.lines(), table.head[-1].number))
    above, head = lines[: table.head[0].number - 1], lines[table.head[0].number - 1 :]
    header, *rows = _raw_rows("".join(head), separator)
    gap = " " if len(header) > 1 and all(cell.startswith(" ") for cell in header[1:]) else ""
    header, *rows = ([cell.removeprefix(gap) for cell in row] for row in (header, *rows))
    quoted, bare = _quoting([row for row in rows if len(row) == table.width], separator)
    encoding, has_bom = _encoding(file)
    return Dialect(
        separator=separator,
        gap=gap,
        encoding=encoding,
        has_bom=has_bom,
        line_end=head[0][len(head[0].rstrip("\r\n")) :] or "\n",
        quotes_header=_are_quoted(header, separator) or False,
        quoted=quoted,
        bare=bare,
        spare_cells=table.width - len(table.header),
        above=tuple(_placeholder(line.rstrip("\r\n"), separator) for line in above),
        has_empty_row=_has_empty_row(table),
    )


def _has_empty_row(table: DelimitedTable) -> bool:
    body = itertools.islice(table.file.lines(), table.head[0].number, None)
    return bool(table.empty_rows) and any(map(re.compile(rf"[{table.separator}]+\s*$").match, body))


def _raw_rows(text: str, separator: str) -> Iterator[list[str]]:
    """The cells with their quotes, which `csv` would take off."""
    row = []
    cell = rf' ?"(?:[^"]|"")*"|[^{separator}\r\n]*'
    for content, end in re.findall(rf"({cell})([{separator}]|\r\n?|\n|$)", text):
        row.append(content)
        if end != separator:
            yield row
            row = []


def _quoting(rows: Sequence[list[str]], separator: str) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The columns that are quoted without need, and the blanks that are not quoted there."""
    columns = list(zip(*rows, strict=True))
    verdicts = [_are_quoted([x for x in cells if x not in _BARE], separator) for cells in columns]
    are_all_quoted = True in verdicts and False not in verdicts
    quoted = tuple(i for i, verdict in enumerate(verdicts) if verdict or are_all_quoted)
    seen = {cell for i in quoted for cell in columns[i]}
    return quoted, tuple(blank for blank in _BARE if quoted and f'"{blank}"' not in seen)


def _are_quoted(cells: Sequence[str], separator: str) -> bool | None:
    """Whether those that need no quotes have them. None if there are no such cells."""
    telling = [cell for cell in cells if cell and not re.search(rf'[{separator}"\r\n]', cell[1:-1])]
    return all(cell.startswith('"') for cell in telling) if telling else None


def _placeholder(line: str, separator: str) -> str:
    """A line that a reader treats as it does this one above the header, and that says nothing."""
    if re.fullmatch(rf"[{separator}\s]*|sep=[{SEPARATORS}]", line):
        return line
    padding = separator * (len(line) - len(line.rstrip(separator)))
    return ("# Title" if line.startswith("#") else "Title") + padding


def _encoding(file: TextFile) -> tuple[str, bool]:
    """A name that fixes the order of the bytes and adds no BOM, and whether the file has one."""
    with (gzip.open if file.is_gzipped else open)(file.path, "rb") as stream:
        start = stream.read(4)
    name = codecs.lookup(file.encoding).name.removesuffix("-sig")
    for ordered in (f"{name}-le", f"{name}-be") if name in ("utf-16", "utf-32") else (name,):
        if name.startswith("utf") and start.startswith("\ufeff".encode(ordered)):
            return ordered, True
    return name, False
