"""Measures ihh_er beside its peers, checks that the answers agree, and prints Markdown tables."""

import argparse
import functools
import importlib.metadata
import importlib.util
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import ihh_er as ihh
from benchmarks import inputs

HERE = Path(__file__).parent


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
        Race("`log_prob`, alarm, 1M rows", ("log_prob",), ("bnlearn", "numpyro"), 1e-4),
        Race("`fit`, alarm, 1M rows in a frame", ("fit_frame",), ("bnlearn", "pgmpy")),
        Race("`fit`, ER CSV, 10M rows", ("fit_csv", "er"), ("pgmpy", "duckdb")),
        Race("`predict`, alarm, 5 columns known", ("predict", "five"), ("pyagrum",)),
        Race("`predict`, alarm, 20% blank", ("predict", "blanks"), ("pyagrum",)),
        Race("Repeated `query`, alarm", ("query",), ("pyagrum", "pgmpy")),
        Race("ER sample, plain loop", ("student", "sample"), ("numpyro",)),
        Race("ER log-prob, plain loop", ("student", "log_prob"), ("numpyro",)),
    ]


@functools.cache
def version(contender: str) -> str | None:
    """None if the contender is absent."""
    if contender != "bnlearn":
        return importlib.util.find_spec(contender) and importlib.metadata.version(contender)
    if not shutil.which("Rscript"):
        return None
    asked = ["Rscript", "-e", 'cat(format(packageVersion("bnlearn")))']
    return subprocess.run(asked, capture_output=True, text=True).stdout or None


def measure(work: Path, contender: str, *job: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.worker", contender]
    if contender == "bnlearn":
        command = ["Rscript", str(HERE / "contenders" / "with_bnlearn.R")]
    environment = os.environ | {"PYTHONPATH": str(HERE.parent)}
    done = subprocess.run(
        [*command, *map(str, job)], cwd=work, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{contender} failed at {job}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def rate(per_second: float) -> str:
    return f"{per_second / 1e6:.3g}M" if per_second >= 1e6 else f"{round(per_second, -1):,.0f}"


def speed(work: Path, scale: float) -> Iterator[Sequence[str]]:
    yield "Job", "Contender", "First call", "Warm", "Rows/s, warm", "Our lead"
    for race in races(scale):
        ours = measure(work, "ihh_er", *race.job)
        for name in filter(version, ("ihh_er", *race.peers)):
            own = ours if name == "ihh_er" else measure(work, name, *race.job)
            if not np.allclose(own["answer"], ours["answer"], rtol=0, atol=race.tolerance):
                raise SystemExit(f"{name} and ihh_er disagree on {race.title}.")
            lead = own[race.judged_on] / own["rows"] / (ours[race.judged_on] / ours["rows"])
            verdict = f"{lead:,.{0 if lead > 20 else 1 if lead > 1 else 2}f}x" + " (we lose)" * (
                lead < 1
            )
            yield (
                race.title if own is ours else "",
                name + f" ({own['rows']:,} rows)" * (own["rows"] != ours["rows"]),
                duration(own["first"]),
                duration(own["warm"]),
                rate(own["rows"] / own["warm"]) if own["rows"] > 1 else "",
                "" if own is ours else verdict,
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
        gaps = [f"{bic(frame, own['answer']) - truth:+,.1f}" if own else "" for own in (ours, tabu)]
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
    def median(*command: object) -> float:
        seconds = []
        for _ in range(30):
            start = time.perf_counter()
            subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - start)
        return statistics.median(seconds)

    bare, ours = (
        median(sys.executable, "-c", ""),
        median(Path(sys.executable).with_name("ihh-er"), "--help"),
    )
    yield "`ihh-er --help`", "A bare Python", "Ratio"
    yield duration(ours), duration(bare), f"{ours / bare:.1f}x"


def main() -> None:
    tables = {table.__name__: table for table in (speed, learning, growth, start_up)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("networks", nargs="?", type=Path, help="a folder with alarm.bif and others")
    parser.add_argument("--only", choices=tables, action="append", help="print this table alone")
    parser.add_argument("--scale", type=float, default=1, help="use this share of the stated rows")
    args = parser.parse_args()
    if args.networks and not args.networks.is_dir():
        parser.error(f"{args.networks} is not a folder")

    names = ["ihh_er", "jax", "numpyro", "pandas", "pgmpy", "pyagrum", "bnlearn", "duckdb"]
    print(f"Python {platform.python_version()} on {os.cpu_count()} {platform.machine()} cores.")
    print(", ".join(f"{name} {version(name)}" for name in names if version(name)) + ".")
    if absent := [name for name in names if not version(name)]:
        print(f"Skipped, because absent: {', '.join(absent)}.")
    with tempfile.TemporaryDirectory() as work:
        if made_up := inputs.prepare(Path(work), args.networks, args.scale):
            print(f"Generated networks of the same size stand in for {', '.join(made_up)}.")
        for name in args.only or tables:
            print()
            for i, row in enumerate(tables[name](Path(work), args.scale)):
                print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (i == 0), flush=True)


if __name__ == "__main__":
    main()
