"""Declared columns as the fields that the spec's `never` is about."""

import re
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.export.contents import Field
from ihh_er.export.rules.never import parse_never
from ihh_er.export.rules.terms import Expression
from ihh_er.privacy.declared import Declared

_CONSTANT = re.compile(r"""'([^']*)'|"([^"]*)"|(-?\d+\.?\d*)|\b(True|False)\b""")


def field_of(declared: Declared) -> Field:
    """Labels that are all whole numbers are numbers, so that a rule can compare them."""
    name, labels = declared.column.name, declared.column.labels
    if declared.time_kind:
        return Field(name, declared.time_kind, step=declared.step)
    if all(type(label) is int for label in labels):
        return Field(name, "number")
    return Field(name, "label", tuple(map(str, labels)))


def field_values(declared: Declared, ticks: Array) -> Array:
    """As its field holds them."""
    ticks = ticks.astype(np.int64)
    recorded = np.minimum(ticks, declared.points - 1)
    if not declared.is_labelled:
        values = declared.values(recorded)
    elif field_of(declared).labels:
        values = recorded
    else:
        values = np.array(declared.column.labels, float)[recorded]
    return np.where(ticks == declared.points, np.nan, values)


def parsed_rule(text: str, columns: Mapping[str, Declared]) -> Expression:
    """A label that was not found gets a position that no row has, so the rule can still name it."""
    constants = {"".join(groups) for groups in _CONSTANT.findall(text)} - {""}
    fields = {name: field_of(declared) for name, declared in columns.items()}
    for name, declared in columns.items():
        if declared.is_open:
            unfound = sorted(x for x in constants if declared.column.lookup.find(x) is None)
            fields[name] = replace(fields[name], labels=(*fields[name].labels, *unfound))
    return parse_never(text, fields)
