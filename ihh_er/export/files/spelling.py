"""How one column is written, and drawn values as its cells."""

import re
from collections.abc import Collection
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.text import number_key
from ihh_er.export.contents import DAY
from ihh_er.export.files.number_style import MOST_DECIMALS, NumberStyle
from ihh_er.export.files.storage import Storage
from ihh_er.export.files.time_style import TimeStyle
from ihh_er.schema.column import Kind
from ihh_er.schema.spec import ColumnSpec, ExportKind
from ihh_er.tables.cells import parsing, times
from ihh_er.tables.cells.blanks import means_no_number

NUMBER_OR_TRUTH = r"(?i)^([+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|true|false)$"
UNREADABLE = "?"  # written in place of a stray text that few people have
# The days since 1970 that databases hold where there is no date: their first, last or zeroth.
NO_DATES = np.array(["1753-01-01", "1899-12-30", "1900-01-01", "9999-12-31"], "M8[D]").astype(int)
Below = Literal["", "Note", "Total", "sum", "sum with decimals", "sum with thousands"]
_VALUE = -1  # the mark of a cell that holds its value, and not one of its column's words


class Written(NamedTuple):
    """One column of one block.

    Attributes:
        values: A number's, a time's or a clock's as float64, or else texts. NaN or null is blank.
        blank_as: For each cell, the position of its spelling among `Spelling.ways`. A blank that
            has a value's, or a value that has a blank's, is written in the usual way.
    """

    values: Array | pa.Array
    blank_as: Array | None = None


Block = list[Written]


class Censored(Struct, frozen=True):
    """A text such as "> 89", and the least and greatest of the numbers that are written so."""

    text: str
    low: float
    high: float


class Spelling(Struct, frozen=True, omit_defaults=True):
    """How to write a column.

    Attributes:
        style: Of a number, a time or a clock.
        blanks: The ways to write a blank, commonest first. With none, the column gets no blanks.
        censored: A later one takes the place of an earlier one.
        signs: The texts that decide which type a reader gives the column. Each is written at
            least once, unless the column has other text.
        padding: For a label that usually has spaces after it, how many.
        placeholder: What is written in place of any text, where the real cells were numbers.
        other_styles: Those that some of the times have, in place of `style`.
        below: What the column has in each row of totals or notes under the table.
        is_exact: Whether texts that differ only in case or leading zeros are two values.
    """

    style: NumberStyle | TimeStyle | None = None
    blanks: tuple[str, ...] = ("",)
    censored: tuple[Censored, ...] = ()
    signs: tuple[str, ...] = ()
    padding: dict[str, int] = {}
    placeholder: str | None = None
    storage: Storage = Storage()
    other_styles: tuple[TimeStyle, ...] = ()
    below: tuple[Below, ...] = ()
    is_exact: bool = False

    @classmethod
    def declared(cls, rules: ColumnSpec) -> Self:
        """The spelling that a column's spec gives, with no look at its rows."""
        if rules.kind == "time":
            style = TimeStyle(rules.format, is_stated=True) if rules.format else TimeStyle()
            stamp = "date32" if style.step == DAY else "timestamp[us]"
            return cls(style, storage=Storage(stamp if style.has_date else "time64[us]"))
        if rules.kind in ("number", "normal", "lognormal"):
            grid = [rules.step, *(rules.range or ())[:1]] if rules.step else []
            fractions = [np.format_float_positional(float(x)).partition(".")[2] for x in grid]
            decimals = min(max(map(len, fractions), default=MOST_DECIMALS), MOST_DECIMALS)
            numbers = NumberStyle(decimals, decimals if grid else 1, mark=rules.decimal or ".")
            return cls(numbers, storage=Storage("double" if decimals else "int64"))
        labels = rules.declared_labels
        are_whole = labels and all(type(label) is int for label in labels)
        return cls(storage=Storage("int64" if are_whole else "string"))

    def rules(self, kind: Kind | ExportKind) -> ColumnSpec:
        """The spec that reads cells of this spelling, however few they are."""
        return ColumnSpec(
            kind=kind,
            format=next((x.pattern for x in self.time_styles if x.is_stated), None),
            missing=tuple(blank for blank in self.blanks if blank.strip()),
            dates=next((x.order for x in self.time_styles if x.order), None),
            decimal=self.style.stated_mark if isinstance(self.style, NumberStyle) else None,
            exact=self.is_exact,
        )

    def only(self, labels: Collection[str]) -> Self:
        """For a column of labels, the spelling that holds these and no others."""
        padding = {label: spaces for label, spaces in self.padding.items() if label in labels}
        return replace(self, padding=padding, storage=self.storage.only(labels))

    def without(self, words: Collection[str]) -> Self:
        """With a question mark for each of these texts, and nothing for one that is a code."""

        def is_code(text: str) -> bool:
            return bool(number_key(text)) or text in self.storage.blank_codes

        def kept(texts: tuple[str, ...]) -> tuple[str, ...]:
            shown = (text for text in texts if not (text in words and is_code(text)))
            return tuple(dict.fromkeys(UNREADABLE if text in words else text for text in shown))

        return replace(
            self,
            blanks=kept(self.blanks),
            censored=tuple(limit for limit in self.censored if limit.text not in words),
            signs=kept(self.signs),
            storage=self.storage.without(words),
        )

    @property
    def time_styles(self) -> tuple[TimeStyle, ...]:
        return (self.style, *self.other_styles) if isinstance(self.style, TimeStyle) else ()

    @property
    def ways(self) -> list[str]:
        """The names of the ways to write a cell: each blank, and then each style of a time."""
        return [*map(quoted, self.blanks), *(style.name for style in self.time_styles)]

    @property
    def words(self) -> list[str]:
        """The texts that may stand in place of a value."""
        limits = (limit.text for limit in self.censored)
        return list(dict.fromkeys([*(self.blanks or [""]), *limits, *self.signs]))


def says_nothing(text: str) -> bool:
    """Whether a blank's spelling tells nothing of a person, as "NA", "??" and "-" do not."""
    if means_no_number(text) or (len(text) <= 3 and not any(map(str.isalnum, text))):
        return True
    if re.fullmatch(r"(?i)[+-]?inf(inity)?", text):  # which a reader takes for a number
        return True
    has_year = re.search("1753|1899|1900|9999", text)
    return bool(has_year and np.isin(times.from_texts(pa.array([text])).days, NO_DATES).any())


class SpelledColumn:
    """One column of one block, in which each cell is a value or one of its spelling's words.

    Attributes:
        values: Finite numbers, or texts.
        marks: Each cell's position among the words, or -1 if it holds its value.
    """

    def __init__(self, spelling: Spelling, written: Written, *, is_first: bool) -> None:
        self.spelling, self._words, self._is_first = spelling, spelling.words, is_first
        self.values: Any
        self.values, is_blank = _without_blanks(written.values, spelling)
        ways = 0 if written.blank_as is None else np.nan_to_num(written.blank_as)
        self._styles = np.broadcast_to(ways, is_blank.shape) - len(spelling.blanks)
        ways = np.where(self._styles < 0, np.maximum(ways, 0), 0)
        self.marks = np.where(is_blank, ways, _VALUE).astype(np.int32)
        for limit in spelling.censored if self.has_numbers else ():
            is_within = ~is_blank & (self.values >= limit.low) & (self.values <= limit.high)
            self.marks[is_within] = self._words.index(limit.text)
        if is_first and spelling.signs and not self._has_other_text():
            for sign in spelling.signs:
                self._show(sign)

    @property
    def has_numbers(self) -> bool:
        return isinstance(self.values, np.ndarray)

    @property
    def holds_value(self) -> Array:
        return self.marks == _VALUE

    def _has_other_text(self) -> bool:
        if self.has_numbers:
            return False
        return not parsing.matching(pc.unique(self.values.drop_null()), NUMBER_OR_TRUTH).all()

    def _show(self, sign: str) -> None:
        """Puts the word in one cell, if none has it: the cell that loses least by it."""
        mark = self._words.index(sign)
        if (self.marks == mark).any():
            return
        limit = next((limit for limit in self.spelling.censored if limit.text == sign), None)
        is_spare = np.bincount(self.marks + 1, minlength=1)[self.marks + 1] > 1
        if limit and self.has_numbers:
            gaps = np.abs(self.values - np.clip(self.values, limit.low, limit.high))
            costs = np.where(self.holds_value, gaps, np.inf)
        else:
            costs = self.holds_value | (self.marks >= len(self.spelling.blanks))
        if is_spare.any():
            rows = np.flatnonzero(is_spare)[::-1]
            self.marks[rows[costs[rows].argmin()]] = mark

    def words(self) -> pa.Array:
        """Each cell's word, or null if it holds its value."""
        return self._portable_words.take(pa.array(self.marks, mask=self.holds_value))

    def has_word(self, word: str) -> Array:
        return np.isin(self.marks, [i for i, other in enumerate(self._words) if other == word])

    @property
    def _portable_words(self) -> pa.Array:
        """With a plain blank for each that only the real file's program knows for one."""
        return pa.array(["" if x in self.spelling.storage.blank_codes else x for x in self._words])

    def texts(self) -> pa.Array:
        """Each cell as text. A plain blank is empty."""
        texts = self._styled() if self.has_numbers else self._padded()
        return texts if self.holds_value.all() else pc.coalesce(self.words(), texts)

    def _padded(self) -> pa.Array:
        padding = self.spelling.padding
        if not padding:
            return self.values
        padded = pa.array([label + " " * spaces for label, spaces in padding.items()])
        positions = pc.index_in(self.values, pa.array(list(padding)))
        return pc.coalesce(padded.take(positions), self.values)

    def _styled(self) -> pa.Array:
        style = self.spelling.style or NumberStyle()
        texts = style.texts(self.values)
        for position, other in enumerate(self.spelling.other_styles, 1):
            has_it = self._styles == position
            texts = pc.replace_with_mask(texts, pa.array(has_it), other.texts(self.values[has_it]))
        rows = np.flatnonzero(self.holds_value)
        if not (self._is_first and isinstance(style, NumberStyle) and len(rows)):
            return texts
        seems_whole = style.decimals and not (style.rounded(self.values[rows]) % 1).any()
        if not (seems_whole or style.stray_mark):
            return texts
        # One "45.0" makes a reader give the column the type that it gives the real one.
        last = style.rounded(self.values[rows[-1:]])
        least, mark = max(style.least_decimals, 1), style.stray_mark or style.mark
        marked = replace(style, decimals=max(style.decimals, 1), least_decimals=least, mark=mark)
        is_last = pa.array(np.arange(len(texts)) == rows[-1])
        return pc.replace_with_mask(texts, is_last, marked.texts(last))

    def numbers(self) -> Array:
        """Each cell's number or seconds. A word gives the code that it spells, or NaN."""
        style = self.spelling.style
        values = style.rounded(self.values) if isinstance(style, NumberStyle) else self.values
        codes = np.fmax(*parsing.numbers(self._portable_words))
        if isinstance(style, TimeStyle):
            codes[:] = np.nan
        elif style and style.after == "%":  # as a workbook stores it
            values = values / 100
        return np.where(self.holds_value, values, codes[self.marks])

    def typed(self) -> pa.Array:
        """The cells in the column's own type."""
        storage = self.spelling.storage
        is_counted = isinstance(self.spelling.style, NumberStyle) and not storage.is_text
        is_counted |= pa.types.is_temporal(storage.type)
        if self.has_numbers and is_counted and storage.categories is None:
            return storage.from_numbers(self.numbers())
        texts = self.texts()
        if storage.has_nulls or not storage.is_text:
            texts = pc.if_else(pc.equal(texts, ""), None, texts)
        if storage.categories is not None:
            return storage.as_categorical(texts)
        values = storage.from_texts(texts)
        if storage.largest and values.filter(self.holds_value).null_count:
            raise InputError(
                f"A column of type {storage.arrow} cannot hold so many identifiers. Ask for fewer "
                "people, or give the real column a wider type."
            )
        return values


def _without_blanks(values: Array | pa.Array, spelling: Spelling) -> tuple[Array | pa.Array, Array]:
    """The values, and which are blank. In a column that may have none, a neighbour fills each."""
    if isinstance(values, np.ndarray):
        cells = pa.array(values, pa.float64(), mask=~np.isfinite(values))
    else:
        cells = values.cast(pa.string())
        if spelling.placeholder is not None:
            cells = pc.if_else(cells.is_valid(), spelling.placeholder, None)
    if cells.null_count and not spelling.blanks:
        cells = pc.fill_null_backward(pc.fill_null_forward(cells))
    is_blank = cells.is_null().to_numpy(zero_copy_only=False)
    return (cells if parsing.is_text(cells) else cells.fill_null(0).to_numpy()), is_blank
