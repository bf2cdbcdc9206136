"""From distributions over states to the answers that users see, which are among recorded values."""

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.families.slicer import Scope
from ihh_er.network.network import Network

_RARELY = 0.05  # of the share of all rows that record the column
_FEWEST_ROWS = 1.5  # expected; the prior alone supplies up to 1


def readout(net: Network, targets: Scope, by: Scope, distribution: Array) -> tuple[Array, Array]:
    """The answer, and the probability that its targets are recorded.

    `distribution` has the shape (*by, *targets, batch), and the results (*by, *targets, batch) and
    (*by, batch). Blank states are dropped from every axis. For a number, or a normal or lognormal
    column, the target's axis holds the mean and the sd.
    """
    columns = [net.columns[name] for name in (*by, *targets)]
    recorded = np.ones(1)
    if any(column.has_blank_state for column in columns):
        distribution = distribution[tuple(slice(c.recorded_states or None) for c in columns)]
    if any(column.has_blank_state for column in columns[len(by) :]):
        axes = tuple(range(len(by), len(columns)))
        recorded = distribution.sum(axes)
        with np.errstate(invalid="ignore"):
            distribution = distribution / np.expand_dims(recorded, axes)
    if ranges := columns[-1].ranges:
        distribution = ranges.moments(distribution.swapaxes(-1, -2)).swapaxes(-1, -2)
    return distribution, recorded


def is_never_recorded(net: Network, targets: Scope, recorded: Array, share: Array | float) -> Array:
    """Whether rows like these leave the targets blank, so that only the prior could answer.

    Args:
        recorded: The probability that such a row has the targets.
        share: The share of all rows that are like these, or 0 if that is not known.
    """
    if not net.reading or not any(net.columns[name].has_blank_state for name in targets):
        return np.zeros(recorded.shape, bool)
    rows = net.reading.rows
    usual = np.prod([1 - net.reading.blanks.get(name, 0) / rows for name in targets])
    return (recorded < _RARELY * usual) & (recorded * share * rows < _FEWEST_ROWS)
