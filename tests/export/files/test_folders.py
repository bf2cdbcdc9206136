"""Which of the things in an export's folder are its tables."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def visits(run):
    """The rows of a second table, for a folder that has the patients."""
    rng = np.random.default_rng(0)
    keys = 10_000 + rng.choice(9_000, 60, replace=False)
    Path("real").mkdir()
    patients = pd.DataFrame({"patient_id": keys, "age": rng.integers(18, 90, 60)})
    patients.to_parquet("real/patients.parquet")
    wards, pulses = rng.choice(["A", "B"], 180), rng.integers(50, 120, 180)
    return pd.DataFrame({"patient_id": keys.repeat(3), "ward": wards, "pulse": pulses})


@pytest.mark.parametrize(
    ("folder", "how"),
    [("visits.parquet", "parquet"), ("visits", "parquet"), ("visits.csv", "csv")]
    + [(folder, "by ward") for folder in ("visits.parquet", "visits")],
)
def test_a_folder_of_parts_is_one_table(folder, how, visits, run):
    Path("real", folder).mkdir()
    if how == "by ward":
        visits.to_parquet(f"real/{folder}", partition_cols=["ward"])
    else:
        Path("real", folder, "_SUCCESS").touch()
        for part in range(3):
            getattr(visits[part::3], f"to_{how}")(f"real/{folder}/part-{part}.{how}", index=False)
    run("synthesize", "real", "-o", "out", "--report", "report.html")
    drawn = pd.read_csv("out/visits.csv") if how == "csv" else pd.read_parquet("out/visits.parquet")
    assert len(drawn.merge(pd.read_parquet("out/patients.parquet"))) == len(visits)
    assert set(drawn.columns) == set(visits.columns)
    assert set(drawn["ward"]) == {"A", "B"}


def test_parts_with_other_columns_are_refused(visits, run):
    Path("real/visits.parquet").mkdir()
    visits.to_parquet("real/visits.parquet/part-0.parquet")
    visits.assign(sex="F").to_parquet("real/visits.parquet/part-1.parquet")
    assert (
        "part-1.parquet has other columns" in run("synthesize", "real", "-o", "out", status=2).err
    )


def test_data_that_is_not_read_is_named(visits, run, caplog):
    Path("real/icu").mkdir()
    visits.to_csv("real/icu/visits.csv")
    visits.to_feather("real/labs.feather")
    Path("real/protocol.pdf").touch()
    run("synthesize", "real", "-o", "out")
    assert caplog.text.count('left out "icu", "labs.feather".') == 1
