"""Two tests of synthetic rows: can they be told from real ones, and are they too near to them?"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows, is_blank, length, take
from ihh_er.base.cases import Cases
from ihh_er.base.threads import for_each_column
from ihh_er.network.network import Network
from ihh_er.regression.features import Features
from ihh_er.regression.fit import Task
from ihh_er.regression.model import softmax
from ihh_er.regression.regress import regress
from ihh_er.reporting.fidelity import coarse, comparable
from ihh_er.schema.column import Column

_MOST_ROWS, _MOST_COMPARED, _FEWEST_ROWS = 5_000, 1_000, 100
_MOST_SEARCHED = 100_000  # real rows, for the nearest
_BINS_TO_DETECT, _BINS_TO_COMPARE = 20, 10
_TOO_HIGH = 0.6


class Score(NamedTuple):
    """The chance that one row outranks another, which is 0.5 if the two kinds are alike."""

    value: float
    error: float  # its standard error when they are

    @property
    def is_bad(self) -> bool:
        return self.value > max(_TOO_HIGH, 0.5 + 3 * self.error)


def _outranks(first: Array, second: Array) -> Score:
    """The Mann-Whitney statistic, or AUC."""
    a, b = len(first), len(second)
    wins = pd.Series(np.append(first, second)).rank()[:a].sum() - a * (a + 1) / 2
    return Score(wins / (a * b), ((a + b + 1) / (12 * a * b)) ** 0.5)


def _cells(net: Network, real: Rows, synthetic: Rows, bins: int) -> tuple[Rows, Rows] | None:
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


def detection(net: Network, real: Rows, synthetic: Rows) -> Score | None:
    """The two-fold AUC of a logistic regression with interactions that tells the two apart."""
    if not (cells := _cells(net, real, synthetic, _BINS_TO_DETECT)):
        return None
    n = min(*map(length, cells), _MOST_ROWS)
    rows = {name: np.append(cells[0][name][:n], cells[1][name][:n]) for name in cells[0]}
    is_synthetic, is_even = np.arange(2 * n) // n, np.arange(2 * n) % 2 == 0

    def features(codes: Array, is_ordered: bool) -> Features:
        labels = tuple(range(codes.max() + 1))  # only labels in rising order get a trend
        return Features.of(
            Column("", labels=labels if is_ordered else labels[::-1]), np.bincount(codes)
        )

    # The columns are numbered, so that none has the name of the outcome.
    columns = {
        str(i): features(rows[x], not net.columns[x].is_categorical) for i, x in enumerate(rows)
    }
    parents, cases = (
        list(columns),
        Cases(dict(zip(columns, rows.values(), strict=True)) | {"y": is_synthetic}),
    )
    columns["y"], folds = features(is_synthetic, False), {"even": is_even, "odd": ~is_even}

    def held_out_scores(fold: str) -> Array:
        model = regress(Task("y", columns, cases.take(~folds[fold])), parents, is_compact=True)
        return softmax(model.logits([cases.rows[name][folds[fold]] for name in parents]))[:, 1]

    scores = np.empty(2 * n)
    for fold, held_out in for_each_column("Comparing", held_out_scores, list(folds)).items():
        scores[folds[fold]] = held_out
    return _outranks(scores[n:], scores[:n])


def nearness(net: Network, real: Rows, synthetic: Rows) -> Score | None:
    """How often a synthetic row is nearer to some real row than a real row is to any other.

    The distance is the number of columns that differ, with numbers cut at their deciles.
    """
    if not (cells := _cells(net, real, synthetic, _BINS_TO_COMPARE)):
        return None
    reference = np.array([codes[:_MOST_SEARCHED] for codes in cells[0].values()], np.uint8)

    def distances(row: Array) -> Array:
        return (reference != row[:, None]).sum(0, dtype=np.uint8)

    drawn = np.array(list(cells[1].values()), np.uint8)
    of_real = [
        np.delete(distances(row), i).min() for i, row in enumerate(reference.T[:_MOST_COMPARED])
    ]
    of_synthetic = [distances(row)[1:].min() for row in drawn.T[:_MOST_COMPARED]]
    return _outranks(np.array(of_real), np.array(of_synthetic))
