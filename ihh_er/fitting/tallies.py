"""Counting tables as the rows stream past, which is all that a fit needs if nothing is blank."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array, Rows, is_blank
from ihh_er.families.categorical import Categorical, count
from ihh_er.families.node import Node
from ihh_er.families.protocol import Counted
from ihh_er.families.registry import counted_family
from ihh_er.schema.spec import Spec
from ihh_er.tables.cells.chunks import no_rows, read_chunks, refuse_negatives
from ihh_er.tables.readers.table import Table

_ROWS_PER_CELL = 10  # of a chunk, in a joint table that several families share
_MOST_TRIED, _MOST_AXES = 10, 30


def streamed_tallies(
    tables: Sequence[Table], nodes: Mapping[str, Node], spec: Spec, prior: float
) -> tuple[dict[str, Counted], int] | None:
    """Each node's statistics and the number of rows, or None as soon as a cell is blank."""
    columns = {name: node.column for name, node in nodes.items()}
    families: dict[str, Counted] = {}
    joints: list[_Joint] = []
    rows = 0
    for chunk in read_chunks(tables, columns, spec):
        refuse_negatives(chunk, columns)
        if any(is_blank(values).any() for values in chunk.rows.values()):
            return None
        rows += chunk.size
        joints = joints or _joints(nodes, chunk.size // _ROWS_PER_CELL)
        for joint in joints:
            joint.add(chunk.rows)
        for name, node in nodes.items():
            if not node.size:
                own = counted_family(node).tally(node, chunk.rows, prior)
                families[name] = families[name] + own if name in families else own
    if not rows:
        raise no_rows(tables[0].name)
    for joint in joints:
        families |= {node.name: Categorical.of(joint.margin(node), prior) for node in joint.nodes}
    return families, rows


class _Joint:
    """One table over several families' columns. Counting it costs no more than counting one."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.sizes: dict[str, int] = {}
        self._counts: Array = np.zeros((), np.int64)

    def with_members(self, node: Node) -> dict[str, int]:
        return self.sizes | {name: node.columns[name].states for name in node.members}

    def add(self, rows: Rows) -> None:
        counts = count([rows[name] for name in self.sizes], list(self.sizes.values()))
        self._counts = np.add(self._counts, counts, out=counts)

    def margin(self, node: Node) -> Array:
        axes = [list(self.sizes).index(name) for name in node.members]
        first = np.moveaxis(self._counts, axes, range(len(axes)))
        return first.reshape(*node.shape, node.size, -1).sum(-1)


def _joints(nodes: Mapping[str, Node], most_cells: int) -> list[_Joint]:
    """Each table joins the recent joint that it enlarges least, if that stays small enough."""
    joints: list[_Joint] = []
    for node in (node for node in nodes.values() if node.size):
        growth = {
            joint: cells / math.prod(joint.sizes.values())
            for joint in joints[-_MOST_TRIED:]
            if len(sizes := joint.with_members(node)) <= _MOST_AXES
            and (cells := math.prod(sizes.values())) <= most_cells
        }
        if not growth:
            joints.append(_Joint())
        joint = min(growth, key=growth.__getitem__, default=joints[-1])
        joint.nodes.append(node)
        joint.sizes = joint.with_members(node)
    return joints
