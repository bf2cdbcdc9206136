"""How a column writes its dates and times: learned from its texts, and applied to new values."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ihh_er.base import strftime
from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY
from ihh_er.export.files.number_style import NumberStyle
from ihh_er.tables.cells import parsing
from ihh_er.tables.cells.times import EXCEL_EPOCH, WEEKDAY

MICROSECOND = 1e-6
_STEPS = (DAY, 3600.0, 60.0, 1.0, 1e-3, MICROSECOND)
_STEP_OF = {"f": MICROSECOND, "S": 1.0, "s": 1.0, "M": 60.0, "H": 3600.0, "I": 3600.0}
_OF_CALENDAR = {"%Y": pc.year, "%m": pc.month, "%d": pc.day}
_EXAMPLES = 400  # texts, among which a spelling of one row in a hundred is nearly sure to be

# Each has a group for each of its letters. "?" is a day or a month, whichever order fits.
_DATES = {
    r"(\d{4})(\d\d)(\d\d)": "ymd",
    r"(\d{4})[-/., ]+(\d\d?|[a-z]+)[-/., ]+(\d\d?)": "ymd",
    r"([a-z]+)[-/., ]+(\d\d?)[-/., ]+(\d{4}|\d\d)": "mdy",
    r"(\d\d?)[-/., ]*([a-z]+)[-/., ]*(\d{4}|\d\d)": "dmy",
    r"(\d\d?)[-/., ]+(\d\d?)[-/., ]+(\d{4}|\d\d)": "??y",
    r"": "",
}
# Dates that lack a part, as clinical trials record them: 2013-07, 2013, 2013-07-UN or UNK JUL 2013.
_YEAR, _UNKNOWN = r"((?:19|2[01])\d\d)", r"(?:unk?|uk|xxx?|00|99|\?\?|-)"
_MONTH = r"(0?[1-9]|1[0-2]|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_PARTIAL_DATES = {
    rf"{_YEAR}(?:[-/. ]?{_MONTH})?(?:[-/. ]?{_UNKNOWN}){{0,2}}": "ym",
    rf"(?:{_UNKNOWN}[-/. ]?){{0,2}}(?:{_MONTH}[-/., ]*)?{_YEAR}": "my",
    rf"{_YEAR}---(\d\d)": "yd",
    rf"{_YEAR}-(\d\d)-(\d\d)T(\d\d)": "ymdH",
}
_CLOCK = r"(?:[T ,:]*(\d\d?)[:.]?(\d\d)(?:[:.]?(\d\d)(?=\D|$))?(?:\.(\d+))? ?([ap]m|[ap]\.m\.)?)?"
_OFFSET = r"[+-]\d\d(:?\d\d)?$"


class TimeStyle(Struct, frozen=True, omit_defaults=True, tag="time"):
    """As in 2025-03-14 08:15, 3/14/25 8:15 AM, 14MAR2025 or Excel's 45730.

    Attributes:
        pattern: Of strftime. As in GNU's, %-d has no leading zero, %^b is in capitals and %P is
            "pm". %:P is "p.m.", and %3f is three digits of a second.
        offsets: What %z stands for in each month of the year, since summer time changes it.
        serial: The style of Excel's count of days, which then takes the pattern's place.
        is_stated: Whether the pattern is a `format`, without which the texts may be unreadable.
    """

    pattern: str = "%Y-%m-%d %H:%M:%S"
    offsets: tuple[str, ...] = ("+00:00",) * 12
    serial: NumberStyle | None = None
    is_stated: bool = False

    def __post_init__(self) -> None:
        if len(self.offsets) != 12:
            raise ValueError("a time needs an offset for each month")

    @classmethod
    def of(cls, texts: pa.Array, seconds: Array, counts: Array, but: Collection[str] = ()) -> Self:
        """The style that gives back the most of some distinct texts, which `counts` rows have.

        Its pattern is not among `but`, unless the texts suggest no other.
        """
        rows = np.linspace(0, counts.sum() - 1, _EXAMPLES)
        picked = np.searchsorted(counts.cumsum(), rows, "right")
        examples, moments = texts.take(picked), seconds[picked]
        serials = np.fmax(*parsing.numbers(examples))
        if np.mean(np.abs(serials - EXCEL_EPOCH - moments / DAY) < 1) > 0.5:
            return cls(serial=NumberStyle.of(examples, serials, np.ones(_EXAMPLES)))
        patterns = {pattern for text in set(examples.to_pylist()) for pattern in _patterns(text)}
        patterns = patterns.difference(but) or patterns
        has_offsets = any("%z" in pattern for pattern in patterns)
        offsets = _offsets(texts, seconds) if has_offsets else cls().offsets
        styles = [cls(pattern, offsets) for pattern in sorted(patterns)] or [cls()]
        return max(styles, key=lambda style: pc.equal(style.texts(moments), examples).true_count)

    @classmethod
    def stated(cls, pattern: str, texts: pa.Array, seconds: Array) -> Self:
        """The style of a spec's `format`. Its %z stands for the offsets that the texts have."""
        offsets = _offsets(texts, seconds) if "z" in strftime.letters(pattern) else cls().offsets
        return cls(pattern, offsets, is_stated=True)

    @classmethod
    def iso(cls, step: float, *, has_date: bool = True) -> Self:
        """The style for times that came as no text."""
        clock = "%H:%M:%S" + ("" if step >= 1 else ".%3f" if step > MICROSECOND else ".%f")
        return cls(clock if not has_date else "%Y-%m-%d" if step == DAY else f"%Y-%m-%d {clock}")

    @property
    def name(self) -> str:
        """What tells it from a column's other styles."""
        return "a count of days" if self.serial else self.pattern

    @property
    def has_date(self) -> bool:
        return strftime.has_date(self.pattern)

    @property
    def sort(self) -> Literal["date", "timestamp", "clock"]:
        """Which of a typed file's types holds such times."""
        return "clock" if not self.has_date else "date" if self.step == DAY else "timestamp"

    @property
    def order(self) -> str | None:
        """As the spec's `dates` says it, if a date starts with its day or its month."""
        start = re.match(r"%-?([dm]).*%-?[dm]", strftime.spelled_out(self.pattern))
        return start and {"d": "day-first", "m": "month-first"}[start[1]]

    @property
    def step(self) -> float:
        """The seconds between the times that it can tell apart."""
        return min((_STEP_OF.get(x, DAY) for x in strftime.letters(self.pattern)), default=DAY)

    @property
    def months(self) -> int:
        """How many a partial date stands for: 1 or 12. For a whole date or a time of day, 0."""
        letters = strftime.letters(self.pattern)
        return 0 if not letters <= set("YmbB") else 12 if letters == {"Y"} else 1

    def texts(self, seconds: Array) -> pa.Array:
        """The finite seconds since 1970, or since midnight, as text.

        >>> TimeStyle("%-d %^b %y, %-I:%M %P").texts(np.array([45_000.0])).tolist()
        ['1 JAN 70, 12:30 pm']
        """
        if self.serial:
            return self.serial.texts(seconds / DAY + EXCEL_EPOCH)
        days, microseconds = np.divmod(np.round(seconds * 1e6).astype(np.int64), int(DAY * 1e6))
        distinct_days, day_of = np.unique(days, return_inverse=True)
        dates = distinct_days.astype("datetime64[D]").tolist()

        def part(token: str) -> pa.Array | str:
            if not strftime.DIRECTIVE.fullmatch(token):
                return token
            if token == "%s":
                return pa.array(days * int(DAY) + microseconds // 10**6).cast(pa.string())
            if token[-1] in "HIMSfpP":
                return _part_of_clock(token, microseconds)
            if token in _OF_CALENDAR:  # as strftime would give, but far quicker
                numbers = _OF_CALENDAR[token](pa.array(distinct_days.astype(np.int32), pa.date32()))
                return pc.ascii_lpad(numbers.cast(pa.string()), 2, "0").take(day_of)
            if token[-1] == "z":
                texts = [self.offsets[date.month - 1] for date in dates]
            else:
                texts = [_flagged(date.strftime(f"%{token[-1]}"), token) for date in dates]
            return pa.array(texts, pa.string()).take(day_of)

        parts = map(part, strftime.DIRECTIVE.split(strftime.spelled_out(self.pattern)))
        return pc.binary_join_element_wise(pa.repeat("", len(seconds)), *parts, "")


def styles_of(texts: pa.Array, seconds: Array, counts: Array) -> tuple[list[TimeStyle], Array]:
    """The styles of distinct texts, commonest first, and the position of each text's style.

    Each style is the one that gives back most of the rest. A text that none does takes the first.
    """
    styles: list[TimeStyle] = []
    positions, rest = np.zeros(len(texts)), np.arange(len(texts))
    while len(rest):
        names = [style.name for style in styles]
        style = TimeStyle.of(texts.take(rest), seconds[rest], counts[rest], names)
        fits = pc.equal(style.texts(seconds[rest]), texts.take(rest)).to_numpy(zero_copy_only=False)
        if styles and (style.name in names or not fits.any()):
            break
        positions[rest[fits]], rest = len(styles), rest[~fits]
        styles.append(style)
    return styles, positions


def partial_dates(texts: pa.Array) -> Array:
    """The seconds since 1970 at which each partial date starts, and NaN for any other text.

    >>> (partial_dates(pa.array(["1970-02", "UNK FEB 1970", "1971", "n/a"])) / DAY).tolist()
    [31.0, 31.0, 365.0, nan]
    """
    seconds = np.full(len(texts), np.nan)
    for i in np.flatnonzero(parsing.matching(texts, rf"(?i)^({'|'.join(_PARTIAL_DATES)})$")):
        text = texts[i].as_py()
        with contextlib.suppress(ValueError):
            start = datetime.strptime(text, strftime.for_reading(next(_patterns(text)))[0])
            seconds[i] = start.replace(tzinfo=UTC).timestamp()
    return seconds


def step_of(seconds: Array) -> float:
    """The coarsest unit of which all of the finite times are whole numbers."""
    slack = 2 * MICROSECOND  # a float64 holds a time to a quarter of a microsecond
    return next(s for s in _STEPS if (np.abs(seconds - np.round(seconds / s) * s) < slack).all())


def _part_of_clock(directive: str, microseconds: Array) -> pa.Array:
    seconds, fraction = np.divmod(microseconds, 10**6)
    hours = seconds // 3600
    if directive[-1] == "f":
        width = int(directive[1:-1] or 6)
        return pc.ascii_lpad(pa.array(fraction * 10**width // 10**6).cast(pa.string()), width, "0")
    if directive[-1] in "pP":
        halves = pa.array(["a.m.", "p.m."] if ":" in directive else ["am", "pm"])
        return (pc.ascii_upper(halves) if directive[-1] == "p" else halves).take(hours // 12)
    numbers = {"H": hours, "I": (hours - 1) % 12 + 1, "M": seconds // 60 % 60, "S": seconds % 60}
    texts = pa.array([_flagged(f"{number:02}", directive) for number in range(60)])
    return texts.take(numbers[directive[-1]])


def _flagged(text: str, directive: str) -> str:
    return {"-": text.lstrip("0") or "0", "^": text.upper()}.get(directive[1], text)


def _patterns(text: str) -> Iterator[str]:
    """The patterns that could have written a text: two if a day could be a month."""
    if weekday := re.match(rf"({WEEKDAY})[., ]+", text, re.I):
        name = _directive("m", weekday[1]).replace("b", "a").replace("B", "A")
        start = name + text[weekday.end(1) : weekday.end()]
        yield from (start + pattern for pattern in _patterns(text[weekday.end() :]))
        return
    for date, letters in _PARTIAL_DATES.items():
        if match := re.fullmatch(date, text, re.I):
            yield _with_directives(match, letters)
            return
    for date, letters in _DATES.items():
        if match := re.match(date + _CLOCK, text, re.I):
            orders = {letters.replace("??", "dm"), letters.replace("??", "md")}
            clock = ("I" if match.groups()[-1] else "H") + "MSfp"
            ending = re.sub(_OFFSET, "%z", text[match.end() :]) if match.end() else ""
            yield from (_with_directives(match, order + clock) + ending for order in orders)
            return


def _with_directives(match: re.Match[str], letters: str) -> str:
    """The matched text with a directive in place of each group."""
    pattern, end = "", 0
    for group, letter in enumerate(letters, 1):
        if match[group]:
            pattern += match.string[end : match.start(group)] + _directive(letter, match[group])
            end = match.end(group)
    return pattern + match.string[end : match.end()]


def _directive(letter: str, text: str) -> str:
    if letter == "y":
        return "%Y" if len(text) == 4 else "%y"
    if letter == "f":
        return f"%{min(len(text), 9)}f"
    if letter == "p":
        return ("%:" if "." in text else "%") + ("p" if text.isupper() else "P")
    if text.isalpha():
        return ("%^" if text.isupper() else "%") + ("b" if len(text) == 3 else "B")
    return f"%-{letter}" if len(text) == 1 else f"%{letter}"


def _offsets(texts: pa.Array, seconds: Array) -> tuple[str, ...]:
    """The commonest in each month of the year. As in strftime, a time with none writes nothing."""
    has_offset = parsing.matching(texts, rf":.*{_OFFSET}|\d{{4}} ?[+-]\d{{4}}$|\d ?Z$")
    offsets = pc.replace_substring_regex(texts.filter(has_offset), r".*([+Z-])", r"\1")
    months = seconds[has_offset].astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12
    by_month = (offsets.filter(months == month) for month in range(12))
    return tuple(
        Counter((seen or offsets).to_pylist() or [""]).most_common(1)[0][0] for seen in by_month
    )
