"""`from_tables`: a network from frames like those that `Network.table` gives."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, first
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.families.continuous import DrawnLinear, line_headings
from ihh_er.families.node import Node, product_index
from ihh_er.families.protocol import Family
from ihh_er.formats import interchange
from ihh_er.graph.graph import Graph
from ihh_er.network.network import Network
from ihh_er.network.skeleton import check_table_sizes, nodes_of
from ihh_er.schema.column import BLANK_NAME, Column
from ihh_er.schema.er_spec import with_er_spellings
from ihh_er.schema.spec import Spec


def from_tables(
    graph: str | Mapping[str, Sequence[str]] | Graph, tables: Mapping[str, pd.DataFrame | pd.Series]
) -> Network:
    """A network with the conditionals that you give. It has no counts, and so no intervals.

    Args:
        tables: For each node, a frame like `net.table(name)`. It has a row for each combination of
            the categorical parents, in any order, and its columns are the labels. A normal or
            lognormal node has the columns that `net.table` shows for one. A node with no
            categorical parents may be a Series.

    >>> rain = pd.Series({"No": 0.8, "Yes": 0.2})
    >>> wet = pd.DataFrame({"No": [0.9, 0.0], "Yes": [0.1, 1.0]}, index=["No", "Yes"])
    >>> from_tables("Rain -> Wet", {"Rain": rain, "Wet": wet})
    <Network Rain -> Wet>
    """
    graph = Graph(graph)
    if not isinstance(tables, Mapping):
        raise InputError(f"`tables` is a dict of frames by node, not a {type(tables).__name__}.")
    frames = {graph.find(name): _frame(name, table) for name, table in tables.items()}
    if missing := [name for name in graph.nodes if name not in frames]:
        raise InputError(f"Every node needs a table. Add one for {listing(missing)}.")
    columns = {name: _column(name, frame) for name, frame in frames.items()}
    nodes, families = nodes_of(graph, columns), dict[str, Family]()
    check_table_sizes(nodes.values())
    for name, node in nodes.items():
        frame = frames[name].iloc[_row_order(node, frames[name].index)]
        families[name] = _table(node, frame) if node.has_states else _line(node, frame)
    return Network(graph, columns, families)


def _frame(name: str, table: object) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise InputError(
            f"The table of {quoted(name)} is a {type(table).__name__}. Make it a pandas frame, "
            "with a column for each label and a row for each combination of the parents."
        )
    return table.to_frame().T if isinstance(table, pd.Series) else table


def _column(name: str, frame: pd.DataFrame) -> Column:
    """The kind of column that the frame's headings show."""
    headings = frame.columns.tolist()
    if {"sd", "50%"} <= {*headings} or frame.index.names == ["parent", "value"]:
        raise InputError(
            f"The table of {quoted(name)} only summarizes a number or a regression, so it cannot "
            "be rebuilt. Give a probability for each label, or a mean and an sd."
        )
    if "log sd" in headings:
        return Column(name, "lognormal")
    if "sd" in headings and {"mean", "intercept"} & {*headings}:
        return Column(name, "normal")
    if not all(isinstance(heading, str | int | float) for heading in headings):
        raise InputError(f"The labels of {quoted(name)} must be text, numbers or booleans.")
    labels = tuple(heading for heading in headings if heading != BLANK_NAME)
    column = Column(name, labels=labels, has_blank_state=BLANK_NAME in headings)
    return with_er_spellings(column, Spec())


def _row_order(node: Node, index: pd.Index) -> Array:
    """For each combination of the node's categorical parents, the position of its row."""
    where = f"The table of {quoted(node.name)}"
    if not node.groups:
        if len(index) != 1:
            raise InputError(f"{where} has {len(index)} rows. With no parent, it needs one.")
        return np.zeros(1, int)
    names = list(node.groups) if index.names == [None] and len(node.groups) == 1 else index.names
    if len(names) != len(node.groups) or {*names} != {*node.groups}:
        raise InputError(
            f"{where} needs an index with a level named after each of {listing(node.groups)}, and "
            f"it has {listing(index.names)}. Use `set_index` or `rename_axis`."
        )
    states = [
        [_state(node.columns[parent], x) for x in index.get_level_values(names.index(parent))]
        for parent in node.groups
    ]
    positions = np.ravel_multi_index(np.array(states, int), node.shape)
    counts = np.bincount(positions, minlength=int(np.prod(node.shape)))
    if (row := first(counts != 1)) is not None:
        rows = product_index({parent: node.columns[parent].state_names for parent in node.groups})
        raise InputError(f"{where} has {counts[row]} rows for {quoted(rows[row])}, and needs one.")
    return np.argsort(positions)


def _state(column: Column, label: object) -> int:
    is_blank = column.has_blank_state and isinstance(label, str) and label == BLANK_NAME
    return column.recorded_states if is_blank else column.code(label)


def _numbers(name: str, frame: pd.DataFrame) -> Array:
    try:
        return frame.to_numpy(float, copy=True)
    except (TypeError, ValueError) as error:
        raise InputError(f"The table of {quoted(name)} must hold numbers: {error}.") from None


def _table(node: Node, frame: pd.DataFrame) -> Family:
    """Checked and rescaled as that of a BIF file is, with any blank state as a last label."""
    table = _numbers(node.name, frame.reindex(columns=node.column.state_names))
    try:
        return interchange.given_table(node, table)
    except InputError as error:
        raise InputError(f"In `tables`, {error}") from None


def _line(node: Node, frame: pd.DataFrame) -> DrawnLinear:
    headings = line_headings(node)
    if sorted(map(str, frame.columns)) != sorted(headings):
        raise InputError(
            f"The table of {quoted(node.name)} needs the columns {listing(headings)}, and it has "
            f"{listing(frame.columns)}."
        )
    values = _numbers(node.name, frame[headings])[:, None]
    zero, line = (values[..., 0], values[..., 1:]) if "P(0)" in headings else (None, values)
    return DrawnLinear(line[..., 0], line[..., 1:-1], line[..., -1], zero)
