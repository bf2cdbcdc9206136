"""Rows out to CSV or Parquet, a block at a time."""

import csv
import gzip
import itertools
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from ihh_er.base.atomic import PathLike, replacing
from ihh_er.base.errors import InputError
from ihh_er.schema.spec import Spec
from ihh_er.tables import formulas


def write_table(path: PathLike | None, blocks: Iterable[pa.Table], spec: Spec) -> None:
    """Writes the blocks to `path`, in the format of its suffix, or as CSV to standard output.

    A CSV file takes the spec's encoding and decimal mark, so that the same model reads it back.
    """
    if path is None:
        return _write_csv(sys.stdout, blocks, ",", spec)
    name = Path(path).name.lower()
    plain = Path(name.removesuffix(".gz")).suffix
    if plain not in ("", ".csv", ".tsv", ".txt") and not name.endswith(".parquet"):
        raise InputError(
            f"{path}: rows are written to .csv, .tsv, .csv.gz or .parquet. Choose one."
        )
    with replacing(path) as draft:
        if plain == ".parquet":
            return _write_parquet(draft, blocks)
        opener = gzip.open if name.endswith(".gz") else open
        try:
            with opener(draft, "wt", encoding=spec.encoding or "utf-8", newline="") as file:
                _write_csv(file, blocks, "\t" if plain == ".tsv" else ",", spec)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{path}: {error.object[error.start]!r} cannot be written in {spec.encoding}, the "
                "model's encoding. Pass --encoding utf-8, or write Parquet."
            ) from None


def _write_parquet(path: Path, blocks: Iterable[pa.Table]) -> None:
    from pyarrow import parquet

    blocks = iter(blocks)
    first = next(blocks)
    with parquet.ParquetWriter(path, first.schema) as writer:
        for block in itertools.chain([first], blocks):
            writer.write_table(block)


def _write_csv(file: TextIO, blocks: Iterable[pa.Table], separator: str, spec: Spec) -> None:
    for i, block in enumerate(blocks):
        if i == 0:
            header = formulas.escape(pa.array(block.column_names)).to_pylist()
            csv.writer(file, delimiter=separator, lineterminator="\n").writerow(header)
        columns = [_inert(cells.combine_chunks()) for cells in block.columns]
        for j, name in enumerate(block.column_names):
            if pa.types.is_floating(columns[j].type) and spec.column(name).decimal == ",":
                columns[j] = pc.replace_substring(columns[j].cast(pa.string()), ".", ",")
        # Arrow quotes either all text or none of it. A spreadsheet may split at any of these.
        marked = (pc.any(pc.match_substring_regex(_texts(c), '[",;\t\r\n]')) for c in columns)
        quoting = "needed" if any(found.as_py() for found in marked) else "none"
        options = arrow_csv.WriteOptions(
            include_header=False, delimiter=separator, quoting_style=quoting
        )
        text = pa.BufferOutputStream()
        arrow_csv.write_csv(pa.table(columns, block.column_names), text, options)
        file.write(str(text.getvalue(), "utf-8"))


def _is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def _texts(cells: pa.Array) -> pa.Array:
    values = cells.dictionary if pa.types.is_dictionary(cells.type) else cells
    return values if _is_text(values) else pa.array([], pa.string())


def _inert(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return pa.DictionaryArray.from_arrays(cells.indices, _inert(cells.dictionary))
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    return formulas.escape(cells) if _is_text(cells) else cells
