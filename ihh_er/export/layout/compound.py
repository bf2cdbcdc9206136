"""Links that take several columns, such as a patient and the number or date of their visit."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from msgspec import Struct

from ihh_er.base.arrays import Array
from ihh_er.export.files import File
from ihh_er.export.layout.groups import follow, groups_of, inverse
from ihh_er.export.layout.keys import Coded, Key, Place, targets_of, unique_sets


class CompoundLink(Struct, frozen=True, omit_defaults=True):
    """A file whose rows each name one of another file's, by the columns of its compound key.

    Attributes:
        keys, occasions, others: The first of those columns, the second, and any more. Each is its
            position in the child, and in the parent.
    """

    child: str
    parent: str
    keys: tuple[int, int]
    occasions: tuple[int, int]
    others: tuple[tuple[int, int], ...] = ()

    @property
    def columns(self) -> tuple[tuple[int, int], ...]:
        return self.keys, self.occasions, *self.others

    @property
    def parent_key(self) -> tuple[int, ...]:
        """The positions of its columns in the parent."""
        return tuple(position for _, position in self.columns)

    @property
    def places(self) -> list[tuple[str, int]]:
        """The file and position of each of its columns, in the child and in the parent."""
        return [x for i, j in self.columns for x in ((self.child, i), (self.parent, j))]

    def rows(self, files: Mapping[str, File]) -> Array:
        """For each of the child's rows, the parent's row, or -1."""
        both = files[self.child], files[self.parent]
        codes = np.array([_shared_codes(both, columns) for columns in self.columns])
        together = np.where((codes < 0).any(0), -1, groups_of(codes))
        child, parent = np.split(together, [both[0].size])
        return follow(child, inverse(parent, len(together)))


def _shared_codes(files: Sequence[File], positions: Sequence[int]) -> Array:
    """The rows of one file and then the other, coded so that equal cells have one code."""
    places = list(zip(files, positions, strict=True))
    if not any(len(file.columns[position].texts) for file, position in places):
        return pd.factorize(np.concatenate([file.columns[i].values for file, i in places]))[0]
    columns = [Coded(file, position) for file, position in places]
    return np.concatenate(list(Key(columns, False, "").codes.values())).astype(np.int64)


def compound_links(files: Sequence[File]) -> Iterator[CompoundLink]:
    """A link for each file that refers to all the columns of another's compound key."""
    targets = targets_of(files)
    for child in files:
        ours = {targets[place]: place.column for place in targets if place.file == child.name}
        for parent in (file for file in files if not file.is_lookup):
            for key in unique_sets(parent):
                pairs = [(ours[x], i) for i in key if (x := Place(parent.name, i)) in ours]
                if len(pairs) == len(key) > 1:
                    yield CompoundLink(child.name, parent.name, pairs[0], pairs[1], (*pairs[2:],))
