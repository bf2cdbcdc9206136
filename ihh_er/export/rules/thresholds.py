"""Finding the labels that are bands of a number: a fever, an age group, a night shift."""

import math

import numpy as np

from ihh_er.base.arrays import Array, subsample
from ihh_er.export.gate import Gate
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, is_off_mode, typing_errors
from ihh_er.export.rules.terms import Expression, TableLookup, term

_PROBE_ROWS = 500  # a subsample, which is enough to rule out nearly all pairs
_BANDS_PER_LABEL = 2  # as "abnormal" lies on both sides of "normal"


class Bands:
    """The rows in order of one number."""

    def __init__(self, number: Expression, values: Array, gate: Gate) -> None:
        self.number, self._values, self._gate = number, values, gate
        self._probe = self._in_order(subsample(~np.isnan(values), _PROBE_ROWS))

    def _in_order(self, rows: Array) -> Array:
        return rows[np.argsort(self._values[rows], kind="stable")]

    def of(self, labels: Array, distinct: int) -> TableLookup | None:
        """Returns each band's label, if all rows but typing errors have it, and else None."""
        probe = labels[self._probe]
        probe = probe[~np.isnan(probe)]
        if np.count_nonzero(np.diff(probe)) > _BANDS_PER_LABEL * distinct + 4:
            return None
        allowed = typing_errors(np.sum(~np.isnan(self._values)))
        rows = self._in_order(np.flatnonzero(~np.isnan(self._values + labels)))
        if len(rows) < 2 * ENOUGH_EXPECTED:
            return None
        numbers, labels = self._values[rows], labels[rows]
        run = np.append(0, np.cumsum(np.diff(labels) != 0))
        is_sound = self._gate.take(rows).passes_each(run, run[-1] + 1) & (np.bincount(run) > 1)
        sound, of_sound = numbers[is_sound[run]], labels[is_sound[run]]
        ends = np.flatnonzero(np.diff(of_sound))
        if not 0 < len(ends) < _BANDS_PER_LABEL * distinct or np.any(
            sound[ends] == sound[ends + 1]
        ):
            return None
        if len(np.unique(numbers)) <= len(ends) + 1:  # then they are pairs, and no bands
            return None
        cuts = [roundest(sound[end], sound[end + 1]) for end in ends]
        of_bands = of_sound[np.append(0, ends + 1)]
        errors = int(np.sum(of_bands[np.searchsorted(cuts, numbers, "right")] != labels))
        is_clear = is_off_mode(labels).sum() >= ENOUGH_EXPECTED * (1 + errors) + 2 * len(cuts)
        if errors > allowed or not is_clear:
            return None
        return TableLookup(term("band", self.number, *cuts), np.arange(len(cuts) + 1.0), of_bands)


def roundest(lower: float, upper: float) -> float:
    """Returns the number with the fewest digits that is above `lower` and at most `upper`.

    >>> roundest(37.96, 38.02), roundest(64, 65)
    (38.0, 65.0)
    """
    largest = math.ceil(math.log10(max(abs(lower), abs(upper)))) + 1
    for digits in range(-largest, 16 - largest):
        cut = round(math.floor(upper * 10.0**digits + 1e-9) / 10.0**digits, digits)
        if lower < cut <= upper:
            return float(cut)
    return float(upper)
