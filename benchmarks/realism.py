"""How realistic each contender's synthetic rows are, and how long they take to learn and draw."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from benchmarks import fidelity, hospital
from benchmarks.launch import measure, version
from benchmarks.timings import duration, lead
from benchmarks.worker import read_table

PEERS = ("mostlyai", "arfpy", "sdv")
SEEDS = 3


def scores(
    synthetic: pd.DataFrame, train: pd.DataFrame, test: pd.DataFrame, target: str
) -> list[float]:
    synthetic = synthetic[list(train)].astype(dict.fromkeys(train.select_dtypes("number"), float))
    return [
        fidelity.detect(synthetic, train, test),
        fidelity.nearer(synthetic, train, test),
        fidelity.pairs(synthetic, train),
        fidelity.auc(synthetic, train, test, target),
        fidelity.effects(synthetic, train),
    ]


def realism(work: Path, scale: float, folder: Path | None = None) -> Iterator[Sequence[str]]:
    """`folder` has NAME.train.csv and NAME.test.csv for each NAME in its targets.json."""
    if folder is None:
        hospital.write_tables(folder := work, scale)
    yield "Table", "Contender", "Detect", "Nearer", "Pairs", "AUC", "Effects", "Time", "Our lead"
    jobs = {
        "ihh_er, `synthesize`": ("ihh_er", "synthesize"),
        "ihh_er, `learn`": ("ihh_er", "learn_and_sample"),
    } | {peer: (peer, "synthesize") for peer in filter(version, PEERS)}
    for name, target in json.loads((folder / "targets.json").read_text()).items():
        paths = [folder.resolve() / f"{name}.{part}.csv" for part in ("train", "test")]
        train, test = map(read_table, paths)
        title = f"{name}, {len(train):,} rows of {train.shape[1]}"
        auc, seconds = fidelity.auc(train, train, test, target), []
        yield title, "Real rows", "", "", "", f"{auc:.3f}", "", "", ""
        for label, (contender, job) in jobs.items():
            run = measure(work, contender, job, paths[0], len(test), SEEDS)
            drawn = (read_table(work / file) for file in run["answer"])
            means = pd.DataFrame(scores(rows, train, test, target) for rows in drawn).mean()
            seconds.append(run["warm"])
            ratio = lead(seconds[-1] / seconds[0]) if contender in PEERS else ""
            yield "", label, *(f"{x:.3f}" for x in means), duration(seconds[-1]), ratio
