"""A table whose rows are the cells of a grid, such as one row for each day, or place and year."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.contents import Contents, Field, Plate
from ihh_er.export.learning.invariants import Invariants
from ihh_er.export.plates.rows import only
from ihh_er.export.reshapes.reshape import (
    PlateTree,
    RealExport,
    Reshape,
    combined,
    is_repeat,
    named,
    of_kind,
    with_plates,
    with_values,
)
from ihh_er.export.reshapes.unique import Unique, combinations
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED
from ihh_er.export.rules.names import part_of, spoken

# Rows that are drawn for each real one, and in all, since they are held at once. With the most, the
# nearest lag is about a fiftieth of its spread away.
_MOST_CANDIDATES, _FEWEST_CANDIDATES, _MOST_DRAWN = 64, 2, 200_000
_MOST_LAGS = 3  # the nearest candidate is further away with each


class Series(Reshape, frozen=True, tag="series"):
    """Gives each row the `lagged` numbers of the row before it, and draws rows independently.

    The inverse is given many rows for each cell. It walks along each series, and keeps the row
    whose lags are nearest to the values of the one that it kept before.

    Attributes:
        keys: The fields that never repeat together. A series runs along the first.
        candidates: How many rows to draw for each real one.
    """

    keys: tuple[str, ...]
    candidates: int
    lagged: tuple[str, ...] = ()

    @property
    def _lags(self) -> dict[str, str]:
        return {name: part_of(name, "one step before") for name in self.lagged}

    def plates(self, plates: PlateTree) -> PlateTree:
        plate = named(plates, self.plate)
        lags = {name: Field(spoken(name), "number") for name in self._lags.values()}
        fields = {name: plate.fields[name] for name in self.keys} | lags | plate.fields
        return with_plates(plates, self.plate, replace(plate, fields=fields))

    def _in_order(self, values: Rows) -> tuple[Array, Array]:
        """Returns the rows by series and then along it, and the series of each of those."""
        order = np.lexsort([values[name] for name in self.keys])
        return order, combined(order * 0, *(values[name][order] for name in self.keys[1:]))

    def before(self, values: Rows, name: str) -> Array:
        order, series = self._in_order(values)
        return pd.Series(values[name][order], order).groupby(series).shift().sort_index().to_numpy()

    def forward(self, plates: PlateTree, contents: Contents) -> Contents:
        values = contents[self.plate].values
        lags = {lag: self.before(values, name) for name, lag in self._lags.items()}
        return with_values(contents, self.plate, lags)

    def inverse(self, plates: PlateTree, contents: Contents) -> Contents:
        values = contents[self.plate].values
        kept = ~Unique(self.plate, self.keys).repeats(values, contents[self.plate].parent * 0)
        if not self.lagged:
            return only(plates, contents, {self.plate: kept})
        now, lags = (
            np.column_stack([values[x] for x in xs]) for xs in (self._lags, self._lags.values())
        )
        (order, series), spread = self._in_order(values), np.nanstd(now, 0) + 1e-12
        starts, chosen, best = np.flatnonzero(kept[order]), np.arange(len(order)), 0
        for start, rows in zip(starts, np.split(order, starts[1:]), strict=False):
            is_first = start == 0 or series[start] != series[start - 1]
            wanted = now[0] * np.nan if is_first else now[best]
            gaps = np.nan_to_num(((lags[rows] - wanted) / spread) ** 2)
            best = rows[(gaps + (np.isnan(lags[rows]) != np.isnan(wanted))).sum(1).argmin()]
            chosen[rows[0]] = best
        picked = {name: x[chosen] for name, x in values.items()}
        return only(plates, with_values(contents, self.plate, picked), {self.plate: kept})

    def declare(self, plates: PlateTree, invariants: Invariants) -> None:
        invariants.unwritten.update(self._lags.values())


def find_series(real: RealExport, plate: Plate) -> Iterator[Series]:
    """Yields a series for an export of one plate, if some of its fields never repeat together."""
    (values, rows), gate = real.contents[plate.name], real.gates[plate.name]
    if len(real.whole) > 1 or not 0 < len(rows) * _FEWEST_CANDIDATES <= _MOST_DRAWN:
        return
    found = [x.fields for x in combinations(plate, values, rows * 0, gate) if not x.repeatable]
    found += [(x,) for x in of_kind(plate, "time") if _fills_its_range(values[x], plate.fields[x])]
    if not found:
        return
    keys = sorted(
        found[0], key=lambda x: ["time", "number", "clock", "label"].index(plate.fields[x].kind)
    )
    candidates = min(_MOST_DRAWN // len(rows), _MOST_CANDIDATES)
    series, evidence = Series(plate.name, tuple(keys), candidates), {}
    for name in () if plate.fields[keys[0]].labels else of_kind(plate, "number"):
        pairs = pd.DataFrame({"now": values[name], "before": series.before(values, name)}).dropna()
        evidence[name] = len(pairs) * np.nan_to_num(pairs.corr("spearman").iloc[0, 1]) ** 2 / 2
    clear = [x for x in evidence if evidence[x] >= ENOUGH_EXPECTED and x not in keys]
    yield replace(series, lagged=tuple(sorted(clear, key=lambda x: -evidence[x])[:_MOST_LAGS]))


def _fills_its_range(times: Array, field: Field) -> bool:
    """Tells whether the times never repeat, though they fill over half of their range."""
    if (
        np.isnan(times).any()
        or is_repeat(combined(times)).any()
        or len(times) < 4 * ENOUGH_EXPECTED
    ):
        return False
    return bool(len(times) > np.ptp(times) / field.step / 2)
