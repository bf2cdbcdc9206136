import copy
import dataclasses

import pandas as pd
import pytest

import ihh_er as ihh
from tests.oracles import mixed_frame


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


def test_counts_are_a_crosstab(er_net, er_frame):
    expected = pd.crosstab(er_frame["Day-of-Week"], er_frame["Condition"])
    counts = er_net.counts("Condition")
    assert counts.to_numpy().tolist() == expected.loc[counts.index, counts.columns].values.tolist()


def test_a_table_too_large_is_refused_with_its_node_and_size():
    frame = pd.DataFrame({name: [0, 1] for name in [*map("p{}".format, range(40)), "child"]})
    with pytest.raises(ihh.InputError, match=f'"child" given its 40 parents .* {2**41:,} cells'):
        ihh.fit(frame, {"child": list(frame.columns[:-1])})


def test_a_continuous_parent_of_a_categorical_column_shows_the_line_to_add():
    with pytest.raises(ihh.InputError, match=r'\[columns\."x"\]\n +bins = \['):
        ihh.fit(mixed_frame(0, 50), "x -> g")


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
