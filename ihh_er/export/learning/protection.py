"""Leaving out what too few people have: whole fields, and the rows of the longest histories."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ihh_er.base.arrays import Rows
from ihh_er.export.contents import Contents, Plate
from ihh_er.export.gate import Gate
from ihh_er.export.learning.density import grid_and_limits
from ihh_er.export.plates.rows import only, people_of

# Rows over twice the limit, or their share of the plate, at which a person is left out of the fit.
_SPARE_ROWS, _SPARE_SHARE = 50, 0.05


def without_longest(
    plates: Sequence[Plate], contents: Contents, min_people: int
) -> tuple[Contents, list[str]]:
    """Drops anyone whose rows would swamp the others', and any plate that too few people have.

    Also returns the plates in which some parent has more rows than the limit. The rows of the
    people who are kept stay for now, so that their sequences are learned whole.
    """
    people, shortened = people_of(plates, contents), []
    is_kept = {x.name: np.ones(len(people[x.name]), bool) for x in plates if not x.parent}
    tops = {name: name for name in is_kept}
    for plate in plates:
        if plate.parent:
            owners, tops[plate.name] = people[plate.parent], tops[plate.parent]
            counts = np.bincount(contents[plate.name].parent, minlength=len(owners)).astype(float)
            most = max(Gate(owners, min_people).reach(counts)[1], 0)
            if (counts > most).any():
                shortened.append(plate.name)
            if most:
                spare = min(_SPARE_ROWS, _SPARE_SHARE * counts.sum())
                is_kept[tops[plate.name]][owners[counts > 2 * most + spare]] = False
            else:
                is_kept[plate.name] = np.zeros(len(people[plate.name]), bool)
    return only(plates, contents, is_kept), shortened


class Protected(NamedTuple):
    """Contents in which a field that too few people have is blank.

    Attributes:
        limited: The fields in which some real value is beyond the limits.
        blanked: Those that are now blank.
    """

    contents: Contents
    limited: list[str]
    blanked: list[str]


def without_rare_fields(
    plates: Sequence[Plate], contents: Contents, people: Rows, min_people: int
) -> Protected:
    """Blanks the fields that too few people have. Extremes stay, so that sums are learned whole."""
    result = Protected({}, [], [])
    for plate in plates:
        gate, values = Gate(people[plate.name], min_people), dict(contents[plate.name].values)
        for name, field in plate.fields.items():
            recorded = values[name][is_recorded := ~np.isnan(values[name])]
            if field.kind == "label" and gate.passes(is_recorded):
                continue
            if kept := grid_and_limits(values[name], gate, field.step):
                if recorded.min() < kept[1] or recorded.max() > kept[2]:
                    result.limited.append(name)
            elif len(recorded):
                values[name] = values[name] * np.nan
                result.blanked.append(name)
        result.contents[plate.name] = contents[plate.name]._replace(values=values)
    return result
