"""Counting tables as the rows stream past, which is all that a fit needs if nothing is blank."""

from collections.abc import Mapping, Sequence

from ihh_er.base.arrays import is_blank
from ihh_er.families.node import Node
from ihh_er.families.protocol import Counted
from ihh_er.families.registry import counted_family
from ihh_er.schema.spec import Spec
from ihh_er.tables.chunks import no_rows, read_chunks, refuse_negatives
from ihh_er.tables.table import Table


def streamed_tallies(
    tables: Sequence[Table], nodes: Mapping[str, Node], spec: Spec, prior: float
) -> tuple[dict[str, Counted], int] | None:
    """Each node's statistics and the number of rows, or None as soon as a cell is blank."""
    columns = {name: node.column for name, node in nodes.items()}
    families: dict[str, Counted] = {}
    rows = 0
    for chunk in read_chunks(tables, columns, spec):
        refuse_negatives(chunk, columns)
        if any(is_blank(values).any() for values in chunk.rows.values()):
            return None
        rows += chunk.size
        for name, node in nodes.items():
            own = counted_family(node).tally(node, chunk.rows, prior)
            families[name] = families[name] + own if name in families else own
    if not rows:
        raise no_rows(tables[0].name)
    return families, rows
