"""Between tables of labels and dicts of codes."""

from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import BLANK, Array, Rows, first, is_blank
from ihh_er.base.errors import InputError, quoted
from ihh_er.network.network import Network, check_network
from ihh_er.schema.column import FEW, Column, label_index
from ihh_er.schema.spec import ColumnSpec
from ihh_er.tables.cells.cell_reader import NewLabels
from ihh_er.tables.cells.chunks import Chunk, read_chunks
from ihh_er.tables.readers.sources import Data, open_tables


def stream(
    net: Network,
    data: Data,
    skip: Collection[str] = (),
    with_cells: bool = False,
    new_labels: NewLabels = "unknown",
) -> Iterator[Chunk]:
    """The data in chunks, read as the network's spec says. Absent columns are left out."""
    columns = {name: column for name, column in net.columns.items() if name not in skip}
    tables = open_tables(data, net.spec, net.columns)
    return read_chunks(
        tables, columns, net.spec, partial=True, with_cells=with_cells, new_labels=new_labels
    )


def blank_column(column: Column, n: int) -> Array:
    return np.full(n, BLANK, np.int16) if column.is_categorical else np.full(n, np.nan)


def encode(net: Network, data: Data) -> Rows:
    """A frame or file as a dict with an array per column: int32 codes and float64 values.

    A blank is -1 or NaN, and so is all of a column that the data lacks. Where blanks are a state,
    that would be evidence, so such a column is left out instead. An unknown label raises.
    """
    check_network(net)
    chunks = list(stream(net, data, new_labels="refuse"))
    encoded: Rows = OrderedDict()
    for name, column in net.columns.items():
        lacking = [chunk.table.name for chunk in chunks if name not in chunk.rows]
        if lacking and column.has_blank_state:
            if len(lacking) < len(chunks):
                raise InputError(
                    f"{lacking[0]} lacks {quoted(name)}, which other data has. One dict cannot "
                    "tell that from its blanks, so encode them separately."
                )
            continue
        parts = [
            chunk.rows[name] if name in chunk.rows else blank_column(column, chunk.size)
            for chunk in chunks
        ]
        dtype = np.int32 if column.is_categorical else float
        encoded[name] = np.concatenate([blank_column(column, 0), *parts], dtype=dtype)
    return encoded


def decode(net: Network, rows: Mapping[str, Any]) -> pd.DataFrame:
    """A dict of codes as a frame of labels and numbers.

    Labels come as a pandas Categorical, except for a few whole numbers, such as a score, which
    come as numbers. A censored number comes as its text, such as "> 89".
    """
    check_network(net)
    frame = {}
    for name, values in checked_rows(net, rows).items():
        column, rules = net.columns[name], net.spec.column(name)
        if _counts_or_scores(column, rules):
            frame[name] = pd.api.extensions.take(np.array(column.labels), values, allow_fill=True)
        elif column.is_categorical:
            labels = label_index(column.labels)
            frame[name] = pd.Categorical.from_codes(values, labels, validate=False)
        else:
            frame[name] = values.astype(object) if rules.censored else values
            for text, number in (rules.censored or {}).items():
                frame[name][values == number] = text
    return pd.DataFrame(frame)


def _counts_or_scores(column: Column, rules: ColumnSpec) -> bool:
    """Whether the labels are rising numbers, and nothing says that they are codes."""
    if not column.labels_as_ranges or rules.kind not in (None, "ordinal"):
        return False
    return len(column.labels) <= FEW or rules.declared_labels is not None


def checked_rows(net: Network, rows: Mapping[str, Any]) -> Rows:
    """A dict of arrays as flat NumPy columns in the network's order, with every code in range."""
    named = {net.graph.find(name): np.asarray(values) for name, values in rows.items()}
    shape = common_shape(named)
    checked = {}
    for name, column in net.columns.items():
        if name not in named:
            continue
        values = named[name]
        values = (values if values.shape == shape else np.broadcast_to(values, shape)).ravel()
        check_dtype(column, values.dtype)
        checked[name] = _codes(column, values) if column.is_categorical else _wide(column, values)
    return checked


def _codes(column: Column, values: Array) -> Array:
    if (row := first((values < BLANK) | (values >= len(column.labels)))) is not None:
        raise InputError(
            f"Row {row}, column {quoted(column.name)}: {values[row]} is not a code. Its codes are "
            f"0 to {len(column.labels) - 1}, and -1 for a blank. Labels go in a frame, not a dict."
        )
    return values.astype(np.int16)


def _wide(column: Column, values: Array) -> Array:
    """As float64, with 36.6 and not the 36.599998 that float32 holds for it."""
    if column.ranges and values.dtype == np.float32:
        position, seen = pd.factorize(values, use_na_sentinel=False)
        return column.ranges.restored(seen).take(position)
    return values.astype(float)


def common_shape(rows: Mapping[str, Any]) -> tuple[int, ...]:
    if not rows:
        raise InputError("The dict of rows is empty. Give it at least one column.")
    try:
        return np.broadcast_shapes(*{values.shape for values in rows.values()})
    except ValueError:
        shapes = ", ".join(f"{quoted(name)} {values.shape}" for name, values in rows.items())
        raise InputError(f"The columns' shapes do not broadcast together: {shapes}.") from None


def check_dtype(column: Column, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in ("iub" if column.is_categorical else "iuf"):
        wants = "integer codes" if column.is_categorical else "numbers"
        raise InputError(
            f"In a dict, column {quoted(column.name)} holds {wants}, not {dtype}. "
            "Labels go in a pandas frame."
        )


def labelled(net: Network, rows: Mapping[str, Any]) -> pa.Table:
    """Sampled rows as an Arrow table of labels and numbers, with a null for a blank."""
    cells = {x: _cells(net.columns[x], np.asarray(rows[x]), net.spec.column(x)) for x in rows}
    return pa.table(cells)


def _cells(column: Column, values: Array, rules: ColumnSpec) -> pa.Array:
    values = _wide(column, values) if column.ranges else values
    cells = pa.array(values, mask=is_blank(values) if column.has_blank_state else None)
    if column.is_categorical:
        has_one_type = len(set(map(type, column.labels))) == 1
        labels = pa.array(column.labels if has_one_type else list(map(str, column.labels)))
        return pa.DictionaryArray.from_arrays(cells, labels)
    if rules.censored:
        cells = pc.replace_substring(cells.cast(pa.string()), ".", rules.decimal or ".")
        for text, number in rules.censored.items():
            cells = pc.if_else(values == number, text, cells)
    return cells
