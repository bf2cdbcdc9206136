"""What a stand-in withholds of each column, and whether it gives away the people behind it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ihh_er.base.errors import InputError
from ihh_er.export.contents import Contents, Plate
from ihh_er.export.gate import Gate
from ihh_er.export.layout import Change, OutputTable, Value
from ihh_er.export.model import Export
from ihh_er.export.plates.model import Plates
from ihh_er.export.plates.rows import only
from ihh_er.export.plates.samples import Samples, values_of
from ihh_er.network.noise_statement import guarantee
from ihh_er.network.provenance import Privacy
from ihh_er.reporting.comparing.detector import FEWEST_PEOPLE
from ihh_er.reporting.comparing.membership import Membership, membership

MOST_EPSILON = 3  # at which even odds can become twenty to one, the usual mark of a finding
_ENOUGH_MEMBERS = 2_000  # to score, which know a share to 1 point


class Treatment(NamedTuple):
    """One column of a file.

    Attributes:
        source: What its cells come from: "value", "identifier", "placeholder" or "listed".
        is_limited: Whether some real cell lies further out than any synthetic one may.
        is_blanked: Whether every cell is blank, since too few people have a value.
    """

    heading: str
    source: str
    changes: list[Change]
    is_limited: bool
    is_blanked: bool


def treatments(model: Export) -> dict[str, list[Treatment]]:
    """By the name of the file."""
    layout, blanked = model.layout, model.plates.blanked if isinstance(model.plates, Plates) else ()
    changes: dict[tuple[str, str], list[Change]] = {}
    for change in layout.changes:
        changes.setdefault((change.file, change.heading), []).append(change)

    def of_table(table: OutputTable) -> Iterator[Treatment]:
        for heading, column in zip(map(str, table.form.header), table.columns, strict=False):
            source, of_column = column.source, changes.get((table.name, heading), [])
            fields = source.fields if isinstance(source, Value) else []
            is_limited = any(model.plates.beyond.get(name) for name in fields)
            is_blanked = any(name in blanked for name in fields)
            kind = type(source).__name__.lower()
            yield Treatment(heading, kind, of_column, is_limited, is_blanked)

    return {table.form.file_name: list(of_table(table)) for table in layout.tables}


def too_extreme(
    plates: Sequence[Plate], real: Samples, drawn: Contents, min_people: int
) -> list[str]:
    """The fields in which a synthetic value goes further than so many real people's do."""
    names = []
    for plate in plates:
        for name in (k for k, x in plate.fields.items() if x.kind != "label" and not x.refers):
            values, people = values_of(plates, real, plate.name, name)
            low, high = Gate(people, min_people).reach(values)
            synthetic = drawn[plate.name].values[name]
            if ((synthetic < low) | (synthetic > high)).any():
                names.append(name)
    return names


def held_out(model: Export, real: Contents) -> Membership | None:
    """Learns a target model from two thirds of the people, and a reference from a sixth.

    The last sixth are the outsiders. None if a sixth is too few to test, or to learn from.
    """
    plates, top, min_people = model.layout.plates, model.layout.people, model.plates.min_people
    place = np.random.default_rng(0).permutation(len(real[top].parent))
    sixth = len(place) // 6
    if sixth < max(FEWEST_PEOPLE, min_people):
        return None
    is_member, is_outsider = place >= 2 * sixth, place < sixth
    try:
        sides = is_member, ~is_member & ~is_outsider
        models = [model.refitted(only(plates, real, {top: is_fitted})) for is_fitted in sides]
    except InputError:
        return None
    is_scored = is_outsider | (is_member & (place < 2 * sixth + max(sixth, _ENOUGH_MEMBERS)))
    scored = only(plates, real, {top: is_scored})
    target, reference = (x.log_probs(scored) for x in models)
    return membership(target, reference, is_member[is_scored])


class Promise(NamedTuple):
    """What a private model's guarantee allows, with all that was released from its spec.

    Attributes:
        sure: How sure the releases can make someone who had even odds that a person is in the data.
        is_weak: Whether epsilon is too large to promise much, or delta would let a person out.
    """

    words: str
    sure: float
    is_weak: bool


def promise(privacy: Privacy, people: int) -> Promise:
    loss = privacy.spent or privacy
    is_weak = loss.epsilon > MOST_EPSILON or loss.delta * people >= 1
    return Promise(" ".join(guarantee(privacy)), float(expit(loss.epsilon)), is_weak)
