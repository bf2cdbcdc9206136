"""Looking up the cells of a table that agree with what was observed."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Protocol

import numpy as np

from ihh_er.base.arrays import Array, Rows
from ihh_er.families.normal import Linear
from ihh_er.inference.elimination import Scope
from ihh_er.network.network import Network


class Slicer:
    """Positions in a flattened table over `axes`, for each value of `scope` and each row."""

    def __init__(
        self, axes: Scope, scope: Scope, observed: Collection[str], sizes: Mapping[str, int]
    ) -> None:
        self.scope, self._sizes = scope, sizes
        self._strides = {a: math.prod(sizes[b] for b in axes[i + 1 :]) for i, a in enumerate(axes)}
        self._observed = [(name, np.intp(self._strides[name])) for name in axes if name in observed]

    @cached_property
    def _offsets(self) -> Array:
        shape = [self._sizes[name] for name in self.scope]
        offsets = np.zeros(shape, np.intp)
        for name, codes in zip(self.scope, np.indices(shape, sparse=True), strict=True):
            offsets += codes * self._strides.get(name, 0)
        return offsets[..., None]

    def index(self, rows: Rows) -> Array:
        """Shape (*scope, rows), or (*scope, 1) if no axis is observed."""
        if not self._observed:
            return self._offsets
        (name, stride), *others = self._observed
        start = rows[name] * stride
        for name, stride in others:
            start += rows[name] * stride
        return self._offsets + start


class Parameters(Protocol):
    """One value of a network's parameters, or a batch of draws of them."""

    def cells(self, name: str, index: Array) -> Array:
        """A categorical column's probabilities at a `Slicer`'s index; draws take the last axis."""

    def linear(self, name: str) -> Linear:
        """A continuous column's parameters."""


class Estimate:
    """The network's own tables."""

    def __init__(self, net: Network) -> None:
        self.net = net

    def cells(self, name: str, index: Array) -> Array:
        return self.net.probabilities(name).take(index)

    def linear(self, name: str) -> Linear:
        return self.net.linear(name)


def pick(values: Array, index: Array) -> Array:
    """From parameters of shape (groups, draws, ...), those at a `Slicer`'s index."""
    return values[:, 0][index] if values.shape[1] == 1 else values[index[..., 0]]
