"""The privacy budget. OpenDP divides it, draws all noise, and refuses to overspend it."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.errors import InputError
from ihh_er.network.provenance import Charge

_FEATURES = ("contrib", "honest-but-curious")
_NUDGE = 1 + 1e-15  # OpenDP rounds every loss upward
_LOG_RHOS = (-80, 8)  # these bracket the rho of every epsilon and delta that `release` takes
_MARGIN = 1e-9  # relative; ten times the error of the search for rho


class Budget(NamedTuple):
    """With delta 0 it is spent as pure DP, by Laplace noise; otherwise as zCDP, by Gaussian."""

    epsilon: float
    delta: float
    max_rows: int  # by which two neighbouring inputs may differ


class Accountant:
    """One adaptive composition: a query for each of `shares`, in order, and then no more.

    Attributes:
        total: The epsilon, or the rho of zCDP, that the shares divide.
        charges: What has been measured so far.
    """

    def __init__(self, budget: Budget, shares: Sequence[float]) -> None:
        self.budget, self._shares = budget, tuple(shares)
        self.charges: list[Charge] = []
        with _opendp():
            self.total = _largest_total(budget, self._shares)
            self._composition = _composition(budget, self._shares, self.total)

    def hold(self, rows: Rows) -> None:
        with _opendp():
            self._queryable = self._composition(_Sealed(rows))

    @property
    def remaining(self) -> list[float]:
        """The cost that each query still to come may have."""
        return [self.total * share for share in self._shares[len(self.charges) :]]

    def measure(self, what: str, query: Callable[[Rows], Array], bound: int) -> tuple[Array, float]:
        """The noisy answer, and the scale of its noise.

        Args:
            query: Gives a vector of integers that is a sum over the rows.
            bound: On the norm of one row's term: L1 if delta is 0, and otherwise L2.
        """
        cost, rows = self.remaining[0], self.budget.max_rows
        scale = rows * bound / (math.sqrt(2 * cost) if self.budget.delta else cost)
        with _opendp() as dp:
            summed = dp.t.make_user_transformation(
                *_input_space(dp),
                dp.vector_domain(dp.atom_domain(T="i64")),
                dp.l2_distance(T="i64") if self.budget.delta else dp.l1_distance(T="i64"),
                lambda sealed: query(sealed.rows).tolist(),
                lambda changed: changed * bound,
            )
            noise = dp.m.then_gaussian if self.budget.delta else dp.m.then_laplace
            while (summed >> noise(scale)).map(rows) > cost:
                scale *= _NUDGE
            measurement = summed >> noise(scale)
            spent = measurement.map(rows)
            noisy = np.array(self._queryable(measurement), float)
        self.charges.append(Charge(what, len(noisy), rows * bound, scale, spent))
        return noisy, scale


class _Sealed:
    """Rows that OpenDP passes to a query as they are."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows


def _input_space(dp: Any) -> tuple[Any, Any]:
    return dp.user_domain("rows", lambda x: isinstance(x, _Sealed)), dp.symmetric_distance()


def _composition(budget: Budget, shares: Sequence[float], total: float) -> Any:
    with _opendp() as dp:
        measure = dp.zero_concentrated_divergence() if budget.delta else dp.max_divergence()
        costs = [total * share for share in shares]
        whole = dp.c.make_adaptive_composition(*_input_space(dp), measure, budget.max_rows, costs)
        if budget.delta:
            return dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(whole), budget.delta)
        return whole


@functools.lru_cache(maxsize=16)
def _largest_total(budget: Budget, shares: tuple[float, ...]) -> float:
    """The most that the shares can divide, with OpenDP still certifying the budget's epsilon."""

    def excess(total: float) -> float:
        loss = _composition(budget, shares, total).map(budget.max_rows)
        return float(loss[0] if budget.delta else loss) - budget.epsilon

    total = budget.epsilon
    if budget.delta:
        log_rho = brentq(lambda x: excess(math.exp(x)), *_LOG_RHOS, xtol=_MARGIN / 10)
        total = math.exp(log_rho) * (1 - _MARGIN)
    while excess(total) > 0:
        total /= 1 + _MARGIN
    return total


@contextlib.contextmanager
def _opendp() -> Iterator[Any]:
    """OpenDP, with two process-wide flags turned on. They are left as they were found."""
    try:
        from opendp import mod, prelude
    except ImportError:
        raise InputError(
            'A release needs OpenDP. In the project\'s folder, run: pip install ".[privacy]"'
        ) from None
    were_off = [name for name in _FEATURES if name not in mod.GLOBAL_FEATURES]
    mod.enable_features(*were_off)
    try:
        yield prelude
    finally:
        mod.disable_features(*were_off)
