"""A bare count by DuckDB, which shows how quickly a CSV can be read at all."""

import duckdb
import numpy as np
import pandas as pd

from benchmarks.worker import Job


def fit_csv(name):
    def conditions(counts):
        frame = pd.DataFrame(counts).pivot_table(4, 0, 1, "sum")
        return np.sort(frame.div(frame.sum(axis=1), axis=0), axis=None)

    sql = "SELECT #2, #3, #4, #5, count(*) FROM read_csv(?) GROUP BY ALL"
    return Job(lambda: duckdb.execute(sql, [f"{name}.csv"]).fetchall(), conditions, repeats=3)
