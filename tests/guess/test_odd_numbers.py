import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

RNG = np.random.default_rng(0)
PRESSURES = RNG.normal(134, 20, 2_000).round()
AGES = RNG.integers(18, 97, 3_000)
RESULTS = RNG.lognormal(-1, 2, 3_000).round(2)
CENSORED = pd.DataFrame(
    {
        "age": np.where(AGES > 89, "> 89", AGES.astype(str)),
        "troponin": np.where(RESULTS < 0.01, "<0.01", RESULTS.astype(str)),
    }
)
SHARES = {"> 89": (AGES > 89).mean(), "<0.01": (RESULTS < 0.01).mean()}


def mean_of(net, name):
    return ihh.query(net, name).loc["mean", "value"]


@pytest.mark.parametrize("code", [-9, -1, -999, 999, 888, 9998])
@pytest.mark.parametrize("model", [lambda data: ihh.fit(data, "sbp"), ihh.learn])
def test_a_code_for_missing_among_measurements_is_blank(write, caplog, code, model):
    path = write(pd.DataFrame({"sbp": [*PRESSURES, *[code] * 300]}).to_csv(index=False))
    net = model(path)
    assert mean_of(net, "sbp") == pytest.approx(PRESSURES.mean(), abs=0.05)
    assert f"{code} is read as blank in 300 rows" in caplog.text
    assert np.isnan(ihh.encode(net, pd.DataFrame({"sbp": [code]}))["sbp"]).all()


def test_a_number_that_lies_among_the_others_or_is_declared_is_a_value():
    change = pd.DataFrame({"x": PRESSURES - 134})
    assert not ihh.fit(change, "x").reading.blanks
    coded = pd.DataFrame({"x": [*PRESSURES, -9]})
    assert not ihh.fit(coded, "x", spec={"columns": {"x": {"kind": "number"}}}).reading.blanks


def test_a_heap_of_minus_one_beside_zero_is_refused_by_name():
    waits = np.arange(2_000) % 60
    assert not ihh.fit(pd.DataFrame({"wait": waits - 1}), "wait").reading.blanks
    with pytest.raises(ihh.InputError, match=r'"wait": -1 may be a value.*missing = \[-1\]'):
        ihh.fit(pd.DataFrame({"wait": [*waits, *[-1] * 300]}), "wait")


def test_censored_numbers_are_read_and_written_back_after_saving(run, write):
    path = write(CENSORED.to_csv(index=False))
    run("learn", path, "-o", "m.json")
    net = ihh.load("m.json")
    decoded = ihh.decode(net, ihh.encode(net, path))
    assert decoded["age"].tolist() == ["> 89" if age > 89 else age for age in AGES]
    assert decoded["troponin"].tolist() == ["<0.01" if x < 0.01 else x for x in RESULTS]
    run("sample", "m.json", "-n", 20_000, "-o", "s.csv")
    drawn = pd.read_csv("s.csv", dtype=str)
    for name, text in zip(drawn, SHARES, strict=True):
        assert drawn[name].eq(text).mean() == pytest.approx(SHARES[text], rel=0.2)
    assert drawn["age"][drawn["age"] != "> 89"].astype(int).max() == 89
    assert drawn["troponin"][drawn["troponin"] != "<0.01"].astype(float).min() == 0.01
    assert np.isfinite(ihh.log_prob(net, "s.csv")).all()


@pytest.mark.parametrize(
    "text", [">60", "≥ 60", "60+", "<=5", "60 or more", "Over 60", "less than 5"]
)
def test_a_limit_among_the_numbers_has_a_state_of_its_own(text):
    measured = np.random.default_rng(0).uniform(1, 120, 2_000).round(1)
    frame = pd.DataFrame({"egfr": [*measured, text, text]})
    for net in (ihh.fit(frame, "egfr"), ihh.update(ihh.fit(frame, "egfr"), frame)):
        assert ihh.decode(net, ihh.encode(net, frame))["egfr"].tolist() == frame["egfr"].tolist()
        stand_in = net.spec.column("egfr").censored[text]
        assert f"{stand_in:.15g}" in net.columns["egfr"].state_names


def test_limits_and_codes_are_found_late_in_a_column_with_too_many_values_to_count(write):
    first = write("x\n" + "\n".join(map(str, 1 + np.arange(70_000) / 8)), "a.csv")
    net = ihh.fit([first, write("x\n2.5\n<1\n-99\n", "b.csv")], "x")
    assert (net.spec.column("x").censored, net.reading.blanks) == ({"<1": 0.5}, {"x": 1})


def test_a_declared_number_needs_the_spec_to_say_what_a_limit_stands_for():
    rules = {"range": [0, 120]}
    with pytest.raises(ihh.InputError, match=r'is a limit.*censored = \{ "> 89" = '):
        ihh.fit(CENSORED, "age", spec={"columns": {"age": rules}})
    net = ihh.fit(CENSORED, "age", spec={"columns": {"age": rules | {"censored": {">89": 93}}}})
    assert mean_of(net, "age") == pytest.approx(np.where(AGES > 89, 93, AGES).mean(), abs=0.05)
