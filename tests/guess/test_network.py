import re

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

N = 8_000
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "Visit": np.arange(N),
        "Patient ID": RNG.integers(N // 3, size=N),
        "Who": [f"patient-{i:x}z" for i in range(N)],
        "Notes": [f"seen and sent home after {i} minutes" for i in range(N)],
        "When": pd.date_range("2025-01-01", periods=N, freq="h").astype(str),
        "Nothing": None,
        "Acuity": RNG.choice([-9, 1, 2, 3], N),
        "Zip": RNG.choice([f"02{i}" for i in range(100, 140)], N),
        "Age": RNG.integers(90, size=N),
        "Temp": [*RNG.normal(37, 1, N - 3).astype(str), "??", None, None],
        "Mode": RNG.choice(["walk", "N/A"], N),
    }
)
KINDS = 3 * ["identifier"] + ["free text", "timestamp", "empty"] + 2 * ["categorical"]
KINDS += 2 * ["continuous"] + ["categorical"]


def test_inspect_tells_kinds_blanks_labels_and_missing_codes(write):
    for data in (FRAME, write(FRAME.to_csv(index=False))):
        found = ihh.inspect(data)
        assert found["kind"].tolist() == KINDS
        assert found.loc["Temp", "blanks"] == 2
        assert found.loc["Acuity", "labels"] == (-9, 1, 2, 3)
        suspected = found["note"].str.extract(r'missing codes\? "?([^" ]+)')[0].dropna()
        assert suspected.to_dict() == {"Acuity": "-9", "Temp": "??", "Mode": "N/A"}
    assert ihh.inspect(FRAME, spec={"missing": ["??"]}).loc["Temp", "blanks"] == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Who", "identifier"),
        ("Visit", "identifier"),
        ("Notes", "free text"),
        ("When", 'weekday_of = "When"'),
        ("Nothing", "has no values"),
        ("Temp", r'"\?\?" is not a number'),
    ],
)
def test_a_column_that_is_not_fit_to_model_says_what_to_do(name, message):
    with pytest.raises(ihh.InputError, match=f'column "{name}".*{message}'):
        ihh.fit(FRAME, name)


def test_no_name_reaches_the_model_unless_the_spec_says_so(tmp_path):
    few = FRAME[["Who", "Mode"]][:6].rename(columns={"Who": "Name"})
    with pytest.raises(ihh.InputError, match="identifier"):
        ihh.fit(few, "Name -> Mode")
    with pytest.raises(ihh.InputError, match="identifier"):
        ihh.fit(FRAME[:500].astype({"Who": "category"})[:2], "Who")
    ihh.save(ihh.fit(few, ihh.learn_graph(few)), tmp_path / "m.json")
    assert b"patient-" not in (tmp_path / "m.json").read_bytes()
    told = ihh.fit(few, "Name", spec={"columns": {"Name": {"kind": "categorical"}}})
    assert len(told.labels("Name")) == 6


def test_an_identifier_that_repeats_is_still_one():
    with pytest.raises(ihh.InputError, match="identifier"):
        ihh.fit(pd.DataFrame({"Patient ID": np.arange(N) % 100}), "Patient ID")


def test_update_does_not_take_measurements_for_new_labels():
    with pytest.raises(ihh.InputError, match="holds measurements"):
        ihh.update(ihh.fit(FRAME, "Acuity"), pd.DataFrame({"Acuity": RNG.random(30)}))


def test_too_many_labels_are_refused_with_the_limit():
    frame = pd.DataFrame({"Who": np.arange(30_001)})
    with pytest.raises(ihh.InputError, match="more than 30,000 labels"):
        ihh.fit(frame, "Who", spec={"columns": {"Who": {"kind": "categorical"}}})


def test_a_mistyped_column_in_the_spec_is_refused():
    with pytest.raises(ihh.InputError, match=r'no column "Acuty"\. Did you mean "Acuity"'):
        ihh.fit(FRAME, "Acuity", spec={"columns": {"Acuty": {"missing": [-9]}}})


def test_codes_that_look_like_numbers_stay_apart(write):
    assert ihh.fit(write("x\n250.0\n250.00\n401.9\n"), "x").labels("x") == (
        "250.0",
        "250.00",
        "401.9",
    )
    assert ihh.fit(write("x\n10.0\n9\n9.0\n"), "x").labels("x") == (9, 10)


@pytest.mark.parametrize(
    ("layout", "unit"), [("{:.1f} kg", "kg"), ("{:.0f}%", "%"), ("${:.2f}", "$")]
)
def test_numbers_with_a_unit_get_a_message_that_names_it(layout, unit):
    frame = pd.DataFrame({"x": map(layout.format, RNG.uniform(50, 150, 500))})
    assert f'"{unit}"' in ihh.inspect(frame).loc["x", "note"]
    for rules in ({}, {"kind": "normal"}, {"bins": [0, 200]}):
        with pytest.raises(ihh.InputError, match=re.escape(f'the unit "{unit}". Keep the number')):
            ihh.fit(frame, "x", spec={"columns": {"x": rules}})
    assert len(ihh.fit(frame.loc[[0, 1, 1]], "x").labels("x")) == 2
