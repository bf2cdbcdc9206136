"""What a network records of where it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ihh_er.base.arrays import Array, Value


@dataclass(frozen=True)
class Reading:
    """What a fit read.

    Attributes:
        rows: The rows read.
        empty_rows: The rows skipped because every cell in them was empty.
        blanks: The blank cells of each column that had any.
        iterations: The rounds of EM; 0 if the closed form sufficed.
        converged: Whether EM settled before its limit.
        blank_reasons: For each column with blanks, why they are a state or were filled.
        left_out: The columns that `learn` did not model, and what each looks like.
        from_times: The columns that `learn` made of timestamps.
        is_learned: Whether the graph was found in these rows.
        design_effects: With the spec's `unit`, the factor by which each column's variances grow
            because the rows of one unit are alike.
        repeated: Without a `unit`, the identifiers that were seen to repeat.
    """

    rows: int
    empty_rows: int
    blanks: Mapping[str, int]
    iterations: int
    converged: bool
    blank_reasons: Mapping[str, str] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)
    from_times: list[str] = field(default_factory=list)
    is_learned: bool = False
    design_effects: Mapping[str, float] = field(default_factory=dict)
    repeated: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Measurement(Value):
    """A noisy table of counts over `columns`, as it was before being made non-negative."""

    columns: tuple[str, ...]
    counts: Array

    def margin(self, columns: tuple[str, ...], counts: Array | None = None) -> Array:
        """The sum of `counts` (by default its own) over all but `columns`, axes in that order.

        Axes of `counts` beyond the table's stay at the end.
        """
        counts = self.counts if counts is None else counts
        kept = [self.columns.index(name) for name in columns]
        extra = range(len(self.columns), counts.ndim)
        summed = [axis for axis in range(len(self.columns)) if axis not in kept]
        return counts.transpose(*summed, *kept, *extra).sum(tuple(range(len(summed))))


@dataclass(frozen=True)
class Privacy:
    """The guarantee of a released network: pure epsilon-DP for adding or removing one unit.

    Attributes:
        unit: "row", or the column that names a person.
        max_rows: The most rows kept of one unit.
        scale: The scale of the noise that was added to each count.
        measurements: The noisy tables, from which intervals take the noise into account.
    """

    epsilon: float
    unit: str
    max_rows: int
    mechanism: str
    scale: float
    measurements: tuple[Measurement, ...]


def source_of(family: tuple[str, ...], tables: tuple[Measurement, ...]) -> int:
    """The position of the smallest table that contains the family, which has the least noise."""
    holders = [i for i, table in enumerate(tables) if set(family) <= set(table.columns)]
    if not holders:
        raise ValueError("no noisy table measures it")
    return min(holders, key=lambda i: tables[i].counts.size)
