"""An edited model cannot make a stand-in hold a formula, or be a file that is not data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

ROWS = pd.DataFrame({"ward": np.resize(["A", "B"], 40), "age": np.arange(40) % 7}).to_csv(
    index=False
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("form")
    (folder / "real.csv").write_text("# Ward round,\n\n" + ROWS)
    ihh.save(ihh.learn_export(folder / "real.csv"), folder / "model.json")
    assert ihh.load(folder / "model.json").layout.tables[0].form.dialect.above == ("# Title,", "")
    return (folder / "model.json").read_text()


NAMES = ["run.bat", "a.csv.exe", "run.bat.", "run.bat ", ".bashrc", "x.html", "C:x.csv", "a\n.csv"]


@pytest.mark.parametrize(
    "edit",
    [
        *({"file_name": name} for name in NAMES),
        *({"dialect": {"above": [line]}} for line in ("=1+1", "Title,=1+1", "Title\n@A1", "sep=x")),
        {"dialect": {"gap": "=1+1,"}},
        {"dialect": {"bare": ["a,=1+1"]}},
        {"dialect": {"spare_cells": 10**9}},
        {"footer_rows": 10**9},
        {"corner": [-1, 0]},
        {"merged": [{"column": 2, "within": [2], "share": 1}]},
    ],
    ids=str,
)
def test_an_edited_form_is_refused_on_loading(edit, saved, tmp_path):
    model = json.loads(saved)
    model["export"]["layout"]["tables"][0]["form"] |= edit
    (tmp_path / "model.json").write_text(json.dumps(model))
    with pytest.raises(ihh.InputError, match="damaged"):
        ihh.load(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("name", "written"), [("real.dat", "real.dat"), ("real", "real"), ("real.bat", "real.bat.txt")]
)
def test_text_under_any_name_has_a_stand_in_with_a_data_files_name(name, written, run):
    Path(name).write_text(ROWS)
    Path("out").mkdir()
    run("synthesize", name, "-o", "out")
    assert [path.name for path in Path("out").iterdir()] == [written]
