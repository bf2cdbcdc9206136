"""How often 95% intervals hold the truth, and how far the fitted joint is from it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import ihh_er as ihh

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
