import tomllib

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from benchmarks import hospital


def test_the_template_has_the_names_and_becomes_a_release(run, write):
    frame = hospital.visits(np.random.default_rng(0), 500)[["site", "age"]].assign(
        **{'a "b"\\ é': "Secret"}
    )
    path = write(frame.to_csv(index=False))
    text = run("inspect", path, "--template").out
    assert tomllib.loads(text) == {"columns": {name: {} for name in frame}}
    assert text == run("inspect", write(frame[:1].to_csv(index=False), "b.csv"), "--template").out
    with pytest.raises(ihh.InputError, match='what values "site", "age"'):
        ihh.release(path, 1.0, tomllib.loads(text), learn=True)
    filled = text.replace('# unit = "row"', 'unit = "row"').splitlines()[:-3]
    filled += ['site = { labels = ["North", "South"] }', "age = { range = [0, 110], step = 1 }"]
    spec = write("\n".join(filled), "spec.toml")
    out = run("release", path, "--spec", spec, "--learn", "--epsilon", 2, "-o", "m.json").out
    assert "epsilon = 2 and delta = 1e-09" in out
    assert list(ihh.load("m.json").columns) == ["site", "age"]


@pytest.mark.parametrize(
    "text",
    [
        "name,,age\nSecret,HIV,old\nB,Flu,young\nC,Flu,old\n",
        "Secret,HIV,34\nB,Flu,55\nC,Flu,41\n",
        "Secret,HIV,Leeds\nBob,Flu,York\nCy,Flu,York\n",
        "Secret,HIV,unknown\nBob,Flu,55\nCy,Flu,41\n",
        "Secret,HIV,> 89\nBob,Flu,55\nCy,Flu,41\n",
        "Secret,HIV,\nBob,Flu,55\nCy,Flu,41\n",
        "Secret,F,old\nBob,M,55\nCy,F,41\n",
        "Secret,7,2025-03-04\nBob,8,2025-03-05\n",
        "Secret,HIV\n",
        'id,X,"Notes\n1,Secret,ok\n2,b,cut of 3"\n3,b,ok\n',
        'id,X,"Notes\n1,Secret,ok\n2,b,ok\n',
        'id,X,"Notes\nSecret"\n3,b,ok\n',
    ],
)
def test_the_template_prints_nothing_of_a_row_that_may_be_a_patient(run, write, text):
    printed = run("inspect", write(text), "--template", status=2)
    assert not printed.out
    assert "header" in printed.err or "quote" in printed.err
    assert "Secret" not in printed.err


@pytest.mark.parametrize("spec", ['unit = "name"', "[columns.Town]"])
@pytest.mark.parametrize(("write_as", "name"), [("to_csv", "v.csv"), ("to_excel", "v.xlsx")])
def test_a_header_among_text_is_known_once_the_spec_names_a_column(
    run, write, spec, write_as, name
):
    frame = pd.DataFrame({"Name": ["Ann", "Bob"], "Town": ["York", "Leeds"]})
    getattr(frame, write_as)(name, index=False)
    assert "--spec" in run("inspect", name, "--template", status=2).err
    text = run("inspect", name, "--template", "--spec", write(spec, "s.toml")).out
    assert list(tomllib.loads(text)["columns"]) == ["Name", "Town"]


def test_the_template_finds_a_header_under_a_title(run, write):
    text = run("inspect", write("Visits\n\nSex;Age;Town\nF;3;York\nM;NA;Hull\n"), "--template").out
    assert list(tomllib.loads(text)["columns"]) == ["Sex", "Age", "Town"]
