"""What the rows themselves say to a question, with no model: counts, means and quantiles."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, stdtrit

from ihh_er.base.arrays import BLANK, Array, is_blank
from ihh_er.base.cases import count
from ihh_er.families.slicer import Scope
from ihh_er.inference.elimination.evidence import Evidence, numeric
from ihh_er.inference.questions.question import Question, adjusted_share
from ihh_er.inference.questions.sampled import strata_of
from ihh_er.network.network import Network
from ihh_er.tables.dataset import Dataset, read_dataset
from ihh_er.tables.readers.sources import Data, open_tables

_FALSE_ALARMS = 0.01  # the share of a right model's answers that the rows may contradict
_MOST_WATCHED = 6  # cells, the commonest, whose design effect stands for all
# Of the rows. If `adjust` can use fewer, it asks about other people than the model does.
_SAME_MIX = 0.95


class Observed(NamedTuple):
    """For G groups and the R figures of each in `query`'s answer. With no rows, a figure is NaN.

    Attributes:
        figures: Shape (G, R).
        below, above: Shape (G, R): how far chance may have put the truth from each figure.
        rows: Shape (G,): those that the figures come from.
        tail: The chance that the truth is further off than that, on each side.
    """

    figures: Array
    below: Array
    above: Array
    rows: Array
    tail: float


class _Group(NamedTuple):
    outcomes: Array  # each row's cell of the targets, or its number
    weights: Array
    rows: float
    effective_rows: float  # as many independent, equally weighted rows would say as much
    extremes: Array  # the least and the greatest outcome in the data


def observe(net: Network, question: Question, data: Data, levels: tuple[float, ...]) -> Observed:
    """`levels` are those of a number's quantiles. No row says what `do` would bring about."""
    sizes = [len(question.views[name].labels) for name in question.targets]
    width = math.prod(sizes) or 2 + len(levels)
    figures, lower, upper = np.full((3, math.prod(question.groups), width), np.nan)
    if question.evidence.cut:
        return Observed(figures, lower, upper, np.full(len(figures), np.nan), _FALSE_ALARMS)
    groups, share_used = _groups(net, question, _read(net, question, data))
    rows, tail = np.zeros(len(figures), int), _FALSE_ALARMS / 2 / max(len(groups) * width, 1)
    for i, group in groups.items():
        rows[i] = group.rows
        figures[i], lower[i], upper[i] = (
            _shares(group, width, tail) if question.view.labels else _summaries(group, levels, tail)
        )
    if share_used < _SAME_MIX:
        lower[:], upper[:] = -np.inf, np.inf
    return Observed(figures, figures - lower, upper - figures, rows, tail)


def _read(net: Network, question: Question, data: Data) -> Dataset:
    """A state for blanks tells them from the labels that the model lacks."""
    named = (net.columns[name] for name in (*question.targets, *question.conditions))
    columns = {column.name: replace(column, has_blank_state=column.has_states) for column in named}
    tables = open_tables(data, net.spec, net.nodes)
    return read_dataset(tables, columns, net.spec, new_labels="unknown")


def _groups(net: Network, question: Question, dataset: Dataset) -> tuple[dict[int, _Group], float]:
    """Those that have rows, by position, and the share of their rows that `adjust` could use."""
    outcomes, position = _outcomes(question, dataset), _cells(question, question.by, dataset)
    is_used = _agrees(question.evidence, dataset) & ~np.isnan(outcomes) & (position >= 0)
    for name in question.adjust:
        is_used &= net.columns[name].has_blank_state | ~is_blank(dataset.values[name])
    used = np.flatnonzero(is_used)
    if not len(used):
        return {}, 0
    strata, weights = strata_of(net, question, dataset.cases.rows), dataset.cases.each
    shape = math.prod(question.groups), strata.max() + 1
    mass = count([position[used], strata[used]], shape, weights[used])
    mix, effective_mass = adjusted_share(mass)
    used = used[mix[strata[used]] > 0]
    used = used[np.argsort(position[used], kind="stable")]
    present, starts = np.unique(position[used], return_index=True)
    groups, extremes = {}, np.array([np.nanmin(outcomes), np.nanmax(outcomes)])
    for i, members in zip(present, np.split(used, starts[1:]), strict=False):
        standardized = weights[members] * mix[strata[members]] / mass[i, strata[members]]
        rows = weights[members].sum() if dataset.spec.count else len(members)
        effect = _design_effect(question, dataset, outcomes[members], members)
        effective_rows = effective_mass[i] / effect
        groups[i] = _Group(outcomes[members], standardized, rows, effective_rows, extremes)
    return groups, weights[used].sum() / mass.sum()


def _agrees(evidence: Evidence, dataset: Dataset) -> Array:
    """For each row. A number is judged by its value, and not by the state that it is in."""
    agrees = np.ones(len(dataset.cases), bool)
    numbers, spans = dict(evidence.numbers), dict(evidence.spans)
    fixed = [(name, (state,)) for name, state in evidence.values]
    for name, states in [*fixed, *evidence.among]:
        values = dataset.values[name]
        if name in numbers:
            agrees &= values == numbers[name]
        elif name in spans and dataset.columns[name].ranges:
            agrees &= (spans[name].low <= values) & (values < spans[name].high)
        else:
            agrees &= np.isin(dataset.cases.rows[name], states)
    return agrees


def _outcomes(question: Question, dataset: Dataset) -> Array:
    """Each row's number, or its cell, which is -1 if the answer has none for it. A blank is NaN."""
    if not question.view.labels:
        return _numbers(question.targets[0], dataset)
    outcomes = _cells(question, question.targets, dataset).astype(float)
    for name in question.targets:
        values = dataset.values[name]
        outcomes[values == BLANK if dataset.columns[name].labels else np.isnan(values)] = np.nan
    return outcomes


def _numbers(name: str, dataset: Dataset) -> Array:
    column, values = dataset.columns[name], dataset.values[name]
    if not column.is_categorical:
        return values
    return np.where(values < 0, np.nan, numeric(column).means.take(values, mode="clip"))


def _cells(question: Question, names: Scope, dataset: Dataset) -> Array:
    """Each row's position among all combinations of these columns' labels or bins, or else -1."""
    position, is_inside = np.zeros(len(dataset.cases), int), np.ones(len(dataset.cases), bool)
    for name in names:
        size, cell = len(question.views[name].labels), dataset.values[name]
        if name in question.edges:
            cell = np.searchsorted(question.edges[name], _numbers(name, dataset), "right") - 1
        position, is_inside = position * size + cell, is_inside & (cell >= 0) & (cell < size)
    return np.where(is_inside, position, -1)


def _design_effect(question: Question, dataset: Dataset, outcomes: Array, members: Array) -> float:
    if dataset.is_simple:
        return 1
    scores = outcomes[:, None]
    if question.view.labels:
        cells, sizes = np.unique(outcomes, return_counts=True)
        scores = 1.0 * (scores == cells[np.argsort(-sizes)[:_MOST_WATCHED]])
    return dataset.design_effect(scores, members)


def _shares(group: _Group, cells: int, tail: float) -> tuple[Array, Array, Array]:
    mass = np.bincount(group.outcomes.astype(int) + 1, group.weights, cells + 1)
    shares = mass[1:] / mass.sum()
    return shares, *_share_bounds(shares, group.effective_rows, tail)


def _share_bounds(shares: Array, rows: float, tail: float) -> tuple[Array, Array]:
    """Clopper and Pearson's, on the effective rows (Korn and Graubard 1998)."""
    hits, misses = shares * rows, (1 - shares) * rows
    lower, upper = betaincinv(hits, misses + 1, tail), betaincinv(hits + 1, misses, 1 - tail)
    return np.where(hits > 0, lower, 0), np.where(misses > 0, upper, 1)


def _summaries(group: _Group, levels: tuple[float, ...], tail: float) -> tuple[Array, Array, Array]:
    """The mean, sd and quantiles. An sd gets no bounds, as they would hang on the unseen tails.

    A quantile's are the quantiles at the bounds of its level (Woodruff 1952).
    """
    mean = np.average(group.outcomes, weights=group.weights)
    variance = np.average((group.outcomes - mean) ** 2, weights=group.weights)
    sd = math.sqrt(variance * group.rows / (group.rows - 1)) if group.rows > 1 else math.nan
    least_mean, greatest_mean = _mean_bounds(group, mean, variance, tail)
    shares = np.array(levels)
    least, most = _share_bounds(shares, group.effective_rows, tail)
    quantiles, lower, upper = _quantiles(group, np.array([shares, least, most]))
    lower[least * group.effective_rows < 1] = -np.inf
    upper[(1 - most) * group.effective_rows < 1] = np.inf
    return (
        np.array([mean, sd, *quantiles]),
        np.array([least_mean, -np.inf, *lower]),
        np.array([greatest_mean, np.inf, *upper]),
    )


def _mean_bounds(group: _Group, mean: float, variance: float, tail: float) -> Array:
    """Student's, each with one more row at the extreme on its side, as a share's bounds have.

    A few rows of a skewed number often miss its tail, and then have too low an sd as well.
    """
    rows, gaps = group.effective_rows + 1, group.extremes - mean
    errors = np.sqrt((variance + gaps**2 / rows) / rows)
    return np.asarray(mean + gaps / rows + stdtrit(rows - 1, [tail, 1 - tail]) * errors)


def _quantiles(group: _Group, levels: Array) -> Array:
    """Between the nearest two rows, as in pandas. A row fills as many ranks as it weighs."""
    order = np.argsort(group.outcomes)
    ends = group.weights[order].cumsum() / group.weights.sum() * group.rows
    rank, fraction = np.divmod(levels * (group.rows - 1), 1)
    low, high = (group.outcomes[order][np.searchsorted(ends[:-1], rank + x)] for x in (0.5, 1.5))
    return np.asarray(low + fraction * (high - low))
