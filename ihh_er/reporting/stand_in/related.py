"""What the rows of one plate say of the row that they belong to, or that they name."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.base.errors import quoted
from ihh_er.reporting.comparing.sides import Sides, Variable

_MOST_LABELS = 40  # of one plate, the commonest of each column, that each become a yes/no variable
_SETS_THE_SCALE = 0.5  # of the variance of a number's ranks, as a test explains of its results'


def summaries_of(plate: str, rows: Sides, owners: Array, size: int) -> Iterator[Variable]:
    """Yields each owner's count of rows, whether it has each common label, and its means.

    A number whose scale goes by a label, as a result's does by its test, has a mean for each label.

    Args:
        owners, size: The owner of each row or -1, and how many owners there are.
    """

    def means(name: str, values: Array, blank: float = np.nan) -> Variable:
        """The mean of each owner's recorded values, or `blank` if it has none."""
        is_used = ~np.isnan(values) & (owners >= 0)
        totals, counts = (np.bincount(owners[is_used], x, size) for x in (values[is_used], None))
        values = np.where(counts > 0, (totals / counts.clip(1)).round(9), blank)
        return Variable(f"{name} in {plate}", values, blank="")

    yield Variable(f"number of rows in {plate}", 1.0 * np.bincount(owners[owners >= 0], None, size))
    labelled = [x for x in rows.variables if x.labels]
    common = {x: _commonest(x, rows, max(_MOST_LABELS // len(labelled), 2)) for x in labelled}
    for column, codes in common.items():
        for code in codes:
            has_it = np.where(column.values == code, 1, np.nan)
            yield means(f"{column.name} {quoted(column.labels[code])}", has_it, blank=0)
    for number in (x for x in rows.variables if not x.labels):
        if (key := _key_of(number, labelled, rows)) is None:
            yield means(f"mean {number.name}", number.values)
            continue
        for code in common[key]:
            values = np.where(key.values == code, number.values, np.nan)
            yield means(f"mean {number.name} of {quoted(key.labels[code])}", values)


def _commonest(column: Variable, rows: Sides, most: int) -> list[int]:
    """Returns the codes of the labels that most real people have, of those that pass the gate."""
    gate = rows.gate
    holders = gate.holders(np.nan_to_num(rows.real(column.values), nan=-1), len(column.labels))
    return [x for x in np.argsort(-holders, kind="stable")[:most] if gate.admits(holders[x])]


def _key_of(number: Variable, columns: Sequence[Variable], rows: Sides) -> Variable | None:
    """Returns the column of labels that sets a number's scale in the real rows, if one does."""
    ranks = pd.Series(rows.real(number.values)).rank().to_numpy()

    def variance_of_means(labels: Array) -> float:
        is_used = ~np.isnan(ranks + labels)
        codes = labels[is_used].astype(int)
        means = np.bincount(codes, ranks[is_used]) / np.bincount(codes).clip(1)
        return means[codes].var() if len(codes) else 0.0

    explained = {x: variance_of_means(rows.real(x.values)) for x in columns}
    whole = variance_of_means(np.arange(len(ranks), dtype=float))
    keys = (x for x in columns if explained[x] > _SETS_THE_SCALE * whole)
    return max(keys, key=explained.__getitem__, default=None)
