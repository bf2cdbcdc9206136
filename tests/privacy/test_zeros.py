"""The spec's `never`, in a released network."""

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.formats.model_json import dumps, loads
from tests import oracles
from tests.privacy.recorder import record

YES_NO = {"labels": ["no", "yes"]}
COLUMNS = {"Age": {"range": [0, 99], "step": 1}} | dict.fromkeys(["Died", "Back", "Drives"], YES_NO)
NEVER = ["Died == 'yes' and Back == 'yes'", "Age < 17 and Drives == 'yes'"]
SPEC = {"unit": "row", "columns": COLUMNS, "never": NEVER}


@pytest.mark.parametrize("graph", [None, "Age -> Died, Drives; Died -> Back"])
def test_a_declared_rule_is_never_broken_and_the_shares_stay(monkeypatch, graph):
    record(monkeypatch, seed=0)
    rng, n = np.random.default_rng(0), 4_000
    age, died = rng.integers(100, size=n), rng.random(n) < 0.1
    flags = {"Died": died, "Back": ~died & (rng.random(n) < 0.3), "Drives": age >= 17}
    frame = pd.DataFrame({"Age": age} | {x: np.where(flags[x], "yes", "no") for x in flags})
    spec = SPEC | ({"graph": graph} if graph else {})
    net = loads(dumps(ihh.release(frame, 1.0, spec, learn=not graph)).encode())
    rows = oracles.synthetic(net, 50_000)
    assert [rows.eval(rule).sum() for rule in NEVER] == [0, 0]
    assert (rows["Drives"][rows["Age"] == 17] == "yes").mean() > 0.3
    for name, flag in flags.items():
        assert (rows[name] == "yes").mean() == pytest.approx(flag.mean(), abs=0.03)
    value, lower, upper = ihh.query(net, "Back", {"Died": "yes"}).loc["yes"]
    assert lower <= value < 1e-12 < 0.3 - upper


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"never": ["Age < 5 and Died == Back"]}, "not about two columns"),
        (
            {"never": ["Age > Stay"], "columns": dict.fromkeys(["Age", "Stay"], COLUMNS["Age"])},
            "two numbers",
        ),
        ({"graph": "Age -> Drives; Died; Back"}, "no edge joins"),
        ({"forbid": "Died -> Back; Back -> Died"}, "no edge joins"),
        ({"never": ["Died == 'yes' or Back == 'yes'"]}, "leaves the child a value"),
    ],
)
def test_a_rule_that_a_network_cannot_keep_is_refused_before_the_data_is_opened(keys, reason):
    with pytest.raises(ihh.InputError, match=f"{reason}.*release_export"):
        ihh.release("absent.csv", 1.0, SPEC | keys, learn="graph" not in keys)
