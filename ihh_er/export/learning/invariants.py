"""What holds of reshaped rows by construction, and the steps and rules that keep it."""

from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.contents import Plate
from ihh_er.export.gate import Gate
from ihh_er.export.learning.survey import RealRows
from ihh_er.export.plates.history import left_to_copy, previous
from ihh_er.export.plates.members import Members, first_group_of, group_of
from ihh_er.export.plates.program import Program
from ihh_er.export.plates.steps import Distinct, Source, Step
from ihh_er.export.plates.trace import YES_OR_NO
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED
from ihh_er.export.rules.names import part_of, split
from ihh_er.export.rules.terms import Expression, TableLookup, evaluate, term


@dataclass(frozen=True)
class Invariants:
    """Each reshape adds to this, and the learning reads it.

    Attributes:
        rules: What no row may match, by the name of a plate or of its count.
        sets: For each field whose labels are a parent's set, its flags and its groups' starts.
        homes, flags: The plate of each such field, and the field of each flag.
        copies: For such a field, the parent's field that says that its flags are all as before.
        unique: For a plate and fields that never repeat, the labels of the last that still may.
        unwritten: The fields whose drawn values are not what is written.
    """

    rules: dict[str, list[Expression]] = field(default_factory=dict)
    sets: dict[str, tuple[tuple[str, ...], Array]] = field(default_factory=dict)
    homes: dict[str, str] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)
    unique: dict[tuple[str, tuple[str, ...]], tuple[int, ...]] = field(default_factory=dict)
    unwritten: set[str] = field(default_factory=set)

    def add_set(
        self, plate: str, name: str, flags: tuple[str, ...], starts: Array, copy: str | None
    ) -> None:
        self.sets[name], self.homes[name] = (flags, starts), plate
        if copy:
            self.copies[name], flags = copy, (*flags, copy)
        self.flags.update(dict.fromkeys(flags, name))
        self.unwritten.update(flags)

    def may_follow(self, plate: str, inherited: Rows, key: str, variable: str) -> bool:
        """Tells whether a part of the plate may have a variable as a parent.

        The flags have weighed all that is inherited, so that can only say which group comes first.
        They stand for their set in other plates. Only a flag's own step reads its mean and hint.
        """
        (name, _), (owner, _) = split(variable), split(key)
        if owner in self.sets and key == first_group_of(owner):
            return variable in inherited and self.flags.get(variable) != owner
        if owner in self.sets and key.startswith(group_of(owner)):
            is_its_memory = variable.startswith(part_of(owner, ""))
            is_previous = variable == previous(group_of(owner))
            return is_previous or not (is_its_memory or variable in inherited)
        if variable in self.sets:
            return self.homes[variable] == plate
        if name in self.flags and variable != previous(name) and self.flags.keys() & {key, owner}:
            return name in (key, owner)
        return True

    def is_inherited(self, name: str) -> bool:
        """Tells whether the rules and the trends of later plates may read a field."""
        return name not in self.sets and name not in self.unwritten

    def members(self, plate: Plate, values: Rows, gate: Gate) -> dict[str, Members]:
        """Returns the groups of the plate's field that is a set, if it has one."""
        found = {}
        for name in plate.fields.keys() & self.sets.keys():
            (flags, starts), capacities = self.sets[name], np.zeros(len(self.sets[name][0]))
            if (repeatable := self.unique.get((plate.name, (name,)))) is not None:
                capacities += np.diff(gate.common(values[name]).searchsorted(starts)).clip(1)
                capacities[starts.searchsorted(repeatable, "right") - 1] = 0
            found[name] = Members(flags, starts, capacities, part_of(plate.name, "rows left"))
        return found

    def within_parents(
        self, program: Program, plate: Plate, members: dict[str, Members]
    ) -> Program:
        """Makes a parent's rows have its set, and avoid the values that would repeat each other."""
        if not (history := program.history):
            return program
        steps = {step.name: step for step in program.steps}
        for name, groups in members.items():
            dropped = steps[name].carried
            steps[name] = replace(steps[name], members=groups, sources=(), hints={})
            if name in self.copies:
                reuses = {left_to_copy(name): np.ones(len(steps[name].labels) + 1)}
                steps[name] = replace(steps[name], reuses=reuses | steps[name].reuses)
                history = replace(history, recent=(name,), copied=(name,))
            carried = (*(x for x in history.carried if x not in dropped), *steps[name].carried)
            history = replace(history, carried=carried, tallied={group_of(name): len(groups.flags)})
        for (home, fields), repeatable in self.unique.items():
            if home == plate.name and steps.keys() >= {*fields}:
                *others, last = (name for name in steps if name in fields)
                distinct = *steps[last].distinct, Distinct(tuple(others), fields[-1], repeatable)
                steps[last] = replace(steps[last], distinct=distinct)
                history = replace(history, recent=tuple(dict.fromkeys(history.recent + fields)))
        return replace(program, history=history, steps=tuple(steps.values()))

    def with_flags(self, program: Program, real: RealRows) -> Program:
        """Appends a step for each of the plate's flags, which knows how many before it are up.

        One that persists is averaged, and has one conditional for first rows and one for the rest.
        """
        history, steps, values = program.history, list(program.steps), real.values
        later = np.flatnonzero(np.diff(real.context.sequences) == 0) + 1
        for owner, (flags, _) in self.sets.items():
            if flags[0] not in values:
                continue
            if copy := history and self.copies.get(owner):
                first = previous(flags[0])
                steps.append(Step(name=copy, labels=YES_OR_NO, low=0, high=1, blank_with=first))
                history = replace(history, averaged=(*history.averaged, copy))
            lasting = tuple(
                x for x in flags if _go_together(values[x][later - 1], values[x][later])
            )
            total = evaluate(term("+", *flags), values)
            most = (real.gate.limits(total, 1) or (0, len(flags)))[1]  # as their rows are limited
            for i, name in enumerate(flags):
                before = part_of(name, "flags before it")
                hints = {before: term("+", *flags[:i])} if i else {}
                if changes := [term("!=", x, previous(x)) for x in flags[:i] if name in lasting]:
                    hints[part_of(name, "changes before it")] = term("+", 0, *changes)
                rules = (term(">", term("+", before, name), most),) if i >= most > 0 else ()
                step = Step(name=name, labels=YES_OR_NO, low=0, high=1, rules=rules)
                origin = previous(name) if name in lasting else None
                sources = (_if_copied(name, copy),) if copy else ()
                steps.append(replace(step, hints=hints, origin=origin, sources=sources))
            if not real.gate.passes(total == 0):
                is_empty = term("==", term("+", *flags), 0)
                steps[-1] = replace(steps[-1], rules=(*steps[-1].rules, is_empty))
            if history:
                carried, averaged = history.carried + flags, history.averaged + lasting
                history = replace(history, carried=carried, averaged=averaged)
        return replace(program, history=history, steps=tuple(steps))


def _if_copied(flag: str, copy: str) -> Source:
    """Offers the flag's previous value in the rows that are copies, and nothing in the others."""
    return Source("copied", term("+", previous(flag), TableLookup(copy, np.ones(1), np.zeros(1))))


def _go_together(first: Array, second: Array) -> bool:
    """Tells whether two flags are clearly up together twice as often as by chance."""
    both, by_chance = first @ second, first.sum() * second.sum() / max(len(first), 1)
    return bool(both >= 2 * by_chance + ENOUGH_EXPECTED)


def counting(program: Program, members: Members) -> Program:
    """Makes a count of rows at least that of the flagged groups, and no more than those hold."""
    (step,) = program.steps
    least, room = step.part("groups"), step.part("room in them")
    limits = np.where(members.capacities > 0, members.capacities, step.high).tolist()
    weighted = (term("*", *pair) for pair in zip(members.flags, limits, strict=True))
    hints = {least: term("+", *members.flags), room: term("-", term("+", *weighted), least)}
    rules = term("<", step.name, least), term(">", step.name, term("+", least, room))
    history, sources = program.history, tuple[Source, ...]()
    if history:  # a list that is written out again keeps its rows beyond one for each group
        history = replace(history, carried=(step.name, least))
        hints[step.part("as before")] = term("+", least, term("-", *map(previous, history.carried)))
        sources = (Source("as before", step.part("as before")),)
    step = replace(step, hints={**hints}, origin=least, sources=sources, soft_rules=rules)
    return replace(program, history=history, steps=(step,))
