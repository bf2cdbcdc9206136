"""Saving and loading networks, in the format that the file's suffix names."""

import dataclasses
import gzip
import zlib
from pathlib import Path
from types import ModuleType

from ihh_er.base.atomic import PathLike, replacing
from ihh_er.base.errors import InputError
from ihh_er.formats import bif, model_json, xmlbif
from ihh_er.network.network import Network, check_network
from ihh_er.schema.er_spec import with_er_spellings

_FORMATS = {".json": model_json, ".bif": bif, ".xmlbif": xmlbif, ".bifxml": xmlbif, ".xml": xmlbif}


def format_of(path: PathLike) -> ModuleType:
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if suffix not in _FORMATS:
        raise InputError(f"{path}: a model file's name ends in .json, .bif or .xmlbif.")
    return _FORMATS[suffix]


def _is_gzipped(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".gz"


def save(net: Network, path: PathLike) -> None:
    """Writes the network atomically. `.json` keeps all of it; `.bif` and `.xmlbif` its tables.

    A further `.gz` compresses the file.
    """
    check_network(net)
    dumps = format_of(path).dumps
    try:
        content = dumps(net).encode()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    with replacing(path) as draft:
        draft.write_bytes(gzip.compress(content, mtime=0) if _is_gzipped(path) else content)


def load(path: PathLike) -> Network:
    """The network in a `.json`, `.bif` or `.xmlbif` file, or in one of those with `.gz`."""
    loads = format_of(path).loads
    try:
        content = Path(path).read_bytes()
        net = loads(gzip.decompress(content) if _is_gzipped(path) else content)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read it: {reason}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    columns = {name: with_er_spellings(column, net.spec) for name, column in net.columns.items()}
    return dataclasses.replace(net, columns=columns)
