import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ihh_er as ihh
from ihh_er.families.dirichlet import Dirichlet


@pytest.mark.parametrize("sliver", [0.0005, 0.01])
def test_sums_of_cells_in_a_mostly_empty_table_have_beta_distributions(sliver):
    alpha = np.full((3, 2_000), sliver)
    alpha[0, :3] += 1, 7, 0.4
    alpha[1, :2] += 30, 2
    alpha = np.vstack([alpha, alpha[2] / alpha[2].sum() / 2])  # lighter than one row of data
    drawn = Dirichlet(alpha).draw(np.random.default_rng(0), 1_500)
    np.testing.assert_allclose(drawn.sum(1), 1)
    sums = [(0, [0]), (0, [2]), (1, [1]), (1, range(2, 2_000)), (2, range(1_200)), (3, range(900))]
    for row, cells in sums:
        weight = alpha[row, cells].sum()
        beta = stats.beta(weight, alpha[row].sum() - weight)
        assert stats.kstest(drawn[row, cells].sum(0), beta.cdf).pvalue > 1e-3


@pytest.mark.parametrize("given", [{}, {"drug": "7"}])
def test_an_interval_through_a_table_of_many_labels_is_the_posterior_pushed_through(given):
    rng, k = np.random.default_rng(0), 80
    dx = rng.integers(k, size=2_000)
    drug = (dx + rng.integers(4, size=len(dx))) % k
    frame = pd.DataFrame({"dx": dx, "drug": drug}).astype(str)
    spec = {"columns": {name: {"kind": "categorical"} for name in frame}}
    net = ihh.fit(frame, "dx -> drug", spec=spec, prior=1)
    of_dx = rng.dirichlet(net.counts("dx").iloc[0] + 1 / k, 4_000)
    counts = net.counts("drug").to_numpy()
    joint = of_dx * rng.beta(
        counts[:, 7] + 1 / k, (counts + 1 / k).sum(1) - counts[:, 7] - 1 / k, of_dx.shape
    )
    expected = joint[:, 7] / joint.sum(1) if given else joint.sum(1)
    answer = ihh.query(net, "dx" if given else "drug", given, level=0.8).iloc[7]
    ends = np.quantile(expected, [0.1, 0.9])
    np.testing.assert_allclose(answer.iloc[1:], ends, atol=0.05 * np.ptp(ends))
