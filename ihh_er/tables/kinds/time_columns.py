"""The columns that `learn` makes of a file's timestamps, when the spec makes none."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from ihh_er.base.errors import InputError
from ihh_er.base.text import matching_names
from ihh_er.schema.spec import ColumnSpec, Spec
from ihh_er.tables.cells.chunks import read_chunks
from ihh_er.tables.readers.table import Table


def _made_from(start: str, later: Sequence[str]) -> dict[str, ColumnSpec]:
    made = {
        f"{start} weekday": ColumnSpec(weekday_of=start),
        f"{start} hour": ColumnSpec(hour_of=start),
    }
    return made | {
        f"minutes from {start} to {end}": ColumnSpec(minutes_between=(start, end)) for end in later
    }


def with_time_columns(tables: Sequence[Table], timestamps: Sequence[str], spec: Spec) -> Spec:
    """The spec with the first one's weekday and hour, and the minutes from it to each other one.

    Dates without times get no hour. A column that cannot be read is not made.
    """
    if not timestamps or any(own.date_part for own in spec.columns.values()):
        return spec
    made = {}
    for name, rules in _made_from(timestamps[0], timestamps[1:]).items():
        if tables[0].position(name) is not None:
            continue
        own = dataclasses.replace(spec, columns={**spec.columns, name: rules})
        column = rules.column(
            name, "categorical" if rules.declared_labels else "number", rules.declared_labels or ()
        )
        try:
            parts = [chunk.rows[name] for chunk in read_chunks(tables, {name: column}, own)]
        except InputError:
            continue
        if not rules.hour_of or np.concatenate(parts).max() > 0:
            made[name] = rules
    return dataclasses.replace(spec, columns={**spec.columns, **made})


def with_named_time_columns(header: Sequence[str], names: Sequence[str], spec: Spec) -> Spec:
    """The spec with those of `names` that `learn` would have made, so `fit` takes its graph."""
    lacking = [name for name in names if not matching_names(name, [*header, *spec.columns])]
    made = {}
    for name, start in itertools.product(lacking, header):
        if start and start in name and (rules := _made_from(start, header).get(name)):
            made[name] = rules
    return dataclasses.replace(spec, columns={**spec.columns, **made}) if made else spec
