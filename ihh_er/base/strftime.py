"""Patterns of strftime: which can be both read and written, and what they hold."""

import re

import pandas as pd

DIRECTIVE = re.compile(r"(%[-^:\d]?.?)")
COUNTS = {"%s": 1, "%s%3f": 1_000}  # since 1970, with how many make a second

_KNOWN = re.compile(r"%(-?[dmyjHIMSUWV]|\^?[aAbB]|:?[pPz]|[1-9]?f|[YGeuw%])")
_SHORT_FOR = {  # as the C locale has them
    "%c": "%a %b %e %H:%M:%S %Y",
    "%D": "%m/%d/%y",
    "%F": "%Y-%m-%d",
    "%h": "%b",
    "%r": "%I:%M:%S %p",
    "%R": "%H:%M",
    "%T": "%H:%M:%S",
    "%x": "%m/%d/%y",
    "%X": "%H:%M:%S",
}


def spelled_out(pattern: str) -> str:
    """The pattern with each directive that stands for several, such as %F, replaced by those."""
    return DIRECTIVE.sub(lambda match: _SHORT_FOR.get(match[0], match[0]), pattern)


def letters(pattern: str) -> set[str]:
    """The letters of the pattern's directives, once it is spelled out."""
    return {directive[-1] for directive in DIRECTIVE.findall(spelled_out(pattern))}


def has_date(pattern: str) -> bool:
    """Whether the pattern writes more than a time of day."""
    return not letters(pattern).isdisjoint("YyGmdebBjs")


def for_reading(pattern: str) -> tuple[str, str]:
    """The pattern as strptime takes it, and what to put before each text: a week needs a day.

    >>> for_reading("%-d %^b %y %R"), for_reading("%G-W%V")
    (('%d %b %y %H:%M', ''), ('%u %G-W%V', '1 '))
    """
    read_as = {"e": "d", "P": "p"}
    plain = DIRECTIVE.sub(lambda x: "%" + read_as.get(x[0][-1], x[0][-1]), spelled_out(pattern))
    used = letters(pattern)
    if used & set("UWV") and not used & set("aAuwdej"):
        return f"%u {plain}", "1 "
    return plain, ""


def fault_of(pattern: str) -> str | None:
    """Why times cannot be read and written in this pattern, with the remedy, or None."""
    if pattern in COUNTS:
        return None
    directives, used = DIRECTIVE.findall(spelled_out(pattern)), letters(pattern)
    if unknown := next((x for x in directives if not _KNOWN.fullmatch(x)), None):
        return f"{unknown} cannot be read here. Use another directive, or the text that it gives."
    if not has_date(pattern) and not used & set("HIMS"):
        return "it has neither a date nor a time. Add one, such as %Y-%m-%d or %H:%M."
    if used & set("aAuwUWV") and not used & set("YyG"):
        return "a weekday or a week depends on the year. Add the whole date."
    if used & set("pP") and not used & set("HI"):
        return "AM or PM needs an hour. Add %I."
    if "z" in used and not pattern.endswith(("%z", "%:z")):
        return "an offset is read only at the end. Move %z there."
    try:
        pd.to_datetime(["?"], format=for_reading(pattern)[0], errors="coerce")
    except (ValueError, re.error):
        return "its directives do not fit together. Use each once, and %G only with %V."
    return None
