"""The types of a spec's values. A check returns its value frozen, or raises TypeError."""

import datetime
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ihh_er.graph.graph import Graph
from ihh_er.graph.notation import parse

Check = Callable[[Any], Any]


def of(*types: type) -> Check:
    def check(value: Any) -> Any:
        value = value.item() if hasattr(value, "item") else value  # NumPy's scalars
        if type(value) not in types or value != value:
            raise TypeError
        return value

    return check


def list_of(item: Check) -> Check:
    def check(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str | Mapping | set):
            raise TypeError
        return tuple(map(item, value))

    return check


def table_of(key: Check, item: Check) -> Check:
    def check(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise TypeError
        return {str(key(name)): item(entry) for name, entry in value.items()}

    return check


def such_that(base: Check, holds: Callable[[Any], bool]) -> Check:
    """The check `base`, with a further condition on the value that it returns."""

    def check(value: Any) -> Any:
        if not holds(value := base(value)):
            raise TypeError
        return value

    return check


def one_of(*choices: str) -> Check:
    return such_that(_anything, lambda value: value in choices)


def at_least(low: int) -> Check:
    return such_that(of(int), lambda value: low <= value <= 1_000_000)


def _anything(value: Any) -> Any:
    return value


def _float(value: Any) -> float:
    """A whole number that no float holds is refused, as infinity is."""
    return float(such_that(of(int, float), lambda x: abs(x) <= sys.float_info.max)(value))


text, label = of(str), of(str, int, float, bool)
labels, names = list_of(label), list_of(text)
two_names = such_that(names, lambda pair: len(pair) == 2)
positive = such_that(_float, lambda number: 1e-100 < number < 1e100)
label_lists = table_of(label, labels)
numbers_by_text = table_of(text, _float)


def encoding(value: Any) -> str:
    try:
        "".encode(text(value))
    except (LookupError, ValueError):
        raise TypeError from None
    return str(value)


def edge_of_bin(value: Any) -> float:
    """JSON has no infinity, so a saved spec spells it out."""
    return float(value) if value in ("inf", "-inf") else of(int, float)(value)


def interval(value: Any) -> tuple[float, ...]:
    """Of numbers, or of times as seconds. As the upper end, a date stands for all of its day."""
    ends = such_that(list_of(_anything), lambda ends: len(ends) == 2)(value)
    low, high = _end(ends[0], datetime.time.min), _end(ends[1], datetime.time(23, 59, 59))
    if low >= high:
        raise TypeError
    return low, high


def _end(value: Any, clock: datetime.time) -> float:
    if not re.match(r"\d{4}-\d\d-\d\d|\d\d:\d\d", text := str(value)):
        return edge_of_bin(value)
    text = f"1970-01-01T{text}" if text[2] == ":" else f"{text}T{clock}" if not text[10:] else text
    try:
        return datetime.datetime.fromisoformat(text).replace(tzinfo=datetime.UTC).timestamp()
    except ValueError:
        raise TypeError from None


def name_or_names(value: Any) -> str | tuple[str, ...]:
    several = names([value] if isinstance(value, str) else value)
    if not several:
        raise TypeError
    return several if len(several) > 1 else several[0]


def edges(value: Any) -> tuple[tuple[str, str], ...]:
    """Edges from the graph notation, or from a list of such texts or of (parent, child) pairs."""
    pairs: list[tuple[str, str]] = []
    for item in [value] if isinstance(value, str | Graph) else value:
        if isinstance(item, str | Graph):
            parents = parse(str(item))
            stated = [(parent, child) for child in parents for parent in parents[child]]
        else:
            stated = [names(item)]
        if not stated or any(len(edge) != 2 for edge in stated):
            raise TypeError
        pairs += stated
    return tuple(pairs)


def tiers(value: Any) -> tuple[tuple[str, ...], ...]:
    return tuple(list_of(lambda tier: names([tier] if isinstance(tier, str) else tier))(value))
