"""The fields that a number or a time never passes, or seldom does."""

from collections.abc import Iterator, Sequence

import numpy as np

from ihh_er.export.learning.survey import LONG_LIST, Survey
from ihh_er.export.plates.history import previous
from ihh_er.export.plates.steps import Step
from ihh_er.export.rules import orders
from ihh_er.export.rules.closed_days import closed_days
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, typing_errors
from ihh_er.export.rules.names import part_of
from ihh_er.export.rules.terms import Expression, Term, names_in, term

_SELDOM = 0.25  # of the rows
_MOST_ENDS = 2


def _ends(survey: Survey, name: str) -> dict[str, float]:
    """Maps the ancestors' fields that a field is seldom above to the share of rows where it is."""
    if survey.fields[name].kind != "time" and name != survey.real.plate.sequence:
        return {}
    values, ends = survey.values[name], {}
    for other in survey.alike_before(name, ()):
        share = survey.share_above(name, other)
        by_chance = np.sum(np.roll(values, len(values) // 2) > survey.values[other])
        above = np.sum(values > survey.values[other])
        if share <= _SELDOM and by_chance - 2 * above >= ENOUGH_EXPECTED:
            ends[other] = share
    return dict(list(ends.items())[-_MOST_ENDS:])


def soft_bounds(survey: Survey, name: str) -> tuple[str, ...]:
    """Lists the ends that a field passes too often for a rule, as a late note does its visit."""
    rows = len(survey.values[name])
    return tuple(
        x for x, share in _ends(survey, name).items() if share * rows > typing_errors(rows)
    )


def room(survey: Survey, step: Step) -> dict[str, Expression]:
    """Returns hints for the field that orders a sequence: the time left for each row to come."""
    if not (step.origin and survey.history and step.name == survey.real.plate.sequence):
        return {}
    rows = term("+", survey.history.place[3], 1)
    ends: dict[str, Expression] = {name: name for name in _ends(survey, step.name)}
    if all(np.isnan(survey.values[name]).mean() > 1 / 2 for name in ends):  # as a death is
        ends["the end"] = step.high
    return {
        step.part(f"room before {name}"): term("/", term("-", end, step.origin), rows)
        for name, end in ends.items()
    }


def pace(survey: Survey) -> dict[str, Expression]:
    """Returns a hint for the fields after a sequence's time: the time left for each later row.

    The count of rows is drawn first. So what brings people back sooner must follow from this.
    """
    name, history = survey.real.plate.sequence, survey.history
    if not (name and history) or history.spans_parents or survey.fields[name].kind != "time":
        return {}
    left = term("-", survey.bare[name].high, name)
    return {part_of(name, "room after it"): term("/", left, history.place[3])}


def rules_of_times(
    survey: Survey, order: Sequence[str], drawn: Sequence[str]
) -> Iterator[Expression]:
    """Yields rules for declared orders of times, orders that hold, and days that never occur."""
    steps = {name: field.step for name, field in survey.all_fields.items()}
    before = {variable: steps[name] for variable, name in survey.earlier_times().items()}
    for i, name in enumerate(order):
        field = survey.fields[name]
        if field.after:
            yield term("<", *orders.comparable(name, field.after, steps))
        if field.kind == "time" and name in drawn:
            others = [*survey.alike_before(name, order[:i]), *before]
            yield from orders.orders_of_time(name, others, survey.values, steps | before)
            yield from closed_days(name, survey.values[name], survey.gate.people)


def orders_of_numbers(survey: Survey, order: Sequence[str], drawn: Sequence[str]) -> list[Term]:
    """Finds the numbers that a drawn number never passes, and the sums of two that it exceeds."""
    rules = list[Term]()
    for name in survey.of_kind("number", "clock", among=drawn):
        others = survey.alike_before(name, order[: order.index(name)])
        others += [previous(name)] if survey.history else []
        rules += orders.orders_of_number(name, others, survey.values)
    numbers, of_sums = survey.of_kind("number", among=survey.all_fields), list[Term]()
    for name in survey.of_kind("number", among=drawn):
        if survey.size(name) > LONG_LIST:
            others = [other for other in numbers if other != name]
            known = [rule for rule in rules if name in names_in(rule)]
            of_sums += orders.sums_within(name, others, survey.values, known)
    return rules + of_sums
