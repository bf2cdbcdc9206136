"""pandas reads a workbook's stand-in with the real one's types and blanks."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest


def both():
    return (pd.read_excel(name, engine="openpyxl") for name in ("real.xlsx", "out.xlsx"))


def test_dates_of_early_1900_stay_dates(run):
    rng, start = np.random.default_rng(0), datetime.datetime(1900, 1, 1)
    days = np.where(rng.random(200) < 0.2, 0, 45_300 + rng.integers(365, size=200))
    real = pd.DataFrame(
        {"age": rng.integers(18, 90, 200), "left": start + pd.to_timedelta(days, "D")}
    )
    real.to_excel("real.xlsx", index=False, engine="openpyxl")
    run("synthesize", "real.xlsx", "-o", "out.xlsx")
    real, drawn = both()
    assert drawn.dtypes.equals(real.dtypes)
    assert (drawn["left"] == start).mean() == pytest.approx(0.2, abs=0.1)
    assert ((drawn["left"] == start) | (drawn["left"].dt.year >= 2024)).all()


@pytest.mark.parametrize("every", [1, 10])
def test_cells_that_are_merged_down_are_merged_in_the_stand_in(every, run):
    rng, book = np.random.default_rng(0), openpyxl.Workbook()
    sheet = book.active
    sheet.append(["sex", "PATIENT_ID", "hr"])
    for patient in range(60):
        top, sex = sheet.max_row + 1, rng.choice(["F", "M"])
        for _ in range(3):
            sheet.append([sex, 1000 + patient, int(rng.integers(60, 120))])
        for column in "AB" if patient % every == 0 else "":
            sheet.merge_cells(f"{column}{top}:{column}{top + 2}")
    book.save("real.xlsx")
    run("synthesize", "real.xlsx", "-o", "out.xlsx")
    real, drawn = both()
    assert drawn.dtypes.equals(real.dtypes)
    assert drawn.isna().sum().tolist() == real.isna().sum().tolist()
    assert drawn["sex"].isna().equals(drawn["PATIENT_ID"].isna())
    assert len(openpyxl.load_workbook("out.xlsx").active.merged_cells.ranges) == 120 // every
