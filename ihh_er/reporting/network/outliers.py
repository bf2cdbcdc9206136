"""The least likely rows, and which cell of each is the oddest."""

from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows, distinct, is_blank, take
from ihh_er.inference.questions.predict import score_rows
from ihh_er.network.network import Network
from ihh_er.tables.dataset import Dataset

_TRIED = 9  # other values for each cell: the column's deciles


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
    """The cell in which another value would make its row most likely, if any would gain."""
    shape = len(picked), len(net.columns), _TRIED
    changed = take(rows, np.broadcast_to(np.reshape(picked, (-1, 1, 1)), shape))
    for i, (name, column) in enumerate(net.columns.items()):
        is_known = ~is_blank(column.to_states(rows[name]))
        if is_known.any():
            recorded = np.sort(rows[name][is_known])
            deciles = recorded[np.arange(1, _TRIED + 1) * len(recorded) // (_TRIED + 1)]
            changed[name][is_known[picked], i] = deciles
    tried = score_rows(net, {name: values.ravel() for name, values in changed.items()})
    best = tried.reshape(shape).max(2)
    gains = best > scores[picked, None]
    names = list(net.columns)
    return [names[i] if gains[row, i] else None for row, i in enumerate(best.argmax(1))]
