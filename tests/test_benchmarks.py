"""The benchmark's own machinery. No test here looks at a time."""

import numpy as np
import pytest

import ihh_er as ihh
from benchmarks import inputs
from benchmarks.launch import measure
from benchmarks.timings import bic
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
