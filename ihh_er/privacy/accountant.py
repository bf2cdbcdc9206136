"""The privacy budget. OpenDP divides it, draws all noise, and refuses to overspend it.

Two inputs are neighbours if one has a person more than the other.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.optimize import brentq

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError
from ihh_er.network.provenance import Charge
from ihh_er.privacy.units import People

_FEATURES = ("contrib", "honest-but-curious")
_NUDGE = 1 + 1e-15  # OpenDP rounds every loss upward
_LOG_RHOS = (-80, 8)  # these bracket the rho of every epsilon and delta that `release` takes
_MARGIN = 1e-9  # relative; ten times the error of the search for rho


class Budget(NamedTuple):
    """It is spent as zCDP by Gaussian noise, or else as epsilon by Laplace noise.

    Attributes:
        thresholds: How many of the first queries are thresholded. Each spends some of delta.
    """

    epsilon: float
    delta: float
    is_gaussian: bool
    thresholds: int = 0

    @property
    def threshold_delta(self) -> float:
        """Of each such query. With Gaussian noise, half of delta is left to turn rho to epsilon."""
        return self.delta * (0.5 if self.is_gaussian else 1 - _MARGIN) / max(self.thresholds, 1)

    def scale(self, sensitivity: float, cost: float) -> float:
        """Of the noise that has this cost."""
        return sensitivity / (math.sqrt(2 * cost) if self.is_gaussian else cost)

    def noise(self, scale: float) -> Any:
        """The continuous distribution that is nearest to OpenDP's."""
        return (stats.norm if self.is_gaussian else stats.laplace)(0, scale)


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

    def hold(self, people: People) -> None:
        with _opendp():
            self._queryable = self._composition(people)

    @property
    def remaining(self) -> list[float]:
        """The cost that each query still to come may have."""
        return [self.total * share for share in self._shares[len(self.charges) :]]

    def measure(
        self, what: str, query: Callable[[People], Array], bound: int
    ) -> tuple[Array, float]:
        """The noisy answer, and the scale of its noise.

        Args:
            query: Gives a vector of integers that is a sum over the people.
            bound: On the norm of one person's term: L2 for Gaussian noise, and otherwise L1.
        """
        cost, is_gaussian = self.remaining[0], self.budget.is_gaussian
        scale = self.budget.scale(bound, cost)
        with _opendp() as dp:
            summed = dp.t.make_user_transformation(
                *_input_space(dp),
                dp.vector_domain(dp.atom_domain(T="i64")),
                dp.l2_distance(T="i64") if is_gaussian else dp.l1_distance(T="i64"),
                lambda people: query(people).tolist(),
                lambda changed: changed * bound,
            )
            noise = dp.m.then_gaussian if is_gaussian else dp.m.then_laplace
            while (spent := (summed >> noise(scale)).map(1)) > cost:
                scale *= _NUDGE
            noisy = np.array(self._queryable(dp.c.make_approximate(summed >> noise(scale))), float)
        self.charges.append(Charge(what, len(noisy), bound, scale, spent))
        return noisy, scale

    def measure_common(
        self, what: str, query: Callable[[People], dict[str, int]], fewest: int
    ) -> dict[str, int]:
        """The noisy counts that pass a threshold. The other keys leave no trace.

        Args:
            query: Counts people by a key. Each person is counted under one key at most.
            fewest: 1 or more. The first of these is needed for the guarantee: OpenDP shows a count
                that equals the threshold, yet its delta is the chance of one above it.
        """
        budget, cost = self.budget, self.remaining[0]
        scale = budget.scale(1, cost) * (1 + _MARGIN)
        threshold = 1 + math.ceil(budget.noise(scale).isf(budget.threshold_delta)) + fewest
        with _opendp() as dp:
            metric = dp.l02inf_distance if budget.is_gaussian else dp.l01inf_distance
            counted = dp.t.make_user_transformation(
                *_input_space(dp),
                dp.map_domain(dp.atom_domain(T=str), dp.atom_domain(T="i64")),
                metric(dp.absolute_distance(T="i64")),
                # In hexadecimal, since OpenDP would cut a key at a NUL and so join two of them.
                lambda people: {key.encode().hex(): n for key, n in query(people).items()},
                lambda changed: (changed, changed, changed),  # keys, the norm, and any one count
            )
            gaussian, laplace = dp.m.then_gaussian_threshold, dp.m.then_laplace_threshold
            noise = gaussian if budget.is_gaussian else laplace
            while (counted >> noise(scale, threshold)).map(1)[1] > budget.threshold_delta:
                threshold += math.ceil(scale / 100)  # OpenDP rounds a tiny delta upward
            measurement = counted >> noise(scale, threshold)
            spent, common = measurement.map(1)[0], self._queryable(measurement)
        self.charges.append(Charge(what, len(common), 1, scale, spent, budget.threshold_delta))
        return {bytes.fromhex(key).decode(): common[key] for key in sorted(common)}


def _input_space(dp: Any) -> tuple[Any, Any]:
    return dp.user_domain("people", lambda x: isinstance(x, People)), dp.symmetric_distance()


def _composition(budget: Budget, shares: Sequence[float], total: float) -> Any:
    costs = [
        (total * share, budget.threshold_delta if i < budget.thresholds else 0.0)
        for i, share in enumerate(shares)
    ]
    with _opendp() as dp:
        measure = dp.zero_concentrated_divergence() if budget.is_gaussian else dp.max_divergence()
        whole = dp.c.make_adaptive_composition(*_input_space(dp), dp.approximate(measure), 1, costs)
        if budget.is_gaussian:
            return dp.c.make_fix_delta(dp.c.make_zCDP_to_approxDP(whole), budget.delta)
        return whole


@functools.lru_cache(maxsize=16)
def _largest_total(budget: Budget, shares: tuple[float, ...]) -> float:
    """The most that the shares can divide, with OpenDP still certifying the budget's epsilon."""

    def excess(total: float) -> float:
        return float(_composition(budget, shares, total).map(1)[0]) - budget.epsilon

    total = budget.epsilon
    if budget.is_gaussian:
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
