import datetime

import openpyxl
import pytest

import ihh_er as ihh


@pytest.fixture
def sheet(tmp_path):
    """Writes a workbook whose column "x", from C3 down, has the values in one number format."""

    def sheet(values, number_format="General"):
        book = openpyxl.Workbook()
        for number, row in enumerate([("ward", "x"), *(("a", value) for value in values)], 2):
            book.active.cell(number, 2, row[0])
            book.active.cell(number, 3, row[1]).number_format = number_format
        book.save(tmp_path / "v.xlsx")
        return tmp_path / "v.xlsx"

    return sheet


def numbers(path):
    net = ihh.fit(path, "x", spec={"columns": {"x": {"kind": "normal"}}})
    return ihh.encode(net, path)["x"].tolist()


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_if_it_is_named(tmp_path, state):
    book, path = openpyxl.Workbook(), tmp_path / "v.xlsx"
    old = book.create_sheet("Old")
    old.sheet_state = state
    for rows, row in ((book.active, ["x"]), (book.active, ["new"]), (old, "xy"), (old, "oo")):
        rows.append(list(row))
    book.save(path)
    assert ihh.fit(path, "x").labels("x") == ("new",)
    with pytest.raises(ihh.InputError, match='no column "y"'):
        ihh.fit(path, "x; y")
    assert ihh.fit(path, "x; y", spec={"sheet": "Old"}).labels("x") == ("o",)


@pytest.mark.parametrize("number_format", ["0%", "0.0%"])
def test_a_percentage_is_not_silently_a_hundredth_of_what_it_shows(sheet, caplog, number_format):
    path = sheet([0.97, 1], number_format)
    spec = {"graph": "x", "unit": "row", "columns": {"x": {"bins": [0, 95, 101]}}}
    with pytest.raises(ihh.InputError, match=r'row 3, column "x": "97%" .* as a plain number'):
        ihh.fit(path, spec=spec)
    ihh.release(path, 1.0, spec)
    assert '"97%" is a number with the unit "%"' in caplog.text


def test_a_percent_sign_that_is_only_printed_leaves_the_number(sheet):
    assert numbers(sheet([97, 95.5], '0.0"%"')) == [97, 95.5]


def test_a_formula_with_no_saved_value_is_refused_where_it_is_needed(sheet):
    path = sheet([1, "=C3*2"])
    with pytest.raises(ihh.InputError, match='row 4, column "x": this formula has no saved value'):
        numbers(path)
    assert ihh.fit(path, "ward").reading.rows == 2


@pytest.mark.parametrize("number_format", ["h:mm", "hh:mm:ss", "[h]:mm"])
def test_hours_and_minutes_are_minutes(sheet, number_format):
    minutes = [0, 45, 90.5, 1_440, 1_530]
    assert numbers(sheet([x / 1_440 for x in minutes], number_format)) == minutes


def test_a_timestamp_shown_as_a_time_keeps_its_date(sheet):
    path = sheet([datetime.datetime(2025, 3, 4, 8, 15)], "h:mm")
    net = ihh.fit(path, "Day", spec={"columns": {"Day": {"weekday_of": "x"}}})
    assert net.counts("Day")["Tuesday"].item() == 1
