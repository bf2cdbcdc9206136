"""How realistic each contender's synthetic rows are, and how long it takes to learn them."""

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
    ]


def realism(work: Path, scale: float, folder: Path | None = None) -> Iterator[Sequence[str]]:
    """`folder` has NAME.train.csv and NAME.test.csv for each NAME in its targets.json."""
    if folder is None:
        hospital.write_tables(folder := work, scale)
    yield "Table", "Contender", "Detect", "Nearer", "Pairs", "AUC", "Learning", "Our lead"
    for name, target in json.loads((folder / "targets.json").read_text()).items():
        paths = [folder.resolve() / f"{name}.{part}.csv" for part in ("train", "test")]
        train, test = map(read_table, paths)
        title = f"{name}, {len(train):,} rows of {train.shape[1]}"
        yield (
            title,
            "Real rows",
            "",
            "",
            "",
            f"{fidelity.auc(train, train, test, target):.3f}",
            "",
            "",
        )
        ours = measure(work, "ihh_er", "synthesize", paths[0], len(test), SEEDS)
        for contender in filter(version, ("ihh_er", *PEERS)):
            own = (
                ours
                if contender == "ihh_er"
                else measure(work, contender, "synthesize", paths[0], len(test), SEEDS)
            )
            found = pd.DataFrame(
                scores(read_table(work / x), train, test, target) for x in own["answer"]
            )
            ratio = "" if own is ours else lead(own["warm"] / ours["warm"])
            yield "", contender, *(f"{x:.3f}" for x in found.mean()), duration(own["warm"]), ratio
