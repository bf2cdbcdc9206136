"""From an export's contents to the model of its plates, one plate at a time."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.errors import InputError
from ihh_er.base.threads import one_blas_thread
from ihh_er.export.contents import Contents, Field, Plate
from ihh_er.export.gate import Gate
from ihh_er.export.learning.estimation import estimated
from ihh_er.export.learning.invariants import Invariants, counting
from ihh_er.export.learning.planning import planned, with_rules
from ihh_er.export.learning.protection import without_longest, without_rare_fields
from ihh_er.export.learning.survey import RealRows
from ihh_er.export.plates.history import previous
from ihh_er.export.plates.model import Inherited, PlateModel, Plates, count_name
from ihh_er.export.plates.program import Context, Program, RecordedRun
from ihh_er.export.plates.rows import at_most, everyone_in, people_of
from ihh_er.export.plates.steps import TimeStep
from ihh_er.export.rules.deaths import ending_times, rules_of_endings
from ihh_er.export.rules.names import split
from ihh_er.export.rules.never import parse_never
from ihh_er.export.rules.terms import Expression, names_in
from ihh_er.export.rules.zeros import Zeros

_MOST_ROWS = 120_000  # of the largest plate. Past that, people are picked at random
_FEW = 10  # times `min_people`. With more people, the limits leave out under a fifth of them


@one_blas_thread()
def learn_plates(
    plates: Sequence[Plate], contents: Contents, min_people: int, invariants: Invariants
) -> Plates:
    """Returns a model of each plate's count and rows, which keeps the invariants."""
    declared = {plate.name: list[Expression]() for plate in plates}
    for plate in plates:
        for text in plate.never:
            home, rule = _declared(text, plate, plates)
            declared[home].append(rule)
    sizes = {plate.name: len(contents[plate.name].parent) for plate in plates}
    wider = _wider_tops(plates, contents)
    contents, shortened = without_longest(plates, contents, min_people)
    contents = at_most(plates, contents, _MOST_ROWS)
    sampled = contents
    contents, limited, blanked = without_rare_fields(plates, contents | wider, min_people)
    people, family, models = people_of(plates, contents), Inherited(), {}
    fields, labels = dict[str, Field](), dict[str, tuple[str, ...]]()

    def learned(real: RealRows, program: Program) -> tuple[Program, Rows]:
        program, record = _learned(real, program, invariants)
        labels.update(record.labels)
        fields.update({x: f for x, f in real.plate.fields.items() if invariants.is_inherited(x)})
        return program, {name: record.values[name] for name in program.shown}

    def real_rows(plate: Plate, values: Rows, context: Context, owners: Array) -> RealRows:
        above = {name: field for name, field in fields.items() if name in context.inherited}
        own = {name: field for name, field in plate.fields.items() if name not in invariants.flags}
        gate = Gate(owners, min_people)
        return RealRows(replace(plate, fields=own), values, context, above, labels, gate)

    for plate in plates:
        (values, parent), count = contents[plate.name], None
        is_single = bool(plate.parent) and not np.any(np.diff(parent) == 0)
        members = (
            {}
            if is_single
            else invariants.members(plate, values, Gate(people[plate.name], min_people))
        )
        if plate.parent:
            counts, name = family.count(plate, parent), count_name(plate)
            of_counts = Plate(name, None, {name: Field(name, "number")})
            parents = family.of_parents(plate)
            others = {x: values for x, values in parents.inherited.items() if x != name}
            real = real_rows(
                of_counts, counts, parents._replace(inherited=others), people[plate.parent]
            )
            count, _ = learned(
                real, functools.reduce(counting, members.values(), planned(real, ()))
            )
            count = _without_rules_of_memory(count)
        context = family.context(plate, parent, is_single)
        real = real_rows(plate, values, context, people[plate.name])
        program = planned(real._replace(member=next(iter(members), None)), declared[plate.name])
        if not is_single:
            program = invariants.within_parents(program, plate, members)
        program, shown = learned(real, invariants.with_flags(program, real))
        endings = ending_times(real.plate, values, real.gate)
        fields |= {name: replace(plate.fields[split(name)[0]], after=None) for name in endings}
        models[plate.name] = PlateModel(sizes[plate.name], count, is_single, program, endings)
        if plate.name in wider:  # the plates under it have only the sampled people
            values, parent = sampled[plate.name]
            people[plate.name], context = parent, family.context(plate, parent, is_single)
            known = program.observe(context, values, {}).values
            shown = {name: known[name] for name in program.shown}
        family.add(plate, parent, context, shown, models[plate.name])
    beyond, cut_rows = dict.fromkeys(limited, 1), dict.fromkeys(shortened, 1)
    model = Plates(models, min_people, beyond, cut_rows, tuple(blanked))
    if sizes[plates[0].name] < _FEW * min_people and not any(declared.values()):
        _check_room(model, plates, sizes)
    return model


def _wider_tops(plates: Sequence[Plate], contents: Contents) -> Contents:
    """Returns the rows of each top plate that has all its fields for more people than the rest."""
    wider = Contents()
    for plate in plates:
        everyone = contents.get(everyone_in(plate.name))
        if everyone and plate.fields.keys() <= everyone.values.keys():
            wider |= at_most([plate], {plate.name: everyone}, _MOST_ROWS)
    return wider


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
    real: RealRows, program: Program, invariants: Invariants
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
    return estimated(program, record, trended, may_follow, real.gate), record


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
