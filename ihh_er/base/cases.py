"""Rows with weights, which is what every conditional is fitted to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ihh_er.base.arrays import Array, Rows, concatenate, flat_index, has_blank, length, take

_AT_ONCE = 1 << 15  # cells whose positions are held, which stay in cache


def count(codes: Sequence[Array], shape: Sequence[int], weights: Array | None = None) -> Array:
    """The table of `shape` that counts the rows in each combination of codes."""
    index = flat_index(codes, shape, len(codes[0]))
    counts = np.bincount(index, weights, minlength=math.prod(shape)).reshape(shape)
    return counts if weights is None else counts.astype(np.result_type(weights, int), copy=False)


@dataclass(frozen=True, eq=False)
class Cases:
    """Each row counts as many times as its weight says, or once if there are no weights."""

    rows: Rows
    weights: Array | None = None

    @classmethod
    def of_table(cls, names: Sequence[str], counts: Array) -> "Cases":
        """A row for each cell that is not 0, in a table with an axis for each name."""
        cells = np.nonzero(counts)
        rows = {name: states.astype(np.int16) for name, states in zip(names, cells, strict=True)}
        return cls(rows, counts[cells])

    def __len__(self) -> int:
        return length(self.rows)

    def __add__(self, other: "Cases") -> "Cases":
        return Cases(concatenate([self.rows, other.rows]), np.append(self.each, other.each))

    @cached_property
    def each(self) -> Array:
        """The weight of each row."""
        return np.ones(len(self)) if self.weights is None else self.weights.astype(float)

    @property
    def total(self) -> float:
        return len(self) if self.weights is None else self.weights.sum().item()

    def take(self, which: Array | slice) -> "Cases":
        return Cases(take(self.rows, which), None if self.weights is None else self.weights[which])

    def complete(self, names: Sequence[str]) -> "Cases":
        """The named columns, in the rows that have all of them."""
        named = Cases({name: self.rows[name] for name in names}, self.weights)
        is_lacking = has_blank(self.rows, names)
        return named.take(~is_lacking) if is_lacking.any() else named

    def at_most(self, size: int) -> "Cases":
        """These very cases or, if there are more rows than `size`, so many of them at random."""
        if len(self) <= size:
            return self
        return self.take(np.random.default_rng(0).choice(len(self), size, replace=False))

    def counts(self, names: Sequence[str], shape: Sequence[int]) -> Array:
        """The weight in each combination of the named columns' states, none of which is blank."""
        return count([self.rows[name] for name in names], shape, self.weights)

    def counts_against(self, sizes: Mapping[str, int], codes: Array, size: int) -> Array:
        """Shape (these columns' states end to end, size): the table of each against the codes."""
        names, step = list(sizes), max(_AT_ONCE // max(len(codes), 1), 1)
        starts = np.cumsum([0, *sizes.values()])
        counts, offsets = np.zeros(starts[-1] * size), codes.astype(np.intp, copy=False)
        weights = np.ones(1) if self.weights is None else np.tile(self.each, min(step, len(names)))
        for i in range(0, len(names), step):
            cells = np.array([self.rows[name] for name in names[i : i + step]], np.intp)
            cells += starts[i : i + len(cells), None]
            cells *= size
            cells += offsets
            np.add.at(counts, cells.ravel(), weights[: cells.size])
        return counts.reshape(-1, size)


class CaseSource(Protocol):
    """Whatever can give the cases of a few columns: `Cases` themselves, or tables of counts."""

    def complete(self, names: Sequence[str]) -> Cases: ...
