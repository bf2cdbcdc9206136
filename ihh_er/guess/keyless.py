"""Finding the rows that share a person, in a file that has no key for people."""

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ihh_er.base.arrays import Array
from ihh_er.export.files import File
from ihh_er.export.layout.groups import STRAY, UNLIKELY, groups_of
from ihh_er.guess import headings
from ihh_er.schema.column import FEW


def identifying_columns(file: File) -> tuple[int, ...]:
    """The positions of the columns by which some rows plainly share a person, if any do.

    The first is a date of birth, and the others are sexes, names and addresses. Rows with one
    birth date must agree in those far more than strangers would, and strangers must seldom agree.
    """
    sizes = {i: len(pd.unique(x.values)) for i, x in enumerate(file.columns) if x.role != "empty"}
    births = [
        i
        for i, cells in enumerate(file.columns)
        if headings.names_a_birth(cells.heading) and sizes.get(i, 0) > FEW
        if cells.field is None or cells.field.kind == "time"
    ]
    birth = max(births, key=sizes.__getitem__, default=None)
    others = [
        i for i in sizes if i != birth and headings.helps_to_identify(file.columns[i].heading)
    ]
    if birth is None or not others:
        return ()
    is_known = ~np.isnan(file.columns[birth].values)
    dates, details, people = (
        pd.factorize(groups_of(file.columns[i].values for i in columns)[is_known])[0]
        for columns in ([birth], others, [birth, *others])
    )
    shares = np.bincount(details) / len(details)
    chance = float(shares @ shares)  # that two strangers agree in the details
    first_rows = np.unique(people, return_index=True)[1]
    confused = _pairs(dates[first_rows]) * chance  # times 1 - chance, pairs of strangers who agree
    if confused >= STRAY * len(first_rows) * (1 - chance):
        return ()
    of_all = bdtrc(_pairs(people) - 1, _pairs(dates), chance)
    rows, born = np.bincount(people), np.bincount(dates)[dates[first_rows]]
    of_each = bdtrc(rows - 2, born - 1, shares[details[first_rows]])
    is_plain = _pairs(people) and min(of_all, of_each.min() * len(rows)) < UNLIKELY
    return (birth, *others) if is_plain else ()


def _pairs(groups: Array) -> int:
    """The number of pairs of rows that are in one group."""
    sizes = np.bincount(groups)
    return int(sizes @ (sizes - 1)) // 2
