"""Showing that rows are possible without summing over their blanks.

One way to fill the blanks that meets no zero is proof enough, and a greedy search mostly finds it.
"""

import math

import numpy as np

from ihh_er.base.arrays import BLANK, Array, Rows, length
from ihh_er.network.network import Network, per_network

_MOST_CELLS = 1_000_000  # of a table that the search takes part in


def doubts(net: Network, rows: Rows) -> dict[str, Array]:
    """For each family that may make some of the rows impossible, a mask of those rows."""
    n, (bounds, unsearched) = length(rows), _bounds(net)
    needed = net.full_graph.ancestors(rows) if bounds else ()
    scopes = {name: net.nodes[name].members for name in bounds if name in needed}
    families: dict[str, list[str]] = {}
    for name, scope in scopes.items():
        for member in scope:
            families.setdefault(member, []).append(name)
    filled = {name: rows[name].copy() if name in rows else np.full(n, BLANK) for name in families}
    for name in filter(families.__contains__, net.nodes):
        if len(blank := (filled[name] == BLANK).nonzero()[0]):
            best, every = np.ones(1), np.arange(net.nodes[name].size)[:, None]
            for own in families[name]:
                cells = (every if x == name else filled[x][blank] for x in scopes[own])
                best = best * bounds[own][*cells]
            filled[name][blank] = best.argmax(0)
    found = dict.fromkeys(unsearched, np.ones(n, bool))
    for name, scope in scopes.items():
        if not (probabilities := bounds[name][*(filled[member] for member in scope)]).all():
            found[name] = probabilities == 0
    return found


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
