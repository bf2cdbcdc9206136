"""From a program's record of the real rows to a conditional for each of its parts."""

import functools
import threading
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd
from msgspec.structs import replace

from ihh_er.base.arrays import Array, subsample, without_twins
from ihh_er.base.threads import for_each_column
from ihh_er.export.gate import Gate
from ihh_er.export.learning.corrections import TrainingRows, candidates_of, tilts_of, with_trend
from ihh_er.export.learning.density import tick_of
from ihh_er.export.learning.origins import CLEAR, by_distance
from ihh_er.export.learning.scales import KnownScales, parent_scales, scale_of
from ihh_er.export.learning.search import ParentSearch, gated, on_all_rows, quick_fit, regression_of
from ihh_er.export.plates.conditional import Conditional
from ihh_er.export.plates.predictors import Predictors
from ihh_er.export.plates.program import Program, RecordedRun
from ihh_er.export.plates.scale import Scale
from ihh_er.export.plates.trace import Observation, allows
from ihh_er.export.rules.names import split
from ihh_er.export.rules.terms import names_in
from ihh_er.regression.fit import Fit

MayFollow = Callable[[str, str], bool]

_FEWEST_ROWS = 20  # for a part to have parents
_TRIAL_ROWS = 3_000  # of the quick fits that choose between two forms
# Parents and terms are chosen on so many rows. More of the same few people would say little more.
_SEARCH_ROWS, _SEARCH_ROWS_EACH = 20_000, 20
_ROWS_OF_RARE = 30  # that the search sees of a label, which show a share to within a fifth
_TREND_ROWS = 40_000  # a weak effect of 0.02 sds is four standard errors in so many
_TREND_CELLS = 1 << 25  # rows times states, which bounds the memory of thousands of labels
_EXAMPLES = 16  # values from each state, which the rows take in turn to see what a rule allows
_SEARCHES_HELD = 4


def estimated(
    program: Program,
    record: RecordedRun,
    trended: Collection[str],
    may_follow: MayFollow,
    gate: Gate,
    known: KnownScales,
) -> Program:
    """Fits a conditional to each part of the program, and returns the program with them.

    A part that too few people have gets none. A row that meets it answers no, or is drawn again.

    Args:
        trended: The variables whose weak effects are kept.
        may_follow: Whether the part with a key may have a variable as a parent.
        known: The scales of variables in these same rows. It gets those that it lacks.
    """
    estimator = _Estimator(program, record, trended, may_follow, gate, known)
    parts = {part.site.key: part for part in record.parts if gate.take(part.rows).passes()}
    fitted = for_each_column(
        "Learning", lambda key: estimator.conditional(parts[key]), [*parts][::-1], len(gate.people)
    )
    regressed = {name for x in fitted.values() if x.regression for name in x.regression.parents}
    used = regressed.union(*(x.trend.parents for x in fitted.values() if x.trend))
    scales = {name: x for name, x in estimator.scales.items() if name in used}
    used.update(*(names_in(x) for step in program.steps for x in step.expressions))
    return replace(
        program,
        history=program.history and program.history.keeping(used, record.labels),
        conditionals={key: fitted[key] for key in parts},
        scales={name: scale.to_keep(name in regressed) for name, scale in scales.items()},
    )


class _Estimator:
    def __init__(
        self,
        program: Program,
        record: RecordedRun,
        trended: Collection[str],
        may_follow: MayFollow,
        gate: Gate,
        known: KnownScales,
    ) -> None:
        self._values, self._names, self._trended = record.values, list(record.values), trended
        self._gate, self._rules = gate, [rule for step in program.steps for rule in step.all_rules]
        needed = self._names[: record.parts[-1].known] if record.parts else []
        keys = [part.site.key for part in record.parts]
        candidates = {x: record.values[x] for x in needed if any(may_follow(k, x) for k in keys)}
        self._may_follow = may_follow
        scales = parent_scales(without_twins(candidates), gate, record.labels, known)
        # A label that only renames an earlier one, as a title does its code, would add nothing.
        labels = {
            x: pd.factorize(candidates[x], use_na_sentinel=False)[0]
            for x in scales
            if len(record.labels.get(x, ())) > 2
        }
        renamed = labels.keys() - without_twins(labels).keys()
        self.scales = {name: x for name, x in scales.items() if name not in renamed}
        self._known = Predictors(record.values, self.scales, len(gate.people))
        # Parts with the same rows share a search, among all that the last of them knows.
        self._most_known = {hash(part.rows.tobytes()): part.known for part in record.parts}
        # A cache of a method would be a cycle, which holds the rows until Python next collects.
        search = functools.partial(_new_search, self._known, gate, self._names)
        self._searches = functools.lru_cache(_SEARCHES_HELD)(search)
        self._lock = threading.Lock()

    def _search(self, part: Observation) -> tuple[ParentSearch, Array]:
        """Returns a search on a subsample of the part's rows, and their positions among those."""
        searched = self._searched(part.rows)
        known = self._most_known.get(hash(part.rows.tobytes()), part.known)
        with self._lock:
            return self._searches(part.rows[searched].tobytes(), known), searched

    def _searched(self, rows: Array) -> Array:
        """Picks positions among the rows at random, but with enough of each rare label."""
        most = min(max(_SEARCH_ROWS_EACH * self._gate.size, _TRIAL_ROWS), _SEARCH_ROWS)
        if len(rows) <= most:
            return np.arange(len(rows))
        chances = np.clip(_ROWS_OF_RARE / self._rarest[rows], most / len(rows), 1)
        places = np.random.default_rng(0).random(len(rows)) / chances
        return np.sort(np.argpartition(places, most)[:most])

    @functools.cached_property
    def _rarest(self) -> Array:
        """Counts, for each row, the rows that have the rarest of its fields' labels."""
        fields = (x for x in self.scales if x in self._trended and self.scales[x].is_label)
        counts = (np.bincount(states)[states] for states in map(self._known.states, fields))
        return functools.reduce(np.minimum, counts, np.full(self._known.size, np.inf))

    def conditional(self, part: Observation) -> Conditional:
        is_change = part.site.origin is not None
        if part.site.is_origin_optional and _saving(part) < CLEAR:
            is_change = self._held_out(part, True) > self._held_out(part, False)
        conditional = self._fitted(part, is_change, is_trial=False)
        if _has_spread(conditional.scale):
            # What its own rows have more of than the scale expects, in each state.
            states = conditional.scale.states(_drawn(part, is_change))
            counts = conditional.scale.counts
            expected = counts * len(states) / counts.sum()
            excess = np.bincount(states, minlength=len(counts)) - expected
            part = part.at(subsample(len(part.rows), min(_TREND_ROWS, _TREND_CELLS // len(counts))))
            conditional = self._with_trend(conditional, part, excess * len(part.rows) / len(states))
            conditional = self._with_tilts(conditional, part)
        return replace(conditional, scale=conditional.scale.to_keep(bool(conditional.regression)))

    def _fitted(self, part: Observation, is_change: bool, is_trial: bool) -> Conditional:
        drawn, gate = _drawn(part, is_change), self._gate.take(part.rows)
        scale = scale_of(
            drawn, gate, part.site.labels, part.site.step, (part.site.low, part.site.high)
        )
        low, high = (-np.inf, np.inf) if is_change else (part.site.low, part.site.high)
        if scale and not (low <= scale.ranges.high[-1] and scale.ranges.low[0] <= high):
            scale = scale_of(np.full(len(drawn), scale.ranges.low[0]).clip(low, high), gate)
        assert scale, "only a part that passes the gate is fitted"
        if not _has_spread(scale):
            return Conditional(scale, is_change)
        search, searched = self._search(part)
        candidates = [x for x in self._names[: part.known] if self._may_follow(part.site.key, x)]
        task = search.task(scale, drawn[searched])
        if is_trial:
            start = Fit.start(task)
            fit = quick_fit(start, search.few(start, candidates))
        else:
            fit = search.best(task, candidates)
        if fit.parents and len(searched) < len(drawn):
            fit = on_all_rows(fit, self._known.take(part.rows), scale.states(drawn))
        fit = gated(fit, gate) if fit.parents and not is_trial else fit
        return Conditional(scale, is_change, regression_of(fit))

    def _with_trend(
        self, conditional: Conditional, part: Observation, excess: Array
    ) -> Conditional:
        names = self._names[: part.known] if part.site.name in self._trended else []
        usable = (name for name in names if name in self._trended and name in self.scales)
        parents = {
            x: split(x)[0] == part.site.name for x in usable if self._may_follow(part.site.key, x)
        }
        allowed = self._allowed(conditional, part)
        if not parents and allowed is None and not conditional.regression:
            return conditional
        states = conditional.scale.states(_drawn(part, conditional.is_change))
        rows = TrainingRows(self._known.take(part.rows), states, self._gate.take(part.rows))
        return with_trend(conditional, rows, parents, allowed, excess)

    def _allowed(self, conditional: Conditional, part: Observation) -> Array | None:
        """Marks the states that the rules allow, as (rows, states). None if no rule applies."""
        site, known = part.site, {*self._names[: part.known], part.site.name}
        rules = [x for x in self._rules if site.name in names_in(x) and names_in(x) <= known]
        if not rules and site.taken is None:
            return None
        scale, drawn = conditional.scale, conditional.scale.ranges.low
        if not scale.is_discrete:
            every = np.arange(scale.ranges.size)[None].repeat(_EXAMPLES, 0)
            drawn = scale.values(every, np.random.default_rng(0))[part.rows % _EXAMPLES]
        candidates = site.values(drawn, conditional.is_change)
        return allows(site, rules, self._values, part.rows, candidates)

    def _with_tilts(self, conditional: Conditional, part: Observation) -> Conditional:
        if not (part.site.cycles or (conditional.is_change and part.site.is_origin_optional)):
            return conditional
        candidates = candidates_of(conditional, part.site, self._known.take(part.rows))
        tilts = tilts_of(part.site, part.values, candidates, self._gate.take(part.rows))
        return replace(conditional, tilts=tilts)

    def _held_out(self, part: Observation, is_change: bool) -> float:
        """Returns the log-likelihood of a third of the people, under a quick fit to the rest."""
        part = part.at(subsample(len(part.rows), _TRIAL_ROWS))
        is_held = np.unique(self._gate.people[part.rows], return_inverse=True)[1] % 3 == 2
        if not is_held.any() or not self._gate.take(part.rows[~is_held]).passes():
            return float(is_change)
        seen, held = part.at(~is_held), part.at(is_held)
        conditional = self._with_tilts(self._fitted(seen, is_change, is_trial=True), seen)
        scale, known = conditional.scale, self._known.take(held.rows)
        drawn = _drawn(held, is_change)
        masses = conditional.masses(known)
        of_state = masses[np.arange(len(drawn)), scale.states(drawn)] / masses.sum(1)
        # Of one tick of the value itself, since a change may lie on a finer grid.
        tick = tick_of(part.values, self._gate.take(part.rows), part.site.step)
        density = of_state * np.minimum(np.exp(scale.ranges.log_density(drawn)) * tick, 1)
        # A tilt picks one of a few candidates, so a value that is drawn was among them.
        others = candidates_of(conditional, held.site, known)[:, 1:]
        weights = conditional.weights(np.column_stack([held.values, others]))
        density *= weights[:, 0] / weights.mean(1)
        # No row counts as less likely than one that is unlike all of the others would be.
        return float(np.log(density + np.median(density) / len(part.rows)).sum())


def _new_search(
    known: Predictors, gate: Gate, names: list[str], rows: bytes, most: int
) -> ParentSearch:
    """Returns a search in these rows, among so many of the first names."""
    used = np.frombuffer(rows, np.intp)
    known = known.take(used)
    states = {name: known.states(name) for name in names[:most] if name in known.scales}
    return ParentSearch(known, gate.take(used), without_twins(states))


def _drawn(part: Observation, is_change: bool) -> Array:
    """Returns the real values of what the part's conditional gives: itself, or its change."""
    return part.site.change(part.values) if is_change else part.values


def _saving(part: Observation) -> float:
    """Estimates the nats that a row saves if the part is drawn as a change."""
    return by_distance(part.values, part.values - _drawn(part, True), part.site.step)


def _has_spread(scale: Scale) -> bool:
    return len(scale.counts) > 1 and bool(scale.counts.sum() >= _FEWEST_ROWS)
