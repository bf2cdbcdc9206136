import struct

import pandas as pd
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
@pytest.mark.parametrize("name", ["v.xpt", "v.sas7bdat", "v.dta"])
def test_a_damaged_file_is_refused(write, name, content):
    with pytest.raises(ihh.InputError, match=name):
        ihh.inspect(write(content, name))


@pytest.mark.parametrize("name", ["v.sav", "v.RDS", "v.zip", "v.unheard"])
def test_another_binary_file_is_named_as_unsupported(write, name):
    with pytest.raises(ihh.InputError, match=r"not supported.*CSV, TSV, Parquet"):
        ihh.inspect(write(b"$FL2\x00\xff\xfe", name))
