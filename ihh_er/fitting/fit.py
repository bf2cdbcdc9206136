"""`fit`: from tables and a graph to a network."""

import math
import numbers
from collections.abc import Mapping, Sequence
from types import MappingProxyType

from ihh_er.base.arrays import Rows, length
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_FILLED_CELLS
from ihh_er.families.categorical import DEFAULT_PRIOR, TRACE_PRIOR, Categorical
from ihh_er.families.node import Node
from ihh_er.families.protocol import Counted, Family
from ihh_er.families.regression import TABULATED_CELLS
from ihh_er.fitting import choices, estimation, held_rows
from ihh_er.fitting.design_effects import with_units
from ihh_er.fitting.e_step import Incomplete, rows_to_fill
from ihh_er.fitting.estimation import Cases
from ihh_er.fitting.tallies import streamed_tallies
from ihh_er.graph.graph import Graph
from ihh_er.network.network import Network
from ihh_er.network.provenance import Reading
from ihh_er.network.skeleton import Skeleton, check_edges
from ihh_er.schema.column import Column
from ihh_er.schema.er_spec import spec_with_graph
from ihh_er.schema.spec import Spec, SpecLike, read_spec
from ihh_er.tables.counted import as_counted
from ihh_er.tables.kinds.survey import settle_columns
from ihh_er.tables.kinds.time_columns import with_named_time_columns
from ihh_er.tables.readers.sources import Data, open_tables
from ihh_er.tables.readers.table import Table

_QUICK_EM = 5_000_000  # cells of arithmetic in one E-step with regressions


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
    by EM, or are a state where they mean "does not apply". No row is dropped, and `print` says
    what was chosen.

    Args:
        graph: Takes the place of the spec's. With neither, the graph is the ER model's.
        spec: A TOML file or a dict that says how the data's columns become the network's. With its
            `unit`, intervals allow for the rows of one person being alike.
        prior: Pseudo-rows per row of a table, spread evenly over the labels; 0 is maximum
            likelihood. Passing it makes a table of every conditional among categorical columns.
            Otherwise tables have 1, which is Jeffreys' prior for a yes/no column.
        encoding: The text encoding of CSV files, if it is not UTF-8.
    """
    if prior is not None:
        if not isinstance(prior, numbers.Real) or not 0 <= float(prior) < math.inf:
            raise InputError(f"`prior` is a number of pseudo-rows, 0 or more, not {prior!r}.")
        prior = float(prior)
    stated = read_spec(spec)
    rules, graph = spec_with_graph(stated, graph)
    rules = rules.but(encoding=encoding)
    tables = as_counted(open_tables(data, rules, graph.nodes), rules)
    rules = with_named_time_columns(tables[0].header, graph.nodes, rules)
    columns, rules = settle_columns(tables, graph.nodes, rules)
    check_edges(graph, columns)
    net = _streamed(tables, graph, columns, rules, prior) or _held(
        tables, graph, columns, rules, prior
    )
    return with_units(net, tables, stated.unit)


def _held(
    tables: Sequence[Table],
    graph: Graph,
    columns: Mapping[str, Column],
    rules: Spec,
    prior: float | None,
) -> Network:
    values = held_rows.read_values(tables, columns, rules)
    for name, number in held_rows.blank_counts(values).items():
        if number == length(values):
            raise InputError(
                f"{tables[0].name}, column {quoted(name)} has no values. Leave it out of the graph."
            )
    columns = held_rows.with_ranges(columns, values, rules)
    return fit_values(tables, graph, columns, values, rules, prior)


def _shape(
    graph: Graph, columns: Mapping[str, Column], spec: Spec, prior: float | None
) -> Skeleton:
    """The skeleton in which every conditional that may turn out to be a regression is one."""
    nodes = (Node.of(name, graph.parents(name), columns) for name in graph.nodes)
    stated = {node.name: choices.stated_conditional(node, spec, prior) for node in nodes}
    return Skeleton(graph, columns, frozenset(name for name in stated if stated[name] != "table"))


def _streamed(
    tables: Sequence[Table],
    graph: Graph,
    columns: Mapping[str, Column],
    spec: Spec,
    prior: float | None,
) -> Network | None:
    """The network from one pass in flat memory, if it has no numbers and nothing is blank."""
    if any(column.kind == "number" for column in columns.values()):
        return None
    nodes, weight = (
        _shape(graph, columns, spec, prior).nodes,
        DEFAULT_PRIOR if prior is None else prior,
    )
    if not all(choices.can_be_table(node) for node in nodes.values() if node.is_regression):
        return None
    if not (found := streamed_tallies(tables, nodes, spec, weight)):
        return None
    counted, rows = found
    kept = _tables_among(nodes, counted, spec, prior)
    regressions = {}
    if thin := [name for name in nodes if name not in kept]:
        counts = {name: own.counts for name, own in counted.items() if isinstance(own, Categorical)}
        margins = {name: own.reshape(-1, own.shape[-1]).sum(0) for name, own in counts.items()}
        features = held_rows.features_of(columns, margins)
        cases = {name: Cases.of_counts(nodes[name], counts[name]) for name in thin}
        regressions = estimation.fit_regressions(nodes, features, cases)
    reading = Reading(rows, sum(table.empty_rows for table in tables), {}, 0, True)
    return Network(graph, columns, kept | regressions, weight, spec, reading)


def _tables_among(
    nodes: Mapping[str, Node], counted: Mapping[str, Counted], spec: Spec, prior: float | None
) -> dict[str, Counted]:
    """The tallied families that stay as they are, and do not become regressions."""
    kept = {}
    for name, family in counted.items():
        stated = choices.stated_conditional(nodes[name], spec, prior)
        if stated != "regression" and (own := choices.as_table(nodes[name], family, bool(stated))):
            kept[name] = own
    return kept


def fit_values(
    tables: Sequence[Table],
    graph: Graph,
    columns: Mapping[str, Column],
    values: Rows,
    spec: Spec,
    prior: float | None = None,
    ready: Mapping[str, Family] = MappingProxyType({}),
) -> Network:
    """The network of rows that are held in memory, as codes and values.

    Args:
        columns: With the ranges of their numbers.
        ready: Families that were fitted to these rows with every blank as a state.
    """
    blanks = held_rows.blank_counts(values)
    rows = held_rows.states_of(columns, values)
    chosen = {
        name: choices.blank_choice(name, graph, columns, rows, spec, prior) for name in blanks
    }
    while True:
        shaped = held_rows.with_blank_states(columns, [name for name in chosen if chosen[name][0]])
        rows, reasons = held_rows.states_of(shaped, values), {n: chosen[n][1] for n in chosen}
        empty_rows = sum(table.empty_rows for table in tables)
        reading = Reading(length(rows), empty_rows, blanks, 0, True, reasons)
        net, cases = _of_known_cells(graph, shaped, rows, spec, prior, reading, ready)
        if not (costly := _too_costly_to_fill(net, rows)):
            return estimation.with_blanks_filled(net, rows, cases)
        chosen |= dict.fromkeys(costly, (True, choices.TOO_LARGE))


def _of_known_cells(
    graph: Graph,
    columns: Mapping[str, Column],
    rows: Rows,
    spec: Spec,
    prior: float | None,
    reading: Reading,
    ready: Mapping[str, Family],
) -> tuple[Network, dict[str, Cases]]:
    """The network in which each family is fitted to the rows that have all of it."""
    nodes = _shape(graph, columns, spec, prior).nodes
    unknown = held_rows.blank_counts(rows).keys()
    kept = {name: own for name, own in ready.items() if unknown.isdisjoint(nodes[name].members)}
    for name, node in nodes.items():
        is_open = node.is_regression and name not in kept and not spec.column(name).conditional
        if is_open and (fixed := choices.as_determined(node, rows)):
            is_small = node.cells <= TABULATED_CELLS
            kept[name] = estimation.tally(node, rows, TRACE_PRIOR) if is_small else fixed
    counted = {
        name: estimation.tally(node, rows, prior)
        for name, node in nodes.items()
        if name not in kept and choices.stated_conditional(node, spec, prior) != "regression"
    }
    kept |= _tables_among(nodes, counted, spec, prior)
    cases = {name: Cases.of_rows(node, rows) for name, node in nodes.items() if name not in kept}
    features = (
        held_rows.features_of(columns, held_rows.state_counts(columns, rows)) if cases else {}
    )
    families = {**kept, **estimation.fit_regressions(nodes, features, cases)}
    weight = DEFAULT_PRIOR if prior is None else prior
    return Network(graph, columns, families, weight, spec, reading), cases


def _too_costly_to_fill(net: Network, rows: Rows) -> list[str]:
    """The columns in regressions whose blanks EM would be slow on, if the spec leaves them open."""
    members = {name for node in net.nodes.values() if node.is_regression for name in node.members}
    open_names = [
        name
        for name in held_rows.blank_counts(rows)
        if name in members and not net.spec.column(name).blanks
    ]
    if not open_names or not (unfilled := rows_to_fill(net.nodes, rows)):
        return []
    incomplete = Incomplete(net, *unfilled)
    cells = sum(net.nodes[name].cells for name in incomplete.names)
    return open_names if incomplete.cost > _QUICK_EM or cells > MAX_FILLED_CELLS else []
