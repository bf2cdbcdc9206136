"""What a step's `sample` does: it records the real rows' value, draws one, or scores one.

A step is one function for all, as a NumPyro model is under its handlers, so they cannot disagree.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ihh_er.base.arrays import Array, Rows, slices
from ihh_er.export.contents import DAY
from ihh_er.export.plates.conditional import Conditional, pick
from ihh_er.export.plates.predictors import Predictors
from ihh_er.export.rules.terms import Expression, matches_any, names_in, on_grid

YES_OR_NO = ("no", "yes")
CANDIDATES = 8  # values that are drawn for a row, of which a tilt picks one
WEEK, YEAR = 7 * DAY, 365.2425 * DAY
CYCLES = {DAY: 24, WEEK: 7, YEAR: 12}  # and the parts of each

_ROWS_AT_ONCE = 512  # whose candidates are compared with all that is taken, to bound memory
_ROWS_PER_CONTRAST = 4  # at the least, for noise to be made uncorrelated with them


class Site(NamedTuple):
    """One part of a field. Its arrays have an entry for every row of the trace.

    Attributes:
        key: The name of its conditional.
        name: Of the variable that it gives.
        origin: The value is this plus what is drawn.
        is_origin_optional: Then the fit decides whether to use the origin.
        wrap: A period, if the value is a remainder by it, as a time of day is.
        cycles: Periods over which the value has a shape of its own, such as a week.
        rounding: A coarser grid than `step`, in the rows where it is not 0.
        taken: Shape (rows, any): values that it is not, since other parts give those.
    """

    key: str
    name: str
    labels: tuple[str, ...] = ()
    step: float = 0.0
    low: float = -np.inf
    high: float = np.inf
    origin: Array | None = None
    is_origin_optional: bool = False
    wrap: float = 0.0
    cycles: tuple[float, ...] = ()
    rounding: Array | None = None
    taken: Array | None = None

    def at(self, rows: Array | slice) -> "Site":
        if self.origin is None and self.rounding is None and self.taken is None:
            return self
        return Site._make([x[rows] if isinstance(x, np.ndarray) else x for x in self])

    def change(self, values: Array) -> Array:
        change = values - self._rounded(self.origin[:, None])[:, 0]  # type: ignore[index]
        return on_grid(change % self.wrap if self.wrap else change, self.step)

    def values(self, drawn: Array, is_change: bool) -> Array:
        """Turns draws of the conditional, of shape (rows, any), into values of the part."""
        if is_change and self.origin is not None:
            drawn = drawn + self._rounded(self.origin[:, None])
        elif self.rounding is None:
            return drawn
        drawn = self._rounded(drawn)
        return on_grid(drawn % self.wrap if self.wrap else drawn, self.step)

    def _rounded(self, values: Array) -> Array:
        if self.rounding is None:
            return values
        unit = np.where(self.rounding > 0, self.rounding, np.nan)[:, None]
        return np.where(unit > 0, np.round(values / unit) * unit, values)


def allows(
    site: Site, rules: Sequence[Expression], values: Rows, rows: Array, candidates: Array
) -> Array:
    """Marks the candidates that are within limits and match no rule, as (rows, any).

    Args:
        candidates: Of that shape, or one list for all the rows, in rising order.
    """
    is_allowed = (candidates >= site.low) & (candidates <= site.high)
    if candidates.ndim == 1:
        is_allowed = is_allowed[None].repeat(len(rows), 0)
    if site.taken is not None and candidates.ndim == 1:
        places = candidates[:-1].searchsorted(site.taken)
        is_taken = candidates[places] == site.taken
        is_allowed[is_taken.nonzero()[0], places[is_taken]] = False
    elif site.taken is not None:
        taken = site.taken[:, None, ~np.isnan(site.taken).all(0)]
        for some in slices(len(rows), _ROWS_AT_ONCE):
            is_allowed[some] &= (candidates[some, :, None] != taken[some]).all(-1)
    if rules:
        names = frozenset().union(*map(names_in, rules)) - {site.name}
        row = {name: values[name].take(rows)[:, None] for name in names}
        is_allowed &= ~matches_any(rules, row | {site.name: candidates})
    return is_allowed


class Trace(abc.ABC):
    """The variables of some rows so far. A memory of several values has a second axis."""

    def __init__(self, values: Rows, size: int) -> None:
        self.values, self.size = values, size

    def set(self, name: str, values: Array, labels: tuple[str, ...] = ()) -> None:
        self.values[name] = values

    @abc.abstractmethod
    def sample(self, site: Site, where: Array, obs: Array) -> Array:
        """Returns the part's value in each row that `where` marks, and NaN in the others."""

    @abc.abstractmethod
    def choose(self, choices: Array, weights: Array, obs: Array) -> Array:
        """Returns one label of each row's choices, by the labels' weights. NaN is no choice."""

    def factor(self, where: Array, log_factors: Callable[[], Array]) -> None:  # noqa: B027
        """Adds to the log-probability of the marked rows, if that is being worked out."""

    def tiebreaks(self) -> Array:
        """Returns each row's place among the rows with the same value, between 0 and 1."""
        return np.random.default_rng(0).random(self.size)

    def value_of(self, computed: Array, obs: Array) -> Array:
        """Returns the real value, which may be a typing error, or else the computed one."""
        return np.where(np.isnan(obs), computed, obs)

    def may_copy(self, site: Site, where: Array, offers: Array) -> Array:
        """Marks the offers, of shape (rows, any), that the rows in `where` may take as a value."""
        return ~np.isnan(offers)

    def flag(self, name: str, where: Array, obs: Array, may_be_yes: Array | bool = True) -> Array:
        """Samples a yes/no part, and marks the yeses. Its variable is blank where not asked."""
        answers = self.sample(Site(name, name, YES_OR_NO), where, obs) * may_be_yes
        self.set(name, answers, YES_OR_NO)
        return answers == 1


class Observation(NamedTuple):
    """The rows of the plate in which a site was met, and how many variables were known by then."""

    site: Site
    rows: Array
    values: Array
    known: int

    def at(self, which: Array) -> "Observation":
        return Observation(self.site.at(which), self.rows[which], self.values[which], self.known)


class Observing(Trace):
    """A trace that records the values of real rows, whose positions in the plate are `rows`."""

    def __init__(self, values: Rows, rows: Array) -> None:
        super().__init__(values, len(rows))
        self._rows = rows
        self.observations: list[Observation] = []
        self.labels: dict[str, tuple[str, ...]] = {}

    def set(self, name: str, values: Array, labels: tuple[str, ...] = ()) -> None:
        super().set(name, values)
        self.labels[name] = labels

    def sample(self, site: Site, where: Array, obs: Array) -> Array:
        values = np.where(where, obs, np.nan)
        if where.any():
            met = site.at(where)
            self.observations.append(
                Observation(met, self._rows[where], values[where], len(self.values))
            )
        return values

    def choose(self, choices: Array, weights: Array, obs: Array) -> Array:
        return obs


class Conditioned(Trace):
    """A trace that knows each part's conditional, and the rules of the step that is running."""

    def __init__(
        self, known: Predictors, conditionals: Mapping[str, Conditional], rng: np.random.Generator
    ) -> None:
        super().__init__(known.values, known.size)
        self._conditionals, self._known, self._rng = conditionals, known, rng
        self.begin_step(())

    def begin_step(self, rules: Sequence[Expression]) -> None:
        self._rules = [(rule, names_in(rule)) for rule in rules]
        self.is_stuck = np.zeros(self.size, bool)  # where some part had no value to give

    def _candidates(self, conditional: Conditional, site: Site, states: Array) -> Array:
        """Draws a value of the site in each of these states, of shape (rows, any)."""
        return site.values(conditional.scale.values(states, self._rng), conditional.is_change)

    def _weights(
        self, conditional: Conditional, site: Site, rows: Array, candidates: Array
    ) -> Array:
        """Returns the tilt of each candidate, or 0 if it may not be drawn."""
        is_allowed = self._allows(site, rows, candidates)
        return conditional.weights(candidates) * is_allowed if conditional.tilts else is_allowed

    def _allows(self, site: Site, rows: Array, candidates: Array) -> Array:
        """Marks the candidates that keep each rule whose other variables are known by now."""
        rules = [
            rule
            for rule, names in self._rules
            if site.name in names and names - {site.name} <= self.values.keys()
        ]
        return allows(site, rules, self.values, rows, candidates)


class Drawing(Conditioned):
    """A trace that draws new rows. A value that would match a rule is not drawn."""

    def set(self, name: str, values: Array, labels: tuple[str, ...] = ()) -> None:
        self.values[name] = values
        self._known.forget(name)

    def flag(self, name: str, where: Array, obs: Array, may_be_yes: Array | bool = True) -> Array:
        """The answer is no if too few real people were asked for it to have a conditional."""
        if name in self._conditionals:
            return super().flag(name, where, obs, may_be_yes)
        self.set(name, np.where(where, 0, np.nan))
        return np.zeros(self.size, bool)

    def again(self, rows: Array, variables: int) -> Self:
        """Returns a trace of some rows, as they were when they had only so many variables."""
        known = self._known.branch(rows, list(self.values)[:variables])
        return type(self)(known, self._conditionals, self._rng)

    def mend(self, rows: Array, other: "Drawing", chosen: Array, variables: int) -> None:
        """Gives these rows the new variables of the `chosen` rows of a trace from `again`."""
        for name in list(other.values)[variables:]:
            self.set(name, self.values[name].copy())
            self.values[name][rows] = other.values[name][chosen]

    def take_least(self, site: Site) -> None:
        """Gives each row that is stuck the least whole number that the rules allow, if any."""
        rows, every = np.flatnonzero(self.is_stuck), np.arange(site.low, site.high + 1)
        is_allowed = self._allows(site, rows, every)
        self.values[site.name][rows] = every[is_allowed.argmax(1)]
        self.is_stuck[rows] = ~is_allowed.any(1)

    def may_copy(self, site: Site, where: Array, offers: Array) -> Array:
        is_allowed = ~np.isnan(offers)
        if len(rows := np.flatnonzero(where & is_allowed.any(1))):
            is_allowed[rows] = self._allows(site.at(rows), rows, offers[rows])
        return is_allowed

    def choose(self, choices: Array, weights: Array, obs: Array) -> Array:
        of_choices = weights[np.nan_to_num(choices).astype(int)] * ~np.isnan(choices)
        position = pick(of_choices, self._rng.random((self.size, 1)))[:, 0]
        return choices[np.arange(self.size), position]

    def sample(self, site: Site, where: Array, obs: Array) -> Array:
        values, (rows,) = np.full(self.size, np.nan), where.nonzero()
        if not len(rows):
            return values
        if site.key in self._conditionals:
            conditional = self._conditionals[site.key]
            uniform = self._uniform(conditional, rows)
            for block in conditional.blocks(len(rows)):
                values[rows[block]] = self._drawn(conditional, site, rows[block], uniform[block])
        self.is_stuck |= where & np.isnan(values)
        return values

    def _uniform(self, conditional: Conditional, rows: Array) -> Array:
        """Draws stratified uniforms that are uncorrelated with the fields so far.

        So chance adds little to a share or a coefficient, and they stay close to the model's.
        """
        noise = self._rng.standard_normal(len(rows), np.float32)
        trend = conditional.trend
        if trend and 0 < _ROWS_PER_CONTRAST * trend.weights.shape[1] < len(rows):
            x = self._known.take(rows).contrasts(trend.parents)
            x -= x.mean(1, keepdims=True)
            gram = (x @ x.T).astype(float) + _ROWS_PER_CONTRAST * np.eye(len(x))
            gram += 1e-5 * np.diag(gram.diagonal())  # above the error of float32
            noise -= np.linalg.solve(gram, x @ noise).astype(np.float32) @ x
        uniform = np.empty(len(rows))
        uniform[noise.argsort()] = (np.arange(len(rows)) + self._rng.random(len(rows))) / len(rows)
        return uniform

    def _drawn(self, conditional: Conditional, site: Site, rows: Array, uniform: Array) -> Array:
        """Draws a value for each row. If it is forbidden, one from every state is weighed.

        If the rules leave only values that are taken, it is one of those.
        """
        masses = conditional.masses(self._known.take(rows))
        first = self._rng.random((len(rows), CANDIDATES)) if conditional.tilts else uniform[:, None]
        values = self._one_of(conditional, site.at(rows), rows, pick(masses, first), 1)
        for wider in [site] if site.taken is None else [site, site._replace(taken=None)]:
            if not len(failed := np.isnan(values).nonzero()[0]):
                break
            some, every = rows[failed], np.arange(masses.shape[1])
            every = every if conditional.scale.is_discrete else np.tile(every, (len(some), 1))
            values[failed] = self._one_of(conditional, wider.at(some), some, every, masses[failed])
        return values

    def _one_of(
        self, conditional: Conditional, site: Site, rows: Array, states: Array, masses: Any
    ) -> Array:
        """Draws a value in each state, and returns an allowed one for each row, or else NaN.

        Args:
            states: Shape (rows, any), or one list of them for all the rows.
        """
        candidates = self._candidates(conditional, site, states)
        weights = self._weights(conditional, site, rows, candidates)
        if weights.shape[1] == 1:
            return np.where(weights, candidates, np.nan)[:, 0]
        chosen = pick(weights * masses, self._rng.random((len(rows), 1)))[:, 0]
        values = np.broadcast_to(candidates, weights.shape)[np.arange(len(rows)), chosen]
        return np.where(weights.any(1), values, np.nan)
