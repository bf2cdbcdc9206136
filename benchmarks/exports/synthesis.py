"""How long the slowest kinds of job take `synthesize`, and how good each stand-in is."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ihh_er as ihh
from benchmarks import fidelity, inputs
from benchmarks.exports.tables import write_generated
from benchmarks.fitting import linked_columns
from benchmarks.launch import measure
from benchmarks.timings import duration
from benchmarks.worker import read_table


def with_codes(rows: int, columns: int = 50, codes: int = 700) -> pd.DataFrame:
    """Of the columns, three have codes that go with a number."""
    frame, rng, each = linked_columns(rows, columns - 3), np.random.default_rng(0), codes // 7
    for i in (1, 3, 5):
        chapter = pd.qcut(frame[f"v{i}"], 7, labels=False)
        code = each * chapter + (rng.zipf(1.2, rows) - 1) % each
        frame[f"code{i}"] = "D" + code.astype(str)
    return frame


def visits_with_codes(rows: int) -> pd.DataFrame:
    """48 columns, of which 15 have blanks and six have 2,100 codes that go with a number."""
    frame, rng = linked_columns(rows, 42), np.random.default_rng(0)
    for i in range(1, 12, 2):
        code = 300 * pd.qcut(frame[f"v{i}"], 7, labels=False) + (rng.zipf(1.2, rows) - 1) % 300
        frame[f"code{i}"] = "D" + code.astype(str)
    for i in range(13, 42, 2):
        frame[f"v{i}"] = frame[f"v{i}"].mask(rng.random(rows) < 0.2)
    return frame


def with_patients(visits: pd.DataFrame) -> pd.DataFrame:
    """With a patient and an arrival before the other columns. A patient has 2.7 visits."""
    rng, size = np.random.default_rng(0), len(visits)
    minutes = np.sort(rng.integers(10**6, size=size))
    arrivals = pd.Timestamp("2022") + pd.to_timedelta(minutes, "min")
    keys = {"Patient ID": 100_000 + rng.integers(0.4 * size, size=size), "Arrival": arrivals}
    return pd.DataFrame(keys, visits.index).join(visits)


def with_blanks(rows: int) -> pd.DataFrame:
    """75 columns. Most are in panels of five, which are blank together in 10% to 80% of rows."""
    frame, rng = linked_columns(rows, 75), np.random.default_rng(0)
    is_blank = rng.random((rows, 15)) < [0, 0, 0, *np.linspace(0.1, 0.8, 12)]
    return frame.mask(is_blank.repeat(5, axis=1))


def with_a_long_stay(rows: int, people: int = 500, seed: int = 0) -> pd.DataFrame:
    """Ten readings of each of the people, and `rows` of one more."""
    rng, person = np.random.default_rng(seed), np.repeat(range(people + 1), [*[10] * people, rows])
    steps = pd.DataFrame(
        {"gap": rng.integers(5, 60, len(person)), "pulse": rng.normal(size=len(person))}
    )
    walks, start = steps.groupby(person).cumsum(), rng.integers(500_000, size=people + 1)[person]
    return pd.DataFrame(
        {
            "Patient ID": person,
            "Time": pd.Timestamp("2024") + pd.to_timedelta(start + walks["gap"], "min"),
            "Pulse": (90 + 30 * np.sin(person + walks["pulse"] / 10)).round(),
        }
    )


def last_readings(readings: pd.DataFrame) -> pd.DataFrame:
    """A row for each person: their last two pulses, and the minutes between them."""
    readings = readings.assign(Time=pd.to_datetime(readings["Time"])).sort_values("Time")
    before = readings.groupby("Patient ID").shift()
    minutes = (readings["Time"] - before["Time"]).dt.total_seconds() / 60
    rows = readings.assign(Before=before["Pulse"], Minutes=minutes)
    return rows.groupby("Patient ID")[["Pulse", "Before", "Minutes"]].last()


def event_log(rows: int, people: int = 100, codes: int = 7_000, seed: int = 0) -> pd.DataFrame:
    """Events that come in runs of one chapter of codes. Each code's values have their own scale."""
    rng, each = np.random.default_rng(seed), codes // 7
    person = np.sort(rng.integers(people, size=rows))
    chapter = rng.integers(7, size=rows)[np.cumsum(rng.random(rows) < 0.2) % rows]
    shares = 1 / np.arange(1, each + 1)
    code = each * chapter + rng.choice(each, rows, p=shares / shares.sum())
    gaps = pd.Series(rng.exponential(20 + 10 * chapter).astype(int) + 1)
    minutes = rng.integers(500_000, size=people)[person] + gaps.groupby(person).cumsum()
    return pd.DataFrame(
        {
            "Patient ID": 10_000 + person,
            "Time": pd.Timestamp("2020") + pd.to_timedelta(minutes, "min"),
            "Code": pd.Series(code).map("E{:04}".format),
            "Value": rng.lognormal(1 + code % 5, 0.3).round(1),
        }
    )


def successive_events(log: pd.DataFrame) -> pd.DataFrame:
    """Each event but a person's first, with the chapter of the one before and the gap since."""
    log = log.assign(Time=pd.to_datetime(log["Time"]), Chapter=log["Code"].str[:2])
    log = log.sort_values(["Patient ID", "Time"], kind="stable")
    before = log.groupby("Patient ID").shift()
    minutes = (log["Time"] - before["Time"]).dt.total_seconds() / 60
    rows = log[["Code", "Value", "Chapter"]].assign(Before=before["Chapter"], Minutes=minutes)
    return rows[minutes.notna()]


def many_tables(people: int, tables: int, seed: int = 0) -> dict[str, pd.DataFrame]:
    """People, and tables of three dated results for each, which rise with age."""
    rng, person = np.random.default_rng(seed), np.arange(people).repeat(3)
    age = rng.integers(18, 90, people)
    export = {"people": pd.DataFrame({"Patient ID": 10_000 + np.arange(people), "Age": age})}
    for i in range(1, tables):
        days = pd.to_timedelta(rng.integers(1_000, size=len(person)), "D")
        rows = {"Patient ID": 10_000 + person, f"Date {i}": pd.Timestamp("2020") + days}
        rows[f"Ward {i}"] = rng.choice([f"{x} {i}" for x in ("East", "West", "North")], len(person))
        rows[f"Result {i}"] = rng.normal(age[person] / 10 + i, 2).round(1)
        export[f"table{i}"] = pd.DataFrame(rows)
    return export


def first_results(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each person, with one result from each table."""
    parts = (tables[name].groupby("Patient ID").first() for name in sorted(tables))
    return pd.concat(parts, axis=1).filter(regex="Age|Result")


def joined_visits(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """A row for each visit, with something from each linked file, and no keys or times."""
    visits = tables["visits"].merge(tables["patients"], "left", "MRN").set_index("Visit ID")
    triage, vitals, diagnoses, medications = (
        rows.groupby("Visit ID")
        for rows in (
            tables["triage"],
            tables["vitals"].sort_values("Measured"),
            tables["diagnoses"],
            tables["medications"],
        )
    )
    parts = [
        triage[["Temperature", "Pain"]].first(),
        vitals.agg(First=("Pulse", "first"), Last=("Pulse", "last"), Readings=("Pulse", "size")),
        vitals[["Pressure"]].first(),
        diagnoses[["Code"]].first(),
        medications[["Drug"]].first(),
    ]
    return visits[["Sex", "Age", "Acuity", "Complaint", "Wait", "Care", "Disposition"]].join(parts)


def synthesis(work: Path, scale: float) -> Iterator[Sequence[str]]:
    """Each is the command, from reading the files to writing the stand-in that is then scored."""

    def rows(stated: int) -> int:
        return max(int(stated * scale), 300)

    def line(
        title: str,
        source: str,
        read: Callable[[Path], pd.DataFrame],
        held_out: pd.DataFrame,
        is_tenfold: bool = False,
    ) -> list[str]:
        runs.append(own := measure(work, "ihh_er_fits", "synthesize", source, f"drawn-{source}"))
        drawn, real = read(work / own["answer"]), read(work / source)
        detect, links = fidelity.against_held_out(drawn, held_out)
        growth = f"{own['warm'] / runs[-2]['warm']:.1f}x" if is_tenfold else ""
        scores = f"{len(drawn) / len(real):.2f}", f"{detect:.3f}", f"{links:.2f}"
        return [title, duration(own["warm"]), f"{own['peak']:,.0f} MB", growth, *scores]

    def flat(
        title: str, generate: Callable[[int], pd.DataFrame], size: int, is_tenfold: bool = False
    ) -> list[str]:
        train, held_out = fidelity.with_held_out(generate, rows(size))
        inputs.write_csv(train, work / "flat.csv")
        return line(f"{size:,} rows of {title}", "flat.csv", read_table, held_out, is_tenfold)

    def read_folder(folder: Path) -> dict[str, pd.DataFrame]:
        return {file.stem: read_table(file) for file in folder.glob("*.csv")}

    def read_linked(folder: Path) -> pd.DataFrame:
        return joined_visits(read_folder(folder))

    runs: list[dict[str, Any]] = []
    yield "`synthesize`", "Time", "Peak memory", "Times that of a tenth", "Size", "Detect", "Links"
    yield flat("50 columns, three with 700 codes", with_codes, 100_000)
    visits, held_out = fidelity.with_held_out(visits_with_codes, rows(100_000))
    inputs.write_csv(with_patients(visits), work / "visits.csv")
    title = "100,000 visits of returning patients in 50 columns, six with 2,100 codes"
    yield line(title, "visits.csv", read_table, held_out)
    yield flat("75 columns with many blanks", with_blanks, 10_000)

    inputs.write_csv(with_a_long_stay(rows(10_000)), work / "stays.csv")
    held_out = last_readings(with_a_long_stay(10, fidelity.HELD_OUT, seed=1))
    title = "500 people with 10 rows, and one with 10,000"
    yield line(title, "stays.csv", lambda path: last_readings(read_table(path)), held_out)

    for i, (size, codes) in enumerate([(900_000, 7_000), (10_000, 70), (100_000, 70)]):
        inputs.write_csv(event_log(rows(size), codes=codes), work / "events.csv")
        held_out = successive_events(event_log(fidelity.HELD_OUT, codes=codes, seed=1))
        title = f"A log of 100 people, with {size:,} rows and {codes:,} codes"
        yield line(title, "events.csv", lambda x: successive_events(read_table(x)), held_out, i > 1)

    for i, n in enumerate((3, 30)):
        (work / f"tables{n}").mkdir()
        for name, table in many_tables(rows(2_000), n).items():
            table.to_csv(work / f"tables{n}" / f"{name}.csv", index=False)
        held_out = first_results(many_tables(fidelity.HELD_OUT, n, seed=1))
        title = f"{n} tables of 2,000 people"
        yield line(title, f"tables{n}", lambda x: first_results(read_folder(x)), held_out, i > 0)

    held_out = joined_visits(ihh.example_tables(fidelity.HELD_OUT, seed=1))
    for i, size in enumerate((2_000, 20_000, 200_000)):
        write_generated(work / "linked", rows(size))
        yield line(f"Eight linked files, {size:,} visits", "linked", read_linked, held_out, i > 0)
    for i, size in enumerate((100_000, 1_000_000)):
        yield flat("25 columns", functools.partial(linked_columns, columns=25), size, i > 0)
    for i, n in enumerate((10, 100)):
        yield flat(f"{n} columns", functools.partial(linked_columns, columns=n), 10_000, i > 0)
    for i, n in enumerate((70, 700)):
        generate = functools.partial(with_codes, columns=10, codes=n)
        yield flat(f"10 columns, three with {n} codes", generate, 20_000, i > 0)
