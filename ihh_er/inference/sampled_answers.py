"""The answer to a question by likelihood weighting, with its standard errors.

The error from the parameters is by the delta method. To first order, a change in them moves the
answer by Σ w (f - answer) Δ log p(row), over the weighted draws.
"""

import math
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import betaincinv, ndtri

from ihh_er.base.arrays import Array, Rows, flat_index, length
from ihh_er.base.errors import InputError
from ihh_er.base.limits import MAX_SAMPLED_ANSWER_ROWS
from ihh_er.base.progress import progress
from ihh_er.families.protocol import Discrete, Rng
from ihh_er.families.slicer import Scope
from ihh_er.inference import likelihood_weighting as weighting
from ihh_er.inference.evidence import Evidence
from ihh_er.inference.likelihood_weighting import Particles, effective_size
from ihh_er.inference.parameters import posteriors
from ihh_er.inference.problem import Problem
from ihh_er.network.network import Network

_WANTED, _WANTED_IN_A_GROUP, _FEWEST = 40_000, 4_000, 100  # effective samples
_PATIENCE = 10  # at most this many times the wanted samples are drawn
ENOUGH_FOR_SHIFTS = 2_000
_FOR_SHIFTS, _DRAWS = 20_000, 400


class SampledAnswer(NamedTuple):
    """Arrays have the shape (groups, answers), or (groups,). An impossible group is NaN."""

    value: Array
    sampling_variance: Array
    parameter_variance: Array
    recorded: Array  # the probability that the targets are not blank
    share: Array  # the probability of the group and the evidence
    effective: Array
    drawn: Array


def statistics(net: Network, targets: Scope, rows: Rows, smooth: bool) -> tuple[Array, Array]:
    """For each draw, what the answer is an average of, and whether the targets are recorded.

    That is an indicator for each label, or a value and its square. With `smooth`, a target that
    nothing else was drawn from gives their expectations instead (Rao-Blackwellization).
    """
    node, columns = net.nodes[targets[0]], [net.columns[name] for name in targets]
    if not node.size:
        values = rows[node.name]
        return np.column_stack([values, values**2]), np.ones(len(values))
    shape = [column.states for column in columns]
    labelled = tuple(slice(column.recorded_states) for column in columns)
    recorded_cells = np.arange(math.prod(shape)).reshape(shape)[labelled].ravel()
    by_cell = (np.arange(math.prod(shape))[:, None] == recorded_cells).astype(float)
    is_recorded = by_cell.sum(1)
    if ranges := node.column.ranges:
        by_cell = by_cell @ np.column_stack([ranges.means, ranges.means**2 + ranges.variances])
    is_last = not rows.keys() & set(net.graph.children(node.name))
    if smooth and len(targets) == 1 and is_last and node.groups:
        family = cast(Discrete, net.families[node.name])
        probabilities = family.probabilities([rows[name] for name in node.groups])
        return probabilities @ by_cell, probabilities @ is_recorded
    cells = flat_index([rows[name] for name in targets], shape, length(rows))
    return by_cell[cells], is_recorded[cells]


def averaged(
    terms: Array, recorded: Array, weights: Array, as_moments: bool
) -> tuple[Array, Array]:
    """The answer, and each draw's influence on it: shapes (..., answers) and (..., m, answers)."""
    with np.errstate(all="ignore"):
        weights = (weights / (weights * recorded).sum(-1, keepdims=True))[..., None]
        value = (weights * terms).sum(-2)
        influence = weights * (terms - recorded[..., None] * value[..., None, :])
        if as_moments:
            mean = value[..., :1]
            sd = np.sqrt(np.maximum(value[..., 1:] - mean**2, 0))
            influence[..., 1] = np.nan_to_num(
                (influence[..., 1] / 2 - mean * influence[..., 0]) / sd
            )
            value = np.concatenate([mean, sd], -1)
    return value, influence


def sampled_answer(
    net: Network, problem: Problem, evidence: Evidence, targets: Scope, by: Scope, with_errors: bool
) -> SampledAnswer:
    """Each group of `by` is taken as more evidence, so that a rare one gets its share of draws."""
    groups = list(np.ndindex(*(net.columns[name].recorded_states for name in by)))
    answers = len(groups) * math.prod(len(net.columns[name].labels) or 2 for name in targets)
    if answers > MAX_SAMPLED_ANSWER_ROWS:
        raise InputError(
            f"This answer has {answers:,} rows, and is too large to work out exactly. Sampling "
            f"gives {MAX_SAMPLED_ANSWER_ROWS:,} at most. Ask about fewer columns."
        )
    rng, found = np.random.default_rng(weighting.SEED), list[tuple[Any, ...]]()
    wanted, allowed = max(_WANTED // len(groups), _WANTED_IN_A_GROUP), evidence.allowed(net)
    as_moments = not net.columns[targets[0]].is_categorical
    unknown = np.full(answers // len(groups), np.nan)
    with progress("Sampling", len(groups), " groups") as bar:
        for group in groups:
            bar.update()
            chosen = dict(zip(by, group, strict=True))
            if any(name in allowed and not allowed[name][code] for name, code in chosen.items()):
                found.append((unknown, unknown, unknown, np.nan, 0, np.inf, 0))
                continue
            known = evidence.rows() | {name: np.array([code]) for name, code in chosen.items()}
            drawn = _enough(net, problem, known, allowed, wanted, rng)
            weights = drawn.weights()[0]
            terms, recorded = statistics(net, targets, drawn.rows, targets[0] not in allowed)
            value, influence = averaged(terms, recorded, weights, as_moments)
            variance = np.zeros_like(value)
            if with_errors and np.isfinite(value).all():
                variance = _parameter_variance(net, problem, targets, by, drawn, rng)
            sizes = effective_size(weights * recorded), len(weights)
            shares = weights @ recorded, np.exp(drawn.log_evidence()[0])
            found.append((value, (influence**2).sum(0), variance, *shares, *sizes))
    return SampledAnswer(*map(np.array, zip(*found, strict=True)))


def _enough(
    net: Network, problem: Problem, known: Rows, allowed: dict[str, Array], wanted: int, rng: Rng
) -> Particles:
    parts: list[Particles] = []
    size, log_weights = min(wanted, weighting.BLOCK), np.empty((1, 0))
    while log_weights.size < _PATIENCE * wanted:
        parts.append(weighting.particles(net, problem.active, known, size, rng, allowed))
        log_weights = np.hstack([log_weights, parts[-1].log_weights])
        if effective_size(Particles({}, log_weights).weights())[0] >= 0.99 * wanted:
            break
    return weighting.joined(parts)


def _parameter_variance(
    net: Network, problem: Problem, targets: Scope, by: Scope, drawn: Particles, rng: Rng
) -> Array:
    drawn = weighting.resampled(drawn, _FOR_SHIFTS, rng)
    as_moments = not net.columns[targets[0]].is_categorical
    terms, recorded = statistics(net, targets, drawn.rows, smooth=False)
    influence = np.nan_to_num(averaged(terms, recorded, drawn.weights()[0], as_moments)[1])
    variance = np.zeros(influence.shape[1])
    for name in filter(problem.requisite(targets, by).__contains__, net.nodes):
        parts = [families[name] for families in posteriors(net, [name])]
        node, n = net.nodes[name], _DRAWS // len(parts)
        shifts = [part.shifts(node, drawn.rows, influence, rng, n) for part in parts]
        if len(parts) > 1:  # each completion has its own estimate
            shifts = [
                own + (part.log_prob(node, drawn.rows) @ influence)[:, None]
                for part, own in zip(parts, shifts, strict=True)
            ]
        variance += np.hstack(shifts).var(1)
    return variance


def check_enough(answer: SampledAnswer, wanted: Array) -> None:
    """Raises if too few samples bear on one of the `wanted` groups."""
    worst = np.where(wanted, answer.effective, np.inf).argmin()
    if wanted[worst] and answer.effective[worst] < _FEWEST:
        raise weighting.too_few_samples(answer.effective[worst], int(answer.drawn[worst]))


def bounds(
    net: Network, target: str, value: Array, variance: Array, answer: SampledAnswer, tail: float
) -> tuple[Array, Array]:
    """A normal interval for a mean or an sd. For a probability, Jeffreys' of the same variance."""
    column = net.columns[target]
    if not column.is_categorical:
        reach = -ndtri(tail) * np.sqrt(variance)
        least = (
            column.ranges.low[0] if column.ranges else 0 if column.kind == "lognormal" else -np.inf
        )
        return np.maximum(value - reach, [least, 0]), value + reach
    rows = net.reading.rows if net.reading else 0
    with np.errstate(all="ignore"):  # a label that was never drawn has no variance to go by
        trials = value * (1 - value) / variance
    fallback = np.minimum(answer.effective, rows * answer.share)[:, None]
    trials = np.where(np.isfinite(trials) & (trials > 0), trials, fallback)
    a, b = value * trials + 0.5, (1 - value) * trials + 0.5
    return betaincinv(a, b, tail), betaincinv(a, b, 1 - tail)
