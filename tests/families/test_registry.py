"""Table or regression, and blanks as a state or filled."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ihh_er as ihh
from tests import oracles


def thin_frame(n=600):
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=(n, 6))
    return (
        pd.DataFrame(x).add_prefix("x").assign(y=rng.random(n) < special.expit(1.2 * x[:, 0] - 3))
    )


MANY = "x0, x1, x2, x3, x4, x5 -> y"


@pytest.mark.parametrize(
    ("graph", "options", "family"),
    [
        ("x0 -> y", {}, "table"),
        (MANY, {}, "regression"),
        (MANY, {"prior": 1}, "table"),
        (MANY, {"spec": {"columns": {"y": {"conditional": "table"}}}}, "table"),
        (
            "x0 -> y",
            {"prior": 1, "spec": {"columns": {"y": {"conditional": "regression"}}}},
            "regression",
        ),
    ],
)
def test_a_thin_table_becomes_a_regression_unless_the_user_says_otherwise(graph, options, family):
    assert f"categorical, as a {family}" in str(ihh.fit(thin_frame(), graph, **options))


def test_many_parents_do_not_pull_a_rare_outcome_toward_a_half():
    frame = thin_frame()
    net = ihh.fit(frame, MANY)
    share = ihh.query(net, "y", {"x0": 0})["probability"][True]
    assert share == pytest.approx(frame["y"][frame["x0"] == 0].mean(), abs=0.02)
    assert net.counts("y").to_numpy().sum() == len(frame)
    assert net.table("y").shape == (3**6, 2)


def test_the_er_model_keeps_its_tables_however_few_the_rows(er_frame):
    assert {family.tag for family in ihh.fit(er_frame[:20]).families.values()} == {"table"}


def test_blanks_are_a_state_where_a_group_never_records_the_column():
    frame = oracles.ward_frame(0, 900)
    assert 'a state in wait, because no row with site = "C" records it' in str(
        ihh.fit(frame, "site -> wait")
    )
    young = frame.assign(admitted=frame["admitted"].where(frame["age"] > 25))
    assert "a state in admitted, because no row with age of" in str(
        ihh.fit(young, "age -> admitted")
    )
    for graph, spec in (("admitted -> wait", None), ("site -> wait", {"blanks": "fill"})):
        net = ihh.fit(frame, graph, spec=spec)
        assert "Blanks are filled in wait" in str(net)
        assert oracles.synthetic(net, 500)["wait"].notna().all()


def test_a_column_that_is_seldom_recorded_by_chance_is_still_filled():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "g": rng.integers(15, size=600),
            "y": rng.choice([0, 1, np.nan], 600, p=[0.02, 0.02, 0.96]),
        }
    )
    assert frame.groupby("g")["y"].count().min() == 0
    assert not ihh.fit(frame, "g -> y").columns["y"].has_blank_state


def test_blanks_are_a_state_where_the_family_is_too_large_to_sum_over():
    frame = oracles.blanked(oracles.mixed_frame(0, 500), 0.05)
    net = ihh.fit(frame, "x, y, z -> g; h", spec={"roots": "independent"})
    assert [name for name, column in net.columns.items() if column.has_blank_state] == list("gxyz")
    assert "too many combinations" in str(net)
    with pytest.raises(ihh.InputError, match='put blanks = "state"'):
        ihh.fit(frame, "x, y, z -> g", spec={"blanks": "fill"})


def test_an_answer_is_among_the_rows_that_record_its_target():
    net, frame = oracles.ward_network(), oracles.ward_frame(0, 3_000)
    answer = ihh.query(net, "wait")
    assert answer.loc["mean", "value"] == pytest.approx(frame["wait"].mean(), rel=0.02)
    assert f'"wait" is blank in {frame["wait"].isna().mean():.1%}' in answer.attrs["notes"][0]
    with pytest.raises(ihh.InputError, match='"wait" is blank in all rows with site = "C"'):
        ihh.query(net, "wait", {"site": "C"})
    by_site = ihh.query(net, "wait", by="site")
    assert by_site.index.unique("site").tolist() == ["A", "B"]
    assert "Left out: 1 group" in by_site.attrs["notes"][-1]
    assert ihh.predict(net, "wait", frame[:50])["mean"].isna().equals(frame["wait"][:50].isna())


def test_none_selects_the_blanks(run):
    net = oracles.ward_network()
    assert ihh.query(net, "site", {"wait": None})["probability"]["C"] > 0.99
    assert oracles.synthetic(net, 99, given={"wait": None})["wait"].isna().all()
    ihh.save(net, "m.json")
    assert "C        0.99" in run("query", "m.json", "site", "--given", "wait=").out
    with pytest.raises(ihh.InputError, match='no state for a blank "age"'):
        ihh.query(net, "site", {"age": None})


def test_em_through_a_regression_undoes_blanks_that_depend_on_another_column():
    whole = oracles.ward_frame(0, 4_000)[["age", "admitted"]]
    unlucky = np.random.default_rng(0).random(len(whole)) < np.where(
        whole["admitted"] == "Yes", 0.7, 0
    )
    frame = whole.assign(age=whole["age"].mask(unlucky))
    net = ihh.fit(frame, "age -> admitted", spec={"blanks": "fill"})
    assert (net.reading.converged, net.columns["age"].has_blank_state) == (True, False)
    mean, lower, upper = ihh.query(net, "age").loc["mean"]
    assert frame["age"].mean() < lower < whole["age"].mean() < upper < mean + 2
    share = ihh.query(net, "admitted")["probability"]["Yes"]
    assert share == pytest.approx((whole["admitted"] == "Yes").mean(), abs=0.003)


def test_a_regression_whose_columns_are_never_recorded_together_knows_nothing_of_their_link():
    frame = pd.DataFrame({"x": [0.5, 1.5, None, None] * 9, "y": [None, None, "a", "b"] * 9})
    share, lower, upper = ihh.query(ihh.fit(frame, "x -> y"), "y", {"x": 0.5}).loc["a"]
    assert lower < 0.3 < share < 0.7 < upper
