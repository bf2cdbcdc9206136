"""From a program's record of the real rows to a conditional for each of its parts."""

import functools
import threading
from collections.abc import Collection

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.threads import for_each_column
from ihh_er.export.learning.corrections import rivals_of, tilts_of, trend_of
from ihh_er.export.learning.protection import folded, within_limits
from ihh_er.export.learning.search import Search, on_all_rows, regression_of
from ihh_er.export.learning.survey import Real
from ihh_er.export.plates.conditional import Conditional
from ihh_er.export.plates.program import Program, Record
from ihh_er.export.plates.scale import Known, Scale
from ihh_er.export.plates.trace import Sighting, allows
from ihh_er.export.rules.evidence import subsample
from ihh_er.export.rules.terms import names_in

_FEWEST_ROWS, _FEWEST_UNUSUAL = 20, 5  # for a part to have parents
_TRIAL_ROWS = 3_000  # of the quick fits that choose between two forms
_SEARCH_ROWS = 20_000  # that parents and terms are chosen on
_TREND_ROWS = 40_000  # a weak effect of 0.02 sds is four standard errors in so many
_EXAMPLES = 16  # values from each state, which the rows take in turn to see what a rule allows
_SEARCHES_HELD = 4


def estimated(
    program: Program, record: Record, safe: Rows, trended: Collection[str], real: Real
) -> Program:
    """With its conditionals, and the scales of the variables that they use.

    Args:
        safe: The record's variables, within their limits.
        trended: The variables whose weak effects are kept.
    """
    estimator = _Estimator(program, record, safe, trended, real)
    parts = {part.site.key: part for part in record.parts}
    fitted = for_each_column(
        "Learning", lambda key: estimator.conditional(parts[key]), [*parts][::-1], len(real.people)
    )
    regressed = {name for x in fitted.values() if x.regression for name in x.regression.parents}
    used = regressed.union(*(x.trend.parents for x in fitted.values() if x.trend))
    scales = {name: x for name, x in estimator.scales.items() if name in used}
    return replace(
        program,
        conditionals={key: fitted[key] for key in parts},
        scales={name: scale.to_keep(name in regressed) for name, scale in scales.items()},
    )


class _Estimator:
    def __init__(
        self, program: Program, record: Record, safe: Rows, trended: Collection[str], real: Real
    ) -> None:
        self._values, self._names, self._trended = record.values, list(record.values), trended
        self._people, self._min_people = real.people, real.min_people
        self._rules = [rule for step in program.steps for rule in step.all_rules]
        needed = self._names[: record.parts[-1].known] if record.parts else []
        varying = [name for name in needed if _varies(safe[name])]
        self.scales = {x: Scale.of(safe[x], record.labels.get(x, ())).as_parent() for x in varying}
        self._known = Known(safe, self.scales, len(real.people))
        # Parts with the same rows share a search, among all that the last of them knows.
        self._most_known = {hash(part.rows.tobytes()): part.known for part in record.parts}
        self._searches = functools.lru_cache(_SEARCHES_HELD)(self._new_search)
        self._lock = threading.Lock()

    def _new_search(self, rows: bytes, known: int) -> Search:
        return Search(self._known.take(np.frombuffer(rows, np.intp)), self._names[:known])

    def _search(self, part: Sighting) -> tuple[Search, Array]:
        """A search on some of the part's rows, and their positions among those."""
        searched = subsample(len(part.rows), _SEARCH_ROWS)
        known = self._most_known.get(hash(part.rows.tobytes()), part.known)
        with self._lock:
            return self._searches(part.rows[searched].tobytes(), known), searched

    def conditional(self, part: Sighting) -> Conditional:
        is_change = part.site.origin is not None
        if part.site.is_origin_optional:
            is_change = self._held_out(part, True) > self._held_out(part, False)
        conditional = self._fitted(part, is_change, is_trial=False)
        if _has_spread(conditional.scale):
            part = part.at(subsample(len(part.rows), _TREND_ROWS))
            conditional = self._with_tilts(self._with_trend(conditional, part), part)
        return replace(conditional, scale=conditional.scale.to_keep(bool(conditional.regression)))

    def _drawn(self, part: Sighting, is_change: bool) -> Array:
        """The real values of what its conditional gives."""
        if is_change:
            changes = part.site.change(part.values)
            return within_limits(changes, self._people[part.rows], self._min_people)
        return folded(part.values, part.site.low, part.site.high)

    def _fitted(self, part: Sighting, is_change: bool, is_trial: bool) -> Conditional:
        drawn = self._drawn(part, is_change)
        scale = Scale.of(drawn, part.site.labels, part.site.step)
        if not _has_spread(scale):
            return Conditional(scale, is_change)
        search, searched = self._search(part)
        fit = search.best(scale, drawn[searched], self._names[: part.known], is_trial)
        if fit.parents and len(searched) < len(drawn):
            fit = on_all_rows(fit, self._known.take(part.rows), scale.states(drawn))
        return Conditional(scale, is_change, regression_of(fit))

    def _with_trend(self, conditional: Conditional, part: Sighting) -> Conditional:
        names = self._names[: part.known] if part.site.name in self._trended else []
        parents = tuple(name for name in names if name in self._trended and name in self.scales)
        allowed = self._allowed(conditional, part)
        if not parents and allowed is None:
            return conditional
        states = conditional.scale.states(self._drawn(part, conditional.is_change))
        trend = trend_of(conditional, self._known.take(part.rows), parents, states, allowed)
        return replace(conditional, trend=trend)

    def _allowed(self, conditional: Conditional, part: Sighting) -> Array | None:
        """Shape (rows, states): whether a value from each state may be drawn. None if all may."""
        site, known = part.site, {*self._names[: part.known], part.site.name}
        rules = [x for x in self._rules if site.name in names_in(x) and names_in(x) <= known]
        if not rules and site.taken is None:
            return None
        every = np.arange(conditional.scale.ranges.size)[None].repeat(_EXAMPLES, 0)
        drawn = conditional.scale.values(every, np.random.default_rng(0))
        rivals = site.values(drawn[part.rows % len(drawn)], conditional.is_change)
        return allows(site, rules, self._values, part.rows, rivals)

    def _with_tilts(self, conditional: Conditional, part: Sighting) -> Conditional:
        if not (part.site.cycles or (conditional.is_change and part.site.is_origin_optional)):
            return conditional
        rivals = rivals_of(conditional, part.site, self._known.take(part.rows))
        return replace(conditional, tilts=tilts_of(part.site, self._drawn(part, False), rivals))

    def _held_out(self, part: Sighting, is_change: bool) -> float:
        """The log-likelihood of a third of the people, under a quick fit to the others."""
        part = part.at(subsample(len(part.rows), _TRIAL_ROWS))
        is_held = np.unique(self._people[part.rows], return_inverse=True)[1] % 3 == 2
        if not is_held.any():
            return float(is_change)
        seen, held = part.at(~is_held), part.at(is_held)
        conditional = self._with_tilts(self._fitted(seen, is_change, is_trial=True), seen)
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


def _varies(values: Array) -> bool:
    is_blank = np.isnan(values)
    return bool(not is_blank.all() and (is_blank.any() or np.ptp(values) > 0))


def _has_spread(scale: Scale) -> bool:
    """Whether enough rows are outside its commonest state. With fewer, parents would name them."""
    rows = scale.counts.sum()
    return bool(rows >= _FEWEST_ROWS and rows - scale.counts.max() >= _FEWEST_UNUSUAL)
