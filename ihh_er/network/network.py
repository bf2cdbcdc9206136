"""The `Network`: a graph, its columns, and one conditional distribution per column."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Value
from ihh_er.base.errors import InputError, quoted
from ihh_er.families.categorical import Categorical, Fixed
from ihh_er.families.lognormal import Lognormal
from ihh_er.families.node import Node
from ihh_er.families.normal import Linear, Normal
from ihh_er.families.statistics import Fitted
from ihh_er.graph.graph import Graph
from ihh_er.network.provenance import Privacy, Reading
from ihh_er.network.skeleton import Skeleton
from ihh_er.network.summary import as_html, as_text
from ihh_er.schema.column import Column, Label
from ihh_er.schema.spec import Spec

Family = Fitted | Fixed
T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Network(Value):
    """A frozen value that holds sufficient statistics and never rows.

    `fit`, `load` and `release` make one. `print` shows its summary and tables.

    Attributes:
        prior: Pseudo-rows per parent combination; None if the tables were given, not fitted.
        spec: How a file's columns become the network's.
        reading: What the fit read; None for given tables and for a private release.
        privacy: The guarantee of a private release; None for any other network.
        completions: Where blanks were filled, the statistics of those families under each of
            several plausible fillings. Their spread carries what the blanks leave unknown.
    """

    graph: Graph
    columns: Mapping[str, Column]
    families: Mapping[str, Family]
    prior: float | None = None
    spec: Spec = field(default_factory=Spec)
    reading: Reading | None = None
    privacy: Privacy | None = None
    completions: tuple[Mapping[str, Fitted], ...] = ()
    nodes: Mapping[str, Node] = field(init=False)
    _derived: dict[Any, Any] = field(init=False, default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "nodes", Skeleton(self.graph, self.columns).nodes)
        for name in ("columns", "families", "nodes"):
            in_order = {node: getattr(self, name)[node] for node in self.graph.nodes}
            object.__setattr__(self, name, MappingProxyType(in_order))

    def __hash__(self) -> int:
        return hash(self.graph)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = dict(self.columns), dict(self.families), self.prior, self.spec
        return Network, (self.graph, *parts, self.reading, self.privacy, self.completions)

    def labels(self, name: str) -> tuple[Label, ...]:
        """A categorical column's labels, in the order of their codes."""
        column = self.columns[self.graph.find(name)]
        if not column.is_categorical:
            raise InputError(f"{quoted(name)} is {column.kind}, so it has no labels.")
        return column.labels

    def table(self, name: str) -> pd.DataFrame:
        """A row per parent combination, and a column per label.

        A normal column has `mean` and `sd`; with continuous parents, `intercept`, a slope for each
        and `sd`. A lognormal one has `P(0)`, and then the same for the log of its other values.
        """
        node = self.nodes[self.graph.find(name)]
        if node.size:
            return self._frame(node, self.probabilities(node.name), self.labels(name))
        linear = self.linear(node.name)
        values = [linear.intercept, linear.slopes[:, 0], linear.sd]
        slopes = [f"slope on {parent}" for parent in node.regressors]
        headings = ["intercept" if slopes else "mean", *slopes, "sd"]
        if linear.zero is not None:
            values, headings = [linear.zero, *values], ["P(0)", *(f"log {h}" for h in headings)]
        return self._frame(node, np.hstack(values), tuple(headings))

    def counts(self, name: str) -> pd.DataFrame:
        """The rows behind `table`; fractional where blanks were filled in or noise was added."""
        node = self.nodes[self.graph.find(name)]
        match self.statistics(node.name):
            case Categorical(counts=counts):
                return self._frame(node, counts, self.labels(name))
            case Normal(moments=moments):
                return self._frame(node, moments.n, ("rows",))
            case Lognormal(zeros=zeros):
                return self._frame(node, zeros.counts, ("positive", "zero"))

    def statistics(self, name: str) -> Fitted:
        """A column's family, in a network that was fitted."""
        family = self.families[name]
        if isinstance(family, Fixed):
            raise InputError("This network has no counts: its tables were given, not fitted.")
        return family

    def probabilities(self, name: str) -> Array:
        """A categorical column's table, with shape (*parents' labels, labels)."""
        return self.families[name].table  # type: ignore[union-attr]

    def linear(self, name: str) -> Linear:
        """A continuous column's parameters."""
        return self.families[name].linear  # type: ignore[union-attr]

    def index(self, names: tuple[str, ...]) -> pd.Index:
        """Every combination of the columns' labels, with the last changing fastest."""
        levels = [label_index(self.columns[name].labels, name) for name in names]
        if len(levels) < 2:
            return levels[0] if levels else pd.RangeIndex(1)
        codes = np.indices([len(level) for level in levels], np.int16).reshape(len(levels), -1)
        return pd.MultiIndex(levels, list(codes), names=names, verify_integrity=False)

    def _frame(self, node: Node, values: Array, headings: tuple[Label, ...]) -> pd.DataFrame:
        cells, columns = values.reshape(-1, len(headings)), label_index(headings, node.name)
        return pd.DataFrame(cells, self.index(node.groups), columns, copy=True)

    def __repr__(self) -> str:
        return f"<Network {self.graph}{', private' if self.privacy else ''}>"

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def check_network(net: object) -> None:
    if not isinstance(net, Network):
        raise InputError(f"Expected a Network from `fit` or `load`, not a {type(net).__name__}.")


def label_index(labels: tuple[Label, ...], name: str | None = None) -> pd.Index:
    """An index in which each label keeps its type."""
    mixed = len(set(map(type, labels))) > 1
    return pd.Index(labels, dtype=object if mixed else None, name=name)


def per_network(compute: Callable[..., T]) -> Callable[..., T]:
    """Caches `compute(net, *hashables)` on the network, so that the results die with it."""

    @functools.wraps(compute)
    def cached(net: Network, *arguments: Any) -> T:
        key = (compute, *arguments)
        found = net._derived.get(key)
        if found is None:
            if len(net._derived) >= 512:
                net._derived.clear()
            found = net._derived[key] = compute(net, *arguments)
        return found

    return cached
