import csv

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.base.atomic import replacing
from ihh_er.inference.weighting.particles import drawn_rows

ODD = ["None", "NA", "TRUE", "01", "250.0", "250.00", "(18, 65]", "fièvre", 'a "b"\nc', "-3"]
FORMULAS = ["=1+1", "+cmd", "-x", "@SUM(A1)", "'=quoted", "x;=1"]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "parquet"])
@pytest.mark.parametrize("labels", [ODD, FORMULAS, [10, 2, 7], [False, True]], ids=str)
def test_labels_stay_themselves_through_fit_save_load_sample_and_write(run, labels, suffix):
    net = ihh.fit(pd.DataFrame({"=x": labels * 3}), '"=x"')
    assert sorted(map(repr, net.labels("=x"))) == sorted(map(repr, labels))
    ihh.save(net, "m.json")
    assert repr(ihh.load("m.json").labels("=x")) == repr(net.labels("=x"))
    run("sample", "m.json", "-n", 300, "-o", f"rows.{suffix}")
    drawn = drawn_rows(net, 300, np.random.default_rng(0))["=x"]
    assert ihh.encode(net, f"rows.{suffix}")["=x"].tolist() == drawn.tolist()
    assert set(map(str, ihh.fit(f"rows.{suffix}", "=x").labels("=x"))) == set(map(str, labels))


def test_no_cell_of_a_csv_starts_as_a_formula(run):
    ihh.save(ihh.fit(pd.DataFrame({"=x": FORMULAS, "y": 1}), "=x -> y"), "m.json")
    run("sample", "m.json", "-n", 100, "-o", "rows.csv")
    predicted = run("predict", "m.json", "y", "rows.csv").out
    for text in (run("sample", "m.json", "-n", 100).out, predicted):
        cells = {row[0] for row in csv.reader(text.splitlines())}
        assert cells == {"'=x", "'=1+1", "'+cmd", "'-x", "'@SUM(A1)", "''=quoted", "x;=1"}


def test_a_declared_order_is_kept_in_tables_samples_and_files(tmp_path):
    order, frame = ["High", "Medium", "Low"], pd.DataFrame({"x": ["Low", "High", "Medium"]})
    in_spec = ihh.fit(frame, "x", spec={"columns": {"x": {"labels": order}}})
    for net in (in_spec, ihh.fit(frame.astype(pd.CategoricalDtype(order)), "x")):
        assert list(net.table("x").columns) == order
        assert list(ihh.decode(net, {"x": [0]})["x"].cat.categories) == order
        for name in ("m.json", "m.bif", "m.xmlbif"):
            ihh.save(net, tmp_path / name)
            assert list(ihh.load(tmp_path / name).labels("x")) == order


def test_rows_are_written_as_the_model_reads_them(run, write):
    path = write("x;y\nfièvre;1,5\nfièvre;2,5\n".encode("cp1252"))
    ihh.save(ihh.fit(path, "x; y", spec={"encoding": "cp1252", "decimal": ","}), "m.json")
    run("sample", "m.json", "-n", 2, "-o", "rows.csv")
    assert "Scored 2 rows" in run("score", "m.json", "rows.csv").out


def test_a_sample_with_a_column_and_its_bins_is_read_back(run):
    spec = {"columns": {"Band": {"from": "Age", "bins": [0, 50, 100]}, "Age": {"kind": "normal"}}}
    ihh.save(ihh.fit(pd.DataFrame({"Age": [*range(100)] * 2}), "Band -> Age", spec=spec), "m.json")
    run("sample", "m.json", "-n", 2_000, "-o", "rows.csv")
    assert pd.read_csv("rows.csv")["Age"].max() > 100
    assert "Scored 2,000 rows" in run("score", "m.json", "rows.csv").out


def test_a_failed_write_leaves_the_old_file_and_nothing_else(write, tmp_path):
    path = write("old")

    def fail():
        with replacing(path) as draft:
            draft.write_text("new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_replaced_file_keeps_its_permissions(write, er_net):
    path = write("old", "m.json")
    path.chmod(0o600)
    ihh.save(er_net, path)
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(ihh.InputError, match="cannot write it"):
        ihh.save(er_net, path.parent / "no such folder" / "m.json")


@pytest.mark.parametrize(
    ("command", "name"),
    [("sample -n 5", "o.csv"), ("fit rows.csv", "o.json"), ("report m.json rows.csv", "o.html")],
)
def test_output_to_a_link_that_leads_to_itself_is_refused(run, tmp_path, command, name):
    run("sample", "-n", 50, "-o", "rows.csv")
    run("fit", "rows.csv", "-o", "m.json")
    (tmp_path / name).symlink_to(name)
    assert "Too many levels of symbolic links" in run(*command.split(), "-o", name, status=2).err


@pytest.mark.parametrize("start", [" ", "\t ", "\n", "\xa0", "\u200b", "\ufeff", "' ", ""])
@pytest.mark.parametrize("sign", ["=", "@", "\N{FULLWIDTH EQUALS SIGN}"])
def test_a_formula_behind_spaces_is_written_as_text_and_reads_back(run, start, sign):
    label = f"{start}{sign}2+2"
    frame = pd.DataFrame({"x": ["a", label, label]})
    frame.to_parquet("rows.parquet")
    net = ihh.fit(frame, "x", spec={"columns": {"x": {"labels": ["a", label]}}})
    ihh.save(net, "m.json")
    run("score", "m.json", "rows.parquet", "-o", "scores.csv")
    assert pd.read_csv("scores.csv")["x"].tolist() == ["a", f"'{label}", f"'{label}"]
    assert ihh.encode(net, "scores.csv")["x"].tolist() == [0, 1, 1]
