"""The page on a stand-in, for the researcher who will use it and the officer who lets it out."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ihh_er.export.contents import Field, Plate
from ihh_er.export.files import ExportData
from ihh_er.export.gate import Gate
from ihh_er.export.layout import Identifier, Layout, Value, contents_of, real_strings, with_keys
from ihh_er.export.layout.keys import unused_name
from ihh_er.export.layout.layout import KeyColumns
from ihh_er.export.model import Export
from ihh_er.export.plates.model import Plates
from ihh_er.export.plates.rows import at_most, people_of
from ihh_er.guess import headings
from ihh_er.reporting.comparing.associations import Terms, pairs, regressions
from ihh_er.reporting.comparing.detector import FEWEST_PEOPLE, Detection, detection
from ihh_er.reporting.comparing.membership import MOST_LIFT
from ihh_er.reporting.comparing.nearness import copies
from ihh_er.reporting.comparing.shares import shares
from ihh_er.reporting.comparing.sides import (
    FEWEST_DRAWN,
    MOST_COMPARED,
    Card,
    Check,
    Sides,
    Variable,
)
from ihh_er.reporting.page import render, worked_out
from ihh_er.reporting.stand_in.audit import audit
from ihh_er.reporting.stand_in.disclosure import (
    MOST_EPSILON,
    held_out,
    promise,
    too_extreme,
    treatments,
)
from ihh_er.reporting.stand_in.views import Both, PlateView, views_of, whole_people


def stand_in_page(model: Export, data: ExportData, stand_in: ExportData | None) -> str:
    """Both sides are read as files are, so what is judged is what a researcher would get."""
    is_redrawn = with_keys(model.layout) != model.layout  # blank keys cannot be joined again
    if stand_in is None or is_redrawn:
        stand_in = _drawn(replace(model, layout=with_keys(model.layout)))
    tree, model = model.layout.tree(), _counting_people(model, data)
    layout, min_people = model.layout, model.plates.min_people
    everything = contents_of(layout, data), contents_of(layout, stand_in)
    learned = model.plates
    leaks = audit(layout, learned, everything[0]) if isinstance(learned, Plates) else {}
    plates, top = _with_labels_to_show(layout, leaks.get("text", [])), layout.people
    both = (
        at_most(plates, everything[0], MOST_COMPARED),
        at_most(plates, everything[1], MOST_COMPARED),
    )
    views, people = views_of(plates, both, min_people), whole_people(plates, top, both, min_people)
    has_people = any(plate.parent == top for plate in plates)
    terms = [Terms(x.sides(x.columns, x.calendar, x.spans, x.above, x.before)) for x in views]
    steps: dict[str, Callable[[], object]] = {
        "rules": lambda: sorted(_rules(model, everything), key=lambda rule: not rule.is_bad),
        "columns": lambda: _shares(views, lambda view: view.columns),
        "calendar": lambda: _shares(views, lambda view: view.calendar),
        "spans": lambda: _shares(views, lambda view: view.spans),
        "changes": lambda: _shares(views, lambda view: view.changes),
        "pairs": lambda: Check(map(_pairs, views, terms)),
        "regressions": lambda: Check(x for cards in map(_regressions, views, terms) for x in cards),
        "detections": lambda: _detections(views, people if has_people else None),
        "copies": lambda: copies(people),
        "too_extreme": lambda: too_extreme(plates, everything, min_people),
        "held_out": lambda: None if model.privacy else held_out(model, both[0]),
    }
    return render(
        "stand_in/page.html",
        tree=tree,
        sizes=[len(side) for side in people.people],
        has_people=has_people,
        min_people=min_people,
        fewest=FEWEST_PEOPLE,
        is_redrawn=is_redrawn,
        person_is=layout.person(),
        most_lift=MOST_LIFT,
        most_epsilon=MOST_EPSILON,
        privacy=model.privacy and promise(model.privacy, len(everything[0][top].parent)),
        leaks=leaks,
        strings=real_strings(layout),
        treatments=treatments(model),
        cut_plates=[name for name, rows in model.plates.cut_rows.items() if rows],
        **worked_out(steps),
    )


def _drawn(model: Export) -> ExportData:
    """Of the real size, unless that is too small to judge or larger than is compared."""
    sizes = model.plates.sizes(model.layout.people, None)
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


def _with_labels_to_show(layout: Layout, personal: Collection[str]) -> list[Plate]:
    """The plates with the shared label named, and with numbers for those under `personal` headings.

    Among codes, the one that stands for the hidden ones would look like any other.
    """
    sources = (column.source for table in layout.tables for column in table.columns)
    shared = {x.field: x.shared for x in sources if isinstance(x, Value)}

    def named(name: str, field: Field) -> Field:
        if field.heading in personal:
            return replace(field, labels=tuple(f"label {i + 1}" for i in range(len(field.labels))))
        labels = ("the hidden labels" if x == shared.get(name) else x for x in field.labels)
        return replace(field, labels=tuple(labels))

    return [
        replace(plate, fields={name: named(name, x) for name, x in plate.fields.items()})
        for plate in layout.plates
    ]


class Breaches(NamedTuple):
    """The rows that break a rule. `real` is None if they are those of too few people to count."""

    plate: str
    words: str
    real: int | None
    synthetic: int
    is_bad: bool


def _rules(model: Export, both: Both) -> Iterator[Breaches]:
    """A stand-in may break a rule no more often than the real rows do, by their typing errors."""
    people = people_of(model.layout.plates, both[0])
    for rule, real, synthetic in zip(model.rules(), *map(model.broken, both), strict=True):
        is_few = real.any() and not Gate(people[rule.plate], model.plates.min_people).passes(real)
        is_bad = synthetic.sum() * len(real) > real.sum() * len(synthetic)
        shown = None if is_few else int(real.sum())
        yield Breaches(rule.plate, rule.words, shown, int(synthetic.sum()), bool(is_bad))


def _shares(views: Sequence[PlateView], part: Callable[[PlateView], list[Variable]]) -> Check:
    return Check(
        shares(variable, view.sides())._replace(table=view.name)
        for view in views
        for variable in part(view)
    )


def _names(*parts: list[Variable]) -> list[str]:
    return [variable.name for part in parts for variable in part]


def _pairs(view: PlateView, terms: Terms) -> Card:
    about = _names(view.columns, view.spans)
    return pairs(f"In {view.name}", terms, about)._replace(table=view.name)


def _regressions(view: PlateView, terms: Terms) -> Iterable[Card]:
    cards = regressions(terms, _names(view.columns), _names(view.columns, view.above))
    return (card._replace(table=view.name) for card in cards)


def _detections(views: Sequence[PlateView], people: Sides | None) -> list[tuple[str, Detection]]:
    """For the rows of each plate, and for whole people. The worst is first."""
    shown = {
        f"rows of {x.name}": x.sides(x.columns, x.calendar, x.spans, x.changes, x.above, x.before)
        for x in views
    } | ({"whole people": people} if people else {})
    results = {name: detection(sides, len(shown)) for name, sides in shown.items()}
    tested = [(name, result) for name, result in results.items() if result]
    return sorted(tested, key=lambda x: (x[1].auc.is_bad, x[1].auc.value), reverse=True)
