"""The file's coarse table of two columns, for a pair that the conditionals may have wrong."""

from dataclasses import dataclass

import numpy as np

from ihh_er.base.arrays import Array, ArrayValue
from ihh_er.families.protocol import check_array


@dataclass(frozen=True, eq=False)
class PairTable(ArrayValue):
    """Intervals reach to what it says. Estimates, samples and scores never read it.

    Attributes:
        parts: For each column, the part that each of its states is counted in.
        counts: Shape (parts of the first column, parts of the second).
    """

    columns: tuple[str, str]
    parts: tuple[Array, Array]
    counts: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.counts.ndim != 2 or self.columns[0] == self.columns[1]:
            raise ValueError("a pair table must be of two columns")
        check_array("counts", self.counts, self.counts.shape)
        for parts, size in zip(self.parts, self.counts.shape, strict=True):
            if parts.dtype.kind != "i" or not np.array_equal(np.unique(parts), np.arange(size)):
                raise ValueError('the "parts" of a pair table are not those of its "counts"')

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, PairTable)
            and self.columns == other.columns
            and all(map(np.array_equal, (*self.parts, self.counts), (*other.parts, other.counts)))
        )

    def with_first(self, name: str) -> "PairTable":
        """The same table, with this column on its first axis."""
        if name == self.columns[0]:
            return self
        return PairTable(self.columns[::-1], self.parts[::-1], self.counts.T)
