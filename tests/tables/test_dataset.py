import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh

COUNT = {"count": "n"}


def test_a_table_of_counts_gives_the_network_of_its_rows(write):
    net = ihh.fit(write("triage,n\nhigh,100\nnone,0\nlow,900\n"), "triage", spec=COUNT)
    assert (
        net.families
        == ihh.fit(pd.DataFrame({"triage": ["high"] * 100 + ["low"] * 900}), "triage").families
    )
    assert net.table("triage").iloc[0].tolist() == pytest.approx([0.1, 0.9], abs=1e-3)
    assert ihh.update(net, write("triage,n\nlow,500\n", "more.csv")).reading.rows == 1_500


def test_labels_that_stand_once_in_a_table_of_counts_are_no_identifiers(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "ward": [f"ward {i}" for i in range(80)],
            "age": rng.permutation(80),
            "n": rng.integers(5, 50, 80),
        }
    )
    rows = table.loc[table.index.repeat(table["n"])].drop(columns="n")
    net = ihh.learn(table, spec=COUNT)
    assert net.families == ihh.learn(rows).families
    ihh.report(net, table, tmp_path / "r.html")
    assert f"{len(rows):,} rows" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("count", "message"),
    [
        ("-1", 'line 3, column "n": a count is'),
        ("2.5", "not 2.5"),
        ("", "not a blank"),
        ("<5", "not a number"),
        ("1e12", "the limit"),
    ],
)
def test_a_bad_count_is_named(write, count, message):
    with pytest.raises(ihh.InputError, match=message):
        ihh.fit(write(f"triage,n\nhigh,100\nlow,{count}\n"), "triage", spec=COUNT)


def test_a_release_takes_no_counts(er_frame):
    with pytest.raises(ihh.InputError, match="takes no `count`"):
        ihh.release(er_frame.assign(n=2), 1.0, COUNT)
