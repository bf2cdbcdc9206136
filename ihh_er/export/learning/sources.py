"""Where a field's value often comes from: an earlier row, another field, or a rounded number."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.export.learning.survey import LONG_LIST, Survey
from ihh_er.export.plates.steps import Source, Step
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, some_rows
from ihh_er.export.rules.terms import Expression, Lookup, are_equal, evaluate, names_in

_GLANCE = 5_000  # rows
_LEAST_ODDS_RATIO = 2.5  # a weaker pull toward one value is left to the regression
_LEAST_SHARE, _MOST_SOURCES = 0.02, 3
_LEAST_GAIN = 0.05  # nats a row, for a part that says whether a value is round


def often_equal(
    survey: Survey, values: Array, offers: Mapping[str, Expression], shifts: Sequence[float]
) -> tuple[Source, ...]:
    """The offers that the values equal far more often than by chance, each where the last do not.

    Chance is measured on the values of other rows, and on each of these `shifts` of their own,
    since two close numbers are equal about as often as they are one step apart.
    """
    rows = some_rows(np.flatnonzero(~np.isnan(values)), _GLANCE)
    values, is_open, sources = values[rows], np.ones(len(rows), bool), list[Source]()
    rivals = [np.roll(values, len(rows) // 2), *(values + shift for shift in shifts if shift)]
    for name, expression in offers.items():
        offered = evaluate(expression, {x: survey.values[x][rows] for x in names_in(expression)})
        asked = int(np.sum(is_open & ~np.isnan(offered)))
        equal, *by_chance = (
            int(np.sum(are_equal(x, offered) & is_open)) for x in (values, *rivals)
        )
        chance = max(by_chance)
        is_clear = equal - chance > max(ENOUGH_EXPECTED + 3 * chance**0.5, _LEAST_SHARE * len(rows))
        if is_clear and equal * (asked - chance) > _LEAST_ODDS_RATIO * chance * (asked - equal):
            sources.append(Source(name, expression))
            is_open &= ~are_equal(values, offered)
    return tuple(sources[:_MOST_SOURCES])


def copies(survey: Survey, step: Step, others: Sequence[str]) -> Iterator[tuple[str, Expression]]:
    """The fields that could have the same value. A label is the same by its text."""
    if survey.size(step.name) <= LONG_LIST:
        return
    code_of = {label: code for code, label in enumerate(step.labels)}
    for other in others:
        codes = np.array([code_of.get(x, np.nan) for x in survey.all_fields[other].labels], float)
        if not step.labels:
            yield other, other
        elif np.sum(~np.isnan(codes)) > 1:
            yield other, Lookup(other, np.arange(len(codes), dtype=float), codes)


def typical(survey: Survey, step: Step, earlier: Sequence[str]) -> Iterator[tuple[str, Expression]]:
    """What is usual for the row's day, or for its label in a long list, such as its clinician."""
    if survey.size(step.name) > LONG_LIST and step.labels:
        return
    for groups in survey.groups:
        (key,) = names_in(groups.key)
        is_long = getattr(groups.key, "operation", "date") == "date"
        is_known = key in earlier or key in survey.real.above
        lookup = (
            is_long and is_known and groups.typical(survey.values[step.name], bool(step.labels))
        )
        if lookup:
            yield step.part(f"typical for {key}"), lookup


def rounding_of(values: Array, step: float, units: Sequence[float]) -> float:
    """The unit that says most about the values, of those that they are often multiples of.

    No one value counts for more than a few rows, since a heap is not a habit of rounding.
    """
    distinct, counts = np.unique(np.round(values[~np.isnan(values)] / step), return_counts=True)
    counts = np.minimum(counts, max(np.sort(counts)[-LONG_LIST:].min(initial=len(values)), 1))

    def gain(unit: float) -> float:
        share = np.average(distinct % round(unit / step) == 0, weights=counts)
        by_chance = step / unit
        if share <= by_chance:
            return 0
        rest = (1 - share) * np.log((1 - share + 1e-12) / (1 - by_chance))
        return share * np.log(share / by_chance) + rest

    best = max((unit for unit in units if unit > step and len(counts)), key=gain, default=0.0)
    return best if best and gain(best) > max(_LEAST_GAIN, ENOUGH_EXPECTED / counts.sum()) else 0.0
