"""Inputs that differ by one person give sums that differ by no more than the noise is sized for.

The sums are those that `release` hands to its accountant.
"""

import csv
import datetime
import decimal
import enum
import functools
import random
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import ihh_er as ihh
from benchmarks import hospital
from benchmarks.code_books import CODE_BOOKS
from ihh_er.tables.readers import delimited, sources
from tests.privacy.recorder import MeasuredError, Recorder, record

CODES = ["250.0", "250.00", "V45"]
Sex = enum.Enum("Sex", {"FEMALE": "F", "MALE": "M"}, type=str)

# For each column: its rules, the kinds of value that a crowd may have, and one person's oddities.
COLUMNS = {
    "code": ({"labels": CODES}, [CODES, [250.0], [250]], ["V45", 250.0, 250.5, "250.00"]),
    "flag": ({"labels": [0, 1]}, [[0, 1], [1.0], [1, True], [0, False]], [True, 1, "1", 0.5]),
    "dose": (
        {"bins": [0, 2, 5_000]},
        [[1.25, 3], [1.234, 3], ["1.234"], ["1,5", "3"]],
        ["0,5", "0.5", 7],
    ),
    "heat": (
        {"range": [0, 2_000], "step": 0.001},
        [[1.25, 37], [1.234, 37], ["1.234", "37"], ["1e3", "+5", ".5", "5."], ["1,5", "3"]],
        ["0,5", "0.5", "1.250", "inf", "0x10", 7, -3],
    ),
    "seen": (
        {"weekday_of": "seen"},
        [[datetime.datetime(2025, 3, 4)], ["2025-03-04", "14/03/2025"], ["03/04/2025"]],
        ["13/04/2025", "04/13/2025", datetime.datetime(2025, 3, 9, 23, 30)],
    ),
    "sex": ({"labels": ["F", "M"]}, [list(Sex), ["F", "M"], [Sex.FEMALE, "M"]], [1, "F", Sex.MALE]),
    "Asthma": ({"labels": ["Asthma"]}, [["Asthma", None], [None]], ["Asthma"]),
    "Gout": ({"labels": ["Gout", "a;b"]}, [["Gout", None], [None], ["a;b", "Gout"]], ["Gout"]),
}
ODD_CELLS = [None, "NA", " ", 'a "b"', "a,b", "x;y", "two\nlines", "Total"]
ODD_CELLS += [decimal.Decimal("250.00"), -0.0, 1e300, "who", "code"]
STRAY_QUOTES = ['"', '"open', '"open', 'shut"']
NOTES = ['cut of 3"', '"']

# For each way to name a crowd: other people whose identifiers look like one of the crowd's.
CROWDS = [
    (lambda i: i, ["2,000", "2.000", "002", "2.0", "2,0", " 2", "+2", "'2", 2.5]),
    (lambda i: 2_000 + i, ["2,000", "2.000", "2 000", "2'000", "2e3", "2"]),
    (lambda i: float(i), ["2,000", "02", "2.00", 2.5]),
    (lambda i: f"Ab{i}", ["aB3", "Ab03", "Ab 3", "Ab3 ", ' "Ab3"', "\uff21b3"]),
    (lambda i: f"{i}-A", ["003-A", "3-a", "3A"]),
    (lambda i: 123_456_789 + i, ["123,456,789", "1.23457E+08"]),
    (lambda i: 10**17 + i, ["1e+17"]),
]
# Each is one person, whose rows may spell the identifier in any of these ways.
STRANGERS = [
    ["1,234", 1234],
    ["1.234.567", "1 234 567", 1_234_567],
    [999, 999.0, "0999", "999.0", " 999"],
    ["Weiß", "WEISS"],
    *([name] for name in (999.5, "SUM0423", "Total", "who", None)),
]
# A crowd's identifiers, and the spellings of one more person's.
ORDINARY = [(crowd, [crowd(10)]) for crowd, _ in CROWDS]
PEOPLE = [(crowd, [lookalike]) for crowd, lookalikes in CROWDS for lookalike in lookalikes]
PEOPLE += [(CROWDS[0][0], spellings) for spellings in STRANGERS] + ORDINARY
TITLES = [[["Visits of 2025"], []], [['A "title']], [["Filter:", "who"]], [["sep=;"]]]
HEADINGS = [" {} ", "{}?", '"{}', '"{}', '"{}""', '{}"', "{}\n"]


class Export(NamedTuple):
    """What two neighbouring files have in common."""

    titles: list
    header: list
    separator: str
    identifier_type: type  # in a format that has types, if they are all whole numbers


def some_spec(rng, by_person):
    names = rng.sample(sorted(COLUMNS), rng.randint(1, 3))
    spec = {"graph": "; ".join(names), "columns": {name: COLUMNS[name][0] for name in names}}
    return spec | ({"unit": "who", "max_rows": rng.randint(1, 3)} if by_person else {"unit": "row"})


def some_export(rng, names, varies_header):
    header, titles = list(names), []
    if varies_header:
        position = rng.choice([-1, rng.randrange(len(header))])
        header[position] = rng.choice(HEADINGS).format(header[position])
        titles = rng.choice([[], rng.choice(TITLES)])
    return Export(titles, header, rng.choice(",,,;\t"), rng.choice([int, float, np.float32]))


def neighbours(seed):
    """A spec, an export, and two lists of rows. The second has one more person. [] is a gap.

    Each pair is hard in one way, since most that were hard in several would only be refused.
    """
    rng, hard = random.Random(seed), ("cells", "header", "identifiers")[seed % 3]
    in_turn = PEOPLE[seed // 3 % len(PEOPLE)]
    identifier, spellings = in_turn if hard == "identifiers" else rng.choice(ORDINARY)
    spec = some_spec(rng, by_person=hard == "identifiers" or rng.random() < 0.5)
    names = ["who"] * (spec["unit"] == "who" or rng.random() < 0.6) + list(spec["columns"])
    names += ["Notes"] * (hard == "header" and rng.random() < 0.6)
    # The first kind of value of each column is one that is never refused.
    kinds = {name: COLUMNS[name][1][: None if hard == "cells" else 1] for name in spec["columns"]}
    usual = {name: rng.choice(kinds[name]) for name in kinds} | {"Notes": ["ok"]}
    spells_the_header = hard == "header" and "Notes" not in names

    def row(who, values):
        return [who if name == "who" else rng.choice(values(name)) for name in names]

    def odd(name):
        if hard == "cells":
            return rng.choice([COLUMNS[name][2]] * 3 + [ODD_CELLS, STRAY_QUOTES])
        if spells_the_header:
            return [name]
        return NOTES if name == "Notes" else [None]

    crowd = [row(identifier(i % 10), usual.get) for i in range(30)]
    if rng.random() < 0.5:  # runs of one value, so that whole batches have one type
        crowd.sort(key=lambda cells: repr(cells[-1]))
    if rng.random() < (0.7 if spells_the_header else 0.3):
        crowd.insert(rng.randrange(len(crowd)), row(identifier(20), odd))
    if rng.random() < 0.5:
        crowd.insert(rng.randrange(len(crowd)), [])
    everyone = list(crowd)
    for who in spellings * rng.randint(1, 4) if spec["unit"] == "who" else spellings[:1]:
        after_gap = everyone.index([]) + 1 if [] in everyone else 0
        place = rng.choice([0, 0, after_gap, len(everyone), rng.randrange(len(everyone))])
        everyone.insert(place, row(who, odd))
    return spec, some_export(rng, names, hard == "header"), crowd, everyone


def text_of(cell):
    return "" if cell is None else cell.value if isinstance(cell, Sex) else str(cell)


def as_csv(export, rows, folder):
    with (folder / "v.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=export.separator)
        writer.writerows(map(text_of, row) for row in [*export.titles, export.header, *rows])
    return file.name


def as_unescaped_text(export, rows, folder):
    """As a careless exporter writes it: some cells are quoted, and no quote is escaped."""

    def written(cell):
        text = text_of(cell)
        return f'"{text}"' if set(text) & set("V,;") and '"' not in text else text

    lines = (export.separator.join(map(written, r)) for r in [*export.titles, export.header, *rows])
    (folder / "v.csv").write_text("\n".join(lines) + "\n", "utf-8")
    return folder / "v.csv"


def as_workbook(export, rows, folder):
    book = openpyxl.Workbook()
    for row in [*export.titles, export.header, *rows]:
        book.active.append([cell.value if isinstance(cell, Sex) else cell for cell in row])
    book.save(folder / "v.xlsx")
    return folder / "v.xlsx"


def typed_columns(export, rows):
    columns = dict(zip(export.header, zip(*filter(None, rows), strict=True), strict=True))
    if set(map(type, columns.get("who", [None]))) == {int}:
        columns["who"] = list(map(export.identifier_type, columns["who"]))
    return columns


def as_objects(export, rows, folder):
    columns = typed_columns(export, rows).items()
    return pd.DataFrame({name: pd.Series(list(cells), dtype=object) for name, cells in columns})


def as_arrow(export, rows):
    """Each column has the type of its cells if they have one, and is text otherwise."""
    columns = typed_columns(export, rows)
    for name, cells in columns.items():
        if len({type(cell) for cell in cells if cell is not None}) > 1:
            columns[name] = [None if cell is None else text_of(cell) for cell in cells]
    return pa.table({name: pa.array(cells) for name, cells in columns.items()})


def as_typed_frame(export, rows, folder):
    return as_arrow(export, rows).to_pandas()


def as_categories(export, rows, folder):
    return as_typed_frame(export, rows, folder).astype("category")


def as_parquet(export, rows, folder):
    parquet.write_table(as_arrow(export, rows), folder / "v.parquet")
    return folder / "v.parquet"


def as_stata(export, rows, folder):
    frame = as_typed_frame(export, rows, folder).rename(columns=lambda name: name.strip('\n "?'))
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = [text_of(None if pd.isna(cell) else cell) for cell in frame[name]]
    with warnings.catch_warnings(action="ignore"):  # that long identifiers become floats
        frame.to_stata(folder / "v.dta", write_index=False, version=118)
    return folder / "v.dta"


QUICK = [(form, 300) for form in (as_unescaped_text, as_objects, as_parquet)]
FULL = [(form, 2_000) for form in (as_csv, as_unescaped_text, as_objects, as_parquet)]
FULL += [(form, 700) for form in (as_workbook, as_typed_frame, as_categories, as_stata)]


@pytest.mark.parametrize(
    ("form", "pairs"), [*QUICK, *(pytest.param(*case, marks=pytest.mark.study) for case in FULL)]
)
def test_one_person_moves_the_counts_by_no_more_than_the_sensitivity(
    form, pairs, measure, monkeypatch, tmp_path
):
    monkeypatch.setattr(sources, "BATCH_ROWS", 16)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 512)
    reached = 0
    for seed in range(pairs):
        spec, export, *both = neighbours(seed)
        try:
            (fewer, bound, crowd), (more, _, everyone) = (
                measure(form(export, rows, tmp_path), spec) for rows in both
            )
        except ihh.InputError:
            continue
        moved = np.abs(more - fewer).sum()
        assert moved <= bound, f"seed {seed}"
        reached += moved == bound
        crowd, everyone = (Counter(zip(*rows.values(), strict=True)) for rows in (crowd, everyone))
        added, removed = everyone - crowd, crowd - everyone  # this bounds any later query too
        assert not (added and removed), f"seed {seed}"
        assert (added + removed).total() <= max(len(both[1]) - len(both[0]), 3), f"seed {seed}"
    assert reached > pairs / 4  # refusing or ignoring everyone would also keep to the bound


def visits_of_people(rng):
    """Some people come very often, and `town` has common labels and rare ones."""
    frame = hospital.visits(rng, 1_500)
    towns = np.char.add("Town ", rng.zipf(2, len(frame)).astype(str))
    arrivals = np.datetime64("2024-01-01T00:00") + rng.integers(500_000, size=len(frame))
    frame["in"], frame["out"] = arrivals.astype(str), (arrivals + rng.geometric(0.01)).astype(str)
    return frame.assign(who=(600 * rng.random(len(frame)) ** 2).astype(int), town=towns)


def stranger(rng, frame):
    """One more person's rows. They are often the rarest that the spec allows, and all alike."""
    cells = {"town": ["Town 1", "Town 1\0", "TOWN 2", "Nowhere", None]}
    cells |= {name: ["1900-01-07", "2024-06-02 03:00", "2999-01-01", "?", None] for name in TIMES}
    for name, rules in CODE_BOOKS["visits"].items():
        cells[name] = [*rules.get("labels", [-1e9, 1e9]), None]
    size = rng.choice([1, 2, 3, 7, 2_000])
    kinds = size if rng.random() < 0.3 else 1
    rows = {x: rng.choice(np.array(cells[x], object), kinds) for x in frame if x in cells}
    return pd.DataFrame(rows).sample(size, replace=True, random_state=rng).assign(who=9_999)


def held(data, spec, release):
    """The people that a release of these rows hands to its accountant."""

    def stop(self, people):
        raise MeasuredError(people)

    with pytest.MonkeyPatch.context() as monkeypatch:
        record(monkeypatch, base=type("Holder", (Recorder,), {"hold": stop}))
        with pytest.raises(MeasuredError) as stopped:
            release(data, 1.0, spec)
    return stopped.value.args[0]


def distance(first, second, is_l2):
    """Between two answers, in exact integers. An L2 distance is squared."""
    if isinstance(first, dict):
        change = [first.get(key, 0) - second.get(key, 0) for key in {*first, *second}]
    else:
        assert first.dtype.kind == "i"
        change = (first - second).tolist()
    return sum(abs(x) ** (1 + is_l2) for x in change)


RELEASES = {
    "graph": ihh.release,
    "learn": functools.partial(ihh.release, learn=True),
    "stand-in": ihh.release_export,
}
TIMES = {
    "in": {"kind": "time", "range": ["2024-01-01", "2024-12-31"], "format": "%Y-%m-%d %H:%M"},
    "out": {"kind": "time", "range": ["2024-01-01", "2025-01-31"], "after": "in"},
}


@pytest.mark.parametrize("way", RELEASES)
@pytest.mark.parametrize("seeds", [(0, 1), pytest.param(range(2, 8), marks=pytest.mark.study)])
def test_one_person_moves_every_query_by_no_more_than_its_sensitivity(monkeypatch, way, seeds):
    """Each query of a whole release is asked again, of its file plus one person or less one."""
    recorders, reached = record(monkeypatch, seed=0), Counter()
    for seed in seeds:
        rng = np.random.default_rng(seed)
        names = ["age", *rng.choice(["sex", "wait", "acuity", "pregnant"], seed % 3, replace=False)]
        columns = {str(name): CODE_BOOKS["visits"][name] for name in names}
        spec = {"unit": "who", "columns": columns | {"town": {"kind": "categorical"}}}
        spec["columns"] |= TIMES if way == "stand-in" else {}
        spec |= {"max_rows": 3} if seed % 3 == 1 else {}
        spec |= {"graph": " -> ".join(spec["columns"])} if way == "graph" else {}
        frame = visits_of_people(rng)[["who", *spec["columns"]]]
        RELEASES[way](frame, (1, 30)[seed % 2], spec)
        recorder, is_l2 = recorders[-1], way != "graph"
        exact = [query(recorder.people) for query, _ in recorder.asked]
        others = [frame[frame["who"] != who] for who in (0, 1, *frame["who"][:2])]
        others += [pd.concat([frame[:700], stranger(rng, frame), frame[700:]]) for _ in range(10)]
        for other in others:
            people = held(other, spec, RELEASES[way])
            for (query, _), charge, answer in zip(
                recorder.asked, recorder.charges, exact, strict=True
            ):
                moved, most = distance(query(people), answer, is_l2), charge.sensitivity
                assert moved <= most ** (1 + is_l2), f"seed {seed}, {charge.what}"
                reached[charge.what] += moved > 0.8 * most ** (1 + is_l2)
    assert len(reached) == (8 if way == "graph" else 9)
    assert min(reached.values()) >= len(seeds), reached  # so no bound is slack
