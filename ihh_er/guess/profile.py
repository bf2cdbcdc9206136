"""A column's distinct values and their counts, and what can be read off them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import Array
from ihh_er.base.text import fold
from ihh_er.export.files.columns import EXAMPLES
from ihh_er.guess import headings
from ihh_er.schema.column import FEW, Label, natural_order
from ihh_er.schema.spec import ColumnSpec
from ihh_er.tables.cells import censoring, parsing, times
from ihh_er.tables.cells.parsing import Limit

MOST = 0.9  # the share of the values that shows how a column is written, whatever the strays say

_MAY_BE_A_DATE = re.compile(r"\d\D+\d+\D+\d|[A-Za-z]{3}\W*\d+\W*\d|^(19|2[01])\d{6}")
_MOST_STRAYS = 10  # other texts in any column of numbers; a long one may have one in twenty
_LARGEST_KEY = 2.0**128  # a UUID; a larger float is whole only for want of digits
_LEAST_SERIAL = 10_000  # Excel's number for a day in 1927; the median of any dates is later


@dataclass(frozen=True, eq=False)
class Profile:
    """What a pass over the data saw of one column. Blanks are in none of the arrays.

    Attributes:
        heading: As the file has it.
        values: The distinct values, as Python objects in the order that they came.
        texts, numbers, counts: Each value as trimmed text and as a number or NaN, and its rows.
        sample_texts: Gives the column's texts in a sample of rows that all columns share.
        is_complete: If not, there were too many values to count, and these are the sample's.
        is_listed: Whether the values are a pandas Categorical's categories, which may have no rows.
        is_ordered: Whether that Categorical is ordered.
        is_from_text: Whether the file has no types, so that "2" may be the number 2.
    """

    heading: str
    rules: ColumnSpec
    values: Array
    texts: pa.Array
    numbers: Array
    counts: Array
    blanks: int
    sample_texts: Callable[[], pa.DictionaryArray]
    is_complete: bool
    is_listed: bool
    is_ordered: bool
    is_from_text: bool

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def distinct(self) -> int:
        return int(np.count_nonzero(self.counts))

    @property
    def singletons(self) -> int:
        """The number of values that only one row has."""
        return int(np.count_nonzero(self.counts == 1))

    @cached_property
    def examples(self) -> list[str]:
        """Some texts, spread evenly over the alphabet so that the order of the rows has no say."""
        order = pc.sort_indices(self.texts).to_numpy()
        order = order[self.counts[order] > 0]
        return self.texts.take(order[:: len(order) // EXAMPLES + 1]).to_pylist()

    def mostly(self, test: Callable[[str], object]) -> bool:
        """Whether nearly all of the distinct texts pass a test."""
        return sum(bool(test(text)) for text in self.examples) > MOST * len(self.examples)

    @cached_property
    def mean_words(self) -> float:
        return sum(len(text.split()) for text in self.examples) / max(len(self.examples), 1)

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        """The values as labels: one for all that differ only in case, spacing or Unicode form."""
        spellings: dict[str, Counter[Label]] = defaultdict(Counter)
        for value, count in zip(self.values, self.counts.tolist(), strict=True):
            label = _as_label(value)
            spellings[str(label) if self.rules.exact else fold(label)][label] += count
        labels = list(map(_usual_spelling, spellings.values()))
        is_typed = all(type(label) in (int, float) for label in labels)
        wholes = [re.fullmatch(r"(0|-?[1-9]\d{0,17})([.,]0)?", str(label)) for label in labels]
        if all(wholes) and (is_typed or self.is_from_text):
            labels = list(dict.fromkeys(int(whole[1]) for whole in wholes if whole))
        return tuple(labels) if self.has_own_order else natural_order(labels)

    @property
    def has_own_order(self) -> bool:
        """Whether the column is a Categorical whose categories were put in order on purpose."""
        if not self.is_listed:
            return False
        categories = self.values.tolist()
        is_typed = all(type(value) in (int, float) for value in categories)
        return self.is_ordered or categories != sorted(categories, key=None if is_typed else str)

    @cached_property
    def by_number(self) -> tuple[Array, Array]:
        """The distinct numbers in rising order, and the rows with each."""
        is_number = np.isfinite(self.numbers)
        numbers, position = np.unique(self.numbers[is_number], return_inverse=True)
        return numbers, np.bincount(position, self.counts[is_number])

    @cached_property
    def limits(self) -> dict[str, Limit]:
        """The censored numbers, such as "> 89", commonest first."""
        has_others = np.isnan(self.numbers).any()
        return censoring.limits_among(self.texts, self.counts) if has_others else {}

    @cached_property
    def is_stray(self) -> Array:
        """Which values are neither numbers nor censored ones."""
        if not self.limits:
            return np.isnan(self.numbers)
        is_limit = pc.is_in(self.texts, pa.array(list(self.limits), pa.string()))
        return np.isnan(self.numbers) & ~is_limit.to_numpy(zero_copy_only=False)

    @cached_property
    def holds_numbers(self) -> bool:
        """Whether the values are numbers but for a few, and are not written as only codes are."""
        if self.is_listed:
            return False
        numbers, strays = np.isfinite(self.numbers).sum(), self.is_stray.sum()
        if strays >= numbers or strays > max(_MOST_STRAYS, numbers / 20):
            return False
        return not parsing.matching(self.texts, r"^([A-Z]\d\d+|0\d+)(\.\d+)?$").any()  # V57, 02134

    @cached_property
    def has_fractions(self) -> bool:
        """Whether more have one than the few identifiers that a spreadsheet may have damaged."""
        numbers = self.by_number[0]
        fractions = np.count_nonzero((numbers % 1 != 0) | (np.abs(numbers) > _LARGEST_KEY))
        return bool(fractions > (0 if len(numbers) <= FEW else (1 - MOST) * len(numbers)))

    @cached_property
    def units(self) -> list[str]:
        """The units, commonest first, if the values are measurements written with a few of them."""
        if self.distinct <= FEW or self.is_listed:
            return []  # "5 mg" and "10 mg" are labels
        commonest = dict(Counter(filter(None, map(parsing.unit_of, self.examples))).most_common(3))
        return list(commonest) if sum(commonest.values()) > MOST * len(self.examples) else []

    @cached_property
    def holds_dates(self) -> bool:
        """Whether most values are dates. Of numbers, which may be so by chance, nearly all."""
        if self._holds_serials:
            return True
        if not any(map(_MAY_BE_A_DATE.search, self.examples)):
            return False
        is_date = np.isfinite(times.from_texts(pa.array(self.examples)).days).any(0)
        return bool(is_date.mean() > (MOST if self.holds_numbers else 0.5))

    @cached_property
    def holds_clock_times(self) -> bool:
        """Whether the values are times of day. A few, which may be titres or slots, are labels."""
        if self.distinct <= FEW or not self.mostly(lambda text: ":" in text):
            return False
        hours = times.from_texts(pa.array(self.examples)).part("hour")
        return bool(np.isfinite(hours).any(0).mean() > MOST)

    @cached_property
    def _holds_serials(self) -> bool:
        may_be = self.rules.kind == "time" or headings.names_a_date(self.heading)
        if self.rules.format or not (may_be and self.holds_numbers):
            return False
        numbers = self.by_number[0]
        is_date = np.isfinite(times.from_serials(numbers).days)
        return bool(is_date.mean() > MOST and np.median(numbers) > _LEAST_SERIAL)

    @cached_property
    def instants(self) -> Array:
        """Each date's minutes since 1970 as written, in the date order that reads more of them."""
        if self._holds_serials:
            return times.from_serials(self.numbers).part("instant")
        readings = times.from_texts(self.texts, self.rules.format).part("local")
        day_first, month_first = np.isfinite(readings).sum(1)
        return readings[int(self.rules.dates == "month-first" or month_first > day_first)]

    @cached_property
    def sample(self) -> Array:
        """For each row of the sample, its value's position, or -1 for a blank."""
        texts = self.sample_texts()
        positions = pc.index_in(texts.dictionary, self.texts).fill_null(-1).to_numpy()
        return positions[texts.indices.to_numpy()]

    def sampled(self, of_values: Array) -> Array:
        """For each row of the sample, its value's entry in an array, or NaN for a blank."""
        return np.append(of_values, np.nan)[self.sample]


def _as_label(value: object) -> Label:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value).strip()
    return value if isinstance(value, int | float) and abs(value) != np.inf else str(value)


def _usual_spelling(rows: Counter[Label]) -> Label:
    """The commonest, and among equals the one in mixed case."""
    return max(rows, key=lambda x: (rows[x], not str(x).isupper(), not str(x).islower(), str(x)))
