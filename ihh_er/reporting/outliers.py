"""The least likely rows, and which cell of each is the oddest."""

from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows, distinct, is_blank, length, take
from ihh_er.inference.questions.predict import score_rows
from ihh_er.network.network import Network
from ihh_er.tables.dataset import Dataset

_YARDSTICK = 200  # rows that show how surprising each column usually is; set by hand
_IMPOSSIBLE = -1e30  # in place of -inf, so that scores can be subtracted


class Outlier(NamedTuple):
    number: object  # the row's line in the file
    repeats: int  # the later rows with the same values
    log_prob: float
    cells: dict[str, str]
    oddest: str | None


def least_likely(net: Network, dataset: Dataset, scores: Array, most: int) -> list[Outlier]:
    """The lowest-scoring distinct rows."""
    rows, distinct_row = dataset.values, distinct(dataset.values)[1]
    first_seen = np.unique(distinct_row, return_index=True)[1]
    copies = np.bincount(distinct_row, dataset.weights if dataset.spec.count else None)
    worst = np.lexsort((first_seen, scores[first_seen]))[:most]
    picked = first_seen[worst].tolist()

    numbers = dataset.tables[0].row_numbers(dataset.positions[picked].tolist())
    details = zip(picked, numbers, copies[worst], _oddest(net, rows, scores, picked), strict=True)
    return [
        Outlier(number, int(n) - 1, scores[row], _in_words(net, rows, row), oddest)
        for row, number, n, oddest in details
    ]


def _in_words(net: Network, rows: Rows, row: int) -> dict[str, str]:
    def cell(name: str) -> str:
        value, labels = rows[name][row], net.columns[name].labels
        return "" if is_blank(value) else str(labels[value]) if labels else f"{value:.12g}"

    return {name: cell(name) for name in net.columns}


def _oddest(net: Network, rows: Rows, scores: Array, picked: list[int]) -> list[str | None]:
    """The cell that is least expected given the rest of its row, for its column."""
    which = np.append(picked, np.linspace(0, length(rows) - 1, _YARDSTICK).astype(int))
    probed, excess = take(rows, which), []
    for name, column in net.columns.items():
        others = {other: values for other, values in probed.items() if other != name}
        without = score_rows(net, others) if others else np.zeros(len(which))
        surprise = np.maximum(without, _IMPOSSIBLE) - np.maximum(scores[which], _IMPOSSIBLE)
        known = ~is_blank(column.to_states(probed[name]))
        usual = np.median(surprise[known]) if known.any() else 0
        excess.append(np.where(known, surprise - usual, 0)[: len(picked)])
    return [
        list(net.columns)[row.argmax()] if row.max() > 0 else None for row in np.transpose(excess)
    ]
