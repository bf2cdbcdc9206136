"""Going down everyone's rows together, a turn at a time, so that each turn is one batch."""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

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


class Turn(NamedTuple, Generic[T]):
    """One row of each of some people, with a trace to fill. The caller may change the last two.

    Attributes:
        is_redone: Marks the rows that come again in the next turn, in place of those after them.
        copies: How many times each person is in the next turn. With 0, their other rows never come.
    """

    rows: Array
    trace: T
    is_redone: Array
    copies: Array


def turns(
    context: Context, history: History | None, labels: Labels, start: Callable[[Array], T]
) -> Iterator[Turn[T]]:
    """Yields every person's first row, then their second and so on. With no history, all at once.

    Args:
        start: Gives a trace of some rows, which knows what they inherit.
    """
    people = context.people if history else np.arange(len(context.people))
    (position, left), (place, to_come) = places(context.sequences), places(people)
    rows, before, recalled = np.flatnonzero(place == 0), dict[str, Array](), list[str]()
    redone = rows[:0]
    while True:
        trace = start(rows)
        if history:
            history.recall(trace, before, position[rows], left[rows], labels)
        for name in recalled if len(redone) else ():  # they remember what they did, and not the try
            values, earlier = trace.values[name].copy(), before[name][redone]
            values[redone] = earlier if values.ndim == 1 else widened(earlier, values.shape[1])
            trace.set(name, values)
        recalled = list(trace.values)[len(context.inherited) :]
        yield (turn := Turn(rows, trace, np.zeros(len(rows), bool), np.ones(len(rows), int)))
        kept = np.arange(len(rows)).repeat(turn.copies * (turn.is_redone | (to_come[rows] > 0)))
        if not len(kept):
            return
        rows, redone = (rows + ~turn.is_redone)[kept], np.flatnonzero(turn.is_redone[kept])
        before = LazyRows(trace.values, kept, trace.values)


def end_to_end(parts: Sequence[Array]) -> Array:
    """Joins the rows of some turns. The first turns' memories are filled out with blanks."""
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    return np.concatenate([widened(x, parts[-1].shape[1]) for x in parts])
