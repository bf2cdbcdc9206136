"""Synthetic rows beside real ones: how close they are, if a classifier can tell, and if they copy.

Each measure comes with what real rows would score, which gives it a meaning.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from ihh_er.base.arrays import BLANK, Array, Rows, is_blank, length, take, without_blanks
from ihh_er.base.cases import Cases, count
from ihh_er.base.threads import for_each_column
from ihh_er.generative.sample import sample
from ihh_er.network.network import Network
from ihh_er.regression.features import Features
from ihh_er.regression.fit import Task
from ihh_er.regression.model import softmax
from ihh_er.regression.regress import regress
from ihh_er.schema.column import Column
from ihh_er.tables.encode import checked_rows

# All were set by hand. The rows bound the time, and the last three choose the page's verdicts.
_MOST_ROWS = 50_000  # in each half of the real rows
_MOST_CLASSIFIED = 5_000  # of each kind
_MOST_PROBED, _MOST_SEARCHED = 1_000, 100_000  # rows whose nearest is found, and among how many
_FEWEST_ROWS = 100  # for either of those two tests
_FEW_BLANKS = 0.05  # the share of filled cells up to which a column is compared
_BINS, _BINS_TO_DETECT, _BINS_TO_COMPARE, _MOST_LABELS = 5, 20, 10, 50
_CLEARLY_FURTHER, _NEGLIGIBLE = 1.3, 0.005  # a ratio of distances, and a distance
_TOO_HIGH = 0.6  # an AUC


class Distance(NamedTuple):
    """Total variation distances from one half of the real rows, all at one sample size."""

    columns: tuple[str, ...]
    real: float  # to the other half: as close as chance allows
    synthetic: float
    independent: float  # to the other half with each column shuffled by itself

    @property
    def is_bad(self) -> bool:
        """Whether synthetic rows are clearly off, and more like shuffled rows than real ones."""
        midway = (self.real + self.independent) / 2
        return self.synthetic > max(_CLEARLY_FURTHER * self.real + _NEGLIGIBLE, midway)


def synthetic_rows(net: Network, real: Rows) -> Rows:
    """As codes and values, from the sampler that users get."""
    return checked_rows(net, sample(jax.random.key(0), net, min(length(real), _MOST_ROWS)))


def distances(net: Network, rows: Rows, drawn: Rows) -> tuple[list[Distance], list[Distance]]:
    """By column and by pair of columns.

    Numbers are cut at their real quintiles, and rare labels are pooled. A blank is one more value
    where it is a state. A column with many filled blanks is left out: its synthetic values stand
    for all rows, and its real ones only for those that record it.
    """
    rng, half = np.random.default_rng(0), min(length(rows) // 2, _MOST_ROWS)
    picked = take(rows, rng.permutation(length(rows))[: 2 * half])
    real, synthetic = (
        {name: coarse(column, part[name], rows[name]) for name, column in net.columns.items()}
        for part in (picked, drawn)
    )
    halves = take(real, slice(half)), take(real, slice(half, None))
    sizes = {name: int(np.append(real[name], synthetic[name]).max(initial=0)) + 1 for name in real}
    names = comparable(net, rows)

    def measure(size: int) -> Iterator[Distance]:
        for group in itertools.combinations(names, size):
            first, second = (list(without_blanks(half, group).values()) for half in halves)
            if not (len(first[0]) and len(second[0])):
                continue
            as_many = [synthetic[name][: len(second[0])] for name in group]
            shuffled = [second[0], *map(rng.permutation, second[1:])]
            shape, samples = [sizes[name] for name in group], (first, second, as_many, shuffled)
            base, *others = (count(codes, shape) / len(codes[0]) for codes in samples)
            yield Distance(group, *(np.abs(base - shares).sum() / 2 for shares in others))

    return list(measure(1)), list(measure(2))


def comparable(net: Network, rows: Rows) -> list[str]:
    """The columns that are not largely filled in."""
    return [
        name
        for name, column in net.columns.items()
        if column.has_blank_state or is_blank(rows[name]).mean() <= _FEW_BLANKS
    ]


def coarse(column: Column, values: Array, real: Array, bins: int = _BINS) -> Array:
    """Each value's bin or label among the `real` values, from 1 up. A blank state is 0."""
    known = np.sort(real[~is_blank(real)])
    if column.is_categorical:
        commonest = np.argsort(-np.bincount(known, minlength=len(column.labels)), kind="stable")
        cells = np.minimum(commonest.argsort(), _MOST_LABELS).take(values, mode="clip")
    else:  # each edge is midway between two real values, so that rounding cannot cross it
        below = known[np.arange(1, bins) * len(known) // bins]
        above = np.append(known, np.inf)[np.searchsorted(known, below, side="right")]
        cells = np.searchsorted((below + above) / 2, values)
    cells = np.where(is_blank(values), 0, cells + 1)
    return np.where(is_blank(column.to_states(values)), BLANK, cells).astype(np.int16)


class Auc(NamedTuple):
    """The chance that one row outranks another, which is 0.5 if the two kinds are alike."""

    value: float
    error: float  # its standard error when they are

    @property
    def is_bad(self) -> bool:
        return self.value > max(_TOO_HIGH, 0.5 + 3 * self.error)


def _outranks(first: Array, second: Array) -> Auc:
    """The Mann-Whitney statistic."""
    a, b = len(first), len(second)
    wins = pd.Series(np.append(first, second)).rank()[:a].sum() - a * (a + 1) / 2
    return Auc(wins / (a * b), ((a + b + 1) / (12 * a * b)) ** 0.5)


def _coarse_rows(net: Network, real: Rows, synthetic: Rows, bins: int) -> tuple[Rows, Rows] | None:
    """Both in coarse cells, without the real rows whose blanks the model would have filled."""
    names = comparable(net, real)
    filled = [is_blank(net.columns[name].to_states(real[name])) for name in names]
    whole = np.flatnonzero(~np.any([np.zeros(length(real), bool), *filled], axis=0))
    if not names or len(whole) < _FEWEST_ROWS:
        return None
    shuffled = take(real, np.random.default_rng(0).permutation(whole))
    first, second = (
        {name: coarse(net.columns[name], part[name], real[name], bins) for name in names}
        for part in (shuffled, synthetic)
    )
    return first, second


def detection(net: Network, real: Rows, synthetic: Rows) -> Auc | None:
    """The two-fold AUC of a logistic regression with interactions that tells the two apart."""
    cells = _coarse_rows(net, real, synthetic, _BINS_TO_DETECT)
    if not cells:
        return None
    n = min(*map(length, cells), _MOST_CLASSIFIED)
    is_synthetic, is_even = np.arange(2 * n) // n, np.arange(2 * n) % 2 == 0
    rows, features = {}, {}
    for i, name in enumerate(cells[0]):  # numbered, so that none has the name of the outcome
        rows[str(i)] = codes = np.append(cells[0][name][:n], cells[1][name][:n])
        features[str(i)] = _features(codes, is_ordered=not net.columns[name].is_categorical)
    parents, cases = list(rows), Cases(rows | {"y": is_synthetic})
    features["y"] = _features(is_synthetic, is_ordered=False)
    folds = {"even": is_even, "odd": ~is_even}

    def held_out_scores(fold: str) -> Array:
        model = regress(Task("y", features, cases.take(~folds[fold])), parents, is_compact=True)
        return softmax(model.logits([cases.rows[name][folds[fold]] for name in parents]))[:, 1]

    scores = np.empty(2 * n)
    for fold, held_out in for_each_column("Comparing", held_out_scores, list(folds)).items():
        scores[folds[fold]] = held_out
    return _outranks(scores[n:], scores[:n])


def _features(codes: Array, is_ordered: bool) -> Features:
    labels = tuple(range(codes.max() + 1))  # only labels in rising order get a trend
    column = Column("", labels=labels if is_ordered else labels[::-1])
    return Features.of(column, np.bincount(codes))


def nearness(net: Network, real: Rows, synthetic: Rows) -> Auc | None:
    """How often a synthetic row is nearer to some real row than a real row is to any other.

    The distance is the number of columns that differ, with numbers cut at their deciles.
    """
    cells = _coarse_rows(net, real, synthetic, _BINS_TO_COMPARE)
    if not cells:
        return None
    reference = np.array([codes[:_MOST_SEARCHED] for codes in cells[0].values()], np.uint8)

    def differences(row: Array) -> Array:
        return (reference != row[:, None]).sum(0, dtype=np.uint8)

    drawn = np.array(list(cells[1].values()), np.uint8)
    of_real = [
        np.delete(differences(row), i).min() for i, row in enumerate(reference.T[:_MOST_PROBED])
    ]
    of_synthetic = [differences(row)[1:].min() for row in drawn.T[:_MOST_PROBED]]
    return _outranks(np.array(of_real), np.array(of_synthetic))
