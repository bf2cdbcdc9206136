"""Whole stand-ins: the call that opens the real file opens them, and gives the same types."""

import csv
import os
from functools import partial
from pathlib import Path

import jax
import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import ihh_er as ihh

N = 150


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    arrived = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 500_000, N), "min")
    return pd.DataFrame(
        {
            "visit_id": rng.choice(900_000, N, replace=False) + 100_000,
            "arrived": arrived,
            "ward": [*rng.choice(["Süd", "North, upper"], N - 1), "Annex"],
            "pain": [*rng.integers(11, size=N - 1), None],
            "weight": rng.normal(70, 9, N).round(1),
            "admitted": rng.random(N) < 0.3,
        }
    ).astype({"pain": "Int64"})


@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"sep": ";", "decimal": ",", "encoding": "cp1252", "date_format": "%d.%m.%Y %H:%M"},
        {"sep": "\t", "encoding": "utf-16", "date_format": "%m/%d/%Y %I:%M %p"},
        {"sep": "|", "encoding": "utf-8-sig", "date_format": "%d-%b-%y"},
        {"decimal": ",", "date_format": "%Y%m%d"},
        {"quoting": csv.QUOTE_NONNUMERIC, "date_format": "%Y-%m-%dT%H:%M:%SZ"},
    ],
    ids=str,
)
def test_the_call_that_opens_a_csv_file_opens_its_stand_in(saved, visits, run):
    visits.to_csv("real.csv", index=False, **saved)
    run("synthesize", "real.csv", "-o", "out.csv", "--encoding", saved.get("encoding", "utf-8"))
    for dates in ([], ["arrived"]):
        real, drawn = (pd.read_csv(x, parse_dates=dates, **saved) for x in ("real.csv", "out.csv"))
        assert drawn.dtypes.equals(real.dtypes)
    assert drawn["arrived"].dtype.kind == "M"
    assert set(drawn["ward"]) - {"Other (rare)"} == {"Süd", "North, upper"}
    assert drawn["weight"].between(real["weight"].min(), real["weight"].max()).all()


def test_the_call_that_opens_ktas_opens_its_stand_in(public, run):
    run("synthesize", public / "ktas.csv", "-o", "out.csv", "--encoding", "cp1254")
    for options in ({}, {"decimal": ",", "na_values": ["??", "#BOŞ!"]}):
        real, drawn = (
            pd.read_csv(path, sep=";", encoding="cp1254", **options)
            for path in (public / "ktas.csv", "out.csv")
        )
        assert drawn.dtypes.equals(real.dtypes)


@pytest.mark.parametrize(
    ("suffix", "save", "load"),
    [
        ("parquet", pd.DataFrame.to_parquet, pd.read_parquet),
        (
            "xlsx",
            lambda rows, path: rows.to_excel(path, index=False),
            partial(pd.read_excel, engine="openpyxl"),
        ),
        (
            "dta",
            lambda rows, path: rows.to_stata(path, write_index=False, version=118),
            pd.read_stata,
        ),
        ("sav", pyreadstat.write_sav, pd.read_spss),
        (
            "xpt",
            lambda rows, path: pyreadstat.write_xport(rows, path, file_format_version=5),
            partial(pd.read_sas, encoding="utf-8"),
        ),
    ],
)
def test_other_formats_come_back_with_their_types(suffix, save, load, visits, run):
    save(visits, f"real.{suffix}")
    run("synthesize", f"real.{suffix}", "-o", f"out.{suffix}")
    real, drawn = load(f"real.{suffix}"), load(f"out.{suffix}")
    assert drawn.dtypes.equals(real.dtypes)
    assert drawn["visit_id"].is_unique
    assert not drawn["visit_id"].isin(real["visit_id"]).any()


def test_a_frame_comes_back_with_its_dtypes_and_can_be_changed(visits):
    real = visits.astype({"ward": "category", "weight": "float32", "visit_id": "uint32"})
    drawn = ihh.synthesize(jax.random.key(0), ihh.learn_export(real))["rows"]
    assert drawn.dtypes.astype(str).equals(real.dtypes.astype(str))
    drawn.loc[:9, "weight"] = 0
    assert (drawn["weight"] == 0).sum() == 10


def test_a_label_that_is_a_formula_stays_text(visits, run):
    visits.assign(ward=np.resize(["=1+1", "@SUM(A1)"], N)).to_csv("real.csv", index=False)
    run("synthesize", "real.csv", "-o", "out.csv", "--model", "model.json")
    run("sample", "model.json", "-o", "out.xlsx")
    assert set(pd.read_csv("out.csv")["ward"]) == {"'=1+1", "'@SUM(A1)"}
    cells = openpyxl.load_workbook("out.xlsx").active["C"][1:]
    assert {(cell.value, cell.data_type) for cell in cells} == {("=1+1", "s"), ("@SUM(A1)", "s")}


@pytest.mark.study
def test_mimic_comes_back_whole_and_with_no_real_identifier(run):
    if not os.environ.get("IHH_ER_EXPORTS"):
        pytest.skip("IHH_ER_EXPORTS names no folder of public exports")
    folder = Path(os.environ["IHH_ER_EXPORTS"], "mimic")
    run("synthesize", folder, "-o", "out", "--model", "model.json")
    real, drawn = ({x.stem: pd.read_csv(x) for x in Path(f).glob("*.csv")} for f in (folder, "out"))
    assert len(real) == len(drawn) == 6
    stays = drawn["edstays"][["subject_id", "stay_id"]]
    for name, rows in drawn.items():
        assert rows.dtypes.equals(real[name].dtypes)
        assert len(rows.merge(stays, validate="many_to_one")) == len(rows)
    assert sorted(drawn["triage"]["stay_id"]) == sorted(stays["stay_id"])
    identifiers = real["edstays"][["subject_id", "stay_id", "hadm_id"]].stack().dropna()
    text = "".join(path.read_text() for path in [Path("model.json"), *Path("out").iterdir()])
    assert [x for x in set(identifiers) if str(int(x)) in text] == []
