import datetime

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.tables.readers import delimited


def numbers(write, cells, separator=";", **spec):
    path = write("".join(f'0{separator}"{cell}"\n' for cell in ["x", *cells]).replace("0", "i", 1))
    spec["columns"] = {"x": {"kind": "normal"}}
    return ihh.encode(ihh.fit(path, "x", spec=spec), path)["x"].tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-2", "0.25"],
        ["1234,5", "-2", ",25"],
        ["1,234.5", "\N{MINUS SIGN}2", " .25 "],
        ["1.234,5", "-2,0", "0,25"],
        ["1\xa0234,5", "-2.0", "+2.5e-1"],
    ],
)
@pytest.mark.parametrize("separator", ",;")
def test_numbers_are_read_however_they_are_written(write, cells, separator):
    assert numbers(write, cells, separator) == [1234.5, -2, 0.25]


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_a_number_with_two_readings_names_the_key_that_settles_it(write, cell, separator):
    with pytest.raises(ihh.InputError, match=r'line 3, .*decimal = "\." or decimal = ","'):
        numbers(write, ["5", cell], separator)
    readings = {numbers(write, ["5", cell], separator, decimal=mark)[1] for mark in ".,"}
    assert readings == {1234, 1.234}


def test_in_a_workbook_only_text_can_have_two_readings(tmp_path):
    path, spec = tmp_path / "v.xlsx", {"columns": {"x": {"kind": "normal"}}}
    pd.DataFrame({"x": [1.234, 5]}).to_excel(path)
    for stated in ({}, {"decimal": ","}):
        assert ihh.encode(ihh.fit(path, "x", spec=spec | stated), path)["x"].tolist() == [1.234, 5]
    pd.DataFrame({"x": ["1.234", 5]}).to_excel(path)
    with pytest.raises(ihh.InputError, match="two ways"):
        ihh.fit(path, "x", spec=spec)


def test_a_point_in_a_comma_separated_file_is_a_decimal_point(write):
    assert numbers(write, ["5", "1.234"], ",") == [5, 1.234]


@pytest.mark.parametrize("separator", ",;")
def test_a_later_block_can_settle_an_earlier_number(write, monkeypatch, separator):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 64)
    assert numbers(write, ["1.234"] * 50 + ["0,5"], separator) == [1234] * 50 + [0.5]


@pytest.mark.parametrize("cell", ["??", "none", "inf", "#DIV/0!", "about 3", "1e200"])
def test_what_is_not_a_number_is_refused_unless_it_is_a_missing_code(write, cell):
    problem = "beyond the limit .*" if cell == "1e200" else "not a number"
    with pytest.raises(ihh.InputError, match=rf"line 3, .* is {problem}\.\n.*missing = \["):
        numbers(write, ["1.5", cell, "2"], ",")
    assert np.isnan(numbers(write, ["1.5", cell.upper(), "2"], ",", missing=[cell])[1])


def test_a_numeric_missing_code_matches_any_spelling(write):
    assert np.isnan(numbers(write, ["-9", "-9.0", "3"], ",", missing=[-9])).tolist() == [1, 1, 0]


DAY = {"graph": "Day", "columns": {"Day": {"weekday_of": "in"}}}
STAMPS = [datetime.datetime(2025, 3, day, 23, 5) for day in (4, 5, 14, 16)]


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S-05:00",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y",
        "%d-%b-%y",
        "%B %d, %Y",
    ],
)
def test_dates_give_their_weekday_however_they_are_written(write, layout):
    path = write("in\n" + "".join(f'"{stamp:{layout}}"\n' for stamp in STAMPS))
    assert ihh.encode(ihh.fit(path, spec=DAY), path)["Day"].tolist() == [1, 2, 4, 6]


def test_typed_timestamps_give_their_local_weekday(tmp_path):
    frame = pd.DataFrame({"in": [*STAMPS, None]})
    frame.assign(n=1).to_excel(tmp_path / "v.xlsx", index=False)
    zoned = frame.assign(**{"in": frame["in"].dt.tz_localize("America/New_York")})
    for data in (frame, zoned, tmp_path / "v.xlsx"):
        assert ihh.encode(ihh.fit(data, spec=DAY), data)["Day"].tolist() == [1, 2, 4, 6, -1]


def test_dates_with_two_readings_name_the_key_that_settles_them(write):
    path = write("in\n03/04/2025\n")
    with pytest.raises(ihh.InputError, match='dates = "day-first" or dates = "month-first"'):
        ihh.fit(path, spec=DAY)
    for order, day in (("day-first", "Thursday"), ("month-first", "Tuesday")):
        assert ihh.fit(path, spec=DAY | {"dates": order}).counts("Day")[day].item() == 1
    with pytest.raises(ihh.InputError, match="two ways"):
        ihh.fit(write("in\n13/04/2025\n04/13/2025\n03/04/2025\n"), spec=DAY)
    with pytest.raises(ihh.InputError, match="two ways"):
        ihh.fit(write("in\n25-03-14\n"), spec=DAY)
    with pytest.raises(ihh.InputError, match="is not a date"):
        ihh.fit(write("in\n2025\n"), spec=DAY)
    assert ihh.fit(write("in\n45720.5\n"), spec=DAY).counts("Day")["Tuesday"].item() == 1


SPEC = {
    "graph": "Acuity; Saturation; Admitted",
    "missing": ["??"],
    "columns": {
        "Acuity": {"labels": [3, 2, 1], "missing": [-9]},
        "Saturation": {"bins": [0, 95, 101]},
        "Admitted": {"from": "Disposition", "groups": {"No": [1, 4], "Yes": [2, 3]}},
    },
}


def test_the_spec_makes_columns_and_reads_its_own_rows_back(write):
    path = write("Acuity;Saturation;Disposition\n2.0;94,9;1\n-9;95;3 \n1;??;\n")
    net = ihh.fit(path, spec=SPEC)
    codes = ihh.encode(net, path)
    assert np.array([*codes.values()]).tolist() == [[1, -1, 2], [0, 1, -1], [0, 1, -1]]
    np.testing.assert_equal(ihh.encode(net, ihh.decode(net, codes)), codes)


@pytest.mark.parametrize(
    ("row", "message"),
    [("1,101,1", "outside the spec's `bins`"), ("1,99,5", "none of the spec's `groups`")],
)
def test_a_value_that_the_spec_does_not_cover_is_refused(write, row, message):
    with pytest.raises(ihh.InputError, match=f"line 2, .*{message}"):
        ihh.fit(write(f"Acuity,Saturation,Disposition\n{row}\n"), spec=SPEC)


def test_an_unseen_label_names_column_value_and_row():
    net = ihh.fit(pd.DataFrame({"Arrival": ["walk", "ambulance"]}), "Arrival")
    with pytest.raises(ihh.InputError, match='row 1, column "Arrival": "helicopter" is not'):
        ihh.encode(net, pd.DataFrame({"Arrival": ["walk", "helicopter"]}))
