"""The page on a stand-in, for the researcher who will use it and the officer who lets it out."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ihh_er.export.contents import Plate
from ihh_er.export.files import ExportData
from ihh_er.export.gate import Gate
from ihh_er.export.layout import Identifier, contents_of, real_strings, samples_and_keys, with_keys
from ihh_er.export.layout.keys import unused_name
from ihh_er.export.layout.layout import KeyColumns
from ihh_er.export.model import Export
from ihh_er.export.plates.rows import people_of
from ihh_er.export.rules.evidence import typing_errors
from ihh_er.guess import headings
from ihh_er.reporting.comparing.detector import FEWEST_PEOPLE, Detection, detection
from ihh_er.reporting.comparing.membership import MOST_LIFT
from ihh_er.reporting.comparing.nearness import copies
from ihh_er.reporting.comparing.sides import FEWEST_DRAWN, MOST_COMPARED, Sides
from ihh_er.reporting.page import render, worked_out
from ihh_er.reporting.stand_in.audit import audit
from ihh_er.reporting.stand_in.checks import PARTS, StandInChecks
from ihh_er.reporting.stand_in.disclosure import (
    MOST_EPSILON,
    held_out,
    promise,
    too_extreme,
    treatments,
)
from ihh_er.reporting.stand_in.views import Both, PlateView, whole_people


def stand_in_page(model: Export, data: ExportData, stand_in: ExportData | None) -> str:
    """Both sides are read as files are, so what is judged is what a researcher would get."""
    is_redrawn = with_keys(model.layout) != model.layout  # blank keys cannot be joined again
    if stand_in is None or is_redrawn:
        stand_in = _drawn(replace(model, layout=with_keys(model.layout)))
    tree, model = model.layout.tree(), _counting_people(model, data)
    layout, min_people = model.layout, model.plates.min_people
    samples, _ = samples_and_keys(layout, data, "a sample of the cohort")
    real = samples[0]
    everything = real, contents_of(layout, stand_in, "a sample")
    leaks = audit(model, samples)
    compared = StandInChecks(model, everything, leaks.get("text", []))
    plates, views = compared.plates, compared.views
    people = whole_people(views, layout.people)
    has_people = any(plate.parent == layout.people for plate in plates)
    steps: dict[str, Callable[[], object]] = {
        "rules": lambda: sorted(_rules(model, everything), key=lambda rule: not rule.is_bad),
        "sizes": compared.sizes,
        **{part: partial(compared.shares, part) for part in PARTS},
        "codes": compared.codes,
        "pairs": compared.pairs,
        "regressions": compared.regressions,
        "tables": compared.tables,
        "visits": compared.visits,
        "detections": lambda: _detections(views, people if has_people else None),
        "copies": lambda: copies(people),
        "too_extreme": lambda: too_extreme(plates, samples, everything[1], min_people),
        "held_out": lambda: None if model.privacy else held_out(model, compared.real),
    }
    return render(
        "stand_in/page.html",
        tree=tree,
        compared=[len(side) for side in people.split(people.people)],
        has_people=has_people,
        min_people=min_people,
        fewest=FEWEST_PEOPLE,
        is_redrawn=is_redrawn,
        person_is=layout.person(),
        most_lift=MOST_LIFT,
        most_epsilon=MOST_EPSILON,
        privacy=model.privacy and promise(model.privacy, len(real[layout.people].parent)),
        leaks=leaks,
        strings=real_strings(layout),
        treatments=treatments(model),
        cut_plates=[name for name, rows in model.plates.cut_rows.items() if rows],
        **worked_out(steps),
    )


def _drawn(model: Export) -> ExportData:
    """Of the real size, unless that is too small to judge or larger than is compared."""
    sizes = model.sizes()
    largest = max(*sizes.values(), 1)
    scale = np.clip(largest, FEWEST_DRAWN, MOST_COMPARED) / largest
    return model.frames(np.random.default_rng(0), max(int(scale * sizes[model.layout.people]), 1))


def _counting_people(model: Export, data: ExportData) -> Export:
    """With a plate of people, if a private model has none and yet some real person returns."""
    layout, table = model.layout, model.layout.tables[0]
    if not model.privacy or len(layout.plates) > 1:
        return model
    (rows,), unit = layout.plates, model.privacy.unit
    for position, heading in enumerate(map(str, table.form.header)):
        is_person = headings.names_the_person(heading) if unit == "row" else heading == unit
        if is_person and isinstance(table.columns[position].source, Identifier):
            people = unused_name(heading, {rows.name})
            plates = Plate(people, None, {}), replace(rows, parent=people)
            key = KeyColumns(people, ((table.name, position),), False)
            keyed = replace(layout, plates=plates, people=people, keys=(key,))
            if (np.diff(contents_of(keyed, data)[rows.name].parent) == 0).any():
                return replace(model, layout=keyed)
    return model


class Breaches(NamedTuple):
    """The rows that break a rule. `real` is None if they are those of too few people to count."""

    plate: str
    words: str
    real: int | None
    synthetic: int
    is_bad: bool


def _rules(model: Export, both: Both) -> Iterator[Breaches]:
    """A rule fails if more synthetic rows break it than real ones do and than a rule allows."""
    people = people_of(model.layout.plates, both[0])
    for rule, real, synthetic in zip(model.rules(), *map(model.broken, both), strict=True):
        is_few = real.any() and not Gate(people[rule.plate], model.plates.min_people).passes(real)
        is_more = synthetic.sum() * len(real) > real.sum() * len(synthetic)
        is_bad = is_more and synthetic.sum() > typing_errors(len(synthetic))
        shown = None if is_few else int(real.sum())
        yield Breaches(rule.plate, rule.words, shown, int(synthetic.sum()), bool(is_bad))


def _detections(views: Sequence[PlateView], people: Sides | None) -> list[tuple[str, Detection]]:
    """For the rows of each plate, and for whole people. The worst is first."""
    shown = {
        f"rows of {x.name}": x.sides(x.columns, x.calendar, x.spans, x.changes, x.above, x.before)
        for x in views
    } | ({"whole people": people} if people else {})
    results = {name: detection(sides, len(shown)) for name, sides in shown.items()}
    tested = [(name, result) for name, result in results.items() if result]
    return sorted(tested, key=lambda x: (x[1].auc.is_bad, x[1].auc.value), reverse=True)
