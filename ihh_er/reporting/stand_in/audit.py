"""What a saved model holds that too few people stand behind, found from it and the real rows alone.

A smooth fit may meet a real value by chance, so a number counts only where the model marks it out.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from scipy.special import bdtrc

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.contents import DAY
from ihh_er.export.files.names import is_a_titled_name, mentions_a_person
from ihh_er.export.gate import Gate
from ihh_er.export.layout import Layout, Value, real_strings
from ihh_er.export.learning.density import ROUND_SECONDS, ROUND_STEPS
from ihh_er.export.learning.protection import without_longest
from ihh_er.export.model import Export
from ihh_er.export.plates.conditional import Conditional, Tilt
from ihh_er.export.plates.history import remembered
from ihh_er.export.plates.model import Inherited, Plates
from ihh_er.export.plates.predictors import Predictors
from ihh_er.export.plates.program import Program, RecordedRun
from ihh_er.export.plates.rows import people_of
from ihh_er.export.plates.samples import PlatesOfSample, Samples, stages, values_of
from ihh_er.export.plates.scale import Scale
from ihh_er.export.plates.steps import Step
from ihh_er.export.plates.trace import Observation
from ihh_er.export.reshapes.reshape import lineage
from ihh_er.export.rules.names import field_of
from ihh_er.export.rules.terms import Expression, TableLookup, Term, evaluate
from ihh_er.guess import headings
from ihh_er.guess.shapes import are_names
from ihh_er.regression.design import Design
from ihh_er.reporting.comparing.sides import FALSE_ALARM

Kind = Literal["text", "value", "limit", "weight", "dates", "key"]
Leak = tuple[Kind, str]  # with the name of its column

# The model may have been learned from only some of these rows, so the tests leave this factor of
# room: in the people whom chance puts in a cell, and twice over in a value against its neighbours.
_ROOM = 2
_LEAP = 10  # times the density next door, and steps with no other value; set by hand


def audit(export: Export, samples: Samples) -> dict[Kind, list[str]]:
    """For each kind of leak that the model has, the columns that it is in."""
    layout, model, reshapes = export.layout, export.plates, export.reshapes
    if not isinstance(model, Plates):
        return {}
    leaks = list(_in_texts(layout, samples, model.min_people))
    plates = reshapes.plates(layout.plates)
    for stage in stages(plates, [reshapes.forward(layout.plates, x) for x in samples]):
        found = list(_in_stage(model, stage))
        if any(kind == "weight" for kind, _ in found):
            # A link's cells are cut at means, which a person whom the fit left out would move.
            fitted, _ = without_longest(
                [*stage.earlier, *stage.own], stage.contents, model.min_people
            )
            again = {*_in_stage(model, stage._replace(contents=fitted))}
            found = [leak for leak in found if leak[0] != "weight" or leak in again]
        leaks += found
    columns, fields = dict[Kind, list[str]](), layout.fields
    for kind, name in dict.fromkeys((kind, field_of(name)) for kind, name in leaks):
        of_others = f"the rows of {name}" if name in model.models and kind != "text" else name
        columns.setdefault(kind, []).append(fields[name].heading if name in fields else of_others)
    return columns


def _in_stage(model: Plates, stage: PlatesOfSample) -> Iterator[Leak]:
    (earlier, plates, real), family = stage, Inherited()
    people = people_of([*earlier, *plates], real)
    gates = {name: Gate(owners, model.min_people) for name, owners in people.items()}
    labels = {name: x.labels for plate in (*earlier, *plates) for name, x in plate.fields.items()}
    for plate in earlier:
        family.observe(plate, real[plate.name], model.models[plate.name])
    for plate in plates:
        own, (values, parent) = model.models[plate.name], real[plate.name]
        above = [
            (family.variables[x], gates[x]) for x in lineage((*earlier, *plates), plate.parent)
        ]
        if own.count and plate.parent:
            counts = family.count(plate, parent)
            record = own.count.observe(family.of_parents(plate), counts, {})
            yield from _in_program(own.count, record, gates[plate.parent], above)
        context = family.context(plate, parent, own.is_single)
        record = own.rows.observe(context, values, labels)
        family.add(plate, parent, context, {x: record.values[x] for x in own.rows.shown}, own)
        yield from _in_program(own.rows, record, gates[plate.name], above)


def _rare(values: Array, gate: Gate, fewest_rows: int = 1) -> Array:
    """The values that are in so many rows, but are those of too few people."""
    distinct, rows = np.unique(values[~np.isnan(values)], return_counts=True)
    return np.setdiff1d(distinct[rows >= fewest_rows], gate.common(values))


def _in_texts(layout: Layout, real: Samples, min_people: int) -> Iterator[Leak]:
    """Names of people, and the labels and value labels of a few."""
    for (file, heading), texts in real_strings(layout).items():
        is_of_names = are_names(texts, heading) and not headings.names_a_place(file)
        if is_of_names or any(map(_names_a_person, texts)):
            yield "text", heading or file
    homes = {name: plate for plate in layout.plates for name in plate.fields}
    for column in (column for table in layout.tables for column in table.columns):
        if isinstance(source := column.source, Value) and not source.is_made_up:
            name, plate = source.field, homes[source.field]
            labels = plate.fields[name].labels
            # The columns of one list of codes share their labels, and so their people.
            alike = (x for x, field in plate.fields.items() if field.labels == labels)
            names = alike if labels and source.has_prefixes else [name]
            parts = [values_of(layout.plates, real, plate.name, x) for x in names]
            values, people = np.hstack(parts)
            rare = _rare(values, Gate(people.astype(int), min_people)).tolist()
            if labels:
                is_named = any(labels[int(code)] != source.shared for code in rare)
            else:
                is_named = any(code in rare for code, _ in column.spelling.storage.codebook)
            if is_named:
                yield "text", name


def _names_a_person(text: str) -> bool:
    """A name that stands alone, as "MARIA ORTIZ" does, may be a place's. So it needs a title."""
    is_alone = text.istitle() or (text.isupper() and len(text.split()) <= 3)
    return is_a_titled_name(text) if is_alone else mentions_a_person(text)


def _in_program(
    program: Program, record: RecordedRun, gate: Gate, above: Sequence[tuple[Rows, Gate]]
) -> Iterator[Leak]:
    for step in program.steps:
        yield from _in_step(step, record, gate)
    for name, scale in program.scales.items():
        # It may be the scale of the variable that this one remembers, or its own in a plate above.
        homes = itertools.product([(record.values, gate), *above], (name, remembered(name)))
        found = [{*_in_scale(scale, rows[x], owners)} for (rows, owners), x in homes if x in rows]
        yield from ((kind, name) for kind in sorted(set.intersection(*found)))
    known = Predictors(record.values, program.scales, len(gate.people))
    for part in record.parts:
        if conditional := program.conditionals.get(part.site.key):
            kinds = _in_conditional(conditional, part, known.take(part.rows), gate.take(part.rows))
            yield from ((kind, part.site.name) for kind in kinds)


def _in_step(step: Step, record: RecordedRun, gate: Gate) -> Iterator[Leak]:
    values = record.values[step.name]
    if not step.labels and _is_a_persons_limit(step.low, step.high, values, gate):
        yield "limit", step.name
    offers = (source.expression for source in (*step.sources, *getattr(step, "same_days", ())))
    for lookup in _lookups(*step.hints.values(), *offers, *step.rules):
        is_rare = np.isin(lookup.keys, _rare(evaluate(lookup.key, record.values), gate))
        texts = record.labels.get(lookup.key, ()) if isinstance(lookup.key, str) else ()
        for key, value in zip(lookup.keys[is_rare], lookup.values[is_rare], strict=True):
            if np.isnan(value):
                continue
            is_between_labels = texts and value in range(len(step.labels))
            if not (is_between_labels and texts[int(key)] == step.labels[int(value)]):
                yield "key", step.name
    if units := step.units:
        keys = np.where(np.isnan(values), np.nan, record.values[units.key])
        if np.isin(units.label, _rare(keys, gate)).any():
            yield "key", step.name


def _lookups(*expressions: Expression) -> Iterator[TableLookup]:
    for expression in expressions:
        if isinstance(expression, TableLookup):
            yield expression
        elif isinstance(expression, Term):
            yield from _lookups(*expression.arguments)


def _is_a_persons_limit(low: float, high: float, values: Array, gate: Gate) -> bool:
    """Whether an end is a rare value, and as far out as enough people reach or further."""
    least, greatest = gate.reach(values)
    ends = [end for end, is_far in ((low, low <= least), (high, high >= greatest)) if is_far]
    return any(0 < gate.take(values == end).size < gate.min_people for end in ends)


def _in_scale(scale: Scale, values: Array, gate: Gate) -> Iterator[Kind]:
    """Labels that fail together share one count, so a count that only one has is its own."""
    ranges, size, rare = scale.ranges, len(scale.counts), _rare(values, gate)
    states = np.where(np.isnan(values) & (not scale.blanks), -1, scale.states(values))
    rows = np.bincount(states[states >= 0], minlength=size)
    is_thin = (rows > 0) & ~gate.passes_each(states, size)
    is_marked = (ranges.low == ranges.high) & np.isin(ranges.low, rare)
    if scale.is_label:
        is_marked &= (ranges.rows[:, None] == ranges.rows).sum(1) == 1
    elif len(ranges.low) > 1:
        is_marked[is_marked] = [_stands_out(scale, int(i)) for i in np.flatnonzero(is_marked)]
        is_marked |= np.isin(_cliffs(scale, values), _rare(values, gate, gate.min_people))
        if _is_a_persons_limit(ranges.low[0], ranges.high[-1], values, gate):
            yield "limit"
    else:
        return
    if is_marked.any() or (is_thin.any() and np.array_equal(rows, scale.counts)):
        yield "value"


def _stands_out(scale: Scale, piece: int) -> bool:
    """Whether one value has far more rows than lie between it and the next that is as round."""
    ranges = scale.ranges
    low, high = ((x - ranges.low[piece]) / ranges.step for x in (ranges.low, ranges.high))
    units = np.array([1, *ROUND_STEPS, *(max(x // ranges.step, 1) for x in ROUND_SECONDS)])
    unit = units[np.round(ranges.low[piece] / ranges.step) % units == 0].max()
    inside = (high.clip(max=unit) - low.clip(-unit) + 1).clip(0) / (high - low + 1)
    return bool(ranges.rows[piece] > 2 * _ROOM * (ranges.rows @ inside - ranges.rows[piece]))


def _cliffs(scale: Scale, values: Array) -> Array:
    """Each piece's end at which the density leaps, or else NaN.

    An end that is round, or has several values near it, may meet one by chance, and so is NaN too.
    """
    ranges, distinct = scale.ranges, np.unique(values)
    density, near = ranges.rows / ranges.points, _LEAP * ranges.step
    before, after = np.append(np.inf, density[:-1]), np.append(density[1:], np.inf)
    ends = np.where(before < after, ranges.low, ranges.high)
    is_alone = distinct.searchsorted(ends + near) - distinct.searchsorted(ends - near) == 1
    is_steep = (ranges.points > 1) & (density > _LEAP * np.minimum(before, after))
    return np.where(is_steep & is_alone & (np.round(ends / ranges.step) % 5 != 0), ends, np.nan)


def _in_conditional(
    model: Conditional, part: Observation, known: Predictors, gate: Gate
) -> Iterator[Kind]:
    drawn = part.site.change(part.values) if model.is_change else part.values
    yield from _in_scale(model.scale, drawn, gate)
    child = model.scale.states(drawn)
    if any(_has_a_thin_cell(gate, *link) for link in _links(model, child, known, gate)):
        yield "weight"
    if any(_lists_rare_values(tilt, part, gate) for tilt in model.tilts if not tilt.period):
        yield "dates"


def _links(
    model: Conditional, child: Array, known: Predictors, gate: Gate
) -> Iterator[Sequence[Array]]:
    """Masks of shapes (rows, i) and (rows, j), and the weights, (i, j), that tie them together."""
    if model.trend and model.trend.parents:
        x = known.contrasts(model.trend.parents)
        yield (x > x.mean(1)[:, None]).T, model.scale.contrasts.T[child] > 0, model.trend.weights.T
    if not (fit := model.regression):
        return
    features, own = tuple(known.scales[x].regressed for x in fit.parents), model.scale.regressed
    design = Design(features, fit.rules, fit.index, fit.comparisons)
    parents = [known.states(name) for name in fit.parents]
    for i, at in enumerate(parents):  # a fit counts a rare label's rows with the commonest label's
        is_rare = np.isin(at, np.intersect1d(features[i].marked, _rare(at, gate)))
        parents[i] = np.where(is_rare, np.bincount(at).argmax(), at)
    states = design.source_states(parents)
    above = [
        x.matrix[at] > np.average(x.matrix, 0, x.counts) + 1e-9
        for x, at in zip((*design.sources, own), (*states, child), strict=True)
    ]
    holding = np.broadcast_to(design.holding(states), (len(child), len(fit.rules)))
    yield np.hstack([*above[:-1], holding]), above[-1][:, : fit.weights.shape[1]], fit.weights
    for term, weight in zip(fit.exception_terms, fit.exceptions, strict=True):
        down, across = states[term.parent][:, None], child[:, None]
        for top, bottom, left, right in () if term.kind == "relation" else term.blocks:
            cell = (top <= down) & (down < bottom), (left <= across) & (across < right)
            yield *cell, np.full((1, 1), weight)


def _has_a_thin_cell(gate: Gate, first: Array, second: Array, weights: Array) -> bool:
    """Whether a weight's table has a cell that few people are in, or would be in by chance."""

    def is_thin(a: Array, b: Array) -> bool:
        by_chance = max(gate.take(a).size * b.mean(), gate.take(b).size * a.mean())
        return not (gate.passes(a & b) or gate.admits(_ROOM * by_chance))

    return any(
        is_thin(a, b)
        for i, j in np.argwhere((weights != 0) & ~gate.passes_pairs(first, second))
        for a in (first[:, i], ~first[:, i])
        for b in (second[:, j], ~second[:, j])
    )


def _lists_rare_values(tilt: Tilt, part: Observation, gate: Gate) -> bool:
    """By a sign test: whether the days of a few people weigh more than the empty days next door."""
    step = DAY if part.site.cycles else part.site.step
    if not step:
        return False
    ticks = np.floor((part.values + part.site.step / 2) / step)
    rare = _rare(ticks, gate)
    alone = rare[~np.isin(rare - 1, ticks) & ~np.isin(rare + 1, ticks)]
    before, own, after = (tilt.weights[tilt.cells((alone + x) * step)] for x in (-1, 0, 1))
    peaks, dips = np.sum(own > np.maximum(before, after)), np.sum(own < np.minimum(before, after))
    return bool(bdtrc(peaks - 1, peaks + dips, 0.5) < FALSE_ALARM)
