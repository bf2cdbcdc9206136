"""When two spellings mean the same name or label."""

import functools
import re
import unicodedata
from collections.abc import Iterable

from ihh_er.base.errors import InputError, listing, quoted, suggestion

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")


def tidy(text: str) -> str:
    """`text` in composed Unicode, with single spaces inside and none around."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split())


def fold(value: object) -> str:
    """What is left of a label without letter case, spacing, Unicode form and a full stop."""
    text = tidy(unicodedata.normalize("NFKC", str(value)).casefold())
    return text.removesuffix(".") if text[-2:-1].isalpha() else text


@functools.lru_cache(maxsize=1 << 15)
def words_of(heading: str) -> str:
    """A heading's words, in lower case and without accents.

    >>> words_of("PatientID"), words_of("Código_postal"), words_of("MRNNumber (old)")
    ('patient id', 'codigo postal', 'mrn number old')
    """
    letters = (c for c in unicodedata.normalize("NFKD", heading) if not unicodedata.combining(c))
    breaks = r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[^\w#]|_"
    return tidy(re.sub(breaks, " ", "".join(letters))).casefold()


def number_key(value: object) -> str | None:
    """One spelling for all of 2, "2.0" and "2,00"; None for what is not a number."""
    text = fold(value)
    if not re.fullmatch(r"[+-]?\d+,\d{3}", text):  # that comma may part thousands
        text = text.replace(",", ".")
    if not _NUMBER.fullmatch(text):
        return None
    whole = re.fullmatch(r"([+-]?\d{1,100})(\.0*)?", text)  # exact, also past 2**53
    if whole:
        return str(int(whole[1]))
    number = float(text)
    return str(int(number)) if number.is_integer() else repr(number)


@functools.lru_cache(maxsize=1 << 15)
def name_key(name: str) -> str:
    """Like `fold`, and also blind to what stands between words: `Day of Week`, `day_of_week`."""
    return re.sub(r"[\s_.-]+", "", fold(name))


def matching_names(name: str, names: Iterable[str]) -> list[str]:
    """The entries of `names` spelled as `name` or, failing that, those that mean the same."""
    names, key = list(names), name_key(name)
    return [n for n in names if n == name] or [n for n in names if name_key(n) == key]


def find_name(name: object, names: Iterable[str], among: str = "the model") -> str:
    """The one entry of `names` that `name` means."""
    names = list(names)
    if name in names:
        return str(name)
    matches = matching_names(str(name), names)
    if not matches:
        raise InputError(f"{quoted(name)} is not a column of {among}. {suggestion(name, names)}")
    if len(matches) > 1:
        raise InputError(f"{quoted(name)} could mean any of {listing(matches)}. Spell it exactly.")
    return matches[0]
