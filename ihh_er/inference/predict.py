"""Answers for every row of a table, whichever of its cells are blank."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows, distinct, first, length
from ihh_er.base.errors import InputError
from ihh_er.inference.batches import batches
from ihh_er.inference.slicing import Estimate
from ihh_er.network.network import Network, check_network, label_index
from ihh_er.tables.chunks import Chunk
from ihh_er.tables.encode import blank_column, decode, stream
from ihh_er.tables.sources import Data


def score_rows(net: Network, rows: Rows) -> Array:
    """Each row's log-probability in float64, with blank and absent columns summed out."""
    scores = np.empty(length(rows))
    for which, part, problem in batches(net, rows):
        scores[which] = problem.solve(part, Estimate(net)).log_evidence()
    return scores


def score_table(net: Network, data: Data) -> Array:
    return np.concatenate([np.empty(0), *(score_rows(net, c.rows) for c in stream(net, data))])


def predict_rows(net: Network, target: str, rows: Rows) -> Array:
    """Shape (rows, labels), or (rows, 2) for a mean and an sd. NaN for an impossible row."""
    unique, position = distinct(rows)
    answers = np.empty((length(unique), net.nodes[target].size or 2))
    for which, part, problem in batches(net, unique, frozenset([target])):
        answers[which] = problem.distribution(problem.solve(part, Estimate(net)), (target,)).T
    return answers.take(position, axis=0)


def predict_chunks(
    net: Network, target: str, data: Data, with_cells: bool = False
) -> Iterator[tuple[Chunk, Array]]:
    for chunk in stream(net, data, skip=[target], with_cells=with_cells):
        rows = chunk.rows | {target: blank_column(net.columns[target], chunk.size)}
        answers = predict_rows(net, target, rows)
        if (row := first(np.isnan(answers[:, 0]))) is not None:
            raise InputError(
                f"{chunk.place(row)}: the model gives these values probability 0, so nothing "
                "follows from them. Correct the row, or fit with a prior above 0."
            )
        yield chunk, answers


def predict(net: Network, target: str, data: Data | Mapping[str, Any]) -> pd.DataFrame:
    """The exact distribution of `target` given each row's other cells.

    Blank cells and absent columns are summed out, and the target's own column is ignored.

    Returns:
        A row per row of `data`, with a frame's own index. There is a column per label or, for a
        continuous target, `mean` and `sd`.
    """
    check_network(net)
    target = net.graph.find(target)
    data = decode(net, data) if isinstance(data, Mapping) else data
    headings = label_index(net.columns[target].labels or ("mean", "sd"), target)
    parts = [answers for _, answers in predict_chunks(net, target, data)]
    index = data.index if isinstance(data, pd.DataFrame) else None
    return pd.DataFrame(np.concatenate([np.empty((0, len(headings))), *parts]), index, headings)
