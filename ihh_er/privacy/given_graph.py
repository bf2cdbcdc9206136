"""A release of a graph that is given: one noisy table for each family."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError
from ihh_er.base.limits import MAX_RELEASE_CELLS
from ihh_er.base.threads import one_blas_thread
from ihh_er.families.node import Node
from ihh_er.families.protocol import DEFAULT_PRIOR, Family
from ihh_er.families.table import ProbabilityTable
from ihh_er.graph.graph import Graph
from ihh_er.network.provenance import Accuracy, Measurement, source_of
from ihh_er.network.skeleton import nodes_of
from ihh_er.privacy.curator import Counts, Curator
from ihh_er.privacy.declared import Declared
from ihh_er.privacy.margins import MARGIN_SHARES, accuracy_of, measure_margins
from ihh_er.privacy.reconcile import reconcile, share_out_blanks
from ihh_er.privacy.zeros import Zeros, by_state
from ihh_er.schema.column import Column

Names = tuple[str, ...]

# These are tuned.
_MARGINS = 0.4  # of the budget, if every column is a number
_SIGNAL = 6  # a table's mean count, in units of the noise scale
_FEWEST_STATES, _MOST_STATES = 2, 60  # of a number
_PLANNED_CELLS = MAX_RELEASE_CELLS / 10  # in all, which leaves room for heaps and blanks


def table_shares(graph: Graph, declared: Mapping[str, Declared]) -> tuple[float, ...]:
    """The share of the budget that each query gets. Raises if the tables would be too large."""
    _check_size(_maximal_families(graph), _fewest_cells(declared))
    share = _MARGINS * math.sqrt(len(_numbers(declared)) / len(declared))
    return (*(share * part for part in MARGIN_SHARES), 1 - share) if share else (1.0,)


def release_tables(
    curator: Curator, declared: Mapping[str, Declared], graph: Graph, zeros: Zeros
) -> tuple[dict[str, Column], dict[str, Family], tuple[Measurement, ...], Accuracy | None]:
    families = _maximal_families(graph)
    columns, cuts, accuracy = _states(curator, declared, families)
    tables = [{name: cuts[name] for name in family} for family in families]
    answers = curator.counts("a table for each family", Counts(tables, [1] * len(tables)))
    measured, shares = [], []
    for family, noisy in zip(families, answers, strict=True):
        # Where blanks are a state there are none to share out, so that axis gets an empty slot.
        slots = [(0, int(columns[name].has_blank_state)) for name in family]
        labelled, share = share_out_blanks(np.pad(noisy.values, slots), float(noisy.scale))
        measured.append(Measurement(family, labelled + share))
        shares.append(share)
    zeros = by_state(zeros, columns, cuts)
    consistent, released = reconcile(measured), dict[str, Family]()
    for name, node in nodes_of(graph, columns).items():
        i = source_of(node.members, measured)
        counts = np.ascontiguousarray(measured[i].margin(node.members, consistent[i]))
        seen = np.maximum(counts.sum(-1) - measured[i].margin(node.groups, shares[i]), 0)
        table = ProbabilityTable(counts, np.asarray(seen), DEFAULT_PRIOR)
        released[name] = _with_zeros(table, node, zeros)
    return {name: columns[name] for name in declared}, released, tuple(measured), accuracy


def _with_zeros(table: ProbabilityTable, node: Node, zeros: Zeros) -> ProbabilityTable:
    """Its pseudo-rows become counts, so that the cells that the spec forbids have neither."""
    axes = np.indices(table.counts.shape, sparse=True)
    states: dict[str, Array] = dict(zip(node.members, axes, strict=True))
    forbidden = [cells[states[a], states[b]] for (a, b), cells in zeros.items() if b == node.name]
    if not forbidden:
        return table
    counts = (table.counts + table.prior * table.base) * ~functools.reduce(np.logical_or, forbidden)
    return ProbabilityTable(counts, table.seen, 0.0)


def _states(
    curator: Curator, declared: Mapping[str, Declared], families: Sequence[Names]
) -> tuple[dict[str, Column], dict[str, Array], Accuracy | None]:
    """The finished columns and their cuts. Those of the numbers come from noisy histograms."""
    columns, cuts = {}, dict[str, Array]()
    for name, column in declared.items():
        if column.is_labelled:
            keeps_blanks = column.blanks == "state"
            columns[name] = dataclasses.replace(column.column, has_blank_state=keeps_blanks)
            cuts[name] = np.arange(column.points + 1)
    numbers, accountant = _numbers(declared), curator.accountant
    _check_size(families, _fewest_cells(declared))  # again, now that all labels are known
    if not numbers:
        return columns, cuts, None
    with one_blas_thread():
        rows, margins = measure_margins(curator, numbers)
    scale = curator.max_rows * len(families) / accountant.remaining[0]
    cells = min(rows / (_SIGNAL * scale), _PLANNED_CELLS / len(families))
    for name, margin in margins.items():
        most = min(_states_for(family, declared, cells) for family in families if name in family)
        columns[name], cuts[name] = margin.states(most)
    _check_size(families, {name: len(starts) for name, starts in cuts.items()})
    return columns, cuts, accuracy_of(rows, margins, columns)


def _numbers(declared: Mapping[str, Declared]) -> dict[str, Declared]:
    return {name: column for name, column in declared.items() if not column.is_labelled}


def _fewest_cells(declared: Mapping[str, Declared]) -> dict[str, int]:
    return {
        name: 1 + (column.points if column.is_labelled else _FEWEST_STATES)
        for name, column in declared.items()
    }


def _states_for(family: Names, declared: Mapping[str, Declared], cells: float) -> int:
    """The states of each of a table's numbers, if it is to have about so many cells."""
    labels = [declared[name].points for name in family if declared[name].is_labelled]
    each = (cells / math.prod(labels)) ** (1 / (len(family) - len(labels)))
    return int(np.clip(each, _FEWEST_STATES, _MOST_STATES))


def _maximal_families(graph: Graph) -> list[Names]:
    """The families that no other contains. The others are their margins, and cost nothing."""
    every = [(*graph.parents(name), name) for name in graph.nodes]
    return [family for family in every if not any(set(family) < set(other) for other in every)]


def _check_size(families: Sequence[Names], sizes: Mapping[str, int]) -> None:
    cells = sum(math.prod(sizes[name] for name in family) for family in families)
    if cells > MAX_RELEASE_CELLS:
        raise InputError(
            f"The release would measure {cells:,} cells, and the limit is {MAX_RELEASE_CELLS:,}. "
            "Noise would drown so many: use fewer edges or fewer labels, or let the release "
            "`learn` its graph."
        )
