import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.inference.elimination import batches
from ihh_er.inference.questions.predict import predict_rows
from tests import oracles
from tests.oracles import SEEDS, agreeing, blanked, joint, random_network


@pytest.mark.parametrize("planning", [0, np.inf], ids=["a plan per pattern", "one plan"])
@pytest.mark.parametrize("seed", SEEDS)
def test_predictions_agree_with_brute_force_whatever_is_blank(seed, planning, monkeypatch):
    monkeypatch.setattr(batches, "_PLANNING", planning)
    monkeypatch.setattr(batches, "_WORKING_SET", 1_000)
    net, cells = random_network(seed), joint(random_network(seed))
    frame = blanked(oracles.draw(cells, np.random.default_rng(seed), 25), 0.4)
    target = max(net.nodes, key=lambda name: net.nodes[name].size)
    for answer, (_, row) in zip(
        ihh.predict(net, target, frame).values, frame.iterrows(), strict=True
    ):
        mass = agreeing(cells, row.drop(target).dropna()).groupby(target)["p"].sum()
        np.testing.assert_allclose(answer, mass / mass.sum(), atol=1e-5)


@pytest.mark.parametrize("target", "ghxw")
def test_mixed_predictions_agree_with_the_joint_normal(target):
    net, frame = oracles.mixed_network(), blanked(oracles.mixed_frame(2, 25), 0.4)
    rows = [row.drop(target).dropna().to_dict() for _, row in frame.iterrows()]
    expected = [oracles.mixed_answer(net, target, row) for row in rows]
    np.testing.assert_allclose(ihh.predict(net, target, frame), expected, atol=1e-8)


def test_a_prediction_keeps_the_frames_index_and_the_labels(er_net, er_frame):
    frame = er_frame.iloc[[7, 3]]
    answer = ihh.predict(er_net, "hospitalized", frame)
    assert (answer.index.tolist(), answer.columns.tolist()) == ([7, 3], ["No", "Yes"])
    np.testing.assert_allclose(
        ihh.predict(er_net, "Hospitalized", ihh.encode(er_net, frame)), answer
    )
    assert ihh.predict(er_net, "Hospitalized", frame[:0]).shape == (0, 2)


def test_a_network_of_one_column_predicts_its_table(er_frame):
    net = ihh.fit(er_frame, "Condition")
    np.testing.assert_allclose(ihh.predict(net, "Condition", er_frame[:1]), net.table("Condition"))


def test_an_impossible_row_is_named():
    frame = pd.DataFrame({"Hospitalized": ["Yes", "No"], "Antibiotics": "Yes"}, index=["a", "b"])
    with pytest.raises(ihh.InputError, match=r"row b: .* probability 0"):
        ihh.predict(ihh.er.network(), "Condition", frame)


def test_a_number_between_a_columns_labels_is_read_as_the_nearest(caplog):
    rate = np.tile([12, 15, 16, 18, 20, 22, 24, 28, 30], 40)
    net = ihh.fit(pd.DataFrame({"rate": rate, "admitted": rate > 20}), "rate -> admitted")
    answer = ihh.predict(net, "admitted", pd.DataFrame({"rate": [14, 15, 44, 30]})).to_numpy()
    assert (answer[::2] == answer[1::2]).all()
    assert "nearest" in caplog.text


@pytest.mark.parametrize("few", [0, np.inf], ids=["shared plans", "own plans"])
@pytest.mark.parametrize("seed", SEEDS)
def test_exactly_the_impossible_rows_have_no_answer(seed, few, monkeypatch):
    monkeypatch.setattr(batches, "_FEW_PATTERNS", few)
    monkeypatch.setattr(batches, "_MANY_COLUMNS", 0)
    net, cells = random_network(seed), joint(random_network(seed))
    target = net.graph.nodes[0]
    frame = blanked(cells.sample(40, replace=True, random_state=seed).iloc[:, :-1], 0.3, seed)
    frame = frame.drop(columns=target)
    expected = [agreeing(cells, row.dropna())["p"].sum() == 0 for _, row in frame.iterrows()]
    rows = {name: x for name, x in ihh.encode(net, frame).items() if name != target}
    assert np.isnan(predict_rows(net, target, rows)[0][:, 0]).tolist() == expected


def test_a_contradiction_behind_a_blank_is_found_though_it_has_no_bearing_on_the_target():
    copy = np.eye(2)
    net = oracles.from_tables("h -> a, b; t", h=[0.5, 0.5], a=copy, b=copy, t=[0.2, 0.8])
    rows = {"a": np.array([0, 1, 0]), "b": np.array([0, -1, 1])}
    with pytest.raises(ihh.InputError, match=r"Row 2: .* probability 0"):
        ihh.predict(net, "t", rows)
    possible = {name: codes[:2] for name, codes in rows.items()}
    np.testing.assert_allclose(ihh.predict(net, "t", possible)[1], 0.8)
