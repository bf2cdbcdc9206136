import copy
import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from ihh_er.families.discrete import GivenTable
from ihh_er.schema.column import Column
from tests.oracles import from_tables, mixed_frame


def test_a_network_is_a_frozen_value(er_net, er_frame):
    with pytest.raises(dataclasses.FrozenInstanceError):
        er_net.prior = 2
    with pytest.raises(TypeError):
        er_net.families["Condition"] = None
    with pytest.raises(ValueError, match="read-only"):
        er_net.families["Condition"].counts[0, 0] = 1
    table = er_net.table("Condition")
    table.iloc[0, 0] = 9
    assert er_net.table("Condition").iloc[0, 0] < 1
    assert er_net == ihh.fit(er_frame) == copy.deepcopy(er_net)
    assert er_net != ihh.fit(er_frame[1:])


def test_a_network_is_an_argument_of_jit_and_is_never_taken_for_another():
    table, row = [[[0.9, 0.1], [0.2, 0.8]], [[0.6, 0.4], [0.5, 0.5]]], {"a": 0, "b": 1, "c": 1}
    score = jax.jit(ihh.log_prob)
    for parents, expected in (("a, b", 0.8), ("b, a", 0.4)):
        net = from_tables(f"{parents} -> c", a=[1, 0], b=[0, 1], c=table)
        assert np.exp(score(net, row)) == pytest.approx(expected)


def test_counts_are_a_crosstab(er_net, er_frame):
    expected = pd.crosstab(er_frame["Day-of-Week"], er_frame["Condition"])
    counts = er_net.counts("Condition")
    assert counts.to_numpy().tolist() == expected.loc[counts.index, counts.columns].values.tolist()


def test_a_table_too_large_is_refused_with_its_node_and_size():
    frame = pd.DataFrame({name: [0, 1] for name in [*map("p{}".format, range(30)), "child"]})
    with pytest.raises(ihh.InputError, match=f'"child" given its 30 parents .* {2**31:,} cells'):
        ihh.fit(frame, {"child": list(frame.columns[:-1])}, prior=1)


def test_the_most_parents_and_a_blank_are_fitted_and_one_more_is_refused():
    frame = pd.DataFrame(np.random.default_rng(0).integers(2, size=(200, 32))).add_prefix("p")
    frame = frame.mask((frame.index == 0)[:, None] & (frame.columns == "p1"))
    assert ihh.fit(frame, {"p0": list(frame.columns[1:31])}).reading.blanks == {"p1": 1}
    with pytest.raises(ihh.InputError, match='"p0" has 31 parents, and the limit is 30'):
        ihh.fit(frame, {"p0": list(frame.columns[1:])})


@pytest.mark.parametrize(
    ("table", "message"),
    [([3, 4, 5], "does not sum to 1"), ([0.5, 0.5], "shape"), ([2, -1, 0], "out of range")],
)
def test_a_network_checks_its_tables_when_it_is_made(table, message):
    with pytest.raises(ihh.InputError, match=f'"a" is not valid.*{message}'):
        ihh.Network(
            ihh.Graph("a"), {"a": Column("a", labels=(0, 1, 2))}, {"a": GivenTable(np.array(table))}
        )


def test_a_network_needs_a_conditional_for_each_node(er_net):
    with pytest.raises(ihh.InputError, match='do not match: "Extra"'):
        dataclasses.replace(er_net, graph=ihh.Graph(f"{er_net.graph}; Extra"))


def test_a_normal_parent_of_a_categorical_column_says_what_to_change():
    with pytest.raises(ihh.InputError, match=r'"x" is normal, .* Remove its `kind`'):
        ihh.fit(mixed_frame(0, 50), "x -> g", spec={"columns": {"x": {"kind": "normal"}}})


def test_a_lognormal_column_cannot_be_a_parent():
    with pytest.raises(ihh.InputError, match='"w" is lognormal'):
        ihh.fit(mixed_frame(0, 50), "w -> x", spec={"columns": {"w": {"kind": "lognormal"}}})


def test_summaries_keep_labels_as_text():
    net = ihh.fit(pd.DataFrame({"<b>": ["<script>", "\x1b[31m"], "y": [0, 1]}), "<b> -> y")
    page = net._repr_html_()
    assert "<svg" in page
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "\x1b" not in str(net)
    assert "Not private" in str(net)
