"""A SAS transport file, version 5 or 8, as SAS's technical paper TS-140 lays it out.

pyreadstat writes only UTF-8, which the format has no way to declare, and no special missing value.
"""

import re
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import quoted
from ihh_er.export.files.variables import StoredColumn

_RECORD = 80  # bytes
_STAMP = b"01JAN00:00:00:00"  # so that a seed fixes the file
_MAKER = b"6.06    bsd4.2  ".ljust(40) + _STAMP
_PARTS = {
    5: ("LIBRARY", "MEMBER", "DSCRPTR", "NAMESTR", "OBS"),
    8: ("LIBV8", "MEMBV8", "DSCPTV8", "NAMSTV8", "OBSV8"),
}
_NAME, _TITLE, _TEXT = 8, 40, 200  # the bytes that version 5 holds of each. A format is a name
_NAMESTR = struct.Struct(">hhhh8s40s8shhh2x8s4xi32sh18x")


def write_xport(
    path: Path, variables: Sequence[StoredColumn], table: str, version: int, encoding: str
) -> None:
    """Writes version 8 if `version` is 8, or if version 5 cannot hold the table.

    Raises ValueError if neither can.
    """
    names = [variable.name for variable in variables]
    for text in (table, *names):
        if not re.fullmatch(r"[^\W\d]\w*", text) or len(text.encode(encoding)) > 32:
            raise ValueError(f"{quoted(text)} is not a name in SAS")
    cells = [_cells(variable, encoding) for variable in variables]
    titles = [variable.storage.title.encode(encoding) for variable in variables]
    is_long = [len(_format(x.display)[0]) > _NAME for x in variables]
    fits_version_5 = (
        all(len(name.encode(encoding)) <= _NAME for name in (table, *names))
        and all(len(title) <= _TITLE for title in titles)
        and all(column.shape[1] <= _TEXT for column in cells)
        and not any(is_long)
    )
    is_8 = version == 8 or not fits_version_5
    library, member, descriptor, namestr, observations = _PARTS[8 if is_8 else 5]

    namestrs, long_labels, offset = [], [], 0
    for i, (variable, title, column) in enumerate(zip(variables, titles, cells, strict=True)):
        name, width = variable.name.encode(encoding), column.shape[1]
        format_name, *size = _format(variable.display)
        described = name.ljust(_NAME), title.ljust(_TITLE), format_name.ljust(_NAME), *size
        long = (name.ljust(32), len(title)) if is_8 else (b"", 0)
        kind, right_aligned = (2, 0) if variable.is_text else (1, 1)
        namestrs.append(
            _NAMESTR.pack(kind, 0, width, i + 1, *described, right_aligned, b" " * 8, offset, *long)
        )
        offset += width
        if len(title) > _TITLE or is_long[i]:
            texts = (name, title, variable.display.encode(), b"") if any(is_long) else (name, title)
            lengths = struct.pack(f">{len(texts) + 1}h", i + 1, *map(len, texts))
            long_labels.append(lengths + b"".join(texts))

    records = [
        _header(library),
        b"SAS     SAS     SASLIB  " + _MAKER,
        _STAMP,
        _header(member, f"{160:020}{_NAMESTR.size:010}"),
        _header(descriptor),
        b"SAS     " + table.encode(encoding).ljust(32 if is_8 else _NAME) + b"SASDATA ",
        _STAMP,
        _header(namestr, f"{len(variables):010}{0:020}"),
        b"".join(namestrs),
    ]
    records[5] += _MAKER[:16] + _STAMP if is_8 else _MAKER
    if long_labels:
        part = "LABELV9" if any(is_long) else "LABELV8"
        records += [_header(part, str(len(long_labels))), b"".join(long_labels)]
    records.append(_header(observations, f"{len(cells[0]):15}") if is_8 else _header(observations))
    with path.open("wb") as file:
        for record in (*records, np.hstack(cells).tobytes()):
            file.writelines([record, b" " * (-len(record) % _RECORD)])


def _header(part: str, numbers: str = "0" * 30) -> bytes:
    return f"HEADER RECORD*******{part:8}HEADER RECORD!!!!!!!{numbers}".encode()


def _format(display: str) -> tuple[bytes, int, int]:
    """The name, width and decimals of a format such as E8601DT19. or 8.2."""
    name, width, decimals = re.findall(r"(?s)^(.*?)(\d{0,4})(?:\.(\d{0,2}))?$", display)[0]
    return name.encode(), int(width or 0), int(decimals or 0)


def _cells(variable: StoredColumn, encoding: str) -> Array:
    """A row of bytes for each cell."""
    if variable.is_text:
        positions, distinct = variable.cells.factorize()
        texts = np.array([text.encode(encoding) for text in distinct], bytes)[positions]
        cells = texts.view(np.uint8).reshape(len(texts), texts.itemsize)
        return np.where(cells, cells, ord(" ")).astype(np.uint8)
    numbers = variable.cells.to_numpy(float)
    cells = _ibm_floats(np.nan_to_num(numbers), variable.name).view(np.uint8).reshape(-1, 8)
    cells[np.isnan(numbers), 0] = ord(".")
    for tag, rows in variable.tagged.items():
        cells[rows, 0] = ord(tag)
    return cells


def _ibm_floats(numbers: Array, name: str) -> Array:
    """Each as a sign bit, a power of 16 in excess 64, and a fraction of 56 bits."""
    fractions, twos = np.frexp(np.abs(numbers))
    sixteens = -(-twos // 4)
    if (sixteens > 63).any():
        raise ValueError(f"{quoted(name)} has a number over 7e75")
    heads = ((numbers < 0) * 128 + sixteens + 64).astype(np.uint64)
    bits = heads << np.uint64(56) | np.ldexp(fractions, 56 + twos - 4 * sixteens).astype(np.uint64)
    return np.where((numbers == 0) | (sixteens < -64), 0, bits).astype(">u8")
