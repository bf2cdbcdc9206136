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
from benchmarks import fidelity, inputs
from benchmarks.launch import checked, measure, version
from benchmarks.worker import read_table


class Race(NamedTuple):
    title: str
    job: tuple[object, ...]
    peers: tuple[str, ...]
    tolerance: float = 1e-5
    judged_on: str = "warm"


def chance(rows: float) -> float:
    """Six standard errors, at most, of the gap between a share's values in two such samples."""
    return 6 * (0.5 / rows) ** 0.5


def races(scale: float) -> list[Race]:
    rows, few = int(1_000_000 * scale), 10_000
    return [
        Race(
            "`sample`, alarm, 1M rows",
            ("sample", "alarm", rows),
            ("bnlearn", "numpyro", "pgmpy", "pyagrum"),
            chance(rows / 10),
        ),
        Race(
            "First `sample`, andes, 10,000 rows",
            ("sample", "andes", few),
            ("numpyro", "bnlearn"),
            chance(few),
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
        runs = checked(work, race.job, race.tolerance, race.peers)
        ours = runs["ihh_er"]
        for name, own in runs.items():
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
    jobs = {  # each with the tolerance of its check
        "`fit`, ER CSV, 1M rows": (("fit_csv", "er-tenth"), 1e-5),
        "`fit`, ER CSV, 10M rows": (("fit_csv", "er"), 1e-5),
    }
    for millions in (1, 10, 100):
        rows = int(millions * 1e6 * scale)
        jobs[f"`ihh-er sample` to Parquet, {millions}M rows"] = ("write_rows", rows), chance(rows)
    for nodes in inputs.CHAINS:
        job = "sample", f"nodes{nodes}", 10_000
        jobs[f"`sample`, 10,000 rows, {nodes:,} nodes"] = job, chance(10_000)
    for title, (job, tolerance) in jobs.items():
        own = checked(work, job, tolerance)["ihh_er"]
        warm = "" if job[0] == "write_rows" else duration(own["warm"])
        yield title, duration(own["first"]), warm, f"{own['peak']:,.0f} MB"


def start_up(work: Path, scale: float) -> Iterator[Sequence[str]]:
    def timed(runs: int, *command: object) -> tuple[float, str]:
        """The median time, and what the last run printed."""
        seconds, options = [], {"cwd": work, "text": True, "stderr": subprocess.DEVNULL}
        for _ in range(runs):
            start = time.perf_counter()
            printed = subprocess.check_output(list(map(str, command)), **options)
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds), printed

    def row(title: str, ours: float, result: str) -> Sequence[str]:
        return title, duration(ours), duration(bare), f"{ours / bare:.1f}x", result

    train, held_out = fidelity.with_held_out(ihh.example_export, 1_000)
    ihh.save(ihh.learn(train), work / "small.json")
    program, (bare, _) = (
        Path(sys.executable).with_name("ihh-er"),
        timed(30, sys.executable, "-c", ""),
    )
    yield "Command", "Start to end", "A bare Python", "Ratio", "Result"
    seconds, printed = timed(30, program, "--help")
    if not printed.startswith("usage: ihh-er"):
        raise SystemExit("`ihh-er --help` printed no help.")
    yield row("`ihh-er --help`", seconds, "")
    seconds, _ = timed(5, program, "sample", "small.json", "-o", "small.csv")
    drawn = read_table(work / "small.csv")
    result = fidelity.in_words(drawn, held_out[held_out.columns.intersection(drawn.columns)])
    yield row("`ihh-er sample` of a small learned model", seconds, result)
