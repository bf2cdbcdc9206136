"""An export's reshapes in a row: finding them, learning through them, and undoing them."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.export.contents import Contents, Plate, PlateRows
from ihh_er.export.learning.invariants import Invariants
from ihh_er.export.learning.plates import learn_plates
from ihh_er.export.plates.model import Plates
from ihh_er.export.plates.rows import at_most, joined
from ihh_er.export.plates.samples import Samples, sizes_of, within
from ihh_er.export.private.model import PrivatePlates
from ihh_er.export.reshapes.aggregates import Aggregate, find_aggregates
from ihh_er.export.reshapes.detached import Detached, find_detached
from ihh_er.export.reshapes.levels import Level, find_levels
from ihh_er.export.reshapes.links import LinkSplit, find_link
from ihh_er.export.reshapes.panels import ResultPanel, find_panel
from ihh_er.export.reshapes.reshape import ROW, PlateTree, RealExport, named
from ihh_er.export.reshapes.series import Series, find_series
from ihh_er.export.reshapes.sets import LabelSet, find_set
from ihh_er.export.reshapes.slots import Slots, find_slots
from ihh_er.export.reshapes.unique import Unique, find_unique
from ihh_er.export.rules.names import field_of, part_of
from ihh_er.export.rules.terms import evaluate, names_in
from ihh_er.export.rules.wording import Rule

AnyReshape = (
    Aggregate | Detached | LabelSet | Level | LinkSplit | ResultPanel | Series | Slots | Unique
)

_MOST_ROWS = 120_000  # of the largest plate, that the searches read: as many as a fit does

# In the order in which they are applied. A split may allow another, or put rows under the visit
# that has their total. What never repeats is last, so that the model is told in its own terms.
_SEARCHES: tuple[Callable[[RealExport, Plate], Iterable[AnyReshape]], ...] = (
    find_aggregates,
    find_link,
    find_link,
    find_aggregates,
    find_series,
    find_slots,
    find_panel,
    find_levels,
    find_set,
    find_unique,
)
_OF_ROWS_BELOW = find_aggregates, find_levels  # which a sample may have for a wider one's plate


class Reshapes(Struct, frozen=True, eq=False, omit_defaults=True):
    """The way from the layout's plates to the model's, as a NumPyro `ComposeTransform` is.

    Each method is given the layout's plates. With no steps, the model's are the same.

    Attributes:
        sizes: The real rows of each of the layout's plates.
    """

    steps: tuple[AnyReshape, ...] = ()
    sizes: dict[str, int] = {}

    @property
    def series(self) -> Series | None:
        return next((step for step in self.steps if isinstance(step, Series)), None)

    def _trees(self, plates: PlateTree) -> list[PlateTree]:
        """Lists the plates before each step, and after the last."""
        trees = [plates]
        for step in self.steps:
            trees.append(step.plates(trees[-1]))
        return trees

    def plates(self, plates: PlateTree) -> PlateTree:
        return self._trees(plates)[-1]

    def stages(self, plates: PlateTree, contents: Contents) -> Iterator[tuple[PlateTree, Contents]]:
        """Yields the plates and rows before each step and after the last. The rows have `ROW`."""
        trees = self._trees(plates)
        contents = {
            plate.name: PlateRows(values | {ROW: np.arange(len(parent))}, parent)
            for plate in within(plates, contents)
            for values, parent in [contents[plate.name]]
        }
        for step, before, after in zip(self.steps, trees, trees[1:], strict=False):
            yield before, contents
            if step.reads <= contents.keys():
                contents = step.forward(within(before, contents), contents)
            contents = _of_fields(after, contents, ROW)
        yield trees[-1], contents

    def forward(self, plates: PlateTree, contents: Contents) -> Contents:
        *_, last = self.stages(plates, contents)
        return _of_fields(*last)

    def inverse(self, plates: PlateTree, contents: Contents) -> Contents:
        for step, before in reversed(list(zip(self.steps, self._trees(plates), strict=False))):
            contents = _of_fields(before, step.inverse(before, contents))
        return contents

    def invariants(self, plates: PlateTree) -> Invariants:
        invariants = Invariants()
        for step, before in zip(self.steps, self._trees(plates), strict=False):
            step.declare(before, invariants)
        return invariants

    def learn(self, plates: PlateTree, samples: Samples, min_people: int) -> Plates:
        """Fits a model to the reshaped rows. What it says of protection names the layout's own."""
        invariants = self.invariants(plates)
        rows = [self.forward(plates, contents) for contents in samples]
        model = learn_plates(self.plates(plates), rows, min_people, invariants)
        beyond = {field_of(name): 1 for name in model.beyond if name not in invariants.unwritten}
        blanked = tuple(name for name in model.blanked if name == field_of(name))
        cut_rows = dict.fromkeys(map(field_of, model.cut_rows), 1)
        return replace(model, beyond=beyond, blanked=blanked, cut_rows=cut_rows)

    def blocks(
        self, plates: PlateTree, model: Plates, sizes: Mapping[str, int], rng: np.random.Generator
    ) -> Iterator[Contents]:
        """Draws blocks of the layout's plates. Each may have fewer people than the model drew."""
        shaped, series = self.plates(plates), self.series
        if not series:
            yield from (self.inverse(plates, x) for x in model.blocks(shaped, sizes, rng))
            return
        many = model.sizes(series.plate, self.sizes[series.plate] * series.candidates)
        yield self.inverse(plates, joined(shaped, list(model.blocks(shaped, many, rng))))

    def checks(
        self, plates: PlateTree, model: Plates | PrivatePlates, contents: Contents
    ) -> Iterator[tuple[Rule, Array]]:
        """Yields each rule that the written rows keep, with a mask of the rows that break it.

        A rule of a reshaped plate is given as that of the layout's plate whose rows it has.
        """

        def of_layout(rule: Rule, rows: PlateRows, is_broken: Array) -> tuple[Rule, Array]:
            home = field_of(rule.plate)
            mask = np.zeros(len(contents[home].parent), bool)
            mask[rows.values[ROW][is_broken]] = True
            return rule._replace(plate=home), mask

        *stages, (shaped, rows) = self.stages(plates, contents)
        variables = model.variables(shaped, _of_fields(shaped, rows))
        for rule in self._rules_of(plates, model):
            is_broken = evaluate(rule.against, variables[rule.plate])
            yield of_layout(rule, rows[rule.plate], is_broken)
        for step, (before, rows) in zip(self.steps, stages, strict=True):
            if ensured := step.rule():
                yield of_layout(ensured, rows[step.plate], step.broken(before, rows))

    def rules(self, plates: PlateTree, model: Plates | PrivatePlates) -> list[Rule]:
        """Lists the rules of `checks`."""
        rules = [*self._rules_of(plates, model), *filter(None, (x.rule() for x in self.steps))]
        return [rule._replace(plate=field_of(rule.plate)) for rule in rules]

    def _rules_of(self, plates: PlateTree, model: Plates | PrivatePlates) -> list[Rule]:
        """Lists the model's rules, but for those about a field that is not written as drawn."""
        unwritten = tuple(part_of(name, "") for name in self.invariants(plates).unwritten)
        return [
            rule
            for rule in model.rules(self.plates(plates))
            if not any(part_of(name, "").startswith(unwritten) for name in names_in(rule.against))
        ]


def _of_fields(plates: PlateTree, contents: Contents, *others: str) -> Contents:
    """Returns the rows of these plates alone, with the values of their fields and of the others."""
    return {
        x.name: PlateRows({k: values[k] for k in (*x.fields, *others)}, parent)
        for x in within(plates, contents)
        for values, parent in [contents[x.name]]
    }


def find_reshapes(plates: PlateTree, samples: Samples, min_people: int) -> Reshapes:
    """Returns the reshapes that the real rows call for. The search reads values, not headings."""
    sizes, steps = sizes_of(plates, samples), list[AnyReshape]()
    samples = [at_most(within(plates, x), x, _MOST_ROWS) for x in samples]

    def real(sample: int) -> RealExport:
        wider = samples[sample + 1] if samples[sample + 1 :] else {}
        return RealExport(plates, samples[sample], min_people, tuple(steps), wider)

    def apply(found: Iterable[AnyReshape]) -> None:
        nonlocal plates, samples
        for step in list(found):
            one = Reshapes((step,))
            plates, samples = one.plates(plates), [one.forward(plates, x) for x in samples]
            steps.append(step)

    for search, sample in itertools.product(_SEARCHES, range(len(samples))[::-1]):
        known = real(sample)
        for name in [x.name for x in known.plates]:
            known = known if len(known.steps) == len(steps) else real(sample)
            if search in _OF_ROWS_BELOW or name not in known.wider:
                apply(search(known, named(known.plates, name)))
    for sample in range(1, len(samples)):
        apply(find_detached(real(0), samples[sample]))
    return Reshapes(tuple(steps), sizes if steps else {})
