"""What is pinned of an export's format, and of the stand-ins that a saved model gives."""

import functools

import msgspec
import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pyreadstat
from msgspec import inspect

from ihh_er.export.model import Export

STAT_READERS = {
    ".dta": pyreadstat.read_dta,
    ".sav": pyreadstat.read_sav,
    ".xpt": pyreadstat.read_xport,
}


def default_of(field):
    has_factory = field.default_factory is not msgspec.NODEFAULT
    return field.default_factory() if has_factory else field.default


@functools.cache
def defaults(cls):
    return {field.name: default_of(field) for field in inspect.type_info(cls).fields}


@functools.cache
def saved_names(cls):
    return {field.name: field.encode_name for field in inspect.type_info(cls).fields}


def declared_fields():
    """A line for each field of `Export` and of all that it holds, with its type and default."""
    lines, names = [], {}

    def spelled(kind):
        if hasattr(kind, "fields"):
            if kind.cls not in names:
                declare(kind)
            return names[kind.cls]
        if isinstance(kind, inspect.CustomType):
            return "array"
        parts = [
            f"({', '.join(map(spelled, x))})" if key in ("types", "item_types") else spelled(x)
            for key, x in msgspec.structs.asdict(kind).items()
            if key.endswith(("type", "types"))
        ]
        parts += map(repr, getattr(kind, "values", ()))
        name = type(kind).__name__.removesuffix("Type")
        return f"{name}[{', '.join(parts)}]" if parts else name

    def declare(kind):
        name = names[kind.cls] = kind.cls.__name__
        if tag := getattr(kind, "tag", None):
            lines.append(f"{name}.{kind.tag_field} = {tag!r}")
        is_a_list = isinstance(kind, inspect.NamedTupleType)
        for i, field in enumerate(kind.fields):
            key = f"[{i}]" if is_a_list else f".{field.encode_name}"
            default = msgspec.json.encode(None if field.required else default_of(field)).decode()
            line = f"{name}{key}: {spelled(field.type)}"
            lines.append(line if field.required else f"{line} = {default}")

    spelled(inspect.type_info(Export))
    return sorted(lines)


def comparable(column):
    """Its recorded values, as numbers or else as text."""
    column = column.dropna()
    return column.astype(float) if column.dtype.kind in "iuf" else column.astype(str)


def quartiles(frame):
    ordered = (sorted(comparable(column)) for _, column in frame.items())
    return [[x[len(x) * i // 4] for i in (1, 2, 3)] if x else [] for x in ordered]


def shares(frame, cuts):
    """Of rows with a blank, at or under each cut, and at or under the middle cut in two columns."""
    frame, single, middles = frame.reset_index(drop=True), [], []
    for (_, column), of_column in zip(frame.items(), cuts, strict=True):
        under = [
            (comparable(column) <= x).reindex(frame.index, fill_value=False) for x in of_column
        ]
        single += [column.isna().mean(), *map(np.mean, under)]
        middles += under[1:2]
    both = np.array(middles, float) @ np.array(middles, float).T / len(frame)
    return np.round([*single, *both[np.triu_indices(len(both), 1)]], 3).tolist()


def form_of(path):
    """What another library sees of a file, but for its rows."""
    if path.suffix in STAT_READERS:
        meta = STAT_READERS[path.suffix](path, metadataonly=True)[1]
        return str([meta.column_names_to_labels, meta.variable_value_labels])
    if path.suffix == ".parquet":
        return pq.read_schema(path).to_string(show_schema_metadata=False)
    if path.suffix == ".xlsx":
        sheets = openpyxl.load_workbook(path)
        return str([(x.title, x.min_row, x.min_column, x.max_column) for x in sheets])
    lines = path.read_bytes().splitlines(keepends=True)
    return str(
        [lines[0], *(line for line in lines[1:] if not any(map(str.isdigit, str(line))))][:3]
    )
