"""How often 95% intervals hold the truth, and how far the fitted joint is from it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import ihh_er as ihh
from benchmarks import hard_questions

_POPULATION = 1_000_000  # rows, whose answers stand for the truth

QUESTIONS = {
    "H, given a weekend": ("Hospitalized", {"Day-of-Week": ["Sat", "Sun"]}, "Yes"),
    "High Fever, given H": ("Condition", {"Hospitalized": "Yes"}, "High Fever"),
    "A": ("Antibiotics", {}, "Yes"),
}


def accuracy(work: Path, scale: float) -> Iterator[Sequence[str]]:
    truth, rng = ihh.er.network(), np.random.default_rng(0)

    def holed(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.mask(rng.random(frame.shape) < 0.3)

    def joint(net: ihh.Network) -> pd.Series:
        return ihh.query(net, truth.graph.nodes, level=None)["probability"]

    def covers(net: ihh.Network, target: str, given: dict, label: str) -> bool:
        _, lower, upper = ihh.query(net, target, given).loc[label]
        return lower <= ihh.query(truth, target, given).loc[label, "probability"] <= upper

    ways = [
        ("`fit`", 500, ihh.fit),
        ("`fit`, 30% of cells blank", 500, lambda frame: ihh.fit(holed(frame))),
        ("The same, complete rows only", 500, lambda frame: ihh.fit(holed(frame).dropna())),
    ]
    for epsilon in (1, 0.1):
        ways += [
            (
                f"`release`, epsilon {epsilon}",
                n,
                lambda f, e=epsilon: ihh.release(f, e, {"unit": "row"}),
            )
            for n in (500, 10_000)
        ]
    yield "Model", "Rows", *QUESTIONS, "Total variation from the truth"
    for title, n, make in ways:
        keys = jax.random.split(jax.random.key(0), max(int(500 * scale), 1))
        nets = [make(ihh.decode(truth, ihh.sample(key, truth, n))) for key in keys]
        rates = [np.mean([covers(net, *asked) for net in nets]) for asked in QUESTIONS.values()]
        distance = np.mean([(joint(net) - joint(truth)).abs().sum() / 2 for net in nets])
        yield title, f"{n:,}", *(f"{rate:.1%}" for rate in rates), f"{distance:.3f}"


def hard_answers(files: int, most: int = 16) -> pd.DataFrame:
    """A row for each hard question and way to answer it, on so many files of each hard table.

    It has whether the interval held the truth, and its width over that of the raw counts.
    """
    rng, results = np.random.default_rng(0), []
    for make, n in hard_questions.TABLES.items():
        population = make(rng, _POPULATION)
        labels = population.select_dtypes(exclude="number")
        population = population.assign(**labels.astype("category"))  # which is quicker to search
        for rows in (make(rng, n) for _ in range(files)):
            learned = ihh.learn(rows)
            for graph, questions in hard_questions.batches(rows, most, rng):
                fitted = ihh.fit(rows, graph)
                for asked in (x for x in questions if x.can_be_counted(rows)):
                    truth, raw = asked.of_rows(population).value, asked.of_rows(rows)
                    answers = raw, asked.of_model(fitted), asked.of_model(learned)
                    results += [
                        (asked.kind, way, x.lower <= truth <= x.upper, x.width / raw.width)
                        for way, x in zip(("raw counts", "fit", "learn"), answers, strict=True)
                    ]
    return pd.DataFrame(results, columns=["kind", "way", "covered", "width"])


def shrinkage(work: Path, scale: float) -> Iterator[Sequence[str]]:
    yield "Kind", "Under", "Questions", "Covered", "Width"
    for names, own in hard_answers(max(int(scale), 1)).groupby(["kind", "way"], sort=False):
        yield *names, str(len(own)), f"{own['covered'].mean():.1%}", f"{own['width'].median():.2f}"
