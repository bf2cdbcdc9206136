import numpy as np
import pandas as pd

import ihh_er as ihh
from ihh_er.tables.readers import sources


def test_families_that_are_counted_together_each_get_their_own_counts(monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 2_000)
    rng, names = np.random.default_rng(0), [f"v{i}" for i in range(14)]
    frame = pd.DataFrame({name: rng.integers(rng.integers(2, 5), size=5_000) for name in names})
    graph = ihh.Graph({x: rng.permutation(names[:i])[:3].tolist() for i, x in enumerate(names)})
    net = ihh.fit(frame.astype("category"), graph, prior=1)
    for name, node in net.nodes.items():
        expected = np.zeros((*node.shape, node.size), int)
        np.add.at(expected, tuple(frame[member] for member in node.members), 1)
        np.testing.assert_array_equal(net.families[name].counts, expected)
