import datetime
import re
import zipfile

import openpyxl
import pytest
import xlsxwriter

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


@pytest.mark.parametrize("from_1904", [False, True])
def test_a_duration_is_the_same_in_either_system_of_dates(tmp_path, from_1904):
    minutes, path = [30, 1_440, 1_500, 100_000], tmp_path / "v.xlsx"
    with xlsxwriter.Workbook(path, {"date_1904": from_1904}) as book:
        cells = ["x", *(x / 1_440 for x in minutes)]
        book.add_worksheet().write_column("A1", cells, book.add_format({"num_format": "h:mm"}))
    assert numbers(path) == minutes


@pytest.mark.parametrize("mode", ["auto", "manual"])
def test_the_zero_that_stands_in_for_an_uncalculated_formula_is_refused(tmp_path, mode):
    with xlsxwriter.Workbook(tmp_path / "v.xlsx") as book:
        book.set_calc_mode(mode)
        rows = book.add_worksheet()
        rows.write_column("A1", ["x", 0])
        rows.write_formula("A3", "=A2+5", value=5)
        rows.write_column("B1", ["y", 1, "=B2*2"])
    assert numbers(tmp_path / "v.xlsx") == [0, 5]
    with pytest.raises(ihh.InputError, match='row 3, column "y": this formula has no saved value'):
        ihh.fit(tmp_path / "v.xlsx", "y")


def test_a_formula_that_was_calculated_to_be_zero_is_zero(sheet, tmp_path):
    with zipfile.ZipFile(sheet([1, "=C3-1"])) as book:
        members = {name: book.read(name) for name in book.namelist()}
    with zipfile.ZipFile(tmp_path / "calculated.xlsx", "w") as book:
        for name, xml in members.items():
            xml = re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", xml)
            book.writestr(name, xml.replace(b'fullCalcOnLoad="1"', b""))
    assert numbers(tmp_path / "calculated.xlsx") == [1, 0]


def with_side_sheet(path, rows):
    with xlsxwriter.Workbook(path) as book:
        visits = [["ward", "pulse"], *(["ab"[i % 2], 60 + i % 7] for i in range(60))]
        for name, table in {"Side": rows, "Visits": visits}.items():
            cells = book.add_worksheet(name)
            for number, row in enumerate(table):
                cells.write_row(number, 0, row)
    return path


def test_a_sheet_of_notes_beside_the_table_is_passed_over(tmp_path):
    path = with_side_sheet(tmp_path / "v.xlsx", [["Notes", "Version"], ["a test", 1]])
    assert ihh.learn(path).reading.rows == 60


@pytest.mark.parametrize(
    "rows",
    [[["Ward", "Pulse"], ["a", 70]], [["drug", "dose"], *(["x", i] for i in range(30))]],
    ids=["more rows of the table", "another table"],
)
def test_a_second_table_is_not_silently_dropped(tmp_path, rows):
    with pytest.raises(ihh.InputError, match=r'"Visits", "Side".* sheet = "Visits"'):
        ihh.learn(with_side_sheet(tmp_path / "v.xlsx", rows))
