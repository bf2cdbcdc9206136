"""The columns that `learn` makes of a file's dates and times, when the spec makes none."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.text import matching_names
from ihh_er.guess import headings
from ihh_er.guess.kinds import Verdict
from ihh_er.guess.profile import MOST, Profile
from ihh_er.schema.spec import ColumnSpec, Spec
from ihh_er.tables.cells.times import MINUTES_PER_DAY

_AGES = 10, 120  # years; a date that is typically this long before another is a birth's

# The name of each column, by the spec's key that makes it.
_NAMES = {
    "weekday_of": "{} weekday",
    "hour_of": "{} hour",
    "minutes_between": "minutes from {} to {}",
    "days_between": "days from {} to {}",
    "years_between": "age from {} to {}",
}

_Recipe = tuple[str, ColumnSpec]  # a column's name, and how it is made


def _recipe(key: str, *origins: str) -> _Recipe:
    keys: dict[str, Any] = {key: origins if len(origins) > 1 else origins[0]}
    return _NAMES[key].format(*origins), ColumnSpec(**keys)


def time_columns(
    profiles: Mapping[str, Profile], kinds: Mapping[str, Verdict]
) -> dict[str, ColumnSpec]:
    """The columns to make of those in `kinds`.

    The anchor is the earliest event. It gives a weekday and an hour. Every other event gives the
    time between the two, a birth date the age at the anchor, and a time of day its hour.
    """
    recipes = [_recipe("hour_of", name) for name, kind in kinds.items() if kind == "time of day"]
    instants = {
        name: profiles[name].sampled(profiles[name].instants)
        for name, kind in kinds.items()
        if kind in ("date", "timestamp")
    }
    births = [name for name in instants if _is_a_birth(name, instants)]
    events = {name: instants[name] for name in instants if name not in births}
    if events:
        anchor = _anchor(events, kinds)
        recipes += _from_anchor(anchor, events, kinds)
        recipes += [_recipe("years_between", birth, anchor) for birth in births]
    return dict(recipes)


def _is_a_birth(name: str, instants: Mapping[str, Array]) -> bool:
    """A birth that follows the other events is a delivery, and is one of them."""
    others = [instants[other] for other in instants if not headings.names_a_birth(other)]
    if headings.names_a_birth(name):
        return not any(_precedes(other, instants[name]) for other in others)
    years = (_typical_gap(instants[name], other) / (365 * MINUTES_PER_DAY) for other in others)
    return any(_AGES[0] < gap < _AGES[1] for gap in years)


def _anchor(events: Mapping[str, Array], kinds: Mapping[str, Verdict]) -> str:
    """Among the events that are seldom blank, and have a time of day if any does, the earliest."""
    rows = {name: np.isfinite(instants).sum() for name, instants in events.items()}

    def merit(name: str) -> tuple[bool, bool, int]:
        later_events = sum(_precedes(events[name], other) for other in events.values())
        return rows[name] >= MOST * max(rows.values()), kinds[name] == "timestamp", later_events

    return max(events, key=merit)


def _from_anchor(
    anchor: str, events: Mapping[str, Array], kinds: Mapping[str, Verdict]
) -> Iterator[_Recipe]:
    yield _recipe("weekday_of", anchor)
    if kinds[anchor] == "timestamp":
        yield _recipe("hour_of", anchor)
    for name in (name for name in events if name != anchor):
        key, event, start = "minutes_between", events[name], events[anchor]
        if kinds[name] != kinds[anchor]:  # only one has a time of day, so compare the dates
            key, event, start = "days_between", event // MINUTES_PER_DAY, start // MINUTES_PER_DAY
        yield _recipe(key, name, anchor) if _precedes(event, start) else _recipe(key, anchor, name)


def _precedes(first: Array, second: Array) -> bool:
    return bool((first < second).sum() > (first > second).sum())


def _typical_gap(first: Array, second: Array) -> float:
    gaps = (second - first)[np.isfinite(second - first)]
    return float(np.median(gaps)) if len(gaps) else 0.0


def with_named_time_columns(header: Sequence[str], names: Sequence[str], spec: Spec) -> Spec:
    """The spec with those of `names` that `learn` could have made, so `fit` takes its graph."""
    columns = dict(spec.columns)
    for name in names:
        if matching_names(name, [*header, *spec.columns]):
            continue
        origins = [heading for heading in header if heading and heading in name]
        for key, pattern in _NAMES.items():
            for ends in itertools.permutations(origins, pattern.count("{}")):
                if pattern.format(*ends) == name:
                    columns.update([_recipe(key, *ends)])
    return dataclasses.replace(spec, columns=columns)
