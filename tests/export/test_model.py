"""An export's model as users hold it: keys, sizes, files, the commands, and odd input."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

KEY = jax.random.key(0)


def are_equal(first, second):
    return first.keys() == second.keys() and all(first[x].equals(second[x]) for x in first)


def test_a_key_fixes_the_stand_in_and_n_counts_people(hospital):
    model = hospital[1]
    tables = ihh.synthesize(KEY, model, 50)
    assert len(tables["patients"]) == 50
    assert are_equal(tables, ihh.synthesize(jax.random.PRNGKey(0), model, 50))
    assert not are_equal(tables, ihh.synthesize(jax.random.key(1), model, 50))
    empty = ihh.synthesize(KEY, model, 0)["visits"]
    assert (len(empty), list(empty)) == (0, list(tables["visits"]))


@pytest.mark.parametrize("name", ["model.json", "model.json.gz"])
def test_a_saved_model_draws_the_same_rows(hospital, tmp_path, name):
    model = hospital[1]
    ihh.save(model, tmp_path / name)
    loaded = ihh.load(tmp_path / name)
    assert str(loaded) == str(model)
    assert are_equal(ihh.synthesize(KEY, loaded, 200), ihh.synthesize(KEY, model, 200))


def test_the_sent_model_writes_what_synthesize_wrote_and_what_python_draws(run):
    ihh.example_tables(300)["visits"].to_csv("visits.csv", sep=";", index=False)
    run("synthesize", "visits.csv", "-o", "first.csv", "--model", "model.json", "--seed", "3")
    run("sample", "model.json", "-o", "second.csv", "--seed", "3")
    assert Path("first.csv").read_text() == Path("second.csv").read_text()
    assert run("sample", "model.json", "--seed", "3").out == Path("first.csv").read_text()
    drawn = ihh.synthesize(jax.random.key(3), ihh.load("model.json"))["visits"]
    assert drawn["Stay"].tolist() == pd.read_csv("first.csv", sep=";")["Stay"].tolist()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("synthesize visits.csv -o visits.csv", "is also an input"),
        ("synthesize visits.csv visits.csv -o .", "is also an input"),
        ("synthesize . -o visits.csv", "is also an input"),
        ("synthesize visits.csv -o out.csv --model visits.csv", "Choose another --model"),
        ("synthesize visits.csv -o out.json --model out.json", "name one file"),
        ("synthesize visits.csv -o out.csv --model model.bif", "only .json holds"),
        ("synthesize visits.csv -o out.csv -n -1", "-n is 0 or more"),
        ("sample model.json --given Age=3", "Leave out --given"),
        ("query model.json Age", "only `sample` and `report` take"),
    ],
)
def test_a_wrong_command_is_refused_and_loses_nothing(run, command, message):
    ihh.example_export(60).to_csv("visits.csv", index=False)
    before = Path("visits.csv").read_bytes()
    ihh.save(ihh.learn_export("visits.csv"), "model.json")
    assert message in run(*command.split(), status=2).err
    assert Path("visits.csv").read_bytes() == before


def test_a_network_and_an_export_are_not_taken_for_each_other(hospital):
    with pytest.raises(ihh.InputError, match="For a Network, use `sample`"):
        ihh.synthesize(KEY, ihh.er.network())
    with pytest.raises(ihh.InputError, match="Expected a Network"):
        ihh.sample(KEY, hospital[1], 5)
    with pytest.raises(ihh.InputError, match="Ask for fewer"):
        ihh.synthesize(KEY, hospital[1], 10**10)


def test_an_export_of_too_few_people_is_refused_unless_protection_is_off(drawn):
    frame = pd.DataFrame({"a": [1.5], "b": ["x"]})
    with pytest.raises(ihh.InputError, match="lower `min_people`"):
        drawn(frame)
    assert drawn(frame, {"min_people": 1})[1].equals(frame)


def odd_frames():
    rng, n = np.random.default_rng(0), 300
    x, patient = rng.normal(size=n), np.arange(n) // 3
    yield "six rows", {"a": x[:6], "b": list("xxxxxy"), "t": pd.date_range("2024", periods=6)}
    yield "constant and empty", {"a": np.ones(n), "b": np.full(n, np.nan), "c": "same", "d": x}
    yield "hardly recorded", {"a": np.where(patient < 1, x, np.nan), "b": x}
    yield "huge and tiny", {"a": 1e15 * np.exp(5 * x), "b": 1e-12 * x, "c": -(x**2)}
    yield "names like parts", {"a": x.round(1), "a (blank)": x > 0, "b": np.where(x > 1, x, np.nan)}
    yield (
        "a part's own name",
        {"a": np.where(x > 0, x, np.nan), "a (blank)": rng.choice(list("pqr"), n)},
    )
    yield "one person", {"Patient ID": [7] * 40, "Pulse": (80 + 9 * x[:40]).round()}
    yield "only a key", {"Patient ID": patient}
    yield "one time for all", {"t": pd.Timestamp("2024-05-06 07:08"), "a": x}
    yield (
        "old dates",
        {"t": pd.Timestamp("1900-01-01") + pd.to_timedelta(patient * 99, "D"), "a": x},
    )


@pytest.mark.parametrize("shape", dict(odd_frames()))
def test_an_odd_frame_gives_a_stand_in_with_its_columns_and_within_its_values(shape, tmp_path):
    real = pd.DataFrame(dict(odd_frames())[shape])
    ihh.save(ihh.learn_export(real), tmp_path / "model.json")
    model = ihh.load(tmp_path / "model.json")
    rows = ihh.synthesize(KEY, model)["rows"]
    assert rows.dtypes.equals(real.dtypes)
    assert "Only a private release" in str(model)
    for name, values in real.drop(columns="Patient ID", errors="ignore").items():
        drawn = rows[name].dropna()
        if values.dtype.kind in "fM":
            assert drawn.between(values.min(), values.max()).all()
        else:
            assert set(drawn) <= {*values, "Other (rare)"}
        if values.notna().sum() > 50:
            assert rows[name].isna().mean() == pytest.approx(values.isna().mean(), abs=0.1)
