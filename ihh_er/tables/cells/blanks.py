"""Which cells stand for no value."""

import contextlib
import re
from datetime import datetime

import numpy as np
import pyarrow as pa

from ihh_er.base.text import number_key, tidy
from ihh_er.schema.column import Lookup
from ihh_er.schema.spec import ColumnSpec
from ihh_er.tables.cells import parsing

# As R, SAS, SQL, pandas and spreadsheets write a number that is not there.
_NO_NUMBER = frozenset(["na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", ".", "?"])


def means_no_number(value: object) -> bool:
    """Whether the value is a blank if it stands among numbers. Among labels it is a label."""
    return isinstance(value, str) and value.strip().lower() in _NO_NUMBER


class Blanks:
    """The values that are blank in any column: the empty ones, and the spec's `missing` codes.

    Attributes:
        numbers: Those that the codes stand for. A code such as "9,999" could be two. Unless the
            spec's `decimal` says which, it is neither among texts, where its spelling finds it,
            and both if the cells `are_typed`.
    """

    def __init__(self, rules: ColumnSpec, *, are_typed: bool = False) -> None:
        written = [x for code in rules.missing for x in _numbers(code, rules.decimal, are_typed)]
        codes = [*rules.missing, *written]
        self._codes = Lookup((code, 0) for code in codes) if codes else None
        self._moments = set(filter(None, map(_moment, rules.missing)))
        self.numbers = [float(key) for key in map(number_key, codes) if key]

    def __contains__(self, value: object) -> bool:
        if value is None or value != value or not tidy(str(value)):
            return True
        if self._moments and _moment(value) in self._moments:
            return True
        return self._codes is not None and self._codes.find(value) is not None


def _numbers(code: object, mark: str | None, takes_both: bool) -> list[float]:
    """The numbers that a code spells with a thousands mark, which `number_key` does not read."""
    if not isinstance(code, str) or (number_key(code) and not (mark == "," and "." in code)):
        return []
    readings = parsing.numbers(pa.array([code]))[:, 0]
    readings = readings[[".,".index(mark)]] if mark else readings
    numbers = np.unique(readings[np.isfinite(readings)]).tolist()
    return numbers if takes_both or len(numbers) == 1 else []


def _moment(value: object) -> datetime | None:
    """The local time of an ISO date or timestamp, so that a date equals its midnight."""
    text = str(value).strip()
    if re.match(r"\d{4}-\d\d-\d\d", text):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text).replace(tzinfo=None)
    return None
