"""What every JSON model file starts with: what it is a model of, and its format's version."""

import codecs

import msgspec

from ihh_er.base.errors import InputError

NETWORK, EXPORT = "ihh_er", "ihh_er export"


class Header(msgspec.Struct):
    format: str
    version: int


def header_of(content: bytes) -> Header:
    try:
        return msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8), type=Header)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return Header("", 0)


def version_of(content: bytes, name: str, latest: int) -> int:
    """Raises unless the file has this format, in a version that can be read."""
    header = header_of(content)
    if header.format != name:
        raise InputError("it is not a whole ihh_er model. `ihh-er fit DATA -o MODEL` makes one.")
    if not 1 <= header.version <= latest:
        raise InputError(
            f"its format version is {header.version}, and this release reads up to "
            f"version {latest}. Upgrade ihh_er."
        )
    return header.version
