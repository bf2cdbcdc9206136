"""The order in which a plate's fields are drawn, chosen by the likelihood of held-out people.

Any order gives a valid factorization, but a regression follows some conditionals better than
others: a score given its items, for one, better than each item given the score.
"""

from collections.abc import Collection, Sequence

import numpy as np
from scipy import linalg

from ihh_er.base.arrays import Array, Rows, spans_of, subsample, take
from ihh_er.export.gate import Gate
from ihh_er.export.learning.dependence import Dependence
from ihh_er.export.learning.scales import KnownScales, parent_scales
from ihh_er.export.learning.search import ParentSearch, quick_fit, regression_of
from ihh_er.export.learning.survey import Survey
from ihh_er.export.plates.conditional import Conditional
from ihh_er.export.plates.predictors import Predictors
from ihh_er.export.plates.scale import Scale
from ihh_er.regression.fit import Fit

_ROWS, _FEWEST_ROWS = 1_800, 150  # of the trial; with fewer, a third says too little
_MOST_FEATURES = 12  # of each field, in explaining the others


def order_of(survey: Survey, dependence: Dependence, known_scales: KnownScales) -> list[str]:
    """The file's, unless the one with the best explained last is better by a standard error."""
    in_file = _feasible(list(survey.fields), survey, dependence)
    rows = subsample(len(survey.gate.people), _ROWS)
    values, gate = {x: survey.values[x][rows] for x in survey.fields}, survey.gate.take(rows)
    is_held = np.unique(gate.people, return_inverse=True)[1] % 3 == 2
    if len(in_file) < 3 or len(rows) < _FEWEST_ROWS or not is_held.any():
        return in_file
    labels = {name: field.labels for name, field in survey.fields.items()}
    whole = {name: survey.values[name] for name in labels}
    scales = parent_scales(whole, survey.gate, labels, known_scales)
    if len(scales) < 3:
        return in_file
    known = Predictors(values, scales, len(rows))
    constant = [name for name in in_file if name not in scales]
    candidate = _feasible(constant + _best_explained_last(known), survey, dependence)
    trial = _Trial(known, values, gate, is_held)
    ours, theirs = (_conditionals(order, scales) for order in (candidate, in_file))
    gains = np.zeros(is_held.sum())
    for name in scales:
        if ours[name] != theirs[name] and name not in dependence.fixed:
            gains += trial.gains(name, ours[name], theirs[name])
    return candidate if gains.sum() > gains.std() * np.sqrt(len(gains)) else in_file


def _conditionals(order: Sequence[str], varying: Collection[str]) -> dict[str, list[str]]:
    """Maps each field that varies to those before it, sorted."""
    names = [name for name in order if name in varying]
    return {name: sorted(names[:i]) for i, name in enumerate(names)}


def _feasible(order: Sequence[str], survey: Survey, dependence: Dependence) -> list[str]:
    """What places a row in its sequence comes first, and times come in the order of time."""
    sequence, key = survey.real.plate.sequence, survey.history and survey.history.key
    times = sorted(survey.in_order_of_time(survey.of_kind("time")), key=lambda x: x != sequence)
    in_turn = iter(times)
    first = [name for name in survey.fields if name in (key, sequence, *times[:1])]
    return dependence.inputs_first([*first, *(next(in_turn) if x in times else x for x in order)])


def _best_explained_last(known: Predictors) -> list[str]:
    """By the share of each field's variance that an additive model of the others explains."""
    blocks = {name: _features(x)[known.states(name)] for name, x in known.scales.items()}
    design = np.hstack(list(blocks.values()))
    design -= design.mean(0)
    gram = design.T @ design + np.eye(design.shape[1])
    precision = linalg.inv(gram)
    spans = dict(zip(blocks, spans_of(x.shape[1] for x in blocks.values()), strict=True))

    def unexplained(name: str) -> float:
        span, of_value = spans[name], slice(1 if known.scales[name].regressed.smooth.size else None)
        left = np.linalg.inv(precision[span, span]).diagonal()
        return left[of_value].sum() / gram[span, span].diagonal()[of_value].sum()

    last_first = []
    while spans:
        last_first.append(min(spans, key=unexplained))
        span = spans.pop(last_first[-1])
        precision -= precision[:, span] @ np.linalg.solve(precision[span, span], precision[span])
    return last_first[::-1]


def _features(scale: Scale) -> Array:
    """Shape (states, any): a number's normal score and curves, or indicators of labels."""
    matrix = scale.regressed.matrix[:, :_MOST_FEATURES]
    is_blank = np.arange(len(matrix)) >= scale.ranges.size
    return np.column_stack([matrix, is_blank]) if scale.blanks else matrix


class _Trial:
    def __init__(self, known: Predictors, values: Rows, gate: Gate, is_held: Array) -> None:
        self._scales, self._held = known.scales, known.take(np.flatnonzero(is_held))
        self._seen = take(values, ~is_held)
        self._search = ParentSearch(
            known.take(np.flatnonzero(~is_held)), gate.take(~is_held), known.scales
        )

    def gains(self, name: str, ours: Sequence[str], theirs: Sequence[str]) -> Array | float:
        """Returns each held-out row's gain in nats from giving a field ours in place of theirs."""
        start = Fit.start(self._search.task(self._scales[name], self._seen[name]))
        first, second = (self._search.few(start, earlier) for earlier in (ours, theirs))
        if first == second:
            return 0.0
        return np.subtract(
            *(self._log_likelihoods(name, quick_fit(start, x)) for x in (first, second))
        )

    def _log_likelihoods(self, name: str, fit: Fit) -> Array:
        scale = self._scales[name]
        masses = Conditional(scale, regression=regression_of(fit)).masses(self._held)
        shares = masses[np.arange(len(masses)), self._held.states(name)] / masses.sum(1)
        # A state that only held-out rows have counts the same in every order.
        is_seen = np.isin(self._held.states(name), scale.states(self._seen[name]))
        return np.log(shares + 1 / _ROWS) * is_seen
