"""Whether a model of one half of a table gives answers that the other half bears out."""

import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats.contingency import association

import ihh_er as ihh
from benchmarks import hard_questions, hospital
from benchmarks.asking import Interval, Question, questions_on
from benchmarks.hard_questions import Batch
from benchmarks.worker import read_table

TARGETS = 8  # for each table
_HARD = 8, 60  # questions for each graph of `hard_questions`: on a given table, and on its own
_LINKED, _OTHERS = 5, 4  # half of a target's other columns are among the few most linked to it
_WAYS = "fit", "learn"


class Answer(NamedTuple):
    table: str
    question: Question
    train: Interval
    test: Interval
    fit: Interval
    learn: Interval

    def miss(self, way: str) -> float:
        """Above 1 if the two halves differ by more than their intervals allow."""
        return (getattr(self, way) - self.test).distance


def _other_columns(groups: pd.DataFrame, target: str, rng: np.random.Generator) -> list[str]:
    others = groups.columns.drop(target)
    tables = (pd.crosstab(groups[name], groups[target]) for name in others)
    ranked = others[np.argsort([-association(table) for table in tables])]
    linked = rng.permutation(ranked[:_LINKED])[: _OTHERS // 2]
    return [*linked, *rng.permutation(others.difference(linked))[: _OTHERS // 2]]


def _grouped(values: pd.Series) -> pd.Series:
    """Quartiles of a number, or the commonest labels."""
    if pd.api.types.is_numeric_dtype(values):
        return (values.rank(pct=True) * 4).round().fillna(-1)
    return values.where(values.isin(values.value_counts().index[:4]), "")


def answers_on(folder: Path, name: str, targets: int, seed: int = 0) -> Iterator[Answer]:
    """`fit` is given the graph of a regression: the target on all columns that are asked about."""
    train, test = (read_table(folder / f"{name}.{part}.csv") for part in ("train", "test"))
    learned, rng = ihh.learn(train), np.random.default_rng(seed)
    modelled = [x for x in train if x in learned.columns]
    groups = train[modelled].apply(_grouped)
    groups = groups.loc[:, groups.nunique() > 1]
    for target in np.resize(rng.permutation(groups.columns), targets).tolist():
        others = _other_columns(groups, target, rng)
        batch = Batch({target: others}, list(questions_on(train, target, others, rng)))
        yield from _answered(name, train, test, learned, batch)
    for batch in hard_questions.batches(train[modelled], _HARD[0], rng):
        yield from _answered(name, train, test, learned, batch)


def answers_on_hard_tables(scale: float, seed: int = 0) -> Iterator[Answer]:
    """The hard kinds, on the generated tables that are made for them."""
    rng = np.random.default_rng(seed)
    for make, rows in hard_questions.TABLES.items():
        train, test = make(rng, rows), make(rng, rows)
        learned = ihh.learn(train)
        for batch in hard_questions.batches(train, max(int(_HARD[1] * scale), 1), rng):
            yield from _answered(make.__name__, train, test, learned, batch)


def _answered(
    name: str, train: pd.DataFrame, test: pd.DataFrame, learned: ihh.Network, batch: Batch
) -> Iterator[Answer]:
    fitted = ihh.fit(train, batch.graph)
    for question in batch.questions:
        if question.can_be_counted(train) and question.can_be_counted(test):
            raw = question.of_rows(train), question.of_rows(test)
            yield Answer(name, question, *raw, *map(question.of_model, (fitted, learned)))


@functools.cache
def _answers(work: Path, scale: float, folder: Path | None) -> list[Answer]:
    if folder is None:
        hospital.write_tables(folder := work, scale)
    names = json.loads((folder / "targets.json").read_text())
    usual = [x for name in names for x in answers_on(folder, name, max(int(TARGETS * scale), 2))]
    return [*usual, *answers_on_hard_tables(scale)]


def by_kind(answers: Sequence[Answer]) -> Iterator[Sequence[str]]:
    """The raw counts of the first half are there to show what is to be had."""
    yield "Kind", "Questions", "Covered: raw counts", *_WAYS, *(f"Width: {way}" for way in _WAYS)
    for kind in sorted({x.question.kind for x in answers}):
        own = [x for x in answers if x.question.kind == kind]
        covered = (np.mean([x.miss(way) <= 1 for x in own]) for way in ("train", *_WAYS))
        widths = (np.median([getattr(x, way).width / x.train.width for x in own]) for way in _WAYS)
        yield kind, str(len(own)), *map("{:.1%}".format, covered), *map("{:.2f}".format, widths)


def worst_of(answers: Sequence[Answer], most: int = 10) -> Iterator[Sequence[str]]:
    yield "Table", "Question", "Under", "Model", "Its rows", "The other half"
    pairs = [(x, way) for x in answers for way in _WAYS]
    for x, way in sorted(pairs, key=lambda pair: -pair[0].miss(pair[1]))[:most]:
        yield x.table, str(x.question), way, *map(str, (getattr(x, way), x.train, x.test))


def coverage(work: Path, scale: float, folder: Path | None = None) -> Iterator[Sequence[str]]:
    return by_kind(_answers(work, scale, folder))


def misses(work: Path, scale: float, folder: Path | None = None) -> Iterator[Sequence[str]]:
    return worst_of(_answers(work, scale, folder))
