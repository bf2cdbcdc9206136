"""The columns that `learn` makes of a file's dates and times, when the spec makes none."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.text import matching_names
from ihh_er.guess import headings
from ihh_er.guess.kinds import Verdict
from ihh_er.guess.profile import MOST, Profile
from ihh_er.schema.spec import ColumnSpec, Spec
from ihh_er.tables.cells.times import MINUTES_PER_DAY

_AGES = 10, 120  # years; a date that is typically this long before another is a birth's

_Recipe = tuple[str, ColumnSpec]  # a column's name, and how it is made


def _weekday(start: str) -> _Recipe:
    return f"{start} weekday", ColumnSpec(weekday_of=start)


def _hour(start: str) -> _Recipe:
    return f"{start} hour", ColumnSpec(hour_of=start)


def _minutes(start: str, end: str) -> _Recipe:
    return f"minutes from {start} to {end}", ColumnSpec(minutes_between=(start, end))


def _days(start: str, end: str) -> _Recipe:
    return f"days from {start} to {end}", ColumnSpec(days_between=(start, end))


def _age(birth: str, end: str) -> _Recipe:
    return f"age from {birth} to {end}", ColumnSpec(years_between=(birth, end))


def time_columns(
    profiles: Mapping[str, Profile], kinds: Mapping[str, Verdict]
) -> dict[str, ColumnSpec]:
    """The columns to make of those in `kinds`.

    The anchor is the earliest event. It gives a weekday and an hour. Every other event gives the
    time between the two, a birth date the age at the anchor, and a time of day its hour.
    """
    recipes = [_hour(name) for name, kind in kinds.items() if kind == "time of day"]
    instants = {
        name: profiles[name].sampled(profiles[name].instants)
        for name, kind in kinds.items()
        if kind in ("date", "timestamp")
    }
    births = [name for name in instants if _is_a_birth(name, instants)]
    events = {name: instants[name] for name in instants if name not in births}
    if events:
        anchor = _anchor(events, kinds)
        recipes += [*_from_anchor(anchor, events, kinds), *(_age(b, anchor) for b in births)]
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
    yield _weekday(anchor)
    if kinds[anchor] == "timestamp":
        yield _hour(anchor)
    for name in (name for name in events if name != anchor):
        recipe, event, start = _minutes, events[name], events[anchor]
        if kinds[name] != kinds[anchor]:  # only one has a time of day, so compare the dates
            recipe, event, start = _days, event // MINUTES_PER_DAY, start // MINUTES_PER_DAY
        yield recipe(name, anchor) if _precedes(event, start) else recipe(anchor, name)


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
        recipes = dict(recipe(origin) for origin in origins for recipe in (_weekday, _hour))
        for ends in itertools.permutations(origins, 2):
            recipes.update(recipe(*ends) for recipe in (_minutes, _days, _age))
        if name in recipes:
            columns[name] = recipes[name]
    return dataclasses.replace(spec, columns=columns)
