"""Finding the cells of a conditional that agree with what was observed."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows

Scope = tuple[str, ...]


def broadcastable(table: Array, axes: Scope, scope: Scope) -> Array:
    """A table over `axes`, arranged to broadcast against one over `scope`, which has them all."""
    ordered = table.transpose([axes.index(name) for name in scope if name in axes])
    return np.expand_dims(ordered, [i for i, name in enumerate(scope) if name not in axes])


class Proxy(NamedTuple):
    """The column that fixes another, and the other's state for each of its own."""

    name: str
    image: Array


class Slicer:
    """The cells of a table over `axes`, for each value of `scope` and each row.

    Each axis is observed, or in the scope, or has a proxy that is.
    """

    def __init__(
        self,
        axes: Scope,
        scope: Scope,
        observed: Collection[str],
        sizes: Mapping[str, int],
        proxies: Mapping[str, Proxy] = MappingProxyType({}),
    ) -> None:
        self.axes, self.scope, self._sizes = axes, scope, sizes
        self._observed = [name for name in axes if name in observed]
        self._proxies = {name: proxies[name] for name in axes if name in proxies}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._sizes[name] for name in self.scope)

    @property
    def groups(self) -> int:
        """How many combinations of the parents it has, for one row."""
        return math.prod(self._sizes[name] for name in self.scope if name != self.axes[-1])

    @cached_property
    def _strides(self) -> dict[str, int]:
        sizes = [self._sizes[name] for name in self.axes]
        return {name: math.prod(sizes[i + 1 :]) for i, name in enumerate(self.axes)}

    @cached_property
    def _grids(self) -> dict[str, Array]:
        """The states of each axis that is not observed, which broadcast to (*scope, 1)."""
        grids = dict(zip(self.scope, np.indices((*self.shape, 1), sparse=True), strict=False))
        for name, (proxy, image) in self._proxies.items():
            grids[name] = image[grids[proxy]]
        return grids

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

    def take(self, table: Array, rows: Rows) -> Array:
        """A table's cells, in the shape of `index`. For one row they are a view."""
        if self._proxies or (self._observed and len(rows[self._observed[0]]) != 1):
            return table.take(self.index(rows))
        order = [self.axes.index(name) for name in (*self._observed, *self.scope)]
        return table.transpose(order)[*[rows[name][0] for name in self._observed], ..., None]

    def states(self, rows: Rows) -> list[Array]:
        """The same cells as each axis's states, which broadcast to the shape of `index`."""
        of_rows = (1,) * len(self.scope) + (-1,)
        return [
            rows[name].reshape(of_rows) if name in self._observed else self._grids[name]
            for name in self.axes
        ]
