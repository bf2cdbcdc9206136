"""The check on two samples that a bivariate normal is fitted to."""

import numpy as np
from numpy.typing import ArrayLike

from ihh_er.base.arrays import Array, first
from ihh_er.base.errors import InputError


def paired(x: ArrayLike, y: ArrayLike, fewest: int) -> tuple[Array, Array]:
    """Two samples as float64, checked to have a bivariate normal that is not degenerate."""
    try:
        xs, ys = np.asarray(x, float), np.asarray(y, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The two samples must be numbers: {error}.") from None
    if xs.ndim != 1 or xs.shape != ys.shape or len(xs) < fewest:
        raise InputError(
            f"The two samples need one length, of {fewest} or more. Their shapes are {xs.shape} "
            f"and {ys.shape}."
        )
    if (row := first(~(np.isfinite(xs) & np.isfinite(ys)))) is not None:
        raise InputError(
            f"Pair {row} is ({xs[row]}, {ys[row]}). Drop the pairs that are not finite."
        )
    if not np.ptp(xs) or not np.ptp(ys) or abs(np.corrcoef(xs, ys)[0, 1]) > 1 - 1e-14:
        raise InputError(
            "One sample is constant, or an exact line in the other: there is no noise."
        )
    return xs, ys
