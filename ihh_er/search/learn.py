"""`learn_graph`: the graph that the data supports, within what the analyst knows."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array, Rows, is_blank, length
from ihh_er.base.errors import InputError
from ihh_er.base.limits import MAX_LEARNED_COLUMNS
from ihh_er.families.lognormal import lognormal_gain
from ihh_er.families.node import Node
from ihh_er.families.statistics import tally
from ihh_er.graph.equivalence import reversible_edges
from ihh_er.graph.graph import Graph
from ihh_er.network.skeleton import Skeleton
from ihh_er.schema.column import Column
from ihh_er.schema.spec import Spec, SpecLike, read_spec
from ihh_er.search.bic import Scores, can_parent
from ihh_er.search.completion import complete
from ihh_er.search.constraints import Constraints, constraints_of
from ihh_er.search.edge_gains import Appraiser
from ihh_er.search.orderings import search
from ihh_er.tables.chunks import read_rows
from ihh_er.tables.column_kinds import column_names, survey
from ihh_er.tables.sources import Data, open_tables

Edges = str | Iterable[str | tuple[str, str]] | None

_RESTARTS, _PATIENCE = 6, 60
_ROUNDS = 3  # of learning a rough graph and filling the blanks under it
_SKEWED = 0.1  # log-likelihood per row that a lognormal must gain, as it cannot be a parent


class Support(NamedTuple):
    """What an edge rests on."""

    parent: str
    child: str
    score: float  # the BIC that the graph would lose without it
    oriented_by: str | None  # "data", "constraints", or None if it could point either way


class Learned(NamedTuple):
    graph: Graph
    edges: list[Support]  # strongest first
    rows: int
    left_out: Mapping[str, str]  # columns, and what they look like


def learn_graph(
    data: Data,
    tiers: Sequence[str | Sequence[str]] | None = None,
    require: Edges = None,
    forbid: Edges = None,
    *,
    max_parents: int | None = None,
    spec: SpecLike = None,
    encoding: str | None = None,
) -> Graph:
    """The graph with the best BIC that a search over orderings finds. It repeats from run to run.

    It takes every column but identifiers, free text, dates and the spec's `ignore`. Blanks are
    allowed. Each argument takes the place of the spec's key of that name.

    Args:
        tiers: Groups of columns in order of time. Nothing depends on a later tier.
        require: Edges that the graph must have, as in "A -> B; B -> C" or [("A", "B")].
        forbid: Edges that it must not have.
        max_parents: The most parents of any column.
    """
    rules = read_spec(spec).but(
        tiers=tiers, require=require, forbid=forbid, max_parents=max_parents, encoding=encoding
    )
    return learn(data, rules).graph


def learn(data: Data, spec: Spec) -> Learned:
    tables = open_tables(
        data, spec, [*spec.columns, *(name for tier in spec.tiers for name in tier)]
    )
    names = column_names(tables[0], spec)
    if len(names) > MAX_LEARNED_COLUMNS:
        raise InputError(
            f"{tables[0].name} has {len(names):,} columns, and a graph is learned over "
            f"{MAX_LEARNED_COLUMNS} at most. List some in the spec's `ignore`."
        )
    columns, left_out = survey(tables, names, spec)
    if not columns:
        raise InputError(f"{tables[0].name} has no column to model. `ihh-er inspect` shows why.")
    rows = read_rows(tables, columns, spec)
    for name in [name for name in columns if is_blank(rows[name]).all()]:
        left_out[name] = "empty"
        del columns[name], rows[name]
    rules = constraints_of(spec, list(columns))
    for i, (name, column) in enumerate(columns.items()):
        is_free = not spec.column(name).kind and not any(mask >> i & 1 for mask in rules.required)
        if column.kind == "normal" and is_free and _is_skewed(name, rows[name]):
            columns[name] = dataclasses.replace(column, kind="lognormal")

    appraiser = Appraiser(columns, rows)
    filled = complete(Skeleton(rules.graph(rules.required), columns), rows)
    has_blanks = any(is_blank(values).any() for values in rows.values())
    for _ in range(_ROUNDS if has_blanks else 0):
        rough = search(Scores(columns, rows, filled, rough=True), rules, restarts=1, patience=0)
        filled = complete(Skeleton(rules.graph(rough), columns), rows, filled)
    graph = rules.graph(search(Scores(columns, rows, filled), rules, _RESTARTS, _PATIENCE))
    if has_blanks:
        graph = _confirmed(graph, appraiser, rules)
    return Learned(graph, _supports(graph, appraiser, columns, rules), length(rows), left_out)


def _confirmed(graph: Graph, appraiser: Appraiser, rules: Constraints) -> Graph:
    """Drops the edges that only filled-in cells support, and adds those that they hid."""
    required, tried = set(rules.graph(rules.required).edges), set()
    while graph not in tried:  # edges are weighed on different rows, so this could go round
        tried.add(graph)
        present = [appraiser.worth(*edge, graph) for edge in graph.edges if edge not in required]
        weakest = sorted((edge for edge in present if edge.score <= 0), key=lambda edge: edge.score)
        for edge in (weakest or appraiser.missing(graph, rules.additions(graph)))[:1]:
            edges = {*graph.edges} ^ {(edge.parent, edge.child)}
            graph = Graph({b: [a for a in rules.names if (a, b) in edges] for b in rules.names})
    return graph


def _is_skewed(name: str, values: Array) -> bool:
    rows: Rows = {name: values[~is_blank(values)]}
    if rows[name].min() < 0:
        return False
    normal, lognormal = (
        tally(Node(name, kind, 0, (), (), ()), rows, 1) for kind in ("normal", "lognormal")
    )
    least = rows[name].min(where=rows[name] > 0, initial=np.inf)
    return lognormal_gain(normal, lognormal, least) > _SKEWED * length(rows)  # type: ignore[arg-type]


def _supports(
    graph: Graph, appraiser: Appraiser, columns: Mapping[str, Column], rules: Constraints
) -> list[Support]:
    one_way = [
        (a, b) for a, b in graph.edges if rules.bars(b, a) or not can_parent(columns[b], columns[a])
    ]
    open_to_data, still_open = reversible_edges(graph), reversible_edges(graph, one_way)
    supports = []
    for edge in graph.edges:
        by = None if edge in still_open else "constraints" if edge in open_to_data else "data"
        supports.append(Support(*edge, appraiser.worth(*edge, graph).score, by))
    return sorted(supports, key=lambda support: -support.score)
