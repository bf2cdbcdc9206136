"""The error raised for bad input, and the phrases that its messages share."""

import difflib
import re
from collections.abc import Iterable

# A URL that was taken for a path has one slash.
_PASSWORD = re.compile(r"(?i)(\w:/+[^\s:/@]*:)\S*(?=@)|((?:password|pwd)(?:=|%3D))[^\s&]*")


class InputError(ValueError):
    """Something the caller supplied cannot be used. The message says what, where and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


def without_passwords(text: str) -> str:
    """The text with asterisks for the password of any URL in it.

    >>> without_passwords("postgresql://analyst:hunter2@host/db?password=hunter2")
    'postgresql://analyst:***@host/db?password=***'
    """
    return _PASSWORD.sub(r"\1\2***", text)


def quoted(value: object) -> str:
    """A name or label as messages show it: text in quotes, cut short, with no control codes."""
    if not isinstance(value, str):
        return str(value)
    shown = value if len(value) <= 60 else value[:57] + "..."
    return f'"{printable(shown)}"'


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a terminal shows and never runs them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def listing(values: Iterable[object], most: int = 12) -> str:
    """The first `most` values, quoted and joined by commas."""
    values = list(values)
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(quoted, values[:most])) + more


def suggestion(value: object, options: Iterable[object]) -> str:
    """A sentence that offers the nearest option, or lists the options when none is near."""
    by_text = {str(option).casefold(): option for option in options}
    near = difflib.get_close_matches(str(value).casefold()[:100], by_text, n=1, cutoff=0.7)
    if near:
        return f"Did you mean {quoted(by_text[near[0]])}?"
    return f"The choices are {listing(by_text.values())}."


def counted(number: int, noun: str) -> str:
    """As in "1 row" and "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
