"""Saving and loading models, in the format that the file's suffix names."""

import codecs
import dataclasses
import gzip
import io
import zlib
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ihh_er.base.atomic import PathLike, replacing
from ihh_er.base.errors import InputError
from ihh_er.formats import bif, model_json, xmlbif
from ihh_er.formats.header import EXPORT, header_of
from ihh_er.network.network import Network, check_network
from ihh_er.schema.er_spec import with_er_spellings

if TYPE_CHECKING:
    from ihh_er.export.model import Export

_FORMATS = {".json": model_json, ".bif": bif, ".xmlbif": xmlbif, ".bifxml": xmlbif, ".xml": xmlbif}


def format_of(path: PathLike) -> ModuleType:
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if suffix not in _FORMATS:
        raise InputError(f"{path}: a model file's name ends in .json, .bif or .xmlbif.")
    return _FORMATS[suffix]


def _is_gzipped(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def _export_json() -> ModuleType:
    """On first use, since a network needs none of what it imports."""
    from ihh_er.formats import export_json

    return export_json


def check_export_path(path: PathLike) -> None:
    if format_of(path) is not model_json:
        raise InputError(f"{path}: only .json holds an export's model. End the name in that.")


def save(net: "Network | Export", path: PathLike) -> None:
    """Writes a network or an export's model atomically.

    `.json` keeps all of either, and `.bif` and `.xmlbif` a network's tables. A further `.gz`
    compresses the file.
    """
    if not isinstance(net, Network) and isinstance(net, _export_json().Export):
        check_export_path(path)
        file_format = _export_json()
    else:
        check_network(net)
        file_format = format_of(path)
    try:
        content = file_format.dumps(net).encode()
        _check_size(len(content), file_format)  # or it could never be loaded
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    with replacing(path) as draft:
        draft.write_bytes(gzip.compress(content, mtime=0) if _is_gzipped(path) else content)


def load(path: PathLike) -> Any:
    """The `Network` or `Export` in a `.json`, `.bif` or `.xmlbif` file, which may have `.gz`."""
    file_format = format_of(path)
    try:
        content = _read(path, file_format)
        if file_format is model_json and header_of(content).format == EXPORT:
            return _export_json().loads(content)
        net = file_format.loads(content)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read it: {reason}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    columns = {name: with_er_spellings(column, net.spec) for name, column in net.columns.items()}
    return dataclasses.replace(net, columns=columns)


def _read(path: PathLike, file_format: ModuleType) -> bytes:
    """In blocks, so that a small file takes little memory and a huge one is never read whole."""
    content = io.BytesIO()
    with gzip.open(path) if _is_gzipped(path) else Path(path).open("rb") as file:
        while block := file.read(1 << 20):
            content.write(block)
            _check_size(content.tell(), file_format)
    return content.getvalue().removeprefix(codecs.BOM_UTF8)


def _check_size(size: int, file_format: ModuleType) -> None:
    if size > file_format.MAX_BYTES:
        raise InputError(
            f"it is over the limit of {file_format.MAX_BYTES:,} bytes for a model in this format, "
            "uncompressed. Large tables take the least room as .json."
        )
