"""Drawn rows as a SAS, Stata or SPSS file, which is written whole."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from ihh_er.base.atomic import PathLike, replacing
from ihh_er.base.errors import InputError
from ihh_er.export.files.form import Form
from ihh_er.export.files.spelling import SpelledColumn
from ihh_er.export.files.stata import write_stata
from ihh_er.export.files.variables import PROGRAMS, StoredColumn, variable_of
from ihh_er.export.files.xport import write_xport


def write_sas_stata_spss(
    path: PathLike, form: Form, blocks: Iterable[Sequence[SpelledColumn]]
) -> None:
    suffix = Path(path).suffix.lower()
    is_as_read = PROGRAMS[suffix] == PROGRAMS.get(Path(form.file_name).suffix.lower())
    columns = zip(map(str, form.header), zip(*blocks, strict=True), strict=False)
    variables = [variable_of(name, parts, suffix, is_as_read) for name, parts in columns]
    form = form if is_as_read else Form(form.header)
    encoding = form.text_encoding or "utf-8"
    with replacing(path) as draft:
        try:
            if len({variable.name for variable in variables}) < len(variables):
                raise ValueError("two columns have one name")
            if suffix == ".dta":
                write_stata(draft, variables, form.version, encoding)
            elif suffix == ".xpt":
                write_xport(draft, variables, form.sheet or "DATASET", form.version, encoding)
            else:
                _write_spss(draft, variables, is_compressed=suffix == ".zsav")
        except ValueError as error:
            raise InputError(
                f"{path}: this format cannot hold the table: {error}. Write CSV or Parquet."
            ) from None


def _write_spss(path: Path, variables: Sequence[StoredColumn], *, is_compressed: bool) -> None:
    import pyreadstat

    ranges = {
        x.name: [
            {"lo": -math.inf if low is None else low, "hi": math.inf if high is None else high}
            for low, high in x.storage.missing_ranges
        ]
        for x in variables
    }
    try:
        pyreadstat.write_sav(
            pd.DataFrame({x.name: _at_its_width(x) for x in variables}),
            str(path),
            column_labels={x.name: x.storage.title or None for x in variables},
            compress=is_compressed,
            variable_value_labels={x.name: x.value_labels for x in variables},
            missing_ranges=ranges,
            variable_display_width={x.name: x.storage.display_width for x in variables},
            variable_measure={x.name: x.storage.measure for x in variables},
            variable_format={x.name: x.display for x in variables if not x.is_text},
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        # ReadStat drops the cause of a failed write, so meet it again.
        with path.open("ab") as file:
            file.write(b" ")
        raise ValueError(error) from None


def _at_its_width(variable: StoredColumn) -> pd.Series:
    """The cells, with one text padded to its format's width, since pyreadstat takes the longest."""
    cells = variable.cells
    if variable.is_text and len(cells) and (width := re.fullmatch(r"A(\d{1,5})", variable.display)):
        cells[0] += " " * (int(width[1]) - len(cells[0].encode()))
    return cells
