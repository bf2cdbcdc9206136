"""Finding a regression's single index, by robust canonical correlation."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from ihh_er.base.arrays import Array
from ihh_er.families.design import Design
from ihh_er.families.features import Features
from ihh_er.families.index import Index
from ihh_er.schema.binning import ranges_of
from ihh_er.schema.column import Column
from ihh_er.schema.spec import ColumnSpec

_ROUNDS = 4  # of reweighting
_MOST_GROUPS = 3_000  # that the direction is found on
_POINTS = 10_000  # to one sd of the index


def find_index(
    design: Design, groups: Sequence[Array], psi: Array, targets: Array, rows: Array
) -> Index | None:
    """The sum of the parents' features that best follows some sum of the child's.

    Rows that are far from the line count for less (Cauchy weights), so that a few errors of entry
    do not blur a link that is otherwise exact.

    Args:
        psi: Shape (groups, 1 + the parents' features).
        targets: Shape (groups, q): the mean of some of the child's features in each group.
        rows: Shape (groups,).
    """
    some = slice(None, None, -(-len(rows) // _MOST_GROUPS))
    x, targets, weights = psi[some, 1:].astype(float), targets[some], rows[some].astype(float)
    usual = np.concatenate([own.usual_sd for own in design.parents])
    noise = 1.0
    for _ in range(_ROUNDS):
        xs, ys = (own - weights @ own / weights.sum() for own in (x, targets))
        weighted = xs.T * weights
        cross, own = weighted @ ys, (ys.T * weights) @ ys + 1e-3 * np.eye(ys.shape[1])
        slopes = linalg.solve(weighted @ xs + np.diag(10 * noise / usual**2), cross, assume_a="pos")
        direction = linalg.eigh(cross.T @ slopes, own / weights.sum())[1][:, -1]
        errors = ((ys - xs @ slopes) @ direction) ** 2
        noise = float(np.median(errors)) * 2 + 1e-6
        weights = rows[some] / (1 + errors / (6 * noise))
    spread = np.sqrt(np.average((xs @ slopes @ direction) ** 2, weights=rows[some]))
    if not spread > 1e-6:
        return None
    effects = design.effects((slopes @ direction)[:, None] * _POINTS / spread)
    points = [np.round(np.clip(own[:, 0], -1e7, 1e7)).astype(np.int32) for own in effects]
    totals = sum(own[states] for own, states in zip(points, groups, strict=True))
    ranges = ranges_of(np.asarray(totals, float), ColumnSpec(step=1.0), weights=rows)
    low, high = ranges.bounds
    cuts = np.ceil((high[:-1] + low[1:]) / 2).astype(np.int32)
    features = Features.of(Column("index", "number", ranges=ranges), ranges.counts)
    return Index(np.concatenate(points), cuts, features)
