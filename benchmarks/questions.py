"""Questions on large networks, and the rows and answers of learned ones."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import ihh_er as ihh
from benchmarks import hospital, inputs
from benchmarks.timings import Race, chance, run

LARGE = {"munin": 1_041, "munin1": 186, "link": 724}  # their numbers of nodes
SCORED = {"alarm": 1_000_000, "hepar2": 300_000, "andes": 100_000}  # rows
_QUESTIONS, _PREDICTED = 2, 10
# For a table that is drawn from and one that is asked about: its name, and that of a stand-in.
_DRAWN, _ASKED = ("nhamcs", "blood_tests"), ("diabetes", "visits")


def write_diagnoses(work: Path, name: str, net: ihh.Network, leaves: int | None) -> None:
    """Questions on a random ancestor of so many random leaves, and rows to predict one for."""
    rng, graph, rows = np.random.default_rng(0), net.graph, inputs.codes(net, 0, _PREDICTED)
    ends, asked = [own for own in graph.nodes if not graph.children(own)], []
    for i in range(_QUESTIONS):
        known = rng.permutation(ends)[:leaves].tolist()
        target = str(rng.choice(sorted(graph.ancestors(known) - {*known})))
        asked.append((target, {own: f"s{rows[own][i]}" for own in known}))
    (work / f"{name}.json").write_text(json.dumps(asked))
    rows = rows.drop(columns=asked[0][0])
    inputs.write_csv(rows.mask(rng.random(rows.shape) < 0.2, -1), work / f"{name}.csv")


def write_prescriptions(work: Path, labels: int) -> None:
    """Each diagnosis has a few usual drugs, and each drug its own rate of admission."""
    rng, n = np.random.default_rng(0), 100 * labels
    dx = rng.integers(labels, size=n)
    drug = (dx + rng.geometric(0.2, n)) % labels
    admitted = np.where(rng.random(n) < rng.beta(2, 8, labels)[drug], "Yes", "No")
    frame = pd.DataFrame({"Dx": dx, "Drug": drug}).map("s{}".format).assign(Admitted=admitted)
    inputs.write_csv(frame, work / "prescriptions.csv")


def _learned(work: Path, scale: float, folder: Path | None, names: Sequence[str]) -> str:
    """Saves the model of the first table that there is, with a question on it. Gives its name."""
    name = names[0]
    if not (folder and (folder / f"{name}.train.csv").exists()):
        hospital.write_tables(folder := work, scale)
        name = names[1]
    net = ihh.learn(folder / f"{name}.train.csv")
    ihh.save(net, work / f"{name}-model.json")
    target = json.loads((folder / "targets.json").read_text())[name]
    groups = [x for x, own in net.columns.items() if x != target and 2 <= len(own.labels) <= 10]
    by = max(groups, key=lambda x: len(net.labels(x)), default=None)
    (work / f"{name}.json").write_text(json.dumps([target, by]))
    return name


def questions(
    work: Path, scale: float, networks: Path | None = None, folder: Path | None = None
) -> Iterator[Sequence[str]]:
    nets, made_up = inputs.networks(
        work, networks, LARGE | {x: inputs.STAND_INS[x] for x in SCORED}
    )
    shown = {name: f"a stand-in for {name}" if name in made_up else name for name in nets}
    races = []
    for name, leaves in (("munin", None), ("munin1", 10), ("link", 10)):
        write_diagnoses(work, name, nets[name], leaves)
        title = (
            f"{_QUESTIONS} first calls of `query`, {shown[name]}, {leaves or 'all'} leaves known"
        )
        races.append(Race(title, ("diagnose", name), ("pyagrum",), judged_on="first"))
    for name in ("munin", "link"):
        for form in ("frame", "dict"):
            title = f"First `predict`, {shown[name]}, {_PREDICTED} rows in a {form}, 20% blank"
            races.append(Race(title, ("predict_few", name, form), ("pyagrum",), judged_on="first"))

    write_prescriptions(work, labels := max(int(1_000 * scale), 100))
    title = f"First interval, Dx -> Drug -> Admitted, {labels:,} labels"
    races.append(Race(title, ("interval",), ("numpy",), 0.04 / labels**0.5, "first"))
    asked = _learned(work, scale, folder, _ASKED)
    for verb, tolerance in (("query", 0.01), ("compare", 0.03)):  # both sides answer by sampling
        title = f"First `{verb}` by a column, the learned {asked} model"
        races.append(Race(title, ("ask_learned", asked, verb), ("numpyro",), tolerance, "first"))

    drawn, rows = _learned(work, scale, folder, _DRAWN), max(int(1_000_000 * scale), 10_000)
    for verb, tolerance in (("sample", chance(rows / 10)), ("log_prob", 1e-3)):
        title = f"`{verb}`, the learned {drawn} model, {rows:,} rows"
        races.append(Race(title, (f"{verb}_learned", drawn, rows), ("numpyro",), tolerance))
    title = f"`sample`, {shown['alarm']}, {rows:,} rows"
    races.append(Race(title, ("sample", "alarm", rows), ("bnlearn",), chance(rows)))
    for name, most in SCORED.items():
        n = int(most * scale)
        inputs.write_csv(inputs.codes(nets[name], 0, n), work / f"{name}.csv")
        title = f"`log_prob`, {shown[name]}, {n:,} rows"
        races.append(Race(title, ("log_prob", name), ("bnlearn",), 1e-4))
    yield from run(work, races)
