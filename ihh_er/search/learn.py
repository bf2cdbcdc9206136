"""`learn`: the graph that the data supports, within what the analyst knows, and its fit."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ihh_er.base.arrays import is_blank
from ihh_er.base.errors import InputError, printable
from ihh_er.fitting import held_rows
from ihh_er.fitting.design_effects import with_units
from ihh_er.fitting.fit import fit_values
from ihh_er.graph.equivalence import reversible_edges
from ihh_er.graph.graph import Graph
from ihh_er.network.network import Network
from ihh_er.network.skeleton import can_parent, check_edges
from ihh_er.network.summary import columns_statement
from ihh_er.schema.spec import Spec, SpecLike, read_spec
from ihh_er.search.constraints import Constraints, constraints_of
from ihh_er.search.edge_gains import Appraiser
from ihh_er.search.structure import Structure, find_structure
from ihh_er.tables.counted import as_counted
from ihh_er.tables.kinds.survey import learnable_columns
from ihh_er.tables.readers.sources import Data, open_tables

Edges = str | Iterable[str | tuple[str, str]] | None
Tiers = Sequence[str | Sequence[str]] | None


class Support(NamedTuple):
    """What an edge rests on."""

    parent: str
    child: str
    score: float  # its log Bayes factor: for a table, the BIC that the graph would lose without it
    oriented_by: str | None  # "data", "constraints", or None if it could point either way


class Learned(NamedTuple):
    network: Network
    edges: list[Support]  # strongest first


def learn(
    data: Data,
    tiers: Tiers = None,
    require: Edges = None,
    forbid: Edges = None,
    *,
    max_parents: int | None = None,
    spec: SpecLike = None,
    encoding: str | None = None,
) -> Network:
    """A network whose graph is found in the data and then fitted. It repeats from run to run.

    It takes every column but identifiers, free text and the spec's `ignore` and `unit`. Of
    timestamps it takes the first one's weekday and hour, and the minutes to each later one. A
    warning to the "ihh_er" log says what it left out or made.

    Blanks are a state, so samples have them where real rows do. Each argument takes the place of
    the spec's key of that name.

    Args:
        tiers: Groups of columns in order of time. Nothing depends on a later tier.
        require: Edges that the graph must have, as in "A -> B; B -> C" or [("A", "B")].
        forbid: Edges that it must not have.
        max_parents: The most parents of any column.
    """
    rules = read_spec(spec).but(
        tiers=tiers, require=require, forbid=forbid, max_parents=max_parents, encoding=encoding
    )
    net = learn_with_support(data, rules).network
    for line in columns_statement(net):
        logging.getLogger("ihh_er").warning("%s", printable(line))
    return net


def learn_graph(
    data: Data,
    tiers: Tiers = None,
    require: Edges = None,
    forbid: Edges = None,
    *,
    max_parents: int | None = None,
    spec: SpecLike = None,
    encoding: str | None = None,
) -> Graph:
    """The graph of `learn`, which takes the same arguments."""
    return learn(
        data, tiers, require, forbid, max_parents=max_parents, spec=spec, encoding=encoding
    ).graph


def learn_with_support(data: Data, spec: Spec) -> Learned:
    tables = open_tables(
        data, spec, [*spec.columns, *(name for tier in spec.tiers for name in tier)]
    )
    tables = as_counted(tables, spec)
    columns, spec, unfit, made = learnable_columns(tables, spec)
    values = held_rows.read_values(tables, columns, spec) if columns else {}
    left_out = {**unfit, **{name: "empty" for name in columns if is_blank(values[name]).all()}}
    columns = {name: column for name, column in columns.items() if name not in left_out}
    values = {name: values[name] for name in columns}
    if not columns:
        raise InputError(f"{tables[0].name} has no column to model. `ihh-er inspect` shows why.")
    rules = constraints_of(spec, list(columns))
    check_edges(rules.graph(rules.required), columns)

    # The search takes every blank as a state. Any that are to be filled are filled in the fit.
    columns = held_rows.with_ranges(columns, values, spec)
    blanks = [name for name in held_rows.blank_counts(values) if columns[name].has_states]
    searched = held_rows.with_blank_states(columns, blanks)
    structure = find_structure(searched, held_rows.states_of(searched, values), rules, spec)
    kept = held_rows.with_blank_states(
        columns, [n for n in blanks if spec.column(n).blanks != "fill"]
    )
    rows = held_rows.states_of(kept, values)
    appraiser = Appraiser(kept, rows)
    if held_rows.blank_counts(rows):
        structure = _confirmed(structure, appraiser, rules)

    graph, whole = structure.graph, spec.but(graph=structure.graph, blanks=spec.blanks or "state")
    net = fit_values(tables, graph, columns, values, whole, ready=structure.families)
    assert net.reading
    by_default = {name: "`learn` keeps them" for name in blanks if not spec.column(name).blanks}
    reasons = {**net.reading.blank_reasons, **by_default}
    reading = dataclasses.replace(
        net.reading, blank_reasons=reasons, left_out=left_out, is_learned=True, from_times=made
    )
    return Learned(
        with_units(dataclasses.replace(net, reading=reading), tables, spec.unit),
        _supports(net, structure, appraiser, rules),
    )


def _confirmed(structure: Structure, appraiser: Appraiser, rules: Constraints) -> Structure:
    """Where blanks are to be filled, weighs the edges into tables again on the rows without any.

    A blank in a column hides what it knows, so that the search links its neighbours directly.
    """
    graph, tried = structure.graph, set()
    settled = {*rules.graph(rules.required).edges, *structure.evidence}
    regressions = {child for _, child in structure.evidence}
    while graph not in tried:  # edges are weighed on different rows, so this could go round
        tried.add(graph)
        present = [appraiser.worth(*edge, graph) for edge in graph.edges if edge not in settled]
        changes = sorted((edge for edge in present if edge.score <= 0), key=lambda edge: edge.score)
        missing = [] if changes else appraiser.missing(graph, rules.additions(graph))
        if changes := changes or [edge for edge in missing if edge.child not in regressions]:
            parent, child = changes[0][:2]
            parents = {name: list(graph.parents(name)) for name in rules.names}
            parents[child] = [
                name for name in rules.names if (name in parents[child]) != (name == parent)
            ]
            graph = Graph(parents)
    unchanged = (
        name for name in structure.families if graph.parents(name) == structure.graph.parents(name)
    )
    return Structure(
        graph, {name: structure.families[name] for name in unchanged}, structure.evidence
    )


def _supports(
    net: Network, structure: Structure, appraiser: Appraiser, rules: Constraints
) -> list[Support]:
    graph, columns = net.graph, net.columns
    one_way = [
        (a, b) for a, b in graph.edges if rules.bars(b, a) or not can_parent(columns[b], columns[a])
    ]
    open_to_data, still_open = reversible_edges(graph), reversible_edges(graph, one_way)
    supports = []
    for edge in graph.edges:
        by = None if edge in still_open else "constraints" if edge in open_to_data else "data"
        if edge in structure.evidence:  # the order of the columns set it, and was not searched
            supports.append(
                Support(*edge, structure.evidence[edge], "constraints" if edge in one_way else None)
            )
        else:
            supports.append(Support(*edge, appraiser.worth(*edge, graph).score, by))
    return sorted(supports, key=lambda support: -support.score)
