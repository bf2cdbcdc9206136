"""Who counts as a person."""

from ihh_er.export.gate import Gate
from ihh_er.export.layout.nesting import Tree


def gate_of(tree: Tree, plate: str, min_people: int) -> Gate:
    """The gate for a plate's rows, whose people are the rows of the top plate above it."""
    return Gate(list(tree.ancestry(plate).values())[-1], min_people)
