import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests import oracles


def test_the_prior_is_pseudo_rows_spread_over_the_labels():
    frame = pd.DataFrame({"x": list("aaabc")})
    np.testing.assert_allclose(ihh.fit(frame, "x", prior=0).table("x"), [[0.6, 0.2, 0.2]])
    np.testing.assert_allclose(ihh.fit(frame, "x", prior=3).table("x"), [[0.5, 0.25, 0.25]])
    for prior in (-1, np.nan):
        with pytest.raises(ihh.InputError, match="0 or more"):
            ihh.fit(frame, "x", prior=prior)


def test_two_halves_with_update_equal_the_whole(er_frame, er_net):
    assert ihh.update(ihh.fit(er_frame[:1_000]), er_frame[1_000:]) == er_net
    assert ihh.update(ihh.fit(er_frame[:5]), ihh.encode(er_net, er_frame[5:])) == er_net


def test_update_takes_new_labels_and_continuous_columns():
    frame = oracles.mixed_frame(0, 900).sort_values("h", ascending=False)
    whole = oracles.fit_normal(frame)
    first = oracles.fit_normal(frame[:150])
    assert first.labels("h") == (2,)
    both = ihh.update(first, frame[150:])
    for name in whole.nodes:
        pd.testing.assert_frame_equal(both.table(name), whole.table(name), rtol=1e-9)
    with pytest.raises(ihh.InputError, match='column "w": -1 is negative'):
        ihh.update(whole, frame.assign(w=-1.0))


def test_given_tables_cannot_be_updated(er_frame):
    with pytest.raises(ihh.InputError, match="no counts"):
        ihh.update(ihh.er.network(), er_frame)


def test_degenerate_columns_survive_learning_and_sampling():
    frame = pd.DataFrame({"one": "only", "alone": [1, 2] * 20})
    graph = ihh.learn_graph(frame)
    assert graph == ihh.Graph("one; alone")
    net = ihh.fit(frame, "one -> alone")
    assert set(ihh.decode(net, ihh.sample(jax.random.key(0), net, 9))["one"]) == {"only"}
    assert ihh.query(net, "one").iloc[0].tolist() == [1, 1, 1]


def test_the_books_er_file(public):
    net = ihh.fit(public / "IHH-ER.csv", prior=0)
    assert ihh.log_prob(net, public / "IHH-ER.csv").sum() == pytest.approx(-39361.5875, abs=0.01)
    assert net.table("Antibiotics").loc[("Allergic Reaction", "Yes"), "Yes"] == 1466 / 1838
    assert net.labels("Condition") == ihh.er.network().labels("Condition")


def test_the_books_continuous_file(public):
    net = ihh.fit(
        public / "IHH-CTR.csv",
        "Condition -> Telekinetic-Ability",
        prior=0,
        spec={"columns": {"Telekinetic-Ability": {"kind": "normal"}}},
    )
    mean, sd = net.table("Telekinetic-Ability").loc["Intoxication"]
    assert (round(mean, 5), round(sd, 4)) == (1.99147, 0.4029)
    answer = ihh.query(net, "Condition", {"Telekinetic-Ability": 1.0})
    assert round(answer.loc["Intoxication", "probability"], 4) == 0.3419


def test_ktas_keeps_the_hospital_that_never_measures_saturation(public, ktas_spec):
    net = ihh.fit(public / "ktas.csv", spec=ktas_spec)
    assert (net.reading.rows, net.reading.converged) == (1_267, True)
    assert net.counts("Admitted").to_numpy().sum() == pytest.approx(1_267)
    answer = ihh.query(net, "Admitted", {"Group": 1})
    assert answer.loc["Yes", "probability"] == pytest.approx(0.203, abs=0.01)
    assert answer.loc["Yes", ["lower", "upper"]].tolist() == pytest.approx(
        [0.174, 0.234], abs=0.015
    )


def test_sampled_waits_look_like_waits(public):
    graph = "VDAYR -> IMMEDR -> WAITTIME"
    net = ihh.fit(public / "nhamcs-waits.csv", graph, spec={"missing": [-8, -9]})
    waits = np.asarray(ihh.sample(jax.random.key(0), net, 200_000)["WAITTIME"])
    assert waits.min() == 0
    assert (waits == 0).mean() == pytest.approx(0.048, abs=0.005)
    assert np.median(waits) == pytest.approx(21, abs=2)


def test_each_years_mean_wait_is_the_datas(public):
    frame = pd.read_csv(public / "nhamcs-waits.csv")
    answer = ihh.query(ihh.fit(frame, "YEAR -> WAITTIME"), "WAITTIME", by="YEAR").xs(
        "mean", level=1
    )
    real = frame.groupby("YEAR")["WAITTIME"].agg(["mean", "sem"])
    assert ((answer["value"] - real["mean"]).abs() < 0.2 * real["sem"]).all()
    np.testing.assert_allclose(answer["upper"] - answer["lower"], 3.92 * real["sem"], rtol=0.15)


def test_ktas_admission_is_predicted_as_well_as_by_logistic_regression(public):
    frame = pd.read_csv(public / "ktas.csv", sep=";", encoding="cp1254", na_values="??")
    frame["Admitted"] = frame["Disposition"].isin([2, 3])
    graph = "Age, SBP, HR, RR, BT, KTAS_RN, Arrival mode, Group, Sex -> Admitted"
    fold, losses = np.random.default_rng(0).permutation(len(frame)) % 5, []
    for held in (fold == i for i in range(5)):
        found = ihh.predict(ihh.fit(frame[~held], graph), "Admitted", frame[held])
        losses += list(-np.log(np.where(frame["Admitted"][held], found[True], found[False])))
    assert np.mean(losses) <= 0.53
    assert ihh.query(ihh.fit(frame, graph), "Admitted", {"KTAS_RN": 5})["probability"][True] < 0.15
