"""Drawn rows as a SAS, Stata or SPSS file, which pyreadstat writes whole."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ihh_er.base.atomic import PathLike, replacing
from ihh_er.base.errors import InputError
from ihh_er.base.text import number_key
from ihh_er.export.contents import DAY
from ihh_er.export.files.form import Form
from ihh_er.export.files.spelling import SpelledColumn
from ihh_er.export.files.time_style import TimeStyle
from ihh_er.tables.cells.parsing import is_numeric
from ihh_er.tables.readers.sas_stata_spss import time_format_of


class _Program(NamedTuple):
    """pyreadstat's function, and the display formats of times that came from another format."""

    writer: str
    date: str
    timestamp: str
    clock: str


_SPSS = _Program("write_sav", "DATE11", "DATETIME20", "TIME8")
PROGRAMS = {
    ".xpt": _Program("write_xport", "DATE9", "DATETIME20", "TIME8"),
    ".dta": _Program("write_dta", "%td", "%tc", "%tcHH:MM:SS"),
    ".sav": _SPSS,
    ".zsav": _SPSS,
}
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
    frame = pd.DataFrame({name: variable.cells for name, variable in variables.items()})
    titles = {name: parts[0].spelling.storage.title or None for name, parts in columns.items()}
    options: dict[str, Any] = {
        "column_labels": titles,
        "variable_format": {name: x.display for name, x in variables.items() if x.display},
    }
    if suffix == ".xpt":
        table_name = form.sheet if is_as_read else None
        options |= {"table_name": table_name, "file_format_version": _xport_version(frame, titles)}
    else:
        labels = {name: x.value_labels for name, x in variables.items() if x.value_labels}
        options |= {"variable_value_labels": labels} | (
            {"compress": True} if suffix == ".zsav" else {}
        )
    with replacing(path) as draft:
        try:
            getattr(pyreadstat, PROGRAMS[suffix].writer)(frame, str(draft), **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise InputError(
                f"{path}: this format cannot hold the table: {error}. Write CSV or Parquet."
            ) from None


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
        return _coded(texts, codes, display, suffix) if codes else _Variable(texts)
    is_whole = pa.types.is_integer(numbers.type) or pa.types.is_boolean(numbers.type)
    cells = numbers.cast(pa.float64(), safe=False).to_pandas()
    cells = _as_stata_integers(cells) if is_whole and suffix == ".dta" else cells
    return _Variable(cells, display, {code: label for label, code in codes.items()})


def _time_display(style: object, program: _Program) -> str:
    if not (isinstance(style, TimeStyle) and style.has_date):
        return program.clock
    return program.date if style.step == DAY else program.timestamp


def _coded(texts: pd.Series, codes: dict[str, Any], display: str, suffix: str) -> _Variable:
    """The code of each label. A new label, such as the one for rare ones, gets the next code."""
    if any(isinstance(code, str) for code in codes.values()):
        labels = {code: label for label, code in codes.items()}
        return _Variable(texts.replace(codes), value_labels=labels)
    unlabelled = sorted(set(texts.unique()) - {"", *codes})
    numbers = {text: float(key) for text in unlabelled if (key := number_key(text))}
    new_codes = itertools.count(int(max([*codes.values(), *numbers.values()])) + 1)
    codes = codes | {text: next(new_codes) for text in unlabelled if text not in numbers}
    cells = texts.map(codes | numbers).astype(float)
    cells = _as_stata_integers(cells) if suffix == ".dta" else cells
    return _Variable(cells, display, {code: label for label, code in codes.items()})


def _as_stata_integers(cells: pd.Series) -> pd.Series:
    largest = 2_147_483_620  # of a long; those above it are Stata's blanks
    known = cells.dropna()
    return cells.astype("Int32") if ((known % 1 == 0) & (known.abs() <= largest)).all() else cells


def _xport_version(frame: pd.DataFrame, titles: dict[str, str | None]) -> int:
    """5 if it holds the table, since pandas and many other readers open no other."""
    texts = (cells.unique() for _, cells in frame.select_dtypes(exclude="number").items())
    contents = {"name": titles, "title": titles.values(), "text": itertools.chain(*texts)}
    fits = all(len((x or "").encode()) <= _XPORT_5[key] for key in contents for x in contents[key])
    return 5 if fits else 8
