"""`update`: a network with more rows counted in, or a refusal where that would not be right.

Each family adds the rows in its own way. A number keeps its states, so that what was learned of
them stays valid.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.cases import Cases, CaseSource
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.threads import for_each_column
from ihh_er.families.node import Node
from ihh_er.families.protocol import Counted, Family, Moves, Settings, cannot_update
from ihh_er.families.table import WELL_FILLED
from ihh_er.fitting import blanks, design_effects
from ihh_er.fitting.blanks import Fate
from ihh_er.fitting.estimation import reading_of, settings_of
from ihh_er.fitting.filling.em import with_blanks_filled
from ihh_er.fitting.margins import with_margins
from ihh_er.fitting.pair_tables import with_more_rows
from ihh_er.guess.export import with_guessed_unit
from ihh_er.guess.network import widened_columns
from ihh_er.network.network import Network, check_network
from ihh_er.network.provenance import Reading
from ihh_er.network.skeleton import nodes_of
from ihh_er.network.uncertainty import Posterior
from ihh_er.regression.features import Features, features_of, widened
from ihh_er.schema.column import Column
from ihh_er.schema.ranges import Ranges, span
from ihh_er.tables.dataset import Dataset, read_dataset, read_tallies
from ihh_er.tables.encode import decode
from ihh_er.tables.readers.sources import Data, open_tables

F = TypeVar("F", Family, Counted)

_COARSE = 0.05  # of the rows in one state of a number: three times what a fit puts in any


def update(net: Network, data: Data | Mapping[str, Any], *, encoding: str | None = None) -> Network:
    """The network with more rows counted in. They may bring labels and values that are new to it.

    For tables, and normal and lognormal columns, with no blanks to fill, this equals fitting all
    the rows at once. A regression is within its own error of that. A network keeps no rows, so
    earlier blanks stay as they were filled, and its graph and the form of each conditional stay
    too. Where the new rows call for another form, it raises an error that says to fit again.
    """
    _check_updatable(net)
    data = decode(net, data) if isinstance(data, Mapping) else data
    spec = net.spec.but(encoding=encoding)
    tables = open_tables(data, spec, net.graph.nodes)
    columns = widened_columns(tables, net.columns, spec)
    _check_labels(net, columns)
    spec = with_guessed_unit(tables, spec, columns)
    scopes = [node.members for node in net.nodes.values()]
    scopes += [table.columns for table in net.pair_tables]
    if tallies := read_tallies(tables, columns, spec, scopes):
        added = Reading(tallies.rows, sum(table.empty_rows for table in tables), {}, 0, True)
        return _Addition(net, columns, tallies).network(added)

    dataset = read_dataset(tables, columns, spec)
    fates = {name: _fate(net, name) for name in dataset.blanks if name not in _reading(net).blanks}
    dataset = dataset.with_columns({name: _with_values(dataset, name) for name in columns})
    dataset = dataset.with_blank_states([name for name, fate in fates.items() if fate.is_state])
    added = reading_of(dataset, fates)
    addition = _Addition(net, dataset.columns, dataset.cases)
    updated = with_blanks_filled(addition.network(added), dataset.cases, addition.refitted)
    updated = with_margins(updated) if net.uncertainty.allows_for_missing_edges else updated
    return _with_design_effects(updated, dataset)


def _check_updatable(net: Network) -> None:
    check_network(net)
    if net.privacy:
        raise InputError(
            "A private network cannot be updated: exact counts would void its guarantee. "
            "Release the new data by itself."
        )
    if not net.reading:
        raise InputError(
            "This network has tables but no counts to add to. Use `fit` with its graph."
        )
    if any(family.is_drawn for family in net.families.values()):
        raise InputError(
            "This network holds posterior draws, which cannot take more rows. Run the sampler "
            "again on all of the rows, and pass its draws to `with_posterior`."
        )
    if net.spec.weight:
        raise cannot_update("Survey weights are relative to the other rows of their own file")


def _reading(net: Network) -> Reading:
    assert net.reading
    return net.reading


def _check_labels(net: Network, columns: Mapping[str, Column]) -> None:
    """A graph that was learned without a label may lack the edges that it needs."""
    for name, column in columns.items() if net.uncertainty.allows_for_missing_edges else ():
        if new := [label for label in column.labels if label not in net.columns[name].labels]:
            raise cannot_update(
                f"{quoted(new[0])} is a new label of {quoted(name)}, and the graph was learned "
                "without it"
            )


def _fate(net: Network, name: str) -> Fate:
    """For a column that had no blanks before."""
    members = (net.nodes[member] for member in (name, *net.full_graph.children(name)))
    is_large = any(x.has_states and not net.discrete(x.name).is_tabulated for x in members)
    stated = blanks.stated_fate(net.columns[name], net.spec)
    return stated or (blanks.TOO_LARGE if is_large else blanks.AT_RANDOM)


def _with_values(dataset: Dataset, name: str) -> Column:
    """The column, whose ranges take in its new values if it is a number."""
    column = dataset.columns[name]
    if not column.ranges:
        return column
    known = Cases(dataset.values, dataset.weights).complete([name])
    ranges = _recounted(column.ranges, known.rows[name], known.each)
    low, high = ranges.bounds
    blurred = np.where(low < high, ranges.counts, 0)
    if blurred.max() > max(WELL_FILLED, _COARSE * ranges.counts.sum()):
        state = blurred.argmax()
        raise cannot_update(
            f"The model cannot tell apart the values of {quoted(name)} from "
            f"{span(low[state], high[state])}, and there are now {blurred[state]:,.0f} rows there"
        )
    return replace(column, ranges=ranges)


def _recounted(ranges: Ranges, values: Array, weights: Array) -> Ranges:
    """The same states. A value that is in no piece becomes one, in the nearest state."""
    piece = np.maximum(np.searchsorted(ranges.low, values, "right") - 1, 0)
    is_inside = (ranges.low[piece] <= values) & (values <= ranges.high[piece])
    rows = ranges.rows + np.bincount(piece[is_inside], weights[is_inside], len(ranges.rows))
    singles, position = np.unique(values[~is_inside], return_inverse=True)
    old = ranges.low, ranges.high, rows, ranges.state
    new = singles, singles, np.bincount(position, weights[~is_inside]), ranges.states(singles)
    order = np.argsort(np.append(ranges.low, singles))
    return Ranges(ranges.step, *(np.append(*pair)[order] for pair in zip(old, new, strict=True)))


class _Addition:
    """The new rows, beside the network that they are added to."""

    def __init__(self, net: Network, columns: Mapping[str, Column], source: CaseSource) -> None:
        self._net, self._columns, self._source = net, columns, source
        self._moves = _moves(net.columns, columns)
        self._settings: Settings = settings_of(net.spec, columns)._replace(
            features=self._features(), is_compact=net.uncertainty.allows_for_missing_edges
        )

    def _features(self) -> dict[str, Features]:
        """Those that the families have, with the new rows counted. New states need new ones."""
        features: dict[str, Features] = {}
        for name, node in self._net.nodes.items():
            features |= self._net.families[name].features(node)
        for name, old in features.items():
            column = self._columns[name]
            added = self._source.complete([name]).counts([name], [column.states])
            move = self._moves[name]
            has_new_blank = column.has_blank_state > self._net.columns[name].has_blank_state
            counts = widened(old.counts, move, column.states, 0) + added
            if len(move) == column.states:
                features[name] = replace(old, counts=counts)
            elif len(old.unmarked) and not has_new_blank:
                features[name] = replace(old.with_rare_labels(move, column.states), counts=counts)
            else:
                features[name] = Features.of(column, counts)
        return features

    def _added_to(self, family: F, node: Node, filled: Cases | None = None) -> F:
        cases = self._source.complete(node.members)
        cases = node.merged(cases + filled if filled else cases)
        return family.updated(node, self._moves, cases, self._settings)

    def refitted(self, node: Node, family: Family, filled: Cases) -> Family:
        return self._added_to(self._net.families[node.name], node, filled)

    def network(self, added: Reading) -> Network:
        """With the new rows' known cells counted in."""
        net, nodes = self._net, nodes_of(self._net.full_graph, self._columns)
        families = for_each_column(
            "Updating", lambda name: self._added_to(net.families[name], nodes[name]), list(nodes)
        )
        completions = tuple(
            {name: self._added_to(x, nodes[name]).as_if_seen() for name, x in filled.items()}
            for filled in net.completions
        )
        tables = tuple(
            with_more_rows(x, self._source, self._columns, self._moves) for x in net.pair_tables
        )
        return replace(
            net,
            columns=self._columns,
            families=families,
            reading=_summed(_reading(net), added, self._columns),
            uncertainty=replace(_posterior(net), completions=completions, pair_tables=tables),
        )


def _posterior(net: Network) -> Posterior:
    assert isinstance(net.uncertainty, Posterior)
    return net.uncertainty


def _moves(before: Mapping[str, Column], after: Mapping[str, Column]) -> Moves:
    moves = {}
    for name, column in before.items():
        position = {str(label): code for code, label in enumerate(after[name].labels)}
        recorded = [position[str(x)] for x in column.labels] or range(column.recorded_states)
        blank = [after[name].states - 1] if column.has_blank_state else []
        if column.has_states:
            moves[name] = np.array([*recorded, *blank])
    return moves


def _summed(before: Reading, added: Reading, columns: Mapping[str, Column]) -> Reading:
    total = Counter(before.blanks) + Counter(added.blanks)
    return replace(
        before,
        rows=before.rows + added.rows,
        empty_rows=before.empty_rows + added.empty_rows,
        blanks={name: total[name] for name in columns if name in total},
        blank_reasons={**before.blank_reasons, **added.blank_reasons},
    )


def _with_design_effects(net: Network, dataset: Dataset) -> Network:
    """They never fall, since the new rows' units may be among the earlier ones."""
    if dataset.is_simple:
        return net
    features = features_of(dataset.columns, dataset.cases)
    if net.uncertainty.allows_for_missing_edges:
        of_new_rows = design_effects.of_means(dataset, features)
    else:
        of_new_rows = design_effects.of_conditionals(dataset, net.nodes, net.families, features)
    share = dataset.rows / net.rows
    before = {name: net.design_effects.get(name, 1.0) for name in of_new_rows}
    effects = {n: x + share * max(of_new_rows[n] - x, 0) for n, x in before.items()}
    spec = replace(net.spec, unit=dataset.spec.unit)
    uncertainty = replace(_posterior(net), design_effects=effects, mean_effects={})
    return replace(net, spec=spec, uncertainty=uncertainty)
