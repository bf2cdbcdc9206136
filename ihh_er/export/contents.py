"""An export as the model sees it: plates of fields, with every value a float64.

Reading the files gives these, and drawing gives them back. Neither side knows more of the other.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from ihh_er.base.arrays import Array, Rows

DAY = 86_400.0  # seconds


class Field(Struct, frozen=True, omit_defaults=True):
    """A column that is modelled. NaN is a blank in each kind.

    | Kind | A value is |
    |---|---|
    | label | Its position among `labels` |
    | number | Itself. Scores and flags that are written as numbers are of this kind too |
    | time | Seconds since 1970, on the clock that the file shows |
    | clock | Seconds since midnight |

    Attributes:
        heading: As its file has it. The name of a field may differ, since it is unique.
        step: Of a time or a clock, the seconds between those that can be written: DAY for dates.
        after: The name of a field that the spec says this time never precedes.
        refers: Of a link to a plate that is not above the field's own, that plate's name. A value
            is a position from 0 among those of its rows that share the nearest common ancestor,
            such as the visits of a result's patient.
    """

    heading: str
    kind: Literal["label", "number", "time", "clock"]
    labels: tuple[str, ...] = ()
    step: float = 0.0
    after: str | None = None
    refers: str | None = None


class Plate(Struct, frozen=True, omit_defaults=True):
    """Rows of one sort, such as people or visits. Each belongs to one row of the parent plate.

    Attributes:
        fields: By name, in the order of the file's columns.
        sequence: The field by which the rows of one parent are in order, if there is one.
        never: The spec's expressions that are about this plate's file.
        unique: Lists of fields that the spec says no two rows of one parent agree in.
    """

    name: str
    parent: str | None
    fields: dict[str, Field]
    sequence: str | None = None
    never: tuple[str, ...] = ()
    unique: tuple[tuple[str, ...], ...] = ()


class PlateRows(NamedTuple):
    """The rows of one plate, sorted by their parent and then by their place in its sequence.

    Attributes:
        parent: For each, its row in the parent plate. With no such plate, its own position.
    """

    values: Rows
    parent: Array


Contents = dict[str, PlateRows]  # by the name of the plate, parents first
