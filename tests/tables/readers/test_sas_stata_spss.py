import datetime
import struct

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import ihh_er as ihh

IBM_FLOATS = {0: b"", 1: b"\x41\x10", 2.5: b"\x41\x28", None: b"."}


def sas_transport(rows):
    """A version 5 transport file with a text variable SEX and a numeric variable DOSE."""

    def header(kind, digits="0" * 30):
        return f"HEADER RECORD*******{kind:8}HEADER RECORD!!!!!!!{digits}"

    def cards(content):
        return content.ljust(-(-len(content) // 80) * 80)

    def variable(kind, width, number, name, start):
        fields = kind, 0, width, number, name.ljust(8), b" " * 48, b"", start, b""
        return struct.pack(">hhhh8s48s20sl52s", *fields)

    date = "01JAN25:00:00:00"
    lines = [
        header("LIBRARY"),
        f"{'SAS     SAS     SASLIB  9.4':64}{date}",
        date,
        header("MEMBER", "000000000000000001600000000140"),
        header("DSCRPTR"),
        f"{'SAS     VISITS  SASDATA 9.4':64}{date}",
        date,
        header("NAMESTR", "0000000002" + "0" * 20),
    ]
    variables = variable(2, 80, 1, b"SEX", 0) + variable(1, 8, 2, b"DOSE", 80)
    values = b"".join(sex.ljust(80) + IBM_FLOATS[dose].ljust(8, b"\0") for sex, dose in rows)
    parts = [*(line.encode() for line in lines), variables, header("OBS").encode(), values]
    return b"".join(map(cards, parts))


def test_a_sas_transport_file_is_read_and_its_zeros_are_zeros(write):
    path = write(sas_transport([(b"F", 0), (b"M", 2.5), (b"F", None), (b"", 1)]), "V.XPT")
    net = ihh.fit(path, "SEX; DOSE")
    assert (net.labels("SEX"), net.reading.blanks) == (("F", "M"), {"SEX": 1, "DOSE": 1})
    assert ihh.encode(net, path)["DOSE"][[0, 1, 3]].tolist() == [0, 2.5, 1]


def test_a_sas_file_takes_an_encoding(write):
    path = write(sas_transport([(b"f\xe9m", 1)]), "v.xpt")
    with pytest.raises(ihh.InputError, match="`encoding`"):
        ihh.fit(path, "SEX")
    assert ihh.fit(path, "SEX", encoding="cp1252").labels("SEX") == ("fém",)


def test_a_stata_file_is_read_with_its_value_labels(tmp_path):
    path = tmp_path / "v.dta"
    frame = pd.DataFrame({"pain": [1, 2, 2], "ward": ["a", "b", "c"]})
    frame.to_stata(path, write_index=False, value_labels={"pain": {1: "mild", 2: "bad"}})
    assert ihh.fit(path, "pain").counts("pain").iloc[0].to_dict() == {"mild": 1, "bad": 2}
    with pytest.raises(ihh.InputError, match=r'v\.dta, row 3, column "ward"'):
        ihh.fit(path, "ward", spec={"columns": {"ward": {"labels": ["a", "b"]}}})


@pytest.mark.parametrize("content", [b"", b"\x00\xff" * 400])
@pytest.mark.parametrize("name", ["v.xpt", "v.sas7bdat", "v.dta", "v.sav"])
def test_a_damaged_file_is_refused(write, name, content):
    with pytest.raises(ihh.InputError, match=name):
        ihh.inspect(write(content, name))


@pytest.mark.parametrize("name", ["v.por", "v.RDS", "v.zip", "v.unheard"])
def test_another_binary_file_is_named_as_unsupported(write, name):
    with pytest.raises(ihh.InputError, match=r"not supported.*CSV, TSV, Parquet"):
        ihh.inspect(write(b"$FL2\x00\xff\xfe", name))


WRITERS = {
    "xpt": pyreadstat.write_xport,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda *arguments, **keys: pyreadstat.write_sav(*arguments, compress=True, **keys),
}


@pytest.fixture
def saved(tmp_path):
    """Writes columns in the format of a suffix, and returns the path."""

    def saved(suffix, columns, **options):
        path = tmp_path / f"v.{suffix}"
        WRITERS[suffix](pd.DataFrame(columns), str(path), **options)
        return path

    return saved


def counts(path, name, **options):
    return ihh.fit(path, name, **options).counts(name).iloc[0].to_dict()


def numbers(path, name, **keys):
    net = ihh.fit(path, name, spec={"columns": {name: {"kind": "number"}}} | keys)
    return ihh.encode(net, path)[name]


def test_short_records_that_end_in_blank_text_are_all_read(saved):
    path = saved("xpt", {"AGE": np.arange(102.0) % 40, "NOTE": ["abcdefgh"] + [""] * 101})
    assert ihh.fit(path, "AGE").reading.rows == 102


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_that_is_cut_short_is_refused(saved, write, suffix):
    content = saved(suffix, {"x": np.random.default_rng(0).random(500)}).read_bytes()
    with pytest.raises(ihh.InputError, match="Export it again"):
        ihh.inspect(write(content[:-1_001], f"cut.{suffix}"))


MOMENT = datetime.datetime(2025, 3, 4, 8, 15)  # a Tuesday
SINCE_1960 = MOMENT - datetime.datetime(1960, 1, 1)
SINCE_1582 = MOMENT - datetime.datetime(1582, 10, 14)


@pytest.mark.parametrize(
    ("suffix", "display", "count", "hour"),
    [
        ("xpt", "DATE9.", SINCE_1960.days, None),
        ("xpt", "YYMMDDD10.", SINCE_1960.days, None),
        ("xpt", "E8601DA10.", SINCE_1960.days, None),
        ("xpt", "DATETIME22.3", SINCE_1960.total_seconds(), 8),
        ("dta", "%td", SINCE_1960.days, None),
        ("dta", "%tdDD/NN/CCYY", SINCE_1960.days, None),
        ("dta", "%tcCCYY-NN-DD_HH:MM", SINCE_1960.total_seconds() * 1000, 8),
        ("sav", "EDATE10", SINCE_1582.days * 86_400, None),
        ("zsav", "DATETIME20", SINCE_1582.total_seconds(), 8),
    ],
)
def test_a_number_with_the_format_of_a_date_is_a_date(saved, suffix, display, count, hour):
    path = saved(suffix, {"t": [count, np.nan], "x": 1.0}, variable_format={"t": display})
    parts = {"Day": {"weekday_of": "t"}, "Month": {"month_of": "t"}, "Hour": {"hour_of": "t"}}
    spec = {"columns": parts, "blanks": "fill"}
    net = ihh.fit(path, "Day; Month" if hour is None else "Day; Month; Hour", spec=spec)
    rows = ihh.decode(net, ihh.encode(net, path))
    assert rows.loc[0, ["Day", "Month"]].tolist() == ["Tuesday", "March"]
    assert hour is None or rows.loc[0, "Hour"] == hour
    assert rows.loc[1].isna().all()


@pytest.mark.parametrize(("display", "month"), [("%tm", "February"), ("%tq", "April")])
def test_a_stata_period_is_its_first_day(saved, display, month):
    path = saved("dta", {"t": [241.0]}, variable_format={"t": display})
    assert counts(path, "Month", spec={"columns": {"Month": {"month_of": "t"}}})[month] == 1


@pytest.mark.parametrize(
    ("suffix", "display", "per_minute"),
    [("xpt", "TIME8.", 60), ("sav", "TIME8", 60), ("dta", "%tcHH:MM", 60_000)],
)
def test_a_time_is_minutes_even_past_a_day(saved, suffix, display, per_minute):
    minutes = np.array([0, 90.5, 1_500])
    path = saved(suffix, {"t": minutes * per_minute}, variable_format={"t": display})
    assert numbers(path, "t").tolist() == minutes.tolist()


def test_a_date_out_of_range_is_refused_with_its_row(saved):
    path = saved("dta", {"t": [1.0, 1e12]}, variable_format={"t": "%td"})
    with pytest.raises(ihh.InputError, match=r'row 2, column "t": 1e\+12 is formatted as a time'):
        ihh.inspect(path)


@pytest.mark.parametrize("suffix", ["dta", "sav"])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({1: "mild", 2: "bad", 9: "Unknown"}, {"mild": 1, "bad": 2, "Unknown": 1}),
        ({1: "same", 2: "other", 9: "same"}, {"same": 2, "other": 2}),
        ({1: "none", 9: "worst"}, {"none": 1, "2": 2, "worst": 1}),
        ({1: "<40", 2: "40+", 9: "Missing"}, {"<40": 1, "40+": 2, "Missing": 1}),
        ({1: "Refused"}, {"Refused": 1, "2": 2, "9": 1}),
    ],
)
def test_value_labels_name_the_codes_in_their_order(saved, suffix, labels, expected):
    path = saved(suffix, {"x": [9, 2, 1, 2]}, variable_value_labels={"x": labels})
    assert list(counts(path, "x").items()) == list(expected.items())


@pytest.fixture
def temperatures(tmp_path):
    """Writes float32 tenths to Stata, and then one 99 with the given label."""

    def temperatures(label):
        values = np.append(np.arange(350, 400) / 10, 99).astype(np.float32)
        frame, path = pd.DataFrame({"temp": np.tile(values, 4)}), tmp_path / "v.dta"
        frame.to_stata(path, write_index=False, value_labels={"temp": {99: label}})
        return path

    return temperatures


@pytest.mark.parametrize("label", ["Not taken", "don't know", "N/A"])
def test_a_number_that_is_labelled_as_no_value_is_a_blank(temperatures, label):
    net = ihh.fit(temperatures(label), "temp")
    assert net.reading.blanks == {"temp": 4}
    assert net.table("temp")[["mean", "50%"]].iloc[0].tolist() == pytest.approx([37.45, 37.4])


def test_a_number_that_is_labelled_as_a_bound_is_a_value(temperatures):
    assert numbers(temperatures("99 or more"), "temp").max() == 99


@pytest.mark.parametrize("missing", ["Probe off", 99])
def test_a_number_with_any_other_label_is_refused_until_the_spec_explains_it(temperatures, missing):
    path = temperatures("Probe off")
    with pytest.raises(ihh.InputError, match='row 51, column "temp": "Probe off"'):
        ihh.fit(path, "temp")
    assert np.nanmax(numbers(path, "temp", missing=[missing])) == 39.9


def test_the_missing_values_that_an_spss_file_declares_are_blank(saved):
    path = saved("sav", {"x": [120.0, -9, 135]}, missing_ranges={"x": [-9]})
    np.testing.assert_array_equal(numbers(path, "x"), [120, np.nan, 135])
