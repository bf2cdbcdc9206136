"""Links that take two columns, such as a patient and the number or date of their visit."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from msgspec import Struct

from ihh_er.base.arrays import Array
from ihh_er.base.text import name_key
from ihh_er.export.files import Cells, File, titles
from ihh_er.export.layout.groups import STRAY, follow
from ihh_er.export.layout.keys import Coded, Key


class TwoColumnLink(Struct, frozen=True):
    """A file whose rows each name one of another file's, by a key and an occasion.

    Attributes:
        keys, occasions: The column's position in the child, and in the parent.
    """

    child: str
    parent: str
    keys: tuple[int, int]
    occasions: tuple[int, int]

    def codes(self, files: Mapping[str, File]) -> list[Array]:
        """For the child's rows and for the parent's, a code for the two cells together, or -1."""
        both = files[self.child], files[self.parent]
        first, second = (_shared_codes(both, columns) for columns in (self.keys, self.occasions))
        together = np.where((first < 0) | (second < 0), np.nan, first * (second.max() + 1) + second)
        return np.split(pd.factorize(together)[0], [both[0].size])

    def rows(self, files: Mapping[str, File]) -> Array:
        """For each of the child's rows, the parent's row, or -1."""
        child, parent = self.codes(files)
        row_of_code = np.full(len(child) + len(parent) + 1, -1)
        row_of_code[parent] = np.arange(len(parent))
        return follow(child, row_of_code[:-1])


def _shared_codes(files: Sequence[File], positions: Sequence[int]) -> Array:
    """The rows of one file and then the other, coded so that equal cells have one code."""
    columns = [Coded(file, position) for file, position in zip(files, positions, strict=True)]
    return np.concatenate(list(Key(columns, None, "").codes.values())).astype(np.int64)


def two_column_links(files: Sequence[File], keys: Sequence[Key]) -> list[TwoColumnLink]:
    """For each file that has one, its link to the file that lists the most of its occasions."""
    by_name, links = {file.name: file for file in files}, dict[str, TwoColumnLink]()
    for link in sorted(_candidates(keys), key=lambda link: -by_name[link.parent].size):
        is_free = link.child not in links and link.parent not in links
        if is_free and all(other.parent != link.child for other in links.values()):
            child, parent = link.codes(by_name)
            is_unique = len(np.unique(parent[parent >= 0])) == len(parent)
            if is_unique and np.isin(child, parent).mean() >= 1 - STRAY:
                links[link.child] = link
    return list(links.values())


def _candidates(keys: Sequence[Key]) -> Iterator[TwoColumnLink]:
    """Two files in which a key repeats, with one heading for an occasion and no finer key."""
    for key in keys:
        columns = [column for column in key.by_file.values() if not column.is_unique]
        for child, parent in itertools.permutations(columns, 2):
            names = {child.file.name, parent.file.name}
            if any(other.size > key.size and names <= other.by_file.keys() for other in keys):
                continue
            theirs = _occasions(parent.file)
            for heading, position in _occasions(child.file).items():
                if heading in theirs:
                    places = child.place.column, parent.place.column
                    occasions = position, theirs[heading]
                    yield TwoColumnLink(child.file.name, parent.file.name, places, occasions)


def _occasions(file: File) -> dict[str, int]:
    def is_one(cells: Cells) -> bool:
        field = cells.field
        return bool(field and (field.kind == "time" or titles.names_an_occasion(cells.heading)))

    return {name_key(cells.heading): i for i, cells in enumerate(file.columns) if is_one(cells)}
