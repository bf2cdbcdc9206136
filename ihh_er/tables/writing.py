"""Rows out to CSV or Parquet, a block at a time."""

import contextlib
import gzip
import io
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.atomic import PathLike, replacing
from ihh_er.base.errors import InputError
from ihh_er.schema.spec import Spec
from ihh_er.tables import formulas
from ihh_er.tables.cells.parsing import is_text

# A spreadsheet may split a cell at any of these marks, and a formula could start after one.
_HIDES_A_FORMULA = r"[,;\t] *[^\pL\pN ]"
_GZIP_LEVEL = 6  # the gzip command's; Python's 9 is several times slower


def write_table(path: PathLike | None, blocks: Iterable[pa.Table], spec: Spec) -> None:
    """Writes the blocks to `path`, in the format of its suffix, or as CSV to standard output.

    A CSV file takes the spec's encoding and decimal mark, so that the same model reads it back.
    """
    name = Path(path or "").name.lower()
    if path is not None and name.endswith(".parquet"):
        return write_parquet(path, blocks)
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in ("", ".csv", ".tsv", ".txt"):
        raise InputError(
            f"{path}: rows are written to .csv, .tsv, .csv.gz or .parquet. Choose one."
        )
    lines = _csv_of(blocks, "\t" if suffix == ".tsv" else ",", spec)
    write_lines(path, lines, spec.encoding or "utf-8")


def write_parquet(path: PathLike, blocks: Iterable[pa.Table]) -> None:
    from pyarrow import parquet

    blocks = iter(blocks)
    with replacing(path) as draft:
        first = next(blocks)
        with parquet.ParquetWriter(draft, first.schema) as writer:
            for block in itertools.chain([first], blocks):
                writer.write_table(block)


def write_lines(path: PathLike | None, texts: Iterable[str], encoding: str) -> None:
    """Writes the texts to `path`, gzipped if it ends in .gz, or to standard output."""
    if path is None:
        sys.stdout.writelines(texts)
        return
    with replacing(path) as draft, contextlib.ExitStack() as stack:
        stream: io.BufferedWriter | gzip.GzipFile = stack.enter_context(draft.open("wb"))
        if Path(path).suffix.lower() == ".gz":  # with no name or time, so that a seed fixes it
            stream = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0))
        file = stack.enter_context(io.TextIOWrapper(stream, encoding, newline=""))
        try:
            file.writelines(texts)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{path}: {error.object[error.start]!r} cannot be written in {encoding}, the "
                "model's encoding. Pass --encoding utf-8, or write Parquet."
            ) from None


def in_quotes(texts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")


def quoted_if_needed(texts: pa.Array, separator: str) -> pa.Array:
    needs_quotes = pc.match_substring_regex(texts, rf'["\r\n{separator}]|{_HIDES_A_FORMULA}')
    if not pc.any(needs_quotes).as_py():
        return texts
    return pc.if_else(needs_quotes, in_quotes(texts), texts)


def as_lines(columns: Sequence[pa.Array], separator: str, line_end: str = "\n") -> str:
    """The rows of CSV, from cells that already have their quotes. A null is an empty cell."""
    *others, last = (cells.cast(pa.string()).fill_null("") for cells in columns)
    if not others:  # a reader would skip an empty line
        last = pc.if_else(pc.equal(last, ""), '""', last)
    ends = pc.binary_join_element_wise(last, line_end, "")
    lines = pc.binary_join_element_wise(*others, ends, separator)
    size = np.sum(pc.binary_length(lines).to_numpy())
    return str(lines.buffers()[2][:size], "utf-8") if size else ""


def _csv_of(blocks: Iterable[pa.Table], separator: str, spec: Spec) -> Iterator[str]:
    for i, block in enumerate(blocks):
        names = block.column_names
        if i == 0:
            yield as_lines([_as_cells(pa.array([name]), separator) for name in names], separator)
        columns = [
            _as_cells(cells.combine_chunks(), separator, spec.column(name).decimal)
            for name, cells in zip(names, block.columns, strict=True)
        ]
        yield as_lines(columns, separator)


def _as_cells(cells: pa.Array, separator: str, decimal_mark: str | None = None) -> pa.Array:
    """With no text that a spreadsheet would run, and booleans as Python spells them."""
    if pa.types.is_dictionary(cells.type):
        return _as_cells(cells.dictionary, separator).take(cells.indices)
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    if pa.types.is_floating(cells.type) and decimal_mark == ",":
        return quoted_if_needed(pc.replace_substring(cells.cast(pa.string()), ".", ","), separator)
    if is_text(cells):
        return quoted_if_needed(formulas.escape(cells.cast(pa.string())), separator)
    return cells
