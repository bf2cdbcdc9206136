import csv
import datetime
import decimal
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from pyarrow import parquet

from ihh_er import InputError
from ihh_er.export.files import write_file

N = 60


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    minutes = pd.to_timedelta(rng.integers(0, 500_000, N), "min")
    return pd.DataFrame(
        {
            "visit_id": 10_000 + rng.permutation(N),
            "arrived": pd.Timestamp("2021-01-01") + minutes,
            "ward": rng.choice(["Süd", "North, upper", 'The "annex"'], N),
            "age": rng.integers(1, 90, N),
            "weight": np.where(np.arange(N) % 9, rng.normal(70, 9, N).round(1), np.nan),
        }
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"index": True},
        {"sep": ";", "decimal": ",", "encoding": "cp1252", "date_format": "%d.%m.%Y %H:%M"},
        {"decimal": ","},
        {"sep": "\t", "encoding": "utf-16"},
        {"sep": "|", "na_rep": "NULL"},
        {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
        {"lineterminator": "\r", "float_format": "%.3f"},
        {"quoting": csv.QUOTE_ALL},
        {"header": [" id", "arrived ", "x", "x", "a,b"]},
    ],
    ids=str,
)
def test_a_csv_file_comes_back_byte_for_byte(options, visits, copy_of, tmp_path):
    visits.to_csv(tmp_path / "real.csv", **{"index": False} | options)
    copy = copy_of(tmp_path / "real.csv", {"encoding": options.get("encoding", "utf-8")})
    assert copy.write(tmp_path / "out.csv").read_bytes() == (tmp_path / "real.csv").read_bytes()


@pytest.mark.parametrize(
    "text",
    [
        '"ward","age"\n"A",1\nNA,2\n"B",NA\n',
        "ward, age\nA, 1\nB, 2\n",
        "ward,age\nA,1,\nB,2,\n",
        "ward,age,\nA,1,\nB,2,\n",
        "ward,age\nA,1\nB,2\n,\n",
        "test,change\n+,-1\n-ve,-2\n++,3\n",
    ],
)
def test_other_programs_ways_come_back(text, copy_of, tmp_path):
    (tmp_path / "real.csv").write_text(text)
    assert copy_of(tmp_path / "real.csv").write(tmp_path / "out.csv").read_text() == text


def test_titles_and_totals_keep_their_lines_and_lose_their_text(visits, copy_of, tmp_path):
    total = f"Total,,,{visits['age'].sum()},\n"
    text = "Seen by Dr Quill,,,,\n\n" + visits.to_csv(index=False) + total
    (tmp_path / "real.csv").write_text(text, "utf-8")
    copy = copy_of(tmp_path / "real.csv")
    out = copy.write(tmp_path / "out.csv")
    options = {"skiprows": 2, "skipfooter": 1, "engine": "python"}
    assert pd.read_csv(out, **options).equals(pd.read_csv(tmp_path / "real.csv", **options))
    assert b"Quill" not in copy.json + out.read_bytes()


def test_a_gzipped_file_is_the_same_each_time(visits, copy_of, tmp_path):
    visits.to_csv(tmp_path / "real.tsv.gz", sep="\t", index=False)
    copy = copy_of(tmp_path / "real.tsv.gz")
    first, second = (copy.write(tmp_path / name).read_bytes() for name in ("a.tsv.gz", "b.tsv.gz"))
    assert first == second
    assert gzip.decompress(first) == gzip.decompress((tmp_path / "real.tsv.gz").read_bytes())


@pytest.fixture
def typed(visits):
    some_blank = visits["age"].where(np.arange(N) % 7 > 0)
    grades = np.resize(["low", "high", "mid"], N)
    return visits.assign(
        grade=pd.Categorical(grades, ["low", "mid", "high"], ordered=True),
        bay=pd.Categorical(np.resize([3, 1, 2], N)),
        nullable=some_blank.astype("Int16"),
        text=pd.array(np.where(some_blank.isna(), None, grades), "string"),
        empty_text=np.where(some_blank.isna(), "", grades),
        flag=visits["age"] > 40,
        maybe=pd.array(np.where(some_blank.isna(), None, visits["age"] > 40), "boolean"),
        zoned=visits["arrived"].dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
        nanos=visits["arrived"].astype("datetime64[ns]"),
        day=visits["arrived"].dt.date,
        clock=visits["arrived"].dt.time,
        stay=pd.to_timedelta(some_blank * 61, "s"),
        single=visits["weight"].astype("float32"),
        small=visits["age"].astype("uint8"),
        cost=[decimal.Decimal(int(age)) / 4 + decimal.Decimal("0.00") for age in visits["age"]],
        compact_date=visits["arrived"].dt.strftime("%Y%m%d").astype(int),
        nothing=np.nan,
    ).set_index("visit_id")


def test_a_frame_comes_back_with_its_dtypes_and_index(typed, copy_of):
    typed = typed.assign(
        arrow=typed["age"].astype("int32[pyarrow]"),
        objects=typed["ward"].astype(object),
        month=typed["arrived"].dt.to_period("M"),
    )
    pd.testing.assert_frame_equal(copy_of(typed).frame(), typed)


def test_parquet_comes_back_with_its_schema(typed, copy_of, tmp_path):
    typed.attrs = {"source": "/home/quill"}
    typed.to_parquet(tmp_path / "real.parquet")
    copy = copy_of(tmp_path / "real.parquet")
    out = copy.write(tmp_path / "out.parquet")
    assert parquet.read_schema(out).equals(parquet.read_schema(tmp_path / "real.parquet"))
    pd.testing.assert_frame_equal(pd.read_parquet(out), pd.read_parquet(tmp_path / "real.parquet"))
    pd.testing.assert_frame_equal(copy.frame(), pd.read_parquet(out))
    assert b"quill" not in copy.json


def test_the_frame_of_a_text_file_saves_as_that_file(visits, copy_of, tmp_path):
    visits.to_csv(tmp_path / "real.csv", index=False, date_format="%d/%m/%Y")
    frame = copy_of(tmp_path / "real.csv").frame()
    assert frame.to_csv(index=False) == (tmp_path / "real.csv").read_text("utf-8")
    assert frame.dtypes.equals(pd.read_csv(tmp_path / "real.csv").dtypes)


def test_a_workbook_keeps_its_sheet_place_types_and_formats(visits, copy_of, tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title, sheet["B1"] = "Visits", "Seen by Dr Quill"
    sheet.append([])
    sheet.append([None, "arrived", "clock", "zip", "age", "sats", "admitted"])
    for i, (arrived, age) in enumerate(zip(visits["arrived"], visits["age"], strict=True)):
        row = [arrived, arrived.time(), f"0213{i % 3}", age if i % 9 else "??", 0.9 + i % 4 / 100]
        sheet.append([None, *row, i % 2 == 0])
        sheet.cell(sheet.max_row, 2).number_format = "dd/mm/yyyy hh:mm"
        sheet.cell(sheet.max_row, 6).number_format = "0%"
    book.save(tmp_path / "real.xlsx")
    copy = copy_of(tmp_path / "real.xlsx")
    out = copy.write(tmp_path / "out.xlsx")
    kinds = [cells.field.kind for cells in copy.file.columns]
    assert kinds == ["time", "clock", "label", "number", "number", "label"]
    real, drawn = (
        pd.read_excel(x, "Visits", skiprows=2, engine="openpyxl")
        for x in (tmp_path / "real.xlsx", out)
    )
    pd.testing.assert_frame_equal(drawn, real)
    drawn_sheet = openpyxl.load_workbook(out).active
    assert [drawn_sheet[x].number_format for x in ("B4", "F4")] == ["dd/mm/yyyy hh:mm", "0%"]
    assert drawn_sheet["B1"].value == "Title"


def test_text_is_never_a_formula(copy_of, tmp_path):
    copy = copy_of(pd.DataFrame({"=x": ["=1+1", "-2+3+cmd|' /C calc'!A0", "@SUM(A1)"] * 5}))
    sheet = openpyxl.load_workbook(copy.write(tmp_path / "out.xlsx")).active
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert {line[0] for line in copy.write(tmp_path / "out.csv").read_text().splitlines()} == {"'"}


@pytest.mark.parametrize(
    ("suffix", "program", "formats"),
    [
        ("dta", "dta", {"day": "%td", "arrived": "%tc", "month": "%tm"}),
        ("sav", "sav", {"day": "ADATE10", "arrived": "DATETIME20", "weight": "F5.1"}),
        ("xpt", "xport", {"day": "YYMMDD10", "arrived": "DATETIME20", "clock": "TIME8"}),
    ],
)
def test_sas_stata_and_spss_keep_their_dictionaries(
    suffix, program, formats, visits, copy_of, tmp_path
):
    frame = visits.assign(
        day=visits["arrived"].dt.date,
        clock=visits["arrived"].dt.time,
        month=700 + np.arange(N) % 25,
        sex=np.resize([2, 1], N).astype("int32"),
    )
    options = {"column_labels": {"age": "Age in years"}, "variable_format": formats}
    if suffix != "xpt":
        options["variable_value_labels"] = {"sex": {1: "Male", 2: "Female"}}
    real = tmp_path / f"real.{suffix}"
    getattr(pyreadstat, f"write_{program}")(frame, real, **options)
    out = copy_of(real).write(tmp_path / f"out.{suffix}")
    (real_rows, real_meta), (rows, meta) = map(getattr(pyreadstat, f"read_{program}"), (real, out))
    pd.testing.assert_frame_equal(rows, real_rows)
    assert meta.column_labels == real_meta.column_labels
    assert meta.variable_value_labels == real_meta.variable_value_labels
    assert {name: meta.original_variable_types[name].rstrip(".") for name in formats} == formats


def test_a_hidden_label_leaves_the_value_labels_and_a_new_one_gets_a_code(copy_of, tmp_path):
    labels = {"dx": {1: "Flu", 2: "Gout", 3: "Kuru"}}
    frame = pd.DataFrame({"dx": [1, 2] * 9 + [3]})
    pyreadstat.write_sav(frame, tmp_path / "real.sav", variable_value_labels=labels)
    copy = copy_of(tmp_path / "real.sav")
    copy.spellings = [copy.spellings[0].only(["Flu", "Gout", "Other"])]
    rows, meta = pyreadstat.read_sav(copy.write(tmp_path / "out.sav", dx=["Gout", "Other"]))
    assert "Kuru" not in repr(copy.spellings)
    assert rows["dx"].map(meta.variable_value_labels["dx"]).tolist() == ["Gout", "Other"]


@pytest.mark.parametrize("suffix", ["tsv", "parquet", "xlsx", "xpt", "dta", "sav", "zsav"])
@pytest.mark.parametrize("source", ["csv", "frame"])
def test_another_suffix_gives_that_format(source, suffix, visits, typed, copy_of, tmp_path):
    visits.to_csv(tmp_path / "real.csv", index=False)
    copy = copy_of(tmp_path / "real.csv" if source == "csv" else typed)
    again = copy_of(copy.write(tmp_path / f"out.{suffix}"))
    for name in ("arrived", "ward", "age", "weight"):
        assert again.cells[name].field == copy.cells[name].field
        np.testing.assert_array_equal(again.cells[name].values, copy.cells[name].values)


@pytest.mark.parametrize("name", ["out.json", "out.sas7bdat", "out.parquet.gz", "out.dta"])
def test_a_format_that_cannot_be_written_is_refused(name, copy_of, tmp_path):
    copy = copy_of(pd.DataFrame({"day of visit": [datetime.date(2020, 1, 1)]}))
    with pytest.raises(InputError, match=name):
        copy.write(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_no_rows_give_the_header_alone(visits, copy_of, capsys):
    copy = copy_of(visits)
    write_file(None, copy.form, copy.spellings, [])
    assert capsys.readouterr().out == "visit_id,arrived,ward,age,weight\n"
