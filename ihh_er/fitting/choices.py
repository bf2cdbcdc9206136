"""The choices that a spec may leave open: table or regression, and blanks as a state or filled."""

import math
from collections.abc import Mapping

import numpy as np

from ihh_er.base.arrays import BLANK, Array, Rows, is_blank, without_blanks
from ihh_er.base.errors import quoted
from ihh_er.base.limits import MAX_TABLE_CELLS
from ihh_er.families.categorical import TRACE_PRIOR, Categorical
from ihh_er.families.determined import Determined
from ihh_er.families.node import Node, combination
from ihh_er.families.protocol import Counted
from ihh_er.families.regression import TABULATED_CELLS
from ihh_er.graph.graph import Graph
from ihh_er.schema.column import Column
from ihh_er.schema.er_spec import ER_GRAPH
from ihh_er.schema.spec import Spec

TOO_LARGE = "there are too many combinations to sum over"
AT_RANDOM = "they are taken to be missing at random"

_WELL_FILLED = 30  # rows of one parent combination
_NEARLY_ALL = 0.95
_CONVINCING = 20.0  # a log Bayes factor
_PARTS = 10  # that a number is cut into, as groups that may never record a column


def can_be_table(node: Node) -> bool:
    """Whether a table is worth counting to see how full it is."""
    is_plain = all(column.is_categorical for column in node.columns.values())
    return not node.parents or (is_plain and node.cells <= MAX_TABLE_CELLS // 10)


def is_well_filled(counts: Array) -> bool:
    """Whether nearly all rows are in well-filled parent combinations, and not alone in a cell."""
    counts = counts.reshape(-1, counts.shape[-1])
    filled = counts[counts.sum(1) >= _WELL_FILLED]
    return bool(filled[filled > 1].sum() >= _NEARLY_ALL * counts.sum() > 0)


def is_determined(counts: Array) -> bool:
    """Whether the parents fix the label, as a code does its text, beyond what chance would do."""
    counts = counts.reshape(-1, counts.shape[-1])
    if np.count_nonzero(counts, axis=1).max() > 1:
        return False
    row, label = np.nonzero(counts)
    return _beats_chance(counts[row, label], counts.sum(0)[label] / counts.sum())


def as_determined(node: Node, rows: Rows) -> Determined | None:
    """The family of a column that its one parent fixes, beyond what chance would do."""
    if len(node.parents) != 1 or not all(column.is_discrete for column in node.columns.values()):
        return None
    known = without_blanks(rows, node.members)
    if not (found := Determined.of(node, known)):
        return None
    shares = np.bincount(known[node.name]) / len(known[node.name])
    return found if _beats_chance(np.bincount(known[node.groups[0]]), shares[found.image]) else None


def _beats_chance(rows: Array, shares: Array) -> bool:
    """Whether groups of so many rows would hardly each agree on a label that has this share."""
    return bool(-(rows - 1) @ np.log(shares) > _CONVINCING)


def stated_conditional(node: Node, spec: Spec, prior: float | None) -> str | None:
    """Table or regression, if that does not depend on the rows. `prior` is as the user gave it."""
    if not node.size or not node.parents:
        return "table"
    if stated := spec.column(node.name).conditional:
        return stated
    if all(column.is_categorical for column in node.columns.values()) and (
        prior is not None or spec.graph == ER_GRAPH
    ):
        return "table"
    return None if can_be_table(node) else "regression"


def as_table(node: Node, counted: Counted, is_stated: bool) -> Counted | None:
    """The tallied family under the prior that suits it, or None if it should be a regression."""
    if node.column.ranges and not node.parents:
        return counted.with_prior(TRACE_PRIOR)  # pseudo-rows in the tails would move the mean
    if is_stated or not isinstance(counted, Categorical):
        return counted
    if is_determined(counted.counts):
        return counted.with_prior(TRACE_PRIOR)
    return counted if is_well_filled(counted.counts) else None


def stated_blanks(column: Column, spec: Spec) -> tuple[bool, str] | None:
    """Whether a column's blanks are a state, and why, if that does not depend on the rows."""
    if not column.has_states:
        return False, "a normal or lognormal column has no states"
    stated = spec.column(column.name).blanks
    return (stated == "state", "the spec says so") if stated else None


def blank_choice(
    name: str,
    graph: Graph,
    columns: Mapping[str, Column],
    rows: Rows,
    spec: Spec,
    prior: float | None,
) -> tuple[bool, str]:
    """Whether a column's blanks are a state, and why. In `rows`, every blank is still unknown."""
    if stated := stated_blanks(columns[name], spec):
        return stated
    if group := _never_recording(name, graph.parents(name), columns, rows):
        return True, f"no row with {group} records it"
    for member in (name, *graph.children(name)):
        node = Node.of(member, graph.parents(member), columns)
        if node.size and node.cells > TABULATED_CELLS and not _is_table(node, rows, spec, prior):
            return True, TOO_LARGE
    return False, AT_RANDOM


def _is_table(node: Node, rows: Rows, spec: Spec, prior: float | None) -> bool:
    if stated := stated_conditional(node, spec, prior):
        return stated == "table"
    return is_well_filled(Categorical.tally(node, without_blanks(rows, node.members), 0).counts)


def _never_recording(
    name: str, parents: tuple[str, ...], columns: Mapping[str, Column], rows: Rows
) -> str | None:
    """A well-filled group of the parents, too large to be all blank by chance, in words."""
    blank = is_blank(rows[name])
    parts = {parent: _coarse(columns[parent], rows[parent]) for parent in parents}
    for names in filter(None, dict.fromkeys([*((parent,) for parent in parents), parents])):
        shape = [len(parts[parent][1]) for parent in names]
        if math.prod(shape) > MAX_TABLE_CELLS:
            continue
        group = combination([parts[parent][0] for parent in names], shape)
        known = np.all([rows[parent] != BLANK for parent in names], axis=0)
        sizes, blanks = (
            np.bincount(group[known], minlength=1),
            np.bincount(group[known], blank[known], 1),
        )
        worst = np.where(sizes == blanks, sizes, 0).argmax()
        by_chance = np.count_nonzero(sizes) * blank.mean() ** sizes[worst]
        if sizes[worst] == blanks[worst] >= _WELL_FILLED and by_chance < 1e-3:
            codes = zip(names, np.unravel_index(worst, shape), strict=True)
            return " and ".join(f"{parent} {parts[parent][1][code]}" for parent, code in codes)
    return None


def _coarse(column: Column, states: Array) -> tuple[Array, list[str]]:
    """Each row's label or, for a number, its tenth of the rows; and the words for each."""
    if not column.ranges:
        return states, [f"= {quoted(label)}" for label in column.labels]
    part, spans = column.ranges.parts(_PARTS)
    return part[states], [f"of {span}" for span in spans]
