from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.schema.spec import read_spec
from tests.export.reading import read_files


@pytest.mark.parametrize("absent", ["NA", "N/A", "NaN", "NULL", ".", "?", "null", "#N/A", r"\N"])
def test_na_is_blank_among_numbers_and_a_label_among_labels(write, absent):
    columns = {
        "bmi": [20.5, 31.2, 24.9],
        "died": [0, 1, 1],
        "band": [10, 99, 96],
        "outcome": [1, 2, 3],
        "in": ["2025-03-04"] * 3,
        "region": ["EU", "AS", "EU"],
    }
    frame = pd.DataFrame({name: [*values, absent] for name, values in columns.items()})
    rules = {
        "band": {"bins": [0, 95, 101]},
        "outcome": {"groups": {"home": [1], "ward": [2, 3]}},
        "day": {"weekday_of": "in"},
    }
    for data in (frame, write(frame.to_csv(index=False))):
        net = ihh.fit(data, "bmi; died; band; outcome; day; region", spec={"columns": rules})
        assert net.reading.blanks == dict.fromkeys(["bmi", "died", "band", "outcome", "day"], 1)
        assert set(net.labels("region")) == {"EU", "AS", absent}
        assert ihh.inspect(data)["blanks"][["bmi", "died", "region"]].tolist() == [1, 1, 0]
    assert net.labels("died") == (0, 1)
    assert "bmi 1" in str(net)


def test_inspect_counts_na_after_it_has_stopped_counting_numbers(write):
    first = write("x\n" + "\n".join(map(str, np.arange(70_000) / 4)), "a.csv")
    found = ihh.inspect([first, write("x\n1.5\nNA\nNA\n", "b.csv")])
    assert found.loc["x", ["kind", "blanks", "note"]].tolist() == ["continuous", 2, ""]


def test_a_declared_label_na_stays_a_label(write):
    net = ihh.fit(write("x\n1\nNA\n"), "x", spec={"columns": {"x": {"labels": [1, "NA"]}}})
    assert net.counts("x").iloc[0].tolist() == [1, 1]


@pytest.mark.parametrize("zone", [None, "-05:00"])
def test_a_missing_date_is_blank_in_a_column_of_timestamps(tmp_path, zone):
    stamps = pd.DatetimeIndex(["1900-01-01 00:00", "2025-03-04 23:15"], tz=zone)
    frame = pd.DataFrame({"in": stamps})
    frame.to_parquet(tmp_path / "v.parquet")
    frame.to_csv(tmp_path / "v.csv")
    spec = {"graph": "Day", "missing": ["1900-01-01"], "columns": {"Day": {"weekday_of": "in"}}}
    for data in (frame, frame.astype(object), tmp_path / "v.parquet", tmp_path / "v.csv"):
        assert ihh.encode(ihh.fit(data, spec=spec), data)["Day"].tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("mark", "code", "is_stated"),
    [(",", "9,999", False), (",", "9,999", True), (",", "9.999", True), (".", "9 999", False)],
)
def test_a_missing_code_with_a_mark_is_blank_for_every_verb(write, mark, code, is_stated):
    values = np.random.default_rng(0).normal(37, 1, 400).round(1)
    cells = [f"{value}".replace(".", mark) for value in values] + [code] * 100
    path = write("x;y\n" + "".join(f"{cell};a\n" for cell in cells))
    spec = {"missing": [code]} | ({"decimal": mark} if is_stated else {})
    for net in (ihh.fit(path, "x", spec=spec), ihh.learn(path, spec=spec)):
        assert net.reading.blanks == {"x": 100}
    declared = spec | {"unit": "row", "columns": {"x": {"range": [0, 10_000], "step": 0.1}}}
    private = ihh.synthesize(jax.random.key(0), ihh.release_export(path, 20.0, declared))
    assert private[Path(path).stem]["x"].isna().mean() == pytest.approx(0.2, abs=0.07)
    (file,) = read_files(path, read_spec(spec))
    assert np.isnan(file.columns[0].values).sum() == 100


def test_a_code_with_a_decimal_comma_leaves_the_whole_number_alone(write):
    path = write("x;y\n" + "".join(f"{x};a\n" for x in ["1,5", "9,999", "9999", "2,5"]))
    spec = {"missing": ["9,999"], "columns": {"x": {"kind": "normal"}}}
    for data in (path, pd.DataFrame({"x": [1.5, 9.999, 2.5]})):
        assert ihh.fit(data, "x", spec=spec).reading.blanks == {"x": 1}
