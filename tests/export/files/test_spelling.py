import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ihh_er as ihh
from ihh_er import InputError
from ihh_er.export.files import Form, Spelling, Written, write_file
from ihh_er.schema.spec import read_spec
from tests.export.reading import read_files

RNG = np.random.default_rng(0)
AMOUNTS = np.round(RNG.lognormal(6, 1.5, 200), 2)
AGES = np.round(RNG.normal(50, 12, 200)).astype(int).tolist()
MOMENTS = [
    datetime.datetime(2015, 1, 1) + datetime.timedelta(minutes=int(minutes))
    for minutes in RNG.integers(0, 10**6, 200)
]


def cells_of(path):
    return [line.partition(";")[2] for line in path.read_text("utf-8").splitlines()[1:]]


@pytest.mark.parametrize(
    "spell",
    [
        "{:.2f}".format,
        "{:.4f}".format,
        "{!r}".format,
        "{:09.2f}".format,
        "{:,.2f}".format,
        "${:,.2f}".format,
        "{:.2f}%".format,
        "{:.2f} kg".format,
        lambda x: f"{x:.10g}",
        lambda x: f"{x:.2f}".replace(".", ","),
        lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")),
        lambda x: f"{x:,.2f}".translate(str.maketrans(",.", "\u00a0,")),
    ],
)
def test_numbers_are_read_and_come_back_as_they_were_spelled(spell, column_file, copy_of, tmp_path):
    cells = [spell(x) for x in AMOUNTS.tolist()]
    spec = {"columns": {"x": {"kind": "number"}}} if cells[0].startswith("0") else None
    copy = copy_of(column_file(cells), spec)
    np.testing.assert_array_equal(copy.cells["x"].values, AMOUNTS)
    assert cells_of(copy.write(tmp_path / "out.csv")) == cells


def test_a_point_before_an_exponent_never_parts_thousands(column_file, copy_of):
    assert copy_of(column_file(["1.226e+00", "2.500e-01"])).cells["x"].values.tolist() == [
        1.226,
        0.25,
    ]


def test_drawn_numbers_are_rounded_and_never_get_an_exponent(column_file, copy_of, tmp_path):
    copy = copy_of(column_file(AMOUNTS))
    out = copy.write(tmp_path / "out.csv", slice(4), x=[1 / 3, -0.001, 1e20, -7])
    assert cells_of(out) == ["0.33", "0.0", "100000000000000000000.0", "-7.0"]


@pytest.mark.parametrize(
    ("spell", "step"),
    [
        ("{:%Y-%m-%d}".format, 86400),
        ("{:%Y-%m-%dT00:00:00Z}".format, 86400),
        ("{:%Y%m%d}".format, 86400),
        ("{:%d.%m.%Y}".format, 86400),
        ("{:%m/%d/%y}".format, 86400),
        ("{:%d-%b-%y}".format, 86400),
        ("{0:%B} {0.day}, {0.year}".format, 86400),
        ("{:%Y/%m/%d %H:%M:%S.000}".format, 60),
        ("{:%Y%m%d%H%M%S}".format, 60),
        ("{:%Y-%m-%d %H:%M:00-05:00}".format, 60),
        ("{0.month}/{0.day}/{0.year} {0.hour}:{0:%M}".format, 60),
        ("{:%d/%m/%Y %I:%M %p}".format, 60),
        (lambda t: f"{t:%d/%m/%Y %I:%M} {'ap'[t.hour // 12]}.m.", 60),
        (lambda t: f"{t:%d%b%Y:%H:%M:%S}".upper(), 60),
        (lambda t: f"{t:%Y-%m-%dT%H:%M}+0{1 + (3 < t.month < 11)}00", 60),
        (lambda t: str((t - datetime.datetime(1899, 12, 30)).days), 86400),
    ],
)
def test_times_are_read_and_come_back_as_they_were_spelled(
    spell, step, column_file, copy_of, tmp_path
):
    cells = list(map(spell, MOMENTS))
    copy = copy_of(column_file(cells, "date"))
    seconds = np.array(MOMENTS, "datetime64[s]").astype(int)
    assert (copy.cells["date"].field.kind, copy.cells["date"].field.step) == ("time", step)
    np.testing.assert_array_equal(copy.cells["date"].values, seconds // step * step)
    assert cells_of(copy.write(tmp_path / "out.csv")) == cells


@pytest.mark.parametrize("pattern", ["{:%H:%M:%S}", "{:%H:%M}", "{0.hour}:{0:%M}", "{:%I:%M %p}"])
def test_times_of_day_are_seconds_since_midnight(pattern, column_file, copy_of, tmp_path):
    cells = list(map(pattern.format, MOMENTS))
    copy = copy_of(column_file(cells))
    assert copy.cells["x"].field.kind == "clock"
    assert copy.cells["x"].values.tolist() == [3600 * t.hour + 60 * t.minute for t in MOMENTS]
    assert cells_of(copy.write(tmp_path / "out.csv")) == cells


def test_dates_that_can_be_read_in_two_ways_need_the_spec(column_file, copy_of, tmp_path):
    cells = [f"{day:02}/{month:02}/2020" for day in range(1, 13) for month in range(1, 13)]
    with pytest.raises(InputError, match=r"line 3.*two ways"):
        copy_of(column_file(cells))
    for spec in ({"dates": "month-first"}, {"columns": {"x": {"format": "%m/%d/%Y"}}}):
        copy = copy_of(column_file(cells), spec)
        assert np.diff(copy.cells["x"].values)[0] == 86400
        assert cells_of(copy.write(tmp_path / "out.csv")) == cells


def test_a_format_reads_times_that_would_not_be_guessed(column_file, copy_of, tmp_path):
    cells = [f"{t:%Hh%M}" for t in MOMENTS]
    copy = copy_of(column_file(cells), {"columns": {"x": {"format": "%Hh%M"}}})
    assert copy.cells["x"].field.kind == "clock"
    assert cells_of(copy.write(tmp_path / "out.csv")) == cells


@pytest.mark.parametrize("kind", ["time", "number"])
def test_a_kind_that_fits_no_cell_is_refused(kind, column_file, copy_of):
    with pytest.raises(InputError, match=r'line 2, column "x": "yes" is not a'):
        copy_of(column_file(["yes", "no"] * 9), {"columns": {"x": {"kind": kind}}})


def test_a_number_beyond_a_limit_is_written_as_the_limit(column_file, copy_of, tmp_path):
    copy = copy_of(column_file([*AGES, 89, *["> 89"] * 5], "age"))
    assert copy.cells["age"].values[-1] == 90
    out = copy.write(tmp_path / "out.csv", slice(3), age=[89, 90, 97])
    assert cells_of(out) == ["89", "> 89", "> 89"]


def test_each_blank_keeps_its_spelling(column_file, copy_of, tmp_path):
    cells = [*map(str, AGES), *["??"] * 9, *["-9"] * 8, *["refused"] * 7, "", "", "NA"]
    copy = copy_of(column_file(cells, "age"))
    assert copy.spellings[1].blanks == ("??", "-9", "refused", "", "NA")
    assert np.isnan(copy.cells["age"].values[len(AGES) :]).all()
    assert cells_of(copy.write(tmp_path / "out.csv")) == cells


@pytest.mark.parametrize(
    "rare",
    [[""], [" "], ["NA"], ["??"], ["45.5"], ["45."], ["45,5"], ["see note"], ["> 89"] * 5, []],
)
@pytest.mark.parametrize("options", [{}, {"na_values": ["??"], "decimal": ","}])
def test_the_dtype_holds_when_a_rare_cell_is_not_drawn(
    rare, options, column_file, copy_of, tmp_path
):
    real = column_file([*AGES, *rare], "age")
    out = copy_of(real).write(tmp_path / "out.csv", slice(50))
    real_rows, drawn_rows = (pd.read_csv(path, sep=";", **options) for path in (real, out))
    assert drawn_rows.dtypes.equals(real_rows.dtypes)
    assert (pd.to_numeric(drawn_rows["age"], errors="coerce") == AGES[:50]).sum() >= 49


@pytest.mark.parametrize(
    "cells",
    [["true", "false"] * 25 + [""], ["250", "401"] * 25 + ["V57"], ["250", "401"] * 25 + [""]],
)
def test_the_dtype_of_labels_holds_too(cells, column_file, copy_of, tmp_path):
    real = column_file(cells, "icd")
    out = copy_of(real).write(tmp_path / "out.csv", slice(50))
    assert pd.read_csv(out, sep=";").dtypes.equals(pd.read_csv(real, sep=";").dtypes)


def test_a_column_with_no_blanks_gets_none(column_file, copy_of, tmp_path):
    out = copy_of(column_file(AGES, "age")).write(tmp_path / "o.csv", slice(2), age=[np.nan, 7])
    assert cells_of(out) == ["7", "7"]


def test_a_label_keeps_its_usual_spelling_and_spaces(column_file, copy_of, tmp_path):
    copy = copy_of(column_file(["Bay 10  ", "bay 9"] * 9 + ["BAY 10"]))
    assert copy.cells["x"].field.labels == ("bay 9", "Bay 10")
    assert set(cells_of(copy.write(tmp_path / "out.csv"))) == {"Bay 10  ", "bay 9"}


def test_a_spec_alone_gives_a_plain_file(tmp_path):
    columns = {
        "day": {"format": "%d/%m/%Y 00:00"},
        "age": {"range": [0, 99], "step": 1},
        "dose": {"step": 0.25},
        "sex": {"labels": ["F", "M"]},
    }
    spellings = [Spelling.declared(read_spec({"columns": columns}).column(x)) for x in columns]
    numbers = [[86400.0, 0], [45.0, np.nan], [1.5, 0.25]]
    block = [*(Written(np.array(x)) for x in numbers), Written(pa.array(["F", None]))]
    write_file(tmp_path / "out.csv", Form(tuple(columns)), spellings, [block])
    expected = "day,age,dose,sex\n02/01/1970 00:00,45,1.50,F\n01/01/1970 00:00,,0.25,\n"
    assert (tmp_path / "out.csv").read_text() == expected


@pytest.mark.parametrize("spell", ["{:+d}".format, lambda x: f"{x:+d}" if x else "0"])
def test_plus_signs_come_back(spell, column_file, copy_of, tmp_path):
    cells = [spell(age - 50) for age in AGES]
    assert cells_of(copy_of(column_file(cells)).write(tmp_path / "out.csv")) == cells


@pytest.mark.parametrize("huge", ["1e150", "-2.5E+200", "1e400", "9" * 120, "9" * 400], ids=len)
@pytest.mark.parametrize("usual", [AMOUNTS, AGES, [1, 2, 3] * 50], ids=["amounts", "ages", "score"])
def test_a_number_beyond_the_limit_is_refused_unless_it_is_missing(huge, usual, column_file):
    path = column_file([*usual[:30], huge, *usual[30:]])
    with pytest.raises(InputError, match=r'real\.csv, line 32, column "x": .* limit of 1e\+100'):
        ihh.learn_export(path)
    (file,) = read_files(path, read_spec({"missing": [huge]}))
    assert np.flatnonzero(np.isnan(file.columns[1].values)).tolist() == [30]


@pytest.mark.parametrize("others", [[1.5, 1e150], [1e150, 2e150]])
def test_a_frames_number_beyond_the_limit_is_refused(others):
    with pytest.raises(InputError, match=r'column "x": .* limit of 1e\+100'):
        ihh.learn_export(pd.DataFrame({"x": np.outer(AMOUNTS, others).ravel()}))


def test_one_infinity_leaves_a_column_numbers(column_file, run):
    run("synthesize", str(column_file([*AMOUNTS, "inf"])), "-o", "out.csv")
    assert pd.read_csv("out.csv", sep=";")["x"].dtype == float


def test_keys_of_19_digits_stay_int64(run):
    keys = np.random.default_rng(0).integers(10**18, 2**63 - 1, 200)
    pd.DataFrame({"patient_id": keys, "age": AGES}).to_csv("real.csv", index=False)
    run("synthesize", "real.csv", "-o", "out.csv")
    drawn = pd.read_csv("out.csv")["patient_id"]
    assert (drawn.dtype, drawn.nunique()) == (np.int64, 200)
