"""How far a release's noise, and what it did not measure, may have moved an answer.

A question is about events, such as "Age >= 65". Each is a sum of its column's contrasts and a rest
that no contrast holds. The release records the error in the correlation of every two such parts,
and an error s in that of a target and a condition with the share q moves the probability p by
s * sqrt(p (1 - p) (1 - q) / q). So errors are kept as variances over p (1 - p).
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from ihh_er.base.arrays import Array
from ihh_er.families.slicer import Scope
from ihh_er.families.table import ProbabilityTable
from ihh_er.inference.questions.estimate import Estimate
from ihh_er.inference.questions.spread import SEED, Spread, of_parameters, of_rows
from ihh_er.network.network import Network
from ihh_er.network.provenance import Accuracy, Privacy

_SEVERAL_BINS = 1.5  # a range of a number is a sum of two or so noisy bins, so it is noisier
_LEAST_LEFT = 0.05  # of a number's rows, after noise has taken some from each end
_FURTHEST = 3  # sds, past which a tilt grows no more, or it would fill states that are empty
# Files before version 4 record no error for the labels that were measured as one group. As then,
# we count that as four rows of information about each.
_AS_ROWS = 4
_TINY = 1e-9  # a share that stands in for 0
# An assumption, since no query sees three columns at once: the sd of a group's log odds, when
# groups are set side by side within a subgroup. An effect may then be 3 times as large or as small.
_INTERACTION = 0.4
_STEP_SDS = 1.96  # the worst case of a step is at the end of a 95% interval
_LEAST_SEEN = 0.125  # of a step; a fainter trace of one is left to the error of the rest

_PAIRS_ONLY = (
    "This release measured columns two at a time. The answer assumes that the effect of one "
    "column does not depend on another."
)


class _Events(NamedTuple):
    """E events of one column.

    Attributes:
        shares: Shape (E,). Of the rows or, for a target, of those that record it.
        parts: Shape (E, contrasts + 1). The share of each one's variance that is in each part.
        seen: Shape (E,). The share of a step at the event's edges that the release would show.
        unmeasured: Shape (E,). The variance of a link that neither `parts` nor the release has.
    """

    shares: Array
    parts: Array
    seen: Array
    unmeasured: Array


_Crossed = dict[str, _Events]  # by column


def spread_of(estimate: Estimate, privacy: Privacy, accuracy: Accuracy) -> tuple[Spread, list[str]]:
    """The sampling error, with that of the links, the histograms and any step on top."""
    question, share = estimate.question, np.maximum(estimate.share_of_rows(), _TINY)
    targets = _crossed(estimate, accuracy, question.targets, question.targets)
    conditions = _crossed(estimate, accuracy, question.by, question.conditions)
    variance = _link_variance(estimate, accuracy, targets, conditions, share)
    steps = _hidden_steps(estimate, targets, conditions)
    if question.view.labels:
        variance = variance + _margin_variance(estimate, accuracy, targets)
    rows = share * accuracy.rows / privacy.rows_as_one
    sampling = of_rows(estimate, rows) if privacy.is_learned else of_parameters(estimate)

    def draw() -> Array:
        rng, draws = np.random.default_rng(SEED + 1), sampling.draw()
        reach = np.maximum(rng.standard_normal(draws.shape[-1]), 0) / _STEP_SDS
        stepped = (draws + steps[..., None] * reach).clip(0, 1)
        if not question.view.labels:
            stepped = _tilted(stepped, np.sqrt(variance), rng)
            stepped *= draws.clip(0, 1).sum(1, keepdims=True) / stepped.sum(1, keepdims=True)
            draws = stepped + (draws - draws.clip(0, 1))  # a noisy table's draws may be negative
            return _with_stray_ends(draws, _end_sds(estimate, accuracy, share), rng)
        angles = np.arcsin(np.sqrt(stepped))  # which have a quarter of such a variance
        angles += np.sqrt(variance)[..., None] / 2 * rng.standard_normal(draws.shape)
        return np.sin(angles.clip(0, np.pi / 2)) ** 2

    columns = len(question.conditions) + len(question.targets)
    return Spread(draw), [_PAIRS_ONLY] if privacy.is_learned and columns > 2 else []


def _crossed(estimate: Estimate, accuracy: Accuracy, axes: Scope, names: Scope) -> _Crossed:
    """Each column's event in every combination of those of `axes`. Adjusting is no event."""
    named = [name for name in names if name not in estimate.question.adjust]
    events = {name: _events(estimate, accuracy, name) for name in named}
    sizes = [len(events[name].shares) for name in axes]
    combinations = np.indices(sizes).reshape(len(axes), math.prod(sizes))
    at = dict(zip(axes, combinations, strict=True))
    return {name: _Events(*(part[at.get(name, [0])] for part in events[name])) for name in named}


def _events(estimate: Estimate, accuracy: Accuracy, name: str) -> _Events:
    column, question = estimate.net.columns[name], estimate.question
    weights, in_event = _state_shares(estimate.net, name), _in_events(estimate, name)
    if name in question.targets:
        weights = weights * (np.arange(column.states) < column.recorded_states)
    total = max(weights.sum(), _TINY)
    shares = in_event @ weights / total
    between_states = np.maximum(in_event**2 @ weights / total - shares**2, _TINY)
    is_mean = name in question.targets and not question.view.labels
    variance = between_states if is_mean else np.maximum(shares * (1 - shares), _TINY)
    contrasts = accuracy.contrasts.get(name, np.zeros((column.states, 0)))
    covariances = in_event @ (weights[:, None] * contrasts) - np.outer(shares, weights @ contrasts)
    parts = covariances**2 / (total * variance[:, None])
    rest = np.maximum(1 - parts.sum(1), 0)
    resolved = 1 - rest if name in accuracy.contrasts else between_states / variance
    # The square allows as much again for a regression's prior, or for an error in a state's shape.
    seen = resolved.clip(0, 1) ** 2 if column.ranges and not is_mean else np.ones(len(rest))
    has_links = np.isin(np.arange(column.states), accuracy.resolved.get(name, range(column.states)))
    is_unmeasured = (abs(in_event) @ has_links == 0) & (not accuracy.contrasts)
    return _Events(shares, np.column_stack([parts, rest]) / total, seen, is_unmeasured / _AS_ROWS)


def _state_shares(net: Network, name: str) -> Array:
    """Of all rows. A release holds only tables and regressions."""
    family = net.families[name]
    if isinstance(family, ProbabilityTable):
        counts = family.counts.reshape(-1, net.columns[name].states).sum(0)
    else:
        counts = family.features(net.nodes[name])[name].counts
    return (counts + _TINY) / (counts + _TINY).sum()


def _in_events(estimate: Estimate, name: str) -> sparse.csr_array:
    """Shape (events, states): the share of each state in each. For a mean, the states' values."""
    column, question = estimate.net.columns[name], estimate.question
    states = sparse.eye_array(column.states, format="csr")
    if view := question.views.get(name):
        if view.ranges:
            values = view.ranges.means[None] - view.ranges.means[0]
            return sparse.csr_array(values) @ states[view.states]
        cells = states[view.states]
        if view.matrix is not None:
            cells = sparse.csr_array(view.matrix.T) @ cells
        return cells if name in question.targets else cells[: len(view.labels)]
    return sparse.csr_array(question.evidence.allowed_in(estimate.net, name)[None])


def _link_variance(
    estimate: Estimate, accuracy: Accuracy, targets: _Crossed, conditions: _Crossed, share: Array
) -> Array:
    """Shape (groups, cells), or (groups, 1) for a mean."""
    variance = np.zeros((len(share), len(next(iter(targets.values())).shares)))
    if accuracy.correlation_sd is None:
        return variance
    for (a, condition), (b, target) in itertools.product(conditions.items(), targets.items()):
        odds_against = (1 - condition.shares) / np.maximum(condition.shares, _TINY)
        errors = condition.parts @ accuracy.errors(a, b) @ target.parts.T
        variance += odds_against[:, None] * errors
        variance += condition.unmeasured[:, None] + target.unmeasured
    for (a, first), (b, second) in itertools.combinations(targets.items(), 2):
        variance += (first.parts @ accuracy.errors(a, b) * second.parts).sum(1) / share[:, None]
    if estimate.question.by and len(conditions) > 1:
        p = np.nan_to_num(estimate.cells) if estimate.question.view.labels else 0.5
        variance += _INTERACTION**2 * p * (1 - p)
    return variance


def _count_sd(estimate: Estimate, accuracy: Accuracy, name: str) -> float:
    """Of the noise on the share of an event, among the rows that record this column."""
    column = estimate.net.columns[name]
    recorded = accuracy.rows * _state_shares(estimate.net, name)[: column.recorded_states].sum()
    sd = accuracy.count_sd.get(name, 0) * (_SEVERAL_BINS if column.ranges else 1)
    return sd / max(recorded, 1)


def _margin_variance(estimate: Estimate, accuracy: Accuracy, targets: _Crossed) -> Array:
    """An error in a target's histogram moves every group alike."""
    variances = []
    for name, target in targets.items():
        sd = _count_sd(estimate, accuracy, name)
        of_one_row = np.clip(target.shares * (1 - target.shares), min(sd, 0.25) + _TINY, 1)
        variances.append(sd**2 / of_one_row)
    return np.sum(variances, 0)


def _hidden_steps(estimate: Estimate, targets: _Crossed, conditions: _Crossed) -> Array:
    """Shape (groups, cells): how much further each cell would be from its share of all rows.

    A number's link may be a step at the very edge of the event. If the release shows the share s
    of such a step, the true effect is the answer's over s.
    """
    question, cells = estimate.question, np.nan_to_num(estimate.cells)
    if not conditions or len(targets) > 1:
        return np.zeros_like(cells)
    ((name, target),) = targets.items()
    overall = question.view.cells(_state_shares(estimate.net, name), 0)
    of_conditions = np.prod(np.broadcast_arrays(*(x.seen for x in conditions.values())), 0)
    seen = of_conditions[:, None] * target.seen
    return (cells - overall / max(overall.sum(), _TINY)) * (1 / seen.clip(_LEAST_SEEN) - 1)


def _end_sds(estimate: Estimate, accuracy: Accuracy, share: Array) -> Array:
    """Shape (2, groups): of the share of a number's rows that noise adds at each end.

    Rows that noise hides lie further out than the end state's mean, so they count for more.
    """
    name = estimate.question.targets[0]
    sd = _count_sd(estimate, accuracy, name) / np.sqrt(share)
    return np.outer(accuracy.leverage.get(name, (1, 1)), sd)


def _tilted(draws: Array, sd: Array, rng: np.random.Generator) -> Array:
    """A number's states, tilted so that their rank moves by about `sd` of its own sd."""
    ranks = np.arange(draws.shape[1])[:, None]
    shares = draws / np.maximum(draws.sum(1, keepdims=True), _TINY)
    offsets = ranks - (shares * ranks).sum(1, keepdims=True)
    offsets /= np.sqrt((shares * offsets**2).sum(1, keepdims=True) + 1)
    slopes = sd[..., None] * rng.standard_normal((len(draws), 1, draws.shape[-1]))
    return softmax(np.log(shares + _TINY**2) + slopes * offsets.clip(-_FURTHEST, _FURTHEST), 1)


def _with_stray_ends(draws: Array, sds: Array, rng: np.random.Generator) -> Array:
    """A number gains or loses rows at each end, which moves every quantile and both tails."""
    low, high = sds[..., None, None] * rng.standard_normal((2, len(draws), 1, draws.shape[-1]))
    below = (draws[:, :-1].cumsum(1) + low) / np.maximum(1 + low + high, _LEAST_LEFT)
    return np.diff(np.maximum.accumulate(below.clip(0, 1), 1), axis=1, prepend=0, append=1)
