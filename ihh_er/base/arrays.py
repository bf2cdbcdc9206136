"""Rows as arrays, and array-holding records that behave as values."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = dict[str, Array]  # per column: integer codes, or float64 values

BLANK = -1  # the code of a blank categorical cell; a blank number is NaN
UNKNOWN = -2  # where blanks are a state, the code of a cell that is to be summed out


def first(mask: Array) -> int | None:
    """The flat position of the first true value, if there is one."""
    return int(np.argmax(mask)) if np.any(mask) else None


def is_blank(values: Array) -> Array:
    return np.isnan(values) if values.dtype.kind == "f" else values <= BLANK


def length(rows: Mapping[str, Array]) -> int:
    return len(next(iter(rows.values())))


def take(rows: Mapping[str, Array], which: Array | slice) -> Rows:
    return {name: values[which] for name, values in rows.items()}


def slices(n: int, step: int) -> list[slice]:
    """`n` positions in runs of `step`, of which the last may be shorter."""
    return [slice(start, start + step) for start in range(0, n, step)]


def spans_of(sizes: Iterable[int]) -> list[slice]:
    """Where each of some things is, when they are put end to end."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def has_blank(rows: Mapping[str, Array], names: Iterable[str]) -> Array:
    """For each row, whether any of the named columns is blank in it."""
    return np.logical_or.reduce([is_blank(rows[name]) for name in names])


def concatenate(chunks: Sequence[Rows]) -> Rows:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def flat_index(codes: Sequence[Array], shape: Sequence[int], n: int) -> Array:
    """Where each of `n` rows falls in a flattened table. Narrow integers keep this quick."""
    index: Array = np.zeros(n, np.int16 if math.prod(shape) < 2**15 else np.int64)
    for column, size in zip(codes, shape, strict=True):
        index *= size
        index += column
    return index


def distinct(rows: Mapping[str, Array]) -> tuple[Rows, Array]:
    """The distinct rows, and for each original row its position among them."""
    key, bound = np.zeros(length(rows), np.int64), 1
    for values in rows.values():
        if values.dtype.kind == "f":
            values = np.unique(values, return_inverse=True)[1]
        size = int(values.max(initial=0)) + 1 - UNKNOWN
        if bound * size >= 2**62:
            key, bound = np.unique(key, return_inverse=True)[1], len(key)
        key, bound = key * size + (values - UNKNOWN), bound * size
    position, keys = pd.factorize(key)
    example = np.empty(len(keys), np.intp)
    example[position] = np.arange(len(key))
    return take(rows, example), position


def without_twins(rows: Mapping[str, Array]) -> Rows:
    """Returns the columns that are not the same as an earlier one.

    >>> list(without_twins({"a": np.zeros(2), "b": np.ones(2), "c": np.zeros(2)}))
    ['a', 'b']
    """
    firsts = dict[int, str]()
    for name, values in rows.items():
        firsts.setdefault(hash(values.tobytes()), name)
    return {name: rows[name] for name in firsts.values()}


class ArrayValue:
    """Base of frozen dataclasses that hold arrays: read-only, and equal by content."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            _same(getattr(self, f.name), getattr(other, f.name))
            for f in dataclasses.fields(self)  # type: ignore[arg-type]
            if f.compare
        )


def read_only(array: Array) -> Array:
    array.setflags(write=False)
    return array


def _same(a: object, b: object) -> bool:
    return bool(np.array_equal(a, np.asarray(b)) if isinstance(a, np.ndarray) else a == b)


def rounded(array: Array, digits: int = 7) -> Array:
    """To significant digits, which keeps a model file short and lets it read back unchanged."""
    with np.errstate(divide="ignore"):
        scale = 10.0 ** np.clip(digits - 1 - np.floor(np.log10(np.abs(array))), 0, 15)
    return np.round(array * scale) / scale + 0.0


def subsample(among: Array | int, most: int) -> Array:
    """The positions of at most `most` rows, in rising order. They are random, but always the same.

    A stride would be simpler, but can fall in step with rows that come in a fixed cycle.

    Args:
        among: A boolean mask of the rows that may be picked, or the number of rows.

    >>> subsample(np.array([True, False, True]), 5).tolist(), subsample(3, 5).tolist()
    ([0, 2], [0, 1, 2])
    >>> subsample(np.array([36.6, 38.2]), 5)
    Traceback (most recent call last):
    TypeError: `among` is a mask or a number of rows. Index the values by the result.
    """
    if not isinstance(among, int) and among.dtype != bool:
        raise TypeError("`among` is a mask or a number of rows. Index the values by the result.")
    rows = np.arange(among) if isinstance(among, int) else np.flatnonzero(among)
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
