import numpy as np
import pandas as pd
import pyarrow.csv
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
    with pytest.raises(ihh.InputError, match="`count`, which `release` does not take"):
        ihh.release(er_frame.assign(n=2), 1.0, COUNT)


def export_of_patients(rows=300):
    rng = np.random.default_rng(0)
    arrived = pd.Timestamp("2045-01-01") + pd.to_timedelta(rng.integers(10**5, size=rows), "min")
    return pd.DataFrame(
        {
            "Patient ID": [f"P{i:04}" for i in rng.integers(rows // 3, size=rows)],
            "Ward": rng.choice(["East", "West"], rows),
            "Pulse": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(50, 120, rows)),
            "Arrived": arrived,
            "Left": arrived + pd.to_timedelta(rng.integers(10, 300, rows), "min"),
            "Visits": rng.integers(1, 4, rows),
        }
    )


@pytest.mark.parametrize(
    ("columns", "spec"),
    [
        (["Ward"], {}),
        (["Ward", "Patient ID"], {}),
        (["Ward", "Patient ID"], {"unit": "Patient ID"}),
        (["Ward", "Visits"], {"count": "Visits"}),
        (["Ward", "Pulse"], {"blanks": "fill"}),
        (["Ward", "Arrived", "Left"], {}),
        (["Patient ID", "Ward", "Pulse", "Arrived", "Left", "Visits"], {"count": "Visits"}),
    ],
    ids=["plain", "a repeating ID", "a unit", "counts", "blanks", "dates", "all of them"],
)
def test_learn_reads_a_csv_twice_at_most(columns, spec, write, monkeypatch, looks):
    frame, passes, open_csv = export_of_patients()[columns], [], pyarrow.csv.open_csv
    monkeypatch.setattr(pyarrow.csv, "open_csv", lambda *x: passes.append(1) or open_csv(*x))
    net = ihh.learn(write(frame.to_csv(index=False)), spec=spec)
    assert 1 <= len(passes) - len(looks) <= 2
    assert looks in ([], [20_000])
    assert net.rows == (frame["Visits"].sum() if "count" in spec else len(frame))
    assert (net.spec.unit == "Patient ID") == ("Patient ID" in columns)
