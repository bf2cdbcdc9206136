"""`learn`: the graph that the data supports, within what the analyst knows, and its fit."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ihh_er.base.errors import InputError, printable
from ihh_er.fitting import design_effects
from ihh_er.fitting.estimation import fit_network, settings_of, with_features
from ihh_er.fitting.margins import with_margins
from ihh_er.fitting.pair_tables import with_pair_tables
from ihh_er.graph.graph import Graph
from ihh_er.guess.export import with_guessed_unit
from ihh_er.guess.network import learnable_columns
from ihh_er.network import summary
from ihh_er.network.network import Network
from ihh_er.network.skeleton import check_edges
from ihh_er.network.uncertainty import RowCounts
from ihh_er.schema.spec import Spec, SpecLike
from ihh_er.schema.verbs import spec_for
from ihh_er.search.constraints import constraints_of
from ihh_er.search.edge_gains import EdgeScorer, Support, supports
from ihh_er.search.structure import confirmed, find_structure
from ihh_er.tables.dataset import Dataset, read_dataset
from ihh_er.tables.readers.sources import Data, open_tables

_AS_IN_THE_DATA = "samples are to be blank in the same kinds of row as the data"

Edges = str | Iterable[str | tuple[str, str]] | None
Tiers = Sequence[str | Sequence[str]] | None


class Learned(NamedTuple):
    network: Network
    edges: list[Support]  # strongest first


def learn(
    data: Data,
    tiers: Tiers = None,
    require: Edges = None,
    forbid: Edges = None,
    *,
    max_parents: int | None = None,
    spec: SpecLike = None,
    encoding: str | None = None,
) -> Network:
    """A network whose graph is found in the data and then fitted. It repeats from run to run.

    It takes every column but identifiers, free text and the spec's `ignore` and `unit`. Of
    timestamps it takes the first one's weekday and hour, and the minutes to each later one. A
    warning to the "ihh_er" log says what it left out or made.

    Blanks are a state, so samples have them where real rows do. Each argument takes the place of
    the spec's key of that name.

    Args:
        tiers: Groups of columns in order of time. Nothing depends on a later tier.
        require: Edges that the graph must have, as in "A -> B; B -> C" or [("A", "B")].
        forbid: Edges that it must not have.
        max_parents: The most parents of any column.
    """
    rules = spec_for(
        "learn",
        spec,
        tiers=tiers,
        require=require,
        forbid=forbid,
        max_parents=max_parents,
        encoding=encoding,
    )
    net = learn_with_support(data, rules).network
    for line in summary.on_columns(net.reading) if net.reading else ():
        logging.getLogger("ihh_er").warning("%s", printable(line))
    return net


def learn_graph(
    data: Data,
    tiers: Tiers = None,
    require: Edges = None,
    forbid: Edges = None,
    *,
    max_parents: int | None = None,
    spec: SpecLike = None,
    encoding: str | None = None,
) -> Graph:
    """The graph of `learn`, which takes the same arguments."""
    return learn(
        data, tiers, require, forbid, max_parents=max_parents, spec=spec, encoding=encoding
    ).graph


def learn_with_support(data: Data, spec: Spec) -> Learned:
    dataset, left_out, from_times = _read(data, spec)
    spec, names = dataset.spec, list(dataset.columns)
    constraints = constraints_of(spec, names)
    check_edges(constraints.graph(constraints.required), dataset.columns)

    # The search takes every blank as a state. Any that are to be filled are filled in the fit.
    with_blanks = [name for name in dataset.blanks if dataset.columns[name].has_states]
    searched = dataset.with_blank_states(with_blanks)
    settings = with_features(settings_of(spec, dataset.columns), searched.columns, searched.cases)
    effects = design_effects.of_means(searched, settings.features)
    settings = settings._replace(is_compact=True, design_effects=effects)
    structure = find_structure(searched.columns, searched.cases, constraints, settings)
    unfilled = [name for name in with_blanks if spec.column(name).blanks != "fill"]
    as_fitted = dataset.with_blank_states(unfilled)
    scorer = EdgeScorer(as_fitted.columns, as_fitted.cases, effects)
    if any(not as_fitted.columns[name].has_blank_state for name in dataset.blanks):
        structure = confirmed(structure, scorer, constraints)

    dataset = replace(dataset, spec=spec.but(graph=structure.graph, blanks=spec.blanks or "state"))
    settings = settings._replace(regressions_pay=structure.regressions_pay)
    net = fit_network(dataset, structure.graph, settings, structure.regressions)
    by_default = [name for name in with_blanks if not spec.column(name).blanks]
    assert net.reading
    reasons = {**net.reading.blank_reasons, **dict.fromkeys(by_default, _AS_IN_THE_DATA)}
    reading = replace(net.reading, blank_reasons=reasons, left_out=left_out, from_times=from_times)
    net = replace(net, reading=reading, uncertainty=RowCounts(effects, net.completions))
    net = with_pair_tables(with_margins(net, as_fitted.cases), as_fitted.cases)
    return Learned(net, supports(net.graph, structure.log_factors, scorer, constraints))


def _read(data: Data, spec: Spec) -> tuple[Dataset, dict[str, str], list[str]]:
    """With the columns that are left out and why, and those that are made of timestamps."""
    named = [*spec.columns, *(name for tier in spec.tiers for name in tier)]
    tables = open_tables(data, spec, named)
    survey = learnable_columns(tables, spec)
    if survey.columns:
        spec = with_guessed_unit(tables, survey.spec, survey.columns)
        dataset = read_dataset(tables, survey.columns, spec)
        left_out = {**survey.left_out, **dict.fromkeys(dataset.empty_columns, "empty")}
        if columns := {name: x for name, x in survey.columns.items() if name not in left_out}:
            return dataset.with_columns(columns).with_ranges(), left_out, survey.from_times
    raise InputError(f"{tables[0].name} has no column to model. `ihh-er inspect` shows why.")
