import json
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import ihh_er as ihh
from ihh_er.formats.model_json import dumps, loads
from ihh_er.network.provenance import Measurement
from ihh_er.privacy.reconcile import reconcile
from tests import oracles
from tests.privacy.recorder import record

TWO_TABLES = {
    "graph": "a; b",
    "unit": "who",
    "max_rows": 2,
    "columns": {n: {"labels": [0]} for n in "ab"},
}


@pytest.mark.parametrize("max_rows", [1, 3])
def test_one_person_with_a_thousand_rows_moves_the_counts_by_the_cap(monkeypatch, max_rows):
    made = record(monkeypatch)
    others = oracles.visits(0, 300).astype({"Patient ID": str})
    heavy = oracles.blanked(oracles.visits(1, 1_000), 0.2).replace("Monday", "Funday")
    heavy["Patient ID"] = "777"
    for data in (others, [heavy[:2], others, heavy[2:]]):
        net = ihh.release(data, 0.5, {"max_rows": max_rows})
    tables = len(net.privacy.measurements)
    before_noise = [recorder.asked[0][0](recorder.people) for recorder in made]
    assert np.abs(np.subtract(*before_noise)).sum() == max_rows * tables
    assert (tables, net.privacy.scale) == (2, pytest.approx(max_rows * tables / 0.5))


def test_rows_that_name_no_one_are_left_out(monkeypatch, caplog):
    record(monkeypatch)
    frame = pd.DataFrame({"who": ["x", None, " ", "??"], "a": 0, "b": 0})
    assert ihh.release(frame, 1.0, TWO_TABLES | {"missing": ["??"]}).counts("a")[0].item() == 1
    assert 'left out 3 rows with no "who"' in caplog.text


def test_a_long_identifier_is_one_person_whatever_its_type(monkeypatch):
    record(monkeypatch)
    frame = pd.DataFrame({"who": np.arange(5) + 123_456_789_012, "a": 0, "b": 0})
    copies = [frame.astype({"who": kind}) for kind in (int, float, str, "category")]
    assert ihh.release(copies, 1.0, TWO_TABLES | {"max_rows": 1}).counts("a")[0].item() == 5


def test_two_files_differ_only_in_their_noisy_numbers(write):
    odd = (
        oracles.blanked(oracles.visits(1, 37), 0.3).replace("High Fever", "Secret").iloc[::-1, ::-1]
    )
    files = [
        write(oracles.visits(0, 900).to_csv(), "a.csv"),
        write(odd.to_csv(sep=";") + "\n", "b.csv"),
    ]
    files.append(write(odd[:0].to_csv(), "c.csv"))

    def shapes_only(entry):
        return {key: np.shape(x) if key in ("counts", "seen") else x for key, x in entry.items()}

    nets = [ihh.release(path, 1.0, {"max_rows": 1}) for path in files]
    saved = [json.loads(dumps(net), object_hook=shapes_only) for net in nets]
    assert saved[0] == saved[1] == saved[2]
    assert (saved[0]["private"], saved[0]["reading"]) == (True, None)
    assert ihh.release(files[0], 1.0) != ihh.release(files[0], 1.0)


@pytest.mark.parametrize(("epsilon", "slack"), [(0.1, 3.5), (1.0, 1.5)])
@pytest.mark.study
def test_intervals_include_the_noise_and_no_more(monkeypatch, epsilon, slack):
    record(monkeypatch, seed=0)
    nets = [ihh.release(oracles.visits(seed, 1_000), epsilon) for seed in range(100)]
    for target, given, label in [*oracles.QUESTIONS, ("Antibiotics", {}, "Yes")]:
        truth = ihh.query(ihh.er.network(), target, given).loc[label, "probability"]
        answer, lower, upper = np.transpose([ihh.query(n, target, given).loc[label] for n in nets])
        assert np.mean((lower <= truth) & (truth <= upper)) >= 0.9
        needed = 2 * np.quantile(np.abs(answer - truth), 0.95)  # to cover 95% from the answer
        assert np.mean(upper - lower) < slack * needed


def test_a_released_file_holds_only_the_rules_for_its_own_columns(er_frame):
    spec = {
        "ignore": ["HIV status"],
        "tiers": [["HIV status"], ["Condition"]],
        "sheet": "Oncology",
        "missing": ["??"],
        "columns": {"Patient ID": {"missing": ["MRN-4411"]}, "HIV status": {"labels": ["AIDS"]}},
    }
    net = ihh.release(er_frame.assign(**{"HIV status": 0}), 1.0, spec)
    assert [word for word in ("HIV", "AIDS", "MRN", "Oncology") if word in dumps(net)] == []
    row = pd.DataFrame({"Day-of-Week": ["Sat"], "Condition": ["??"]})
    codes = ihh.encode(loads(dumps(net).encode()), row)
    assert (codes["Day-of-Week"].item(), codes["Condition"].item()) == (5, -1)


def test_rows_with_blanks_still_count(er_frame):
    frame = er_frame.assign(Condition=er_frame["Condition"].where(er_frame["Hospitalized"] == "No"))
    share = ihh.query(ihh.release(frame, 20.0), "Hospitalized").loc["Yes", "probability"]
    assert share == pytest.approx((frame["Hospitalized"] == "Yes").mean(), abs=0.005)


def test_reconciling_is_constrained_least_squares():
    rng = np.random.default_rng(0)
    ab, cb = rng.normal(2, 4, (2, 3)), rng.normal(2, 4, (4, 3))
    total = np.average([ab.sum(), cb.sum()], weights=[1 / 6, 1 / 12])

    def gaps(x):
        return [*(x[:6].reshape(2, 3).sum(0) - x[6:].reshape(4, 3).sum(0)), x[:6].sum() - total]

    noisy = np.concatenate([ab, cb.reshape(4, 3)], axis=None)
    best = optimize.minimize(
        lambda x: ((x - noisy) ** 2).sum(),
        np.ones(18),
        bounds=[(0, None)] * 18,
        constraints={"type": "eq", "fun": gaps},
        tol=1e-12,
    )
    first, second = reconcile([Measurement(("a", "b"), ab), Measurement(("b", "c"), cb.T)])
    np.testing.assert_allclose(np.concatenate([first, second.T], axis=None), best.x, atol=1e-4)


@pytest.mark.parametrize(
    ("epsilon", "spec", "message"),
    [
        (0, None, "`epsilon` is a number"),
        (np.inf, None, "`epsilon` is a number"),
        (1, {"unit": "Person"}, 'set unit = "row"'),
        (1, {"unit": "row", "max_rows": 2}, "needs a column"),
        (1, {"graph": "Condition", "unit": "row"}, r'\[columns."Condition"\]\n +labels = '),
        (1, {"graph": "Condition", "columns": {"Condition": {"labels": ["x"]}}}, "Add unit ="),
    ],
)
def test_a_release_that_lacks_something_says_what_to_add(er_frame, epsilon, spec, message):
    with pytest.raises(ihh.InputError, match=message):
        ihh.release(er_frame, epsilon, spec)


def test_a_released_network_says_so_and_cannot_be_updated(er_frame):
    net = ihh.release(er_frame.drop(columns="Patient ID"), 2, {"unit": "row"})
    assert "Private: epsilon = 2 for adding or removing one row" in str(net)
    with pytest.raises(ihh.InputError, match="cannot be updated"):
        ihh.update(net, er_frame)


def test_only_the_releaser_needs_opendp(run, er_frame, monkeypatch):
    ihh.save(ihh.release(er_frame, 1.0), "m.json")
    monkeypatch.setitem(sys.modules, "opendp", None)
    assert len(run("sample", "m.json", "-n", 5).out.splitlines()) == 6
    assert "credible interval" in run("query", "m.json", "Condition").out
    with pytest.raises(ihh.InputError, match=r"\.\[privacy\]"):
        ihh.release(er_frame, 1.0)


def test_the_books_file_is_released_accurately(public):
    frame = pd.read_csv(public / "IHH-ER.csv")
    names = list(frame.columns[1:])
    real = frame.value_counts(names, normalize=True)
    joints = (ihh.query(ihh.release(frame, 1.0), names, level=None) for _ in range(20))
    assert (
        np.mean([j["probability"].sub(real, fill_value=0).abs().sum() / 2 for j in joints]) <= 0.017
    )


def test_ktas_is_released_with_its_blanks(public, ktas_spec):
    net = ihh.release(public / "ktas.csv", 1.0, ktas_spec)
    answer = ihh.query(net, "Admitted", {"Group": 1})
    assert answer.loc["Yes", "probability"] == pytest.approx(0.203, abs=0.08)
