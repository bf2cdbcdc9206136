"""From one plate's real rows to its steps: their order, their parts, and the rules among them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY
from ihh_er.export.learning import bounds, origins, sources
from ihh_er.export.learning.density import ROUND_SECONDS, ROUND_STEPS
from ihh_er.export.learning.dependence import Dependence
from ihh_er.export.learning.ordering import order_of
from ihh_er.export.learning.scales import KnownScales
from ihh_er.export.learning.survey import LONG_LIST, MOST_COUNTED, RealRows, Survey
from ihh_er.export.plates.history import previous, when_last_alike
from ihh_er.export.plates.program import Program
from ihh_er.export.plates.steps import Source, Step, TimeStep
from ihh_er.export.rules.names import spoken
from ihh_er.export.rules.terms import Expression, are_equal, evaluate, names_in, term

S = TypeVar("S", bound=Step)

_ALIKE = "as in the last row like this"
_MOSTLY_HEAPS = 0.25  # of a number's rows. With fewer on rare values, its scale shows any rounding
_FEWEST_TO_REPEAT = 4  # values; with fewer, the previous value is a parent like any other


def planned(real: RealRows, declared: Sequence[Expression], scales: KnownScales) -> Program:
    """Returns a plate's steps, with the declared rules and those found among numbers and times."""
    survey = Survey(real)
    dependence = Dependence(survey)
    order = order_of(survey, dependence, scales)
    steps = tuple(_step(survey, dependence, name, order[:i]) for i, name in enumerate(order))
    history = survey.history
    if history:
        parts = (name for step in steps for name in step.carried)
        reused = {history.key, *(step.name for step in steps if step.reuses)}
        listed = tuple(name for name in history.listed if name in reused)
        history = replace(history, carried=(*history.carried, *parts), listed=listed)
    drawn = [step.name for step in steps if not _is_always_computed(survey, step)]
    found = (
        *bounds.rules_of_times(survey, order, drawn),
        *bounds.orders_of_numbers(survey, order, drawn),
    )
    return with_rules(Program(history, steps), [*declared, *found])


def with_rules(program: Program, rules: Iterable[Expression]) -> Program:
    """Adds each rule to the step of the program that gives the last of its variables."""
    steps = list(program.steps)
    for rule in rules:
        names = names_in(rule)
        given = (names & {x.name, x.part("blank"), *x.derived} for x in steps)
        last = max((i for i, shared in enumerate(given) if shared), default=0)
        if rule not in steps[last].rules:
            steps[last] = replace(steps[last], rules=(*steps[last].rules, rule))
    return replace(program, steps=tuple(steps))


def _step(survey: Survey, dependence: Dependence, name: str, earlier: list[str]) -> Step | TimeStep:
    step = survey.bare[name]
    blank_with = next((x for x in earlier if survey.have_same_blanks(x, name)), None)
    step = replace(step, blank_with=blank_with)
    if survey.size(name) < 2:
        return step
    if name in dependence.fixed:
        step = replace(step, sources=(dependence.fixed[name],))
    if _is_always_computed(survey, step):
        return step
    if isinstance(step, TimeStep):
        step = _as_a_time(survey, step, earlier)
    else:
        step = replace(step, units=dependence.units.get(name))
        step = _as_a_value(survey, step, earlier, name in dependence.near_a_formula)
    hints = step.hints | bounds.room(survey, step)
    offers = tuple(x for x in step.sources if _gives_enough(survey, name, x.expression))
    if earlier[-1:] == [survey.real.plate.sequence]:
        hints |= bounds.pace(survey)
    return replace(step, soft_bounds=bounds.soft_bounds(survey, name), hints=hints, sources=offers)


def _gives_enough(survey: Survey, name: str, expression: Expression) -> bool:
    """Tells whether the rows in which the field equals the expression pass the gate."""
    return survey.gate.passes(are_equal(survey.values[name], evaluate(expression, survey.values)))


def _is_always_computed(survey: Survey, step: Step) -> bool:
    return bool(np.isnan(_not_computed(survey, step)).all())


def _not_computed(survey: Survey, step: Step) -> Array:
    """Returns the field's values, with NaN in the rows where an exact source gives them."""
    values = survey.values[step.name]
    for source in (source for source in step.sources if source.is_exact):
        values = np.where(np.isnan(evaluate(source.expression, survey.values)), values, np.nan)
    return values


def _with_copy(survey: Survey, step: S, offers: Mapping[str, Expression]) -> S:
    """Makes the first offer that the field always equals its source, unless it is computed."""
    copy = not step.is_computed and sources.always_equal(survey, survey.values[step.name], offers)
    return replace(step, sources=(copy,)) if copy else step


def _as_a_value(survey: Survey, step: Step, earlier: list[str], has_formula: bool) -> Step:
    copies = dict(sources.copies(survey, step, earlier))
    step = _with_copy(survey, step, copies)
    name, history, values = step.name, survey.history, _not_computed(survey, step)
    hints, offers = dict(sources.typical(survey, step, earlier)), dict[str, Expression]()
    hints |= [*sources.ranges(survey, step, earlier), *sources.chances_left(survey, step)]
    hints |= sources.chapters(survey, step)
    if key := history.key if history and history.key in earlier else None:
        offers[_ALIKE] = when_last_alike(name)
    is_reused = bool(history and name in history.listed and survey.size(name) > MOST_COUNTED)
    if is_reused and key and sources.goes_by_key(survey, values, key):
        step = replace(step, sources=step.sources or sources.as_listed(survey, values, key))
        is_reused = False
    if history and not (offers and step.units):
        offers["as before"] = survey.latest(name)
    if step.wrap:
        offers |= {other: other for other in survey.alike_before(name, earlier)}
    later = survey.fields.keys() - {*earlier}
    if formula := has_formula and survey.formulas.best(values, step.step, later):
        offers["by a formula"] = hints[step.part("by a formula")] = formula.expression
    step = replace(step, hints=hints, origin=_origin(survey, step, offers))
    if survey.size(name) >= _FEWEST_TO_REPEAT - (_ALIKE in offers):
        offers = (copies if survey.size(name) > LONG_LIST else {}) | offers
        repeated = sources.often_equal(survey, values, offers, (step.step, -step.step), key)
        step = replace(step, sources=step.sources + repeated)
    if step.step and not (step.labels or step.units):
        units = ROUND_SECONDS if step.wrap else [step.step * times for times in ROUND_STEPS[1:]]
        spread = values if step.origin or step.wrap else _without_heaps(survey, values)
        step = replace(step, rounding=sources.rounding_of(spread, step.step, units))
    if history and is_reused:
        _, sequences, people = survey.real.context
        lists = zip(history.lists(name)[::-1], (people, sequences), strict=False)
        rates = {x: sources.rates_of_return(step, values, rows, survey.gate) for x, rows in lists}
        step = replace(step, reuses=dict(reversed(rates.items())))
    return step


def _without_heaps(survey: Survey, values: Array) -> Array:
    """Returns the values that are too rare for a scale to keep, unless they are in few rows."""
    recorded = values[~np.isnan(values)]
    rare = recorded[~np.isin(recorded, survey.gate.common(values))]
    return rare if len(rare) > _MOSTLY_HEAPS * len(recorded) else rare[:0]


def _origin(survey: Survey, step: Step, offers: dict[str, Expression]) -> Expression | None:
    """Returns what a number may be drawn as a change from. The fit decides whether it is."""
    if step.labels or survey.size(step.name) <= LONG_LIST:
        return None
    values = _not_computed(survey, step)
    candidates = {
        offer if isinstance(offer, str) else step.part(name): evaluate(offer, survey.values)
        for name, offer in offers.items()
    }
    if "as before" in offers:  # a value may go on from the parent's own rows, and from no others
        candidates[previous(step.name)] = survey.values[previous(step.name)]
    if step.wrap:
        candidates = {name: values - (values - x) % step.wrap for name, x in candidates.items()}
    return origins.origin_among(values, candidates, step.step, origins.by_distance)


def _as_a_time(survey: Survey, step: TimeStep, earlier: list[str]) -> TimeStep:
    names = [*survey.alike_before(step.name, earlier), *survey.earlier_times()]
    candidates = {name: survey.values[name] for name in names}
    if by_formula := _after_a_duration(survey, step, earlier):
        step = replace(step, sources=(by_formula,))
    offers: dict[str, Expression] = {spoken(x): term("floor", x, step.step) for x in names}
    step = _with_copy(survey, step, offers)
    values = _not_computed(survey, step)
    origin = origins.origin_among(values, candidates, step.step, origins.by_held_out_times)
    repeated = sources.often_equal(survey, values, offers, (step.step, -step.step))
    step = replace(step, origin=origin, sources=step.sources + repeated)
    if step.step >= DAY:
        return step
    step = replace(step, rounding=sources.rounding_of(values, step.step, ROUND_SECONDS))
    if not origin:
        return step
    start = evaluate(origin, survey.values)
    near = origins.nearness(values, start, step.step)
    dates = np.where(np.abs(values - start) < near, np.nan, values // DAY * DAY)
    offers = {
        f"that of {spoken(name)}": term("date", name)
        for name in names
        if name not in names_in(origin)
    }
    same_days = sources.often_equal(survey, dates, offers, (DAY, -DAY))
    return replace(step, near=near, same_days=same_days)


def _after_a_duration(survey: Survey, step: TimeStep, earlier: list[str]) -> Source | None:
    """Finds the source of a time that is always an earlier time plus an ancestor's number."""
    times = survey.alike_before(step.name, earlier)
    if not survey.of_kind("number", among=survey.real.above):
        return None
    for start in times:
        gaps = survey.values[step.name] - survey.values[start]
        formula = np.nanmax(gaps, initial=0) > 0 and survey.durations.best(gaps, step.step, set())
        if formula and formula.is_exact:
            return Source("by a formula", term("+", start, formula.expression), is_exact=True)
    return None
