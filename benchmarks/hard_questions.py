"""Two kinds of question whose answers a regression shrinks or misses, and tables that have them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.asking import FEWEST, Event, Question

UNCOMMON, TIGHT = "Mean given an uncommon label", "Tail given a label, among tight links"
_MANY_LABELS, _MOST_ROWS = 200, 5 * FEWEST  # of a column, and of an uncommon label in it
_TIGHTLY = 0.8  # of the variance of a number's ranks, which the other numbers explain
_TAILS = [0.03, 0.15, 0.85, 0.97]  # the quantiles, among a label's rows, at which a tail begins


class Batch(NamedTuple):
    """Questions, with the graph that `fit` is given for them."""

    graph: dict[str, list[str]]
    questions: list[Question]


def reasons(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Visits for 500 reasons, most of them uncommon. Each has its own age, sex and skewed wait."""
    of_reason, k = np.random.default_rng(0), 500
    weights = of_reason.permutation(1 / np.arange(10, 10 + k))
    reason = rng.choice(k, n, p=weights / weights.sum())
    age = rng.normal(of_reason.normal(42, 10, k)[reason], 17).clip(0, 95).round()
    return pd.DataFrame(
        {
            "age": age,
            "sex": np.where(rng.random(n) < of_reason.beta(4, 4, k)[reason], "F", "M"),
            "reason": [f"reason {x}" for x in reason],
            "wait": rng.lognormal(of_reason.normal(3.5, 0.25, k)[reason], 0.6).round(),
        }
    )


def prognoses(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Scores in intensive care, and chances of survival that are worked out from them."""
    group = rng.choice(8, n, p=[0.35, 0.15, 0.12, 0.1, 0.08, 0.08, 0.06, 0.06])
    depth = rng.normal(np.array([0, -1.5, -1, -0.5, 0.2, -0.5, -2, 2])[group], 1)
    coma = np.array([0, 9, 26, 37, 44, 61, 89, 100])[np.digitize(depth, np.linspace(0.2, 2.6, 7))]
    physiology = rng.gamma(np.array([9, 4, 5, 4, 10, 7, 2, 6])[group], 3).round(1)
    age = rng.normal(np.array([60, 67, 70, 62, 59, 53, 64, 64])[group], 14).clip(18, 100).round()
    risk = np.array([0, 0, 0.1, 1.3, 1, 0.4, 0.6, 0.9])[group] + 0.02 * (coma + age - 60)
    hazard = np.exp(risk + 0.06 * physiology - 2.9)
    later = np.array([1.3, 2, 1.8, 2.6, 1.6, 1.7, 3.2, 1.2])[group]
    return pd.DataFrame(
        {
            "group": [f"group {x}" for x in group],
            "age": age,
            "coma": coma,
            "physiology": physiology,
            "apache": rng.normal(1.6 * physiology + 0.1 * coma, 7).round(),
            "two_months": np.exp(-hazard).round(3),
            "six_months": np.exp(-later * hazard).round(3),
            "died": np.where(rng.random(n) < expit(np.log(hazard)), "yes", "no"),
        }
    )


TABLES = {reasons: 18_000, prognoses: 4_500}  # with their rows


def batches(rows: pd.DataFrame, most: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Those that the table allows, each with `most` questions at most."""
    for graph, questions in (*_uncommon(rows), *_tight(rows, rng)):
        yield Batch(graph, [questions[i] for i in rng.permutation(len(questions))[:most]])


def _uncommon(rows: pd.DataFrame) -> Iterator[Batch]:
    """The label is the number's child for the first number, its parent for the next, and so on."""
    numbers = list(rows.select_dtypes("number"))
    labels = rows.drop(columns=numbers).nunique()
    few = labels.index[labels < _MANY_LABELS][:1].tolist()
    for name in labels.index[labels >= _MANY_LABELS]:
        counts = rows[name].value_counts()
        given = [Event(name, x) for x in counts.index[counts.between(FEWEST, _MOST_ROWS)]]
        for i, number in enumerate(numbers):
            graph = {number: [name, *few]} if i % 2 else {name: [number, *few]}
            yield Batch(graph, [Question(UNCOMMON, Event(number), [x]) for x in given])


def _tight(rows: pd.DataFrame, rng: np.random.Generator) -> Iterator[Batch]:
    """For four numbers that others nearly fix: on three of those, and the most telling label."""
    ranks = rows.select_dtypes("number").rank(pct=True).fillna(0.5)
    ranks = ranks.loc[:, ranks.nunique() > 5]
    labels = [name for name in rows.select_dtypes(exclude="number") if rows[name].nunique() <= 10]
    precision = pd.DataFrame(np.linalg.pinv(ranks.corr()), ranks.columns, ranks.columns)
    sd = np.sqrt(np.diag(precision))
    partial = (precision / np.outer(sd, sd)).abs()
    tight = ranks.columns[sd**-2 < 1 - _TIGHTLY] if labels else []
    linked = {name for x in tight for name in partial[x].nlargest(4).index}
    for target in rng.permutation(sorted(linked))[:4].tolist():
        label = max(labels, key=lambda x: ranks[target].groupby(rows[x]).transform("mean").var())
        questions = [
            Question(TIGHT, Event(target, cut, "<" if level < 0.5 else ">="), [Event(label, x)])
            for x, values in rows.groupby(label)[target]
            for level, cut in values.quantile(_TAILS, "higher").drop_duplicates().items()
            if cut > values.min()
        ]
        others = partial[target].drop(target).nlargest(3).index
        yield Batch({target: [label, *others]}, questions)
