import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests import oracles


@pytest.mark.parametrize("others", [8, 100])
def test_an_xor_of_labels_is_kept_beside_any_number_of_other_columns(others):
    rng = np.random.default_rng(0)
    real = pd.DataFrame(rng.random((2_000, others + 2)) < 0.5).add_prefix("x")
    real["y"] = real["x0"] ^ real["x1"] ^ (rng.random(2_000) < 0.2)
    rows = oracles.synthetic(ihh.learn(real))[["x0", "x1", "y"]].astype(bool)
    assert (rows["x0"] ^ rows["x1"]).eq(rows["y"]).mean() == pytest.approx(0.8, abs=0.04)


def test_a_weak_xor_is_found_though_pairs_are_ranked_on_a_part_of_the_rows():
    rng, n = np.random.default_rng(0), 12_000
    real = pd.DataFrame(rng.random((n, 200)) < 0.5).add_prefix("x")
    real["y"] = real["x0"] ^ real["x1"] ^ (rng.random(n) < 0.44)
    rows = ihh.synthesize(jax.random.key(0), ihh.learn_export(real))
    (rows,) = (frame[["x0", "x1", "y"]].astype(bool) for frame in rows.values())
    assert (rows["x0"] ^ rows["x1"]).eq(rows["y"]).mean() == pytest.approx(0.56, abs=0.02)
