"""The answer to a question by likelihood weighting, with its errors.

The error from the parameters is by the delta method. To first order, a change in them moves the
answer by Σ w (f - answer) Δ log p(row), over the weighted draws. Both errors are given as a number
of rows: as many as would, if simply counted, leave the same variance.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import Array, Rows, concatenate, length, take
from ihh_er.base.errors import InputError
from ihh_er.base.limits import MAX_SAMPLED_ANSWER_ROWS
from ihh_er.base.progress import progress
from ihh_er.base.threads import one_blas_thread
from ihh_er.families.protocol import Draws, Rng
from ihh_er.inference.elimination.problem import Problem
from ihh_er.inference.questions.question import Answer, Question, adjusted_share
from ihh_er.inference.weighting import particles as weighting
from ihh_er.inference.weighting.particles import Particles
from ihh_er.network.network import Network

# Effective samples. They give a share a standard error of 0.0025 in all, and 0.022 in any group.
_WANTED, _WANTED_IN_A_GROUP = 40_000, 500
_NEARLY = 0.99  # equal weights give `_WANTED` exactly, which rounding must not spoil
_MOST_DRAWN = 200_000  # which bounds the time; set by hand
_FOR_SHIFTS, _DRAWS = 20_000, 400  # samples and parameter draws; a variance's error is √(2 / 400)
_MOST_WATCHED = 3  # labels, whose errors stand for all; set by hand
_MOST_SMOOTHED = 250  # states of a target: a number for each, in the most draws, is 400 MB
# Of the numbers in `adjust`: in all, and for each. Five remove 90% of the bias (Cochran 1968).
_STRATA, _FEWEST_STRATA = 24, 5

Terms: TypeAlias = Array | sparse.csr_array


class Sampled(NamedTuple):
    """An answer for G groups, and the draws that it came from.

    Attributes:
        groups, weights: Of each draw. The group of a draw that is in none is -1.
        effective: Shape (G,): the effective samples.
        error: Shape (G,): the largest standard error of sampling.
        sampling_rows: Shape (G,): that error, as a number of rows.
    """

    answer: Answer
    rows: Rows
    groups: Array
    weights: Array
    effective: Array
    error: Array
    sampling_rows: Array


def cell_terms(net: Network, question: Question, rows: Rows, rng: Rng, smooth: bool) -> Terms:
    """Shape (draws, C): the cell of each draw, or a normal target's value and its square.

    A draw with a blank target is all 0. With `smooth`, a target that nothing else was drawn from
    gives its conditional probabilities instead (Rao-Blackwellization).
    """
    node, n = net.nodes[question.targets[0]], length(rows)
    if not node.has_states:
        return np.column_stack([rows[node.name], rows[node.name] ** 2])
    is_last = not any(node.name in net.nodes[name].parents for name in rows)
    is_free = len(question.targets) == 1 and node.name not in question.evidence.columns
    if smooth and is_last and is_free and node.groups:
        probabilities = net.discrete(node.name).probabilities(node.parent_states(rows))
        return question.view.cells(probabilities, 1)
    cells = _combined_cells(question, question.targets, question.cells, rows, rng)
    return _indicators(cells, math.prod(question.cells), np.ones(n))


def _combined_cells(
    question: Question, names: tuple[str, ...], shape: tuple[int, ...], rows: Rows, rng: Rng
) -> Array:
    """Each draw's position among all combinations of these columns' cells, or else -1."""
    position, is_inside = np.zeros(length(rows), int), np.ones(length(rows), bool)
    for name, size in zip(names, shape, strict=True):
        cell = question.views[name].pick(rows[name], rng.random(len(position)))
        position, is_inside = position * size + cell, is_inside & (cell >= 0) & (cell < size)
    return np.where(is_inside, position, -1)


def _indicators(position: Array, size: int, weights: Array) -> sparse.csr_array:
    rows = np.flatnonzero(position >= 0)
    return sparse.csr_array((weights[rows], (rows, position[rows])), (len(position), size))


def _is_recorded(question: Question, values: Terms) -> Array:
    """For each draw, the probability that it has the targets."""
    return values.sum(1) if question.view.column.has_states else np.ones(values.shape[0])


def strata_of(net: Network, question: Question, rows: Rows) -> Array:
    """Each draw's combination of the columns to adjust for."""
    if not question.adjust:
        return np.zeros(length(rows), int)
    numbers, parts = sum(bool(net.columns[name].ranges) for name in question.adjust), []
    for name in question.adjust:
        states = rows[name]
        if ranges := net.columns[name].ranges:
            part = ranges.parts(max(round(_STRATA ** (1 / numbers)), _FEWEST_STRATA))[0]
            states = np.append(part, -1)[states]
        parts.append(states)
    return np.unique(np.column_stack(parts), axis=0, return_inverse=True)[1].ravel()


def can_sample(question: Question) -> bool:
    return _answer_rows(question) <= MAX_SAMPLED_ANSWER_ROWS


def _answer_rows(question: Question) -> int:
    return math.prod(len(view.labels) or 2 for view in question.views.values())


@one_blas_thread()
@np.errstate(all="ignore")
def sampled_answer(net: Network, question: Question, active: tuple[str, ...]) -> Sampled:
    """From draws of the `active` columns."""
    if not can_sample(question):
        raise InputError(
            f"This answer has {_answer_rows(question):,} rows, and is too large to work out "
            f"exactly. Sampling gives {MAX_SAMPLED_ANSWER_ROWS:,} at most. Ask about fewer columns."
        )
    rng, size = np.random.default_rng(weighting.SEED), math.prod(question.groups)
    drawn, groups = _enough_draws(net, question, active, rng)
    smooth = question.view.column.states <= _MOST_SMOOTHED
    values = cell_terms(net, question, drawn.rows, rng, smooth)
    is_recorded = _is_recorded(question, values)
    strata = strata_of(net, question, drawn.rows)
    weights, recorded, share = _at_common_mix(drawn, groups, size, strata, is_recorded)

    members = _indicators(groups, size, weights).T
    cells = sparse.csr_array(members @ values).toarray()
    effective = np.nan_to_num(1 / ((members * members) @ is_recorded**2), posinf=0)
    cells[effective == 0] = np.nan
    if not question.view.column.has_states:
        cells[:, 1] = np.sqrt(np.maximum(cells[:, 1] - cells[:, 0] ** 2, 0))
    answer = Answer(cells, recorded, share * np.exp(drawn.log_evidence()[0]))

    watched, variance = _watched(question, cells)
    deviations = values @ watched - is_recorded[:, None] * np.nan_to_num(cells @ watched)[groups]
    in_group = _indicators(groups, size, np.ones(len(groups))).T
    squared_errors = in_group @ (weights[:, None] * deviations) ** 2
    error = np.sqrt(squared_errors.max(1))
    sampling_rows = _as_rows(variance, squared_errors.sum(1), effective)
    return Sampled(answer, drawn.rows, groups, weights, effective, error, sampling_rows)


def _at_common_mix(
    drawn: Particles, groups: Array, size: int, strata: Array, is_recorded: Array
) -> tuple[Array, Array, Array]:
    """The draws' weights, under which each of `size` groups has the same mix of strata.

    Also each group's chance of recording the targets, and its effective share of the rows.
    """
    weights = np.nan_to_num(drawn.weights()[0])
    members = _indicators(groups, size, weights)
    mass = (members.T @ _indicators(strata, strata.max() + 1, is_recorded)).toarray()
    mix, share = adjusted_share(mass)
    weights = np.nan_to_num(weights * (mix / mass)[groups, strata], posinf=0) * (groups >= 0)
    return weights, mass.sum(1) / members.sum(0), np.nan_to_num(share)


def _as_rows(variance: Array, squared_error: Array, counted: Array) -> Array:
    """Where every draw agrees there is no variance to go by, so the count itself is used."""
    return np.where(variance > 1e-9, variance / squared_error, counted)


def _enough_draws(
    net: Network, question: Question, active: tuple[str, ...], rng: Rng
) -> tuple[Particles, Array]:
    """Draws until each group has its effective samples, and the group of each."""
    known, allowed = question.evidence.rows(), question.evidence.allowed(net)
    parts, groups, size = list[Particles](), list[Array](), math.prod(question.groups)
    with progress("Sampling", _MOST_DRAWN, " draws") as bar:
        while len(parts) * weighting.BLOCK < _MOST_DRAWN:
            block = weighting.particles(net, active, known, weighting.BLOCK, rng, allowed)
            parts.append(block)
            groups.append(_combined_cells(question, question.by, question.groups, block.rows, rng))
            bar.update(weighting.BLOCK)
            log_weights = np.hstack([part.log_weights for part in parts])
            weights = Particles({}, log_weights).weights()[0]
            members = _indicators(np.concatenate(groups), size, np.nan_to_num(weights))
            squares = (members * members).sum(0)
            effective = members.sum(0)[squares > 0] ** 2 / squares[squares > 0]
            if effective.sum() >= _NEARLY * _WANTED and effective.min() >= _WANTED_IN_A_GROUP:
                break
    return Particles(concatenate([x.rows for x in parts]), log_weights), np.concatenate(groups)


def _watched(question: Question, cells: Array) -> tuple[Array, Array]:
    """The few statistics whose errors stand for all, shape (C, m), and one row's variance."""
    if ranges := question.view.ranges:
        return ranges.means[:, None], ranges.moments(cells)[:, 1] ** 2
    if not question.view.labels:
        return np.array([[1.0], [0.0]]), cells[:, 1] ** 2
    commonest = np.argsort(-np.nansum(cells, 0))[: np.clip(cells.shape[1] - 1, 1, _MOST_WATCHED)]
    shares = cells[:, commonest]
    return 1.0 * (np.arange(cells.shape[1])[:, None] == commonest), (shares * (1 - shares)).sum(1)


@one_blas_thread()
@np.errstate(all="ignore")
def parameter_rows(net: Network, question: Question, problem: Problem, sampled: Sampled) -> Array:
    """For each group, the error that the parameters' posterior leaves, as a number of rows."""
    rng, size = np.random.default_rng(weighting.SEED + 1), len(sampled.effective)
    watched = _watched(question, sampled.answer.cells)[0]
    picked, weights = weighting.thinned(sampled.weights, _FOR_SHIFTS, rng)
    rows = take(sampled.rows, picked)
    values = cell_terms(net, question, rows, rng, smooth=False)
    members = _indicators(sampled.groups[picked], size, weights * _is_recorded(question, values))
    shares, statistics = members.toarray() / np.maximum(members.sum(0), 1e-300), values @ watched
    deviations = statistics[:, None] - shares.T @ statistics
    influence = shares[:, :, None] * deviations
    requisite = problem.requisite(question.targets + question.adjust, ())
    squared_errors = sum(
        _shifts(net, name, rows, influence.reshape(len(picked), -1), rng).var(1)
        for name in net.nodes
        if name in requisite
    )
    by_group = np.reshape(squared_errors, (size, -1)).sum(1)
    variance = (influence * deviations).sum((0, 2))  # of these draws, which may miss a rare cell
    return _as_rows(variance, by_group, sampled.answer.share * net.rows)


def _shifts(net: Network, name: str, rows: Rows, influence: Array, rng: Rng) -> Array:
    """How the watched statistics move under draws of one family: shape (statistics, draws)."""
    node, families = net.nodes[name], [posterior[name] for posterior in net.posteriors([name])]
    shifts = []
    for family in families:
        shifts.append(family.shifts(node, rows, influence, Draws.of(rng, _DRAWS // len(families))))
        if len(families) > 1:  # each completion has its own estimate
            shifts[-1] += (family.log_prob(node, rows) @ influence)[:, None]
    return np.hstack(shifts)
