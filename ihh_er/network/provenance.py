"""What a network records of where it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from ihh_er.base.arrays import Array, ArrayValue
from ihh_er.base.limits import MAX_COUNTED_ROWS, MAX_MAGNITUDE

# These records are saved as they are declared, and `load` holds a file to their types and bounds.
Count = Annotated[int, Meta(ge=0, lt=2**63 - 1)]
PositiveCount = Annotated[int, Meta(ge=1, lt=2**63 - 1)]
Amount = Annotated[float, Meta(ge=0, le=MAX_MAGNITUDE)]
Inflation = Annotated[float, Meta(ge=1, le=MAX_COUNTED_ROWS)]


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
        repeated: The identifier that was seen to repeat, where the spec named no `unit`.
    """

    rows: Count
    empty_rows: Count
    blanks: Mapping[str, Count]
    iterations: Count
    converged: bool
    blank_reasons: Mapping[str, str] = field(default_factory=dict)
    left_out: Mapping[str, str] = field(default_factory=dict)
    from_times: list[str] = field(default_factory=list)
    repeated: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Measurement(ArrayValue):
    """A noisy table of counts over `columns`, as it was before being made non-negative."""

    columns: tuple[str, ...]
    counts: Array

    def margin(self, columns: tuple[str, ...], counts: Array) -> Array:
        """Sums `counts`, shaped like its own, over all but `columns`, with axes in that order.

        Axes of `counts` beyond the table's stay at the end.
        """
        wanted = [self.columns.index(name) for name in columns]
        extra = range(len(self.columns), counts.ndim)
        summed = [axis for axis in range(len(self.columns)) if axis not in wanted]
        return counts.transpose(*summed, *wanted, *extra).sum(tuple(range(len(summed))))


@dataclass(frozen=True)
class Charge:
    """One query of a release, and what it cost.

    Attributes:
        values: How many noisy numbers it gave.
        sensitivity: How far one unit can move them: in L1 for Laplace noise, and L2 for Gaussian.
        scale: Of the noise on each.
        cost: Its epsilon for Laplace noise, and its rho of zero-concentrated DP for Gaussian.
        delta: What it may spend of delta, if it shows only the counts that pass a threshold.
    """

    what: str
    values: Count
    sensitivity: Count
    scale: Amount
    cost: Amount
    delta: Amount = 0.0


@dataclass(frozen=True)
class Spent:
    """The totals of a spec file's ledger up to and including a release, and the spec's `budget`."""

    releases: PositiveCount
    epsilon: Amount
    delta: Amount
    budget: Amount | None


@dataclass(frozen=True, eq=False)
class Accuracy(ArrayValue):
    """What the noise left of the columns whose histograms were measured. It is all public.

    Attributes:
        rows: The noisy number of rows.
        count_sd: The noise on one count of each column.
        visible: How many of each column's labels stand out of the noise, or how many bins could.
        coarse: The numbers whose bins never closed in on their rows. `count_sd` allows for that.
        correlation_sd: If the graph was learned, the error in the correlation of each two parts.
            Each column of `count_sd` in turn has a part for each contrast, and one for the rest.
        faintest: The least correlation that a typical pair needs to be clear of the noise.
        resolved: For each column whose rarer labels had their links measured as one group, the
            states that had their own.
        links: The pairs whose link is clear of the noise, strongest first.
        contrasts: For each column, shape (states, contrasts). Files before version 4 have none.
        leverage: For each end of a number, how many rows of its last state move its mean as far
            as one row does where the noise starts to hide them.
    """

    rows: PositiveCount
    count_sd: Mapping[str, Amount]
    visible: Mapping[str, Count]
    coarse: tuple[str, ...] = ()
    correlation_sd: Array | None = None
    faintest: Amount = 0.0
    resolved: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    links: tuple[tuple[str, str], ...] = ()
    contrasts: Mapping[str, Array] = field(default_factory=dict)
    leverage: Mapping[str, tuple[Amount, Amount]] = field(default_factory=dict)

    @cached_property
    def owners(self) -> Array:
        """The name of the column of each part."""
        sizes = (len(self.contrasts[name].T) if self.contrasts else 0 for name in self.count_sd)
        return np.repeat(list(self.count_sd), [size + 1 for size in sizes])

    def errors(self, first: str, second: str) -> Array:
        """The variance of the correlation between each part of one column and of another."""
        between = np.ix_(self.owners == first, self.owners == second)
        return np.asarray(self.correlation_sd, float)[between] ** 2


@dataclass(frozen=True)
class Privacy:
    """The guarantee of a released network: (epsilon, delta)-DP for adding or removing one unit.

    Attributes:
        unit: "row", or the column that names a person.
        max_rows: The most rows that count of one unit.
        scale: That of the noise on each count of `measurements`.
        measurements: For a given graph, the noisy tables, whose noise the intervals include.
        charges: Every query that was made. Files before format version 3 do not list them.
        whole_rows: A unit with more rows than this counts as `max_rows` of them.
        design_effect: How many rows an interval counts as one. None stands for `max_rows`.
        spent: By all releases from the same spec file, if the spec was one.
    """

    epsilon: Amount
    unit: str
    max_rows: PositiveCount
    mechanism: str
    scale: Amount
    measurements: tuple[Measurement, ...]
    delta: Amount = 0.0
    charges: tuple[Charge, ...] = ()
    accuracy: Accuracy | None = None
    whole_rows: Count | None = None
    design_effect: Inflation | None = None
    spent: Spent | None = None

    @property
    def rows_as_one(self) -> float:
        """One unit's rows may all be alike, and those that count may differ from the rest."""
        return self.design_effect or self.max_rows

    @property
    def is_learned(self) -> bool:
        """Whether the release chose its own graph."""
        return self.accuracy is not None and self.accuracy.correlation_sd is not None

    @property
    def rows(self) -> int:
        """The noisy number of rows."""
        if self.accuracy:
            return self.accuracy.rows
        return max(round(noisy_total(self.measurements)), 0)


def noisy_total(tables: Sequence[Measurement]) -> float:
    """The mean of the tables' totals, each weighted by its precision."""
    totals = [table.counts.sum() for table in tables]
    return float(np.average(totals, weights=[1 / table.counts.size for table in tables]))


def source_of(family: tuple[str, ...], tables: Sequence[Measurement]) -> int:
    """The position of the smallest table that contains the family, which has the least noise."""
    holders = [i for i, table in enumerate(tables) if set(family) <= set(table.columns)]
    if not holders:
        raise ValueError("no noisy table measures it")
    return min(holders, key=lambda i: tables[i].counts.size)
