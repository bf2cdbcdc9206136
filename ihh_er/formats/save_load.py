"""Saving and loading networks, in the format that the file's suffix names."""

from pathlib import Path
from types import ModuleType

from ihh_er.base.atomic import PathLike, write_text
from ihh_er.base.errors import InputError
from ihh_er.formats import bif, model_json, xmlbif
from ihh_er.network.network import Network, check_network

_FORMATS = {".json": model_json, ".bif": bif, ".xmlbif": xmlbif, ".bifxml": xmlbif, ".xml": xmlbif}


def format_of(path: PathLike) -> ModuleType:
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise InputError(f"{path}: a model file's name ends in .json, .bif or .xmlbif.")
    return _FORMATS[suffix]


def save(net: Network, path: PathLike) -> None:
    """Writes the network atomically. `.json` keeps all of it; `.bif` and `.xmlbif` its tables."""
    check_network(net)
    dumps = format_of(path).dumps
    try:
        text = dumps(net)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    write_text(path, text)


def load(path: PathLike) -> Network:
    """The network in a `.json`, `.bif` or `.xmlbif` file."""
    loads = format_of(path).loads
    try:
        return loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
