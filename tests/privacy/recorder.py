"""An accountant that keeps what a release asks, and whose noise is repeatable."""

import numpy as np
from scipy import stats

from ihh_er.network.provenance import Charge
from ihh_er.privacy import accountant, opening


class Recorder(accountant.Accountant):
    """It draws from OpenDP's distributions, but with NumPy. With no `rng` there is no noise."""

    rng = None
    instances = ()

    def __init__(self, budget, shares):
        self.budget, self._shares, self.charges, self.asked = budget, tuple(shares), [], []
        self.total = accountant._largest_total(budget, self._shares)
        self.instances.append(self)

    def hold(self, people):
        self.people = people

    def _noise(self, scale, size):
        if self.rng is None:
            return np.zeros(size)
        if self.budget.is_gaussian:
            return self.rng.normal(0, scale, size).round()
        return 1.0 * stats.dlaplace.rvs(1 / scale, size=size, random_state=self.rng)

    def measure(self, what, query, bound):
        cost, exact = self.remaining[0], query(self.people)
        scale = self.budget.scale(bound, cost)
        self.asked.append((query, bound))
        self.charges.append(Charge(what, len(exact), bound, scale, cost))
        return exact + self._noise(scale, len(exact)), scale

    def measure_common(self, what, query, fewest):
        cost, exact = self.remaining[0], query(self.people)
        scale, delta = self.budget.scale(1, cost), self.budget.threshold_delta
        self.asked.append((query, 1))
        self.charges.append(Charge(what, len(exact), 1, scale, cost, delta))
        least = 1 + self.budget.noise(scale).isf(delta) + fewest
        noisy = {key: int(exact[key] + self._noise(scale, 1)[0]) for key in sorted(exact)}
        return {key: count for key, count in noisy.items() if count >= least}


def record(monkeypatch, seed=None, base=Recorder):
    """Makes releases use a `Recorder`, and returns the list that will hold them."""
    rng = None if seed is None else np.random.default_rng(seed)
    seeded = type("Seeded", (base,), {"rng": rng, "instances": []})
    monkeypatch.setattr(opening, "Accountant", seeded)
    return seeded.instances


class MeasuredError(Exception):
    """Ends a release at the point where it would add noise to its first counts of rows."""


class Stopper(Recorder):
    def measure(self, what, query, bound):
        if what.startswith("people"):
            return super().measure(what, query, bound)
        raise MeasuredError(query(self.people), bound, self.people.rows)
