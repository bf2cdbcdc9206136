"""Drawn columns as the variables of SAS, Stata and SPSS, which hold only numbers and text."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import Array
from ihh_er.base.text import number_key
from ihh_er.export.files.spelling import UNREADABLE, SpelledColumn
from ihh_er.export.files.storage import Code, Storage, spare_codes
from ihh_er.export.files.time_style import TimeStyle
from ihh_er.tables.cells.parsing import is_numeric
from ihh_er.tables.readers.arrow_types import EXACT_IN_FLOAT
from ihh_er.tables.readers.sas_stata_spss import time_format_of

# The display formats of times that came from another format, by their `TimeStyle.sort`.
_SPSS = {"date": "DATE11", "timestamp": "DATETIME20", "clock": "TIME8"}
PROGRAMS = {
    ".xpt": {"date": "DATE9", "timestamp": "DATETIME20", "clock": "TIME8"},
    ".dta": {"date": "%td", "timestamp": "%tc", "clock": "%tcHH:MM:SS"},
    ".sav": _SPSS,
    ".zsav": _SPSS,
}


class StoredColumn(NamedTuple):
    """One column as it is stored.

    Attributes:
        cells: Floats, with NaN for a blank, or texts.
        value_labels: By code. Among numbers, a letter stands for a blank such as Stata's .a.
        tagged: For each such letter, which rows have it.
    """

    name: str
    cells: pd.Series
    storage: Storage
    display: str
    value_labels: dict[Code, str]
    tagged: dict[str, Array]

    @property
    def is_text(self) -> bool:
        return not pd.api.types.is_numeric_dtype(self.cells)


def variable_of(
    name: str, parts: Sequence[SpelledColumn], suffix: str, is_as_read: bool
) -> StoredColumn:
    """A column's blocks as one variable. Only the program that it was read from gets its codes."""
    storage, style = parts[0].spelling.storage, parts[0].spelling.style
    if not is_as_read:
        storage = Storage(storage.arrow, title=storage.title, width=storage.width)
    display, codes = storage.display, storage.value_labels
    if parts[0].has_numbers and pa.types.is_temporal(storage.type):
        sort = style.sort if isinstance(style, TimeStyle) else "clock"
        display = display or PROGRAMS[suffix][sort]
        seconds = np.concatenate([part.numbers() for part in parts])
        time_format = time_format_of(display, suffix)
        cells = pd.Series(time_format.counts(seconds) if time_format else seconds)
    elif _fit_floats(typed := pa.concat_arrays([part.typed() for part in parts])):
        cells = typed.cast(pa.float64(), safe=False).to_pandas()
    else:
        cells = pa.concat_arrays([part.texts() for part in parts]).to_pandas()
        if is_as_read and storage.width not in ("", "string"):
            cells, codes = _as_numbers(cells, storage)
        else:
            cells = cells.replace(codes)
    labels = dict(storage.codebook)
    labels |= {code: label for label, code in codes.items() if code not in labels}
    variable = StoredColumn(name, cells.copy(), storage, display, labels, {})
    for word, code in storage.blank_codes.items():
        rows = np.concatenate([part.has_word(word) for part in parts])
        if isinstance(code, str) == variable.is_text:
            variable.cells[rows] = code
        elif isinstance(code, str):
            variable.tagged[code] = rows
    return variable


def _fit_floats(cells: pa.Array) -> bool:
    """Whether they are numbers that a float64 tells apart. Longer keys are written as text."""
    if pa.types.is_integer(cells.type) or pa.types.is_decimal(cells.type):
        ends = pc.min_max(cells).as_py().values()
        return all(abs(end or 0) <= EXACT_IN_FLOAT for end in ends)
    return is_numeric(cells) or pa.types.is_boolean(cells.type)


def _as_numbers(texts: pd.Series, storage: Storage) -> tuple[pd.Series, dict[str, Code]]:
    """Each text's code, and each label's. A new label, as for rare values, gets a spare one."""
    codes = storage.value_labels
    unlabelled = sorted(set(texts.unique()) - {"", UNREADABLE, *codes})
    numbers = {text: float(key) for text in unlabelled if (key := number_key(text))}
    taken = (*codes.values(), *numbers.values(), *dict(storage.codebook))
    spares = spare_codes([code for code in taken if not isinstance(code, str)])
    spare = next(code for code in spares if not storage.declares_missing(code))
    new_codes = itertools.count(spare, 1 if spare > 0 else -1)
    codes = codes | {text: next(new_codes) for text in unlabelled if text not in numbers}
    return texts.map(codes | numbers).astype(float), codes
