"""Columns of one list of codes, such as DX1 to DX20, whose rare codes are hidden together."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.export.files.storage import Storage
from ihh_er.export.gate import Gate
from ihh_er.export.layout.groups import follow
from ihh_er.export.layout.labels import Pooled, pooled_by_prefix

Coded = tuple[list[str], Array]  # a column's labels, and each row's position among them or -1

_LEAST_SHARED = 1 / 3  # of the codes of the smaller of two columns; set by hand


def lists_among(columns: Mapping[int, Coded]) -> list[list[int]]:
    """Groups the columns that are joined by having many of the same codes."""
    used = {
        x: {labels[i] for i in np.unique(codes[codes >= 0])}
        for x, (labels, codes) in columns.items()
    }
    lists = list[list[int]]()
    for column, own in used.items():
        alike = [
            others
            for others in lists
            if any(len(own & used[x]) > _LEAST_SHARED * min(len(own), len(used[x])) for x in others)
        ]
        lists = [*(x for x in lists if x not in alike), [*(x for xs in alike for x in xs), column]]
    return lists


def pooled_together(
    columns: Mapping[int, Coded], gate: Gate, storage: Storage
) -> dict[int, Pooled]:
    """Returns each column's labels, where a person holds a code in whichever column it is."""
    every = pd.Index(list(dict.fromkeys(x for labels, _ in columns.values() for x in labels)))
    places = {column: every.get_indexer(labels) for column, (labels, _) in columns.items()}
    codes = np.concatenate([follow(codes, places[x]) for x, (_, codes) in columns.items()])
    rows = np.tile(np.arange(len(gate.people)), len(columns))
    pool = pooled_by_prefix(list(every), codes, gate.take(rows), storage)
    return {
        column: pool._replace(codes=pool.codes[x], shown=np.flatnonzero(np.isin(x, pool.shown)))
        for column, x in places.items()
    }
