"""The parameters that inference runs on: their estimates, or draws from their posterior."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from ihh_er.base.arrays import Array, Rows
from ihh_er.families.continuous import Linear, as_continuous
from ihh_er.families.discrete import as_discrete
from ihh_er.families.protocol import Draws, Family
from ihh_er.families.slicer import Slicer


class ParameterSet(NamedTuple):
    """Draws of the families in `posteriors`, and the estimates of the others."""

    estimates: Mapping[str, Family]
    posteriors: Mapping[str, Family] = MappingProxyType({})
    draws: Draws | None = None
    dtype: type = float  # whose precision is enough

    def cells(self, name: str, slicer: Slicer, rows: Rows) -> Array:
        """The probabilities at a slicer's cells. Rows or draws take the last axis."""
        if self.draws and name in self.posteriors:
            return as_discrete(self.posteriors[name]).draw_cells(slicer, rows, self.draws)
        return as_discrete(self.estimates[name]).cells(slicer, rows, self.dtype)

    def linear(self, name: str) -> Linear:
        if self.draws and name in self.posteriors:
            return as_continuous(self.posteriors[name]).draw(self.draws)
        return as_continuous(self.estimates[name]).linear
