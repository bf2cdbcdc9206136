import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import ihh_er as ihh


def read(values, **rules):
    data = values if not isinstance(values, list | pd.Series) else pd.DataFrame({"x": values})
    return ihh.encode(ihh.fit(data, "y", spec={"columns": {"y": rules}}), data)["y"].tolist()


def test_one_rows_time_zone_does_not_move_the_others():
    zones = [datetime.timezone(datetime.timedelta(hours=hours)) for hours in (-5, -4, -4)]
    stamps = [datetime.datetime(2025, 7, 7, 0, 30, tzinfo=zone) for zone in zones]
    assert read(pd.Series(stamps, dtype=object), weekday_of="x") == [0, 0, 0]


@pytest.mark.parametrize("stated", [{}, {"decimal": ","}])
def test_text_in_a_column_does_not_change_how_its_numbers_are_read(stated, tmp_path):
    rules = {"from": "x", "kind": "normal"} | stated
    pd.DataFrame({"x": [1.234, 36.5, "3,5"]}).to_excel(tmp_path / "v.xlsx")
    assert (
        read([1.234, 36.5, "3,5"], **rules)
        == read(tmp_path / "v.xlsx", **rules)
        == [1.234, 36.5, 3.5]
    )


@pytest.mark.parametrize("kind", ["timedelta64[s]", "timedelta64[ns]", object])
def test_durations_are_minutes(kind):
    waits = pd.Series(pd.to_timedelta([90, 2_700], "s")).astype(kind)
    assert read(waits, **{"from": "x", "kind": "normal"}) == [1.5, 45]


def test_a_float32_is_the_decimal_that_it_shows():
    values = pd.Series([37.8, 999.9, 36], dtype=np.float32)
    assert read(values, **{"from": "x", "bins": [30, 37.8, 45], "missing": [999.9]}) == [1, -1, 0]


def test_other_parquet_types_pass_through_as_text(run):
    odd = {"id": [uuid.UUID(int=1).bytes, b"\xff" * 16], "list": [[1], None], "x": ["a", "b"]}
    parquet.write_table(pa.table(odd), "v.parquet")
    run("fit", "v.parquet", "--graph", "x", "-o", "m.json")
    run("score", "m.json", "v.parquet", "-o", "s.csv")
    assert pd.read_csv("s.csv")["list"][0] == "[1]"
    assert ihh.inspect("v.parquet").loc["list", "blanks"] == 1


def test_booleans_are_also_zeros_and_ones():
    net = ihh.update(ihh.fit(pd.DataFrame({"x": [True, False]}), "x"), pd.DataFrame({"x": [1, 1]}))
    assert net.counts("x").to_numpy().tolist() == [[1, 3]]


@pytest.mark.parametrize("kind", [pa.decimal32(9, 6), pa.decimal64(18, 6), pa.decimal128(18, 6)])
def test_a_parquet_decimal_on_an_edge_is_in_the_upper_bin(tmp_path, kind):
    edges = [round(35 + i / 10, 1) for i in range(60)]
    cells = pa.array([decimal.Decimal(str(edge)) for edge in edges], kind)
    parquet.write_table(pa.table({"x": cells}), tmp_path / "v.parquet")
    for data in (tmp_path / "v.parquet", cells.to_pylist()):
        assert read(data, **{"from": "x", "bins": [*edges, 45]}) == list(range(60))
        assert read(data, **{"from": "x", "kind": "normal", "decimal": ","}) == edges
        assert read(data, **{"from": "x"}) == edges


@pytest.mark.parametrize("values", [[0, 0, 1], [np.nan, 2.0, 1.0], [False, True, False], [*"aab"]])
def test_a_sparse_column_reads_as_a_dense_one(values):
    sparse = pd.Series(pd.arrays.SparseArray(values))
    assert read(sparse, **{"from": "x"}) == read(values, **{"from": "x"})


def test_a_table_with_no_rows_may_have_a_categorical_column():
    visits = pd.DataFrame({"ward": ["a", "b"] * 20})
    empty = pd.DataFrame({"drug": pd.Categorical([], ["insulin"])})
    model = ihh.learn_export({"visits": visits, "drugs": empty})
    assert "drugs: no rows" in model.layout.tree()
