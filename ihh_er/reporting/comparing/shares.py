"""The share of rows in each group of a variable's values, on both sides.

No group is named by a value that few people hold, so the shares can be shown to anyone.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from ihh_er.base.arrays import Array
from ihh_er.base.cases import count
from ihh_er.export.gate import Gate
from ihh_er.reporting.comparing.sides import Card, Difference, Sides, Variable

HIDDEN = "the hidden labels"  # the name of the one that stands for all rare labels

_MOST_LABELS, _MOST_VALUES = 20, 12  # that get a line each, which is what a card has room for
# A difference in 2 arcsin(sqrt(share)), and a quarter of what Cohen (1988) calls small. It is 2.5
# points at a share of 50%, and 0.7 points at 2%. Of a mean number of rows, it is 5%.
_NEGLIGIBLE = 0.05


def groups_of(variable: Variable, sides: Sides) -> tuple[list[str], Array]:
    """The names of some groups, and each row's group.

    They are its commonest labels and the rest, or ranges of its numbers. The last is the blanks.
    """
    is_known = ~np.isnan(variable.values)
    known = sides._replace(variables=[variable])
    known = known if is_known.all() else known.take(np.flatnonzero(is_known))
    names, groups = (_by_label if variable.labels else _by_range)(known.variables[0], known)
    codes = np.full(len(is_known), len(names))
    codes[is_known] = groups
    return [*names, variable.blank], codes


def _by_label(variable: Variable, sides: Sides) -> tuple[list[str], Array]:
    """Groups the labels. Both sides pick the commonest, or the rest would be rarer on one."""
    size, codes = len(variable.labels), variable.values.astype(int)
    pooled = sum(np.bincount(x, minlength=size) / max(len(x), 1) for x in sides.split(codes))
    commonest = np.argsort(-np.asarray(pooled), kind="stable")
    is_common = sides.gate.passes_each(sides.real(codes), size)
    shown = np.sort(commonest[is_common[commonest]][:_MOST_LABELS])
    group = np.full(size, len(shown))
    group[shown] = np.arange(len(shown))
    return [*(variable.labels[i] for i in shown), "any other"], group[codes]


def _by_range(variable: Variable, sides: Sides) -> tuple[list[str], Array]:
    """A range includes its upper end. Each holds enough people, so no end is an extreme value."""
    values, real, gate = variable.values, sides.real(variable.values), sides.gate
    edges, names = [-np.inf], []
    for edge in _candidate_edges(real, gate) if variable.edges is None else variable.edges:
        is_above = real > edge
        if gate.passes(is_above) and gate.passes((real > edges[-1]) & ~is_above):
            edges.append(edge)
    distinct = np.unique(values)
    for low, high in itertools.pairwise([*edges, np.inf]):
        inside = distinct[(distinct > low) & (distinct <= high)]
        if len(inside) == 1 and gate.passes(real == inside[0]):
            names.append(variable.spell(inside[0]))
        else:
            names.append(_range_name(variable, low, high))
    return names, np.searchsorted(edges[1:], values)


def _candidate_edges(real: Array, gate: Gate) -> Sequence[float]:
    """The common ones of a few values. Otherwise deciles, rounded as far as keeps them apart.

    Each person has one vote in those. An edge that is the value of a few moves by half a unit.
    """
    distinct, places = np.unique(real, return_inverse=True)
    is_common = gate.passes_each(places, len(distinct))
    if len(distinct) <= _MOST_VALUES:
        return distinct[is_common].tolist()
    votes, levels = 1 / np.bincount(gate.people)[gate.people], np.arange(1, 10) / 10
    below = np.bincount(places, votes).cumsum()
    deciles = np.unique(distinct[below.searchsorted(levels * below[-1] - 1e-9)])
    gaps = np.diff([distinct[0], *deciles, distinct[-1]])
    gaps[gaps == 0] = np.inf
    decimals = -np.floor(np.log10(np.minimum(gaps[:-1], gaps[1:]))).astype(int)
    rare, edges = set(distinct[~is_common].tolist()), list[float]()
    for decile, digits in zip(deciles.tolist(), decimals.tolist(), strict=True):
        options = (round(round(decile, digits) + x * 10.0**-digits, digits + 1) for x in (0, 0.5))
        edges += [edge for edge in options if edge not in rare][:1]
    return edges


def _range_name(variable: Variable, low: float, high: float) -> str:
    if np.isinf(low):
        return "any value" if np.isinf(high) else f"up to {variable.spell(high)}"
    end = "" if np.isinf(high) else f" to {variable.spell(high)}"
    return f"{variable.over} {variable.spell(low)}{end}"


def shares(variable: Variable, sides: Sides) -> Card:
    """Of a group that few real people are in, no real share is given, and only an excess fails."""
    names, groups = groups_of(variable, sides)
    real, synthetic = BucketCounts.of(groups, len(names), sides)
    is_hidden = (real.holders > 0) & ~sides.gate.admits(real.holders)
    # Those are left out of the total too, or a subtraction would give them.
    shown = np.where(is_hidden, np.nan, real.shares / (real.shares @ ~is_hidden or 1))
    chance = np.where(is_hidden & (synthetic.shares < real.shares), 1, chances(real, synthetic))
    lines = zip(names, shown, synthetic.shares, chance, strict=True)
    is_used = real.shares + synthetic.shares > 0
    differences = [Difference(*line) for line in itertools.compress(lines, is_used)]
    return Card(variable.name, differences, len(differences))


def prevalences(variable: Variable, sides: Sides, everyone: Sides) -> Card:
    """Compares the share of `everyone` with each label, if `shares` cannot show so many labels.

    A label that too few real people have, or lack, is left out, and so are the hidden ones.
    """
    size, counts = len(variable.labels), []
    if size <= _MOST_LABELS:
        return Card(variable.name, [], 0)
    codes, persons = np.nan_to_num(variable.values, nan=-1), everyone.split(everyone.people)
    for rows, total in zip(sides.split(np.arange(len(codes))), map(len, persons), strict=True):
        holders = Gate(sides.people[rows], 1).holders(codes[rows], size)
        counts.append(BucketCounts(total, holders / max(total, 1), holders, np.ones(size)))
    real, synthetic = counts
    labels = (f"people with {label}" for label in variable.labels)
    lines = zip(labels, real.shares, synthetic.shares, chances(real, synthetic), strict=True)
    is_shown = sides.gate.admits(np.minimum(real.holders, real.rows - real.holders))
    is_shown &= np.array(variable.labels) != HIDDEN
    shown = [Difference(*line) for line in itertools.compress(lines, is_shown)]
    return Card(variable.name, shown, len(shown))


def rows_each(title: str, sides: Sides, everyone: Sides) -> Card:
    """Compares the mean number of rows that each of `everyone` has."""
    real, synthetic = everyone.split(np.bincount(sides.people, minlength=len(everyone.people)))
    if not (sides.gate.passes() and len(synthetic)):
        return Card(title, [], 0)
    gap = abs(real.mean() - synthetic.mean())
    error = np.sqrt(max(real.var(), synthetic.var(), 1e-9) * (1 / len(real) + 1 / len(synthetic)))
    chance = 2 * ndtr(-gap / error) if gap > _NEGLIGIBLE * real.mean() else 1
    return Card(title, [Difference("for each person", real.mean(), synthetic.mean(), chance)], 1)


class BucketCounts(NamedTuple):
    """One side's rows in some groups.

    Attributes:
        holders: The people with a row in each.
        design_effects: How many times each share's variance is that of independent rows.
    """

    rows: int
    shares: Array
    holders: Array
    design_effects: Array

    @classmethod
    def of(cls, groups: Array, size: int, sides: Sides) -> Iterator[Self]:
        """Yields the real and then the synthetic counts, from each row's group among `size`."""
        for codes, people in zip(sides.split(groups), sides.split(sides.people), strict=True):
            shape, rows = (people.max(initial=0) + 1, size), max(len(codes), 1)
            counts = count([people, codes], shape).astype(float)
            share = counts.sum(0) / rows
            squares = np.sum((counts - np.outer(counts.sum(1), share)) ** 2, 0)
            effects = np.maximum(squares / np.maximum(rows * share * (1 - share), 0.5), 1)
            yield cls(rows, share, (counts > 0).sum(0), effects)


def chances(real: BucketCounts, synthetic: BucketCounts) -> Array:
    """The p-value of each difference, on Anscombe's (1948) arcsine scale, which suits rare groups.

    Both sides get the larger design effect, since a side with few rows in a group understates it.
    """
    effects, angles, variances = np.maximum(real.design_effects, synthetic.design_effects), [], []
    for side in (real, synthetic):
        rows = side.rows / effects
        angles.append(2 * np.arcsin(np.sqrt((side.shares * rows + 3 / 8) / (rows + 3 / 4))))
        variances.append(1 / (rows + 1 / 2))
    gap = np.abs(angles[0] - angles[1])
    return np.where(gap > _NEGLIGIBLE, 2 * ndtr(-gap / np.sqrt(sum(variances))), 1)
