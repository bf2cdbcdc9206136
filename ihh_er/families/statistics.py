"""From encoded rows to a family of any kind."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ihh_er.base.arrays import Array, Rows, flat_index
from ihh_er.families.categorical import Categorical, count
from ihh_er.families.lognormal import Lognormal
from ihh_er.families.moments import Moments
from ihh_er.families.node import Node
from ihh_er.families.normal import Normal

Fitted = Categorical | Normal | Lognormal


def tally(node: Node, rows: Rows, prior: float) -> Fitted:
    """The family's statistics over rows that have no blank in it."""
    codes, y = [rows[name] for name in node.groups], rows[node.name]
    if node.size:
        return Categorical.of(count([*codes, y], (*node.shape, node.size)), prior)
    group = flat_index(codes, node.shape, len(y))
    values = [*(rows[name] for name in node.regressors), y]
    if node.kind == "normal":
        return _normal(node, group, values, prior)
    positive = y > 0
    logs = [*(x[positive] for x in values[:-1]), np.log(y[positive])]
    zeros = Categorical.of(count([*codes, ~positive], (*node.shape, 2)), prior)
    return Lognormal(zeros, _normal(node, group[positive], logs, prior))


def _normal(node: Node, group: Array, values: list[Array], prior: float) -> Normal:
    moments = Moments.of(group, node.shape, values)
    return Normal(moments, moments.n, prior)


def merge(a: Fitted, b: Fitted) -> Fitted:
    """The statistics of both sets of rows. The two families are of one kind and shape."""
    return a + b  # type: ignore[operator]


def empty(node: Node, prior: float) -> Fitted:
    """The family's statistics over no rows."""
    rows = {name: np.zeros(0, np.int16) for name in node.family}
    return tally(node, rows | {name: np.zeros(0) for name in node.regressors}, prior)


def map_arrays(change: Callable[..., Array], *families: Any) -> Any:
    """The family whose every array is `change` of the families' arrays."""
    first = families[0]
    if isinstance(first, np.ndarray):
        return np.asarray(change(*families))
    if not isinstance(first, Categorical | Normal | Lognormal | Moments):
        return first
    fields = ([getattr(own, f.name) for own in families] for f in dataclasses.fields(first))
    return type(first)(*(map_arrays(change, *parts) for parts in fields))


def widen(family: Fitted, node: Node, positions: list[list[int]]) -> Fitted:
    """The family with room for `node`'s labels. `positions` has each axis's old codes, as new."""

    def moved(part: Array) -> Array:
        axes = min(len(positions), part.ndim)
        wide = np.zeros((*node.shape, node.size)[:axes] + part.shape[axes:], part.dtype)
        wide[np.ix_(*positions[:axes])] = part
        return wide

    return map_arrays(moved, family)


def as_if_seen(family: Fitted) -> Fitted:
    """The same statistics, with filled-in cells counted like any other."""
    match family:
        case Categorical():
            return Categorical.of(family.counts, family.prior)
        case Normal():
            return Normal(family.moments, family.moments.n, family.prior)
        case Lognormal(zeros=zeros, logs=logs):
            return Lognormal(as_if_seen(zeros), as_if_seen(logs))  # type: ignore[arg-type]
