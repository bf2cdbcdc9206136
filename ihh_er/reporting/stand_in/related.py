"""How the rows of one plate relate to those of another, and what they say of a row above them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.base.errors import quoted
from ihh_er.export.contents import Contents, Plate
from ihh_er.export.gate import Gate
from ihh_er.reporting.comparing.sides import Pair, Sides, Variable

_MOST_LABELS = 40  # of one plate, the commonest of each column, that each become a yes/no variable
_SETS_THE_SCALE = 0.5  # of the variance of a number's ranks, as a test explains of its results'


def rows_above(plates: Sequence[Plate], contents: Contents) -> dict[str, dict[str, Array]]:
    """Returns, for each plate, the row that each of its rows has in each plate above it.

    A plate that a link refers to counts as one above. A row that names none of its rows has -1.
    """
    above = dict[str, dict[str, Array]]()
    for plate in plates:
        parent, above[plate.name] = contents[plate.name].parent, {}
        if plate.parent:
            further = {name: rows[parent] for name, rows in above[plate.parent].items()}
            above[plate.name] = {plate.parent: parent} | further
    ancestors = {name: dict(rows) for name, rows in above.items()}
    for plate in plates:
        links = {name: field.refers for name, field in plate.fields.items() if field.refers}
        for name, target in links.items():
            common = next(x for x in ancestors[plate.name] if x in ancestors[target])
            ours, theirs = ancestors[plate.name][common], ancestors[target][common]
            rows = theirs.searchsorted(ours) + contents[plate.name].values[name]
            is_named = rows < theirs.searchsorted(ours, "right")
            above[plate.name][target] = np.where(is_named, rows, -1).astype(int)
    return above


def summaries_of(plate: str, rows: Sides, owners: Pair, sizes: Sequence[int]) -> Iterator[Variable]:
    """Yields each owner's count of rows, whether it has each common label, and its means.

    A number whose scale goes by a label, as a result's does by its test, has a mean for each label.

    Args:
        owners, sizes: For each side, the owner of each row, and how many owners there are.
    """

    def means(name: str, values: Sequence[Array], blank: float = np.nan) -> Variable:
        real, synthetic = (_means(*x, blank) for x in zip(values, owners, sizes, strict=True))
        return Variable(f"{name} in {plate}", (real, synthetic), blank="")

    counts = (np.bincount(x[x >= 0], minlength=n) * 1.0 for x, n in zip(owners, sizes, strict=True))
    yield Variable(f"number of rows in {plate}", (next(counts), next(counts)))
    labelled, gate = [x for x in rows.variables if x.labels], rows.gate
    common = {x: _commonest(x, gate, max(_MOST_LABELS // len(labelled), 2)) for x in labelled}
    for column, codes in common.items():
        for code in codes:
            has_it = [np.where(x == code, 1, np.nan) for x in column.sides]
            yield means(f"{column.name} {quoted(column.labels[code])}", has_it, blank=0)
    for number in (x for x in rows.variables if not x.labels):
        if (key := _key_of(number, labelled)) is None:
            yield means(f"mean {number.name}", number.sides)
            continue
        for code in common[key]:
            sides = zip(key.sides, number.sides, strict=True)
            values = [np.where(labels == code, x, np.nan) for labels, x in sides]
            yield means(f"mean {number.name} of {quoted(key.labels[code])}", values)


def _commonest(column: Variable, gate: Gate, most: int) -> list[int]:
    """Returns the codes of the labels that most real people have, of those that pass the gate."""
    holders = gate.holders(np.nan_to_num(column.sides[0], nan=-1), len(column.labels))
    return [x for x in np.argsort(-holders, kind="stable")[:most] if gate.admits(holders[x])]


def _key_of(number: Variable, columns: Sequence[Variable]) -> Variable | None:
    """Returns the column of labels that sets a number's scale in the real rows, if one does."""
    ranks = pd.Series(number.sides[0]).rank()
    explained = {x: ranks.groupby(x.sides[0]).transform("mean").var() for x in columns}
    keys = (x for x in columns if explained[x] > _SETS_THE_SCALE * ranks.var())
    return max(keys, key=explained.__getitem__, default=None)


def _means(values: Array, owners: Array, size: int, blank: float) -> Array:
    """Returns the mean of each owner's recorded values, or `blank` if it has none."""
    is_used = ~np.isnan(values) & (owners >= 0)
    totals, counts = (np.bincount(owners[is_used], x, size) for x in (values[is_used], None))
    return np.where(counts > 0, (totals / counts.clip(1)).round(9), blank)
