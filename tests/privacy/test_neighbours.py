"""Inputs that differ by one person give sums that differ by no more than the noise is sized for.

The sums are those that `release` hands to its accountant.
"""

import csv
import datetime
import decimal
import io
import random
from collections import Counter

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import ihh_er as ihh
from benchmarks import hospital
from benchmarks.code_books import CODE_BOOKS
from ihh_er.privacy.declared import declared_columns
from ihh_er.schema.spec import read_spec
from ihh_er.tables.readers import delimited, sources
from tests.privacy.recorder import Recorder, record

CODES = ["250.0", "250.00", "V45"]


class MeasuredError(Exception):
    """Ends a release at the point where it would add noise."""


class Stopper(Recorder):
    def measure(self, what, query, bound):
        raise MeasuredError(query(self.rows), bound * self.budget.max_rows, self.rows)


@pytest.fixture
def measure(monkeypatch):
    """Gives a release's first counts before noise, the sensitivity that it states, and its rows."""

    def measure(data, spec):
        with pytest.raises(MeasuredError) as measured:
            ihh.release(data, 1.0, spec)
        return measured.value.args

    record(monkeypatch, base=Stopper)
    return measure


# For each column: its rules, the kinds of value that a crowd may have, and one person's oddities.
COLUMNS = {
    "code": ({"labels": CODES}, [[250.0], CODES, [250]], ["V45", 250.0, 250.5, "250.00"]),
    "flag": ({"labels": [0, 1]}, [[0, 1], [1.0], [1, True], [0, False]], [True, 1, "1", 0.5]),
    "dose": ({"bins": [0, 2, 5_000]}, [[1.234, 3], ["1.234"], ["1,5", "3"]], ["0,5", "0.5", 7]),
    "heat": (
        {"range": [0, 2_000], "step": 0.001},
        [[1.234, 37], ["1.234", "37"], ["1e3", "+5", ".5", "5."], ["1,5", "3"]],
        ["0,5", "0.5", "1.250", "inf", "0x10", 7, -3],
    ),
    "seen": (
        {"weekday_of": "seen"},
        [[datetime.datetime(2025, 3, 4)], ["2025-03-04", "14/03/2025"], ["03/04/2025"]],
        ["13/04/2025", "04/13/2025", datetime.datetime(2025, 3, 9, 23, 30)],
    ),
    "Asthma": ({"labels": ["Asthma"]}, [["Asthma", None], [None]], ["Asthma"]),
    "Gout": ({"labels": ["Gout", "a;b"]}, [["Gout", None], [None], ["a;b", "Gout"]], ["Gout"]),
}
ODD_CELLS = [None, "NA", " ", 'a "b"', "a,b", "x;y", "two\nlines", "Total"]
ODD_CELLS += [decimal.Decimal("250.00"), -0.0, 1e300, "who", "code"]
STRAY_QUOTES = ['"', '"open', '"open', 'shut"']
CROWDS = [lambda i: i, lambda i: f"Ab{i}", lambda i: f"{i}-A", lambda i: 10**17 + i]
STRANGERS = [999, 999.5, "0999", "SUM0423", "Total", "who", "aB3", "003-A", "Weiß", None]


def neighbours(rng):
    """A spec, a header, and two lists of rows. The second has one more person. [] is a gap."""
    names = rng.sample(sorted(COLUMNS), rng.randint(1, 3))
    by_person = rng.random() < 0.5
    most = rng.randint(1, 3) if by_person else 1
    spec = {"graph": "; ".join(names), "columns": {name: COLUMNS[name][0] for name in names}}
    spec |= {"unit": "who", "max_rows": most} if by_person else {"unit": "row"}
    header = ["who", *names] if by_person or rng.random() < 0.6 else names
    usual = {name: rng.choice(COLUMNS[name][1]) for name in names}
    identifier, mimics_the_header = rng.choice(CROWDS), rng.random() < 0.2

    def row(who, values):
        return [who if name == "who" else rng.choice(values(name)) for name in header]

    def odd(name):
        if mimics_the_header:
            return [name]
        return rng.choice([COLUMNS[name][2], COLUMNS[name][2], ODD_CELLS, STRAY_QUOTES])

    crowd = [row(identifier(i % 10), usual.get) for i in range(30)]
    if rng.random() < 0.5:  # runs of one value, so that whole batches have one type
        crowd.sort(key=lambda cells: repr(cells[-1]))
    if rng.random() < 0.3 and not mimics_the_header:
        crowd.append(row(identifier(10), odd))
    if rng.random() < 0.5:
        crowd.insert(rng.randrange(len(crowd)), [])
    more, stranger = list(crowd), rng.choice(STRANGERS)
    for _ in range(rng.randint(1, 4) if by_person else 1):
        after_gap = more.index([]) + 1 if [] in more else 0
        place = rng.choice([0, after_gap, len(more), rng.randrange(len(more))])
        more.insert(place, row(stranger, odd))
    return spec, header, crowd, more


def as_csv(header, rows, path):
    with path.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return file.name


def as_unescaped_text(header, rows, path):
    """As a careless exporter writes it: some cells are quoted, and nothing is escaped."""

    def text(cell):
        return (
            ""
            if cell is None
            else f'"{cell}"'
            if set(str(cell)) & set("Vt1") and '"' not in str(cell)
            else str(cell)
        )

    lines = (",".join(map(text, row)) + "\n" for row in [header, *rows])
    path.with_suffix(".csv").write_text("".join(lines), "utf-8")
    return path.with_suffix(".csv")


def as_workbook(header, rows, path):
    book = openpyxl.Workbook()
    for row in [header, *rows]:
        book.active.append(row)
    book.save(path.with_suffix(".xlsx"))
    return path.with_suffix(".xlsx")


def as_objects(header, rows, path):
    return pd.DataFrame(list(filter(None, rows)), columns=header, dtype=object)


def as_inferred_frame(header, rows, path):
    return as_objects(header, rows, path).infer_objects()


def as_parquet(header, rows, path):
    """Each column has the type of its cells if they have one, and is text otherwise."""
    columns = []
    for cells in zip(*filter(None, rows), strict=True):
        if len({type(cell) for cell in cells if cell is not None}) > 1:
            cells = [None if cell is None else str(cell) for cell in cells]
        columns.append(pa.array(cells))
    parquet.write_table(pa.table(columns, header), path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


@pytest.mark.parametrize(
    "form",
    [
        as_csv,
        as_objects,
        as_parquet,
        *(
            pytest.param(form, marks=pytest.mark.study)
            for form in (as_unescaped_text, as_workbook, as_inferred_frame)
        ),
    ],
)
def test_one_person_moves_the_counts_by_no_more_than_the_sensitivity(
    form, measure, monkeypatch, tmp_path
):
    monkeypatch.setattr(sources, "BATCH_ROWS", 8)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 256)
    pairs, reached = 500, 0
    for seed in range(pairs):
        spec, header, *both = neighbours(random.Random(seed))
        try:
            (fewer, bound, crowd), (more, _, everyone) = (
                measure(form(header, rows, tmp_path / "visits"), spec) for rows in both
            )
        except ihh.InputError:
            continue
        moved = np.abs(more - fewer).sum()
        assert moved <= bound, f"seed {seed}"
        reached += moved == bound
        crowd, everyone = (Counter(zip(*own.values(), strict=True)) for own in (crowd, everyone))
        changed = (everyone - crowd) + (crowd - everyone)  # this bounds any later query too
        assert changed.total() <= spec.get("max_rows", 1), f"seed {seed}"
    assert reached > pairs / 4  # refusing or ignoring everyone would also keep to the bound


@pytest.mark.parametrize("learn", [True, False])
def test_one_person_moves_every_query_by_no_more_than_its_sensitivity(monkeypatch, learn):
    """Each query of a whole release is asked again, of its rows less one person or plus one."""
    made, reached = record(monkeypatch, seed=0), Counter()
    for seed in range(12):
        rng = np.random.default_rng(seed)
        names = rng.choice(list(CODE_BOOKS["visits"]), 2 + seed % 3, replace=False).tolist()
        spec = {"unit": "who", "max_rows": 1 + seed % 3}
        spec["columns"] = {name: CODE_BOOKS["visits"][name] for name in names}
        spec |= {} if learn else {"graph": " -> ".join(names)}
        frame = hospital.visits(rng, 900).assign(who=rng.integers(500, size=900))
        ihh.release(frame, (0.3, 30)[seed % 4 // 2], spec, learn=learn)
        rows, declared = made[-1].rows, declared_columns(names, read_spec(spec))
        for (query, sensitivity), charge in zip(made[-1].asked, made[-1].charges, strict=True):
            exact = query(rows)
            assert exact.dtype.kind == "i"
            for _ in range(15):  # any rows that the spec allows, and often the rarest
                place, more = rng.integers(len(rows[names[0]])), {}
                for name, own in declared.items():
                    tick = rng.choice([0, own.points - 1, own.points, rng.integers(own.points)])
                    more[name] = np.insert(rows[name], place, [tick] * spec["max_rows"])
                change = [abs(x) for x in (query(more) - exact).tolist()]
                moved, most = (sum(x * x for x in change), sensitivity**2)
                moved, most = (moved, most) if learn else (sum(change), sensitivity)
                assert moved <= most, f"seed {seed}, {charge.what}"
                reached[charge.what] += moved > 0.9 * most
    assert len(reached) == (7 if learn else 6)
    assert min(reached.values()) > 20  # so no bound is slack


def one_column(labels, **keys):
    return {"graph": "x", "unit": "row", "columns": {"x": {"labels": labels}}} | keys


def test_a_cell_among_objects_is_read_by_itself(measure):
    for cells, counts in (
        ([250.0] * 1_000, [1_000, 0, 0, 0]),
        ([250.0] * 1_000 + ["V45"], [1_000, 0, 1, 0]),
    ):
        frame = pd.DataFrame({"x": cells}, dtype=object)
        assert measure(frame, one_column(CODES))[0].tolist() == counts


def test_true_is_not_read_as_an_earlier_one(measure, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 8)
    frame = pd.DataFrame({"x": [1] * 9 + [True] * 8}, dtype=object)
    counts = [measure(frame[i:], one_column([1, "True"]))[0].tolist() for i in (0, 1)]
    assert counts == [[9, 8, 0], [8, 8, 0]]


@pytest.mark.parametrize(
    "rules",
    [
        {"labels": CODES},
        {"groups": {"a": ["250.0"], "b": ["250.00"]}},
        {"labels": ["250.0"], "missing": ["250.00"]},
    ],
)
@pytest.mark.parametrize("kind", [float, "category"])
def test_numbers_are_refused_for_labels_that_are_one_number(measure, rules, kind):
    frame = pd.read_csv(io.StringIO("x\n250.0\n250.00\n")).astype(kind)
    with pytest.raises(ihh.InputError, match=r'column "x" holds numbers.*dtype=str'):
        measure(frame, one_column([]) | {"columns": {"x": rules}})


def test_identifiers_that_lost_digits_are_refused(measure, write, tmp_path):
    frame = pd.DataFrame({"who": 10**17 + np.arange(100), "x": 0})
    spec = one_column([0], unit="who")
    assert measure(frame, spec)[0].tolist() == [100, 0]
    frame.to_excel(tmp_path / "v.xlsx")
    rounded = frame.astype({"who": float})
    resaved = write("who,x\n1.23457E+17,0\n")
    for data in (rounded, rounded.astype(object), tmp_path / "v.xlsx", resaved):
        with pytest.raises(ihh.InputError, match=r'column "who": .* has lost digits'):
            measure(data, spec)


@pytest.mark.parametrize("above", [0, 90])
@pytest.mark.parametrize("form", [as_csv, as_workbook])
def test_a_patient_whose_ticks_spell_the_header_is_a_patient(measure, tmp_path, form, above):
    names = ["Diabetes", "Asthma"]
    rows = [[f"p{i}", "Diabetes", None] for i in range(above)]
    path = form(["who", *names], [*rows, [], ["last", *names]], tmp_path / "v")
    spec = {"graph": "Diabetes; Asthma", "columns": {name: {"labels": [name]} for name in names}}
    assert measure(path, spec | {"unit": "row"})[0].tolist() == [above + 1, 0, 1, above]
    assert ihh.fit(path, spec=spec).reading.rows == above + 1


def test_a_note_that_names_every_column_is_not_taken_for_the_header(measure, write):
    spec = one_column(["a"])
    assert measure(write("Visits of 2025\n\nward,x\n1,a\n"), spec)[0].tolist() == [1, 0]
    with pytest.raises(ihh.InputError, match="lines 1 and 3 could each be the header"):
        measure(write("x\n\nward,x\n1,a\n"), spec)


def test_no_row_chooses_the_separator(measure, write):
    spec = one_column([]) | {"columns": {"x": {"bins": [0, 2, 5_000]}}}
    assert measure(write("x\n1.234\n1.234\n3,5\n"), spec)[0].tolist() == [2, 1, 0]


@pytest.mark.parametrize("between", [0, 1_000])
def test_a_stray_quote_in_a_single_column_swallows_no_rows(measure, write, between):
    path = write('x\na\n"a\n' + "b\n" * between + '"b"\na\n')
    with pytest.raises(ihh.InputError, match=r"line 3\b.*quote"):
        measure(path, one_column(["a", "b"]))
    with pytest.raises(ihh.InputError, match=r"line 3\b.*quote"):
        ihh.fit(path, "x")


def test_a_cell_that_is_merged_down_is_refused(measure, tmp_path):
    frame = pd.DataFrame({"x": ["a", "a"], "i": [1, 2], "y": 0})
    frame.set_index(["x", "i"]).to_excel(tmp_path / "v.xlsx")
    with pytest.raises(ihh.InputError, match='row 2, column "x": this cell is merged down'):
        measure(tmp_path / "v.xlsx", one_column(["a"]))


@pytest.mark.parametrize(
    "ways", [("Ab3", "aB3"), ("007-A", "7-A"), ("WEISS", "Weiß"), ("12 34", "1234")]
)
def test_identifiers_that_may_be_one_person_or_two_keep_the_bound_either_way(measure, caplog, ways):
    spec = one_column(["a", "b"], unit="who", max_rows=3)
    frame = pd.DataFrame({"who": np.repeat([*ways, "other"], 3), "x": list("aaabbbaaa")})
    assert measure(frame[3:], spec)[0].tolist() == [3, 3, 0]
    assert measure(frame[6:], spec)[0].tolist() == measure(frame, spec)[0].tolist() == [3, 0, 0]
    assert 'left out 6 rows whose "who" differs from another only in case' in caplog.text


def test_a_last_patient_is_not_a_row_of_totals(measure, write):
    path = write("who,x\nABC0001,a\nSUM0423,a\n")
    assert measure(path, one_column(["a"], unit="who"))[0].tolist() == [2, 0]
    assert ihh.fit(path, "x").reading.rows == 2


def test_a_row_that_looks_like_a_header_or_totals_does_not_stop_a_release(measure, write):
    path = write("who,x\n1,a\nwho,x\nTotal,1\n")
    assert measure(path, one_column(["a"], unit="who"))[0].tolist() == [1, 2]


def test_a_byte_that_is_not_text_stops_a_release_in_any_column(measure, write):
    with pytest.raises(ihh.InputError, match="not utf-8 text"):
        measure(write(b"x,note\na,fi\xe8vre\n"), one_column(["a"]))


def test_a_named_index_counts_as_a_column(measure, er_frame):
    expected = measure(er_frame, None)[0].tolist()
    for index in ("Patient ID", ["Condition", "Patient ID"]):
        assert measure(er_frame.set_index(index), None)[0].tolist() == expected
    assert measure(er_frame.set_index("Patient ID", drop=False), None)[0].tolist() == expected
