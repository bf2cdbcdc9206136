"""One column's cells as values, with the spelling that writes such values back."""

import contextlib
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ihh_er.base.arrays import BLANK, Array, first
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_MAGNITUDE
from ihh_er.base.text import fold
from ihh_er.export.contents import DAY, Field
from ihh_er.export.files.number_style import PAIR, NumberStyle, without_units
from ihh_er.export.files.opening import OpenFile
from ihh_er.export.files.spelling import (
    NO_DATES,
    NUMBER_OR_TRUTH,
    UNREADABLE,
    Censored,
    Spelling,
)
from ihh_er.export.files.storage import Storage, texts_of
from ihh_er.export.files.time_style import TimeStyle, partial_dates, step_of, styles_of
from ihh_er.schema.column import Column, natural_order
from ihh_er.schema.grid import grid_value
from ihh_er.schema.spec import ColumnSpec, DatePart
from ihh_er.tables.cells import censoring, parsing
from ihh_er.tables.cells.blanks import Blanks, means_no_number
from ihh_er.tables.cells.cell_reader import CellReader, distinct_cells
from ihh_er.tables.cells.identifiers import folded_keys
from ihh_er.tables.cells.label_reader import LabelReader
from ihh_er.tables.readers.sources import SasStataSpssTable
from ihh_er.tables.readers.workbook import Worksheet

# What pandas takes for a blank among labels too, but for "None", which is often a label.
READ_AS_BLANK = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "\\N")
_NO_TEXTS = pa.array([], pa.string())
EXAMPLES = 400  # texts, which give a share to within 0.05
_WHOLE = r"^(0|-?[1-9]\d*)$"  # as a program writes one
BEYOND_FLOATS = r"^[+-]?([\d.,]*[1-9][\d.,]*[eE]\+?[1-9]\d{2,}|[1-9]\d{300,}([.,]\d*)?)$"
PAIR_OF_NUMBERS = r"^(?P<first>[1-9]\d{1,2})(?P<between> ?/ ?)(?P<second>[1-9]\d{1,2})$"


class Cells(NamedTuple):
    """One column of one file.

    Attributes:
        role: "text" is free text, names, contact details and coordinates.
        values: Of float64, with NaN for a blank. A field's are as `Field` says. Others are a code
            for each distinct cell, which the spellings of one identifier share.
        texts: The trimmed text of each code of an identifier, a text or a label.
        blank_as: If blanks are spelled in several ways, which of `spelling.blanks` each one has.
        is_code: Whether its labels are written as numbers.
        style_as: If times are spelled in several ways, which of `spelling.time_styles` each has.
        table, name: What a spec calls its table and it. The name is the heading, unless that is
            blank or repeated.
    """

    heading: str
    role: Literal["field", "identifier", "text", "empty"]
    field: Field | None
    values: Array
    texts: pa.Array
    blank_as: Array | None
    spelling: Spelling
    is_code: bool = False
    style_as: Array | None = None
    table: str = ""
    name: str = ""
    rules: ColumnSpec = ColumnSpec()

    @property
    def full_name(self) -> str:
        return f"{self.table}.{self.name}"

    @property
    def is_guessed(self) -> bool:
        return "kind" in self.rules.reasons

    @property
    def ways(self) -> Array:
        """Each cell's position among `spelling.ways`, or NaN for a value that has but one."""
        styles = np.nan if self.style_as is None else len(self.spelling.blanks) + self.style_as
        blanks = 0 if self.blank_as is None else self.blank_as
        return np.where(np.isnan(self.values), blanks, styles)

    def with_styles(self, kept: Sequence[int]) -> "Cells":
        """With only the time styles at these positions, and no time more precise than they are.

        The first takes the place of the others.
        """
        if self.field is None or self.style_as is None:
            return self
        style, *others = (self.spelling.time_styles[position] for position in kept)
        step = max(self.field.step, min(x.step for x in (style, *others)))
        positions = (self.style_as[:, None] == kept).argmax(1)
        return self._replace(
            field=replace(self.field, step=step),
            values=self.values // step * step if step > self.field.step else self.values,
            spelling=replace(self.spelling, style=style, other_styles=tuple(others)),
            style_as=positions if others else None,
        )

    def without(self, words: Collection[str]) -> "Cells":
        """With a spelling that has none of these blanks and censored texts."""
        spelling = self.spelling.without(words)
        if self.blank_as is None or len(spelling.blanks) < 2:
            return self._replace(spelling=spelling, blank_as=None)
        ways = {text: way for way, text in enumerate(spelling.blanks)}
        moved = [ways.get(text, ways.get(UNREADABLE, 0)) for text in self.spelling.blanks]
        blank_as = np.append(moved, np.nan)[np.nan_to_num(self.blank_as, nan=-1).astype(int)]
        return self._replace(spelling=spelling, blank_as=blank_as)


class WrongKindError(InputError):
    """No cell of a column is of the kind that its spec says."""


class ColumnReader:
    """Reads a column by its distinct cells. The arrays here have an entry for each of those.

    Args:
        first: A table's first file, which gives the column's `position`, heading and type.
        files: Those of the table that are read.
    """

    def __init__(
        self, first: OpenFile, files: Sequence[OpenFile], position: int, rules: ColumnSpec
    ) -> None:
        self._heading, self._rules = first.source.header[position], rules
        self._stores_clocks = isinstance(first.source, Worksheet | SasStataSpssTable)
        self._storage = first.form[1][position]  # None in a file of text
        self._parts = [(file, file.position(first.header[position]) or 0) for file in files]
        self._distinct = [distinct_cells(file.columns[i], file) for file, i in self._parts]
        self._texts = pa.concat_arrays([texts_of(values) for values, _ in self._distinct])
        starts = np.cumsum([0, *(len(values) for values, _ in self._distinct)])
        indices = zip(self._distinct, starts, strict=False)
        self._index = np.concatenate([index + start for (_, index), start in indices])
        self._counts = np.bincount(self._index, minlength=len(self._texts))

    def read(self) -> Cells:
        """The cells, as their `kind` says."""
        kind, texts = self._rules.kind, self._texts.filter(~self._is_blank & (self._counts > 0))
        if all(means_no_number(text.as_py()) for text in texts):
            return self.as_empty()
        if self._storage and pa.types.is_duration(self._storage.type):
            return self.as_durations()
        if kind in (None, "text", "name", "identifier", "row number"):
            return self.as_codes("identifier" if kind in ("identifier", "row number") else "text")
        if kind == "categorical":
            return self.as_labels()
        if kind == "time":
            return self.as_times()
        pairs, with_digits = (parsing.matching(texts, x).sum() for x in (PAIR_OF_NUMBERS, r"\d"))
        return self.as_pairs() if 2 * pairs > with_digits else self.as_numbers(texts)

    def as_empty(self) -> Cells:
        """With every cell blank, whatever it holds."""
        blanks = self._blank_spellings(self._is_blank)[0] or ("",)
        storage = replace(_without_labels(self._storage or Storage("double")), is_required=False)
        values = np.full(len(self._index), np.nan)
        spelling = Spelling(blanks=blanks[:1], storage=storage)
        return Cells(self._heading, "empty", None, values, _NO_TEXTS, None, spelling)

    def as_codes(self, role: Literal["identifier", "text"]) -> Cells:
        is_exact = role == "text" or self._rules.exact
        codes, texts = self._usual_spellings(self._texts if is_exact else folded_keys(self._texts))
        spelling, blank_as = self._spelling_of_texts(texts)
        storage = _without_labels(spelling.storage)
        spelling = replace(spelling, blanks=spelling.blanks or ("",), storage=storage)
        if role == "text" and len(texts) and parsing.matching(texts, NUMBER_OR_TRUTH).all():
            mark = next((x for x in ".," if parsing.matching(texts, f"[{x}]").any()), None)
            spelling = replace(spelling, placeholder=f"0{mark}0" if mark else "0")
        return Cells(self._heading, role, None, codes[self._index], texts, blank_as, spelling)

    def as_labels(self) -> Cells:
        cells = self._texts.to_pylist()
        if declared := self._rules.labels:
            reader = LabelReader(Column(self._heading, labels=declared), self._rules)
            is_other = np.array([reader.code(cell) < BLANK for cell in cells]) & ~self._is_blank
            complaint = "is not among the spec's `labels`. Add it there, or to `missing`."
            self._refuse(is_other, complaint)
        keys = self._texts if self._rules.exact else pa.array(map(fold, cells), pa.string())
        codes, texts = self._usual_spellings(keys)
        labels = tuple(map(str, natural_order(texts.to_pylist())))
        spelling, blank_as = self._spelling_of_texts(texts)
        if spelling.storage.categories is None:
            spelling = replace(spelling, padding=self._padding(codes))
        else:
            listed = pc.unique(self._texts)
            categories = tuple(listed.filter(pc.is_in(listed, texts)).to_pylist())
            spelling = replace(spelling, storage=replace(spelling.storage, categories=categories))
            labels = categories if spelling.storage.is_ordered else labels
        positions = parsing.floats(pc.index_in(texts, pa.array(labels)))
        codes[~np.isnan(codes)] = positions[codes[~np.isnan(codes)].astype(int)]
        is_code = bool(np.isfinite(parsing.numbers(texts)).any(0).all())
        cells = self._field(Field(self._heading, "label", labels), codes, blank_as, spelling)
        return cells._replace(texts=pa.array(labels), is_code=is_code)

    def as_numbers(self, texts: pa.Array) -> Cells:
        """In the unit that most of the `texts` have, which are those that are not blank."""
        uses = Counter(parsing.unit_of(x) for x in examples(texts) if any(map(str.isdigit, x)))
        unit = max(uses, key=uses.__getitem__, default=None)
        numbers = self._numbers(has_units=bool(unit))
        if unit:  # a number in another unit is not on the same scale
            units = np.array([parsing.unit_of(text) or "" for text in self._texts.to_pylist()])
            numbers[~np.isin(units, ["", unit])] = np.nan
        overflows = np.isnan(numbers) & parsing.matching(self._texts, BEYOND_FLOATS)
        is_too_large = ((np.abs(numbers) >= MAX_MAGNITUDE) & np.isfinite(numbers)) | overflows
        self._refuse(
            is_too_large & ~self._is_blank,
            f"is beyond the limit of {MAX_MAGNITUDE:g}. Change the column's unit or, if it stands "
            "for no value, put it in the spec's `missing`.",
        )
        numbers[self._is_blank | np.isinf(numbers)] = np.nan
        self._check_range(numbers)
        if step := self._rules.step:
            start = next((x for x in (self._rules.range or ())[:1] if np.isfinite(x)), 0)
            numbers = grid_value(np.round((numbers - start) / step), step, start)
        limits = self._limits(numbers)
        for text in limits:
            numbers[self._is(text)] = np.nan
        is_plain = np.isfinite(numbers) & (self._counts > 0)
        self._require_some(is_plain, "a number")
        style = NumberStyle.of(
            self._texts.filter(is_plain), numbers[is_plain], self._counts[is_plain], unit
        )
        censored = _censored(limits, numbers[is_plain])
        for text, number in limits.items():
            numbers[self._is(text)] = number
        blanks, blank_as = self._blank_spellings(np.isnan(numbers))
        signs = [*blanks, *(limit.text for limit in censored)]
        storage = self._storage or _storage_of_numbers(style, signs)
        if style.decimals and not self._storage:
            signs = [sign for sign in signs if sign and sign not in READ_AS_BLANK]
        spelling = Spelling(style, blanks, censored, tuple(signs), storage=self._typed(storage))
        return self._field(Field(self._heading, "number"), numbers, blank_as, spelling)

    def as_pairs(self) -> Cells:
        """Of two whole numbers, as a blood pressure is. Any other text is a way to be blank."""
        parts = pc.extract_regex(self._texts, PAIR_OF_NUMBERS).flatten()
        first, second = (parsing.floats(part.cast(pa.float64())) for part in parts[::2])
        numbers = np.where(self._is_blank, np.nan, PAIR * first + second)
        between = Counter(parts[1].drop_null().to_pylist()).most_common(1)[0][0]
        blanks, blank_as = self._blank_spellings(np.isnan(numbers))
        storage = self._typed(_without_labels(self._storage or Storage()))
        spelling = Spelling(NumberStyle(0, between=between), blanks, storage=storage)
        return self._field(Field(self._heading, "number"), numbers, blank_as, spelling)

    def as_times(self) -> Cells:
        """With their dates or, if most have none, as times of day."""
        kind: Literal["time", "clock"] = "time"
        seconds = self._seconds("local")
        if np.isnan(seconds[~self._is_blank]).mean() > 0.5:
            clocks = self._seconds("clock")
            if np.isfinite(clocks).sum() > 2 * np.isfinite(seconds).sum():
                kind, seconds = "clock", clocks
        if kind == "time" and (self._storage is None or self._storage.is_text):
            seconds = seconds if self._rules.format else self._with_partial_dates(seconds)
            seconds[np.isin(seconds // DAY, NO_DATES)] = np.nan
        seconds[self._is_blank] = np.nan
        is_read = np.isfinite(seconds) & (self._counts > 0)
        self._require_some(is_read, "a date or time")
        self._check_range(seconds)
        step = step_of(seconds[is_read])
        seconds = np.round(seconds / step) * step
        storage, texts = self._storage, self._texts.filter(is_read)
        style_as = np.zeros(len(seconds))
        if self._rules.format:
            styles = [TimeStyle.stated(self._rules.format, texts, seconds[is_read])]
            if kind == "clock" and styles[0].has_date:
                self._refuse(is_read, "has no date, but the spec's `format` does. Change it.")
        elif storage and pa.types.is_temporal(storage.type):
            styles = [TimeStyle.iso(step, has_date=kind == "time")]
        else:
            styles, style_as[is_read] = styles_of(texts, seconds[is_read], self._counts[is_read])
        if not storage:
            stamp = "date32" if step == DAY else "timestamp[us]"
            storage = Storage(stamp if kind == "time" else "time64[us]")
        blanks, blank_as = self._blank_spellings(np.isnan(seconds))
        is_numeric = parsing.matching(texts, NUMBER_OR_TRUTH).all()
        signs = tuple(x for x in blanks if is_numeric or (x and x not in READ_AS_BLANK))
        field = Field(self._heading, kind, step=step, after=self._rules.after)
        spelling = Spelling(
            styles[0], blanks, (), signs, storage=self._typed(storage), other_styles=(*styles[1:],)
        )
        cells = self._field(field, seconds, blank_as, spelling)
        return cells._replace(style_as=style_as[self._index]).with_styles(range(len(styles)))

    def _with_partial_dates(self, seconds: Array) -> Array:
        """With the start of each partial date. Among Excel's counts of days, 2013 is one too."""
        starts = partial_dates(self._texts)
        is_whole = np.isfinite(seconds) & np.isnan(starts)
        are_counts = parsing.matching(self._texts.filter(is_whole), r"^\d{1,5}([.,]\d*)?$").any()
        return np.where(np.isnan(starts) | (are_counts & np.isfinite(seconds)), seconds, starts)

    def as_durations(self) -> Cells:
        """In seconds. Spreadsheets, SAS, Stata and SPSS store a time of day in the same way."""
        seconds = np.round(60 * self._numbers(), 6)  # a duration's number is its minutes
        known = seconds[np.isfinite(seconds)]
        step = step_of(known)
        blanks, blank_as = self._blank_spellings(np.isnan(seconds))
        style: NumberStyle | TimeStyle = NumberStyle(max(round(-np.log10(step)), 0))
        field = Field(self._heading, "number")
        if self._stores_clocks and ((known >= 0) & (known < DAY)).all():
            style = TimeStyle.iso(step, has_date=False)
            field = Field(self._heading, "clock", step=min(step, 3600), after=self._rules.after)
        spelling = Spelling(style, blanks, storage=self._storage or Storage())
        return self._field(field, seconds, blank_as, spelling)

    def _field(
        self, field: Field, values: Array, blank_as: Array | None, spelling: Spelling
    ) -> Cells:
        rows = values[self._index]
        return Cells(self._heading, "field", field, rows, _NO_TEXTS, blank_as, spelling)

    def _readers(self) -> Iterator[tuple[CellReader, pa.Array, Array]]:
        """With each file's `distinct_cells`. Each has its own decimal mark and date order."""
        column = Column(self._heading, "number")
        for (file, position), (values, index) in zip(self._parts, self._distinct, strict=True):
            yield CellReader(file, position, column, self._rules), values, index

    def _numbers(self, *, has_units: bool = False) -> Array:
        parts = [
            reader.numbers(without_units(values) if has_units else values, index)
            for reader, values, index in self._readers()
        ]
        return np.concatenate(parts)

    def _seconds(self, part: DatePart) -> Array:
        minutes = [reader.dates(values, index, part) for reader, values, index in self._readers()]
        return 60 * np.concatenate(minutes)

    def _require_some(self, is_read: Array, wanted: str) -> None:
        if not is_read.any():
            remedy = "Change the column's `kind` or `format` in the spec."
            complaint = f"is not {wanted}, and no other cell is. {remedy}"
            self._refuse(~self._is_blank, complaint, WrongKindError)

    def _check_range(self, values: Array) -> None:
        low, high = self._rules.range or (-np.inf, np.inf)
        self._refuse((values < low) | (values > high), "is outside the spec's `range`. Widen it.")

    def _refuse(self, is_bad: Array, complaint: str, error: type[InputError] = InputError) -> None:
        """Raises for the first row whose distinct cell is bad, if there is one."""
        if is_bad.any() and (row := first(is_bad[self._index])) is not None:
            text = quoted(self._texts[self._index[row]].as_py())
            for file, position in self._parts:
                if row < file.size:
                    raise error(f"{file.place(row, position)}: {text} {complaint}")
                row -= file.size

    def _is(self, text: str) -> Array:
        return pc.equal(self._texts, text).to_numpy(zero_copy_only=False)

    @cached_property
    def _is_blank(self) -> Array:
        """The cells that are blank in a column of any kind."""
        words = ["", " ", *(READ_AS_BLANK if self._parts[0][0].is_text else ())]
        is_blank = pc.is_in(self._texts, pa.array(words)).to_numpy(zero_copy_only=False)
        if not self._rules.missing:
            return is_blank
        blanks = Blanks(self._rules)
        return is_blank | np.array([text in blanks for text in self._texts.to_pylist()])

    def _blank_spellings(self, is_blank: Array) -> tuple[tuple[str, ...], Array | None]:
        """The spellings of these cells, commonest first, and each row's if there are several."""
        is_blank = is_blank & (self._counts > 0)
        spellings = self._texts.filter(is_blank)
        rows = np.bincount(_codes(spellings), self._counts[is_blank])
        ways = pc.unique(spellings).take(np.argsort(-rows, kind="stable"))
        if len(ways) < 2:
            return tuple(ways.to_pylist()), None
        positions = np.where(is_blank, parsing.floats(pc.index_in(self._texts, ways)), np.nan)
        return tuple(ways.to_pylist()), positions[self._index]

    def _usual_spellings(self, keys: pa.Array) -> tuple[Array, pa.Array]:
        """A code that the cells with one key share, and the commonest text of each code."""
        filled = np.flatnonzero(~self._is_blank & (self._counts > 0))
        groups = _codes(keys.take(filled))
        commonest_first = np.argsort(-self._counts[filled], kind="stable")
        usual = commonest_first[np.unique(groups[commonest_first], return_index=True)[1]]
        codes = np.full(len(keys), np.nan)
        codes[filled] = groups
        return codes, self._texts.take(filled[usual])

    def _padding(self, codes: Array) -> dict[str, int]:
        """The spaces after each label in its commonest cell, as a database's CHAR columns have."""
        cells = [cell for values, _ in self._distinct for cell in values.to_pylist()]
        usual = {codes[i]: i for i in np.argsort(self._counts) if not np.isnan(codes[i])}
        texts = {self._texts[i].as_py(): str(cells[i]) for i in usual.values()}
        spaces = {label: len(cell) - len(cell.rstrip(" ")) for label, cell in texts.items()}
        return {label: count for label, count in spaces.items() if count}

    def _spelling_of_texts(self, texts: pa.Array) -> tuple[Spelling, Array | None]:
        blanks, blank_as = self._blank_spellings(self._is_blank)
        is_numeric = parsing.matching(texts, NUMBER_OR_TRUTH)
        signs = blanks if is_numeric.all() else (UNREADABLE,) if is_numeric.any() else ()
        storage = self._typed(self._storage or _storage_of_texts(texts, blanks))
        is_exact = bool(self._rules.exact)
        return Spelling(blanks=blanks, signs=signs, storage=storage, is_exact=is_exact), blank_as

    def _typed(self, storage: Storage) -> Storage:
        """With whether its blank texts are null."""
        if not storage.is_text or self._parts[0][0].is_text:
            return storage
        has_nulls = any(file.columns[i].null_count for file, i in self._parts)
        return replace(storage, has_nulls=has_nulls or not self._counts[self._is("")].any())

    def _limits(self, plain_numbers: Array) -> dict[str, float]:
        """The number that stands for each censored text."""
        stated, counts = self._rules.censored or {}, np.where(self._is_blank, 0, self._counts)
        limits = censoring.limits_among(self._texts.filter(counts > 0), counts[counts > 0])
        if not (limits or stated):
            return {}
        texts = pa.array(list({**limits, **stated}), pa.string())
        stand_ins = {**censoring.stand_ins(limits, plain_numbers), **stated}
        numbers = parsing.with_censored(np.full(len(texts), np.nan), texts, stand_ins)
        pairs = zip(texts.to_pylist(), numbers.tolist(), strict=True)
        return {text: number for text, number in pairs if self._is(text).any()}


def examples(texts: pa.Array) -> list[str]:
    """Enough of a column's distinct texts to judge it by."""
    return texts[:: len(texts) // EXAMPLES + 1].to_pylist()


def _censored(limits: dict[str, float], numbers: Array) -> tuple[Censored, ...]:
    """A text takes all numbers beyond its limit if no plain number is there, and else only its own.

    Those nearest the middle come first, so that "<1" takes what "<5" took from under 1.
    """
    censored = []
    for text, number in limits.items():
        limit, low, high = parsing.limit_of(text), number, number
        if limit and (limit.side * (numbers - limit.number) <= 0).all():
            is_taken = limit.number in numbers or not limit.is_inclusive
            edge = float(np.nextafter(limit.number, number) if is_taken else limit.number)
            low, high = sorted([edge, limit.side * sys.float_info.max])
        censored.append(Censored(text, low, high))
    middle = np.median(numbers)
    return tuple(sorted(censored, key=lambda x: abs(np.clip(middle, x.low, x.high) - middle)))


def _storage_of_numbers(style: NumberStyle, words: Iterable[str]) -> Storage:
    if not (style.is_bare and _are_numbers_or_blank(words)):
        return Storage()
    return Storage("double" if style.decimals else "int64")


def _storage_of_texts(texts: pa.Array, blanks: Iterable[str]) -> Storage:
    """The type of whole numbers that a reader would give them, or else text."""
    if parsing.matching(texts, _WHOLE).all() and _are_numbers_or_blank(blanks):
        for storage in (Storage("int64"), Storage("uint64")):
            with contextlib.suppress(pa.ArrowInvalid):
                texts.cast(storage.type)
                return storage
    return Storage()


def _are_numbers_or_blank(words: Iterable[str]) -> bool:
    others = pa.array([word for word in words if word not in ("", *READ_AS_BLANK)], pa.string())
    return bool(np.isfinite(parsing.numbers(others)).any(0).all())


def _without_labels(storage: Storage) -> Storage:
    return replace(storage, categories=storage.categories and ())


def _codes(texts: pa.Array) -> Array:
    """Each text's position among the distinct ones, in the order that they come."""
    return texts.dictionary_encode().indices.to_numpy()
