"""The network on which `do` acts, where a column that it sets is linked to other roots."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from ihh_er.graph.graph import Graph
from ihh_er.network.network import Network, per_network
from ihh_er.network.uncertainty import Posterior

T = TypeVar("T")


def under_intervention(net: Network, set_columns: frozenset[str]) -> Network:
    """A link is no cause, so the other roots keep the joint distribution that they had.

    Each set column gets a hidden twin, which holds the value that the column would have had, and
    takes its place in the links.
    """
    linked = set_columns.intersection(parent for parent, _ in net.links)
    return _with_twins(net, linked) if linked else net


@per_network
def _with_twins(net: Network, names: frozenset[str]) -> Network:
    twins = {name: f"{name} (had it not been set)" for name in net.nodes if name in names}

    def twinned(by_column: Mapping[str, T]) -> dict[str, T]:
        return {**by_column, **{twins[x]: by_column[x] for x in twins if x in by_column}}

    parents = {name: net.full_graph.parents(name) for name in net.nodes}
    for child in {child for _, child in net.links}:
        parents[child] = tuple(twins.get(parent, parent) for parent in parents[child])
    columns = {name: replace(column, name=name) for name, column in twinned(net.columns).items()}
    uncertainty = net.uncertainty
    if isinstance(uncertainty, Posterior):
        effects, completions = twinned(net.design_effects), tuple(map(twinned, net.completions))
        uncertainty = replace(uncertainty, design_effects=effects, completions=completions)
    return replace(
        net,
        graph=Graph(twinned(parents)),
        links=(),
        columns=columns,
        families=twinned(net.families),
        uncertainty=uncertainty,
    )
