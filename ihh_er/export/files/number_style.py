"""How a column writes its numbers: learned from its texts, and applied to new values."""

import re
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ihh_er.base.arrays import Array
from ihh_er.tables.cells import parsing
from ihh_er.tables.readers.arrow_types import EXACT_IN_FLOAT

MOST_DECIMALS = 22  # the last power of ten that a float64 holds exactly

PAIR = 1_000  # a pair such as 120/80 is held as the one number 120,080

_MARKS: tuple[Literal[".", ","], ...] = (".", ",")
_SPACES = "' \u00a0\u202f"  # which part thousands in Switzerland and France


class NumberStyle(Struct, frozen=True, omit_defaults=True, tag="number"):
    """As in 45, 45.0, +1, 007, 1.234,50, 97% or $1,200.

    Attributes:
        decimals: The most that a number has. It is rounded to them, unless they are the limit.
        least_decimals, least_digits: After and before the mark. Zeros make them up.
        before, after: A currency or a unit.
        stray_mark: One that only a few cells have, as "36." does among whole numbers.
        between: What parts the two numbers of a pair, if the values are pairs.
        plus: Which numbers have a plus sign, if any do.
    """

    decimals: int = MOST_DECIMALS
    least_decimals: int = 0
    least_digits: int = 1
    mark: str = "."
    thousands: str = ""
    before: str = ""
    after: str = ""
    stray_mark: Literal[".", ","] | None = None
    between: str = ""
    plus: Literal["positive", "zero too"] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.least_decimals <= self.decimals <= MOST_DECIMALS:
            raise ValueError("a number's decimals are out of range")
        if not 0 <= self.least_digits <= MOST_DECIMALS or self.mark not in _MARKS:
            raise ValueError("a number's digits or decimal mark are out of range")

    @classmethod
    def of(cls, texts: pa.Array, numbers: Array, counts: Array, unit: str | None = None) -> Self:
        """The style of distinct texts, which stand for `numbers` in `counts` rows each."""
        before, after = _around(texts, unit) if unit else ("", "")
        texts = without_units(texts) if unit else texts
        mark = _decimal_mark(texts, numbers)
        digits = pc.extract_regex(
            texts, rf"^[^\d.,]*(?P<whole>[^{mark}eE]*)[{mark}]?(?P<fraction>\d*)(?P<exponent>.*)"
        )
        wholes = digits.field("whole")
        widths, decimals = (_lengths(digits.field(name)) for name in ("whole", "fraction"))
        has_exponents = _lengths(digits.field("exponent")).any()
        is_padded = parsing.matching(wholes, r"^0\d").any()
        grouped = wholes.filter(parsing.matching(wholes, rf"[.,{_SPACES}]\d{{3}}$"))
        most_decimals = MOST_DECIMALS if has_exponents else min(int(decimals.max()), MOST_DECIMALS)
        ends_in_zero = parsing.matching(texts, rf"[{mark}]\d*0$")
        others = (x for x in _MARKS if x != mark or not most_decimals)
        strays = (x for x in others if parsing.matching(texts, rf"^-?\d+[{x}]\d?\d?$").any())
        return cls(
            decimals=most_decimals,
            least_decimals=_usual_least(decimals, ends_in_zero, counts),
            least_digits=int(min(widths.min(), MOST_DECIMALS if is_padded else 1)),
            mark=mark,
            thousands=grouped[0].as_py()[-4] if len(grouped) else "",
            before=before,
            after=after,
            stray_mark=next(strays, None),
            plus=_plus(texts, numbers, counts),
        )

    @property
    def is_bare(self) -> bool:
        """Whether a program would take each text for a number, given the decimal mark."""
        is_marked = self.thousands or self.before or self.after or self.between
        return not (is_marked or self.least_digits > 1)

    @property
    def stated_mark(self) -> str | None:
        """What a spec's `decimal` must say for any few of the texts to be read rightly."""
        return self.mark if (self.mark == "," or self.thousands) and not self.stray_mark else None

    def rounded(self, values: Array) -> Array:
        if self.decimals == MOST_DECIMALS:
            return values + 0.0
        has_room = np.abs(values) < EXACT_IN_FLOAT / 10.0**self.decimals
        rounded = np.round(np.where(has_room, values, 0), self.decimals)
        return np.where(has_room, rounded, values) + 0.0  # never -0.0

    def texts(self, values: Array) -> pa.Array:
        """The finite values as text.

        >>> NumberStyle(2, 2, mark=",", thousands=".").texts(np.array([-1234.5, 0.126])).tolist()
        ['-1.234,50', '0,13']
        """
        if self.between:
            halves = map(NumberStyle(0).texts, np.divmod(values, PAIR))
            return pc.binary_join_element_wise(*halves, self.between)
        encoded = pa.array(self.rounded(values)).dictionary_encode()
        distinct = encoded.dictionary.to_numpy()
        digits = pc.extract_regex(_positional(np.abs(distinct)), r"0?(?P<whole>\d*)\.?(?P<rest>.*)")
        fractions = pc.ascii_rpad(digits.field("rest"), self.least_decimals, "0")
        wholes = pc.if_else(distinct == 0, "0", digits.field("whole"))
        wholes = pc.ascii_lpad(wholes, self.least_digits, "0")
        for _ in range((_lengths(wholes).max(initial=0) - 1) // 3 if self.thousands else 0):
            wholes = pc.replace_substring_regex(wholes, r"^(\d+)(\d{3})", rf"\1{self.thousands}\2")
        has_plus = {None: False, "positive": distinct > 0, "zero too": True}[self.plus]
        signs = pa.array(np.where(distinct < 0, "-", np.where(has_plus, "+", "")), pa.string())
        marks = pc.if_else(pc.equal(fractions, ""), "", self.mark)
        parts = signs, self.before, wholes, marks, fractions, self.after
        return pc.binary_join_element_wise(*parts, "").take(encoded.indices)


def without_units(texts: pa.Array) -> pa.Array:
    """The numbers alone, of texts such as "97%" and "-$1,200"."""
    return pc.replace_substring_regex(texts, r"[$€£¥]\pZ?|(\d)\pZ?[\pL%$€£¥°].*", r"\1")


def _around(texts: pa.Array, unit: str) -> tuple[str, str]:
    """What stands before and after the digits of the first text that has the unit."""
    example = texts[pc.index(pc.match_substring(texts, unit), True).as_py()].as_py()
    before, *_, after = re.split(r"\d", example)
    return re.sub("[+-]", "", before), after


def _decimal_mark(texts: pa.Array, numbers: Array) -> str:
    """The mark with which more of the texts give their numbers."""
    is_marked = parsing.matching(texts, "[.,]")
    if not parsing.matching(texts, r",|\.\d{3}($|\.)").any():
        return "."
    with_point, with_comma = (parsing.numbers(texts.filter(is_marked)) == numbers[is_marked]).sum(1)
    return "," if with_comma > with_point else "."


def _plus(texts: pa.Array, numbers: Array, counts: Array) -> Literal["positive", "zero too"] | None:
    """The numbers that have a plus sign in most of their rows."""
    votes = np.where(parsing.matching(texts, r"^\+"), counts, -counts)
    if votes[numbers > 0].sum() <= 0:
        return None
    return "zero too" if votes[numbers == 0].sum() > 0 else "positive"


def _usual_least(decimals: Array, ends_in_zero: Array, counts: Array) -> int:
    """The decimals to which zeros fill a number, if more rows are filled than fall short."""
    if not ends_in_zero.any():
        return int(min(decimals.min(), 1))
    least = int(np.bincount(decimals[ends_in_zero], counts[ends_in_zero]).argmax())  # the mode
    is_usual = counts[ends_in_zero].sum() >= counts[decimals < least].sum()
    return min(least if is_usual else int(decimals.min()), MOST_DECIMALS)


def _lengths(texts: pa.Array) -> Array:
    return pc.utf8_length(texts).to_numpy()


def _positional(sizes: Array) -> pa.Array:
    """The shortest digits that give each float, with no exponent."""
    texts = parsing.as_texts(pa.array(sizes))
    has_exponent = parsing.matching(texts, "e")
    in_full = [np.format_float_positional(size, trim="-") for size in sizes[has_exponent]]
    return pc.replace_with_mask(texts, pa.array(has_exponent), pa.array(in_full, pa.string()))
