"""`fit` and `update`: from tables to a network."""

import dataclasses
import math
import numbers
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ihh_er.base.errors import InputError, quoted
from ihh_er.families.categorical import DEFAULT_PRIOR
from ihh_er.families.lognormal import Lognormal
from ihh_er.families.statistics import Fitted, as_if_seen, merge, widen
from ihh_er.fitting.e_step import Incomplete
from ihh_er.fitting.em import Families, fill_blanks
from ihh_er.fitting.imputation import COMPLETIONS, completions
from ihh_er.fitting.tallies import Tallies
from ihh_er.graph.graph import Graph
from ihh_er.network.network import Network, check_network
from ihh_er.network.provenance import Reading
from ihh_er.network.skeleton import Skeleton
from ihh_er.schema.er_spec import spec_with_graph
from ihh_er.schema.spec import Spec, SpecLike
from ihh_er.tables.chunks import no_rows, read_chunks, refuse_negatives
from ihh_er.tables.column_kinds import settle_columns, widened_columns
from ihh_er.tables.encode import decode
from ihh_er.tables.sources import Data, open_tables
from ihh_er.tables.table import Table


def fit(
    data: Data,
    graph: str | Graph | None = None,
    *,
    spec: SpecLike = None,
    prior: float = DEFAULT_PRIOR,
    encoding: str | None = None,
) -> Network:
    """Fits a network to a frame, a file or a list of them.

    The fit is in closed form and streams the data. Blanks are filled by EM, and no row is dropped.

    Args:
        graph: Takes the place of the spec's. With neither, the graph is the ER model's.
        spec: A TOML file or a dict that says how the data's columns become the network's.
        prior: Pseudo-rows per parent combination, spread evenly over the labels. The default is
            Jeffreys' prior for a yes/no column, and 0 is maximum likelihood.
        encoding: The text encoding of CSV files, if it is not UTF-8.
    """
    if not isinstance(prior, numbers.Real) or not 0 <= float(prior) < math.inf:
        raise InputError(f"`prior` is a number of pseudo-rows, 0 or more, not {prior!r}.")
    rules, graph = spec_with_graph(spec, graph)
    rules = rules.but(encoding=encoding)
    tables = open_tables(data, rules, graph.nodes)
    shape = Skeleton(graph, settle_columns(tables, graph.nodes, rules))
    undecided = [
        name
        for name, node in shape.nodes.items()
        if not node.size and not rules.column(name).kind and not graph.children(name)
    ]
    return _fit(tables, shape, rules, float(prior), undecided)


def update(net: Network, data: Data | Mapping[str, Any], *, encoding: str | None = None) -> Network:
    """The network with more rows counted in. The data may bring labels that are new to it.

    With no blanks this equals fitting all the rows at once. With blanks, those of earlier rows
    stay as they were filled, since a network keeps no rows.
    """
    check_network(net)
    if net.privacy:
        raise InputError(
            "A private network cannot be updated: exact counts would void its guarantee. "
            "Release the new data by itself."
        )
    if net.prior is None:
        raise InputError(
            "This network has tables but no counts to add to. Use `fit` with its graph."
        )
    data = decode(net, data) if isinstance(data, Mapping) else data
    tables = open_tables(data, net.spec.but(encoding=encoding), net.graph.nodes)
    shape = Skeleton(net.graph, widened_columns(tables, net.columns, net.spec))
    return _fit(tables, shape, net.spec, net.prior, earlier=net)


def _fit(
    tables: Sequence[Table],
    shape: Skeleton,
    spec: Spec,
    prior: float,
    undecided: Collection[str] = (),
    earlier: Network | None = None,
) -> Network:
    tallies = Tallies(shape.nodes, prior, undecided)
    for chunk in read_chunks(tables, shape.columns, spec):
        refuse_negatives(chunk, shape.columns)
        tallies.add(chunk.rows)
    if not tallies.rows:
        raise no_rows(tables[0].name)
    families = tallies.chosen()
    columns = {
        name: dataclasses.replace(column, kind="lognormal")
        if isinstance(families[name], Lognormal)
        else column
        for name, column in shape.columns.items()
    }
    before = earlier.reading if earlier and earlier.reading else Reading(0, 0, {}, 0, True)
    blanks = Counter(before.blanks) + tallies.blanks
    for name in blanks:
        if blanks[name] == before.rows + tallies.rows:
            raise InputError(
                f"{tables[0].name}, column {quoted(name)} has no values. Leave it out of the graph."
            )
    counted = families
    starts: Sequence[Families] = []
    names: list[str] = []
    if earlier:
        old = {name: earlier.statistics(name) for name in shape.nodes}
        counted = _merged(old, families, earlier, shape)
        starts = [counted | _merged(own, families, earlier, shape) for own in earlier.completions]
        names = list(earlier.completions[0]) if earlier.completions else []

    net, iterations, converged = Network(shape.graph, columns, counted, prior, spec), 0, True
    if unfilled := tallies.incomplete():
        rows = Incomplete(net, *unfilled)
        families, iterations, converged = fill_blanks(rows, counted)
        net = dataclasses.replace(net, families=families)
        starts = completions(rows, starts or [counted] * COMPLETIONS, iterations)
        names += rows.names
    ends = tuple({n: as_if_seen(own[n]) for n in shape.nodes if n in names} for own in starts)
    reading = Reading(
        rows=before.rows + tallies.rows,
        empty_rows=before.empty_rows + sum(table.empty_rows for table in tables),
        blanks={name: blanks[name] for name in shape.nodes if name in blanks},
        iterations=before.iterations + iterations,
        converged=before.converged and converged,
    )
    return dataclasses.replace(net, reading=reading, completions=ends)


def _merged(old: Families, new: Families, earlier: Network, shape: Skeleton) -> dict[str, Fitted]:
    """The earlier network's `old` families, moved to where their labels now are, plus `new`."""
    merged = {}
    for name, family in old.items():
        node = shape.nodes[name]
        positions = [
            [shape.columns[axis].labels.index(label) for label in earlier.labels(axis)]
            for axis in node.family
            if shape.columns[axis].is_categorical
        ]
        merged[name] = merge(widen(family, node, positions), new[name])
    return merged
