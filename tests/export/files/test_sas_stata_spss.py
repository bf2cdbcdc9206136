"""A SAS, Stata or SPSS file's stand-in has its names, formats, encoding and version."""

import errno
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from ihh_er import InputError

N = 100


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    sites = rng.choice(["Zürich", "Genève", ""], N)
    return pd.DataFrame({"AGE": rng.integers(18, 90, N) * 1.0, "SITE": sites})


@pytest.mark.parametrize("version", [10, 12, 13, 14, 15])
def test_a_stata_file_keeps_its_version_and_names(version, visits, run):
    rows = visits.assign(case=np.resize([0, 1], N), end=np.arange(N) % 5, SITE="Bern")
    labels = {"case": {0: "control", 1: "case"}}
    pyreadstat.write_dta(rows, "real.dta", version=version, variable_value_labels=labels)
    run("synthesize", "real.dta", "-o", "out.dta")
    release = slice(1) if version < 13 else slice(31)
    assert Path("out.dta").read_bytes()[release] == Path("real.dta").read_bytes()[release]
    real, drawn = map(pd.read_stata, ("real.dta", "out.dta"))
    assert drawn.dtypes.equals(real.dtypes)


def test_an_old_stata_file_keeps_its_encoding(visits, run):
    visits.to_stata("real.dta", version=114, write_index=False, variable_labels={"AGE": "Âge"})
    run("synthesize", "real.dta", "-o", "out.dta", "--report", "report.html")
    drawn, meta = pyreadstat.read_dta("out.dta")
    assert (set(drawn["SITE"]), meta.column_labels[0]) == (set(visits["SITE"]), "Âge")
    assert "Zürich".encode("cp1252") in Path("out.dta").read_bytes()


@pytest.mark.parametrize(
    "options",
    [
        {"file_format_version": 5, "table_name": "DM", "variable_format": {"AGE": "8.2"}},
        {"file_format_version": 8, "table_name": "DM"},
        {"table_name": "emergency_visits"},
        {"variable_format": {"AGE": "AGEATARRIVAL12.1", "SITE": "$SITE"}},
        {"column_labels": {"SITE": "The site at which the patient was first seen by a nurse"}},
    ],
    ids=str,
)
def test_a_transport_file_keeps_its_version_name_and_formats(options, visits, run):
    pyreadstat.write_xport(visits, "real.xpt", **options)
    run("synthesize", "real.xpt", "-o", "out.xpt")
    assert Path("out.xpt").read_bytes()[:80] == Path("real.xpt").read_bytes()[:80]
    (_, real), (rows, drawn) = map(pyreadstat.read_xport, ("real.xpt", "out.xpt"))
    for name in ("table_name", "original_variable_types", "column_labels", "number_rows"):
        assert getattr(drawn, name) == getattr(real, name)
    assert set(rows["SITE"]) == set(visits["SITE"])


def test_a_transport_file_keeps_its_encoding(visits, run):
    rows = visits.assign(SITE=np.resize(["Z@rich", "Bern"], N))
    pyreadstat.write_xport(rows, "real.xpt", file_format_version=5)
    Path("real.xpt").write_bytes(Path("real.xpt").read_bytes().replace(b"Z@rich", b"Z\xfcrich"))
    run("synthesize", "real.xpt", "-o", "out.xpt", "--encoding", "cp1252")
    assert set(pd.read_sas("out.xpt", encoding="cp1252")["SITE"]) == {"Zürich", "Bern"}


def test_a_transport_file_holds_every_float_exactly(copy_of, tmp_path):
    rng = np.random.default_rng(0)
    numbers = [*rng.normal(size=N) * 10.0 ** rng.integers(-5, 60, N), 0, 1, -16, 1 / 16, np.nan]
    rows = pd.DataFrame({"x": numbers, "y": 1})
    out = copy_of(rows, {"columns": {"x": {"kind": "number"}}}).write(tmp_path / "out.xpt")
    np.testing.assert_array_equal(pyreadstat.read_xport(out)[0]["x"], numbers)


@pytest.mark.parametrize(("suffix", "program"), [("dta", "dta"), ("sav", "sav"), ("xpt", "xport")])
def test_keys_too_long_for_a_float_stay_distinct(suffix, program, visits, run):
    keys = 10**17 + np.random.default_rng(0).choice(900, N, replace=False)
    visits.assign(patient_id=keys).to_csv("real.csv", index=False)
    run("synthesize", "real.csv", "-o", f"out.{suffix}")
    assert getattr(pyreadstat, f"read_{program}")(f"out.{suffix}")[0]["patient_id"].nunique() == N


@pytest.mark.parametrize("decimals", [1, 2])
def test_decimals_that_went_through_a_short_float_come_back_as_decimals(decimals, run):
    exact = np.random.default_rng(0).gamma(6, 2, 3 * N).round(decimals)
    short = (exact.view("i8") >> 32 << 32).view(float)  # as a SAS number of four bytes is cut
    pd.DataFrame({"wbc": short}).to_stata("real.dta", write_index=False)
    run("synthesize", "real.dta", "-o", "out.dta")
    drawn = pd.read_stata("out.dta")["wbc"]
    assert (
        (drawn == drawn.round(decimals)) | drawn.isin(short)
    ).all()  # a common one keeps its noise
    assert not np.allclose(drawn, drawn.round(decimals - 1))


@pytest.mark.parametrize("suffix", ["xlsx", "sav", "zsav", "dta", "xpt", "parquet"])
@pytest.mark.parametrize("share", [0.1, 0.99])
def test_a_write_that_runs_out_of_room_gives_the_cause(suffix, share, visits, copy_of, tmp_path):
    resource, copy = pytest.importorskip("resource"), copy_of(visits)
    size = copy.write(tmp_path / f"whole.{suffix}").stat().st_size
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * size), before[1]))
    try:
        with pytest.raises(InputError, match=f"cannot write it: {os.strerror(errno.EFBIG)}"):
            copy.write(tmp_path / f"out.{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [path.name for path in tmp_path.iterdir()] == [f"whole.{suffix}"]
