"""`fit`: from tables and a graph to a network."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ihh_er.base.errors import InputError, quoted
from ihh_er.base.pair_counts import PairCounts
from ihh_er.families.protocol import Settings
from ihh_er.fitting import design_effects, roots
from ihh_er.fitting.estimation import fit_families, fit_network, settings_of, with_features
from ihh_er.fitting.pair_tables import needs_rows, with_pair_tables
from ihh_er.graph.graph import Edge, Graph
from ihh_er.guess.export import with_guessed_unit
from ihh_er.guess.network import settle_columns
from ihh_er.guess.time_columns import with_named_time_columns
from ihh_er.network.network import Network
from ihh_er.network.provenance import Reading
from ihh_er.network.skeleton import nodes_of
from ihh_er.network.uncertainty import Posterior
from ihh_er.schema.column import Column
from ihh_er.schema.er_spec import ER_GRAPH, spec_with_graph
from ihh_er.schema.spec import Spec, SpecLike
from ihh_er.schema.verbs import spec_for
from ihh_er.search.constraints import check_graph
from ihh_er.tables.dataset import Dataset, as_stated, read_dataset, read_tallies
from ihh_er.tables.readers.sources import Data, open_tables
from ihh_er.tables.readers.table import Table


def fit(
    data: Data,
    graph: str | Graph | None = None,
    *,
    spec: SpecLike = None,
    prior: float | None = None,
    encoding: str | None = None,
) -> Network:
    """Fits a network with a given graph to a frame, a file or a list of them.

    A conditional is a table where the rows fill one, and otherwise a regression. Blanks are filled
    by EM, or are a state where they mean "does not apply". Columns without parents are linked where
    the data shows them to be dependent. No row is dropped, and `print` says what was chosen.

    Args:
        graph: Takes the place of the spec's. With neither, the graph is the ER model's.
        spec: A TOML file or a dict that says how the data's columns become the network's. With its
            `unit`, intervals allow for the rows of one person being alike.
        prior: Pseudo-rows per row of a table, spread evenly over the labels; 0 is maximum
            likelihood. Passing it makes a table of every conditional among categorical columns.
            Otherwise tables have 1, which is Jeffreys' prior for a yes/no column.
        encoding: The text encoding of CSV files, if it is not UTF-8.
    """
    if prior is not None and not (isinstance(prior, numbers.Real) and 0 <= float(prior) < math.inf):
        raise InputError(f"`prior` is a number of pseudo-rows, 0 or more, not {prior!r}.")
    stated = spec_for("fit", spec, encoding=encoding)
    rules, graph = spec_with_graph(stated, graph)
    rules = replace(rules, unit=stated.unit)  # the ER model's is for a release, which must have one
    tables = open_tables(data, rules, graph.nodes)
    rules = with_named_time_columns(tables[0].header, graph.nodes, rules)
    check_graph(graph, rules)
    columns, rules = settle_columns(tables, graph.nodes, rules)
    rules = with_guessed_unit(tables, rules, columns)
    settings = settings_of(rules, columns)._replace(
        prior=None if prior is None else float(prior),
        prefers_tables=prior is not None or graph == ER_GRAPH,
    )
    streamed = _from_tallies(tables, columns, rules, graph, settings)
    return streamed or _from_rows(read_dataset(tables, columns, rules), graph, settings)


def _linkable(graph: Graph, spec: Spec) -> tuple[str, ...]:
    return graph.roots if len(graph.roots) > 1 and spec.roots != "independent" else ()


def _from_tallies(
    tables: Sequence[Table],
    columns: Mapping[str, Column],
    spec: Spec,
    graph: Graph,
    settings: Settings,
) -> Network | None:
    """In flat memory, if counts are enough. Roots that may be linked take a second pass."""
    scopes = [node.members for node in nodes_of(graph, columns).values()]
    sizes = {name: columns[name].states for name in _linkable(graph, spec)}
    pairs = PairCounts(sizes) if sizes and all(sizes.values()) else None
    tallies = read_tallies(tables, columns, spec, scopes, pairs)
    suspects = roots.suspects(pairs, {}) if tallies and pairs else ()
    if suspects:
        tallies = read_tallies(tables, columns, spec, [*scopes, suspects])
    if not tallies:
        return None
    links: tuple[Edge, ...] = ()
    if suspects:
        linked = {name: columns[name] for name in suspects}
        links = roots.links_among(linked, tallies.complete(suspects), settings)
    nodes = nodes_of(graph.with_edges(links), columns)
    families = fit_families(nodes, tallies, with_features(settings, columns, tallies))
    reading = Reading(tallies.rows, sum(table.empty_rows for table in tables), {}, 0, True)
    prior = settings.pseudo_rows
    net = Network(graph, columns, families, prior, as_stated(spec), reading, Posterior(), links)
    return None if needs_rows(net) else net


def _from_rows(dataset: Dataset, graph: Graph, settings: Settings) -> Network:
    for name in dataset.empty_columns:
        raise InputError(
            f"{dataset.source}, column {quoted(name)} has no values. Leave it out of the graph."
        )
    dataset = dataset.with_ranges()
    links = roots.links_in(dataset, _linkable(graph, dataset.spec), settings)
    # Without these, the copies of one patient would pass for evidence.
    settings = settings._replace(design_effects=design_effects.of_means(dataset))
    net = fit_network(dataset, graph.with_edges(links), settings)
    with_states = [name for name in dataset.blanks if net.columns[name].has_blank_state]
    cases = dataset.with_blank_states(with_states).cases
    return with_pair_tables(replace(net, graph=graph, links=links), cases)
