"""`release`: a network with a differential-privacy guarantee. docs/privacy.md states it."""

import dataclasses
from collections.abc import Sequence

from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.limits import MAX_LEARNED_COLUMNS, MAX_RELEASE_CELLS
from ihh_er.base.text import matching_names
from ihh_er.families.protocol import DEFAULT_PRIOR
from ihh_er.graph.graph import Graph
from ihh_er.network.network import Network
from ihh_er.network.uncertainty import ReleaseNoise
from ihh_er.privacy.declared import declared_columns
from ihh_er.privacy.given_graph import release_tables, table_shares
from ihh_er.privacy.learned import learn_privately, learning_shares
from ihh_er.privacy.opening import checked_budget, open_release
from ihh_er.privacy.zeros import with_breaks, with_edges, zeros_of
from ihh_er.schema.er_spec import ER_GRAPH, spec_with_graph
from ihh_er.schema.spec import Spec, SpecLike
from ihh_er.schema.verbs import spec_for
from ihh_er.search.constraints import check_graph, constraints_of
from ihh_er.tables.readers.sources import Data


def release(
    data: Data,
    epsilon: float,
    spec: SpecLike = None,
    *,
    learn: bool = False,
    delta: float | None = None,
    encoding: str | None = None,
) -> Network:
    """A network that is differentially private for adding or removing one unit.

    The unit and each column's labels or range come from the spec, by default the ER model's. A
    column with kind = "categorical" and no labels has its common ones found within the budget.
    There is no seed, and each call on the same people spends `epsilon` again. If the spec is a
    file, a ledger beside it adds that up. What was cut or could not be read goes to the "ihh_er"
    log, and not into the network.

    Args:
        learn: Release the spec's columns under a graph that is chosen within the budget.
        delta: Far below 1 over the number of people; 1e-9 by default. It is 0, and cannot be set,
            if the spec gives the graph and every label.
    """
    rules, names = _spec_to_learn(spec) if learn else _spec_of_graph(spec)
    rules = rules.but(encoding=encoding)
    declared = declared_columns(names, rules)
    if times := [name for name in names if declared[name].time_kind]:
        raise InputError(
            f"A network holds no times, such as {quoted(times[0])}. Release a part of it, with "
            "`weekday_of` or `hour_of`, or make a private stand-in with `synthesize --epsilon`."
        )
    zeros = zeros_of(rules, declared)
    declared = with_breaks(declared, zeros)
    budget = checked_budget(epsilon, delta, learn, declared)
    graph = rules.graph
    constraints = constraints_of(with_edges(rules, zeros) if learn else Spec(), names)
    shares = table_shares(graph, declared) if graph else learning_shares(len(names))

    opening = open_release(data, declared, rules, spec, budget, shares)
    curator, visits = opening.curator, opening.visits
    curator.settle(opening.columns, visits.bound)
    if graph:
        columns, families, tables, of_numbers = release_tables(
            curator, opening.columns, graph, zeros
        )
        privacy = opening.privacy(of_numbers, tables)
    else:
        graph, columns, families, _, accuracy = learn_privately(
            curator, opening.columns, constraints, visits.design_effect, zeros
        )
        privacy = opening.privacy(accuracy)
    shared, noise = _for_the_recipient(rules, graph), ReleaseNoise(privacy)
    return Network(graph, columns, families, DEFAULT_PRIOR, shared, uncertainty=noise)


def _spec_of_graph(spec: SpecLike) -> tuple[Spec, Sequence[str]]:
    rules = spec_for("release", spec)
    if not rules.graph:
        known = [*ER_GRAPH.nodes, *rules.ignore]
        strangers = [name for name in rules.columns if not matching_names(name, known)]
        if len(strangers) == len(rules.columns) > 1:
            raise InputError(
                f"The spec describes {listing(strangers)}, and has no `graph`. Add one, or let the "
                "release choose it with learn=True (--learn)."
            )
    rules, graph = spec_with_graph(rules)
    check_graph(graph, rules)
    return rules, graph.nodes


def _spec_to_learn(spec: SpecLike) -> tuple[Spec, Sequence[str]]:
    """The spec, with no graph, and the columns to release. They are the ER ones if it has none."""
    rules = spec_for("release --learn", spec)
    if not rules.columns:
        rules = dataclasses.replace(spec_with_graph(rules)[0], graph=None)
    unreleased = [*rules.ignore, *rules.unit_columns]
    unreleased += [x for x in rules.columns if rules.column(x).kind in ("identifier", "text")]
    names = [name for name in rules.columns if not matching_names(name, unreleased)]
    check_learnable(rules, names)
    return rules, names


def check_learnable(rules: Spec, names: Sequence[str]) -> None:
    if not 0 < len(names) <= MAX_LEARNED_COLUMNS:
        raise InputError(
            f"The spec has {len(names):,} columns to release, apart from the unit and `ignore`. "
            f"It needs from 1 to {MAX_LEARNED_COLUMNS}."
        )
    if filled := [name for name in names if rules.column(name).blanks == "fill"]:
        raise InputError(
            f'With `learn`, a release keeps blanks as a state. Remove blanks = "fill" from the '
            f"spec, which asks to fill those of {listing(filled)}."
        )
    labels = {name: len(rules.column(name).declared_labels or ()) for name in names}
    if sum(labels.values()) > MAX_RELEASE_CELLS:
        raise InputError(
            f"The spec has {sum(labels.values()):,} labels, and the limit is "
            f"{MAX_RELEASE_CELLS:,}. Merge those of {quoted(max(names, key=labels.__getitem__))} "
            "with `groups`."
        )


def _for_the_recipient(spec: Spec, graph: Graph) -> Spec:
    """The part of the spec that reads rows into the released columns. The rest stays behind."""
    keys = [key for name in graph.nodes for key in matching_names(name, spec.columns)]
    return Spec(
        graph=graph,
        encoding=spec.encoding,
        missing=spec.missing,
        decimal=spec.decimal,
        dates=spec.dates,
        columns={key: spec.columns[key] for key in keys},
    )
