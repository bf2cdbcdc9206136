"""Some rows' variables as conditionals read them: as states, or as contrasts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np

from ihh_er.base.arrays import Array, Rows, spans_of
from ihh_er.export.plates.scale import Scale


class LazyRows(dict[str, Array]):
    """Some rows of the named variables, for reading by name. Each is taken when it is first read.

    A row has hundreds of variables, and one more try at a step reads few of them.
    """

    def __init__(self, source: Rows, rows: Array, names: Iterable[str]) -> None:
        super().__init__(dict.fromkeys(names, _NOT_TAKEN))
        self._source, self._rows = source, rows

    def __getitem__(self, name: str) -> Array:
        if (values := dict.__getitem__(self, name)) is _NOT_TAKEN:
            values = self[name] = self._source[name][self._rows]
        return values


_NOT_TAKEN = np.zeros(0)


class Predictors:
    """Works out each variable's states and contrasts once, when they are first asked for.

    Args:
        values: It may gain variables later.
        trended: The variables whose contrasts may be asked for, if not all.
    """

    def __init__(
        self,
        values: Rows,
        scales: Mapping[str, Scale],
        size: int,
        trended: Sequence[str] | None = None,
    ) -> None:
        self.values, self.scales, self.size = values, scales, size
        trended = list(scales) if trended is None else trended
        sizes = [len(scales[name].contrasts) for name in trended]
        self._spans = dict(zip(trended, spans_of(sizes), strict=True))
        self._positions = dict[tuple[str, ...], Array]()  # in the stack, of each list of names
        self._stack, self._stacked = np.empty((sum(sizes), size), np.float32), set[str]()
        self._states: Rows = {}
        self._whole: tuple[Predictors, Array] | None = None

    def _copy(self) -> Self:
        other = object.__new__(type(self))  # a draw makes thousands, and `copy.copy` is slow
        vars(other).update(vars(self))
        return other

    def take(self, rows: Array) -> Self:
        """Returns a view of some rows, whose positions are given in rising order."""
        if len(rows) == self.size:
            return self
        part = self._copy()
        part.size, part._states, part._whole = len(rows), {}, (self, rows)
        return part

    def branch(self, rows: Array, names: Iterable[str]) -> Self:
        """Returns those of any rows with only the named variables, to go on by themselves."""
        other = self._copy()
        other.values, other.size, other._states = LazyRows(self.values, rows, names), len(rows), {}
        other._stack = self._stack.take(rows, 1)
        other._stacked = self._stacked & other.values.keys()
        return other

    def states(self, name: str) -> Array:
        if name not in self._states:
            if self._whole:
                self._states[name] = self._whole[0].states(name).take(self._whole[1])
            else:
                self._states[name] = self.scales[name].states(self.values[name])
        return self._states[name]

    def contrasts(self, names: tuple[str, ...], rows: Array | None = None) -> Array:
        """Returns these variables' contrasts in all rows or some, as (contrasts, rows)."""
        if self._whole:
            whole, own = self._whole
            return whole.contrasts(names, own if rows is None else own[rows])
        self.prepare(names)
        if names not in self._positions:
            self._positions[names] = np.r_[*(self._spans[name] for name in names)]
        positions = self._positions[names]
        if rows is None:
            return self._stack.take(positions, 0)
        return self._stack.take(positions[:, None] * self.size + rows)

    def prepare(self, names: Iterable[str]) -> None:
        """Works out these variables' contrasts, so that every later branch has them."""
        for name in set(names) - self._stacked:
            self._stack[self._spans[name]] = self.scales[name].contrasts.take(self.states(name), 1)
            self._stacked.add(name)

    def forget(self, name: str) -> None:
        self._states.pop(name, None)
        self._stacked.discard(name)
