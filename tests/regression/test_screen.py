import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests import oracles


@pytest.mark.parametrize("n", [6_000, 75_000])
def test_a_crossover_is_found_in_a_file_that_repeats_every_three_rows(n):
    """The drug has no effect at the first of each three visits, and none on average."""
    rng = np.random.default_rng(0)
    visit, drug = np.resize(["base", "early", "late"], n), rng.choice(["new", "old"], n)
    change = np.resize([0, 1, -1], n) * np.where(drug == "new", 1, -1)
    real = pd.DataFrame({"visit": visit, "drug": drug, "score": rng.normal(change).round(1)})
    net = ihh.learn(real, tiers=[["visit", "drug"], "score"])
    rows = oracles.synthetic(net, given={"visit": "early", "drug": "new"})
    assert rows["score"].mean() == pytest.approx(1, abs=0.15)
