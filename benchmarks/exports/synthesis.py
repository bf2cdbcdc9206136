"""How long the slowest kinds of job take, and how `synthesize` grows with its input."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import inputs
from benchmarks.exports.tables import write_generated
from benchmarks.fitting import linked_columns
from benchmarks.launch import measure
from benchmarks.timings import duration


def with_codes(rows: int) -> pd.DataFrame:
    """50 columns, of which three have 700 codes that go with a number."""
    frame, rng = linked_columns(rows, 47), np.random.default_rng(0)
    for i in (1, 3, 5):
        chapter = pd.qcut(frame[f"v{i}"], 7, labels=False)
        code = 100 * chapter + (rng.zipf(1.2, rows) - 1) % 100
        frame[f"code{i}"] = "D" + code.astype(str)
    return frame


def with_blanks(rows: int) -> pd.DataFrame:
    """75 columns. Most are in panels of five, which are blank together in 10% to 80% of rows."""
    frame, rng = linked_columns(rows, 75), np.random.default_rng(0)
    is_blank = rng.random((rows, 15)) < [0, 0, 0, *np.linspace(0.1, 0.8, 12)]
    return frame.mask(is_blank.repeat(5, axis=1))


def with_a_long_stay(rows: int) -> pd.DataFrame:
    """Ten readings of each of 500 people, and `rows` of one more."""
    rng, person = np.random.default_rng(0), np.repeat(range(501), [*[10] * 500, rows])
    steps = pd.DataFrame(
        {"gap": rng.integers(5, 60, len(person)), "pulse": rng.normal(size=len(person))}
    )
    walks, start = steps.groupby(person).cumsum(), rng.integers(500_000, size=501)[person]
    return pd.DataFrame(
        {
            "Patient ID": person,
            "Time": pd.Timestamp("2024") + pd.to_timedelta(start + walks["gap"], "min"),
            "Pulse": (90 + 30 * np.sin(person + walks["pulse"] / 10)).round(),
        }
    )


def synthesis(work: Path, scale: float) -> Iterator[Sequence[str]]:
    """Each is the command, from reading the files to writing the stand-in."""

    def rows(stated: int) -> int:
        return max(int(stated * scale), 300)

    def line(title: str, source: Path, before: dict[str, Any] | None = None) -> list[str]:
        runs.append(measure(work, "ihh_er_fits", "synthesize", source))
        growth = f"{runs[-1]['warm'] / before['warm']:.1f}x" if before else ""
        return [title, duration(runs[-1]["warm"]), f"{runs[-1]['peak']:,.0f} MB", growth]

    def file(frame: pd.DataFrame) -> Path:
        inputs.write_csv(frame, work / "synthesis.csv")
        return work / "synthesis.csv"

    runs: list[dict[str, Any]] = []
    yield "`synthesize`", "Time", "Peak memory", "Times that of a tenth"
    yield line("100,000 rows of 50 columns, three with 700 codes", file(with_codes(rows(100_000))))
    yield line("10,000 rows of 75 columns with many blanks", file(with_blanks(rows(10_000))))
    yield line("500 people with 10 rows, and one with 10,000", file(with_a_long_stay(rows(10_000))))
    for i, visits in enumerate((2_000, 20_000, 200_000)):
        write_generated(work / "linked", rows(visits))
        yield line(
            f"Seven linked files, {visits:,} visits", work / "linked", runs[-1] if i else None
        )
    for i, size in enumerate((100_000, 1_000_000)):
        source = file(linked_columns(rows(size), 25))
        yield line(f"{size:,} rows of 25 columns", source, runs[-1] if i else None)
