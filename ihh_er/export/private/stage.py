"""Drawing the rows of one plate: several candidates for each, of which one is kept.

A candidate that breaks a rule is never kept. That alone would bend the shares of the columns that
the rule names, so the choice among the others is weighted to give each its measured shares.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows, rounded, take
from ihh_er.export.private.times import Time
from ihh_er.export.rules.terms import matches_any
from ihh_er.export.rules.wording import Rule
from ihh_er.families.discrete import pick_states
from ihh_er.regression.model import masses
from ihh_er.schema.ranges import Ranges

# These trade time for accuracy, and were set by hand.
_CANDIDATES, _TRIES = 12, 20  # for a row at a time, and how often before it is given up
_IN_CACHE = 1 << 18  # logits at once
_RAKING_ROUNDS = 15
_PSEUDO_ROWS = 0.5  # in each cell, so that one that is empty gets a finite weight


class DrawnParts(NamedTuple):
    """Some rows so far: the state of each part, and the value of each part and field."""

    states: Rows
    values: Rows

    def take(self, rows: Array) -> "DrawnParts":
        return DrawnParts(take(self.states, rows), take(self.values, rows))


class Part(Struct, frozen=True, eq=False):
    """log p(state) = intercepts + contrasts @ (the sum of its parents' effects) - log Z.

    Attributes:
        effects: For each parent, shape (its states, contrasts).
        values: Of each state, with NaN for the blank. A number's are drawn within its `ranges`.
    """

    intercepts: Array
    contrasts: Array
    effects: dict[str, Array]
    values: Array
    ranges: Ranges | None

    def draw_states(self, states: Rows, n: int, rng: np.random.Generator) -> Array:
        tilts = np.zeros((n, self.contrasts.shape[1]), np.float32)
        for parent, effect in self.effects.items():
            tilts += effect.astype(np.float32)[states[parent]]
        contrasts, intercepts = (x.astype(np.float32) for x in (self.contrasts, self.intercepts))
        blocks = np.array_split(tilts, n * len(intercepts) // _IN_CACHE + 1)
        logits = ((contrasts @ block.T).T + intercepts for block in blocks)
        return np.concatenate([pick_states(masses(x), rng.random(len(x))) for x in logits])

    def draw_values(self, states: Array, rng: np.random.Generator) -> Array:
        if not self.ranges:
            return self.values[states]
        recorded = np.minimum(states, self.ranges.size - 1)
        numbers = self.ranges.values(recorded, *rng.random((2, len(states))))
        return np.where(states == recorded, numbers, np.nan)


class Weights(Struct, frozen=True, eq=False):
    """A log weight for the values from each of `starts` up, and a last one for the blank."""

    starts: Array
    logs: Array

    def cells(self, values: Array) -> Array:
        recorded = self.starts[1:].searchsorted(values, "right")
        return np.where(np.isnan(values), len(self.starts), recorded)


class Shares(NamedTuple):
    """What was measured of a part: the rows from each of `starts` up, and then any blanks."""

    starts: Array
    rows: Array


class Stage(Struct, frozen=True, eq=False):
    """The parts of one plate, parents first, and the times that they make, anchors first."""

    parts: dict[str, Part]
    times: tuple[Time, ...]
    rules: tuple[Rule, ...]
    weights: dict[str, Weights] = {}

    def draw(self, given: DrawnParts, n: int, rng: np.random.Generator) -> tuple[DrawnParts, Array]:
        """Adds this plate's parts and fields to `given`, and marks the rows that break a rule."""
        rows, is_broken = self._chosen(given, np.arange(n), rng)
        for _ in range(_TRIES):
            if not len(waiting := np.flatnonzero(is_broken)):
                break
            again, is_broken[waiting] = self._chosen(given, waiting, rng)
            for old, new in zip(rows, again, strict=True):
                for name in old:
                    old[name][waiting] = new[name]
        return rows, is_broken

    def _chosen(
        self, given: DrawnParts, rows: Array, rng: np.random.Generator
    ) -> tuple[DrawnParts, Array]:
        each = _CANDIDATES if self.weights else 1
        candidates, logs = self._candidates(given, rows.repeat(each), rng)
        for name, weights in self.weights.items():
            logs += weights.logs[weights.cells(candidates.values[name])]
        best = (logs + rng.gumbel(size=len(logs))).reshape(-1, each).argmax(1)
        best += each * np.arange(len(rows))
        return candidates.take(best), np.isinf(logs[best])

    def _candidates(
        self, given: DrawnParts, rows: Array, rng: np.random.Generator
    ) -> tuple[DrawnParts, Array]:
        """Draws candidates, with log weights of 0, or of minus infinity if they break a rule."""
        states, values = map(dict, given.take(rows))
        for name, part in self.parts.items():
            states[name] = part.draw_states(states, len(rows), rng)
            values[name] = part.draw_values(states[name], rng)
        is_broken = np.zeros(len(rows), bool)
        for time in self.times:
            values[time.name] = time.value(values)
            values = time.parts(values) | values
            is_broken |= time.is_outside(values[time.name])
        is_broken |= matches_any([rule.against for rule in self.rules], values)
        return DrawnParts(states, values), np.where(is_broken, -np.inf, 0)

    def raked(
        self, targets: Mapping[str, Shares], given: DrawnParts, n: int, rng: np.random.Generator
    ) -> "Stage":
        """Returns the stage with weights that give these shares, by raking (IPF)."""
        if not (self.rules or self.times):
            return self
        candidates, logs = self._candidates(given, np.arange(n).repeat(_CANDIDATES), rng)
        weights = {x: Weights(s.starts, np.zeros(len(s.starts) + 1)) for x, s in targets.items()}
        cells = {name: weights[name].cells(candidates.values[name]) for name in weights}
        chances = np.exp(logs)
        for _ in range(_RAKING_ROUNDS):
            for name, (_, wanted) in targets.items():
                by_row = chances.reshape(n, _CANDIDATES)
                by_row /= np.maximum(by_row.sum(1, keepdims=True), 1e-300)
                reached = np.bincount(cells[name], chances, len(wanted))[: len(wanted)]
                wanted = wanted * reached.sum() / wanted.sum()
                ratios = np.ones(len(weights[name].logs))
                ratios[: len(wanted)] = (wanted + _PSEUDO_ROWS) / (reached + _PSEUDO_ROWS)
                weights[name].logs[:] += np.log(ratios)
                chances *= ratios[cells[name]]
        fitted = {name: Weights(x.starts, rounded(x.logs, 4)) for name, x in weights.items()}
        return replace(self, weights=fitted)
