"""`release_export`: the model of a stand-in, with a differential-privacy guarantee."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import rounded
from ihh_er.base.errors import InputError, counted, listing, printable, quoted
from ihh_er.base.text import matching_names
from ihh_er.base.threads import one_blas_thread
from ihh_er.export.files import ExportData
from ihh_er.export.files.opening import files_in
from ihh_er.export.layout import SHARED_LABEL, Layout
from ihh_er.export.model import Export
from ihh_er.export.private.layout import declared_layout
from ihh_er.export.private.model import SIZE, PrivatePlates
from ihh_er.export.private.stage import DrawnParts, Part, Shares, Stage
from ihh_er.export.rules.terms import names_in, term
from ihh_er.export.rules.wording import Rule
from ihh_er.families.regression import Regression
from ihh_er.network.noise_statement import guarantee, noise_statement
from ihh_er.privacy.declared import Declared, declared_columns, parsed_rule, protected_unit
from ihh_er.privacy.learned import ReleasedParts, learn_privately, learning_shares
from ihh_er.privacy.margins import Margin
from ihh_er.privacy.opening import checked_budget, open_release
from ihh_er.privacy.parts import Parts, anchors_of, times_of
from ihh_er.privacy.reading import ONE_TABLE
from ihh_er.privacy.release import check_learnable
from ihh_er.schema.spec import ColumnSpec, Spec, SpecLike
from ihh_er.schema.verbs import spec_for
from ihh_er.search.constraints import constraints_of
from ihh_er.tables.readers.sources import Data

_RAKED_ROWS = 10_000  # synthetic ones, whose sampling error is then under the noise of most files
_RAKED_STATES = 100  # of a number, so that each week of two years has its own


def release_export(
    data: ExportData,
    epsilon: float,
    spec: SpecLike,
    *,
    delta: float | None = None,
    encoding: str | None = None,
) -> Export:
    """The model of a stand-in for one file, differentially private for adding or removing a unit.

    The spec declares the unit, each column and the rules; `ihh-er inspect --template` starts one.
    There is no seed, and each call on the same people spends `epsilon` again. If the spec is a
    file, a ledger beside it adds that up. `synthesize` draws from the model at no further cost.

    Args:
        data: A file or a frame, or several parts of one table.
        delta: Far below 1 over the number of people; 1e-9 by default.
    """
    rules = _as_written(spec_for("synthesize --epsilon", spec, encoding=encoding))
    name, sources = _one_table(data)
    names = [x for x in rules.columns if rules.column(x).kind not in ("identifier", "text")]
    check_learnable(rules, names)
    declared = declared_columns(names, rules)
    fixed = {x for x in rules.columns if rules.column(x).fixed}
    anchors = anchors_of(declared, rules)
    parts = Parts(declared, times_of(declared, anchors, fixed))
    _check_names(parts)
    for text in rules.never:  # so that a mistake in one costs nothing
        parsed_rule(text, declared)
    budget = checked_budget(epsilon, delta, True, declared)

    shares = learning_shares(len(parts.declared) + (rules.unit != "row"))
    opening = open_release(sources, declared, rules, spec, budget, shares, is_stand_in=True)
    columns, visits = opening.columns, opening.visits
    parts = Parts(columns, parts.times, len(visits.people))
    opening.curator.settle(columns, visits.bound, parts)
    has_returns = parts.longest > 1
    of_people = [part for x in names if x in fixed and has_returns for part in parts.of(x)]
    linked = [part for part in parts.declared if part not in parts.unlinked]
    tiers = [SIZE], of_people, [part for part in linked if part not in (SIZE, *of_people)]
    order = Spec(
        tiers=tuple(tuple(part for part in tier if part in linked) for tier in tiers),
        max_parents=rules.max_parents,
    )
    learned = learn_privately(
        opening.curator, parts.declared, constraints_of(order, linked), visits.design_effect
    )

    fields = {x: replace(columns[x].field, after=anchors.get(x)) for x in names}
    layout = declared_layout(name, rules, fields, fixed, has_returns)
    privacy = opening.privacy(learned.accuracy)
    statement = [
        *guarantee(privacy),
        *noise_statement(privacy, {x: learned.columns[x] for x in linked}),
    ]
    plates = PrivatePlates(
        rounded(visits.scaled_to(privacy.rows)),
        *_stages(learned, parts, of_people, list(_rules(rules, columns, layout))),
        names=tuple(plate.name for plate in layout.plates),
        privacy=dataclasses.replace(privacy, accuracy=None),
        min_people=rules.min_people,
        notes=(*_what_is_made_up(rules, columns), "\n".join(map(printable, statement))),
    )
    counts = {x: f"about {rows:,}" for x, rows in plates.sizes(layout.people, None).items()}
    return Export(replace(layout, counts=counts), plates)


def _as_written(spec: Spec) -> Spec:
    """The spec with a column for each of the stand-in's, the unit among them."""
    unit = protected_unit(spec)[0]
    columns = {x: rules for x, rules in spec.columns.items() if not matching_names(x, spec.ignore)}
    if unit != "row":
        unit = next(iter(matching_names(unit, columns)), unit)
        missing = spec.columns.get(unit, ColumnSpec()).missing
        columns = columns if unit in columns else {unit: ColumnSpec(), **columns}
        columns[unit] = ColumnSpec(kind="identifier", fixed=True, missing=missing)
    return dataclasses.replace(spec, unit=unit, columns=columns)


def _one_table(data: ExportData) -> tuple[str, Data]:
    """Its name, and its files or frames.

    Several parts may be named after patients or days, and the rows decide which of them is first.
    So only a lone file gives its name.
    """
    if isinstance(data, Mapping):
        if len(data) != 1:
            raise InputError(f"The export has {counted(len(data), 'frame')}. {ONE_TABLE}")
        return re.sub(r"[/\\\0]", "_", str(next(iter(data)))), list(data.values())
    entries = data if isinstance(data, list | tuple) else [data]
    sources = [source for entry in entries for source in files_in(entry)]
    match sources:
        case [Path(name=name)]:
            return Path(re.sub(r"(?i)\.gz$", "", name)).stem, sources
    return "rows", sources


def _check_names(parts: Parts) -> None:
    of_times = [part for time in parts.times for part in parts.of(time.name)]
    if taken := [name for name in (SIZE, *of_times) if name in parts.columns]:
        raise InputError(
            f"A private stand-in needs the name {quoted(taken[0])}. Rename that column."
        )


def _rules(spec: Spec, columns: Mapping[str, Declared], layout: Layout) -> Iterator[Rule]:
    """Each is about the first plate that has all of its columns."""
    stated = {f"never {text}": parsed_rule(text, columns) for text in spec.never}
    for name, field in layout.fields.items():
        if field.after:
            step = max(field.step, layout.fields[field.after].step)
            later, earlier = (term("floor", x, step) for x in (name, field.after))
            stated[f"never {name} before {field.after}"] = term("<", later, earlier)
    for words, against in stated.items():
        is_of_people = names_in(against) <= layout.plates[0].fields.keys()
        yield Rule(layout.plates[0 if is_of_people else -1].name, printable(words), against)


@one_blas_thread()
def _stages(
    learned: ReleasedParts, parts: Parts, of_people: Collection[str], rules: Collection[Rule]
) -> tuple[Stage, Stage]:
    """That of the people, and that of their rows."""
    rng, n = np.random.default_rng(0), _RAKED_ROWS  # no part of the guarantee
    drawn = {name: _part(name, learned, parts.declared[name]) for name in learned.graph.nodes}
    # A person is in these rows as often as in the measured ones, so their shares are comparable.
    known = DrawnParts({SIZE: drawn.pop(SIZE).draw_states({}, n, rng)} if SIZE in drawn else {}, {})
    stages, placed, waiting = [], set[str](), list(rules)
    for names in (of_people, [x for x in learned.margins if x not in (SIZE, *of_people)]):
        times = tuple(time for time in parts.times if parts.of(time.name)[0] in names)
        placed |= {*names, *(time.name for time in times)}
        stage_rules = tuple(rule for rule in waiting if names_in(rule.against) <= placed)
        waiting = [rule for rule in waiting if not names_in(rule.against) <= placed]
        stage = Stage({name: drawn[name] for name in drawn if name in names}, times, stage_rules)
        targets = {name: _shares(learned.margins[name]) for name in names}
        stages.append(stage.raked(targets, known, n, rng))
        known = stages[-1].draw(known, n, rng)[0]
    return stages[0], stages[1]


def _part(name: str, learned: ReleasedParts, declared: Declared) -> Part:
    column, family = learned.columns[name], learned.families[name]
    values = declared.field_values(np.arange(column.states if declared.is_labelled else 0))
    if not isinstance(family, Regression):
        intercepts = np.log(learned.margins[name].counts(column))
        return Part(rounded(intercepts), np.zeros((column.states, 0)), {}, values, column.ranges)
    model = family.model
    effects = map(rounded, model.design.effects(model.weights))
    by_parent = dict(zip(learned.graph.parents(name), effects, strict=True))
    return Part(model.intercepts, model.child.as_child, by_parent, values, column.ranges)


def _shares(margin: Margin) -> Shares:
    column, ticks = margin.states(_RAKED_STATES)
    starts, rows = margin.declared.field_values(ticks[:-1]), margin.counts(column)
    order = np.argsort(starts)
    return Shares(starts[order], np.append(rows[order], rows[len(order) :]))


def _what_is_made_up(spec: Spec, columns: Mapping[str, Declared]) -> Iterator[str]:
    for kind, fate in (("identifier", "Made-up identifiers"), ("text", "Placeholders")):
        if names := [name for name in spec.columns if spec.column(name).kind == kind]:
            yield f"{fate}: {listing(names, len(names))}."
    for name, declared in columns.items():
        if declared.is_open:
            yield (
                f"{quoted(name)}: {counted(declared.points - 1, 'label')} stood out of the noise. "
                f"Any other is written as {quoted(SHARED_LABEL)}."
            )
    yield "A column that the spec does not list is left out."
