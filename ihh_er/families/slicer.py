"""Finding the cells of a conditional that agree with what was observed."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from ihh_er.base.arrays import Array, Rows

Scope = tuple[str, ...]


class Slicer:
    """The cells of a table over `axes`, for each value of `scope` and each row."""

    def __init__(
        self, axes: Scope, scope: Scope, observed: Collection[str], sizes: Mapping[str, int]
    ) -> None:
        self.scope, self._axes = scope, axes
        self.shape = tuple(sizes[name] for name in scope)
        self._strides = {a: math.prod(sizes[b] for b in axes[i + 1 :]) for i, a in enumerate(axes)}
        self._observed = [name for name in axes if name in observed]

    @cached_property
    def _grids(self) -> dict[str, Array]:
        return dict(zip(self.scope, np.indices((*self.shape, 1), sparse=True), strict=False))

    @cached_property
    def _offsets(self) -> Array:
        offsets = np.zeros((*self.shape, 1), np.intp)
        for name, states in self._grids.items():
            offsets += states * self._strides.get(name, 0)
        return offsets

    def index(self, rows: Rows) -> Array:
        """Positions in the flattened table: shape (*scope, rows), or (*scope, 1) for any row."""
        if not self._observed:
            return self._offsets
        name, *others = self._observed
        start = rows[name] * np.intp(self._strides[name])
        for name in others:
            start += rows[name] * np.intp(self._strides[name])
        return self._offsets + start

    def states(self, rows: Rows) -> list[Array]:
        """The same cells as each axis's states, which broadcast to the shape of `index`."""
        of_rows = (1,) * len(self.scope) + (-1,)
        return [
            rows[name].reshape(of_rows) if name in self._observed else self._grids[name]
            for name in self._axes
        ]
