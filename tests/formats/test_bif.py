"""BIF and XMLBIF as other programs write them."""

import gzip

import pandas as pd
import pytest
from pgmpy import readwrite

import ihh_er as ihh

SPACES_AND_BRACKETS = """network unknown {
}
variable Chief complaint {
    type discrete [ 3 ] { High Fever, property damage, Asy/Patch };
}
variable SpO2 (%) {
    type discrete [ 2// two
    ] { [0_95), (95_101]/* the rest */ };
}
variable y {
    type discrete [ 2 ] { no, yes };
}
probability ( Chief complaint ) {
    table 0.5, 0.25, 0.25// thirds would not sum
    ;
}
probability ( SpO2 (%) ) {
    table 0.1, 0.9 ;
}
probability ( y | Chief complaint, SpO2 (%) ) {
    default 0.5, 0.5;
    ( High Fever, [0_95) ) 0.2, 0.8;
    ( property damage, (95_101] ) 0.7, 0.3;
}
"""


def test_names_and_labels_may_hold_spaces_and_brackets_and_touch_comments(write):
    net = ihh.load(write(SPACES_AND_BRACKETS, "m.bif"))
    assert net.labels("Chief complaint") == ("High Fever", "property damage", "Asy/Patch")
    assert net.labels("SpO2 (%)") == ("[0_95)", "(95_101]")
    assert net.table("y")["yes"].tolist() == [0.8, 0.5, 0.5, 0.3, 0.5, 0.5]


def test_lists_may_be_parted_by_spaces_alone(write):
    text = """
    variable "a" { type discrete[2] { "on" "off" }; }
    variable b { type discrete[2] { x y }; }
    variable c { type discrete[2] { x y }; }
    probability ( "a" ) { table .2 .8; }
    probability ( b a ) { table .1 .4 .9 .6; }
    probability ( c | a b ) { default .5 .5; (off x) 1 0; }
    """
    net = ihh.load(write(text, "m.bif"))
    assert net.labels("a") == ("on", "off")
    assert net.table("b")["x"].tolist() == [0.1, 0.4]
    assert net.table("c")["x"].tolist() == [0.5, 0.5, 1, 0.5]


def test_what_pgmpy_writes_of_binned_columns_is_read(tmp_path):
    frame = pd.DataFrame({"SpO2": [90, 99, 99], "y": ["High Fever", "well", "well"]})
    net = ihh.fit(frame, "SpO2 -> y", spec={"columns": {"SpO2": {"bins": [0, 95, 101]}}})
    ihh.save(net, tmp_path / "m.xmlbif")
    model = readwrite.XMLBIFReader(tmp_path / "m.xmlbif").get_model()
    readwrite.BIFWriter(model).write(tmp_path / "m.bif")
    theirs = ihh.load(tmp_path / "m.bif")
    assert theirs.labels("SpO2") == net.labels("SpO2")
    assert theirs.table("y").to_numpy().tolist() == net.table("y").to_numpy().tolist()


def test_a_model_file_may_be_gzipped(write, er_net, tmp_path):
    packed = gzip.compress(SPACES_AND_BRACKETS.encode())
    assert ihh.load(write(packed, "m.bif.gz")) == ihh.load(write(SPACES_AND_BRACKETS, "m.bif"))
    with pytest.raises(ihh.InputError, match="cannot read it"):
        ihh.load(write(packed[:-20], "m.bif.gz"))
    ihh.save(er_net, tmp_path / "m.json.gz")
    assert ihh.load(tmp_path / "m.json.gz") == er_net


def test_xmlbif_may_have_a_namespace(write, er_net, tmp_path):
    ihh.save(er_net, tmp_path / "m.xml")
    text = (tmp_path / "m.xml").read_text().replace("<BIF ", '<BIF xmlns="urn:example:xmlbif" ')
    assert ihh.load(write(text, "other.xml")) == ihh.load(tmp_path / "m.xml")


@pytest.mark.parametrize("name", ["table1", "stable2", "defaulted", "table-x"])
def test_a_name_that_pgmpy_would_misread_is_not_written_as_bif(tmp_path, name):
    net = ihh.fit(pd.DataFrame({name: [0, 1], "y": [0, 1]}), f"{name} -> y")
    with pytest.raises(ihh.InputError, match=r"Save as \.xmlbif"):
        ihh.save(net, tmp_path / "m.bif")


@pytest.mark.parametrize("name", ["stable", "tablets", "default_ward", "variable1", "property1"])
def test_pgmpy_reads_the_other_names_that_hold_a_keyword(tmp_path, name):
    net = ihh.fit(pd.DataFrame({name: ["table1", "x", "x"], "y": [0, 1, 1]}), f"{name} -> y")
    ihh.save(net, tmp_path / "m.bif")
    model = readwrite.BIFReader(tmp_path / "m.bif").get_model()
    assert model.get_cpds("y").values.T.tolist() == net.table("y").to_numpy().tolist()
    assert ihh.load(tmp_path / "m.bif").graph == net.graph
