"""Showing that rows are possible without summing over their blanks.

One way to fill the blanks that meets no zero is proof enough, and a greedy search mostly finds it.
"""

import math

import numpy as np

from ihh_er.base.arrays import BLANK, Array, Rows, length
from ihh_er.network.network import Network, per_network

_MOST_CELLS = 1_000_000  # of a table that the search copies: 8 MB, set by hand


def doubts(net: Network, rows: Rows) -> dict[str, Array]:
    """For each family that may make some of the rows impossible, a mask of those rows."""
    n, (bounds, unsearched) = length(rows), _bounds(net)
    needed = net.full_graph.ancestors(rows) if bounds else ()
    bounds = {name: table for name, table in bounds.items() if name in needed}
    filled, masks = _greedy_filling(net, rows, bounds), dict.fromkeys(unsearched, np.ones(n, bool))
    for name, table in bounds.items():
        meets_zero = table[*(filled[member] for member in net.nodes[name].members)] == 0
        if meets_zero.any():
            masks[name] = meets_zero
    return masks


def _greedy_filling(net: Network, rows: Rows, bounds: dict[str, Array]) -> Rows:
    """Parents first, each blank takes the state that leaves the highest bound on its row."""
    families_of: dict[str, list[str]] = {}
    for family in bounds:
        for member in net.nodes[family].members:
            families_of.setdefault(member, []).append(family)
    unknown = np.full(length(rows), BLANK)
    filled = {name: rows.get(name, unknown).copy() for name in families_of}
    for name in filter(families_of.__contains__, net.nodes):
        blanks = np.flatnonzero(filled[name] == BLANK)
        if not len(blanks):
            continue
        bound, states = np.ones(1), np.arange(net.nodes[name].size)[:, None]
        for family in families_of[name]:
            cells = (states if x == name else filled[x][blanks] for x in net.nodes[family].members)
            bound = bound * bounds[family][*cells]
        filled[name][blanks] = bound.argmax(0)
    return filled


@per_network
def _bounds(net: Network) -> tuple[dict[str, Array], list[str]]:
    """The tables that have a zero, and the other families that can give one.

    Each axis gets a last position, which a blank's -1 selects, with the maximum along that axis.
    """
    bounds, unsearched = {}, [name for name, node in net.nodes.items() if node.kind == "lognormal"]
    for name, node in net.nodes.items():
        if not (node.has_states and net.discrete(name).has_zeros):
            continue
        table = net.probabilities(name)
        if math.prod(size + 1 for size in table.shape) > _MOST_CELLS:
            unsearched.append(name)
            continue
        for axis in range(table.ndim):
            table = np.concatenate([table, np.maximum.reduce(table, axis, keepdims=True)], axis)
        bounds[name] = table
    return bounds, unsearched
