"""From a variable's real values to its `Scale`, in which every state passes the gate."""

from collections.abc import Mapping

import numpy as np

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.gate import Gate
from ihh_er.export.learning.density import MOST_LISTED, density_of, listed
from ihh_er.export.plates.history import remembered
from ihh_er.export.plates.scale import Scale
from ihh_er.regression.features import Features
from ihh_er.schema.column import Column
from ihh_er.schema.ranges import Ranges

KnownScales = dict[str, Scale | None]


def scale_of(
    values: Array,
    gate: Gate,
    labels: tuple[str, ...] = (),
    step: float = 0,
    among: tuple[float, float] = (0, np.inf),
) -> Scale | None:
    """Returns the scale of a label's codes or of numbers, or None if too few people have one.

    A value that has no state, a blank among them, counts as the nearest that has one. Only
    the labels from the first of `among` to the last get a state.
    """
    is_blank = np.isnan(values)
    recorded, of_recorded = values[~is_blank], gate.take(~is_blank)
    if not of_recorded.passes():
        return None
    if labels:
        ranges = _of_labels(recorded.astype(int), of_recorded, len(labels), among)
    else:
        ranges = density_of(recorded, of_recorded, step)
    return _scale(ranges, labels, is_blank, gate)


def _scale(ranges: Ranges, labels: tuple[str, ...], is_blank: Array, gate: Gate) -> Scale:
    blanks = int(gate.rounded(is_blank.sum())) if gate.passes(is_blank) else 0
    scale = Scale(ranges, blanks, bool(labels))
    if labels or (scale.is_discrete and ranges.size <= MOST_LISTED):
        # Their texts may show an order.
        names = [labels[int(code)] for code in ranges.low] if labels else ranges.low.tolist()
        column = Column("", labels=tuple(names), has_blank_state=blanks > 0)
    else:
        column = Column("", "number", ranges=ranges, has_blank_state=blanks > 0)
    return Scale(ranges, blanks, bool(labels), Features.of(column, scale.counts))


def parent_scales(
    values: Rows, gate: Gate, labels: Mapping[str, tuple[str, ...]], known: KnownScales
) -> dict[str, Scale]:
    """Returns the scales of the variables that can be parents: those with two states or more.

    A memory of a variable has that variable's states.
    """
    for name in sorted(values.keys() - known.keys(), key=len):  # so an original comes first
        is_blank, original = np.isnan(values[name]), remembered(name)
        found: Scale | None
        if original in values and (like := known[original]) and gate.passes(~is_blank):
            found = _scale(like.ranges, labels.get(original, ()), is_blank, gate)
        else:
            found = scale_of(values[name], gate, labels.get(name, ()))
        known[name] = found and found.as_parent()
    return {name: x for name in values if (x := known[name]) and len(x.counts) > 1}


def _of_labels(codes: Array, gate: Gate, size: int, among: tuple[float, float]) -> Ranges:
    """Counts each label. Those that fail the gate share their total, if they pass together."""
    rows, is_common = np.bincount(codes, minlength=size), gate.passes_each(codes, size)
    counts, is_pooled = np.where(is_common, gate.rounded(rows), 0), ~is_common[codes]
    if gate.passes(is_pooled):
        is_rare = ~is_common & (np.arange(size) == np.arange(size).clip(*among))
        counts[is_rare] = np.round(gate.rounded(is_pooled.sum()) / is_rare.sum(), 5)
    return listed(np.flatnonzero(counts).astype(float), counts[counts > 0], 1)
