"""The fits that are not plain counting: blanks, many labels, many columns and many rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import ihh_er as ihh
from benchmarks import inputs
from benchmarks.launch import measure, version
from benchmarks.timings import bic, duration, lead


def linked_columns(rows: int, columns: int) -> pd.DataFrame:
    """Each depends on two earlier ones. Half have two to four labels, and half are numbers."""
    rng, scores, frame = np.random.default_rng(0), [], {}
    for i in range(columns):
        parents = rng.choice(i, min(i, 2), replace=False)
        signs = rng.choice([-1, 1], len(parents))
        own = np.random.default_rng([1, i]).normal(size=rows)
        own += sum(0.7 * sign * scores[j] for sign, j in zip(signs, parents, strict=True))
        scores.append(own / own.std())
        labels = np.array([*"abcd"])[np.digitize(scores[i], [-0.8, 0, 0.9][: 1 + i % 3])]
        frame[f"v{i}"] = np.round(50 + 10 * scores[i], 1) if i % 2 else labels
    return pd.DataFrame(frame)


def prepare(work: Path, scale: float) -> None:
    rng, rows = np.random.default_rng(0), max(int(10_000 * scale), 500)

    def write(name: str, frame: pd.DataFrame, blank: float = 0) -> None:
        frame = frame.mask(rng.random(frame.shape) < blank) if blank else frame
        inputs.write_csv(frame, work / f"{name}.csv")

    alarm = pd.read_csv(work / "alarm.csv", nrows=rows)
    write("alarm-blanks", alarm.map("s{}".format), 0.2)
    write("alarm-few-blanks", alarm[:500].map("s{}".format), 0.2)

    # A chain of categorical columns, and a chain of normal ones that each depend on one of those.
    mixed = {"c0": rng.integers(3, size=rows)}
    for i in range(1, 4):
        is_copy = rng.random(rows) < 0.5
        mixed[f"c{i}"] = np.where(is_copy, mixed[f"c{i - 1}"], rng.integers(3, size=rows))
    for i in range(6):
        mixed[f"x{i}"] = rng.normal(mixed[f"c{i % 4}"] + 0.6 * mixed.get(f"x{i - 1}", 0))
    write("mixed", pd.DataFrame(mixed), 0.5)

    first = rng.integers(400, size=2 * rows)
    pair = pd.DataFrame({"A": first, "B": (first + rng.geometric(0.1, len(first))) % 400})
    write("labels", pair.map("s{}".format), 0.01)

    chain = ihh.sample(jax.random.key(0), ihh.load(work / "nodes100.bif"), max(rows // 5, 500))
    shuffled = rng.permutation(list(chain))  # or their order would give the graph away
    write("nodes100-0", pd.DataFrame(jax.device_get(chain))[shuffled])
    write("wide", linked_columns(max(rows // 5, 500), 100))
    for columns in (25, 250):
        write(f"columns{columns}", linked_columns(300, columns))
    tall = linked_columns(100 * rows, 25)
    for name, share in (("tall", 1), ("tall-tenth", 10), ("tall-hundredth", 100)):
        write(name, tall[: len(tall) // share])


def fitting(work: Path, scale: float) -> Iterator[Sequence[str]]:
    def ours(*job: object) -> dict[str, Any]:
        return measure(work, "ihh_er_fits", *job)

    def row(title: str, own: dict[str, Any], result: str = "") -> Sequence[str]:
        return title, "ihh_er", duration(own["warm"]), f"{own['peak']:,.0f} MB", result, ""

    def beside(own: dict[str, Any], name: str, peer: dict[str, Any], result: str = "") -> tuple:
        return "", name, duration(peer["warm"]), "", result, lead(peer["warm"] / own["warm"])

    def check(own: dict[str, Any], name: str, peer: dict[str, Any], tolerance: float) -> None:
        if not np.allclose(own["answer"], peer["answer"], rtol=0, atol=tolerance):
            raise SystemExit(f"{name} and ihh_er disagree on a fitted table.")

    prepare(work, scale)
    yield "Job", "Contender", "Time", "Peak memory", "Result", "Our lead"

    yield row("`fit`, alarm, 1M rows in a frame", own := measure(work, "ihh_er", "fit_frame"))
    if version("bnlearn"):
        check(own, "bnlearn", peer := measure(work, "bnlearn", "fit_frame"), 1e-5)
        yield beside(own, "bnlearn", peer)

    yield row("`fit`, alarm, 10,000 rows, 20% blank", ours("fit_blanks", "alarm-blanks"))
    if version("pyagrum"):  # it would take minutes on the rows above
        job = "fit_blanks", "alarm-few-blanks"
        yield row("`fit`, alarm, 500 rows, 20% blank", own := ours(*job), "With intervals")
        check(own, "pyagrum", peer := measure(work, "pyagrum_fits", *job), 0.01)
        yield beside(own, "pyagrum", peer, "EM alone")
    yield row("`fit`, 4 categorical and 6 normal columns, 10,000 rows, 50% blank", ours("mixed"))
    own = ours("many_labels")
    title = "`fit` and `save`, a table of 400 by 400 labels, 20,000 rows, 1% blank"
    yield row(title, own, f"A file of {own['answer'] / 1e6:.1f} MB")

    frame = pd.read_csv(work / "nodes100-0.csv")
    truth = bic(frame, ihh.load(work / "nodes100.bif").graph.edges)

    def gain(found: dict[str, Any]) -> str:
        return f"BIC {bic(frame, found['answer']) - truth:+z,.0f} from the true graph's"

    own = measure(work, "ihh_er", "learn", "nodes100", 0)
    yield row("`learn`, 100 categorical columns, 2,000 rows", own, gain(own))
    if version("bnlearn"):
        peer = measure(work, "bnlearn", "learn", "nodes100", 0)
        yield beside(own, "bnlearn's tabu", peer, gain(peer))
    yield row("`learn`, 50 categorical columns and 50 numbers, 2,000 rows", ours("learn", "wide"))

    before = None
    for rows, name in (("10,000", "tall-hundredth"), ("100,000", "tall-tenth"), ("1M", "tall")):
        own = ours("learn", name)
        growth = f"{own['warm'] / before:.1f}x the time of a tenth" if before else ""
        yield row(f"`learn`, 25 columns, {rows} rows", own, growth)
        before = own["warm"]
    for verb in ("update", "report"):
        yield row(f"`{verb}`, the model of 10,000 rows, on as many", ours(verb, "tall-hundredth"))
    yield row("`load` and `save`, that model", ours("load_and_save", "tall-hundredth"))
    for verb in ("learn", "report"):
        narrow, wide = (ours(verb, f"columns{columns}") for columns in (25, 250))
        yield row(f"`{verb}`, 300 rows of 25 columns", narrow)
        growth = f"{wide['warm'] / narrow['warm']:.1f}x the time of 25"
        yield row(f"`{verb}`, 300 rows of 250 columns", wide, growth)
