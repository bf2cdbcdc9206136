"""Finding the rows that share a person, in a file that has no key for people."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from ihh_er.base.arrays import Array
from ihh_er.export.files import File, titles
from ihh_er.export.layout.groups import STRAY, UNLIKELY
from ihh_er.export.layout.nesting import Tree
from ihh_er.tables.kinds import headings
from ihh_er.tables.kinds.profile import FEW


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
    others = [i for i in sizes if i != birth and titles.helps_to_identify(file.columns[i].heading)]
    if birth is None or not others:
        return ()
    is_known = ~np.isnan(file.columns[birth].values)
    dates, details, people = (
        pd.factorize(_groups(file, columns)[is_known])[0]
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


def _groups(file: File, columns: Sequence[int]) -> Array:
    """A number that the rows share which are equal in these columns, or blank alike."""
    frame = pd.DataFrame({i: file.columns[i].values for i in columns})
    return frame.groupby(list(columns), dropna=False, sort=False).ngroup().to_numpy()


def with_people(tree: Tree, name: str, file: File, columns: Sequence[int]) -> Tree:
    """The tree with a plate of people above a top file, by its `identifying_columns`.

    A row with no birth date is a person of its own.
    """
    is_blank = np.isnan(file.columns[columns[0]].values)
    people = pd.factorize(np.where(is_blank, -1 - np.arange(file.size), _groups(file, columns)))[0]
    everyone = np.arange(people.max() + 1)
    return Tree(
        {name: None} | tree.parents | {file.name: name},
        {name: everyone} | tree.rows,
        {name: everyone} | tree.parent_rows | {file.name: people},
    )
