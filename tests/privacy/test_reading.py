"""How a release reads headers, cells and identifiers, a case at a time."""

import enum
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ihh_er as ihh
from ihh_er.tables.readers import sources
from tests.tables.cells.test_chunks import FRAME, WAYS

CODES = ["250.0", "250.00", "V45"]


def one_column(labels, **keys):
    return {"graph": "x", "unit": "row", "columns": {"x": {"labels": labels}}} | keys


def test_a_cell_among_objects_is_read_by_itself(measure):
    for cells, counts in (
        ([250.0] * 1_000, [1_000, 0, 0, 0]),
        ([250.0] * 1_000 + ["V45"], [1_000, 0, 1, 0]),
    ):
        frame = pd.DataFrame({"x": cells}, dtype=object)
        assert measure(frame, one_column(CODES))[0].tolist() == counts


def test_true_is_not_read_as_an_earlier_one(measure, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 8)
    frame = pd.DataFrame({"x": [1] * 9 + [True] * 8}, dtype=object)
    counts = [measure(frame[i:], one_column([1, "True"]))[0].tolist() for i in (0, 1)]
    assert counts == [[9, 8, 0], [8, 8, 0]]


@pytest.mark.parametrize(
    "rules",
    [
        {"labels": CODES},
        {"groups": {"a": ["250.0"], "b": ["250.00"]}},
        {"labels": ["250.0"], "missing": ["250.00"]},
    ],
)
@pytest.mark.parametrize("kind", [float, "category"])
def test_numbers_are_refused_for_labels_that_are_one_number(measure, rules, kind):
    frame = pd.read_csv(io.StringIO("x\n250.0\n250.00\n")).astype(kind)
    with pytest.raises(ihh.InputError, match=r'column "x" holds numbers.*dtype=str'):
        measure(frame, one_column([]) | {"columns": {"x": rules}})


def test_identifiers_that_lost_digits_are_refused(measure, write, tmp_path):
    frame = pd.DataFrame({"who": 10**17 + np.arange(100), "x": 0})
    spec = one_column([0], unit="who")
    assert measure(frame, spec)[0].tolist() == [100, 0]
    frame.to_excel(tmp_path / "v.xlsx")
    rounded = frame.astype({"who": float})
    resaved = write("who,x\n1.23457E+17,0\n")
    for data in (rounded, rounded.astype(object), tmp_path / "v.xlsx", resaved):
        with pytest.raises(ihh.InputError, match=r'column "who": .* has lost digits'):
            measure(data, spec)


@pytest.mark.parametrize("above", [0, 90])
@pytest.mark.parametrize(("write_as", "name"), [("to_csv", "v.csv"), ("to_excel", "v.xlsx")])
def test_a_patient_whose_ticks_spell_the_header_is_a_patient(
    measure, tmp_path, write_as, name, above
):
    names = ["Diabetes", "Asthma"]
    rows = [[f"p{i}", "Diabetes", None] for i in range(above)]
    frame, path = (
        pd.DataFrame([*rows, [None] * 3, ["last", *names]], columns=["who", *names]),
        tmp_path / name,
    )
    getattr(frame, write_as)(path, index=False)
    spec = {"graph": "Diabetes; Asthma", "columns": {name: {"labels": [name]} for name in names}}
    assert measure(path, spec | {"unit": "row"})[0].tolist() == [above + 1, 0, 1, above]
    assert ihh.fit(path, spec=spec).reading.rows == above + 1


def test_a_note_that_names_every_column_is_not_taken_for_the_header(measure, write):
    spec = one_column(["a"])
    assert measure(write("Visits of 2025\n\nward,x\n1,a\n"), spec)[0].tolist() == [1, 0]
    with pytest.raises(ihh.InputError, match="lines 1 and 3 could each be the header"):
        measure(write("x\n\nward,x\n1,a\n"), spec)


def test_no_row_chooses_the_separator(measure, write):
    spec = one_column([]) | {"columns": {"x": {"bins": [0, 2, 5_000]}}}
    assert measure(write("x\n1.234\n1.234\n3,5\n"), spec)[0].tolist() == [2, 1, 0]


@pytest.mark.parametrize("between", [0, 1_000])
def test_a_stray_quote_in_a_single_column_swallows_no_rows(measure, write, between):
    path = write('x\na\n"a\n' + "b\n" * between + '"b"\na\n')
    with pytest.raises(ihh.InputError, match=r"line 3\b.*quote"):
        measure(path, one_column(["a", "b"]))
    with pytest.raises(ihh.InputError, match=r"line 3\b.*quote"):
        ihh.fit(path, "x")


def test_a_cell_that_is_merged_down_is_refused(measure, tmp_path):
    frame = pd.DataFrame({"x": ["a", "a"], "i": [1, 2], "y": 0})
    frame.set_index(["x", "i"]).to_excel(tmp_path / "v.xlsx")
    with pytest.raises(ihh.InputError, match='row 2, column "x": this cell is merged down'):
        measure(tmp_path / "v.xlsx", one_column(["a"]))
    stay = {"minutes_between": ["y", "x"], "bins": [0, 60]}
    with pytest.raises(ihh.InputError, match='row 2, column "x": this cell is merged down'):
        measure(tmp_path / "v.xlsx", {"graph": "stay", "unit": "row", "columns": {"stay": stay}})


@pytest.mark.parametrize(
    "ways",
    [
        ("Ab3", "aB3"),
        ("007-A", "7-A"),
        ("WEISS", "Weiß"),
        ("12 34", "1234"),
        ("1,234", "1234"),
        ("1.234.567", "1234567"),
        ("007", "7"),
        ("7.0", "7"),
        (" 7", "7"),
    ],
)
def test_identifiers_that_may_be_one_person_or_two_keep_the_bound_either_way(measure, caplog, ways):
    spec = one_column(["a", "b"], unit="who", max_rows=3)
    frame = pd.DataFrame({"who": np.repeat([*ways, "other"], 3), "x": list("aaabbbaaa")})
    assert measure(frame[3:], spec)[0].tolist() == [3, 3, 0]
    assert measure(frame[6:], spec)[0].tolist() == measure(frame, spec)[0].tolist() == [3, 0, 0]
    assert 'left out 6 rows whose "who" differs from another only in case' in caplog.text


@pytest.mark.parametrize("blank", ["NA", "#N/A", "<NA>", "NULL", "nan", "\\N", "Unknown", "-", "."])
def test_patients_with_a_written_blank_for_an_identifier_are_not_one_person(measure, blank):
    frame = pd.DataFrame({"who": ["NA7", "N", "李", blank, blank], "x": list("aaabb")})
    assert measure(frame, one_column(["a", "b"], unit="who", max_rows=1))[0].tolist() == [3, 0, 0]


def test_a_file_that_is_given_twice_is_refused(measure, tmp_path):
    frame, spec = pd.DataFrame({"x": ["a", "b"]}), one_column(["a", "b"])
    for name in ("v.csv", "v.csv.gz", "v.1.csv", "v.2.csv"):
        frame.to_csv(tmp_path / name, index=False)
    frame.to_parquet(tmp_path / "v.parquet")
    (tmp_path / "link.csv").symlink_to(tmp_path / "v.csv")
    for copy in ("v.csv", "v.csv.gz", "v.parquet", "link.csv"):
        with pytest.raises(ihh.InputError, match="may hold the same rows"):
            measure([tmp_path / "v.csv", tmp_path / copy], spec)
    assert measure([tmp_path / "v.1.csv", tmp_path / "v.2.csv"], spec)[0].tolist() == [2, 2, 0]


def test_a_last_patient_is_not_a_row_of_totals(measure, write):
    path = write("who,x\nABC0001,a\nSUM0423,a\n")
    assert measure(path, one_column(["a"], unit="who"))[0].tolist() == [2, 0]
    assert ihh.fit(path, "x").reading.rows == 2


def test_a_row_that_repeats_the_header_does_not_stop_a_release(measure, write):
    path = write("who,x\n1,a\nwho,x\n")
    assert measure(path, one_column(["a"], unit="who"))[0].tolist() == [1, 1]


@pytest.mark.parametrize("unit", ["who", "row"])
@pytest.mark.parametrize(
    "last", [["Total", 60, 30], [None, 60, 30], ["All", 60, 30], ["Mean", 2, 1]]
)
@pytest.mark.parametrize(("write_as", "name"), [("to_csv", "v.csv"), ("to_excel", "v.xlsx")])
def test_totals_under_the_table_stop_a_release(measure, tmp_path, write_as, name, last, unit):
    frame = pd.DataFrame([*([f"p{i}", 2, 1] for i in range(30)), last], columns=["who", "x", "y"])
    getattr(frame, write_as)(tmp_path / name, index=False)
    spec = one_column([], unit=unit) | {"columns": {"x": {"bins": [0, 61, 100]}}}
    with pytest.raises(ihh.InputError, match=r" 32: the table ends in 1 \w+ of totals"):
        measure(tmp_path / name, spec)


@pytest.mark.parametrize("label", ["Total", "Sub-total", "GRAND TOTAL:", "Ward 3 total", "Mean"])
def test_totals_between_the_rows_are_no_person(measure, label):
    frame = pd.DataFrame({"who": ["p1", label, "SUM0423"], "x": list("aba")})
    assert measure(frame, one_column(["a", "b"], unit="who"))[0].tolist() == [2, 0, 0]
    with pytest.raises(ihh.InputError, match=r'row 1, column "who": .* a row of totals'):
        measure(frame, one_column(["a", "b"]))


def test_a_declared_label_is_no_caption_of_totals(measure):
    frame = pd.DataFrame({"x": ["Partial", "TOTAL", "Total"]})
    assert measure(frame, one_column(["Partial", "Total"]))[0].tolist() == [1, 2, 0]


def test_a_byte_that_is_not_text_stops_a_release_in_any_column(measure, write):
    with pytest.raises(ihh.InputError, match="not utf-8 text"):
        measure(write(b"x,note\na,fi\xe8vre\n"), one_column(["a"]))


def test_a_named_index_counts_as_a_column(measure, er_frame):
    expected = measure(er_frame, None)[0].tolist()
    for index in ("Patient ID", ["Condition", "Patient ID"]):
        assert measure(er_frame.set_index(index), None)[0].tolist() == expected
    assert measure(er_frame.set_index("Patient ID", drop=False), None)[0].tolist() == expected


@pytest.mark.parametrize("way", sorted(set(WAYS) - {"notes over two lines"}))
def test_a_way_of_saving_gives_the_clean_counts(measure, write, way):
    spec = {"unit": "row"}
    assert measure(write(WAYS[way]), spec)[0].tolist() == measure(FRAME, spec)[0].tolist()


@pytest.mark.parametrize("header", ['id,x,"Notes', 'id,x,"Notes""', 'id;x;"Notes', '"id,x,Notes'])
@pytest.mark.parametrize("last", ["", '400,a,cut of 3"\n'])
def test_a_stray_quote_in_the_header_is_refused(measure, write, header, last):
    rows = last + "".join(f"{i},a,ok\n" for i in range(400))
    path = write(header + "\n" + (rows.replace(",", ";") if ";" in header else rows))
    with pytest.raises(ihh.InputError, match=r"line 1: .*quote|has no column"):
        measure(path, one_column(["a"], unit="id"))


def test_a_patient_does_not_stand_in_for_a_misspelled_header(measure, write):
    spec = {"graph": "Gout; Flu", "columns": {name: {"labels": [name]} for name in ("Gout", "Flu")}}
    path = write("Gout?,Flu\nGout,Flu\n" + "Gout,\n" * 20 + "Gout,Flu\n")
    with pytest.raises(ihh.InputError, match="lines 2 and 23 could each be the header"):
        measure(path, spec | {"unit": "row"})


def test_notes_of_another_width_under_the_table_stop_a_release(measure, write):
    with pytest.raises(ihh.InputError, match="line 3: the table ends in 1 line of totals or notes"):
        measure(write("who,x\n1,a\nSource: the ward\n"), one_column(["a"]))


def float32_forms(identifiers, folder):
    frame = pd.DataFrame({"who": identifiers.astype(np.float32), "x": 0})
    frame.to_parquet(folder / "v.parquet")
    frame.to_stata(folder / "v.dta")
    types = ("Float32", "category", "Sparse[float32]", pd.ArrowDtype(pa.float32()))
    objects = frame.assign(who=pd.Series(list(frame["who"].to_numpy()), dtype=object))
    frames = [frame, objects, *(frame.astype({"who": kind}) for kind in types)]
    return [*frames, frame.set_index("who"), folder / "v.parquet", folder / "v.dta"]


def test_float32_identifiers_are_refused_from_where_they_lose_digits(measure, tmp_path):
    spec = one_column([0], unit="who")
    for data in float32_forms(2**24 - 1 - np.arange(1_000), tmp_path):
        assert measure(data, spec)[0].tolist() == [1_000, 0]
    for data in float32_forms(123_456_789 + np.arange(1_000), tmp_path):
        with pytest.raises(ihh.InputError, match=r'column "who": .* has lost digits'):
            measure(data, spec)


def test_a_mark_does_not_join_two_people(measure):
    frame = pd.DataFrame({"who": ["2,000", 2, "3.000", 3], "x": list("abab")})
    assert measure(frame, one_column(["a", "b"], unit="who"))[0].tolist() == [2, 2, 0]


@pytest.mark.parametrize("stranger", [[], [1]])
@pytest.mark.parametrize("values", [("F", "M"), (3, 4)])
def test_a_member_of_an_enum_is_its_value_whatever_is_beside_it(measure, values, stranger):
    members = enum.Enum("Sex", dict(zip("AB", values, strict=True)), type=type(values[0]))
    frame = pd.DataFrame({"x": pd.Series([*members] * 500 + stranger, dtype=object)})
    assert measure(frame, one_column(list(values)))[0].tolist() == [500, 500, len(stranger)]


@pytest.mark.parametrize(
    ("rules", "cells"),
    [
        ({"bins": [0, 2, 5_000], "decimal": ","}, ["1,234", "1.234", "[0, 2)", "NA"]),
        ({"bins": [0, 2, 9], "missing": [-9, "1,234"]}, ["1.25", "2,5", "-9", "1,234", ""]),
        ({"weekday_of": "x", "dates": "day-first"}, ["03/04/2025", "2025-03-04", "25-03-14"]),
        ({"hour_of": "x", "missing": ["1900-01-01"]}, ["2025-03-04 1:15 PM", "1900-01-01 00:00"]),
        ({"minutes_between": ["x", "y"], "bins": [0, 60, 900]}, ["2025-03-04 11:30", "2025-03-04"]),
        ({"groups": {"No": [1, 4], "Yes": ["two"]}}, ["1.0", "TWO", "4", "Yes"]),
    ],
)
def test_cells_mean_what_they_do_in_a_fit(measure, rules, cells):
    frame = pd.DataFrame({"x": cells, "y": "2025-03-04 12:00"})
    name = "z" if {"weekday_of", "hour_of", "minutes_between"} & set(rules) else "x"
    spec = {"graph": name, "unit": "row", "columns": {name: rules}}
    net = ihh.fit(frame, spec=spec)
    expected = ihh.encode(net, frame)[name] % (len(net.labels(name)) + 1)
    assert measure(frame, spec)[2][name].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("rules", "cells", "key"),
    [
        ({"from": "x", "bins": [0, 2, 5_000]}, ["0,5", "1,234"], "decimal"),
        ({"weekday_of": "x"}, ["14/03/2025", "03/04/2025"], "dates"),
        ({"weekday_of": "x"}, ["2025-03-14", "25-03-14"], "dates"),
    ],
)
def test_no_other_row_settles_a_cell_with_two_readings(measure, rules, cells, key):
    spec = {"graph": "z", "unit": "row", "columns": {"z": rules}}
    with pytest.raises(ihh.InputError, match=f"row 1, .* two ways. Put {key} ="):
        measure(pd.DataFrame({"x": cells}), spec)


@pytest.mark.parametrize("stranger", ["14 March 2025", "2025-02-30", "unknown"])
@pytest.mark.parametrize(
    "edge", ["2025-03-04 24:00", "2016-12-31 23:59:60", "1000-01-01", "2999-12-31T23:59:59", ""]
)
def test_iso_times_mean_the_same_beside_one_that_is_written_otherwise(measure, edge, stranger):
    seconds = np.random.default_rng(0).integers(4e9, size=300)
    times = [*np.datetime_as_string(seconds.astype("datetime64[s]")), edge]
    columns = {
        "day": {"weekday_of": "x"},
        "hour": {"hour_of": "x"},
        "stay": {"minutes_between": ["y", "x"], "range": [-1e9, 1e9], "step": 0.01},
    }
    spec = {"graph": "day; hour; stay", "unit": "row", "columns": columns}
    frame = pd.DataFrame({"x": [*times, stranger], "y": "2000-01-01"})
    fewer, more = (pd.DataFrame(measure(rows, spec)[2]) for rows in (frame[:-1], frame))
    assert fewer["stay"].nunique() > 300
    pd.testing.assert_frame_equal(fewer, more[:-1])


@pytest.mark.parametrize(
    "cells", [[45_730, 45_731.5], ["45730", "2025-03-15"], [20250314, 20250315.0]]
)
def test_dates_that_are_numbers_are_read_as_in_a_fit(measure, cells):
    spec = {"graph": "day", "unit": "row", "columns": {"day": {"weekday_of": "Visit date"}}}
    assert measure(pd.DataFrame({"Visit date": cells}), spec)[2]["day"].tolist() == [4, 5]
