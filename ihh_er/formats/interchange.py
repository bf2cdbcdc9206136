"""What BIF and XMLBIF share: categorical networks as bare tables."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array, first
from ihh_er.base.errors import InputError, quoted
from ihh_er.families.discrete import GivenTable
from ihh_er.families.node import Node
from ihh_er.graph.graph import Graph
from ihh_er.network.network import Network
from ihh_er.network.skeleton import check_table_sizes, nodes_of
from ihh_er.schema.column import Column, Label

_ROUNDING = 0.011  # (.33, .33, .33) means thirds


def network(
    labels: Mapping[str, Sequence[str]],
    parents: Mapping[str, Sequence[str]],
    table_of: Callable[[Node], Array],
) -> Network:
    """A network from its variables' labels, its tables' parents, and a reader of each table."""
    if not labels:
        raise InputError("it declares no variable. Is it a model file?")
    for name in itertools.chain(parents, *parents.values()):
        if name not in labels:
            raise InputError(f"a table uses {quoted(name)}, which is not declared. Declare it.")
    columns = {}
    for name, texts in labels.items():
        if name not in parents:
            raise InputError(f"{quoted(name)} has no table. Add one.")
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in texts)
        typed: tuple[Label, ...] = tuple(map(int, texts)) if whole else tuple(texts)
        columns[name] = Column(name, "categorical", typed)
    graph = Graph({name: parents[name] for name in labels})
    nodes = nodes_of(graph, columns)
    check_table_sizes(nodes.values())
    families = {name: given_table(node, table_of(node)) for name, node in nodes.items()}
    return Network(graph, columns, families)


def numbers(name: str, texts: Sequence[str], expected: int) -> Array:
    try:
        values = np.array(texts, float)
    except ValueError as error:
        raise InputError(f"the table of {quoted(name)}: {error}. Mend it.") from None
    if len(values) != expected:
        raise InputError(
            f"the table of {quoted(name)} has {len(values)} numbers where it needs {expected}."
        )
    return values


def given_table(node: Node, table: Array) -> GivenTable:
    """Raises unless each row sums to 1, up to rounding. NaN marks a row that was not given."""
    table = table.reshape(*node.shape, node.size)
    sums = table.sum(-1, keepdims=True)
    if (cell := first(~(np.abs(sums - 1) <= _ROUNDING) | (table < 0))) is not None:
        row = tuple(map(int, np.unravel_index(cell, table.shape)[:-1]))
        problem = f"holds {table[row].tolist()}, which are not probabilities that sum to 1"
        raise InputError(
            f"the table of {quoted(node.name)}, row {row_name(node, row)} "
            f"{'is missing' if np.isnan(table[row]).all() else problem}. Mend it."
        )
    return GivenTable(np.where(np.abs(sums - 1) < 1e-14, table, table / sums))


def row_name(node: Node, states: Sequence[int]) -> str:
    labels = (node.columns[x].state_names[i] for x, i in zip(node.groups, states, strict=True))
    return f"({', '.join(map(str, labels))})"


def check_writable(net: Network, format_name: str, names: str, labels: str, other: str) -> None:
    """Raises unless every name and label matches its pattern. `other` formats can carry more."""
    for name, column in net.columns.items():
        if not column.is_categorical:
            raise InputError(
                f"{format_name} cannot carry the continuous column {quoted(name)}. Save as .json."
            )
        if column.has_blank_state:
            raise InputError(
                f"{format_name} cannot carry the blanks of {quoted(name)} as a state. Save as "
                '.json, or fit with blanks = "fill" in the spec.'
            )
    for name, column in net.columns.items():
        if not re.fullmatch(names, name):
            raise InputError(
                f"{format_name} cannot carry the name {quoted(name)}. Save as {other}."
            )
        for label in column.labels:
            if not re.fullmatch(labels, str(label)):
                raise InputError(
                    f"{format_name} cannot carry the label {quoted(label)} of {quoted(name)}. "
                    f"Save as {other}."
                )
