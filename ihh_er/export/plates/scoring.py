"""The third way to run a step: adding up the log-probability of real rows' parts."""

from collections.abc import Callable

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.export.plates.conditional import Conditional
from ihh_er.export.plates.steps import Step
from ihh_er.export.plates.trace import CANDIDATES, Conditioned, Site
from ihh_er.schema.ranges import Ranges


class Scoring(Conditioned):
    """Of real rows, under a model that is already fitted.

    What the model never draws, such as a hidden label, has the probability that one more row would
    give it if it were spread over all values. So every score is finite.
    """

    def scored(self, step: Step, obs: Array) -> Array:
        """Runs the step, and returns the log-probability of each row's value."""
        self._log_probs = np.zeros(self.size)
        self.begin_step(step.all_rules)
        step.run(self, obs)
        return self._log_probs

    def sample(self, site: Site, where: Array, obs: Array) -> Array:
        rows = np.flatnonzero(where & ~np.isnan(obs))
        if conditional := self._conditionals.get(site.key):
            for block in conditional.blocks(len(rows)):
                some = rows[block]
                self._log_probs[some] += self._scores(conditional, site.at(some), some, obs[some])
        return np.where(where, obs, np.nan)

    def choose(self, choices: Array, weights: Array, obs: Array) -> Array:
        of_choices = weights[np.nan_to_num(choices).astype(int)] * ~np.isnan(choices)
        chosen = np.sum(of_choices * (choices == obs[:, None]), axis=1)
        self._log_probs[chosen > 0] += np.log(chosen[chosen > 0] / of_choices[chosen > 0].sum(1))
        return obs

    def factor(self, where: Array, log_factors: Callable[[], Array]) -> None:
        self._log_probs[where] += log_factors()[where]

    def tiebreaks(self) -> Array:
        return np.full(self.size, 0.5)

    def _scores(self, conditional: Conditional, site: Site, rows: Array, obs: Array) -> Array:
        """The log of each value's share of all that `Drawing` could give its row."""
        ranges, obs = conditional.scale.ranges, obs.clip(site.low, site.high)
        masses = conditional.masses(self._known.take(rows)).astype(float)
        drawn = site.change(obs) if conditional.is_change else obs
        drawn = drawn if site.labels else drawn.clip(ranges.low[0], ranges.high[-1])
        step = site.step or ranges.step
        half = np.maximum(step, 0 if site.rounding is None else site.rounding) / 2
        mass = _mass_under(ranges, masses, drawn + half) - _mass_under(ranges, masses, drawn - half)
        mass = mass.clip(0) * self._weights(conditional, site, rows, obs[:, None])[:, 0]

        # A value from each state stands for it. Only a tilt varies enough within one to need more.
        states = np.broadcast_to(np.arange(ranges.size), masses.shape)
        totals = [
            np.sum(masses * self._weights(conditional, site, rows, candidates), axis=1)
            for _ in range(CANDIDATES if conditional.tilts else 1)
            for candidates in [self._candidates(conditional, site, states)]
        ]
        share = mass / np.maximum(np.mean(totals, axis=0), mass + 1e-300)
        points = len(site.labels) or np.ptp([ranges.low[0], ranges.high[-1]]) / step + 1
        spare = 1 / (ranges.rows.sum() + 1)
        is_density = not (site.step or site.labels)
        return np.log(((1 - spare) * share + spare / points) / (step if is_density else 1))


def _mass_under(ranges: Ranges, masses: Array, limits: Array) -> Array:
    """For each row, the mass of the values under its limit. `masses` has shape (rows, states)."""
    piece = (ranges.low.searchsorted(limits) - 1).clip(0)
    points = np.ceil((limits - ranges.low[piece]) / ranges.step).clip(0, ranges.points[piece])
    under = ranges.rows.cumsum()[piece] - ranges.rows[piece] * (1 - points / ranges.points[piece])
    state, row = ranges.state[piece], np.arange(len(limits))
    share_above = (ranges.counts.cumsum()[state] - under) / ranges.counts[state]
    return masses.cumsum(1)[row, state] - share_above * masses[row, state]
