"""Drawn values as a file or a frame of the form that was read."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ihh_er.base.arrays import slices
from ihh_er.base.atomic import PathLike
from ihh_er.base.errors import InputError
from ihh_er.export.files.form import Dialect, Form
from ihh_er.export.files.parquet_fields import as_type, restored_field, without_nulls
from ihh_er.export.files.sas_stata_spss import write_sas_stata_spss
from ihh_er.export.files.spelling import Block, SpelledColumn, Spelling, Written
from ihh_er.export.files.storage import Storage
from ihh_er.export.files.totals import Footer
from ihh_er.export.files.variables import PROGRAMS
from ihh_er.export.files.workbook import new_workbook, write_sheet
from ihh_er.tables import formulas
from ihh_er.tables.readers.table import BATCH_ROWS
from ihh_er.tables.writing import (
    as_lines,
    in_quotes,
    quoted_if_needed,
    write_lines,
    write_parquet,
)

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SIGNED_WORD = r"^[+\-/]+ ?[\pL ]*$"  # "++" and "-ve" are results, and call nothing
_SIGNED_AMOUNT = r"^[+-][$€£¥]?[\d.,'\pZ]+[\pL%$€£¥°/]*$"


def write_file(
    path: PathLike | None, form: Form, spellings: Sequence[Spelling], blocks: Iterable[Block]
) -> None:
    """Writes the blocks in the format of the path's suffix, or as text to standard output."""
    suffix, real_suffix = _suffix(path or ""), _suffix(form.file_name)
    columns = _spelled(spellings, blocks)
    is_gzipped = Path(path or "").suffix.lower() == ".gz"
    if path and not is_gzipped and suffix in (".parquet", ".pq"):
        return write_parquet(path, (_arrow_table(form, block) for block in columns))
    if path and not is_gzipped and suffix == ".xlsx":
        with new_workbook(path) as book:
            sheet = book.add_worksheet(form.sheet if form.is_workbook else None)
            return write_sheet(book, sheet, form, spellings, columns)
    if path and not is_gzipped and suffix in PROGRAMS:
        return write_sas_stata_spss(path, form, columns)
    is_as_read = suffix == real_suffix and not form.is_typed
    if not is_as_read and suffix not in ("", ".txt", *_SEPARATORS):
        raise InputError(
            f"{path}: a stand-in is written to .csv, .tsv, .csv.gz, .parquet, .xlsx, .xpt, .dta or "
            ".sav. Choose one."
        )
    if suffix != real_suffix and suffix in _SEPARATORS:
        form = replace(form, dialect=replace(form.dialect, separator=_SEPARATORS[suffix]))
    write_lines(path, _lines(form, spellings, columns), form.dialect.encoding)


def write_sheets(
    path: PathLike,
    file_names: Sequence[str],
    tables: Iterable[tuple[str, Form, Sequence[Spelling], Iterable[Block]]],
) -> None:
    """Writes one workbook, with a sheet for each name. The tables may come in any order."""
    with new_workbook(path) as book:
        sheets = {name: book.add_worksheet(name.removesuffix(".xlsx")) for name in file_names}
        for name, form, spellings, blocks in tables:
            write_sheet(book, sheets[name], form, spellings, _spelled(spellings, blocks))


def as_frame(form: Form, spellings: Sequence[Spelling], blocks: Iterable[Block]) -> pd.DataFrame:
    """With the real frame's dtypes. Of a file of text, all but plain numbers stay text."""
    if not form.is_typed:
        spellings = [replace(x, storage=Storage()) if x.time_styles else x for x in spellings]
    columns = _spelled(spellings, blocks)
    if form.pandas_metadata:
        return pa.concat_tables(_arrow_table(form, block) for block in columns).to_pandas()
    typed = zip(*([column.typed() for column in block] for block in columns), strict=True)
    series = (x.storage.as_series(cells) for x, cells in zip(spellings, typed, strict=True))
    frame = pd.DataFrame(dict(enumerate(series)), copy=True)  # Arrow's memory is read-only
    header = list(form.header[: len(spellings)])
    frame = frame.set_axis(header, axis="columns")
    return frame.set_index(header[-form.index_levels :]) if form.index_levels else frame


def _suffix(path: PathLike) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def _spelled(
    spellings: Sequence[Spelling], blocks: Iterable[Block]
) -> Iterator[list[SpelledColumn]]:
    """The blocks that have rows, or else one that has none."""
    filled = (block for block in blocks if len(block[0].values))
    no_rows = [Written(np.zeros(0) if x.style else pa.array([], pa.string())) for x in spellings]
    for i, block in enumerate(itertools.chain([next(filled, no_rows)], filled)):
        pairs = zip(spellings, block, strict=True)
        yield [SpelledColumn(spelling, written, is_first=i == 0) for spelling, written in pairs]


def _arrow_table(form: Form, block: Sequence[SpelledColumn]) -> pa.Table:
    metadata = {"pandas": form.pandas_metadata} if form.pandas_metadata else None
    fields, columns = zip(*map(_arrow_column, map(str, form.header), block), strict=True)
    return pa.table(list(columns), pa.schema(fields, metadata))


def _arrow_column(name: str, column: SpelledColumn) -> tuple[pa.Field, pa.Array]:
    storage, cells = column.spelling.storage, column.typed()
    field = pa.field(name, cells.type, nullable=not storage.is_required)
    if storage.field:
        field = restored_field(storage.field).with_name(name).with_nullable(field.nullable)
        cells = as_type(cells, field.type)
    return field, without_nulls(cells) if storage.is_required else cells


def _lines(
    form: Form, spellings: Sequence[Spelling], blocks: Iterable[list[SpelledColumn]]
) -> Iterator[str]:
    dialect = form.dialect
    separator, end = dialect.separator + dialect.gap, dialect.line_end
    names = _inert(pa.array(list(map(str, form.header))))
    headings = in_quotes(names) if dialect.quotes_header else quoted_if_needed(names, separator[0])
    yield "\ufeff" * dialect.has_bom
    yield from (line + end for line in (*dialect.above, separator.join(headings.to_pylist())))
    if form.units:
        units = quoted_if_needed(_inert(pa.array(form.units)), separator[0])
        yield separator.join(units.to_pylist()) + end
    footer = Footer(form.footer_rows, spellings)
    for block in footer.adding(blocks):
        columns = [_as_cells(x, dialect, i in dialect.quoted) for i, x in enumerate(block)]
        columns += [pa.nulls(len(columns[0]), pa.string())] * dialect.spare_cells
        for rows in slices(len(columns[0]), BATCH_ROWS):
            yield as_lines([cells[rows] for cells in columns], separator, end)
    empty_rows: list[list[str | float]] = [[""] * len(spellings)] if dialect.has_empty_row else []
    for row in [*empty_rows, *footer.rows(as_text=True)]:
        cells = _inert(pa.array([*row, *[""] * dialect.spare_cells]))
        yield dialect.separator.join(quoted_if_needed(cells, dialect.separator).to_pylist()) + end


def _as_cells(column: SpelledColumn, dialect: Dialect, is_quoted: bool) -> pa.Array:
    encoded = column.texts().dictionary_encode()
    texts = _inert(encoded.dictionary)
    if is_quoted:
        is_bare = pc.is_in(texts, pa.array(dialect.bare, pa.string()))
        texts = pc.if_else(is_bare, texts, in_quotes(texts))
    else:
        texts = quoted_if_needed(texts, dialect.separator)
    return pa.DictionaryArray.from_arrays(encoded.indices, texts)


def _inert(texts: pa.Array) -> pa.Array:
    """With an apostrophe before any text that a spreadsheet could run."""
    is_harmless = pc.match_substring_regex(texts, rf"^\d|{_SIGNED_WORD}|{_SIGNED_AMOUNT}")
    escaped = formulas.escape(texts.filter(pc.invert(is_harmless)))
    return pc.replace_with_mask(texts, pc.invert(is_harmless), escaped)
