"""From noisy tables to tables that could be real. It sees noisy counts only, so it is free."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.families.slicer import broadcastable
from ihh_er.network.provenance import Measurement, noisy_total

_EM_ROUNDS = 200  # the error shrinks by the share of blanks in each, so this is enough for 95%
_FALSE_BLANKS = 1 / 20  # the chance that noise alone makes some slot of a table count
_PRIOR_ROWS = 0.5  # in each cell, as in Jeffreys' prior
_MOST_ROUNDS, _TOLERANCE = 2_000, 1e-6  # of the projection; the tolerance is in rows


def share_out_blanks(noisy: Array, scale: float) -> tuple[Array, Array]:
    """From a table whose axes each end in a slot for blanks: its labelled cells, and their share.

    The share is the EM estimate of where the rows with blanks belong. Most blank slots hold
    nothing but noise, so one counts only if noise alone would seldom reach it in any of them.
    """
    labelled = noisy[(slice(-1),) * noisy.ndim].astype(float)
    significant = noisy > scale * math.log((noisy.size - labelled.size) / (2 * _FALSE_BLANKS))
    is_last = np.argwhere(significant) == np.array(noisy.shape) - 1
    parts = []
    for pattern in np.unique(is_last[is_last.any(1)], axis=0):
        slot = tuple(slice(-1, None) if blank else slice(-1) for blank in pattern)
        parts.append((tuple(np.flatnonzero(pattern)), np.where(significant[slot], noisy[slot], 0)))
    share = np.zeros_like(labelled)
    for _ in range(_EM_ROUNDS if parts else 0):
        mass = np.maximum(labelled, 0) + share + _PRIOR_ROWS
        share = mass * sum(counts / mass.sum(axes, keepdims=True) for axes, counts in parts)
    return labelled, share


def reconcile(tables: Sequence[Measurement]) -> list[Array]:
    """The nearest tables that are non-negative, agree where they overlap, and have one total.

    This is Dykstra's alternating projection. The total is fixed first, since clipping alone
    would add rows to every empty cell.
    """
    counts = [table.counts.astype(float) for table in tables]
    total = noisy_total(tables)
    overlaps = [
        (i, j, shared)
        for (i, a), (j, b) in itertools.combinations(enumerate(tables), 2)
        if (shared := tuple(name for name in a.columns if name in b.columns))
    ]
    owed = [np.zeros_like(c) for c in counts]
    for _ in range(_MOST_ROUNDS):
        worst = 0.0
        for i, j, shared in overlaps:
            gap = tables[i].margin(shared, counts[i]) - tables[j].margin(shared, counts[j])
            step = gap * gap.size / (counts[i].size + counts[j].size)
            counts[i] -= broadcastable(step, shared, tables[i].columns)
            counts[j] += broadcastable(step, shared, tables[j].columns)
            worst = max(worst, np.abs(gap).max())
        for i, current in enumerate(counts):
            counts[i] = nearest_with_total(current + owed[i], max(total, 0))
            owed[i] += current - counts[i]
            worst = max(worst, np.abs(current - counts[i]).max())
        if worst < _TOLERANCE:
            break
    return counts


def nearest_with_total(values: Array, total: float) -> Array:
    """Projection on the simplex: lower all cells by one amount, and clip at 0."""
    falling = np.sort(values, axis=None)[::-1]
    amount = np.max((falling.cumsum() - total) / np.arange(1, values.size + 1))
    return np.maximum(values - amount, 0)
