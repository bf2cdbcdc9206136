"""How close a learned private release is to its table, and how often its intervals cover."""

import json
import os
import time
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import ihh_er as ihh
from benchmarks import fidelity, hospital
from benchmarks.asking import random_question
from benchmarks.code_books import write_specs
from benchmarks.launch import measure, version
from benchmarks.timings import duration
from benchmarks.worker import read_table

EPSILONS, DELTA = (0.3, 1, 3), 1e-6
RELEASES, QUESTIONS = 5, 40


def privacy(work: Path, scale: float, folder: Path | None = None) -> Iterator[Sequence[str]]:
    """On each table of `folder` that has a NAME.release.toml. dpmm is run once, at epsilon 1."""
    if folder is None:
        hospital.write_tables(folder := work, scale)
        write_specs(work)
    yield "Table", "Contender", "Epsilon", "Pairs", "AUC", "Time", "Covered", "Width"
    for name, target in json.loads((folder / "targets.json").read_text()).items():
        spec, *paths = (
            folder.resolve() / f"{name}.{part}"
            for part in ("release.toml", "train.csv", "test.csv")
        )
        if spec.exists():
            yield from _of_table(work, scale, name, target, spec, paths)


def _of_table(
    work: Path, scale: float, name: str, target: str, spec: Path, paths: Sequence[Path]
) -> Iterator[Sequence[str]]:
    train, test = map(read_table, paths)
    whole, rng = pd.concat([train, test], ignore_index=True), np.random.default_rng(0)

    rules = tomllib.loads(spec.read_text("utf-8"))  # not the file, which would get a ledger

    def scores(rows: pd.DataFrame) -> list[float]:
        rows = rows[list(train)].astype(dict.fromkeys(train.select_dtypes("number"), float))
        return [fidelity.pairs(rows, train), fidelity.auc(rows, train, test, target)]

    title = f"{name}, {len(train):,} rows of {train.shape[1]}"
    yield title, "Real rows", "", "", f"{scores(train)[1]:.3f}", "", "", ""
    for epsilon in EPSILONS:
        found, asked = [], []
        for seed in range(RELEASES):
            start = time.process_time()
            net = ihh.release(paths[0], epsilon, rules, learn=True, delta=DELTA)
            seconds = time.process_time() - start
            rows = ihh.decode(net, ihh.sample(jax.random.key(seed), net, len(test)))
            found.append([*scores(rows.astype(object).infer_objects()), seconds])
            while len(asked) < (seed + 1) * QUESTIONS * scale:
                asked += filter(None, [random_question(net, whole, train.index, rng)])
        (pairs, auc, seconds), (covered, width, raw) = np.mean(found, 0), np.transpose(asked)
        figures = f"{pairs:.3f}", f"{auc:.3f}", duration(seconds), f"{covered.mean():.1%}"
        yield "", "ihh_er", f"{epsilon:g}", *figures, f"{np.median(width / raw):.1f}"
    for method in os.environ.get("DPMM_METHODS", "AIM MST").split() if version("dpmm") else ():
        own = measure(work, "dpmm", "release", method, paths[0], spec, len(test), 1, DELTA)
        pairs, auc = scores(read_table(work / own["answer"][0]))
        yield "", method, "1", f"{pairs:.3f}", f"{auc:.3f}", duration(own["warm"]), "", ""
