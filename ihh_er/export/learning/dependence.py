"""Which fields follow from others, by a formula, bands or a lookup, and so must come after them."""

from collections.abc import Iterable

import numpy as np

from ihh_er.export.learning.scaling import units_of
from ihh_er.export.learning.sources import always_equal
from ihh_er.export.learning.survey import Survey
from ihh_er.export.plates.steps import Source
from ihh_er.export.plates.units import Units
from ihh_er.export.rules.evidence import FEW_VALUES
from ihh_er.export.rules.formulas import Formula
from ihh_er.export.rules.terms import Expression, evaluate, names_in, term
from ihh_er.export.rules.thresholds import Bands

_TIGHT = 0.1  # of a number's spread, which is about the width of three of its states


class Dependence:
    """Finds which of one plate's fields follow from others.

    Attributes:
        fixed: The source that gives a field in all rows, or in nearly all.
        near_a_formula: The numbers that others give roughly.
        units: Of the numbers whose scale goes by a label.
    """

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self.fixed, self.near_a_formula = dict[str, Source](), set[str]()
        self.units, self._after = dict[str, Units](), dict[str, set[str]]()
        self._find_dates()
        self._find_bands()
        self._find_formulas()
        self._find_lookups()
        self._find_units()

    def _inputs(self, name: str) -> set[str]:
        inputs = names_in(self.fixed[name].expression) if name in self.fixed else set()
        return (inputs | self._after.get(name, set())) & self._survey.fields.keys()

    def _descendants(self, name: str) -> set[str]:
        children = [other for other in {*self.fixed, *self._after} if name in self._inputs(other)]
        return set(children).union(*map(self._descendants, children))

    def _open(self) -> list[str]:
        """Lists the labels and numbers that others might yet fix. A parent's set is not one."""
        settled = {*self.fixed, self._survey.real.member}
        return [name for name in self._survey.of_kind("label", "number") if name not in settled]

    def _find_dates(self) -> None:
        """Finds each date that is only the day of a finer time."""
        survey = self._survey
        finer = list(filter(survey.has_clock, survey.of_kind("time", among=survey.all_fields)))
        for name in (name for name in survey.of_kind("time") if name not in finer):
            dates = {other: term("date", other) for other in finer}
            if source := always_equal(survey, survey.values[name], dates):
                self.fixed[name] = source

    def _find_units(self) -> None:
        survey = self._survey
        labels = survey.of_kind("label", among=survey.all_fields)
        for name in (name for name in survey.of_kind("number") if name not in self.fixed):
            barred = self._descendants(name)
            if units := units_of(survey, name, (x for x in labels if x not in barred)):
                self.units[name] = units
                self._after[name] = {*self._after.get(name, ()), units.key}

    def _find_formulas(self) -> None:
        """Finds formulas. Of numbers that give each other the finest is computed, so all hold."""
        survey = self._survey
        numbers = [name for name in survey.of_kind("number") if survey.size(name) > 1]
        numbers = [name for name in numbers if name not in self.fixed]

        def coarseness(name: str) -> tuple[float, int]:
            return survey.bare[name].step / np.nanstd(survey.values[name]), -numbers.index(name)

        def formula_for(name: str) -> Formula | None:
            barred = {name, *self._descendants(name)}
            return survey.formulas.best(survey.values[name], survey.bare[name].step, barred)

        rough = {}
        for name in sorted(numbers, key=coarseness):
            if (formula := formula_for(name)) and formula.is_exact:
                self.fixed[name] = Source("by a formula", formula.expression, is_exact=True)
            elif formula:
                rough[name] = formula.left_over
        # Likewise the one that the others give best follows them: the largest of some percentages.
        self.near_a_formula = set(rough)
        for name in sorted(rough, key=rough.__getitem__):
            if (
                rough[name] < _TIGHT
                and (formula := formula_for(name))
                and formula.left_over < _TIGHT
            ):
                self._after[name] = {*names_in(formula.expression)}

    def _find_bands(self) -> None:
        survey = self._survey
        times = survey.of_kind("time", among=survey.all_fields)
        numbers: list[Expression] = [*survey.of_kind("number", "clock", among=survey.all_fields)]
        numbers += [*times, *(term("time of day", x) for x in filter(survey.has_clock, times))]
        every = [Bands(x, evaluate(x, survey.values), survey.gate) for x in numbers]
        for name in self._open():
            if not 1 < survey.size(name) <= FEW_VALUES:
                continue
            barred, values = {name, *self._descendants(name)}, survey.within_limits(name)
            usable = (bands for bands in every if not names_in(bands.number) & barred)
            lookups = (bands.of(values, survey.size(name)) for bands in usable)
            if lookup := next(filter(None, lookups), None):
                self.fixed[name] = Source("by its band", lookup, is_exact=True)

    def _find_lookups(self) -> None:
        survey = self._survey
        for name in reversed(self._open()):
            barred, values = {name, *self._descendants(name)}, survey.within_limits(name)
            lookups = (x.shared(values) for x in survey.groups if not names_in(x.key) & barred)
            if best := max(filter(None, lookups), key=lambda x: x.is_exact, default=None):
                self.fixed[name] = Source("as listed", best.lookup, best.is_exact)

    def inputs_first(self, preferred: Iterable[str]) -> list[str]:
        """Returns the same order, but with each field's inputs brought forward to before it."""
        names = list(preferred)
        return list(dict.fromkeys(x for name in names for x in self._after_inputs(name, names)))

    def _after_inputs(self, name: str, names: list[str]) -> list[str]:
        inputs = sorted(self._inputs(name), key=names.index)
        return [*dict.fromkeys(x for y in inputs for x in self._after_inputs(y, names)), name]
