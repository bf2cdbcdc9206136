"""What a column holds, judged from its values: labels, numbers, dates, identifiers or text."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from ihh_er.base.arrays import Array
from ihh_er.base.limits import MAX_LABELS
from ihh_er.base.text import fold, number_key
from ihh_er.schema.column import Label, natural_order
from ihh_er.schema.spec import ColumnSpec
from ihh_er.tables.cells import parsing, times
from ihh_er.tables.cells.blanks import Blanks, means_no_number
from ihh_er.tables.cells.cell_reader import distinct_cells, is_dated, is_numeric
from ihh_er.tables.kinds import identifiers
from ihh_er.tables.kinds.identifiers import FEW
from ihh_er.tables.readers.table import Table

Verdict = Literal[
    "categorical", "continuous", "timestamp", "identifier", "free text", "number with unit", "empty"
]

_MOST_KEPT = 2 * MAX_LABELS  # spellings, of which several may be one label
_ENOUGH_NUMBERS = 5_000  # distinct ones, after which a column of measurements is not counted
_MISSING_TEXT = re.compile(r"n/?a|n\.a|nan|null|nil|missing|unknown|unk|[-?.*]+|#.*[!?]|#n/a")
_WORD, _TWO_DIGITS = re.compile("[A-Za-z]"), re.compile(r"\d.*\d", re.DOTALL)
_MISSING_NUMBERS = (-9999, -999, -99, -9, -8, -7, -1, 99, 999, 9999, 99999)


class ColumnProfile:
    """Counts a column's values, in bounded memory, and then says what they look like."""

    def __init__(self, name: str, rules: ColumnSpec) -> None:
        self.name, self.blanks = name, 0
        self.counts: Counter[Any] = Counter()
        self.overflowed = False  # `counts` is then of the first batches only
        self.categories: list[Any] | None = None  # of a pandas Categorical
        self._late: Counter[Any] = Counter()  # after overflow: what might be a missing code
        self._blank = Blanks(rules)
        self._may_be_continuous = rules.kind != "categorical"
        self._ordered = self._dated = self._from_text = False

    def add(self, cells: pa.Array, table: Table) -> None:
        values, index = distinct_cells(cells, table)
        counts = np.bincount(index, minlength=len(values))
        self._dated |= is_dated(values)
        self._from_text |= table.is_text
        if pa.types.is_dictionary(cells.type):
            known = [*(self.categories or []), *values.to_pylist()]
            self.categories = [value for value in dict.fromkeys(known) if value not in self._blank]
            self._ordered = cells.type.ordered
        if self.overflowed:
            numbers = _as_numbers(values)
            notable = np.isnan(numbers) | np.isin(
                numbers, [*_MISSING_NUMBERS, *self._blank.numbers]
            )
            values, counts = values.filter(notable), counts[notable]
        for value, count in zip(values.to_pylist(), counts.tolist(), strict=True):
            if value not in self.counts and value in self._blank:
                self.blanks += count
            elif count and not self.overflowed:
                self.counts[value] += count
            elif count and (value in self._late or len(self._late) < 100):
                self._late[value] += count
        self.overflowed |= len(self.counts) > _MOST_KEPT
        if self._may_be_continuous and len(self.counts) > _ENOUGH_NUMBERS:
            self._may_be_continuous = False  # it is asked once
            self.overflowed |= self._looks_measured(_numbers_among(self.counts))

    def finish(self) -> None:
        """Ends the counting. If the values are numbers, `NA` and its like become blanks."""
        absent = list(filter(means_no_number, {*self.counts, *self._late}))
        if not absent:
            return
        rest = [value for value in self.counts if value not in absent]
        if all(map(number_key, rest)) or self._looks_measured(self._numbers):
            for value in absent:
                self.blanks += self.counts.pop(value, 0) + self._late.pop(value, 0)
            if self.categories:
                self.categories = [value for value in self.categories if value not in absent]

    @cached_property
    def _numbers(self) -> dict[Any, float]:
        return _numbers_among(self.counts)

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        """The values as labels: one for all that differ only in case, spacing or Unicode form."""
        spelled: dict[str, Counter[Any]] = defaultdict(Counter)
        for value in dict.fromkeys([*(self.categories or []), *self.counts]):
            label = unicodedata.normalize("NFC", value).strip() if isinstance(value, str) else value
            is_plain = isinstance(label, str | int | float) and label not in (np.inf, -np.inf)
            label = label if is_plain else str(label)
            spelled[fold(label)][label] += self.counts[value]
        labels = [
            max(
                ways,
                key=lambda way: (ways[way], not str(way).isupper(), not str(way).islower(), way),
            )
            for ways in spelled.values()
        ]
        typed = all(type(label) is float or type(label) is int for label in labels)
        whole = all(re.fullmatch(r"(0|-?[1-9]\d{0,17})([.,]0)?", str(label)) for label in labels)
        if whole and (typed or self._from_text):
            labels = list(dict.fromkeys(int(re.sub("[.,]0", "", str(label))) for label in labels))
        return tuple(labels) if self.has_own_order else natural_order(labels)

    @property
    def has_own_order(self) -> bool:
        """Whether the column is a Categorical whose categories were put in order on purpose."""
        given = self.categories or []
        typed = all(type(value) in (int, float) for value in given)
        return bool(given) and (self._ordered or given != sorted(given, key=None if typed else str))

    @cached_property
    def units(self) -> list[str]:
        """The units, commonest first, if the values are measurements written with a few of them."""
        if len(self.counts) <= FEW or self.categories is not None:
            return []  # "5 mg" and "10 mg" are labels
        found = Counter(filter(None, (parsing.unit_of(str(value)) for value in self.counts)))
        commonest = dict(found.most_common(3))
        return list(commonest) if sum(commonest.values()) > 0.9 * len(self.counts) else []

    @cached_property
    def verdict(self) -> Verdict:
        rows, different = self.counts.total(), len(self.counts)
        if not different and not self.categories:
            return "empty"
        numbers = list(self._numbers.values())
        whole = all(x.is_integer() for x in numbers)
        if whole and identifiers.is_personal(self.name, self.counts, bool(numbers)):
            return "identifier"
        if len(self.categories or ()) > max(FEW, rows) and not self._ordered:
            return "identifier"  # as in a few rows picked from a frame of names
        if self._looks_dated():
            return "timestamp"
        if self._looks_measured(self._numbers):
            serial = max(numbers) - min(numbers) < 1.1 * different or min(numbers) >= 100_000
            return "identifier" if whole and different == rows and serial else "continuous"
        if self.units:
            return "number with unit"
        if (
            self.overflowed
            or identifiers.are_open_ended(self.name, self.counts)
            or len(self.labels) > MAX_LABELS
        ):
            return "free text" if identifiers.is_free_text(self.counts) else "identifier"
        return "categorical"

    def _looks_dated(self) -> bool:
        texts = [str(value) for value in self.counts if value not in self._numbers][:50]
        if (
            self._dated
            or len(texts) <= len(self._numbers)
            or not any(map(_TWO_DIGITS.search, texts))
        ):
            return self._dated
        return bool(np.isfinite(times.from_texts(pa.array(texts), "weekday")).any(0).mean() > 0.5)

    def _looks_measured(self, numbers: dict[Any, float]) -> bool:
        others = [
            str(value).strip()
            for value in self.counts
            if value not in numbers and not means_no_number(value)
        ]
        if self.categories is not None or len(others) >= len(numbers):
            return False
        if len(others) > max(10, len(numbers) / 20):
            return False
        if any(re.fullmatch(r"[A-Z]\d{2,}(\.\d+)?", text) for text in others):
            return False  # V57 is a code, and so are the numbers beside it
        if any(re.fullmatch(r"0\d+(\.\d+)?", str(value).strip()) for value in numbers):
            return False  # 02134 is a code
        counts: Counter[float] = Counter()
        for value, x in numbers.items():
            counts[x] += self.counts[value]
        if all(x.is_integer() for x in counts):
            return len(counts) > FEW and not identifiers.are_numeric_codes(self.name, counts)
        pointed = {str(value).strip(): x for value, x in numbers.items() if "." in str(value)}
        return len(counts) > FEW or len(set(pointed.values())) == len(pointed)  # 250.0, 250.00

    def suspects(self) -> dict[Any, int]:
        """The values that look like codes for a missing value, with their counts."""
        rest = [x for x in self._numbers.values() if x not in _MISSING_NUMBERS]
        low, high = min(rest, default=-1), max(rest, default=np.inf)

        def is_suspect(value: object) -> bool:
            key = number_key(value)
            if key is None:
                stray = self.verdict == "continuous" and value not in self._numbers
                return stray or bool(_MISSING_TEXT.fullmatch(fold(value)))
            x = float(key)
            return x in _MISSING_NUMBERS and (x < 0 <= low or x > 2 * high > 0)

        return {v: n for v, n in (self.counts + self._late).most_common() if is_suspect(v)}


def _numbers_among(values: Collection[Any]) -> dict[Any, float]:
    """The values that are numbers, under either decimal mark."""
    if all(_WORD.match(str(value)) for value in values):  # which spares compiling the patterns
        return {}
    numbers = _as_numbers(pa.array(list(map(str, values)), pa.string()))
    return {v: x for v, x in zip(values, numbers.tolist(), strict=True) if x == x}


def _as_numbers(values: pa.Array) -> Array:
    if is_numeric(values):
        return parsing.floats(values)
    return np.fmin(*parsing.numbers(values.cast(pa.string())))
