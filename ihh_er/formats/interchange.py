"""What BIF and XMLBIF share: categorical networks as bare tables."""

import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array, first
from ihh_er.base.errors import InputError, quoted
from ihh_er.families.discrete import GivenTable
from ihh_er.families.node import Node
from ihh_er.graph.graph import Graph
from ihh_er.network.network import Network
from ihh_er.network.skeleton import Skeleton
from ihh_er.schema.column import Column, Label

_ROUNDING = 0.011  # (.33, .33, .33) means thirds


def skeleton(labels: Mapping[str, Sequence[str]], parents: Mapping[str, Sequence[str]]) -> Skeleton:
    """The shape of a network from its variables' labels and its tables' parents."""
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
    return Skeleton(Graph({name: parents[name] for name in labels}), columns)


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


def network(shape: Skeleton, tables: Mapping[str, Array]) -> Network:
    """The network of tables whose rows sum to 1, up to rounding. NaN marks a row not given."""
    families = {}
    for name, node in shape.nodes.items():
        table = tables[name].reshape(*node.shape, node.size)
        sums = table.sum(-1, keepdims=True)
        if (cell := first(~(np.abs(sums - 1) <= _ROUNDING) | (table < 0))) is not None:
            row = tuple(map(int, np.unravel_index(cell, table.shape)[:-1]))
            problem = f"holds {table[row].tolist()}, which are not probabilities that sum to 1"
            raise InputError(
                f"the table of {quoted(name)}, row {row_name(node, shape.columns, row)} "
                f"{'is missing' if np.isnan(table[row]).all() else problem}. Mend it."
            )
        families[name] = GivenTable(np.where(np.abs(sums - 1) < 1e-14, table, table / sums))
    return Network(shape.graph, shape.columns, families)


def row_name(node: Node, columns: Mapping[str, Column], codes: Sequence[int]) -> str:
    labels = (columns[parent].labels[code] for parent, code in zip(node.groups, codes, strict=True))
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
