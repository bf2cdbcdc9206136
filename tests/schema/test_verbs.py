"""Each verb applies a key of a spec, or refuses it."""

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

ROWS = pd.DataFrame({"a": np.resize(["x", "y", "z"], 60), "b": np.arange(60) / 7})


def fit(data, spec):
    return ihh.fit(data, "a -> b", spec=spec)


def learn(data, spec):
    return ihh.learn(data, spec=spec)


@pytest.mark.parametrize(
    ("verb", "spec", "key"),
    [
        (ihh.learn_export, {"columns": {"a": {"groups": {"u": ["x", "y"], "v": ["z"]}}}}, "groups"),
        (ihh.learn_export, {"tables": {"rows": {"columns": {"b": {"bins": [0, 9]}}}}}, "bins"),
        (ihh.learn_export, {"weight": "b"}, "weight"),
        (ihh.learn_export, {"tiers": [["a"], ["b"]]}, "tiers"),
        (learn, {"never": ["b > 3"]}, "never"),
        (learn, {"min_people": 10}, "min_people"),
        (learn, {"graph": "a -> b"}, "graph"),
        (fit, {"budget": 1}, "budget"),
        (fit, {"columns": {"a": {"fixed": True}}}, "fixed"),
        (fit, {"tables": {"rows": {}}}, "tables"),
    ],
)
def test_a_key_that_a_verb_cannot_apply_is_refused(verb, spec, key):
    with pytest.raises(ihh.InputError, match=f"has `{key}`, which"):
        verb(ROWS, spec)


@pytest.mark.parametrize(
    ("key", "agrees", "differs"),
    [
        ("tiers", [["a"], ["b"]], [["b"], ["a"]]),
        ("require", "a -> b", "b -> a"),
        ("forbid", "b -> a", "A -> B"),
        ("max_parents", 1, 0),
        ("ignore", [], ["a"]),
    ],
)
def test_a_given_graph_must_keep_to_what_the_spec_knows(key, agrees, differs):
    assert fit(ROWS, {key: agrees}).graph.parents("b") == ("a",)
    with pytest.raises(ihh.InputError, match=f"against the spec's `{key}`"):
        fit(ROWS, {key: differs})


def test_a_stand_in_keeps_to_a_step(laid_out):
    drawn = laid_out(ROWS, {"columns": {"b": {"step": 0.5}}}).frames()["rows"]["b"]
    np.testing.assert_array_equal(drawn, (ROWS["b"] * 2).round() / 2)
