"""The types of a spec's values. A check returns its value frozen, or raises TypeError."""

import datetime
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from ihh_er.graph.graph import Graph
from ihh_er.graph.notation import parse
from ihh_er.schema.column import Label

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


def one_of(*choices: str) -> Check:
    def check(value: Any) -> Any:
        if value not in choices:
            raise TypeError
        return value

    return check


def at_least(low: int) -> Check:
    def check(value: Any) -> Any:
        if not low <= of(int)(value) <= 1_000_000:
            raise TypeError
        return value

    return check


text, label = of(str), of(str, int, float, bool)
labels, names = list_of(label), list_of(text)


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
    ends = list_of(lambda end: end)(value)
    if len(ends) != 2:
        raise TypeError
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


def two_names(value: Any) -> tuple[str, ...]:
    pair = names(value)
    if len(pair) != 2:
        raise TypeError
    return tuple(pair)


def positive(value: Any) -> float:
    if not 1e-100 < of(int, float)(value) < 1e100:
        raise TypeError
    return float(value)


def label_lists(value: Any) -> dict[Label, tuple[Label, ...]]:
    if not isinstance(value, Mapping):
        raise TypeError
    return {str(label(key)): labels(members) for key, members in value.items()}


def numbers_by_text(value: Any) -> dict[str, float]:
    if not isinstance(value, Mapping):
        raise TypeError
    if not all(math.isfinite(of(int, float)(number)) for number in value.values()):
        raise TypeError
    return {text(key): float(number) for key, number in value.items()}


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
