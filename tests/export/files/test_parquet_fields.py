"""A Parquet file's stand-in has its schema, whatever the types of its columns."""

import decimal
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

N = 120


def test_intervals_and_periods_open_in_pandas_with_their_dtypes(run):
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(700, size=N), "D")
    weeks = pd.interval_range(pd.Timestamp("2020-01-06"), periods=3, freq="7D", closed="left")
    real = pd.DataFrame(
        {
            "band": pd.IntervalIndex.from_breaks([0, 40, 65, 120])[rng.integers(3, size=N)],
            "dose": pd.IntervalIndex.from_breaks([0, 0.5, 2.5])[rng.integers(2, size=N)],
            "week": weeks[rng.integers(3, size=N)],
            "month": days.to_period("M"),
            "day": days.to_period("D"),
        }
    )
    real.loc[:19, ["dose", "month"]] = None
    real.to_parquet("real.parquet")
    run("synthesize", "real.parquet", "-o", "out.parquet")
    drawn = pd.read_parquet("out.parquet")
    assert drawn.dtypes.equals(real.dtypes)
    for name in ("band", "dose", "week"):
        assert set(drawn[name].dropna()) == set(real[name].dropna())
    assert drawn["day"].between(real["day"].min(), real["day"].max()).all()
    assert 5 < drawn["month"].isna().sum() < 40


def test_lists_structs_and_not_null_come_back(run):
    rng = np.random.default_rng(0)

    def column(kind, *values, rare):
        return pa.array([*(values[i] for i in rng.integers(len(values), size=N - 1)), rare], kind)

    pair = pa.struct([("code", pa.string()), ("cost", pa.decimal128(5, 2))])
    columns = {
        "patient_id": pa.array([uuid.UUID(bytes=rng.bytes(16)).bytes for _ in range(N)], pa.uuid()),
        "age": pa.array(rng.integers(18, 90, N), pa.int16()),
        "weight": np.where(np.arange(N) % 5, rng.normal(70, 9, N).round(1), np.nan),
        "drugs": column(pa.list_(pa.string()), ["a", "b's"], [], None, rare=["Kuru"]),
        "doses": column(pa.large_list(pa.int32()), [1, 2], [3], rare=[77]),
        "place": column(pa.list_(pa.int8(), 2), [1, 2], [3, 4], rare=[7, 7]),
        "tags": column(pa.map_(pa.string(), pa.int8()), [("x", 1)], [], rare=[("Kuru", 1)]),
        "bill": column(pair, ("A", decimal.Decimal("1.50")), ("B", None), rare=("Kuru", None)),
    }
    required = ("patient_id", "age", "weight", "doses")
    fields = pa.table(columns).schema
    schema = pa.schema(x.with_nullable(x.name not in required) for x in fields)
    parquet.write_table(pa.table(columns, schema), "real.parquet")
    run("synthesize", "real.parquet", "-o", "first.parquet", "--model", "model.json")
    run("sample", "model.json", "-o", "out.parquet")
    real, drawn = map(parquet.read_table, ("real.parquet", "out.parquet"))
    assert drawn.schema.equals(real.schema)
    for name in ("drugs", "doses", "place", "tags", "bill"):
        *common, rare = real[name].to_pylist()
        assert all(value in drawn[name].to_pylist() for value in common)
        assert rare not in drawn[name].to_pylist()
    assert len({*drawn["patient_id"].to_pylist()} - {*real["patient_id"].to_pylist()}) == N


@pytest.mark.parametrize("kind", ["int64", "uint64", "int32", "int16"])
def test_keys_that_fill_their_type_stay_distinct_and_as_long(kind, run):
    rng, limits = np.random.default_rng(0), np.iinfo(kind)
    keys = pd.unique(rng.integers(limits.min, limits.max, N, kind))
    real = pd.DataFrame({"patient_id": keys, "age": rng.integers(18, 90, len(keys))})
    real.to_parquet("real.parquet")
    run("synthesize", "real.parquet", "-o", "out.parquet")
    drawn = pd.read_parquet("out.parquet")
    assert drawn.dtypes.equals(real.dtypes)
    assert drawn["patient_id"].nunique() == len(real)
    assert drawn["patient_id"].astype(float).abs().max() > limits.max / 10
