"""The benchmark's own machinery. No test here looks at a time."""

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from benchmarks import fidelity, hospital, inputs, questions
from benchmarks.exports.synthesis import joined_visits
from benchmarks.fitting import linked_columns
from benchmarks.launch import check_agreement, checked, measure
from benchmarks.realism import scores
from benchmarks.timings import bic, chance
from benchmarks.worker import first_label_shares, read_table
from tests import oracles


def test_the_benchmarks_bic_is_the_penalized_log_likelihood():
    frame = oracles.visits(0, 500).iloc[:, 1:]
    net = ihh.fit(frame, prior=0)
    free = 6 + 7 * 4 + 5 + 10
    expected = ihh.log_prob(net, frame).sum() - free * np.log(500) / 2
    assert bic(frame, net.graph.edges) == pytest.approx(expected)


def test_contenders_answer_alike_on_generated_inputs(tmp_path):
    assert inputs.prepare(tmp_path, None, scale=0.002) == list(inputs.STAND_INS)
    ours, theirs = (measure(tmp_path, name, "predict", "blanks") for name in ("ihh_er", "pyagrum"))
    np.testing.assert_allclose(ours["answer"], theirs["answer"], atol=1e-5)


def test_diagnoses_agree_with_pyagrum_on_a_stand_in(tmp_path):
    nets, made_up = inputs.networks(tmp_path, None, {"link": 60})
    assert made_up == ["link"]
    questions.write_diagnoses(tmp_path, "link", nets["link"], 10)
    ours, theirs = (measure(tmp_path, name, "diagnose", "link") for name in ("ihh_er", "pyagrum"))
    np.testing.assert_allclose(ours["answer"], theirs["answer"], atol=1e-5)


def test_the_realism_scores_tell_new_rows_from_copies_and_from_shuffled_columns():
    rng = np.random.default_rng(0)
    train, test, new = (hospital.visits(rng, 800) for _ in range(3))
    shuffled = train.apply(
        lambda values: values.sample(frac=1, random_state=rng, ignore_index=True)
    )
    fresh, copied, broken = (
        scores(rows, train, test, "admitted") for rows in (new, train, shuffled)
    )
    assert fresh[:2] == pytest.approx([0.5, 0.5], abs=0.05)
    assert (copied[1] > 0.95, copied[2]) == (True, 0)
    assert broken[0] > 0.8
    assert broken[3] < 0.65 < fresh[3]
    assert broken[4] < 0.1 < 0.6 < fresh[4] < copied[4] == 1


def test_the_held_out_scores_tell_kept_links_from_half_kept_and_lost_ones():
    train, held_out = fidelity.with_held_out(lambda rows: linked_columns(rows, 8), 3_000)
    lost = train.apply(np.random.default_rng(0).permutation)
    half = pd.concat([train[:1_500], lost[1_500:]])
    detect, links = np.transpose(
        [fidelity.against_held_out(x, held_out) for x in (train, half, lost)]
    )
    assert links == pytest.approx([1, 0.5, 0], abs=0.07)
    assert detect[0] < 0.53 < 0.8 < detect[2]


def test_a_stand_in_whose_files_are_joined_to_the_wrong_visits_scores_badly():
    tables, held_out = ihh.example_tables(2_000), joined_visits(ihh.example_tables(6_000, seed=1))
    right = fidelity.against_held_out(joined_visits(tables), held_out)
    tables["visits"]["Visit ID"] = tables["visits"]["Visit ID"].to_numpy()[::-1]
    wrong = fidelity.against_held_out(joined_visits(tables), held_out)
    assert right[0] < 0.55 < 0.9 < wrong[0]
    assert wrong[1] < 0.8 < 0.9 < right[1]


@pytest.mark.study
def test_a_sample_with_no_peer_is_checked_and_one_with_independent_columns_fails(tmp_path):
    nets, _ = inputs.networks(tmp_path, None, {"net": 20})
    right = checked(tmp_path, ("sample", "net", 20_000), chance(20_000))["ihh_er"]["answer"]
    shuffled = inputs.codes(nets["net"], 0, 20_000).apply(np.random.default_rng(0).permutation)
    with pytest.raises(SystemExit, match="lost its links"):
        check_agreement(first_label_shares(shuffled), right, chance(20_000), "lost its links")


def test_learned_rows_pass_for_real_ones_on_the_generated_tables(tmp_path):
    hospital.write_tables(tmp_path, scale=0.3)
    for name, target in (("visits", "admitted"), ("blood_tests", "ill")):
        train, test = (read_table(tmp_path / f"{name}.{part}.csv") for part in ("train", "test"))
        rows = oracles.synthetic(ihh.learn(train), len(test))
        detect, nearer, _, auc, _ = scores(rows, train, test, target)
        assert detect < 0.6
        assert nearer < 0.55
        assert auc == pytest.approx(fidelity.auc(train, train, test, target), abs=0.02)
