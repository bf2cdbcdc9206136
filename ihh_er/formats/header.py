"""What every JSON model file shares: a header of its format and version, and how it is refused."""

import msgspec

from ihh_er.base.errors import InputError, printable

NETWORK, EXPORT = "ihh_er", "ihh_er export"
# Migrations and families read parts that have no declared type, and fail in their own ways.
DAMAGE = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    msgspec.DecodeError,
)


class Header(msgspec.Struct):
    format: str
    version: int


def header_of(content: bytes) -> Header:
    try:
        return msgspec.json.decode(content, type=Header)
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


def damaged(error: Exception, remedy: str) -> InputError:
    detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
    return InputError(f"it is damaged ({printable(detail)}). Restore it, or {remedy}.")
