"""From an export's contents to the model of its plates, one plate at a time."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.errors import InputError
from ihh_er.base.threads import one_blas_thread
from ihh_er.export.contents import Field, Plate, PlateRows
from ihh_er.export.gate import Gate
from ihh_er.export.learning.estimation import estimated
from ihh_er.export.learning.invariants import Invariants, counting
from ihh_er.export.learning.planning import planned, with_rules
from ihh_er.export.learning.protection import without_longest, without_rare_fields
from ihh_er.export.learning.scales import KnownScales
from ihh_er.export.learning.survey import RealRows
from ihh_er.export.plates.history import previous
from ihh_er.export.plates.model import Inherited, PlateModel, Plates, count_name
from ihh_er.export.plates.program import Program, RecordedRun
from ihh_er.export.plates.rows import at_most, people_of
from ihh_er.export.plates.samples import Samples, sizes_of, stages
from ihh_er.export.plates.steps import TimeStep
from ihh_er.export.plates.turns import Context
from ihh_er.export.rules.deaths import ending_times, rules_of_endings
from ihh_er.export.rules.names import split
from ihh_er.export.rules.never import parse_never
from ihh_er.export.rules.terms import Expression, names_in
from ihh_er.export.rules.zeros import Zeros

_MOST_ROWS = 120_000  # of the largest plate. Past that, people are picked at random
_FEW = 10  # times `min_people`. With more people, the limits leave out under a fifth of them


@one_blas_thread()
def learn_plates(
    plates: Sequence[Plate], samples: Samples, min_people: int, invariants: Invariants
) -> Plates:
    """Returns a model of each plate's count and rows, which keeps the invariants."""
    learner, sizes = _Learner(plates, min_people, invariants), sizes_of(plates, samples)
    models, beyond, cut_rows, blanked = dict[str, PlateModel](), *(list[str]() for _ in range(3))
    for earlier, own, sample in stages(plates, samples):
        both, family = [*earlier, *own], Inherited()
        contents, shortened = without_longest(both, sample, min_people)
        contents = at_most(both, contents, _MOST_ROWS)
        people = people_of(both, contents)
        for plate in earlier:
            family.observe(plate, contents[plate.name], models[plate.name])
        protected = without_rare_fields(own, contents, people, min_people)
        for plate in own:
            rows, size = protected.contents[plate.name], sizes[plate.name]
            models[plate.name] = learner.model(plate, rows, size, family, people)
        beyond, blanked = beyond + protected.limited, blanked + protected.blanked
        cut_rows += [plate.name for plate in own if plate.name in shortened]
    marks = dict.fromkeys(beyond, 1), dict.fromkeys(cut_rows, 1)
    model = Plates(models, min_people, *marks, tuple(blanked))
    if sizes[plates[0].name] < _FEW * min_people and not any(plate.never for plate in plates):
        _check_room(model, plates, sizes)
    return model


class _Learner:
    """Learns plates in their order, and keeps the fields and labels that later ones inherit."""

    def __init__(self, plates: Sequence[Plate], min_people: int, invariants: Invariants) -> None:
        self._min_people, self._invariants = min_people, invariants
        self._declared = [_declared(text, x, plates) for x in plates for text in x.never]
        self._fields, self._labels = dict[str, Field](), dict[str, tuple[str, ...]]()
        self._lines = dict[str | None, set[str]]({None: set()})  # each plate and its ancestors
        self._sequences = dict[str, Plate]()  # the plates with several rows under a parent
        self._scales = dict[tuple[str, int], KnownScales]()  # by plate and its number of rows

    def model(
        self, plate: Plate, rows: PlateRows, size: int, family: Inherited, people: Rows
    ) -> PlateModel:
        """Fits one plate, and adds its rows to the family."""
        (values, parent), invariants, count = rows, self._invariants, None
        is_single = bool(plate.parent) and not np.any(np.diff(parent) == 0)
        gate = Gate(people[plate.name], self._min_people)
        members = {} if is_single else invariants.members(plate, values, gate)
        line = self._lines[plate.name] = {plate.name, *self._lines[plate.parent]}
        beside = {name for x in self._sequences.values() if x.name not in line for name in x.fields}
        scales: KnownScales = {}
        if plate.parent:
            counts, name = family.count(plate, parent), count_name(plate)
            of_counts = Plate(name, None, {name: Field(name, "number")})
            parents = family.of_parents(plate)
            others = {x: values for x, values in parents.inherited.items() if x != name}
            parents = parents._replace(inherited=others)
            real = self._real(of_counts, counts, parents, people[plate.parent], beside)
            scales = self._scales.setdefault((plate.parent, len(parents.people)), {})
            program = functools.reduce(counting, members.values(), planned(real, (), scales))
            count = _without_rules_of_memory(self._fitted(real, program, scales)[0])
            size = max(size, math.ceil(count.steps[0].high))
        context = family.context(plate, parent, is_single)
        real = self._real(plate, values, context, people[plate.name], beside)
        declared = [rule for home, rule in self._declared if home == plate.name]
        # What is inherited keeps the scale that it has among its own rows.
        scales = {name: x for name, x in scales.items() if name in context.inherited}
        self._scales[plate.name, len(parent)] = scales
        program = planned(real._replace(member=next(iter(members), None)), declared, scales)
        if not is_single:
            program = invariants.within_parents(program, plate, members)
        program, shown = self._fitted(real, invariants.with_flags(program, real), scales)
        endings = ending_times(real.plate, values, real.gate)
        self._fields |= {x: replace(plate.fields[split(x)[0]], after=None) for x in endings}
        model = PlateModel(size, count, is_single, program, endings)
        family.add(plate, parent, context, shown, model)
        self._sequences |= {} if is_single else {plate.name: plate}
        return model

    def _real(
        self, plate: Plate, values: Rows, context: Context, owners: Array, beside: set[str]
    ) -> RealRows:
        above = {name: x for name, x in self._fields.items() if name in context.inherited}
        own = {name: x for name, x in plate.fields.items() if name not in self._invariants.flags}
        gate = Gate(owners, self._min_people)
        return RealRows(
            replace(plate, fields=own), values, context, above, self._labels, gate, beside
        )

    def _fitted(
        self, real: RealRows, program: Program, scales: KnownScales
    ) -> tuple[Program, Rows]:
        program, record = _learned(real, program, self._invariants, scales)
        self._labels.update(record.labels)
        fields = real.plate.fields.items()
        self._fields |= {name: x for name, x in fields if self._invariants.is_inherited(name)}
        return program, {name: record.values[name] for name in program.shown}


def _without_rules_of_memory(count: Program) -> Program:
    """Drops the rules about earlier counts. A parent's row is drawn with no thought for those."""
    (step,) = count.steps
    rules = [x for x in step.rules if not any(y.startswith(step.part("")) for y in names_in(x))]
    return replace(count, steps=(replace(step, rules=tuple(rules)),))


def _check_room(model: Plates, plates: Sequence[Plate], sizes: Mapping[str, int]) -> None:
    """Raises if the limits of a few people leave no room for their histories."""
    try:
        list(model.blocks(plates, sizes, np.random.default_rng(0)))
    except InputError:
        raise InputError(
            f"The export has only {sizes[plates[0].name]} people. A stand-in goes no further than "
            f"{model.min_people} of them do, and that leaves too little room for a whole history. "
            "Give it more people, or lower `min_people` in the spec."
        ) from None


def _declared(text: str, plate: Plate, plates: Sequence[Plate]) -> tuple[str, Expression]:
    """Parses a `never` of the spec, and returns it with the highest plate that has its fields."""
    by_name, line = {x.name: x for x in plates}, [plate]
    while line[0].parent:
        line.insert(0, by_name[line[0].parent])
    rule = parse_never(text, {name: x for above in line for name, x in above.fields.items()})
    return next(x.name for x in reversed(line) if names_in(rule) & x.fields.keys()), rule


def _learned(
    real: RealRows, program: Program, invariants: Invariants, scales: KnownScales
) -> tuple[Program, RecordedRun]:
    program = with_rules(program, invariants.rules.get(real.plate.name, ()))
    record = program.observe(real.context, real.values, real.labels)
    program = with_rules(
        program, rules_of_endings(real.plate, real.above, record.values, real.gate)
    )
    program = with_rules(program, _zeros(program, record, real))
    parts = (step.part(part) for step in program.steps for part in ("blank", "score"))
    flags = [step for step in program.steps if step.name in invariants.flags]
    trended = {*real.above, *real.plate.fields, *parts}
    trended.update(name for name in record.values if split(name)[1] in ("rows", "position"))
    trended.update(name for step in flags for name in (step.name, *step.hints))
    may_follow = functools.partial(invariants.may_follow, real.plate.name, real.context.inherited)
    return estimated(program, record, trended, may_follow, real.gate, scales), record


def _zeros(program: Program, record: RecordedRun, real: RealRows) -> Iterator[Expression]:
    """Yields the rules against pairs of values that never occur in a field and an earlier one."""
    earlier = [name for name, field in real.above.items() if field.kind != "time"]
    earlier += [name for name in real.context.inherited if split(name)[1] in ("blank", "last row")]
    inherited = real.context.inherited.items()
    earlier += [x for x, rows in inherited if split(x)[1] == "rows" and rows.max(initial=0) == 1]
    if program.history:
        earlier += program.history.place[:2]
        earlier += [previous(x) for x, field in real.plate.fields.items() if field.kind == "label"]
    of_step = {
        step.name: step.blank_flags
        + (step.gaps[-1:] if isinstance(step, TimeStep) else [step.name])
        for step in program.steps
    }
    names = [*earlier, *(name for parts in of_step.values() for name in parts)]
    if len(names) < 2 or not real.gate.size:
        return
    values = {name: record.values[name] for name in names}
    for step in program.steps:
        if step.members:  # its flags decide the labels that are groups by themselves
            values[step.name] = np.where(
                step.members.is_alone(values[step.name]), np.nan, values[step.name]
            )
    zeros = Zeros(values, set(record.labels), real.gate)
    for step in program.steps:
        for name in of_step[step.name]:
            if not (step.is_computed and name == step.name):
                known = [x for x in step.rules if name in names_in(x) and names_in(x) <= {*names}]
                yield from zeros.rules(name, earlier, known)
        earlier += of_step[step.name]
