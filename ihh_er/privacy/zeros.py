"""The spec's `never` in a released network: pairs of a parent's and a child's values that are 0.

A network has no way to draw a row again, so each rule is about two columns that an edge joins.
"""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_RELEASE_CELLS
from ihh_er.export.rules.terms import evaluate, names_in
from ihh_er.graph.graph import Edge
from ihh_er.privacy.declared import Declared, parsed_rule
from ihh_er.schema.column import Column
from ihh_er.schema.spec import Spec
from ihh_er.search.constraints import constraints_of

Zeros = Mapping[Edge, Array]  # shape (the parent's, the child's): the pairs that never occur

_MOST_BREAKS = 20  # in a number's range, each of which adds a state


def zeros_of(spec: Spec, columns: Mapping[str, Declared]) -> Zeros:
    """By tick. With no graph, each edge is one that the spec's constraints allow."""
    zeros: dict[Edge, Array] = {}
    for text in spec.never:
        rule = parsed_rule(text, columns)
        names = [name for name in columns if name in names_in(rule)]
        if len(names) != 2 or any(columns[name].is_open for name in names):
            raise _cannot_keep(text, "it is not about two columns whose values the spec lists")
        first, second = (columns[name] for name in names)
        if first.points * second.points > MAX_RELEASE_CELLS:
            raise _cannot_keep(text, "its columns have too many pairs of values")
        down, across = (x.field_values(np.arange(x.points + 1)) for x in (first, second))
        matches = evaluate(rule, {names[0]: down[:, None], names[1]: across})
        if max(len(_breaks(first, matches)), len(_breaks(second, matches.T))) > _MOST_BREAKS:
            raise _cannot_keep(text, "it compares two numbers")
        ways = ((names[0], names[1]), matches), ((names[1], names[0]), matches.T)
        options = (zeros | {edge: cells | zeros.get(edge, False)} for edge, cells in ways)
        zeros = next((x for x in options if _are_possible(x, spec, columns)), {})
        if not zeros:
            raise _cannot_keep(text, "no edge joins its columns and leaves the child a value")
    return zeros


def _cannot_keep(text: str, reason: str) -> InputError:
    return InputError(
        f"The spec's `never` has {quoted(text)}, which a network cannot keep: {reason}. "
        "A private stand-in keeps any rule: use `synthesize --epsilon`, or `release_export`."
    )


def _breaks(column: Declared, cells: Array) -> Array:
    """The ticks of a number at which its row of `cells` changes."""
    changes = np.flatnonzero(np.diff(cells[:-1], axis=0).any(1)) + 1
    return changes[:0] if column.is_labelled else changes


def _are_possible(zeros: Zeros, spec: Spec, columns: Mapping[str, Declared]) -> bool:
    """Whether the spec allows the edges, and each child has a state whatever its parents are."""
    for child in {child for _, child in zeros}:
        column = columns[child]
        is_sure_of_blanks = bool(spec.graph) and column.is_labelled and column.blanks == "state"
        allowed = np.ones((1, column.points + is_sure_of_blanks), bool)
        for cells in (cells for (_, name), cells in zeros.items() if name == child):
            both = allowed[:, None] & ~np.unique(cells[:, : allowed.shape[1]], axis=0)
            allowed = np.unique(both.reshape(-1, allowed.shape[1]), axis=0)
        if not allowed.any(1).all():
            return False
    if spec.graph:
        return set(zeros) <= set(spec.graph.edges)
    try:
        constraints_of(with_edges(spec, zeros), list(columns))
    except InputError:
        return False
    return True


def with_edges(spec: Spec, zeros: Zeros) -> Spec:
    return dataclasses.replace(spec, require=(*spec.require, *zeros))


def sides_of(name: str, zeros: Zeros) -> Iterator[Array]:
    """The zeros that are about a column, each with a row for each of its values."""
    for (parent, child), cells in zeros.items():
        if name in (parent, child):
            yield cells if name == parent else cells.T


def with_breaks(columns: Mapping[str, Declared], zeros: Zeros) -> dict[str, Declared]:
    """So that a rule holds for all of a state of a number, or for none of it."""
    broken = {}
    for name, column in columns.items():
        breaks = tuple(x for cells in sides_of(name, zeros) for x in _breaks(column, cells))
        broken[name] = dataclasses.replace(column, breaks=breaks)
    return broken


def by_state(zeros: Zeros, columns: Mapping[str, Column], cuts: Mapping[str, Array]) -> Zeros:
    return {
        edge: cells[np.ix_(*(cuts[name][: columns[name].states] for name in edge))]
        for edge, cells in zeros.items()
    }
