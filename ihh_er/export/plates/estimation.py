"""From a program's record of the real rows to a conditional for each of its parts."""

import functools
import threading
from collections.abc import Callable, Collection, Sequence

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.cases import Cases
from ihh_er.base.limits import MAX_PARENTS
from ihh_er.base.threads import for_each_column
from ihh_er.export.plates.conditional import NO_ERRORS, Conditional, Regression
from ihh_er.export.plates.corrections import rivals_of, tilts_of, trend_of
from ihh_er.export.plates.program import Program, Record
from ihh_er.export.plates.protection import within_limits
from ihh_er.export.plates.scale import Known, Scale
from ihh_er.export.plates.trace import Sighting
from ihh_er.export.rules.evidence import some_rows
from ihh_er.regression.fit import ENOUGH_ROWS, Effort, Fit, Task, balanced, optimized
from ihh_er.regression.score_test import Residuals, ScoreTest
from ihh_er.regression.screen import Screen
from ihh_er.regression.selection import Menu, next_parents, select_parents

_CHILD = "\0child"  # no heading can be this
_THRESHOLD = 1.0  # the log Bayes factor that a parent needs
_FEWEST_ROWS = 20  # for a part to have parents
_TRIAL_ROWS, _TRIAL_PARENTS = 3_000, 4  # of the quick fits that choose between two forms
_TREND_ROWS = 60_000  # a weak effect of 0.02 sds is five standard errors in so many
_ROUGHLY, _AT_LAST = Effort(rounds=2, tolerance=0.5), Effort(rounds=2, tolerance=0.3)


def estimated(
    program: Program,
    record: Record,
    safe: Rows,
    trended: Collection[str],
    people: Array,
    min_people: int,
) -> Program:
    """With its conditionals, and the scales of the variables that they use.

    Args:
        safe: The record's variables, within their limits.
        trended: The variables whose weak effects are kept.
    """
    estimator = _Estimator(record, safe, trended, people, min_people)
    parts = {part.site.key: part for part in sorted(record.parts, key=lambda x: -x.known)}
    conditionals = for_each_column(
        "Learning", lambda key: estimator.conditional(parts[key]), list(parts), len(people)
    )
    regressed = {
        name for x in conditionals.values() if x.regression for name in x.regression.parents
    }
    used = regressed.union(*(x.trend.parents for x in conditionals.values() if x.trend))
    scales = {
        name: x.to_keep(name in regressed) for name, x in estimator.scales.items() if name in used
    }
    in_order = {part.site.key: conditionals[part.site.key] for part in record.parts}
    return replace(program, conditionals=in_order, scales=scales)


class _Search:
    """What the parts that have the same rows share."""

    def __init__(self, known: Known) -> None:
        self.known = known
        states = {name: known.states(name) for name in known.scales}
        self.cases = Cases({name: x for name, x in states.items() if x.min() < x.max()})
        self.features = {name: known.scales[name].regressed for name in self.cases.rows}

    @functools.cached_property
    def test(self) -> ScoreTest:
        return ScoreTest(self.features, self.cases)

    @functools.cached_property
    def screen(self) -> Screen:
        return Screen(self.features, self.cases)

    def task(self, scale: Scale, values: Array) -> Task:
        cases = Cases(self.cases.rows | {_CHILD: scale.states(values)})
        return Task(_CHILD, self.features | {_CHILD: scale.regressed}, cases)

    def menu(self, candidates: Sequence[str]) -> Menu:
        return Menu((), [x for x in candidates if x in self.features], MAX_PARENTS, _THRESHOLD)


class _Estimator:
    def __init__(
        self, record: Record, safe: Rows, trended: Collection[str], people: Array, min_people: int
    ) -> None:
        self._names, self._trended = list(record.values), trended
        self._people, self._min_people = people, min_people
        needed = self._names[: record.parts[-1].known] if record.parts else []
        recorded = [name for name in needed if not np.isnan(safe[name]).all()]
        scales = {name: Scale.of(safe[name], record.labels.get(name, ())) for name in recorded}
        self.scales = {name: scale for name, scale in scales.items() if len(scale.counts) > 1}
        self._known = Known(safe, self.scales, len(people))
        self._lock, self._searches = threading.Lock(), functools.lru_cache(4)(self._new_search)

    def _new_search(self, rows: bytes) -> _Search:
        return _Search(self._known.take(np.frombuffer(rows, np.intp)))

    def _search(self, rows: Array) -> _Search:
        with self._lock:
            return self._searches(rows.tobytes())

    def conditional(self, part: Sighting) -> Conditional:
        is_change = part.site.origin is not None
        if part.site.is_origin_optional:
            is_change = self._held_out(part, True) > self._held_out(part, False)
        conditional = self._fitted(part, is_change, self._selected)
        if len(part.rows) >= _FEWEST_ROWS and conditional.scale.ranges.size > 1:
            conditional = self._with_tilts(self._with_trend(conditional, part), part)
        return replace(conditional, scale=conditional.scale.to_keep(bool(conditional.regression)))

    def _drawn(self, part: Sighting, is_change: bool) -> Array:
        """The real values of what its conditional gives."""
        if is_change:
            changes = part.site.change(part.values)
            return within_limits(changes, self._people[part.rows], self._min_people)
        return part.values.clip(part.site.low, part.site.high)

    def _fitted(
        self, part: Sighting, is_change: bool, fit: Callable[[_Search, Task, Menu], Fit]
    ) -> Conditional:
        drawn = self._drawn(part, is_change)
        scale = Scale.of(drawn, part.site.labels, part.site.step * is_change)
        if len(drawn) < _FEWEST_ROWS or scale.ranges.size == 1:
            return Conditional(scale, is_change)
        glimpse = some_rows(np.arange(len(drawn)), ENOUGH_ROWS)
        search = self._search(part.rows[glimpse])
        menu = search.menu(self._names[: part.known])
        if not menu.candidates:
            return Conditional(scale, is_change)
        result = fit(search, search.task(scale, drawn[glimpse]), menu)
        if not result.parents:
            return Conditional(scale, is_change)
        if len(glimpse) < len(drawn):
            rows = {name: self._known.states(name)[part.rows] for name in result.parents}
            result = optimized(
                result.with_cases(Cases(rows | {_CHILD: scale.states(drawn)})), _ROUGHLY
            )
        model = balanced(result).model(NO_ERRORS, result.exception_sd)
        return Conditional(scale, is_change, Regression.of(result.parents, model))

    def _selected(self, search: _Search, task: Task, menu: Menu) -> Fit:
        screen = search.screen.of(task.cases)
        return optimized(select_parents(task, (), menu, search.test, screen)[0], _AT_LAST)

    def _quick(self, search: _Search, task: Task, menu: Menu) -> Fit:
        fit = Fit.start(task)
        parents = next_parents(search.test, Residuals.of_fit(fit), (), menu, _TRIAL_PARENTS)
        return optimized(fit.with_parents(list(parents)), _ROUGHLY)

    def _with_trend(self, conditional: Conditional, part: Sighting) -> Conditional:
        names = self._names[: part.known]
        parents = tuple(x for x in names if x in self._trended and x in self.scales)
        if not parents or part.site.name not in self._trended:
            return conditional
        drawn = self._drawn(part, conditional.is_change)
        some = some_rows(np.arange(len(drawn)), _TREND_ROWS)
        known, states = self._known.take(part.rows[some]), conditional.scale.states(drawn[some])
        return replace(conditional, trend=trend_of(conditional, known, parents, states))

    def _with_tilts(self, conditional: Conditional, part: Sighting) -> Conditional:
        if not (part.site.cycle or (conditional.is_change and part.site.is_origin_optional)):
            return conditional
        part = _some(part, some_rows(np.arange(len(part.rows)), _TREND_ROWS))
        rivals = rivals_of(conditional, part.site, self._known.take(part.rows))
        return replace(conditional, tilts=tilts_of(part.site, self._drawn(part, False), rivals))

    def _held_out(self, part: Sighting, is_change: bool) -> float:
        """The log-likelihood of a third of the people, under a quick fit to the others."""
        part = _some(part, some_rows(np.arange(len(part.rows)), _TRIAL_ROWS))
        is_held = np.unique(self._people[part.rows], return_inverse=True)[1] % 3 == 2
        if not is_held.any():
            return float(is_change)
        seen, held = _some(part, ~is_held), _some(part, is_held)
        conditional = self._with_tilts(self._fitted(seen, is_change, self._quick), seen)
        scale, known = conditional.scale, self._known.take(held.rows)
        drawn = held.site.change(held.values) if is_change else held.values
        masses = conditional.masses(known)
        of_state = masses[np.arange(len(drawn)), scale.states(drawn)] / masses.sum(1)
        density = of_state * np.exp(scale.ranges.log_density(drawn))
        density *= scale.ranges.step if part.site.step else 1
        rivals = conditional.weights(rivals_of(conditional, held.site, known))
        density *= conditional.weights(held.values) / rivals.mean(1)
        # No row counts as less likely than one that is unlike all of the others would be.
        return float(np.log(density + np.median(density) / len(part.rows)).sum())


def _some(part: Sighting, which: Array) -> Sighting:
    return Sighting(part.site.at(which), part.rows[which], part.values[which], part.known)
