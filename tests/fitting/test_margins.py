"""A learned network's columns have the file's shares and means."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ihh_er as ihh
from benchmarks.worker import read_table
from ihh_er.fitting import learn
from tests import oracles


def largest_gap(net, frame):
    """In the file's standard errors, among the means and the shares of labels and blanks."""
    rows, gaps = oracles.synthetic(net, max(40 * len(frame), 200_000)), []
    for name, column in net.columns.items():
        both = frame[name], rows[name]
        statistics = [[x.isna() for x in both], *([x == y for x in both] for y in column.labels)]
        if pd.api.types.is_numeric_dtype(frame[name]):
            statistics.append([x.astype(float) for x in both])
        gaps += [abs(a.mean() - b.mean()) / a.sem() for a, b in statistics if a.sem() > 0]
    return max(gaps)


def test_a_sum_of_parents_that_are_wrongly_taken_as_independent_keeps_its_margin(monkeypatch):
    rng, n = np.random.default_rng(0), 3_000
    frailty = rng.normal(size=(n, 1))
    frame = pd.DataFrame((frailty + rng.normal(size=(n, 2))).round(1), columns=["a", "b"])
    frame["died"] = np.where(frame.sum(axis=1) + rng.logistic(size=n) > 3, "Yes", "No")
    rules = {"tiers": [["a", "b"], "died"], "forbid": "a -> b; b -> a"}
    assert largest_gap(ihh.learn(frame, **rules), frame) < 0.6
    updated = ihh.update(ihh.learn(frame[:1_500], **rules), frame[1_500:])
    assert largest_gap(updated, frame) < 0.6

    monkeypatch.setattr(learn, "with_margins", lambda net, source: net)
    assert largest_gap(ihh.learn(frame, **rules), frame) > 3


@pytest.mark.parametrize("seed", range(2))
def test_a_column_that_its_parents_nearly_fix_is_not_heaped_to_match_its_mean(seed):
    rng, n = np.random.default_rng(seed), 2_500
    cells = rng.normal(4.2, 0.5, n)
    volume = rng.lognormal(4.75 - 0.06 * cells, 0.1)
    frame = pd.DataFrame(
        {"cells": cells.round(2), "volume": volume.round(1), "hct": (cells * volume / 10).round(1)}
    )
    rows = oracles.synthetic(ihh.learn(frame, tiers=list(frame), forbid="cells -> volume"))
    real, drawn = (x["hct"].value_counts(normalize=True).max() for x in (frame, rows))
    assert drawn < 1.25 * real
    assert rows.eval("abs(hct - cells * volume / 10)").quantile(0.8) < 0.3


@pytest.fixture
def tables():
    if not (folder := os.environ.get("IHH_ER_TABLES")):
        pytest.skip("IHH_ER_TABLES does not name a folder of real tables")
    return Path(folder)


@pytest.mark.study
@pytest.mark.parametrize(
    "name", ["ktas", "stroke", "nhamcs", "thiomon", "covid", "diabetes", "support2"]
)
def test_real_tables_keep_their_shares_and_means(tables, name):
    frame = read_table(tables / f"{name}.train.csv")
    net = ihh.learn(frame)
    assert largest_gap(net, frame) < 1
    if name == "support2":
        answer = ihh.query(net, "hospdead").loc["c1"]
        assert answer["lower"] < 0.259 < answer["upper"]
