"""Finding what ends a person's rows, such as a death, and what may still follow it.

An ending is a label that has no later row of its person, or one at most, such as a certificate. The
values show that. A label that names a death needs no evidence but that no real row breaks the rule.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.contents import Contents, Field, Plate
from ihh_er.export.gate import Gate
from ihh_er.export.plates.history import previous
from ihh_er.export.plates.rows import people_of, places
from ihh_er.export.plates.samples import Samples, widest, within
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, is_enough, typing_errors
from ihh_er.export.rules.names import part_of, split
from ihh_er.export.rules.terms import Expression, TableLookup, evaluate, term
from ihh_er.schema.column import FEW

_DEATH = re.compile(r"(?i)(?<![a-z])(died|dead|death|deceased|expired?|doa|mortality)(?![a-z])")
_YES = re.compile(r"(?i)y|yes|true|t|1")


class Ending(NamedTuple):
    """A label that ends its person's rows in a plate. A few small numbers count as labels."""

    field: str
    code: int


def endings(plate: Plate, values: Rows, gate: Gate) -> Iterator[Ending]:
    """Yields the labels that end the rows of a minority of people, far more often than chance."""
    position, left = places(gate.people)
    for name, labels in _labels(plate.fields, values).items() if left.any() else ():
        codes = np.nan_to_num(values[name], nan=-1).astype(int)
        holders = gate.holders(codes, len(labels))
        is_flag = _DEATH.search(plate.fields[name].heading)
        for code in np.flatnonzero(gate.admits(holders) & (holders <= gate.size / 2)).tolist():
            rows = np.flatnonzero(codes == code)
            if (most := _most_following(left[rows])) is not None:
                # Minus the log of the chance that all would be so late in their people's rows.
                surprise = np.log((position[rows] + left[rows] + 1) / (most + 1)).clip(0).sum()
                errors = int(np.sum(left[rows] > most))
                is_named = _DEATH.search(labels[code]) or (is_flag and _YES.fullmatch(labels[code]))
                if is_enough(surprise - np.log(len(labels)), errors) or (is_named and not errors):
                    yield Ending(name, code)


def _labels(fields: Mapping[str, Field], values: Rows) -> dict[str, tuple[str, ...]]:
    """Returns the labels of each field that has some, or whose few small numbers may be codes."""

    def spelled(numbers: Array) -> tuple[str, ...]:
        distinct = pd.unique(np.nan_to_num(numbers))
        are_codes = len(distinct) <= FEW and np.isin(distinct, range(100)).all()
        return tuple(map(str, range(int(distinct.max(initial=1)) + 1))) if are_codes else ()

    found = {name: field.labels or spelled(values[name]) for name, field in fields.items()}
    return {name: labels for name, labels in found.items() if labels}


def _most_following(left: Array) -> int | None:
    """Returns 0 or 1 if only typing errors have more rows `left` than that, and else None."""
    return next((most for most in (0, 1) if np.sum(left > most) <= typing_errors(len(left))), None)


def rules_of_endings(
    plate: Plate, above: Mapping[str, Field], values: Rows, gate: Gate
) -> Iterator[Expression]:
    """Yields the rules on what follows an ending, or a time above such as a date of death.

    Args:
        values: Every variable of the plate's real rows, with their places in each sequence.
    """
    sequences = [name for name, part in map(split, values) if part == "rows left"]
    times = ([x for x in fields if fields[x].kind == "time"] for fields in (plate.fields, above))
    dates = [(term("date", time), term("date", end)) for time, end in itertools.product(*times)]
    are_last = [term("in", part_of(x, "last row"), 1) for x in sequences]
    labels = _labels(plate.fields, values)
    for name, code in endings(plate, values, gate):
        has_it, own = term("in", name, code), values[name] == code
        for pair in dates:  # a death in hospital is on the person's date of death
            is_same, differs = (evaluate(term(sign, *pair), values) for sign in ("==", "!="))
            holds = differs[own].sum() <= typing_errors(own.sum()) < differs.sum()
            if holds and gate.passes(own & is_same):
                yield term("and", has_it, term("!=", *pair))
                final = term("and", *are_last, term("not", term("blank", pair[1].arguments[0])))
                if np.array_equal(evaluate(final, values), own):  # and no one dies elsewhere
                    yield term("and", final, term("not", has_it))
        for sequence in sequences:
            left, is_last = part_of(sequence, "rows left"), part_of(sequence, "last row")
            most = _most_following(following := values[left][own])
            if most == 0:
                yield term("and", has_it, term("in", is_last, 0))
            elif most:
                yield term("and", has_it, term(">", left, most))
                # By chance, half of them would be in the last of the two rows.
                if following.all() and is_enough(len(following) * np.log(2), 0):
                    yield term("and", has_it, term("in", is_last, 1))
        yield from _aftermath(term("in", previous(name), code), labels, values, gate)
    for pair in dates:
        yield from _aftermath(term(">", *pair), labels, values, gate)


def _aftermath(
    after: Expression, of_fields: Mapping[str, tuple[str, ...]], values: Rows, gate: Gate
) -> Iterator[Expression]:
    """Yields the rules that tie the rows `after` an end to their own labels, if they have any."""
    is_after = evaluate(after, values)
    if not gate.passes(is_after) or is_after.mean() > 0.5:
        return
    for name, labels in of_fields.items():
        codes, size = np.nan_to_num(values[name], nan=len(labels)).astype(int), len(labels) + 1
        late, every = np.bincount(codes[is_after], minlength=size), np.bincount(codes, None, size)
        is_own = (late > every / 2) & gate.take(is_after).passes_each(codes[is_after], size)
        own, allowed = np.flatnonzero(is_own[:-1]), typing_errors(late.sum())
        is_clear = len(own) and late.sum() * np.log(len(codes) / every[own].sum()) > ENOUGH_EXPECTED
        if is_clear and late.sum() - late[own].sum() <= allowed:
            has_own = term("in", name, *own.tolist())
            yield term("and", after, term("not", has_own))
            if (every - late)[own].sum() <= allowed:
                yield term("and", has_own, term("not", after))


def ending_times(plate: Plate, values: Rows, gate: Gate) -> dict[str, Expression]:
    """Returns, for each ending, an expression that is its latest time, and blank in other rows."""
    times = [name for name, field in plate.fields.items() if field.kind == "time"]
    found = dict[str, Expression]()
    for name, code in endings(plate, values, gate) if times else ():
        time = max(times, key=lambda x: np.nansum(values[x][values[name] == code]))
        label = _labels({name: plate.fields[name]}, values)[name][code]
        only_there = TableLookup(name, np.array([code], float), np.zeros(1))
        found[part_of(time, f"when {name} is {label}")] = term("+", time, only_there)
    return found


def plates_with_endings(plates: Sequence[Plate], samples: Samples, min_people: int) -> set[str]:
    def has_one(name: str) -> bool:
        sample = widest(samples, name)
        own = {plate.name: plate for plate in within(plates, sample)}
        gate = Gate(people_of([*own.values()], sample)[name], min_people)
        return bool(ending_times(own[name], sample[name].values, gate))

    return {plate.name for plate in plates if has_one(plate.name)}


def endings_first(plates: Sequence[Plate], real: Contents, ended: set[str]) -> tuple[Plate, ...]:
    """Reorders a person's tables, so that those with an ending are drawn before those it ends.

    A table with at most one row for each person stays first, and one with links to others stays.
    """
    people, lines = people_of(plates, real), dict[str | None, list[str]]({None: []})
    branches = dict[tuple[str, ...], list[Plate]]()
    for plate in plates:
        lines[plate.name] = [*lines[plate.parent], plate.name]
        branches.setdefault(tuple(lines[plate.name][:2]), []).append(plate)

    def place(line: tuple[str, ...]) -> tuple[int, bool]:
        branch = branches[line]
        has_ending = any(plate.name in ended for plate in branch)
        has_links = any(field.refers for x in branch for field in x.fields.values())
        is_early = Gate(people[line[-1]], 1).rows_each == 1 or (has_ending and not has_links)
        return list(lines).index(line[0]), not is_early

    return tuple(plate for line in sorted(branches, key=place) for plate in branches[line])
