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

    def rows(self, files: Mapping[str, File]) -> Array:
        """For each of the child's rows, the parent's row, or -1."""
        both = files[self.child], files[self.parent]
        first, second = (_shared_codes(both, columns) for columns in (self.keys, self.occasions))
        together = np.where((first < 0) | (second < 0), np.nan, first * (second.max() + 1) + second)
        child, parent = np.split(pd.factorize(together)[0], [both[0].size])
        row_of_code = np.full(len(together) + 1, -1)
        row_of_code[parent] = np.arange(len(parent))
        return follow(child, row_of_code[:-1])


def _shared_codes(files: Sequence[File], positions: Sequence[int]) -> Array:
    """The rows of one file and then the other, coded so that equal cells have one code."""
    places = list(zip(files, positions, strict=True))
    if not any(len(file.columns[position].texts) for file, position in places):
        return pd.factorize(np.concatenate([file.columns[i].values for file, i in places]))[0]
    columns = [Coded(file, position) for file, position in places]
    return np.concatenate(list(Key(columns, None, "").codes.values())).astype(np.int64)


def two_column_links(files: Sequence[File], keys: Sequence[Key]) -> list[TwoColumnLink]:
    """For each file that has one, its link to the file that lists the most of its occasions."""
    by_name, links = {file.name: file for file in files}, dict[str, TwoColumnLink]()
    for link in sorted(_candidates(keys), key=lambda link: -by_name[link.parent].size):
        is_free = not {link.child, link.parent} & links.keys()
        is_a_parent = any(other.parent == link.child for other in links.values())
        if is_free and not is_a_parent and np.mean(link.rows(by_name) < 0) <= STRAY:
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
                if heading in theirs and _are_unique(parent, theirs[heading]):
                    places = child.place.column, parent.place.column
                    occasions = position, theirs[heading]
                    yield TwoColumnLink(child.file.name, parent.file.name, places, occasions)


def _are_unique(key: Coded, occasion: int) -> bool:
    both = pd.DataFrame({"key": key.cells.values, "occasion": key.file.columns[occasion].values})
    return not both.dropna().duplicated().any()


def _occasions(file: File) -> dict[str, int]:
    def is_one(cells: Cells) -> bool:
        field = cells.field
        return bool(field and (field.kind == "time" or titles.names_an_occasion(cells.heading)))

    return {name_key(cells.heading): i for i, cells in enumerate(file.columns) if is_one(cells)}
