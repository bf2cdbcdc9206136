"""The tables of times. Each function yields its heading and then its rows."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import ihh_er as ihh
from benchmarks import inputs
from benchmarks.launch import measure, version


class Race(NamedTuple):
    title: str
    job: tuple[object, ...]
    peers: tuple[str, ...]
    tolerance: float = 1e-5
    judged_on: str = "warm"


def races(scale: float) -> list[Race]:
    rows, few = int(1_000_000 * scale), 10_000
    chance = 3 / (rows / 10) ** 0.5  # six standard errors of a share in the smallest sample
    return [
        Race(
            "`sample`, alarm, 1M rows",
            ("sample", "alarm", rows),
            ("bnlearn", "numpyro", "pgmpy", "pyagrum"),
            chance,
        ),
        Race(
            "First `sample`, andes, 10,000 rows",
            ("sample", "andes", few),
            ("numpyro", "bnlearn"),
            0.04,
            "first",
        ),
        Race("`log_prob`, alarm, 1M rows", ("log_prob", "alarm"), ("bnlearn", "numpyro"), 1e-4),
        Race("`fit`, alarm, 1M rows in a frame", ("fit_frame",), ("bnlearn", "pgmpy")),
        Race("`fit`, ER CSV, 10M rows", ("fit_csv", "er"), ("pgmpy", "duckdb")),
        Race("`predict`, alarm, 5 columns known", ("predict", "five"), ("pyagrum",)),
        Race("`predict`, alarm, 20% blank", ("predict", "blanks"), ("pyagrum",)),
        Race("Repeated `query`, alarm", ("query",), ("pyagrum", "pgmpy")),
        Race("ER sample, plain loop", ("student", "sample"), ("numpyro",)),
        Race("ER log-prob, plain loop", ("student", "log_prob"), ("numpyro",)),
    ]


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def rate(per_second: float) -> str:
    if per_second >= 1e6:
        return f"{per_second / 1e6:.3g}M"
    return f"{round(per_second, -1 if per_second >= 100 else 0):,.0f}"


def lead(ratio: float) -> str:
    if ratio < 1:
        return f"{ratio:.2f}x (we lose)"
    return f"{ratio:,.0f}x" if ratio > 20 else f"{ratio:.1f}x"


def speed(work: Path, scale: float) -> Iterator[Sequence[str]]:
    return run(work, races(scale))


def run(work: Path, races: Iterable[Race]) -> Iterator[Sequence[str]]:
    yield "Job", "Contender", "First call", "Warm", "Rows/s, warm", "Our lead"
    for race in races:
        ours = measure(work, "ihh_er", *race.job)
        for name in filter(version, ("ihh_er", *race.peers)):
            own = ours if name == "ihh_er" else measure(work, name, *race.job)
            if not np.allclose(own["answer"], ours["answer"], rtol=0, atol=race.tolerance):
                raise SystemExit(f"{name} and ihh_er disagree on {race.title}.")
            ratio = own[race.judged_on] / own["rows"] / (ours[race.judged_on] / ours["rows"])
            is_repeated = own["warm"] != own["first"]
            yield (
                race.title if own is ours else "",
                name + f" ({own['rows']:,} rows)" * (own["rows"] != ours["rows"]),
                duration(own["first"]),
                duration(own["warm"]) if is_repeated else "",
                rate(own["rows"] / own["warm"]) if is_repeated and own["rows"] > 1 else "",
                "" if own is ours else lead(ratio),
            )


def bic(frame: pd.DataFrame, edges: Iterable[Sequence[str]]) -> float:
    """By pandas, so that neither contender marks its own work."""
    total, edges = 0.0, list(edges)
    for name in frame:
        parents = [a for a, b in edges if b == name]
        cells = frame.value_counts([*parents, name])
        rows = cells.groupby(parents).transform("sum") if parents else len(frame)
        free = (frame[name].nunique() - 1) * frame[parents].nunique().prod()
        total += (cells * np.log(cells / rows)).sum() - free * np.log(len(frame)) / 2
    return total


def learning(work: Path, scale: float) -> Iterator[Sequence[str]]:
    yield (
        "Network",
        "Seed",
        "Our BIC less the true graph's",
        "tabu's",
        "Our time",
        "tabu's",
        "Ratio",
    )
    for name, seed in inputs.LEARNED:
        frame = pd.read_csv(work / f"{name}-{seed}.csv")
        truth = bic(frame, ihh.load(work / f"{name}.bif").graph.edges)
        ours, tabu = (
            measure(work, c, "learn", name, seed) if version(c) else None
            for c in ("ihh_er", "bnlearn")
        )
        gaps = [f"{bic(frame, x['answer']) - truth:+z,.1f}" if x else "" for x in (ours, tabu)]
        times = [duration(own["warm"]) if own else "" for own in (ours, tabu)]
        yield name, str(seed), *gaps, *times, f"{ours['warm'] / tabu['warm']:.1f}x" if tabu else ""


def growth(work: Path, scale: float) -> Iterator[Sequence[str]]:
    yield "Job", "First call", "Warm", "Peak memory"
    jobs = {
        "`fit`, ER CSV, 1M rows": ("fit_csv", "er-tenth"),
        "`fit`, ER CSV, 10M rows": ("fit_csv", "er"),
    }
    for millions in (1, 10, 100):
        jobs[f"`ihh-er sample` to Parquet, {millions}M rows"] = (
            "write_rows",
            int(millions * 1e6 * scale),
        )
    for nodes in inputs.CHAINS:
        jobs[f"`sample`, 10,000 rows, {nodes:,} nodes"] = "sample", f"nodes{nodes}", 10_000
    for title, job in jobs.items():
        own = measure(work, "ihh_er", *job)
        warm = "" if job[0] == "write_rows" else duration(own["warm"])
        yield title, duration(own["first"]), warm, f"{own['peak']:,.0f} MB"


def start_up(work: Path, scale: float) -> Iterator[Sequence[str]]:
    def median(runs: int, *command: object) -> float:
        seconds = []
        for _ in range(runs):
            start = time.perf_counter()
            subprocess.run(list(map(str, command)), check=True, cwd=work, capture_output=True)
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds)

    ihh.save(ihh.learn(ihh.example_export(1_000)), work / "small.json")
    program, bare = Path(sys.executable).with_name("ihh-er"), median(30, sys.executable, "-c", "")
    yield "Command", "Start to end", "A bare Python", "Ratio"
    for title, runs, arguments in (
        ("`ihh-er --help`", 30, "--help"),
        ("`ihh-er sample` of a small learned model", 5, "sample small.json -o small.csv"),
    ):
        ours = median(runs, program, *arguments.split())
        yield title, duration(ours), duration(bare), f"{ours / bare:.1f}x"
