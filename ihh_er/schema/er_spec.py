"""The spec of the IHH ER file. It applies when no graph is given, and its labels under any."""

import dataclasses

from ihh_er.base.text import matching_names
from ihh_er.graph.graph import Graph
from ihh_er.schema.column import WEEKDAYS, Column, Label
from ihh_er.schema.spec import Spec, SpecLike, read_spec

CONDITIONS = (
    "Entangled Antennas",
    "Allergic Reaction",
    "Intoxication",
    "High Fever",
    "Broken Limb",
)
ER_GRAPH = Graph("Day-of-Week -> Condition -> Hospitalized; Condition, Hospitalized -> Antibiotics")

_SHORT_DAYS = {day: [day[:3]] for day in WEEKDAYS} | {
    "Tuesday": ["Tue", "Tues"],
    "Thursday": ["Thu", "Thur", "Thurs"],
}
_NO_YES = {"labels": ["No", "Yes"], "aliases": {"No": ["N", "false", 0], "Yes": ["Y", "true", 1]}}

ER_SPEC = read_spec(
    {
        "graph": ER_GRAPH,
        "unit": "Patient ID",
        "columns": {
            "Day-of-Week": {"labels": WEEKDAYS, "aliases": _SHORT_DAYS},
            "Condition": {"labels": CONDITIONS},
            "Hospitalized": _NO_YES,
            "Antibiotics": _NO_YES,
        },
    }
)
ER_COLUMNS = {
    name: rules.column(name, "categorical", rules.declared_labels or ())
    for name, rules in ER_SPEC.columns.items()
}


def _er_column(name: str) -> Column | None:
    return next((ER_COLUMNS[match] for match in matching_names(name, ER_COLUMNS)), None)


def er_labels(name: str, seen: tuple[Label, ...]) -> tuple[Label, ...]:
    """The labels of the ER column of this name if each one seen spells one, and else those seen.

    A network then has the codes of the ER encoders, whatever its graph.
    """
    built_in = _er_column(name)
    if built_in and all(built_in.lookup.find(label) is not None for label in seen):
        return built_in.labels
    return seen


def with_er_spellings(column: Column, spec: Spec) -> Column:
    """The column with spellings such as "Sat" and "Y", if it has an ER column's name and labels."""
    built_in, rules = _er_column(column.name), spec.column(column.name)
    if column.aliases or rules.groups or rules.bins or not built_in or not built_in.aliases:
        return column
    spelled = {label for label in column.labels if built_in.lookup.find(label) is not None}
    if spelled != set(built_in.labels):
        return column
    return dataclasses.replace(column, aliases=built_in.aliases)


def spec_with_graph(spec: SpecLike, graph: str | Graph | None = None) -> tuple[Spec, Graph]:
    """The spec and the graph to fit: `graph`, or else the spec's, or else the ER model's.

    In the last case the ER spec supplies the labels and the unit that `spec` does not state.
    """
    stated = read_spec(spec).but(graph=graph)
    if stated.graph:
        return stated, stated.graph
    columns = dict(stated.columns)
    for name, built_in in ER_SPEC.columns.items():
        key = next(iter(matching_names(name, columns)), name)
        rules = columns.setdefault(key, built_in)
        if rules.declared_labels is None:
            columns[key] = dataclasses.replace(
                rules, labels=built_in.labels, aliases=rules.aliases or built_in.aliases
            )
    unit = stated.unit or ER_SPEC.unit
    return dataclasses.replace(stated, graph=ER_GRAPH, columns=columns, unit=unit), ER_GRAPH
