"""What an answer says of its own assumptions."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ihh_er as ihh
from tests import oracles


@pytest.mark.parametrize(
    ("question", "independent"),
    [
        ({"by": "Day-of-Week", "given": {"Condition": "High Fever"}}, '"Day-of-Week", given'),
        ({"do": {"Antibiotics": "Yes"}}, '"Antibiotics", so'),
        ({"by": "Day-of-Week"}, None),
        ({"by": "Day-of-Week", "given": {"Condition": ["High Fever", "Intoxication"]}}, None),
        ({"given": {"Antibiotics": "No"}}, None),
    ],
)
def test_an_answer_that_the_graph_rules_out_says_so(er_net, question, independent, caplog):
    notes = [
        x for x in ihh.query(er_net, "Hospitalized", **question).attrs["notes"] if "graph" in x
    ]
    assert len(notes) == bool(independent)
    for note in notes:
        assert f'makes "Hospitalized" independent of {independent}' in note
        assert note in caplog.text


def test_a_script_shows_the_note():
    code = """
import ihh_er as ihh
ihh.compare(ihh.fit("data/er_visits.csv"), "Hospitalized", "Day-of-Week", adjust="Condition")
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=oracles.ROOT, capture_output=True, text=True
    )
    assert "That is an assumption, and not a finding" in done.stderr


def test_a_learned_graph_is_no_surer_of_a_small_group_than_its_rows_are():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"fever": rng.random(1_000) < 0.05, "admitted": rng.random(1_000) < 0.3})
    net = ihh.learn(frame)
    assert net.graph.edges == ()
    share, rows = frame["admitted"].mean(), frame["fever"].sum()
    expected = stats.beta(share * rows + 0.5, (1 - share) * rows + 0.5).interval(0.95)
    for evidence in ("given", "do"):
        answer = ihh.query(net, "admitted", **{evidence: {"fever": True}})
        np.testing.assert_allclose(answer.loc[True, ["lower", "upper"]], expected, atol=0.005)
        assert "allows for one that it missed" in answer.attrs["notes"][0]
