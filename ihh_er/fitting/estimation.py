"""From rows and a graph to a network: the blanks' fate, each conditional, EM and uncertainty."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

from ihh_er.base.arrays import is_blank
from ihh_er.base.cases import Cases, CaseSource
from ihh_er.base.limits import MAX_FILLED_CELLS
from ihh_er.base.threads import for_each_column
from ihh_er.families.node import TABULATED_CELLS, Node
from ihh_er.families.protocol import Counted, Family, Settings
from ihh_er.families.registry import choose_family, stated_family
from ihh_er.fitting import blanks, design_effects
from ihh_er.fitting.blanks import Fate
from ihh_er.fitting.filling.e_step import incomplete_rows
from ihh_er.fitting.filling.em import with_blanks_filled
from ihh_er.graph.graph import Graph
from ihh_er.network.network import Network
from ihh_er.network.provenance import Reading
from ihh_er.network.skeleton import check_table_sizes, nodes_of
from ihh_er.network.uncertainty import Families, Posterior
from ihh_er.regression.features import features_of
from ihh_er.schema.column import Column
from ihh_er.schema.spec import Spec
from ihh_er.tables.dataset import Dataset

_QUICK_EM = 5_000_000  # cells of arithmetic in one E-step with regressions: a twentieth of a second


def with_features(
    settings: Settings, columns: Mapping[str, Column], source: CaseSource
) -> Settings:
    return settings._replace(features=features_of(columns, source))


def settings_of(spec: Spec, columns: Mapping[str, Column]) -> Settings:
    """What the spec says of the conditionals."""
    stated = {name: spec.column(name).conditional for name in columns}
    return Settings(stated={name: form for name, form in stated.items() if form})


def fit_families(
    nodes: Mapping[str, Node], source: CaseSource, settings: Settings, rows: int = 1
) -> dict[str, Family]:
    """Each to the rows that have all of it. `rows` is about how many that is."""
    stated = {name: stated_family(node, settings) for name, node in nodes.items()}
    counted = [nodes[n] for n, family in stated.items() if family and issubclass(family, Counted)]
    check_table_sizes(counted)

    def fitted(name: str) -> Family:
        node = nodes[name]
        cases = node.merged(source.complete(node.members))
        return choose_family(node, cases, settings).fit(node, cases, settings)

    return for_each_column("Fitting", fitted, list(nodes), rows)


def fit_network(
    dataset: Dataset, graph: Graph, settings: Settings, ready: Families = MappingProxyType({})
) -> Network:
    """The numbers of `dataset` have their ranges.

    Args:
        ready: Families that were fitted to these rows with every blank as a state.
    """
    fates = {name: _fate(name, graph, dataset, settings) for name in dataset.blanks}
    while True:
        shaped = dataset.with_blank_states([name for name, fate in fates.items() if fate.is_state])
        settings = with_features(settings, shaped.columns, shaped.cases)
        net = _of_known_cells(shaped, graph, settings, ready, fates)
        costly = _too_costly_to_fill(net, shaped.cases)
        if not costly:
            break
        fates |= dict.fromkeys(costly, blanks.TOO_LARGE)

    @functools.cache
    def seen(name: str) -> Cases:
        return net.nodes[name].merged(shaped.cases.complete(net.nodes[name].members))

    def refitted(node: Node, family: Family, filled: Cases) -> Family:
        return family.refitted(node, seen(node.name) + filled, settings)

    filled = with_blanks_filled(net, shaped.cases, refitted)
    effects = design_effects.of_conditionals(shaped, net.nodes, filled.families, settings.features)
    mean_effects = design_effects.of_means(shaped, settings.features)
    return replace(filled, uncertainty=Posterior(effects, filled.completions, mean_effects))


def _fate(name: str, graph: Graph, dataset: Dataset, settings: Settings) -> Fate:
    fate = blanks.stated_fate(dataset.columns[name], dataset.spec)
    fate = fate or blanks.telling_fate(name, graph, dataset)
    if fate:
        return fate
    for member in (name, *graph.children(name)):
        node = Node.of(member, graph.parents(member), dataset.columns)
        if node.has_states and node.cells > TABULATED_CELLS:
            family = choose_family(node, dataset.cases.complete(node.members), settings)
            if not issubclass(family, Counted):
                return blanks.TOO_LARGE
    return blanks.AT_RANDOM


def _of_known_cells(
    dataset: Dataset, graph: Graph, settings: Settings, ready: Families, fates: Mapping[str, Fate]
) -> Network:
    """The network in which each family is fitted to the rows that have all of it."""
    nodes = nodes_of(graph, dataset.columns)
    to_fill = {name for name, fate in fates.items() if not fate.is_state}
    families = {name: x for name, x in ready.items() if to_fill.isdisjoint(nodes[name].members)}
    others = {name: node for name, node in nodes.items() if name not in families}
    families |= fit_families(others, dataset.cases, settings, len(dataset.cases))
    reading, prior = reading_of(dataset, fates), settings.pseudo_rows
    return Network(graph, dataset.columns, families, prior, dataset.spec, reading, Posterior())


def reading_of(dataset: Dataset, fates: Mapping[str, Fate]) -> Reading:
    """The record of what was read, before any blanks are filled."""
    reasons = {name: fate.reason for name, fate in fates.items()}
    empty_rows = sum(table.empty_rows for table in dataset.tables)
    reading = Reading(dataset.rows, empty_rows, dataset.blanks, 0, True, reasons)
    return replace(reading, repeated=dataset.found_units)


def _too_costly_to_fill(net: Network, cases: Cases) -> list[str]:
    """The columns in regressions whose blanks EM would be slow on, if the spec leaves them open."""
    refitted = (net.nodes[name] for name, x in net.families.items() if not isinstance(x, Counted))
    members = {name for node in refitted for name in node.members}
    names = [name for name in net.columns if name in members and is_blank(cases.rows[name]).any()]
    names = [name for name in names if not net.spec.column(name).blanks]
    incomplete = incomplete_rows(net, cases) if names else None
    is_costly = incomplete and (incomplete.cost > _QUICK_EM or incomplete.cells > MAX_FILLED_CELLS)
    return names if is_costly else []
