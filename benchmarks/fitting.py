"""The fits that are not plain counting: blanks, many labels, many columns and many rows."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import ihh_er as ihh
from benchmarks import fidelity, inputs
from benchmarks.launch import check_agreement, checked, measure, version
from benchmarks.timings import bic, duration, lead
from benchmarks.worker import read_table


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


def two_chains(rows: int) -> pd.DataFrame:
    """A chain of categorical columns, and one of normal ones that each depend on one of those."""
    rng = np.random.default_rng(0)
    columns = {"c0": rng.integers(3, size=rows)}
    for i in range(1, 4):
        is_copy = rng.random(rows) < 0.5
        columns[f"c{i}"] = np.where(is_copy, columns[f"c{i - 1}"], rng.integers(3, size=rows))
    for i in range(6):
        columns[f"x{i}"] = rng.normal(columns[f"c{i % 4}"] + 0.6 * columns.get(f"x{i - 1}", 0))
    return pd.DataFrame(columns)


def prepare(work: Path, scale: float) -> dict[str, pd.DataFrame]:
    """Writes each job's rows as NAME.csv, and returns other rows like them, with no blanks."""
    rng, rows, held_out = np.random.default_rng(0), max(int(10_000 * scale), 500), {}

    def write(name: str, frame: pd.DataFrame, others: Any = None, blank: float = 0) -> None:
        frame = frame.mask(rng.random(frame.shape) < blank) if blank else frame
        inputs.write_csv(frame, work / f"{name}.csv")
        held_out[name] = others

    def linked(rows: int, columns: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        return fidelity.with_held_out(functools.partial(linked_columns, columns=columns), rows)

    alarm = pd.read_csv(work / "alarm.csv", nrows=rows).map("s{}".format)
    others = inputs.codes(ihh.load(work / "alarm.bif"), 1, fidelity.HELD_OUT).map("s{}".format)
    write("alarm-blanks", alarm, others, blank=0.2)
    write("alarm-few-blanks", alarm[:500], others, blank=0.2)
    write("mixed", *fidelity.with_held_out(two_chains, rows), blank=0.5)

    first = rng.integers(400, size=2 * rows)
    pair = pd.DataFrame({"A": first, "B": (first + rng.geometric(0.1, len(first))) % 400})
    write("labels", pair.map("s{}".format), blank=0.01)

    chain = ihh.sample(jax.random.key(0), ihh.load(work / "nodes100.bif"), max(rows // 5, 500))
    shuffled = rng.permutation(list(chain))  # or their order would give the graph away
    write("nodes100-0", pd.DataFrame(jax.device_get(chain))[shuffled])
    write("wide", *linked(max(rows // 5, 500), 100))
    for columns in (25, 250):
        write(f"columns{columns}", *linked(300, columns))
    tall, others = linked(100 * rows, 25)
    for name, share in (("tall", 1), ("tall-tenth", 10), ("tall-hundredth", 100)):
        write(name, tall[: len(tall) // share], others)
    return held_out


def _drawn(model: Path) -> pd.DataFrame:
    net = ihh.load(model)
    rows = ihh.decode(net, ihh.sample(jax.random.key(0), net, fidelity.HELD_OUT // 2))
    return rows.astype(object).infer_objects()


def _near_share(pairs: pd.DataFrame) -> float:
    """How often B is at most 20 labels after A. It would be 5% if the two were not linked."""
    a, b = (pairs.dropna()[name].str[1:].astype(int) for name in "AB")
    return ((b - a) % 400).between(1, 20).mean()


def fitting(work: Path, scale: float) -> Iterator[Sequence[str]]:
    def ours(*job: object) -> dict[str, Any]:
        return measure(work, "ihh_er_fits", *job)

    def row(title: str, own: dict[str, Any], result: str = "") -> Sequence[str]:
        return title, "ihh_er", duration(own["warm"]), f"{own['peak']:,.0f} MB", result, ""

    def beside(own: dict[str, Any], name: str, peer: dict[str, Any], result: str = "") -> tuple:
        return "", name, duration(peer["warm"]), "", result, lead(peer["warm"] / own["warm"])

    def score(name: str, model: str | None = None) -> str:
        return fidelity.in_words(_drawn(work / f"{model or name}.json"), held_out[name])

    def verdicts(own: dict[str, Any]) -> str:
        on_own_rows, on_shuffled = own["answer"]
        return f"Failed verdicts: {on_own_rows}, and {on_shuffled} with the columns shuffled"

    held_out = prepare(work, scale)
    yield "Job", "Contender", "Time", "Peak memory", "Result", "Our lead"

    runs = checked(work, ["fit_frame"], 1e-5, ["bnlearn"])
    yield row("`fit`, alarm, 1M rows in a frame", runs["ihh_er"])
    if "bnlearn" in runs:
        yield beside(runs["ihh_er"], "bnlearn", runs["bnlearn"])

    own = ours("fit_blanks", "alarm-blanks")
    yield row("`fit`, alarm, 10,000 rows, 20% blank", own, score("alarm-blanks", "fitted"))
    if version("pyagrum"):  # it would take minutes on the rows above
        own = ours(*(job := ("fit_blanks", "alarm-few-blanks")))
        result = f"{score('alarm-few-blanks', 'fitted')}; with intervals"
        yield row("`fit`, alarm, 500 rows, 20% blank", own, result)
        peer = measure(work, "pyagrum_fits", *job)
        check_agreement(own["answer"], peer["answer"], 0.01, "pyagrum and ihh_er disagree on EM.")
        yield beside(own, "pyagrum", peer, "EM alone")
    title = "`fit`, 4 categorical and 6 normal columns, 10,000 rows, 50% blank"
    yield row(title, ours("mixed"), score("mixed", "fitted"))
    own = ours("many_labels")
    drawn, real = map(_near_share, (_drawn(work / "labels.json"), read_table(work / "labels.csv")))
    title = "`fit` and `save`, a table of 400 by 400 labels, 20,000 rows, 1% blank"
    result = f"B is near A in {drawn:.0%}, and in the rows in {real:.0%}"
    yield row(title, own, f"{result}; a file of {own['answer'] / 1e6:.1f} MB")

    frame = pd.read_csv(work / "nodes100-0.csv")
    truth = bic(frame, ihh.load(work / "nodes100.bif").graph.edges)

    def gain(found: dict[str, Any]) -> str:
        return f"BIC {bic(frame, found['answer']) - truth:+z,.0f} from the true graph's"

    own = measure(work, "ihh_er", "learn", "nodes100", 0)
    yield row("`learn`, 100 categorical columns, 2,000 rows", own, gain(own))
    if version("bnlearn"):
        peer = measure(work, "bnlearn", "learn", "nodes100", 0)
        yield beside(own, "bnlearn's tabu", peer, gain(peer))
    title = "`learn`, 50 categorical columns and 50 numbers, 2,000 rows"
    yield row(title, ours("learn", "wide"), score("wide"))

    before = None
    for rows, name in (("10,000", "tall-hundredth"), ("100,000", "tall-tenth"), ("1M", "tall")):
        own = ours("learn", name)
        growth = f"; {own['warm'] / before:.1f}x the time of a tenth" if before else ""
        yield row(f"`learn`, 25 columns, {rows} rows", own, score(name) + growth)
        before = own["warm"]
    own = ours("update", name := "tall-hundredth")
    check_agreement(own["answer"], 2, 0, "`update` did not count every row.")
    yield row("`update`, the model of 10,000 rows, on as many", own, score(name, "fitted"))
    own = ours("report", name)
    yield row("`report`, the model of 10,000 rows, on as many", own, verdicts(own))
    if not (own := ours("load_and_save", name))["answer"]:
        raise SystemExit("`load` and `save` changed a model.")
    yield row("`load` and `save`, that model", own)
    for verb in ("learn", "report"):
        before = None
        for columns in (25, 250):
            own = ours(verb, name := f"columns{columns}")
            result = score(name) if verb == "learn" else verdicts(own)
            growth = f"; {own['warm'] / before:.1f}x the time of 25" if before else ""
            yield row(f"`{verb}`, 300 rows of {columns} columns", own, result + growth)
            before = own["warm"]
