"""Rejection sampling, for evidence on regressions that are too large for elimination."""

import math

import numpy as np

from ihh_er.base.arrays import Array, Rows, concatenate, length, take
from ihh_er.base.errors import InputError
from ihh_er.base.limits import MAX_PROPOSALS
from ihh_er.base.threads import one_blas_thread
from ihh_er.families.protocol import Rng
from ihh_er.inference.elimination.evidence import Evidence
from ihh_er.inference.weighting import particles as weighting
from ihh_er.inference.weighting.particles import Particles
from ihh_er.network.network import Network

_PILOT_BLOCKS = 4  # so that some 40 of its draws are above the bound
_CLIPPED = 1e-3  # the share of the posterior that may lie above the weights' bound; set by hand


class RejectionSampler:
    """Proposes from the conditionals, and accepts with a probability proportional to the weight.

    The bound on the weights comes from a pilot run.

    Attributes:
        names: The columns that it draws: the ancestors of the evidence that are not fixed.
    """

    def __init__(self, net: Network, evidence: Evidence) -> None:
        self._net, self._evidence, self._active = net, evidence, evidence.problem(net).active
        self.names = [name for name in self._active if name not in evidence.rows()]
        rng = np.random.default_rng(weighting.SEED)
        log_weights = [self._propose(rng).log_weights for _ in range(_PILOT_BLOCKS)]
        pilot = Particles({}, np.hstack(log_weights))
        weights = np.sort(pilot.weights()[0])[::-1]
        effective = float(weighting.effective_size(weights))
        if effective < weighting.FEWEST_EFFECTIVE:
            raise weighting.too_few_samples(effective, len(weights))
        above = weights.cumsum() - weights * np.arange(1, len(weights) + 1)
        bound = weights[np.searchsorted(above, _CLIPPED) - 1]
        self._acceptance = 1 / (len(weights) * bound)
        self._log_bound = pilot.log_evidence()[0] - math.log(self._acceptance)

    @one_blas_thread()
    def _propose(self, rng: Rng) -> Particles:
        known, allowed = self._evidence.rows(), self._evidence.allowed(self._net)
        return weighting.particles(self._net, self._active, known, weighting.BLOCK, rng, allowed)

    def check_size(self, n: int) -> None:
        if n > MAX_PROPOSALS * self._acceptance:
            raise InputError(
                f"Only 1 in {1 / self._acceptance:,.0f} proposed rows fits this evidence, so one "
                f"call can draw {int(MAX_PROPOSALS * self._acceptance):,} rows at most. Draw "
                "fewer, or give less evidence."
            )

    def draw(self, seed: Array, n: int) -> Rows:
        """`n` rows of states."""
        rng, batches = np.random.default_rng(np.asarray(seed)), list[Rows]()
        while not batches or sum(map(length, batches)) < n:
            rows, log_weights = self._propose(rng)
            accepted = rng.exponential(size=log_weights.size) > self._log_bound - log_weights[0]
            batches.append(take({name: rows[name] for name in self.names}, accepted))
        return take(concatenate(batches), slice(n))
