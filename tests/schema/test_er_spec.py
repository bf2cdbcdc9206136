import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh


def test_typing_out_the_er_graph_changes_nothing(er_frame, er_net):
    typed = ihh.fit(er_frame, str(er_net.graph))
    assert (typed.columns, typed.families) == (er_net.columns, er_net.families)
    assert typed.columns == ihh.er.network().columns


def test_er_spellings_hold_under_another_graph_and_after_saving(write, tmp_path):
    path = write("day of week,hospitalized\nSat,1\nMon,0\nSat,NA\n")
    net = ihh.fit(path, "hospitalized -> day of week")
    ihh.save(net, tmp_path / "m.json")
    for model in (net, ihh.load(tmp_path / "m.json")):
        assert model.labels("hospitalized") == ("No", "Yes")
        codes = ihh.encode(model, path)
        assert np.array([*codes.values()]).tolist() == [[5, 0, 5], [1, 0, -1]]


def test_values_that_do_not_fit_the_er_labels_keep_their_own():
    frame = pd.DataFrame({"Condition": ["Stroke", "High Fever"], "Hospitalized": [0, 2]})
    net = ihh.fit(frame, "Condition -> Hospitalized")
    assert net.labels("Condition") == ("High Fever", "Stroke")
    assert net.labels("Hospitalized") == (0, 2)


def test_er_spellings_do_not_add_members_to_groups():
    spec = {"columns": {"Hospitalized": {"groups": {"No": [2], "Yes": [3]}}}}
    with pytest.raises(ihh.InputError, match="none of the spec's `groups`"):
        ihh.fit(pd.DataFrame({"Hospitalized": [1, 2, 3]}), "Hospitalized", spec=spec)
