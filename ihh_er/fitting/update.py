"""`update`: a network with more rows counted in.

Counts and moments are added exactly. A regression has no statistics of fixed size, so it is fitted
again, to the new rows and to a replay of the earlier ones: parents drawn from the network, each
with the whole of its conditional distribution as the outcome.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from scipy import sparse

from ihh_er.base.arrays import Array, Rows, concatenate, length, map_arrays, without_blanks
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.threads import for_each_column
from ihh_er.families.determined import Determined
from ihh_er.families.drawn import Drawn
from ihh_er.families.node import Node
from ihh_er.families.protocol import Counted, Rng
from ihh_er.families.regression import TABULATED_CELLS, Regression
from ihh_er.fitting import choices, estimation, held_rows
from ihh_er.fitting.design_effects import with_units
from ihh_er.fitting.estimation import Cases
from ihh_er.fitting.tallies import streamed_tallies
from ihh_er.inference.likelihood_weighting import particles
from ihh_er.network.network import Network, check_network
from ihh_er.network.provenance import Reading
from ihh_er.network.skeleton import Skeleton
from ihh_er.schema.column import Column
from ihh_er.tables.counted import as_counted
from ihh_er.tables.encode import decode
from ihh_er.tables.kinds.survey import widened_columns
from ihh_er.tables.readers.sources import Data, open_tables

_FEWEST_REPLAYED, _MOST_REPLAYED = 5_000, 50_000


def update(net: Network, data: Data | Mapping[str, Any], *, encoding: str | None = None) -> Network:
    """The network with more rows counted in. They may bring labels and values that are new to it.

    For tables, and normal and lognormal columns, with no blanks to fill, this equals fitting all
    the rows at once. Otherwise it is close to that: a network keeps no rows, so earlier blanks stay
    as they were filled, and a regression sees the earlier rows only as the network describes them.
    Each conditional stays a table or a regression, as it was.
    """
    check_network(net)
    if net.privacy:
        raise InputError(
            "A private network cannot be updated: exact counts would void its guarantee. "
            "Release the new data by itself."
        )
    if net.prior is None or not net.reading:
        raise InputError(
            "This network has tables but no counts to add to. Use `fit` with its graph."
        )
    if any(isinstance(family, Drawn) for family in net.families.values()):
        raise InputError(
            "This network holds posterior draws, which cannot take more rows. Run the sampler "
            "again on all of the rows, and pass its draws to `with_posterior`."
        )
    data = decode(net, data) if isinstance(data, Mapping) else data
    tables = open_tables(data, net.spec.but(encoding=encoding), net.graph.nodes)
    tables = as_counted(tables, net.spec)
    columns = widened_columns(tables, net.columns, net.spec)
    regressions, determined = net.columns_with(Regression), net.columns_with(Determined)
    nodes, before = Skeleton(net.graph, columns, regressions, determined).nodes, net.reading

    streamed, rows, blanks, reasons = None, {}, {}, dict(before.blank_reasons)
    if not regressions | determined and not any(column.ranges for column in columns.values()):
        streamed = streamed_tallies(tables, nodes, net.spec, net.prior)
    if not streamed:
        values = held_rows.read_values(tables, columns, net.spec)
        blanks = held_rows.blank_counts(values)
        chosen = {name: _blank_choice(net, name) for name in blanks if name not in before.blanks}
        reasons |= {name: reason for name, (_, reason) in chosen.items()}
        columns = held_rows.with_ranges(columns, values, net.spec)
        columns = held_rows.with_blank_states(columns, [name for name in chosen if chosen[name][0]])
        nodes, rows = (
            Skeleton(net.graph, columns, regressions, determined).nodes,
            held_rows.states_of(columns, values),
        )
    counted, added = streamed or (
        {
            n: estimation.tally(node, rows, net.prior)
            for n, node in nodes.items()
            if n not in regressions | determined
        },
        length(rows),
    )

    moves = {
        name: _moves(net.columns[name], column) for name, column in columns.items() if column.states
    }
    earlier = [
        {name: _moved(own, nodes[name], moves) + counted[name] for name, own in filled.items()}
        for filled in net.completions
    ]
    families: dict[str, Any] = {
        name: _moved(cast(Counted, net.families[name]), nodes[name], moves) + own
        for name, own in counted.items()
    }
    families |= {name: _still_determined(net, nodes[name], moves, rows) for name in determined}
    cases: dict[str, Cases] = {}
    if regressions:
        replay = _Replay(net, moves)
        cases = for_each_column(
            "Replaying",
            lambda name: _joined(replay.cases(name), Cases.of_rows(nodes[name], rows)),
            [name for name in nodes if name in regressions],
        )
        counts = held_rows.state_counts(columns, rows)
        features = held_rows.features_of(columns, {n: counts[n] + replay.counts(n) for n in counts})
        families |= estimation.fit_regressions(nodes, features, cases, before.is_learned)
    total = Counter(before.blanks) + Counter(blanks)
    reading = dataclasses.replace(
        before,
        rows=before.rows + added,
        empty_rows=before.empty_rows + sum(table.empty_rows for table in tables),
        blanks={name: total[name] for name in columns if name in total},
        blank_reasons=reasons,
    )
    merged = Network(
        net.graph, columns, families, net.prior, net.spec, reading, None, tuple(earlier)
    )
    merged = merged if streamed else estimation.with_blanks_filled(merged, rows, cases, earlier)
    return with_units(merged, tables, net.spec.unit if before.design_effects else None)


def _blank_choice(net: Network, name: str) -> tuple[bool, str]:
    """For a column that had no blanks before."""
    nodes = [net.nodes[member] for member in (name, *net.graph.children(name))]
    is_large = any(node.is_regression and node.cells > TABULATED_CELLS for node in nodes)
    return choices.stated_blanks(net.columns[name], net.spec) or (
        (True, choices.TOO_LARGE) if is_large else (False, choices.AT_RANDOM)
    )


def _moves(old: Column, new: Column) -> sparse.csr_array:
    """Shape (old states, new states): the share of each old state that is in each new one."""
    if old.ranges:
        values, rows = old.ranges.weighted_values()
        sources = old.ranges.states(values)
        targets, shares = new.to_states(values), rows / old.ranges.counts[sources]
    else:
        position = {str(label): code for code, label in enumerate(new.labels)}
        targets = np.array([position[str(label)] for label in old.labels])
        sources, shares = np.arange(len(targets)), np.ones(len(targets), np.int64)
    if old.has_blank_state:
        sources, targets = np.append(sources, old.states - 1), np.append(targets, new.states - 1)
        shares = np.append(shares, 1)
    return sparse.csr_array((shares, (sources, targets)), (old.states, new.states))


def _moved(family: Counted, node: Node, moves: Mapping[str, sparse.csr_array]) -> Counted:
    """The statistics, with each state's rows where that state now is."""
    axes = (*node.groups, node.name) if node.size else node.groups

    def move(array: Array) -> Array:
        for axis, name in enumerate(axes[: array.ndim]):
            last = np.moveaxis(array, axis, -1)
            moved = last.reshape(-1, last.shape[-1]) @ moves[name]
            array = np.moveaxis(moved.reshape(*last.shape[:-1], -1), -1, axis)
        return np.array(array, order="C")

    return cast(Counted, map_arrays(move, family))


def _still_determined(
    net: Network, node: Node, moves: Mapping[str, sparse.csr_array], rows: Rows
) -> Determined:
    image, parent = cast(Determined, net.families[node.name]).image, node.groups[0]
    old = {parent: moves[parent].argmax(axis=1), node.name: moves[node.name].argmax(axis=1)[image]}
    if found := Determined.of(node, concatenate([old, without_blanks(rows, node.members)])):
        return found
    raise InputError(
        f"In the model, {quoted(parent)} fixes {quoted(node.name)}, and in the new rows it does "
        "not. Fit all of the data together instead."
    )


class _Replay:
    """Rows that stand for those that the network was fitted to, in the new states."""

    def __init__(self, net: Network, moves: Mapping[str, sparse.csr_array]) -> None:
        self._net, self._moves = net, moves
        self._rows, rng = cast(Reading, net.reading).rows, np.random.default_rng(0)
        n = int(np.clip(2 * self._rows, _FEWEST_REPLAYED, _MOST_REPLAYED))
        self._old = particles(net, net.nodes, {}, n, rng).rows
        self._new = {name: _pick(own, self._old[name], rng) for name, own in moves.items()}

    def counts(self, name: str) -> Array:
        """The rows in each state of a column."""
        return (
            np.bincount(self._new[name], minlength=self._moves[name].shape[1])
            * self._rows
            / length(self._new)
        )

    def cases(self, name: str) -> Cases:
        node, family = self._net.nodes[name], cast(Regression, self._net.families[name])
        if family.counts is not None:  # they are sufficient, so nothing need be drawn
            old = Cases.of_counts(node, family.counts)
            parents = {
                p: self._moves[p].indices[old.parents[p]].astype(np.int16) for p in node.groups
            }
            return Cases(parents, old.outcomes @ self._moves[name])
        outcomes = family.probabilities([self._old[parent] for parent in node.groups])
        outcomes *= family.child.counts / outcomes.sum(0)  # the margin is known exactly
        parents = {parent: self._new[parent] for parent in node.groups}
        return Cases(parents, sparse.csr_array(outcomes) @ self._moves[name])


def _pick(moves: sparse.csr_array, states: Array, rng: Rng) -> Array:
    """For each old state, one of the new states that it moves to."""
    entry = np.searchsorted(moves.data.cumsum(), states + rng.random(len(states)), side="right")
    return moves.indices[np.clip(entry, moves.indptr[states], moves.indptr[states + 1] - 1)].astype(
        np.int16
    )


def _joined(old: Cases, new: Cases) -> Cases:
    outcomes = sparse.vstack([old.outcomes, new.outcomes], "csr")
    return Cases(concatenate([old.parents, new.parents]), outcomes)
