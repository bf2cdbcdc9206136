"""The two tables on exports. Each function yields its heading and then its rows."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

import ihh_er as ihh
from benchmarks.exports import study
from benchmarks.exports.layout import Layout
from benchmarks.exports.scores import Scorer
from benchmarks.launch import ContenderFailed, measure, version
from benchmarks.timings import duration, lead

CONTENDERS = ("ihh_er", "mostlyai", "mostlyai_sdk", "sdv")
SEEDS = 3
GENERATED = Layout(
    "visits",
    "MRN",
    "Visit ID",
    ["MRN", "Name", "Visit ID"],
    ["Birth date", "Arrival", "Departure", "Triaged", "Measured", "Given", "Drawn"],
    {"visits": ["Wait + Care != Stay", "Departure <= Arrival"]},
)
# Of the MIMIC-IV-ED demo, which comes as it is published: too small to split, and so to score.
MIMIC = Layout(
    "edstays",
    "subject_id",
    "stay_id",
    ["subject_id", "stay_id", "hadm_id"],
    ["intime", "outtime", "charttime"],
)


@dataclass(frozen=True, eq=False)
class Case:
    """`train` is the folder that the contenders learn from."""

    name: str
    train: Path
    layout: Layout


def write_generated(folder: Path, visits: int, seed: int = 0) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in ihh.example_tables(visits, seed).items():
        rows.to_csv(folder / f"{name}.csv", index=False)


@functools.cache
def cases(work: Path, scale: float, folder: Path | None) -> list[Case]:
    """Each NAME in `folder` has layout.json, train/ and test/. One called mimic has its files."""
    if folder is None:
        for seed, part in enumerate(("train", "test")):
            write_generated(work / "generated" / part, max(int(4_000 * scale), 200), seed)
        return [Case("generated", work / "generated" / "train", GENERATED)]
    paths, mimic = sorted(folder.resolve().glob("*/layout.json")), folder.resolve() / "mimic"
    split = [Case(path.parent.name, path.parent / "train", Layout.read(path)) for path in paths]
    return split + [Case("mimic", mimic, MIMIC)] * mimic.is_dir()


@functools.cache
def _stand_ins(work: Path, case: Case) -> dict[str, dict[str, Any]]:
    """Each contender's answer is a folder for each seed, or none if a peer fails."""
    case.layout.write(work / "layout.json")
    runs = {}
    for contender in filter(version, CONTENDERS):
        out = work / f"{case.name}-{contender}"
        try:
            runs[contender] = measure(work, contender, "export", case.train, out, SEEDS)
        except ContenderFailed as failure:
            if contender == "ihh_er":
                raise
            errors = re.findall(r"\w+Error: (.*)", str(failure)) or ["it gave no reason"]
            runs[contender] = {"answer": [], "error": errors[-1]}
    return runs


def exports(work: Path, scale: float, folder: Path | None = None) -> Iterator[Sequence[str]]:
    """The time is that of learning, and of drawing one stand-in."""
    scores = {"rows": ".3f", "people": ".3f", "nearer": ".3f", "broken": ".3f", "exposed": ".0f"}
    yield "Export", "Contender", *map(str.capitalize, scores), "Time", "Our lead"
    for case in (case for case in cases(work, scale, folder) if case.layout != MIMIC):
        scorer, runs = Scorer(case.train.parent, case.layout), _stand_ins(work, case)
        for contender, run in runs.items():
            if not run["answer"]:
                yield "", f"{contender} fails: {run['error']}", *[""] * (len(scores) + 2)
                continue
            means = pd.DataFrame(scorer.scores(Path(x)) for x in run["answer"]).mean()
            figures = [_figure(means[name], form) for name, form in scores.items()]
            is_ours, ratio = contender == "ihh_er", run["warm"] / runs["ihh_er"]["warm"]
            time = duration(run["warm"])
            yield case.name * is_ours, contender, *figures, time, "" if is_ours else lead(ratio)


def research(work: Path, scale: float, folder: Path | None = None) -> Iterator[Sequence[str]]:
    """The script's answers. Those on held-out people show how far chance alone moves them."""
    yield "Export", "Question", "Real", "Held out", *filter(version, CONTENDERS)
    for case in (case for case in cases(work, scale, folder) if case.name in study.EXPORTS):
        held_out = [] if case.layout == MIMIC else [case.train.with_name("test")]
        drawn = [run["answer"] for run in _stand_ins(work, case).values()]
        real, *others = (
            pd.DataFrame(study.answers(Path(x), study.EXPORTS[case.name]) for x in folders).mean()
            for folders in ([case.train], held_out, *drawn)
        )
        for i, question in enumerate(real.index):
            figures = (_figure(answers.get(question), ",.4g") for answers in (real, *others))
            yield case.name * (i == 0), question, *figures


def _figure(value: float | None, form: str) -> str:
    return "" if pd.isna(value) else format(value, form)
