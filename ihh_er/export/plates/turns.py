"""Going down everyone's rows together, a turn at a time, so that each turn is one batch."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ihh_er.base.arrays import Array, Rows, take
from ihh_er.export.plates.history import History, Labels, widened
from ihh_er.export.plates.predictors import LazyRows
from ihh_er.export.plates.rows import places
from ihh_er.export.plates.trace import Trace

T = TypeVar("T", bound=Trace)


class Context(NamedTuple):
    """What some rows know before their first step.

    Attributes:
        inherited: The variables of their ancestors.
        sequences: A number that the rows of one sequence share. It never falls.
        people: The same for the rows of one person.
    """

    inherited: Rows
    sequences: Array
    people: Array

    def repeated(self, rows: Array, copies: int) -> "Context":
        """Returns the context of some people's rows, so many times over as different people."""
        copy, rows = np.arange(copies).repeat(len(rows)), np.tile(rows, copies)
        sequences, people = (x[rows] + copy * (x[-1] + 1) for x in (self.sequences, self.people))
        return Context(take(self.inherited, rows), sequences, people)


def turns(
    context: Context,
    history: History | None,
    labels: Labels,
    start: Callable[[Array], T],
    is_redone: Array | None = None,
) -> Iterator[tuple[Array, T]]:
    """Yields every person's first row, then their second and so on, with a trace to fill.

    With no history, all the rows are in the first turn.

    Args:
        start: Gives a trace of some rows, which knows what they inherit.
        is_redone: The caller may mark a row in it, which then comes again in the next turn.
    """
    people = context.people if history else np.arange(len(context.people))
    (position, left), (turn, to_come) = places(context.sequences), places(people)
    is_redone = np.zeros(len(people), bool) if is_redone is None else is_redone
    rows, before, recalled = np.flatnonzero(turn == 0), dict[str, Array](), list[str]()
    while True:
        trace = start(rows)
        if history:
            history.recall(trace, before, position[rows], left[rows], labels)
        if len(redone := np.flatnonzero(is_redone[rows])):
            for name in recalled:  # such a row remembers what it did, and not its failed try
                values, earlier = trace.values[name].copy(), before[name][redone]
                values[redone] = earlier if values.ndim == 1 else widened(earlier, values.shape[1])
                trace.set(name, values)
        recalled = list(trace.values)[len(context.inherited) :]
        yield rows, trace
        if not len(kept := np.flatnonzero(is_redone[rows] | (to_come[rows] > 0))):
            return
        rows = (rows + ~is_redone[rows])[kept]
        before = LazyRows(trace.values, kept, trace.values)


def end_to_end(parts: Sequence[Array]) -> Array:
    """Joins the rows of some turns. The first turns' memories are filled out with blanks."""
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    return np.concatenate([widened(x, parts[-1].shape[1]) for x in parts])
