"""The `Network`: a graph, its columns, and one conditional distribution per column."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, TypeVar

import pandas as pd
import wrapt

from ihh_er.base.arrays import Array, ArrayValue, Rows
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.families.continuous import Linear, as_continuous
from ihh_er.families.discrete import Discrete, as_discrete
from ihh_er.families.node import Node
from ihh_er.families.protocol import Family
from ihh_er.graph.graph import Edge, Graph
from ihh_er.network import summary
from ihh_er.network.noise_statement import guarantee, noise_statement
from ihh_er.network.pair_tables import PairTable
from ihh_er.network.provenance import Privacy, Reading
from ihh_er.network.short_names import with_short_names
from ihh_er.network.skeleton import nodes_of
from ihh_er.network.summary import Section, Summary
from ihh_er.network.uncertainty import (
    Completions,
    Families,
    NoUncertainty,
    Posterior,
    ReleaseNoise,
    Uncertainty,
)
from ihh_er.schema.column import Column, Label
from ihh_er.schema.spec import Spec

_MOST_CACHED = 512  # plans and programs for one network
T = TypeVar("T")


@dataclass(frozen=True, eq=False, repr=False)
class Network(ArrayValue):
    """A frozen value that holds counts and coefficients, and never rows.

    `fit`, `learn`, `release`, `from_tables`, `with_posterior` and `load` make one. `print` shows
    its summary and tables. To JAX it is static, so `jit` compiles once for each network.

    Attributes:
        columns: In the order in which rows come out, which is the file's.
        prior: Pseudo-rows per row of a table; None if the tables were given, not fitted.
        spec: How a file's columns become the network's.
        reading: What the fit read; None for given tables and for a private release.
        uncertainty: What its intervals rest on.
        links: Edges among the graph's roots, which `fit` adds where the data shows them to be
            dependent. They are not causes.
        full_graph: The graph with the links.
        nodes: Each column with its parents in the full graph, parents first.
    """

    graph: Graph
    columns: Mapping[str, Column]
    families: Mapping[str, Family]
    prior: float | None = None
    spec: Spec = field(default_factory=Spec)
    reading: Reading | None = None
    uncertainty: Uncertainty = field(default_factory=NoUncertainty)
    links: tuple[Edge, ...] = ()
    full_graph: Graph = field(init=False, compare=False)
    nodes: Mapping[str, Node] = field(init=False, compare=False)
    _derived: dict[Any, Any] = field(init=False, default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        for part in (self.columns, self.families):
            if unmatched := set(part) ^ set(self.graph.nodes):
                raise InputError(
                    "A network needs one column and one conditional for each node of its graph, "
                    f"and these do not match: {listing(sorted(unmatched))}."
                )
        object.__setattr__(self, "graph", with_short_names(self.graph, self.columns))
        if not {name for link in self.links for name in link} <= set(self.graph.roots):
            raise InputError("A network's links may join only columns that have no parents.")
        full_graph = self.graph.with_edges(self.links) if self.links else self.graph
        object.__setattr__(self, "full_graph", full_graph)
        nodes = nodes_of(full_graph, self.columns)
        families = {name: self.families[name] for name in nodes}
        for name, value in {"columns": self.columns, "families": families, "nodes": nodes}.items():
            object.__setattr__(self, name, MappingProxyType(dict(value)))  # type: ignore[call-overload]
        for name, node in nodes.items():
            try:
                self._check(node)
            except ValueError as error:
                raise InputError(
                    f"The conditional of {quoted(name)} is not valid: {error}."
                ) from None

    def _check(self, node: Node) -> None:
        family = self.families[node.name]
        if isinstance(family, Discrete) != node.has_states:
            raise ValueError(f"a {node.kind} column cannot have a {family.tag}")
        family.check(node)
        self.uncertainty.check(node, family)

    def __eq__(self, other: object) -> bool:
        """Equal graphs may list parents in another order, and a table's axes follow that."""
        return (
            isinstance(other, Network)
            and super().__eq__(other)
            and all(node.parents == other.nodes[name].parents for name, node in self.nodes.items())
        )

    def __hash__(self) -> int:
        return hash(self.graph)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = dict(self.columns), dict(self.families), self.prior, self.spec
        return Network, (self.graph, *parts, self.reading, self.uncertainty, self.links)

    @property
    def privacy(self) -> Privacy | None:
        """The guarantee of a private release; None for any other network."""
        return self.uncertainty.privacy if isinstance(self.uncertainty, ReleaseNoise) else None

    @property
    def design_effects(self) -> Mapping[str, float]:
        return self.uncertainty.design_effects if isinstance(self.uncertainty, Posterior) else {}

    @property
    def mean_effects(self) -> Mapping[str, float]:
        return self.uncertainty.mean_effects if isinstance(self.uncertainty, Posterior) else {}

    @property
    def completions(self) -> Completions:
        return self.uncertainty.completions if isinstance(self.uncertainty, Posterior) else ()

    @property
    def pair_tables(self) -> tuple[PairTable, ...]:
        return self.uncertainty.pair_tables if isinstance(self.uncertainty, Posterior) else ()

    @property
    def rows(self) -> int:
        """How many it was fitted to. For a release that is noisy, and for given tables it is 0."""
        source = self.reading or self.privacy
        return source.rows if source else 0

    def labels(self, name: str) -> tuple[Label, ...]:
        """A categorical column's labels, in the order of their codes."""
        column = self.columns[self.graph.find(name)]
        if not column.is_categorical:
            raise InputError(f"{quoted(name)} holds numbers, so it has no labels.")
        return column.labels

    def table(self, name: str) -> pd.DataFrame:
        """A column's conditional distribution, with a row for each combination of its parents.

        A categorical column has a probability for each label, and a number its mean, sd and
        quantiles. A normal column has `mean` and `sd`, or `intercept`, slopes and `sd`. A lognormal
        one has `P(0)`, and then the same for the log of its other values.

        Where a number is a parent, or the combinations are too many, the rows are instead a few
        values of each parent, with odds ratios or differences in the mean.
        """
        name = self.graph.find(name)
        return self.families[name].summary(self.nodes[name], self.posteriors([name])[0][name])

    def counts(self, name: str) -> pd.DataFrame:
        """The rows behind `table`; fractional where blanks were filled in or noise was added."""
        name = self.graph.find(name)
        counts = self.families[name].row_counts(self.nodes[name])
        if counts is not None:
            return counts
        if self.privacy:
            raise InputError(
                f"This release did not count {quoted(name)} by its parents. Ask for its `table`."
            )
        if self.nodes[name].has_states and not self.discrete(name).is_listed(self.nodes[name]):
            raise InputError(
                f"{quoted(name)} has too many combinations of parents to keep their counts. "
                'Give it conditional = "table" in the spec if you need them.'
            )
        raise InputError(
            f"{quoted(name)} has no counts: its table was given, drawn, or fixed by its parent."
        )

    def posteriors(self, names: Collection[str]) -> list[Families]:
        """The named families as intervals draw from them: once for each imputation of blanks."""
        families = {name: family for name, family in self.families.items() if name in names}
        return self.uncertainty.posteriors(self.nodes, families)

    def discrete(self, name: str) -> Discrete:
        """The conditional of a column with states."""
        return as_discrete(self.families[name])

    def probabilities(self, name: str) -> Array:
        """The table of a column with states, with shape (*parents' states, states)."""
        return self.discrete(name).table

    def linear(self, name: str) -> Linear:
        """A normal or lognormal column's parameters."""
        return as_continuous(self.families[name]).linear

    def states(self, rows: Rows) -> Rows:
        """Rows of codes and values as the states that inference works on."""
        return {name: self.columns[name].to_states(values) for name, values in rows.items()}

    def __repr__(self) -> str:
        return f"<Network {self.graph}{', private' if self.privacy else ''}>"

    def __str__(self) -> str:
        return self._summary().as_text()

    def _repr_html_(self) -> str:
        return self._summary().as_html()

    def _summary(self) -> Summary:
        sentences = [summary.on_rows(self.reading, self.prior)] if self.reading else []
        sections = [Section.of(x, self.families[n], self.table(n)) for n, x in self.nodes.items()]
        return Summary(sentences + remarks(self) + privacy_statement(self), self.graph, sections)


def remarks(net: Network) -> list[str]:
    """Sentences on what a fit made of the columns, the roots, the units and the blanks."""
    if not net.reading:
        return []
    return [
        *summary.on_columns(net.reading),
        *summary.on_links(net.links),
        *summary.on_design(net.reading, net.spec, net.design_effects),
        *summary.on_blanks(net.reading, net.columns),
    ]


def privacy_statement(net: Network) -> list[str]:
    """One sentence on whether it is private. For a release, more on what it is good for."""
    if net.privacy:
        return [*guarantee(net.privacy), *noise_statement(net.privacy, net.columns)]
    if not net.uncertainty.has_intervals:
        return ["Not private: these tables were given, and carry no guarantee."]
    if any(family.is_drawn for family in net.families.values()):
        return ["Not private: this model holds posterior draws, and carries no guarantee."]
    return ["Not private: this model holds exact counts. `release` makes one to share."]


@wrapt.when_imported("jax")
def _register_with_jax(jax: Any) -> None:
    """Runs once JAX is loaded, before or after this module. Fits and queries never load it."""
    jax.tree_util.register_static(Network)


def check_network(net: object) -> None:
    if not isinstance(net, Network):
        raise InputError(f"Expected a Network from `fit` or `load`, not a {type(net).__name__}.")


def per_network(compute: Callable[..., T]) -> Callable[..., T]:
    """Caches `compute(net, *hashables)` on the network, so that the results die with it."""

    @functools.wraps(compute)
    def cached(net: Network, *arguments: Any) -> T:
        key = (compute, *arguments)
        result = net._derived.get(key)
        if result is None:
            if len(net._derived) >= _MOST_CACHED:
                net._derived.clear()
            result = net._derived[key] = compute(net, *arguments)
        return result

    return cached
