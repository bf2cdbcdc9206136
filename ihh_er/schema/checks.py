"""The types of a spec's values. A check returns its value frozen, or raises one of `FAULTS`.

msgspec checks a key against the type of its field. The others here are for what a type cannot say.
"""

import datetime
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ihh_er.graph.graph import Graph
from ihh_er.graph.notation import parse
from ihh_er.schema.column import Label

FAULTS = TypeError, msgspec.ValidationError, RecursionError

Positive = Annotated[float, Meta(gt=1e-100, lt=1e100)]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Count = Annotated[int, Meta(ge=0, le=1_000_000)]
PositiveCount = Annotated[int, Meta(ge=1, le=1_000_000)]


def typed(value: Any, kind: Any) -> Any:
    return msgspec.convert(_builtin(value), kind)


def _builtin(value: Any) -> Any:
    """In Python's own types, where it had NumPy's or pandas'. A set has no order, so is refused."""
    if type(value) is int and abs(value) > sys.float_info.max:  # msgspec 0.19 would crash on it
        raise TypeError
    if type(value) in (str, int, float, bool) and value == value:
        return value
    if getattr(value, "ndim", None) == 0:
        return _builtin(value.item())
    if isinstance(value, Mapping):
        return {_builtin(key): _builtin(entry) for key, entry in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | set):
        return list(map(_builtin, value))
    raise TypeError


def label_lists(value: Any) -> dict[str, tuple[Label, ...]]:
    """Each key is a label's text, since TOML and JSON have no other keys."""
    lists = typed(value, dict[Label, tuple[Label, ...]])
    return {str(label): others for label, others in lists.items()}


def encoding(value: Any) -> str:
    try:
        "".encode(value)
    except (LookupError, ValueError):
        raise TypeError from None
    return str(value)


def bins(value: Any) -> tuple[float, ...]:
    return tuple(map(_edge, typed(value, list)))


def _edge(value: Any) -> float:
    """JSON has no infinity, so a saved spec spells it out."""
    return float(value) if value in ("inf", "-inf") else typed(value, int | float)


def interval(value: Any) -> tuple[float, ...]:
    """Of numbers, or of times as seconds. As the upper end, a date stands for all of its day."""
    if isinstance(value, str | Mapping | set) or len(ends := list(value)) != 2:
        raise TypeError
    low, high = _end(ends[0], datetime.time.min), _end(ends[1], datetime.time(23, 59, 59))
    if low >= high:
        raise TypeError
    return low, high


def _end(value: Any, clock: datetime.time) -> float:
    if not re.match(r"\d{4}-\d\d-\d\d|\d\d:\d\d", text := str(value)):
        return _edge(value)
    text = f"1970-01-01T{text}" if text[2] == ":" else f"{text}T{clock}" if not text[10:] else text
    try:
        return datetime.datetime.fromisoformat(text).replace(tzinfo=datetime.UTC).timestamp()
    except ValueError:
        raise TypeError from None


def name_or_names(value: Any) -> str | tuple[str, ...]:
    names = typed(value, str | Annotated[tuple[str, ...], Meta(min_length=1)])
    return names[0] if len(names) == 1 else names


def edges(value: Any) -> tuple[tuple[str, str], ...]:
    """Edges from the graph notation, or from a list of such texts or of (parent, child) pairs."""
    pairs: list[tuple[str, str]] = []
    for item in [value] if isinstance(value, str | Graph) else value:
        if isinstance(item, str | Graph):
            parents = parse(str(item))
            stated = [(parent, child) for child in parents for parent in parents[child]]
        else:
            stated = [typed(item, tuple[str, str])]
        if not stated:
            raise TypeError
        pairs += stated
    return tuple(pairs)


def tiers(value: Any) -> tuple[tuple[str, ...], ...]:
    stated = typed(value, list[str | tuple[str, ...]])
    return tuple((tier,) if isinstance(tier, str) else tier for tier in stated)
