"""An answer as it would be if the network had one pair of columns as the file has it.

The network is asked about the target given the other column alone. The answer's cells then move by
as much as that is off from the pair's table, as in one step of raking.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError
from ihh_er.inference.elimination.evidence import Evidence
from ihh_er.inference.questions.estimate import Estimate, estimate
from ihh_er.inference.questions.notes import separated
from ihh_er.inference.questions.question import Question, View
from ihh_er.network.network import Network
from ihh_er.network.pair_tables import PairTable
from ihh_er.regression.model import one_hot
from ihh_er.schema.column import Column

# Of probability, spread over the cells. A cell with far less moves by a difference and not by a
# ratio, so that one which the network rules out can move at all. It was set by hand.
_FLOOR = 0.01


class _Condition(NamedTuple):
    """What a question says of a table's first column, in whole parts: G groups, or else one.

    Attributes:
        by, evidence: The groups, as a question would give them.
        counts: Shape (G, parts of the target): their rows in the table, or 0 if it cannot say.
        rows: Shape (G,): those that have the condition as it was asked, and not in whole parts.
    """

    by: dict[str, View]
    evidence: Evidence
    counts: Array
    rows: Array


def corrections(result: Estimate) -> Iterator[tuple[Estimate, Array]]:
    """One for each of the network's pair tables that is of a target and another named column.

    Each is an estimate with other cells, and for each group the table's rows that they rest on.
    """
    net, question = result.net, result.question
    named = {*question.targets, *question.by, *question.evidence.columns}
    for table in (x for x in net.pair_tables if named.issuperset(x.columns)):
        for other, target in (table.columns, table.columns[::-1]):
            if target in question.targets and not _is_ruled_out(net, question, other):
                with contextlib.suppress(InputError):  # with less evidence it may be too large
                    yield _corrected(result, table.with_first(other))


def _is_ruled_out(net: Network, question: Question, name: str) -> bool:
    """Whether the column cannot matter, by the user's graph or by the direction of a cause."""
    is_trusted = not net.uncertainty.allows_for_missing_edges or name in question.evidence.cut
    return is_trusted and name in separated(net, question)


def _corrected(result: Estimate, table: PairTable) -> tuple[Estimate, Array]:
    """The table has a target on its second axis."""
    question, other = result.question, table.columns[0]
    read = _in_groups if other in question.views else _in_evidence
    condition = read(result.net, question, table)
    before, after = _shares(result, table, condition)
    axes = dict(zip(question.by + question.targets, question.groups + question.cells, strict=True))

    def aligned(shares: Array) -> Array:
        """A second target has one more cell than it has groups, for what is outside its bins."""
        shares = np.pad(shares, ((0, axes.get(other, 1) - len(shares)), (0, 0)))
        is_last = [name for name in axes if name in table.columns][-1] == other
        shape = [size if name in table.columns else 1 for name, size in axes.items()]
        return (shares.T if is_last else shares).reshape(shape)

    cells, floor = result.cells.reshape(*axes.values()), _FLOOR / before.shape[1]
    lift = (cells + _FLOOR / math.prod(question.cells)) / (aligned(before) + floor)
    moved = np.maximum(cells + aligned(after - before) * lift, 0).reshape(result.cells.shape)
    moved += 1e-12 * result.cells  # so that some cell is left
    moved /= moved.sum(1, keepdims=True)
    rows = condition.rows if other in question.by else condition.rows.sum(keepdims=True)
    rows = rows.reshape([-1 if name == other else 1 for name in question.by])
    return result._replace(cells=moved), np.broadcast_to(rows, question.groups).ravel()


def _shares(result: Estimate, table: PairTable, condition: _Condition) -> tuple[Array, Array]:
    """The target's cells given the condition alone, by the network and by the table.

    Both have the shape (G, cells), and are 0 where either has no answer. Within a part of the
    target, the table's rows are spread as the network spreads them.
    """
    net, question, target = result.net, result.question, table.columns[1]
    column, view = net.columns[target], question.views[target]
    views = {**condition.by, target: View.of(column, as_number=not view.labels)}
    alone = Question((target,), (*condition.by,), (), condition.evidence, views, {}, question.tail)
    is_answered = not question.edges and alone == question
    recorded = slice(column.recorded_states)
    parts, within = table.parts[1][recorded], _within(column, table.parts[1])[recorded]
    before = (result if is_answered else estimate(net, alone)).cells + 1e-12 * within
    by_part = before @ one_hot(parts, table.counts.shape[1])
    after = condition.counts[:, parts] * before / by_part[:, parts]
    allowed = question.evidence.allowed_in(net, target)[recorded]
    shares = np.array([view.cells(x * allowed, 1) for x in (before, after)])
    with np.errstate(invalid="ignore"):
        shares /= shares.sum(2, keepdims=True)
    before, after = np.where(np.isnan(shares).any(0), 0, shares)
    return before, after


def _in_evidence(net: Network, question: Question, table: PairTable) -> _Condition:
    name, parts = table.columns[0], table.parts[0]
    allowed = question.evidence.allowed_in(net, name)
    is_touched = np.bincount(parts, allowed) > 0
    states = tuple(np.flatnonzero(is_touched[parts]).tolist())
    evidence = Evidence(among=((name, states),)) if states[1:] else Evidence(((name, states[0]),))
    rows = allowed[None] @ _rows_by_state(net, table)
    return _Condition({}, evidence, is_touched[None] @ table.counts, rows)


def _in_groups(net: Network, question: Question, table: PairTable) -> _Condition:
    name = table.columns[0]
    column, view = net.columns[name], question.views[name]
    rows = view.cells(_rows_by_state(net, table), 0)[: len(view.labels)]
    parts = table.parts[0][: column.recorded_states]
    if view.matrix is None:  # the rarest labels share a part, which says nothing of any one
        counts = table.counts[parts] * (np.bincount(parts) == 1)[parts, None]
        return _Condition({name: view}, Evidence(), counts, rows)
    within = _within(column, table.parts[0])[: len(parts)]
    in_bins = one_hot(parts, len(table.counts), within).T @ view.matrix
    by = {name: view._replace(matrix=in_bins[parts])}
    return _Condition(by, Evidence(), in_bins.T[:-1] @ table.counts, rows)


def _rows_by_state(net: Network, table: PairTable) -> Array:
    """For each state of the table's first column, about how many rows record the second."""
    first, second = (net.columns[name] for name in table.columns)
    recorded = table.counts[:, np.unique(table.parts[1][: second.recorded_states])].sum(1)
    return np.asarray(recorded[table.parts[0]] * _within(first, table.parts[0]))


def _within(column: Column, parts: Array) -> Array:
    """Each state's share of its part. Labels that share one are taken to be equally rare."""
    rows = np.ones(len(parts))
    if column.ranges:
        rows[: column.ranges.size] = column.ranges.counts
    return np.asarray(rows / np.bincount(parts, rows)[parts])
