"""The checks of a stand-in's rows against the real ones, for the report and for `synthesize`."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from ihh_er.base.errors import counted, printable
from ihh_er.base.threads import one_blas_thread
from ihh_er.export.contents import Field, Plate
from ihh_er.export.layout import Value
from ihh_er.export.model import Export
from ihh_er.export.plates.rows import at_most
from ihh_er.export.reshapes.panels import ResultPanel
from ihh_er.export.rules.names import field_of
from ihh_er.reporting.comparing.associations import Terms, pairs, regressions
from ihh_er.reporting.comparing.shares import HIDDEN, prevalences, rows_each, shares
from ihh_er.reporting.comparing.sides import MOST_COMPARED, Card, Check, Difference, Variable
from ihh_er.reporting.stand_in.views import Both, PlateView, views_of

PARTS = ("columns", "calendar", "spans", "changes")  # of a `PlateView`, each with its own check
_MOST_TOLD = 5  # figures that differ, in the command's verdict


class StandInChecks:
    """The real and the synthetic rows of some of an export's people. Each method is a check.

    Attributes:
        plates: With labels that may be shown. Those under `personal` headings are numbered.
            A field that the stand-in numbers anew is left out, as an identifier is.
    """

    def __init__(self, model: Export, both: Both, personal: Collection[str] = ()) -> None:
        self.plates = _as_shown(model, personal)
        self.real, synthetic = (at_most(self.plates, contents, MOST_COMPARED) for contents in both)
        self.views = views_of(self.plates, (self.real, synthetic), model.plates.min_people)

    def sizes(self) -> Check:
        """Compares each table's rows for each person."""
        below = (x for x in self.views if x is not x.top)
        return Check(rows_each(f"Rows of {x.name}", x.rows, x.top.rows) for x in below)

    def shares(self, part: str) -> Check:
        """Compares the shares of each variable in one of the `PARTS` of every view."""
        return Check(
            shares(variable, view.rows)._replace(table=view.name)
            for view in self.views
            for variable in getattr(view, part)
        )

    def codes(self) -> Check:
        """Compares the share of people who have each label of a long list."""
        return Check(
            prevalences(x, view.rows, view.top.rows)._replace(table=view.name)
            for view in self.views
            for x in view.columns
        )

    @cached_property
    def _terms(self) -> list[tuple[PlateView, Terms]]:
        parts = (
            (x, x.sides(x.columns, x.calendar, x.spans, x.above, x.before)) for x in self.views
        )
        return [(view, Terms(sides)) for view, sides in parts]

    def pairs(self) -> Check:
        """Compares the correlations within each row, and with the rows above it."""
        return Check(
            pairs(f"In {x.name}", terms, _names(x.columns, x.spans))._replace(table=x.name)
            for x, terms in self._terms
        )

    def regressions(self) -> Check:
        return Check(
            card._replace(table=x.name)
            for x, terms in self._terms
            for card in regressions(terms, _names(x.columns), _names(x.columns, x.above))
        )

    def tables(self) -> Check:
        """Compares the correlations between what the tables below a row say of it."""
        return Check(card for view in self.views for card in _between_tables(view))

    def visits(self) -> Check:
        """Compares the correlations between a row, with all that is below it, and the next."""
        return Check(_between_rows(x) for x in self.views if x.below and x.gaps_between_rows)

    @one_blas_thread()
    def verdict(self) -> str:
        """Returns one line if the checks pass, and otherwise the figures that differ most."""
        of_shares = *map(self.shares, PARTS), self.codes()
        correlation = "{title}, {label}: correlation {0} real, {1} synthetic."
        kinds = [
            _sentences([self.sizes()], "{title} {label}: {0} real, {1} synthetic.", ",.1f"),
            _sentences([self.tables()], correlation, "z.2f"),
            _sentences(of_shares, "In {table}, {title}, {label}: {0} real, {1} synthetic.", ".1%"),
            _sentences([self.visits(), self.pairs()], correlation, "z.2f"),
        ]
        faults = [line for turn in itertools.zip_longest(*kinds) for line in turn if line]
        if not faults:
            return "Checked: counts, joins, shares and associations agree with the real export's."
        opening = f"Checked: the stand-in is clearly off in {counted(len(faults), 'figure')}."
        more = " These differ most, and --report shows all." if faults[_MOST_TOLD:] else ""
        return "\n  ".join([opening + more, *faults[:_MOST_TOLD]])


def _sentences(checks: Iterable[Check], form: str, figure: str) -> list[str]:
    """Words each fault of some checks of one kind of figure. The largest difference is first."""

    def sentence(card: Card, line: Difference) -> str:
        real = "few" if np.isnan(line.real) else format(line.real, figure)
        synthetic = format(line.synthetic, figure)
        return printable(form.format(real, synthetic, **card._asdict(), label=line.label))

    faults = [fault for check in checks for fault in check.faults]
    faults.sort(key=lambda fault: -abs(np.nan_to_num(fault[1].real) - fault[1].synthetic))
    return list(itertools.starmap(sentence, faults))


def _names(*parts: list[Variable]) -> list[str]:
    return [variable.name for part in parts for variable in part]


def _between_tables(view: PlateView) -> Iterator[Card]:
    """Yields two cards for each table below: against the row's own columns, and earlier tables.

    On one card, a lost total would hide a lost link between a diagnosis and a drug.
    """
    if not view.below:
        return
    terms, earlier = Terms(view.sides(view.columns, *view.below.values())), list[str]()
    for table, summaries in view.below.items():
        for others in filter(None, (_names(view.columns), earlier)):
            card = pairs(f"For each row of {view.name}", terms, _names(summaries), others)
            yield card._replace(table=table)
        earlier += _names(summaries)


def _between_rows(view: PlateView) -> Card:
    """Pairs what is known of each row with what is known of the next, and with the wait for it."""
    rows = np.flatnonzero(np.diff(view.parent) == 0)
    sides = view.sides(view.columns, *view.below.values())
    later = [dataclasses.replace(x, name=f"the next {x.name}") for x in sides.variables]
    known, later = sides.take(rows), [x.take(rows + 1) for x in later + view.gaps_between_rows]
    terms = Terms(known._replace(variables=known.variables + later))
    title = f"From one row of {view.name} to the next"
    return pairs(title, terms, _names(known.variables), _names(later))._replace(table=view.name)


def _as_shown(model: Export, personal: Collection[str]) -> list[Plate]:
    """Returns the plates with the shared label named, and numbers for those under `personal`.

    Among codes, the one that stands for the hidden ones would look like any other.
    """
    layout, panels = model.layout, (x for x in model.reshapes.steps if isinstance(x, ResultPanel))
    serials = {field_of(name) for panel in panels for name in panel.serials}
    sources = (column.source for table in layout.tables for column in table.columns)
    shared = {x.field: x.shared for x in sources if isinstance(x, Value)}

    def named(name: str, field: Field) -> Field:
        if field.heading in personal:
            return replace(field, labels=tuple(f"label {i + 1}" for i in range(len(field.labels))))
        labels = (HIDDEN if x == shared.get(name) else x for x in field.labels)
        return replace(field, labels=tuple(labels))

    return [
        replace(
            plate,
            fields={k: named(k, x) for k, x in plate.fields.items() if k not in serials},
            sequence=None if plate.sequence in serials else plate.sequence,
        )
        for plate in layout.plates
    ]
