"""The least likely rows, and which cell of each is the oddest."""

from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows, distinct, is_blank, length, take
from ihh_er.inference.questions.predict import score_rows
from ihh_er.network.network import Network
from ihh_er.tables.dataset import Dataset

_YARDSTICK = 200  # rows that show how surprising each column usually is


class Outlier(NamedTuple):
    number: object  # the row's line in the file
    repeats: int  # the later rows with the same values
    log_prob: float
    cells: dict[str, str]
    oddest: str | None


def least_likely(net: Network, dataset: Dataset, scores: Array, most: int) -> list[Outlier]:
    """The lowest-scoring distinct rows."""
    rows, kind = dataset.values, distinct(dataset.values)[1]
    first = np.unique(kind, return_index=True)[1]
    copies = np.bincount(kind, dataset.weights if dataset.spec.count else None)
    worst = np.lexsort((first, scores[first]))[:most]
    picked = first[worst].tolist()

    def cell(name: str, row: int) -> str:
        value, labels = rows[name][row], net.columns[name].labels
        return "" if is_blank(value) else str(labels[value]) if labels else f"{value:.12g}"

    details = zip(
        picked,
        dataset.tables[0].row_numbers(dataset.positions[picked].tolist()),
        copies[worst],
        _oddest(net, rows, scores, picked),
        strict=True,
    )
    return [
        Outlier(
            number, int(n) - 1, scores[row], {name: cell(name, row) for name in net.columns}, odd
        )
        for row, number, n, odd in details
    ]


def _oddest(net: Network, rows: Rows, scores: Array, picked: list[int]) -> list[str | None]:
    """The cell that is least expected given the rest of its row, for its column."""
    which = np.append(picked, np.linspace(0, length(rows) - 1, _YARDSTICK).astype(int))
    some, excess = take(rows, which), []
    for name, column in net.columns.items():
        others = {other: values for other, values in some.items() if other != name}
        without = score_rows(net, others) if others else np.zeros(len(which))
        surprise = np.maximum(without, -1e30) - np.maximum(scores[which], -1e30)
        known = ~is_blank(column.to_states(some[name]))
        usual = np.median(surprise[known]) if known.any() else 0
        excess.append(np.where(known, surprise - usual, 0)[: len(picked)])
    return [
        list(net.columns)[row.argmax()] if row.max() > 0 else None for row in np.transpose(excess)
    ]
