"""Finding the label that sets a number's scale, and each label's own range."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, subsample
from ihh_er.export.learning.density import density_of
from ihh_er.export.learning.origins import CLEAR, by_distance
from ihh_er.export.learning.survey import Survey
from ihh_er.export.plates.units import OTHERS, Units
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, FEW_VALUES

_SUBSAMPLE, _ROWS_PER_LABEL = 3_000, 20  # so that most held-out rows have a label that was seen


def units_of(survey: Survey, name: str, keys: Iterable[str]) -> Units | None:
    """Finds the label whose medians best predict a number's held-out rows, and its scales."""
    if survey.size(name) <= FEW_VALUES:
        return None
    is_recorded, savings = ~np.isnan(survey.values[name]), {}
    for key in keys:
        size = max(_SUBSAMPLE, _ROWS_PER_LABEL * len(survey.all_fields[key].labels))
        rows = subsample(is_recorded, size)
        values, labels = survey.values[name][rows], survey.values[key][rows]
        centres = _medians(values[::2], labels[::2], labels[1::2])
        savings[key] = by_distance(values[1::2], centres, survey.bare[name].step)
    best = max(savings, key=savings.__getitem__, default=None)
    # A weaker link is one that the regression follows well on one scale.
    return _units(survey, name, best) if best and savings[best] >= CLEAR else None


def _medians(values: Array, labels: Array, wanted: Array) -> Array:
    """Returns the middle value with each of the wanted labels, or that of all for a new one."""
    order = np.lexsort([values, labels])
    first, end = (labels[order].searchsorted(wanted, side) for side in ("left", "right"))
    middles = values[order].take((first + end) // 2, mode="clip")
    return np.where(first < end, middles, np.median(values))


def _units(survey: Survey, name: str, key: str) -> Units:
    """Fits a density to each label's values, within the limits of its own people."""
    values, gate = survey.values[name], survey.gate
    recorded = np.flatnonzero(~np.isnan(values))
    labels = np.nan_to_num(survey.values[key][recorded], nan=OTHERS)
    groups = {x: recorded[rows] for x, rows in pd.Series(labels).groupby(labels).indices.items()}
    groups = {x: rows for x, rows in groups.items() if x != OTHERS and gate.take(rows).passes()}
    others = recorded[~np.isin(labels, list(groups))]
    has_enough = gate.take(others).passes() and gate.take(others).size >= ENOUGH_EXPECTED
    groups[OTHERS] = others if has_enough else recorded
    return Units.of(
        key, {x: density_of(values[rows], gate.take(rows)) for x, rows in groups.items()}
    )
