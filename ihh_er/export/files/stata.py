"""A Stata file, written with pandas, since pyreadstat writes no byte, int or float."""

import datetime
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ihh_er.base.errors import quoted
from ihh_er.export.files.variables import StoredColumn

# Of each type: the bits of its plain blank, and the step from there to .a, .b and so on.
_BLANKS = {
    "int8": (101, 1),
    "int16": (32_741, 1),
    "int32": (2_147_483_621, 1),
    "float32": (0x7F00_0000, 1 << 11),
    "float64": (0x7FE0_0000_0000_0000, 1 << 40),
}
_INTEGERS = ("int8", "int16", "int32")
_RESERVED = (  # by section 11.3 of Stata's user's guide
    r"_(all|b|coef|cons|n|N|pi|pred|rc|se|skip)|byte|int|long|float|double|str(\d+|L)|"
    r"if|in|using|with"
)


def write_stata(path: Path, variables: Sequence[StoredColumn], version: int, encoding: str) -> None:
    """Writes the release `version` of the format, or 114 for an earlier one, or 118 for 0.

    Releases before 118 hold text in `encoding`. Raises ValueError if it cannot hold the table.
    """
    is_unicode = not 0 < version < 118

    def stored(text: str) -> str:  # pandas writes older releases in Latin-1, a byte for a character
        return text if is_unicode else text.encode(encoding).decode("latin-1")

    for name in (variable.name for variable in variables):
        is_reserved = not version and re.fullmatch(_RESERVED, name)
        if is_reserved or not re.fullmatch(r"[^\W\d]\w{0,31}", name):
            raise ValueError(f"{quoted(name)} cannot name a variable")
    older = pd.io.stata.StataWriter117 if version == 117 else pd.io.stata.StataWriter
    base = pd.io.stata.StataWriterUTF8 if is_unicode else older
    options = {"version": version or None} if is_unicode else {}

    class Writer(base):  # type: ignore[misc, valid-type]
        def _check_column_names(self, data: pd.DataFrame) -> pd.DataFrame:
            return data  # pandas would rename `case`, `class` and others that only Mata reserves

    named = {stored(variable.name): variable for variable in variables}
    cells = {
        name: x.cells.map(stored).astype(object) if x.is_text else x.cells.astype(_type_of(x))
        for name, x in named.items()
    }
    file = io.BytesIO()
    writer = Writer(
        file,
        pd.DataFrame(cells),
        write_index=False,
        time_stamp=datetime.datetime(2000, 1, 1),  # so that a seed fixes the file
        variable_labels={name: stored(x.storage.title[:80]) for name, x in named.items()},
        value_labels={
            name: {_as_code(code): stored(label) for code, label in x.value_labels.items()}
            for name, x in named.items()
            if x.value_labels
        },
        **options,
    )
    for position, (name, variable) in enumerate(named.items()):
        writer.fmtlist[position] = variable.display or writer.fmtlist[position]
        for tag, rows in variable.tagged.items():  # only now, as pandas refuses these numbers
            numbers = writer.data[name].to_numpy(copy=True)
            numbers.view(f"i{numbers.itemsize}")[rows] = _as_code(tag, numbers.dtype.name)
            writer.data[name] = numbers
    writer.write_file()
    if version == 115:  # Stata 12's is laid out as 114 is
        file.getbuffer()[0] = version
    path.write_bytes(file.getbuffer())


def _as_code(code: float | str, kind: str = "int32") -> float:
    """A number as it is, and the letter of a blank such as .a as the bits that store it."""
    plain, step = _BLANKS[kind]
    return plain + step * (ord(code) - ord("a") + 1) if isinstance(code, str) else code


def _type_of(variable: StoredColumn) -> str:
    """The real variable's if it holds the numbers, and else the next that does."""
    storage, numbers = variable.storage, variable.cells.dropna()
    is_whole = pa.types.is_integer(storage.type) or pa.types.is_boolean(storage.type)
    width = storage.width or ("int32" if is_whole else "double")
    if width in _INTEGERS and not (numbers % 1).any():
        for name in _INTEGERS[_INTEGERS.index(width) :]:
            if numbers.between(np.iinfo(name).min, _BLANKS[name][0], "neither").all():
                return name.title()
    return "float32" if width == "float" else "float64"
