"""The JSON format of an export's model. docs/formats.md describes it.

The fields of `Export` and of what it holds declare the format, and msgspec checks a file against
them. A trial draw then shows whether its parts fit together.
"""

import dataclasses
from typing import Any, Literal

import msgspec
import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import quoted
from ihh_er.base.limits import MAX_JSON_BYTES
from ihh_er.export.files.form import written_name
from ihh_er.export.model import Export
from ihh_er.formats.header import DAMAGE, EXPORT, Header, damaged, version_of

VERSION = 2
MAX_BYTES = MAX_JSON_BYTES


class _SavedExport(Header):
    export: Export


class _SavedArray(msgspec.Struct, forbid_unknown_fields=True):
    """A blank is null."""

    type: Literal["bool", "int16", "int32", "int64", "float32", "float64"]
    shape: tuple[int, ...]
    values: list[float | bool | None]


def dumps(model: Export) -> str:
    saved = _SavedExport(EXPORT, VERSION, model)
    return msgspec.json.encode(saved, enc_hook=_saved).decode() + "\n"


def _saved(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return _SavedArray(value.dtype.name, value.shape, value.ravel().tolist())


def _restored(_: type, saved: object) -> Array:
    array = msgspec.convert(saved, _SavedArray)
    return np.array(array.values, array.type).reshape(array.shape)


def loads(content: bytes) -> Export:
    version = version_of(content, EXPORT, VERSION)
    try:
        raw = msgspec.json.decode(content)
        if version == 1:
            _rename_files(raw["export"]["layout"])
        saved = msgspec.convert(raw, _SavedExport, dec_hook=_restored)
        _check_keys(raw, saved, "$")
        saved.export.frames(np.random.default_rng(0), 1)
    except DAMAGE as error:
        raise damaged(error, "make it again") from None
    return saved.export


def _rename_files(layout: Any) -> None:
    """Version 1 allowed any suffix. A file whose own is not one of data gets `.txt` after it."""
    fields = {name: field for plate in layout["plates"] for name, field in plate["fields"].items()}
    for table in layout["tables"]:
        if "file_name" in table["form"]:
            table["form"]["file_name"] = written_name(table["form"]["file_name"])
        if part := fields.get(table.get("part")):
            part["labels"] = list(map(written_name, part["labels"]))


def _check_keys(raw: Any, decoded: Any, path: str) -> None:
    """Raises if the JSON has a key that decoding passed over, as msgspec does in a dataclass."""
    if isinstance(raw, list):
        for i, (item, value) in enumerate(zip(raw, decoded, strict=True)):
            _check_keys(item, value, f"{path}[{i}]")
    elif isinstance(raw, dict) and not isinstance(decoded, np.ndarray):
        fields = decoded if isinstance(decoded, dict) else _fields(decoded)
        for key, item in raw.items():
            if key not in fields:
                raise ValueError(f"{quoted(key)} is no key of the format - at `{path}`")
            _check_keys(item, fields[key], f"{path}.{key}")


def _fields(record: Any) -> dict[str, Any]:
    if not isinstance(record, msgspec.Struct):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    config = record.__struct_config__
    tag = {config.tag_field: config.tag} if config.tag_field else {}
    return {x.encode_name: getattr(record, x.name) for x in msgspec.structs.fields(record)} | tag
