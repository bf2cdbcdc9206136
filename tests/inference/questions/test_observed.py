import json

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from tests.oracles import WARD, ward_frame, ward_network

DISAGREE = "The rows disagree with the model"


@pytest.fixture(scope="module")
def ward():
    return ward_network(), ward_frame(1, 2_000)


def disagrees(answer):
    return any(note.startswith(DISAGREE) for note in answer.attrs["notes"])


def test_shares_in_bins_and_ranges_are_counted_from_the_values(ward):
    net, frame = ward
    edges = {"wait": [0, 20.3, 47.1], "age": [0, 40, np.inf]}
    given = {"pulse": "(71, 93]", "site": ["A", "B"]}
    answer = ihh.query(net, ["admitted", "wait"], given, by="age", bins=edges, data=frame)
    rows = frame.query("71 < pulse <= 93 and site != 'C'")
    age, wait = (pd.cut(rows[name], edges[name], right=False) for name in ("age", "wait"))
    sizes = rows.groupby(age, observed=False).size().to_numpy().repeat(4)
    counts = rows.groupby([age, "admitted", wait], observed=False).size()
    np.testing.assert_allclose(answer["observed"], counts / sizes)
    np.testing.assert_array_equal(answer["rows"], sizes)
    assert answer.iloc[:, :3].equals(
        ihh.query(net, ["admitted", "wait"], given, by="age", bins=edges)
    )


def test_a_numbers_summaries_are_those_of_the_rows_that_record_it(ward):
    net, frame = ward
    answer = ihh.query(net, "wait", by="admitted", quantiles=[0.5, 0.9], data=frame)
    expected = frame.groupby("admitted")["wait"].describe(percentiles=[0.5, 0.9])
    np.testing.assert_allclose(answer["observed"], expected[["mean", "std", "50%", "90%"]].stack())
    np.testing.assert_array_equal(answer["rows"], expected["count"].repeat(4))


def test_one_value_a_blank_and_no_rows_at_all_can_be_given(ward):
    net, frame = ward
    for given, rows in [
        ({"age": 40}, frame["age"] == 40),
        ({"wait": None}, frame["wait"].isna()),
        ({"wait": 20.123}, frame["wait"] < 0),
    ]:
        answer = ihh.query(net, "admitted", given, data=frame).loc["Yes"]
        expected = frame["admitted"][rows].eq("Yes").mean(), rows.sum()
        np.testing.assert_allclose(answer[["observed", "rows"]], expected)


def test_a_label_that_the_model_lacks_still_counts_among_the_rows():
    net = ihh.fit(pd.DataFrame({"dx": ["flu", "gout"]}), "dx")
    answer = ihh.query(net, "dx", data=pd.DataFrame({"dx": ["flu", "mumps", None, "flu"], "x": 1}))
    np.testing.assert_allclose(answer[["observed", "rows"]], [[2 / 3, 3], [0, 3]])


def test_contrasts_are_crude_or_standardized(ward):
    net, frame = ward
    frame = frame.assign(yes=frame["admitted"] == "Yes")
    shares = frame.groupby("site")["yes"].mean()
    odds = shares / (1 - shares)
    answer = ihh.compare(net, "admitted", "site", "B", data=frame).loc["A", "Yes"]
    expected = shares["A"] - shares["B"], shares["A"] / shares["B"], odds["A"] / odds["B"]
    np.testing.assert_allclose(answer["observed"], expected)
    assert (answer["rows"] == frame["site"].eq("A").sum()).all()

    mix = frame["site"].value_counts(normalize=True)
    no, yes = frame.pivot_table("pulse", "admitted", "site") @ mix
    answer = ihh.compare(net, "pulse", "admitted", adjust="site", data=frame)
    np.testing.assert_allclose(answer["observed"], [yes - no, yes / no])


def test_rows_are_read_with_the_specs_counts_or_weights():
    frame = ward_frame(0, 400)[["site", "pulse"]].assign(w=np.arange(400) % 4)
    repeated = frame.loc[frame.index.repeat(frame["w"])]
    expected = repeated.groupby("site")["pulse"].describe(percentiles=[0.25])
    for key, rows in (("count", repeated), ("weight", frame[frame["w"] > 0])):
        net = ihh.fit(frame, "site -> pulse", spec={key: "w"})
        answer = ihh.query(net, "pulse", by="site", quantiles=[0.25], data=frame).unstack()
        np.testing.assert_allclose(answer["observed", "mean"], expected["mean"])
        np.testing.assert_allclose(answer["observed", "sd"], expected["std"], rtol=0.005)
        np.testing.assert_allclose(answer["observed", "25%"], expected["25%"], atol=key == "weight")
        np.testing.assert_array_equal(answer["rows", "mean"], rows.groupby("site").size())


def test_rows_say_nothing_under_do(ward):
    answer = ihh.query(ward[0], "admitted", do={"pulse": 90}, data=ward[1])
    assert answer[["observed", "rows"]].isna().all(axis=None)


def test_a_wrong_graph_earns_a_note(ward):
    frame = ward[1]
    net = ihh.fit(frame, "age -> pulse; admitted", spec={"roots": "independent"})
    question = {"by": "age", "bins": {"age": [0, 50, 100]}, "data": frame}
    assert disagrees(ihh.query(net, "admitted", **question))
    assert disagrees(ihh.compare(net, "admitted", **question))
    assert disagrees(ihh.query(net, "pulse", {"admitted": "Yes"}, level=None, data=frame))
    assert not disagrees(ihh.query(ihh.fit(frame, WARD), "admitted", **question))


@pytest.mark.parametrize("spec", [{}, {"unit": "person"}, {"weight": "w"}])
def test_chance_seldom_earns_a_note_however_many_the_groups_or_alike_the_rows(spec):
    def rows(seed, n):
        rng = np.random.default_rng(seed)
        columns = {"ward": rng.integers(0, 15, n), "died": rng.random(n) < 0.1}
        columns |= {"stay": rng.lognormal(1, 0.8, n).round(), "w": rng.lognormal(0, 1, n)}
        frame = pd.DataFrame(columns | {"person": np.arange(n)})
        return pd.concat([frame] * 5) if "unit" in spec else frame

    net, notes = ihh.fit(rows(0, 20_000), "ward -> died, stay", spec=spec), np.zeros(3)
    for data in (rows(seed, 600) for seed in range(1, 11)):
        notes[0] += disagrees(ihh.query(net, "died", by="ward", level=None, data=data))
        notes[1] += disagrees(ihh.compare(net, "died", by="ward", level=None, data=data))
        notes[2] += disagrees(
            ihh.query(net, "stay", by="ward", level=None, quantiles=[0.5], data=data)
        )
    assert notes.sum() <= 1


def test_a_private_models_answer_with_rows_is_not_for_sharing(er_frame):
    net = ihh.release(er_frame, 1.0)
    assert "Do not share" in ihh.query(net, "Antibiotics", data=er_frame).attrs["notes"][-1]


def test_the_commands_show_the_rows_in_the_table_and_in_json(run, er_net, er_frame):
    ihh.save(er_net, "m.json")
    er_frame.to_csv("v.csv", sep=";", index=False)
    share = er_frame["Antibiotics"].eq("Yes").mean()
    lines = run("query", "m.json", "Antibiotics", "--data", "v.csv").out.splitlines()
    assert lines[0].split()[-2:] == ["observed", "rows"]
    assert lines[2].split()[-2:] == [f"{share:.6f}", "3,000"]
    asked = "compare", "m.json", "Antibiotics", "--by", "Hospitalized", "--json", "--data"
    row = json.loads(run(*asked, "v.csv").out)["answer"][3]
    shares = er_frame["Antibiotics"].eq("Yes").groupby(er_frame["Hospitalized"]).mean()
    assert row["observed"] == pytest.approx(shares["Yes"] - shares["No"])
    assert row["rows"] == er_frame["Hospitalized"].eq("Yes").sum()
    er_frame.drop(columns="Hospitalized").to_csv("less.csv", index=False)
    assert "Hospitalized" in run(*asked, "less.csv", status=2).err
