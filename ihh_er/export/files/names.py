"""Telling people's names by their values, with Faker's lists of names for about ninety locales.

Those lists hold many towns and plain words, and lack many real surnames. So one text counts as a
name only with a title, or with both a given name and a surname. A column is judged as a whole.
"""

import functools
import importlib
import itertools
import pkgutil
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple
from unicodedata import normalize

_MARKS = re.compile(r"[^\w\n]+")
_WORD = re.compile(r"[^\W\d_]+(?:['\u2019][^\W\d_]+)?")
_TITLE = re.compile(r"(?i:dra?|dott|prof|mrs|miss|frau|herr|mme|sra)|Mr|Ms|Sr|Doctor|Nurse|Sister")
_BESIDE_A_NAME = re.compile(r"(?i)md|rn|np|phd|dds|jr|med|v[ao]n|de[lnr]?|d[aio]s?|l[ae]|bin|al|y")
_OF_A_RECORD = re.compile(r"\S@\S|[^\W\d][ :#]+\d{6}|\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4}")
_STARTS_A_PLACE = re.compile(
    r"(?i)ste?|sain?te?|sankt|san|sant[ao]|s[aã]o|north|south|east|west|new|lake|port|fort|mount"
)
_IS_NAMED_AFTER = re.compile(r"(?i)disease|syndrome|palsy|sign|test|score|scale|tumou?r|memorial")
_PLACE = re.compile(r"(?i)(hospital|ward|clinic|cent(re|er)|department|unit|room|site|district)s?")
_KNOWN = 2 / 3  # of the words; "Rose Cottage" has a half
_MOST_WORDS = 4  # two given names and two surnames


class _Lists(NamedTuple):
    """Each word as `_plain` gives it. `common` has everyday English words."""

    given: set[str]
    family: set[str]
    common: set[str]


@functools.cache
def _lists() -> _Lists:
    from faker.providers import person
    from faker.providers.lorem.en_US import Provider as English

    given, family = set[str](), set[str]()
    for module in pkgutil.iter_modules(person.__path__):
        provider = importlib.import_module(f"{person.__name__}.{module.name}").Provider
        for title, names in vars(provider).items():
            part = re.search("(first|middle|last)_(romanized_)?names", title)
            if part and isinstance(names, tuple | list | dict):
                (family if part[1] == "last" else given).update(_plain("\n".join(names)).split())
    return _Lists(given, family, set(English.word_list).union(*English.parts_of_speech.values()))


def _plain(word: str) -> str:
    """Returns a word, or lines of them, in lower case and without accents or other marks."""
    return normalize("NFC", _MARKS.sub("", normalize("NFKD", word))).casefold()


def _is_known(word: str) -> bool:
    return _plain(word) in _lists().given or _plain(word) in _lists().family


def _is_only_a_name(word: str) -> bool:
    return _is_known(word) and _plain(word) not in _lists().common


def are_names(texts: Sequence[str], *, may_be_surnames: bool = False) -> bool:
    """Whether most of a column's distinct texts are people's names.

    Args:
        may_be_surnames: Whether one word is enough. As a rule it could as well be a town.

    >>> are_names(["Anna Smith", "J. Garcia", "MUELLER, Hans", "Locum"])
    True
    >>> are_names(["Down syndrome", "Bell palsy", "St Mary", "Rose Ward"])
    False
    """
    names = [words for words in map(_words_of_a_name, texts) if words]
    if 2 * sum(may_be_surnames or len(words) > 1 for words in names) <= len(texts):
        return False
    uses = Counter(_plain(word) for words in names for word in set(words))
    if may_be_surnames:
        return 2 * sum(map(_is_only_a_name, uses)) >= len(uses)
    if len(names) > 2 and 2 * max(uses.values()) > len(names):  # as "Ward" is in a list of wards
        return False
    is_mostly_known = sum(map(_is_known, uses)) > _KNOWN * len(uses)
    return is_mostly_known and 2 * sum(map(_is_whole, names)) > len(texts)


def _words_of_a_name(text: str) -> list[str]:
    """The words of a text that is written as a name is, with no title. Any other text has none."""
    if not text.isascii() and text[0] in _lists().family and text[1:] in _lists().given:
        return [text[0], text[1:]]  # as Chinese and Korean names are written
    words = [x for x in _WORD.findall(text) if not _BESIDE_A_NAME.fullmatch(x)]
    words = list(itertools.dropwhile(_TITLE.fullmatch, words))
    is_written_so = len({word[0].islower() for word in words}) == 1 and not re.search(r"\b\d", text)
    if not is_written_so or len(words) > _MOST_WORDS or _STARTS_A_PLACE.fullmatch(words[0]):
        return []
    return [] if all(map(_is_an_initial, words)) else words


def _is_an_initial(word: str) -> bool:
    return len(word) == 1 and word.lower() != word.upper()


def _is_whole(words: Sequence[str]) -> bool:
    """Whether there is a given name or an initial, and another word that is no everyday one."""
    has_given = any(_is_an_initial(word) or _plain(word) in _lists().given for word in words)
    is_everyday = all(_is_an_initial(word) or _plain(word) in _lists().common for word in words)
    return len(words) > 1 and has_given and not is_everyday


def is_a_titled_name(text: str) -> bool:
    """As "Dr Okafor" is, and as "DR chest", "Ms relapse" and "Dr Gray's Hospital" are not."""
    first = _WORD.search(text)
    if not (first and _TITLE.fullmatch(first[0]) and (words := _words_of_a_name(text))):
        return False
    if _PLACE.fullmatch(words[-1]) and not _is_known(words[-1]):
        return False
    is_surely_a_title = first[0] in ("Dr", "Prof", "Mr", "Mrs") and words[0][0].isupper()
    is_known = all(_is_an_initial(word) or _is_known(word) for word in words)
    return is_surely_a_title or (is_known and any(map(_is_only_a_name, words)))


def mentions_a_person(text: str) -> bool:
    """Whether a title and a name, or a given name and a surname, are somewhere in a text.

    >>> mentions_a_person("Ask Anna Smith"), mentions_a_person("Pierre Robin syndrome")
    (True, False)
    """
    tokens = re.split(r"[\s_.]+", re.sub(r"['\u2019]s\b", "", text))
    words = [word[0] if (word := _WORD.search(token)) else "0" for token in tokens]
    for first, second, after in zip(words, words[1:], [*words[2:], ""], strict=False):
        if not second[0].isupper() or _IS_NAMED_AFTER.fullmatch(after) or _PLACE.fullmatch(after):
            continue
        if _TITLE.fullmatch(first):
            if is_a_titled_name(f"{first} {second}"):
                return True
        elif first[0].isupper() and _are_given_and_family(_plain(first), _plain(second)):
            return True
    return False


def tells_of_a_person(text: str, *, is_of_a_place: bool) -> bool:
    """Whether a cell names someone, or has a record's number or a date. A place may bear a name."""
    is_a_place = is_of_a_place and text.istitle() and not is_a_titled_name(text)
    return bool(_OF_A_RECORD.search(text)) or (not is_a_place and mentions_a_person(text))


def _are_given_and_family(first: str, second: str) -> bool:
    given, family, common = _lists()
    is_a_name = len(first) > 2 and first in given and first not in common
    is_a_name = is_a_name and not _STARTS_A_PLACE.fullmatch(first)
    return is_a_name and second in family and not _PLACE.fullmatch(second)


def holds_a_name(text: str) -> bool:
    """Whether any word might be a name, or all of several have capitals and are no usual words."""
    words = _WORD.findall(text)
    are_odd = [x.istitle() and _plain(x).removesuffix("s") not in _lists().common for x in words]
    is_listed = any(len(word) > 3 and _is_only_a_name(word) for word in words)
    return is_listed or (len(words) > 1 and all(are_odd))
