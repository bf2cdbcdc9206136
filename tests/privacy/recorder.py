"""An accountant that keeps what a release asks, and whose noise is repeatable."""

import math

import numpy as np
from scipy import stats

from ihh_er.network.provenance import Charge
from ihh_er.privacy import accountant, release


class Recorder(accountant.Accountant):
    """It draws from OpenDP's distributions, but with NumPy. With no `rng` there is no noise."""

    rng = None
    instances = ()

    def __init__(self, budget, shares):
        self.budget, self._shares, self.charges, self.asked = budget, tuple(shares), [], []
        self.total = accountant._largest_total(budget, self._shares)
        self.instances.append(self)

    def hold(self, rows):
        self.rows = rows

    def measure(self, what, query, bound):
        cost, sensitivity, exact = self.remaining[0], bound * self.budget.max_rows, query(self.rows)
        scale = sensitivity / (math.sqrt(2 * cost) if self.budget.delta else cost)
        self.asked.append((query, sensitivity))
        self.charges.append(Charge(what, len(exact), sensitivity, scale, cost))
        if self.rng is None:
            return exact.astype(float), scale
        if self.budget.delta:
            return exact + self.rng.normal(0, scale, len(exact)).round(), scale
        return exact + stats.dlaplace.rvs(1 / scale, size=len(exact), random_state=self.rng), scale


def record(monkeypatch, seed=None, base=Recorder):
    """Makes releases use a `Recorder`, and returns the list that will hold them."""
    rng = None if seed is None else np.random.default_rng(seed)
    seeded = type("Seeded", (base,), {"rng": rng, "instances": []})
    monkeypatch.setattr(release, "Accountant", seeded)
    return seeded.instances


class MeasuredError(Exception):
    """Ends a release at the point where it would add noise."""


class Stopper(Recorder):
    def measure(self, what, query, bound):
        raise MeasuredError(query(self.rows), bound * self.budget.max_rows, self.rows)
