import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests.oracles import blanked


def test_pressures_that_children_seldom_have_taken_are_not_filled_in():
    rng = np.random.default_rng(0)
    age = rng.integers(0, 80, 4_000)
    pressure = rng.normal(100 + 0.5 * age, 14).round()
    pressure[rng.random(4_000) < np.where(age < 12, 0.85, 0.03)] = np.nan
    net = ihh.fit(pd.DataFrame({"BPSYS": pressure, "AGE": age}), "BPSYS -> AGE")
    median = ihh.query(net, "AGE", {"BPSYS": "<=110"}, quantiles=[0.5]).loc["50%", "value"]
    assert median == pytest.approx(np.median(age[pressure <= 110]), abs=1)
    assert "whether it is recorded depends on AGE" in str(net)


def test_blanks_that_fall_at_random_are_filled_in():
    def has_a_blank_state(seed):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.integers(0, 2, (500, 3)).cumsum(1), columns=list("abc"))
        net = ihh.fit(blanked(frame, 0.15, seed + 100), "a -> b -> c")
        return any(column.has_blank_state for column in net.columns.values())

    assert sum(map(has_a_blank_state, range(20))) <= 1


def test_the_er_model_fills_blanks_that_depend_on_another_column(er_frame):
    is_skipped = er_frame["Hospitalized"].eq("Yes") & (er_frame.index % 2 == 0)
    net = ihh.fit(er_frame.assign(Antibiotics=er_frame["Antibiotics"].mask(is_skipped)))
    assert not net.columns["Antibiotics"].has_blank_state
