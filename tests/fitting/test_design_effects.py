import numpy as np
import pandas as pd
import pytest
from scipy import special

import ihh_er as ihh


def repeat_visits(seed):
    """60 people with 1 to 20 visits each. By symmetry half are admitted, and pulses average 80."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(60), rng.integers(1, 21, 60))
    frailty, sex = rng.normal(size=60)[person], rng.choice(["F", "M"], 60)[person]
    admitted = rng.random(len(person)) < special.expit(2.5 * frailty)
    pulse = (80 + 10 * frailty + rng.normal(0, 4, len(person))).round()
    return pd.DataFrame({"Patient ID": person, "sex": sex, "admitted": admitted, "pulse": pulse})


@pytest.mark.parametrize(
    "make",
    [
        lambda frame, spec: ihh.fit(frame, "sex -> admitted, pulse", spec=spec),
        lambda frame, spec: ihh.learn(frame, spec=spec),
    ],
)
@pytest.mark.study
def test_with_a_unit_intervals_cover_and_are_not_much_wider_than_need_be(make):
    truth, answers = [0.5, 0.5, 80], []
    for seed in range(60):
        net = make(repeat_visits(seed), {"unit": "Patient ID"})
        shares = (ihh.query(net, "admitted", given).loc[True] for given in ({}, {"sex": "F"}))
        answers.append([*shares, ihh.query(net, "pulse").loc["mean"]])
    estimate, lower, upper = np.transpose(answers, (2, 0, 1))
    assert (((lower < truth) & (truth < upper)).mean(0) >= 0.9).all()
    assert ((upper - lower).mean(0) < 1.6 * 3.92 * estimate.std(0)).all()


def test_without_a_unit_the_summary_says_that_an_identifier_repeats(er_net):
    frame = repeat_visits(0)
    plain, by_person = (
        ihh.fit(frame, "admitted", spec=spec) for spec in ({}, {"unit": "Patient ID"})
    )
    assert '"Patient ID" repeats' in str(plain)
    assert '"Patient ID" repeats' in str(ihh.learn(frame))
    assert 'allow for the rows of one "Patient ID" being alike' in str(by_person)
    assert "repeats" not in str(by_person) + str(er_net)
    pd.testing.assert_frame_equal(plain.table("admitted"), by_person.table("admitted"))


def test_a_unit_that_never_repeats_changes_nothing(er_frame, er_net):
    net = ihh.fit(er_frame, spec={"unit": "Patient ID"})
    assert ihh.query(net, "Antibiotics").equals(ihh.query(er_net, "Antibiotics"))


def test_the_design_effect_survives_saving_and_updating(tmp_path):
    ihh.save(
        ihh.fit(repeat_visits(0), "admitted", spec={"unit": "Patient ID"}), tmp_path / "m.json"
    )
    updated = ihh.update(ihh.load(tmp_path / "m.json"), repeat_visits(1))
    assert updated.design_effects["admitted"] > 4
