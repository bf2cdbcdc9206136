"""One plate's steps, run down each sequence of rows: to record, draw or score them."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import Struct

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.plates.conditional import Conditional
from ihh_er.export.plates.history import History, Labels
from ihh_er.export.plates.predictors import LazyRows, Predictors
from ihh_er.export.plates.scale import Scale
from ihh_er.export.plates.scoring import Scoring
from ihh_er.export.plates.steps import Step, TimeStep
from ihh_er.export.plates.trace import Conditioned, Drawing, Observation, Observing, Site, Trace
from ihh_er.export.plates.turns import Context, end_to_end, turns
from ihh_er.export.rules.names import spoken
from ihh_er.export.rules.terms import matches_any, names_in

C = TypeVar("C", bound=Conditioned)

# A step is tried again where it broke a rule. If that fails, the whole row is in the next turn.
_TRIES_OF_ROW = 8
_SMALL_PART = 0.2  # of a person's rows. To lose that biases less than to lose such people
# A try at so many rows costs little more than a try at one. So each of a few is tried many times.
_ROWS_AT_ONCE, _MOST_COPIES = 256, 8


class RecordedRun(NamedTuple):
    """A program's run on real rows: every variable, in the order they came, and every part."""

    values: Rows
    labels: dict[str, tuple[str, ...]]
    parts: list[Observation]


class DrawnRows(NamedTuple):
    """A program's draw.

    Attributes:
        is_broken: Marks the rows of anyone who breaks a rule after every try.
        is_dropped: Marks those of a parent that needs none, and has no room for a first one or
            for a small part of its person's. A visit may be before the limit of its results' dates.
    """

    values: Rows
    is_broken: Array
    is_dropped: Array


class Program(Struct, frozen=True, eq=False, dict=True):
    """One plate's steps and their conditionals. `history` is None if each row stands alone."""

    history: History | None
    steps: tuple[Step | TimeStep, ...]
    conditionals: dict[str, Conditional] = {}
    scales: dict[str, Scale] = {}

    @functools.cached_property
    def _labels(self) -> Labels:
        return {step.name: step.labels for step in self.steps}

    @property
    def shown(self) -> list[str]:
        """The variables that say something of a row to the rows that belong to it."""
        place = self.history.place if self.history else []
        blanks = [flag for step in self.steps for flag in step.blank_flags]
        return [*place, *blanks, *(name for x in self.steps for name in (x.name, *x.derived))]

    def factors(self) -> list[str]:
        """Returns a line for each computed field with its inputs, and each part's parents."""
        lines = []
        for step in self.steps:
            for source in (source for source in step.sources if source.is_exact):
                inputs = ", ".join(map(spoken, sorted(names_in(source.expression))))
                lines.append(f"{spoken(step.name)} = f({inputs})")
            for key, conditional in self.conditionals.items():
                if key == step.name or key.startswith(step.part("")):
                    parents = conditional.regression.parents if conditional.regression else ()
                    given = f" | {', '.join(map(spoken, parents))}" if parents else ""
                    lines.append(f"p({spoken(key)}{given})")
        return lines

    def observe(self, context: Context, real: Rows, inherited_labels: Labels) -> RecordedRun:
        values, observations = dict(context.inherited), dict[str, list[Observation]]()

        def start(rows: Array) -> Observing:
            return Observing(LazyRows(context.inherited, rows, context.inherited), rows)

        for rows, trace, *_ in turns(context, self.history, self._labels, start):
            for step in self.steps:
                step.run(trace, real[step.name][rows])
                self._after(step, trace)
            own = list(trace.values)[len(context.inherited) :]
            _gather(values, trace.values, own, rows, len(context.sequences))
            for observation in trace.observations:
                observations.setdefault(observation.site.key, []).append(observation)
        # Memories with a second axis are left out, so what each part knew is counted again.
        known = np.cumsum([0, *(name in values for name in trace.values)])
        parts = [_joined(x, int(known[x[0].known])) for x in observations.values()]
        labels = {name: x for name, x in {**inherited_labels, **trace.labels}.items() if x}
        return RecordedRun(values, labels, sorted(parts, key=lambda part: part.known))

    def draw(self, context: Context, rng: np.random.Generator, is_optional: Array) -> DrawnRows:
        """Draws the shown variables of the rows.

        A sequence may run into a dead end, as when its times reach their limit too soon. It is then
        drawn again with the same parent and length, so that long ones are not selected against.

        Args:
            is_optional: Marks the rows whose parent could have had none.
        """
        drawn = self._draw_sequences(context, rng, is_optional)
        if self.history and len(rows := np.flatnonzero(drawn.is_broken)):
            copies = _copies(*(len(np.unique(x)) for x in (context.people[rows], context.people)))
            repeated = context.repeated(rows, copies)
            again = self._draw_sequences(repeated, rng, np.tile(is_optional[rows], copies))
            best = again.is_broken.reshape(copies, -1).argmin(0) * len(rows) + np.arange(len(rows))
            drawn.is_broken[rows] = again.is_broken[best]
            drawn.is_dropped[rows] = again.is_dropped[best]
            for name, values in again.values.items():
                drawn.values[name][rows] = values[best]
        return drawn

    def _draw_sequences(
        self, context: Context, rng: np.random.Generator, is_optional: Array
    ) -> DrawnRows:
        start = self._starter(Drawing, context, rng)
        values, shown = dict[str, Array](), self.shown
        is_broken = np.zeros(context.people.max(initial=-1) + 1, bool)
        is_dropped = np.zeros(context.sequences.max(initial=-1) + 1, bool)
        own, of_person = (np.bincount(x)[x] for x in (context.sequences, context.people))
        is_first = np.diff(context.sequences, prepend=-1) > 0
        may_drop = is_optional & (is_first | (own <= _SMALL_PART * of_person))
        tries = np.zeros(len(is_first), int)
        for turn in turns(context, self.history, self._labels, start):
            is_lost = is_dropped[context.sequences[turn.rows]]
            has_failed = self._draw_row(turn.trace, is_lost) & ~is_lost
            np.add.at(tries, turn.rows, 1)
            best = _first_sound(turn.rows, has_failed)
            rows, has_failed = turn.rows[best], has_failed[best]
            people, sequences = context.people[rows], context.sequences[rows]
            turn.is_redone[best] = is_redone = has_failed & (tries[rows] < _TRIES_OF_ROW)
            has_failed &= ~is_redone
            is_dropped[sequences[has_failed & may_drop[rows]]] = True
            is_broken[people[has_failed & ~may_drop[rows]]] = True
            more = np.minimum(_TRIES_OF_ROW - tries[rows], _copies(max(is_redone.sum(), 1)))
            turn.copies[:] = 0
            turn.copies[best] = np.where(is_redone, more, ~is_broken[people])
            _gather(values, {x: turn.trace.values[x][best] for x in shown}, shown, rows, len(tries))
        return DrawnRows(values, is_broken[context.people], is_dropped[context.sequences])

    def log_probs(self, context: Context, real: Rows) -> tuple[Rows, Rows]:
        """Returns the rows' shown variables, and each field's conditional log-probability."""
        rng = np.random.default_rng(0)  # it picks the values that stand for each state
        values, size = dict[str, Array](), len(context.sequences)
        log_probs = {step.name: np.zeros(size) for step in self.steps}
        start = self._starter(Scoring, context, rng)
        for rows, trace, *_ in turns(context, self.history, self._labels, start):
            for step in self.steps:
                log_probs[step.name][rows] = trace.scored(step, real[step.name][rows])
                self._after(step, trace)
            _gather(values, trace.values, self.shown, rows, size)
        return values, log_probs

    def _starter(
        self, kind: type[C], context: Context, rng: np.random.Generator
    ) -> Callable[[Array], C]:
        """Returns what starts a trace of some rows, which knows what they inherit."""
        used = {name for x in self.conditionals.values() if x.trend for name in x.trend.parents}
        trended = [name for name in self.scales if name in used]
        known = Predictors(context.inherited, self.scales, len(context.people), trended)
        known.prepare(used & context.inherited.keys())
        return lambda rows: kind(known.branch(rows, context.inherited), self.conditionals, rng)

    def _after(self, step: Step, trace: Trace) -> None:
        if self.history and self.history.key == step.name:
            self.history.match(trace, step.name, self._labels)

    def _draw_row(self, trace: Drawing, is_lost: Array) -> Array:
        is_broken = is_lost.copy()
        for step in self.steps:
            is_broken |= _tried(step, trace, is_broken)
            self._after(step, trace)
        return is_broken


def _draw_step(step: Step, trace: Drawing, is_strict: bool) -> Array:
    """Draws a field, and marks the broken rows. If `is_strict`, it must agree with its parts."""
    rules = step.all_rules if is_strict else step.rules
    trace.begin_step(rules)
    step.run(trace, np.full(trace.size, np.nan))
    if step.soft_rules and not is_strict:
        trace.take_least(Site(step.name, step.name, low=step.low, high=step.high))
    value = trace.values[step.name]
    is_outside = (value < step.low) | (value > step.high)
    return trace.is_stuck | is_outside | matches_any(rules, trace.values)


def _tried(step: Step, trace: Drawing, is_lost: Array) -> Array:
    """Draws a field, and again where it broke a rule unless the row is lost. Marks those left."""
    variables = len(trace.values)
    is_broken = _draw_step(step, trace, is_strict=True)
    for is_strict in (True, False) if len(step.all_rules) > len(step.rules) else (True,):
        if not len(rows := np.flatnonzero(is_broken & ~is_lost)):
            break
        repeated = rows.repeat(_copies(len(rows)))
        retrial = trace.again(repeated, variables)
        has_failed = _draw_step(step, retrial, is_strict)
        first_sound = _first_sound(repeated, has_failed)
        is_broken[rows] = has_failed[first_sound]
        trace.mend(rows, retrial, first_sound, variables)
    return is_broken


def _first_sound(rows: Array, has_failed: Array) -> Array:
    """Returns the position of each row's first copy that has not failed, or else of its first.

    >>> _first_sound(np.array([4, 4, 4, 7, 9, 9]), np.array([1, 0, 0, 1, 1, 1], bool)).tolist()
    [1, 3, 4]
    """
    starts = np.flatnonzero(rows != np.concatenate([[-1], rows[:-1]]))
    return np.minimum.reduceat(np.arange(len(rows)) + len(rows) * has_failed, starts) % len(rows)


def _copies(failures: int, budget: int = 0) -> int:
    """Returns how many times to draw each of so many failures, in a try of about `budget` draws."""
    return min(max(max(budget, _ROWS_AT_ONCE) // failures, 1), _MOST_COPIES)


def _gather(values: Rows, of_turn: Rows, names: Iterable[str], rows: Array, size: int) -> None:
    for name in names:
        if of_turn[name].ndim == 1:
            if name not in values:
                values[name] = np.full(size, np.nan)
            values[name][rows] = of_turn[name]


def _joined(observations: Sequence[Observation], known: int) -> Observation:
    """Joins one site's observations at all positions, with the rows in the plate's order."""
    sites, rows, values, _ = zip(*observations, strict=True)
    fields = zip(*sites, strict=True)
    site = Site._make(end_to_end(x) if isinstance(x[0], np.ndarray) else x[0] for x in fields)
    order = np.argsort(np.concatenate(rows))
    all_rows, all_values = np.concatenate(rows)[order], np.concatenate(values)[order]
    return Observation(site.at(order), all_rows, all_values, known)
