"""What a stand-in withholds of each column, and whether it gives away the people behind it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.export.contents import Contents, Plate
from ihh_er.export.gate import Gate
from ihh_er.export.layout import Change, Table, Value
from ihh_er.export.learning.plates import learn_plates
from ihh_er.export.model import Export
from ihh_er.export.plates.rows import only, people_of
from ihh_er.reporting.comparing.detector import FEWEST_PEOPLE
from ihh_er.reporting.comparing.nearness import MOST_PROBED, Membership, membership
from ihh_er.reporting.stand_in.views import Both, whole_people


class Treatment(NamedTuple):
    """One column of a file.

    Attributes:
        source: What its cells come from: "value", "identifier", "placeholder" or "listed".
        beyond: The real cells that lie further out than any synthetic one may.
    """

    heading: str
    source: str
    changes: list[Change]
    beyond: int


def treatments(model: Export) -> dict[str, list[Treatment]]:
    """By the name of the file."""
    layout = model.layout
    changes: dict[tuple[str, str], list[Change]] = {}
    for change in layout.changes:
        changes.setdefault((change.file, change.heading), []).append(change)

    def of_table(table: Table) -> Iterator[Treatment]:
        for heading, column in zip(map(str, table.form.header), table.columns, strict=False):
            source, of_column = column.source, changes.get((table.name, heading), [])
            beyond = model.plates.beyond.get(source.field, 0) if isinstance(source, Value) else 0
            yield Treatment(heading, type(source).__name__.lower(), of_column, beyond)

    return {table.form.file_name: list(of_table(table)) for table in layout.tables}


def too_extreme(plates: Sequence[Plate], both: Both, min_people: int) -> list[str]:
    """The fields in which a synthetic value goes further than so many real people's do."""
    people, names = people_of(plates, both[0]), []
    for plate in plates:
        real, synthetic = (contents[plate.name].values for contents in both)
        for name in (name for name, field in plate.fields.items() if field.kind != "label"):
            low, high = Gate(people[plate.name], min_people).reach(real[name])
            if ((synthetic[name] < low) | (synthetic[name] > high)).any():
                names.append(name)
    return names


def held_out(model: Export, real: Contents) -> Membership | None:
    """Learns again from half of the people, so that the other half is truly out of the fit."""
    plates, top, rng = model.layout.plates, model.layout.people, np.random.default_rng(0)
    everyone, min_people = len(real[top].parent), model.plates.min_people
    if everyone < 2 * max(FEWEST_PEOPLE, min_people):
        return None
    real = only(plates, real, {top: np.arange(everyone) >= everyone % 2})
    is_fitted = rng.permutation(everyone // 2 * 2) % 2 == 0
    again = learn_plates(plates, only(plates, real, {top: is_fitted}), min_people)
    drawn = next(again.blocks(plates, again.sizes(top, MOST_PROBED), rng))
    return membership(whole_people(plates, top, (real, drawn), min_people), is_fitted)
