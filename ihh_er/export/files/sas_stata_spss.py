"""Drawn rows as a SAS, Stata or SPSS file, which its library writes whole."""

import datetime
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ihh_er.base.atomic import PathLike, replacing
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.text import number_key
from ihh_er.export.contents import DAY
from ihh_er.export.files.form import Form
from ihh_er.export.files.spelling import SpelledColumn
from ihh_er.export.files.storage import Storage
from ihh_er.export.files.time_style import TimeStyle
from ihh_er.tables.cells.parsing import is_numeric
from ihh_er.tables.readers.sas_stata_spss import time_format_of


class _Program(NamedTuple):
    """The display formats of times that came from another format."""

    date: str
    timestamp: str
    clock: str


_SPSS = _Program("DATE11", "DATETIME20", "TIME8")
PROGRAMS = {
    ".xpt": _Program("DATE9", "DATETIME20", "TIME8"),
    ".dta": _Program("%td", "%tc", "%tcHH:MM:SS"),
    ".sav": _SPSS,
    ".zsav": _SPSS,
}
# The last of each type that is not one of Stata's blanks.
_STATA_INTEGERS = {"int8": 100, "int16": 32_740, "int32": 2_147_483_620}
_XPORT_5 = {"name": 8, "title": 40, "text": 200}  # the bytes that this version holds of each


class _Variable(NamedTuple):
    cells: pd.Series
    display: str = ""
    value_labels: dict[Any, str] | None = None


def write_sas_stata_spss(
    path: PathLike, form: Form, blocks: Iterable[Sequence[SpelledColumn]]
) -> None:
    import pyreadstat

    suffix = Path(path).suffix.lower()
    is_as_read = PROGRAMS[suffix] == PROGRAMS.get(Path(form.file_name).suffix.lower())
    columns = dict(zip(map(str, form.header), zip(*blocks, strict=True), strict=False))
    variables = {name: _variable(parts, suffix, is_as_read) for name, parts in columns.items()}
    storages = {name: parts[0].spelling.storage for name, parts in columns.items()}
    frame = pd.DataFrame({name: variable.cells for name, variable in variables.items()})
    titles = {name: storage.title or None for name, storage in storages.items()}
    displays = {name: x.display for name, x in variables.items() if x.display}
    labels = {name: x.value_labels for name, x in variables.items() if x.value_labels}
    options: dict[str, Any] = {"column_labels": titles, "variable_format": displays}
    with replacing(path) as draft:
        try:
            if suffix == ".dta":
                _write_stata(draft, frame, storages, displays, labels)
            elif suffix == ".xpt":
                options["file_format_version"] = _xport_version(frame, titles)
                name = form.sheet if is_as_read else None
                pyreadstat.write_xport(frame, str(draft), table_name=name, **options)
            else:
                options |= {"variable_value_labels": labels, "compress": suffix == ".zsav"}
                pyreadstat.write_sav(frame, str(draft), **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError) as error:
            raise InputError(
                f"{path}: this format cannot hold the table: {error}. Write CSV or Parquet."
            ) from None


def _write_stata(
    path: Path,
    frame: pd.DataFrame,
    storages: Mapping[str, Storage],
    displays: Mapping[str, str],
    labels: Mapping[str, dict[Any, str]],
) -> None:
    """With pandas, since pyreadstat writes no byte, int or float."""
    for name in frame:
        if not re.fullmatch(r"[^\W\d]\w{0,31}", name):
            raise ValueError(f"{quoted(name)} cannot name a variable")
        if pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = frame[name].astype(_stata_type(frame[name].dropna(), storages[name]))
    writer = pd.io.stata.StataWriterUTF8(
        path,
        frame,
        write_index=False,
        time_stamp=datetime.datetime(2000, 1, 1),  # so that a seed fixes the file
        variable_labels={name: storage.title[:80] for name, storage in storages.items()},
        value_labels=labels,
    )
    writer.fmtlist = [displays.get(*pair) for pair in zip(frame, writer.fmtlist, strict=True)]
    writer.write_file()


def _stata_type(numbers: pd.Series, storage: Storage) -> str:
    """The real variable's if it holds the numbers, and else the next that does."""
    is_whole = pa.types.is_integer(storage.type) or pa.types.is_boolean(storage.type)
    width = storage.width or ("int32" if is_whole else "double")
    if width in _STATA_INTEGERS and not (numbers % 1).any():
        for name, largest in _STATA_INTEGERS.items():
            if largest >= max([_STATA_INTEGERS[width], *numbers.abs().nlargest(1)]):
                return name.title()
    return "float32" if width == "float" else "float64"


def _variable(parts: Sequence[SpelledColumn], suffix: str, is_as_read: bool) -> _Variable:
    storage, style = parts[0].spelling.storage, parts[0].spelling.style
    display = storage.display if is_as_read else ""
    if parts[0].has_numbers and pa.types.is_temporal(storage.type):
        display = display or _time_display(style, PROGRAMS[suffix])
        seconds = np.concatenate([part.numbers() for part in parts])
        time_format = time_format_of(display, suffix)
        return _Variable(
            pd.Series(time_format.counts(seconds) if time_format else seconds), display
        )
    codes = storage.value_labels if is_as_read else {}
    numbers = pa.concat_arrays([part.typed() for part in parts])
    if not (is_numeric(numbers) or pa.types.is_boolean(numbers.type)):
        texts = pa.concat_arrays([part.texts() for part in parts]).to_pandas()
        return _coded(texts, codes, display) if codes else _Variable(texts)
    cells = numbers.cast(pa.float64(), safe=False).to_pandas()
    return _Variable(cells, display, {code: label for label, code in codes.items()})


def _time_display(style: object, program: _Program) -> str:
    if not (isinstance(style, TimeStyle) and style.has_date):
        return program.clock
    return program.date if style.step == DAY else program.timestamp


def _coded(texts: pd.Series, codes: dict[str, Any], display: str) -> _Variable:
    """The code of each label. A new label, such as the one for rare ones, gets the next code."""
    if any(isinstance(code, str) for code in codes.values()):
        labels = {code: label for label, code in codes.items()}
        return _Variable(texts.replace(codes), value_labels=labels)
    unlabelled = sorted(set(texts.unique()) - {"", *codes})
    numbers = {text: float(key) for text in unlabelled if (key := number_key(text))}
    new_codes = itertools.count(int(max([*codes.values(), *numbers.values()])) + 1)
    codes = codes | {text: next(new_codes) for text in unlabelled if text not in numbers}
    cells = texts.map(codes | numbers).astype(float)
    return _Variable(cells, display, {code: label for label, code in codes.items()})


def _xport_version(frame: pd.DataFrame, titles: dict[str, str | None]) -> int:
    """5 if it holds the table, since pandas and many other readers open no other."""
    texts = (cells.unique() for _, cells in frame.select_dtypes(exclude="number").items())
    contents = {"name": titles, "title": titles.values(), "text": itertools.chain(*texts)}
    fits = all(len((x or "").encode()) <= _XPORT_5[key] for key in contents for x in contents[key])
    return 5 if fits else 8
