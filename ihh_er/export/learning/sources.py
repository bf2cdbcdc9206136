"""Where a field's value often comes from: an earlier row, another field, or a rounded number."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array, rounded, subsample
from ihh_er.export.gate import Gate
from ihh_er.export.learning.survey import LONG_LIST, Survey
from ihh_er.export.plates.history import previous, rows_so_far
from ihh_er.export.plates.rows import places
from ihh_er.export.plates.steps import Source, Step
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED, is_off_mode, typing_errors
from ihh_er.export.rules.lookups import FAIR
from ihh_er.export.rules.names import spoken
from ihh_er.export.rules.terms import Expression, TableLookup, are_equal, evaluate, names_in, term
from ihh_er.regression.exceptions import MOST_CELLS
from ihh_er.regression.features import MOST_AS_CHILD

_SUBSAMPLE, _PROBE_ROWS = 5_000, 300  # rows
_LEAST_ODDS_RATIO = 2.5  # a weaker pull toward one value is left to the regression
_LEAST_SHARE, _MOST_SOURCES = 0.02, 3
_MOSTLY = 0.8  # of the rows that have a label or meet a comparison, that do both; set by hand
_LEAST_GAIN = 0.05  # nats a row, for a part that says whether a value is round


def always_equal(survey: Survey, values: Array, offers: Mapping[str, Expression]) -> Source | None:
    """Finds the first offer that the values equal wherever both exist, but for typing errors."""
    probe = subsample(~np.isnan(values), _PROBE_ROWS)
    for name, expression in offers.items():
        offered = evaluate(expression, {x: survey.values[x][probe] for x in names_in(expression)})
        if np.sum(np.abs(values[probe] - offered) > 1e-4) > _PROBE_ROWS / 100:
            continue
        offered = evaluate(expression, survey.values)
        has_both = ~np.isnan(values + offered)
        errors = int(np.sum(has_both & ~are_equal(values, offered)))
        evidence = is_off_mode(values[has_both]).sum() if has_both.any() else 0
        if errors <= typing_errors(has_both.sum()) and evidence >= 2 * ENOUGH_EXPECTED * (
            1 + errors
        ):
            return Source(name, expression, is_exact=True)
    return None


def often_equal(
    survey: Survey,
    values: Array,
    offers: Mapping[str, Expression],
    shifts: Sequence[float],
    key: str | None = None,
) -> tuple[Source, ...]:
    """Finds the offers that the values equal far more often than by chance, each in rows left.

    Chance is measured on the values of other rows, and on each of these `shifts` of their own,
    since two close numbers are equal about as often as they are one step apart. If a `key` comes
    first, it is also measured on other rows with the same one.
    """
    rows = subsample(~np.isnan(values), _SUBSAMPLE)
    values, is_open, sources = values[rows], np.ones(len(rows), bool), list[Source]()
    candidates = [np.roll(values, len(rows) // 2), *(values + shift for shift in shifts if shift)]
    if key:
        order = np.lexsort([np.random.default_rng(0).random(len(rows)), survey.values[key][rows]])
        candidates.append(np.roll(values[order], 1)[order.argsort()])
    for name, expression in offers.items():
        offered = evaluate(expression, {x: survey.values[x][rows] for x in names_in(expression)})
        asked = int(np.sum(is_open & ~np.isnan(offered)))
        equal, *by_chance = (
            int(np.sum(are_equal(x, offered) & is_open)) for x in (values, *candidates)
        )
        chance = max(by_chance)
        is_clear = equal - chance > max(ENOUGH_EXPECTED + 3 * chance**0.5, _LEAST_SHARE * len(rows))
        if is_clear and equal * (asked - chance) > _LEAST_ODDS_RATIO * chance * (asked - equal):
            sources.append(Source(name, expression))
            is_open &= ~are_equal(values, offered)
    return tuple(sources[:_MOST_SOURCES])


def copies(survey: Survey, step: Step, earlier: Sequence[str]) -> Iterator[tuple[str, Expression]]:
    """Yields the other fields, here or in the previous row, that could have the same value."""
    variables = {other: other for other in survey.alike_before(step.name, earlier)}
    alike = survey.of_kind(survey.fields[step.name].kind) if survey.history else []
    variables |= {previous(other): other for other in alike if other != step.name}
    code_of = {label: code for code, label in enumerate(step.labels)}
    for variable, other in variables.items():
        labels = survey.all_fields[other].labels
        codes = np.array([code_of.get(label, np.nan) for label in labels], float)
        if not step.labels:
            yield spoken(variable), variable
        elif np.sum(~np.isnan(codes)) > 1:  # a label is the same by its text
            yield spoken(variable), TableLookup(variable, np.arange(len(codes), dtype=float), codes)


def rates_of_return(step: Step, labels: Array, groups: Array, gate: Gate) -> Array:
    """Returns, for each label, the share of a group's later rows that have it again.

    The labels that too few people return to share one rate.
    """
    rows, left = np.flatnonzero(~np.isnan(labels)), places(groups)[1]
    codes, size = labels[rows].astype(int), len(step.labels)
    firsts = np.unique(groups[rows] * size + codes, return_index=True)[1]
    returns = np.bincount(codes, minlength=size) - np.bincount(codes[firsts], minlength=size)
    chances = np.bincount(codes[firsts], left[rows[firsts]], size)
    is_return = ~np.isin(np.arange(len(rows)), firsts)
    is_own = gate.take(rows).passes_each(np.where(is_return, codes, -1), size)
    returns, chances = (np.where(is_own, x, x[~is_own].sum()) for x in (returns, chances))
    usual = (is_return.sum() + 1) / (left[rows[firsts]].sum() + 1)
    return rounded((returns + 0.5) / (chances + 0.5 / usual), 2)


def goes_by_key(survey: Survey, values: Array, key: str) -> bool:
    """Tells whether two people's rows with one key agree more than a person's rows with two keys.

    A dose goes by its drug. To pick it from the person's earlier doses would lose that link.
    """
    keys, people = survey.values[key], survey.gate.people
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values + keys)))

    def agreement(same: Array, different: Array) -> float:
        order = rows[np.argsort(same[rows], kind="stable")]
        is_pair = (np.diff(same[order]) == 0) & (np.diff(different[order]) != 0)
        return float(np.sum(is_pair & (np.diff(values[order]) == 0)) / max(is_pair.sum(), 1))

    return agreement(keys, people) > agreement(people, keys)


def as_listed(survey: Survey, values: Array, key: str) -> tuple[Source, ...]:
    """Returns each key's usual value, for lists so long that a regression learns few of them."""
    found = (groups.shared(values, FAIR) for groups in survey.groups if groups.key == key)
    return tuple(Source("as listed", shared.lookup) for shared in found if shared)


def typical(survey: Survey, step: Step, earlier: Sequence[str]) -> Iterator[tuple[str, Expression]]:
    """Yields lookups of the field's usual value on the row's day, or for its clinician, say."""
    if survey.size(step.name) > LONG_LIST and step.labels:
        return
    for groups in survey.groups:
        (key,) = names_in(groups.key)
        is_long = getattr(groups.key, "operation", "date") == "date"
        is_known = key in earlier or key in survey.real.above
        lookup = (
            is_long and is_known and groups.typical(survey.values[step.name], bool(step.labels))
        )
        if lookup:
            yield step.part(f"typical for {key}"), lookup


def chapters(survey: Survey, step: Step) -> Iterator[tuple[str, Expression]]:
    """Yields the prefix of the previous label, if the list is too long for links between labels."""
    if survey.history and len(step.labels) ** 2 > MOST_CELLS:
        lengths = range(max(map(len, step.labels)))
        by_length = (np.unique([x[:n] for x in step.labels], return_inverse=True) for n in lengths)
        *_, (_, prefixes) = itertools.takewhile(lambda x: len(x[0]) <= MOST_AS_CHILD, by_length)
        codes = np.arange(len(prefixes), dtype=float)
        yield step.part("previous prefix"), TableLookup(previous(step.name), codes, 1.0 * prefixes)


def ranges(survey: Survey, step: Step, earlier: Sequence[str]) -> Iterator[tuple[str, Expression]]:
    """Yields the comparisons that nearly give a label, as a result and its range give a flag."""
    if not 1 < len(step.labels) <= LONG_LIST:
        return
    numbers, rows = (
        survey.of_kind("number", among=earlier),
        subsample(len(survey.gate.people), _SUBSAMPLE),
    )
    has = 1.0 * (survey.values[step.name][rows, None] == np.arange(len(step.labels)))
    bounds = [name for name in numbers if 1 < survey.size(name) <= LONG_LIST]
    results = [name for name in numbers if survey.size(name) > LONG_LIST]
    values, sizes = {x: survey.values[x][rows] for x in (*results, *bounds)}, has.sum(0)
    for result, sign, bound in itertools.product(results, "<>", bounds):
        comparison = term(sign, result, bound)
        holds = evaluate(comparison, values)
        both = holds @ has
        is_clear = both >= np.maximum(_MOSTLY * (sizes + holds.sum() - both), ENOUGH_EXPECTED)
        if np.any(is_clear & (both < len(rows) / 2)):
            yield step.part(f"{spoken(result)} {sign} {spoken(bound)}"), term("*", comparison, 1)


def rounding_of(values: Array, step: float, units: Sequence[float]) -> float:
    """Returns the unit that the values are most clearly rounded to, or 0 if there is none.

    No one value counts for more than a few rows, since a heap is not a habit of rounding.
    """
    distinct, counts = np.unique(np.round(values[~np.isnan(values)] / step), return_counts=True)
    counts = np.minimum(counts, max(np.sort(counts)[-LONG_LIST:].min(initial=len(values)), 1))

    def gain(unit: float) -> float:
        share = np.average(distinct % round(unit / step) == 0, weights=counts)
        by_chance = step / unit
        if share <= by_chance:
            return 0
        rest = (1 - share) * np.log((1 - share + 1e-12) / (1 - by_chance))
        return share * np.log(share / by_chance) + rest

    best = max((unit for unit in units if unit > step and len(counts)), key=gain, default=0.0)
    is_clear = best and gain(best) > max(_LEAST_GAIN, ENOUGH_EXPECTED / counts.sum())
    return float(f"{best:.12g}") if is_clear else 0.0


def chances_left(survey: Survey, step: Step) -> Iterator[tuple[str, Expression]]:
    """Yields a hint for each label that most parents have just once, as a principal diagnosis is.

    It is the rows that are left, until the label has come. Its chance is about one in so many.
    """
    history, sequences = survey.history, survey.real.context.sequences
    has_several = np.bincount(sequences) > 1
    if not history or not survey.gate.passes(has_several[sequences]):
        return
    for code in history.counted.get(step.name, ()):
        if (
            np.mean(np.bincount(sequences, survey.values[step.name] == code)[has_several] == 1)
            > 0.5
        ):
            tally = rows_so_far(step.name, step.labels[code])
            left = term("+", history.place[-1], TableLookup(tally, np.zeros(1), np.zeros(1)))
            yield step.part(f"rows left for {step.labels[code]}"), left
