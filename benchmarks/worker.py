"""Times one job of one contender in a process of its own, and prints the result as JSON.

A job is a function that sets up, untimed, and returns a `Job`.
"""

import gc
import importlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.exports.layout import Layout, Nest


class Job(NamedTuple):
    run: Callable[[], Any]  # returns only when its result is ready
    answer: Callable[[Any], Any]  # untimed: what is checked or scored of the last result
    rows: int = 1
    repeats: int = 7


def question() -> tuple[str, dict[str, str]]:
    own = asked("question")
    return own["target"], own["given"]


def asked(name: str) -> Any:
    return json.loads(Path(f"{name}.json").read_text())


def spread(rows: Any, most: int = 100) -> Any:
    """So many rows of an array or a frame, evenly spaced, so that no block of it goes unchecked."""
    count = min(most, len(rows))
    return rows.take(np.arange(count) * len(rows) // count, axis=0)


def pair_shares(events: Iterable[Any]) -> np.ndarray:
    """For each pair of boolean columns, the share of rows with both. A lost link changes it."""
    matrix = np.array([np.asarray(event) for event in events], np.float32)
    return (matrix @ matrix.T / matrix.shape[1])[np.triu_indices(len(matrix))]


def first_label_shares(rows: Any, first: object = 0) -> np.ndarray:
    """`pair_shares` of each column's first label, with the columns in the order of their names."""
    return pair_shares(np.asarray(rows[name]) == first for name in sorted(rows))


def shares_at_most(rows: dict[str, Any], net: Any) -> np.ndarray:
    """`pair_shares` of each column's first label, or of its numbers up to about the median."""
    middles = {
        name: np.median(column.ranges.low) + column.ranges.step / 2 if column.ranges else 0
        for name, column in net.columns.items()
    }
    return pair_shares(np.asarray(rows[name]) <= middle for name, middle in middles.items())


def command(*arguments: object) -> None:
    """Runs `ihh-er` in this process, and ends the job if it fails."""
    from ihh_er.cli.main import main

    if status := main(list(map(str, arguments))):
        raise SystemExit(status)


def codes(name: str) -> pd.DataFrame:
    return pd.read_csv(f"{name}.csv", dtype=np.int32)


def labels(name: str, sizes: dict[str, int]) -> pd.DataFrame:
    """A file of codes as a categorical frame."""
    return pd.DataFrame(
        {
            column: pd.Categorical.from_codes(values, [f"s{i}" for i in range(sizes[column])])
            for column, values in codes(name).items()
        }
    )


def read_table(path: str | Path) -> pd.DataFrame:
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def synthesis(
    learn: Callable[..., Any],
    draw: Callable[..., pd.DataFrame],
    path: str,
    seeds: str,
    repeats: int = 0,
) -> Job:
    """Times `learn` on a table and one draw. The answer names a file of rows for each seed."""
    train = read_table(path)

    def run() -> tuple[Any, pd.DataFrame]:
        model = learn(train)
        return model, draw(model, 0)

    def files(result: tuple[Any, pd.DataFrame]) -> list[str]:
        model, first = result
        names = [f"synthetic-{seed}.csv" for seed in range(int(seeds))]
        for seed, name in enumerate(names):
            (draw(model, seed) if seed else first).to_csv(name, index=False)
        return names

    return Job(run, files, len(train), repeats)


def stand_ins(learn: Callable[[], Any], write: Callable[..., None], out: str, seeds: str) -> Job:
    """Times `learn` on an export and one stand-in. The answer names a folder for each seed."""
    folders = [Path(f"{out}-{seed}") for seed in range(int(seeds))]

    def run() -> Any:
        model = learn()
        write(model, 0, folders[0])
        return model

    def written(model: Any) -> list[str]:
        for seed, folder in enumerate(folders[1:], 1):
            write(model, seed, folder)
        return list(map(str, folders))

    return Job(run, written, repeats=0)


def nested_stand_ins(
    learn: Callable[[Nest], Any], draw: Callable[..., Any], train: str, out: str, seeds: str
) -> Job:
    """For a peer, which is given the keys, the types and the split into people and visits."""
    nest = Nest(train, Layout.read("layout.json"))
    return stand_ins(
        lambda: learn(nest), lambda model, _, to: nest.write(draw(model, nest), to), out, seeds
    )


def peak_megabytes() -> float:
    """On Linux `ru_maxrss` starts from the parent's peak, so /proc is asked instead."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e3
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main(contender: str, name: str, *arguments: str) -> None:
    job = getattr(importlib.import_module(f"benchmarks.contenders.with_{contender}"), name)(
        *arguments
    )
    seconds = []
    gc.collect()  # or a full collection that the setup made due could fall in the first call
    for _ in range(1 + job.repeats):
        result, start = None, time.perf_counter()
        result = job.run()
        seconds.append(time.perf_counter() - start)
    measured = {
        "first": seconds[0],
        "warm": statistics.median(seconds[1:] or seconds),
        "rows": job.rows,
        "peak": peak_megabytes(),
        "answer": job.answer(result),
    }
    print(json.dumps(measured, default=lambda array: np.asarray(array).tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
