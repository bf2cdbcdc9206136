"""SAS, Stata and SPSS files, which pyreadstat reads whole, with their dates and value labels.

What a cell means follows from the file's dictionary and the spec, and never from other rows.
"""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.schema.column import Lookup
from ihh_er.schema.spec import Spec
from ihh_er.tables.readers.arrow_types import as_text


class _TimeFormat(NamedTuple):
    """The display formats that make a number a time. pyreadstat knows only some spellings."""

    pattern: str
    zero: str | None  # None for a time of day or a duration
    unit: str  # as NumPy names it
    is_date: bool = False
    multiple: int = 1  # of the unit

    def counts(self, seconds: Array) -> Array:
        """The numbers that are stored for seconds since 1970, or for a duration's."""
        if self.unit == "M":
            months = np.nan_to_num(seconds).astype("datetime64[s]").astype("datetime64[M]")
            elapsed = (months - np.datetime64(self.zero)).astype(float) // self.multiple
            return np.where(np.isnan(seconds), np.nan, elapsed)
        zero = np.datetime64(self.zero or "1970", "s").astype(float)
        return np.round((seconds - zero) * 1000) / (pd.Timedelta(1, self.unit).value / 1e6)


# In each program, the first pattern that matches a column's format decides.
_SAS = (
    _TimeFormat(r"(TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|[BE]8601TM|IS8601TM)[\d.]*", None, "s"),
    _TimeFormat(
        r"(DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|NLDATM|([BE]|IS)8601D[NTZ])[\d.]*", "1960-01-01", "s"
    ),
    _TimeFormat(
        r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ)[BCDNPS]?|MONYY|YYMON|JULIAN|NLDATE|"
        r"DAY|DOWNAME|WEEKDAY|MONTH|MONNAME|QTRR?|YEAR|(WEEK|WORD)DAT[EX]|([BE]|IS)8601DA)[\d.]*",
        "1960-01-01",
        "D",
        is_date=True,
    ),
)
_STATA = (
    _TimeFormat(r"%-?tc_?HH[:.]MM([:.]SS)?(_?AM)?", None, "ms"),
    _TimeFormat(r"%-?tc.*", "1960-01-01", "ms"),
    _TimeFormat(r"%-?t?d.*", "1960-01-01", "D", is_date=True),
    _TimeFormat(r"%-?tm.*", "1960-01", "M", is_date=True),
    _TimeFormat(r"%-?tq.*", "1960-01", "M", is_date=True, multiple=3),
    _TimeFormat(r"%-?th.*", "1960-01", "M", is_date=True, multiple=6),
)
_SPSS = (
    _TimeFormat(r"[DM]?TIME[\d.]*", None, "s"),
    _TimeFormat(r"(DATETIME|YMDHMS)[\d.]*", "1582-10-14", "s"),
    _TimeFormat(r"([AEJS]?DATE|MOYR|QYR|WKYR)[\d.]*", "1582-10-14", "s", is_date=True),
)
_READERS = {
    ".xpt": ("read_xport", _SAS),
    ".sas7bdat": ("read_sas7bdat", _SAS),
    ".dta": ("read_dta", _STATA),
    ".sav": ("read_sav", _SPSS),
    ".zsav": ("read_sav", _SPSS),
}

_TYPES = {"float": "float32", "double": "float64"} | {f"int{n}": "Int64" for n in (8, 16, 32)}
_XPORT_RECORD = 80  # bytes
_MOST_UNLABELLED = 10  # codes of a scale, as from 0 to 10 with labels on its ends
_NO_VALUE = re.compile(
    r"(?i)\b(missing|unknown|blank|refused|declined|n/?a|inapplicable|unable to|"
    r"(do not|don.t) know|no (answer|response|data|value)|un(available|recorded|obtainable)|"
    r"not (taken|measured|recorded|done|known|available|applicable|asked|answered|stated|"
    r"reported|assessed|tested|collected|documented|ascertained))\b"
)
_BOUND = re.compile(
    r"(?i)[<>≤≥]=?\s*\d|\d\+|\d.* (or|and) (more|over|older|above|less|fewer|under|younger|below)"
)


def read_sas_stata_spss(path: Path, spec: Spec) -> tuple[pd.DataFrame, pd.DataFrame, Any]:
    """The rows, numbered from 1; the same as they are stored; and pyreadstat's dictionary.

    Among stored numbers, a blank such as Stata's .a is its letter.
    """
    suffix = path.suffix.lower()
    frame, dictionary = _read(path, _READERS[suffix][0], spec.encoding)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    columns = {}
    for name, stored in frame.items():
        cells = stored.mask(_is_declared_missing(stored, dictionary))
        cells = cells.astype(_TYPES.get(dictionary.readstat_variable_types[name], stored.dtype))
        time_format = time_format_of(dictionary.original_variable_types[name] or "", suffix)
        if labels := dictionary.variable_value_labels.get(name):
            cells = _labelled(cells, labels, spec)
        if time_format and pd.api.types.is_numeric_dtype(cells):
            cells = _times(cells, time_format, path)
        columns[name] = cells
    return pd.DataFrame(columns, frame.index, copy=False), frame, dictionary


def _is_declared_missing(stored: pd.Series, dictionary: Any) -> pd.Series:
    is_missing = stored.isin(dictionary.missing_user_values.get(stored.name, ()))
    for bounds in dictionary.missing_ranges.get(stored.name, ()):
        is_missing |= stored.between(bounds["lo"], bounds["hi"])
    return is_missing


def time_format_of(display: str, suffix: str) -> _TimeFormat | None:
    """What a display format says of the numbers in a file with this suffix, if they are times."""
    formats = _READERS[suffix][1]
    return next((form for form in formats if re.fullmatch(form.pattern, display, re.I)), None)


def _read(path: Path, reader: str, encoding: str | None) -> tuple[pd.DataFrame, Any]:
    """The cells as they are stored, and the dictionary that describes the columns."""
    import pyreadstat

    if reader == "read_xport" and path.stat().st_size % _XPORT_RECORD:
        raise InputError(f"{path} is cut short, or is not a SAS transport file. Export it again.")
    try:
        return getattr(pyreadstat, reader)(
            str(path),
            encoding=encoding and codecs.lookup(encoding).name,
            disable_datetime_conversion=True,
            **({} if reader == "read_xport" else {"user_missing": True}),
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, MemoryError) as error:
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            raise InputError(
                f"{path}: its text is in another encoding. Name it, such as cp1252, with "
                "`--encoding` on the command line or `encoding` in Python or the spec."
            ) from None
        raise InputError(f"{path}: cannot read it: {error}. Export it again, or as CSV.") from None


def _times(cells: pd.Series, time_format: _TimeFormat, path: Path) -> pd.Series:
    """Dates, timestamps or durations, from counts of the format's unit."""
    counts, unit = cells.astype(float) * time_format.multiple, time_format.unit
    zero, *years = np.array([time_format.zero or "1960", "0001", "10000"], f"datetime64[{unit}]")
    first, last = ((year - zero).astype(float) for year in years)
    if len(beyond := counts[(counts < first) | (counts >= last)]):
        raise InputError(
            f"{path}, row {beyond.index[0]}, column {quoted(cells.name)}: {beyond.iloc[0]:g} is "
            "formatted as a time, and is out of range. Mend it, or change the column's format."
        )
    if unit == "s":  # which may have a fraction
        counts, unit = (counts * 1000).round(), "ms"
    elapsed = np.floor(counts.to_numpy()).astype(f"timedelta64[{unit}]")
    if time_format.zero is None:
        return pd.Series(elapsed, cells.index)
    moments = pd.Series((zero + elapsed).astype("datetime64[ms]"), cells.index)
    return moments.astype("date32[pyarrow]") if time_format.is_date else moments


def _labelled(cells: pd.Series, labels: Mapping[Any, str], spec: Spec) -> pd.Series:
    """A column with value labels: numbers if the labels only remark on them, and else labels.

    The remarks are that a code stands for no value, which makes it a blank, that a number is a
    bound, as in "90 or older", and a name for 0.
    """
    name = str(cells.name)
    declared = Lookup((value, 0) for value in spec.column(name).missing)
    if pd.api.types.is_numeric_dtype(cells):
        # Stata may also label its blanks .a to .z, which are read as blanks.
        labels = {code: label for code, label in labels.items() if not isinstance(code, str)}
    blanks = [code for code, label in labels.items() if 0 in map(declared.find, (code, label))]
    names = {code: label for code, label in labels.items() if code not in blanks}
    # A 1 that is labelled "Refused" is a tick, and not a code for a blank.
    no_values = [code for code, label in names.items() if code != 1 and _NO_VALUE.search(label)]
    are_remarks = all(
        code == 0 or code in no_values or _is_bound(code, label) for code, label in names.items()
    )
    if are_remarks and pd.api.types.is_numeric_dtype(cells):
        return cells.mask(cells.isin([*blanks, *no_values]))
    return _as_labels(cells.mask(cells.isin(blanks)), names, spec.decimal_mark(name))


def _is_bound(code: Any, label: str) -> bool:
    """As "90 or older" is of the code 90, and not of the code 3 in a scale of age groups."""
    numbers = re.findall(r"\d+(?:\.\d+)?", label)
    return bool(_BOUND.search(label)) and list(map(float, numbers)) == [code]


def _as_labels(cells: pd.Series, labels: Mapping[Any, str], mark: str) -> pd.Series:
    """Each code's label, or the code as text if it has none, in the order of the codes."""
    codes = np.sort(cells.dropna().unique())
    texts = {code: labels.get(code) or code_as_text(code, mark) for code in codes}
    column = cells.map(texts)
    if len(texts.keys() - labels.keys()) > _MOST_UNLABELLED:
        return column  # it may be numbers with a word among them, and is read as in a CSV file
    return column.astype(pd.CategoricalDtype(list(dict.fromkeys(texts.values())), ordered=True))


def code_as_text(code: Any, mark: str) -> str:
    return code if isinstance(code, str) else as_text(code, mark).removesuffix(f"{mark}0")
