"""All of the rows in memory, for the fits that cannot stream them."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import BLANK, Array, Rows, concatenate, first, is_blank
from ihh_er.base.errors import InputError, quoted
from ihh_er.families.features import Features
from ihh_er.schema.binning import ranges_of
from ihh_er.schema.column import Column
from ihh_er.schema.spec import Spec
from ihh_er.tables.cells.chunks import no_rows, read_chunks, refuse_negatives
from ihh_er.tables.readers.table import Table


def read_values(tables: Sequence[Table], columns: Mapping[str, Column], spec: Spec) -> Rows:
    """The rows as codes and values, with each number checked against its `range` in the spec."""
    limits = {name: own for name in columns if (own := spec.column(name).range)}
    chunks = []
    for chunk in read_chunks(tables, columns, spec):
        refuse_negatives(chunk, columns)
        for name, (low, high) in limits.items():
            values = chunk.rows[name]
            if (row := first((values < low) | (values > high))) is not None:
                raise InputError(
                    f"{chunk.place(row)}, column {quoted(name)}: {values[row]:.15g} is outside the "
                    f"spec's `range`, {low} to {high}. Widen it, or list the value in `missing`."
                )
        chunks.append(chunk.rows)
    if not chunks:
        raise no_rows(tables[0].name)
    return concatenate(chunks)


def blank_counts(values: Rows) -> dict[str, int]:
    """The blank cells of each column that has any."""
    return {name: n for name, own in values.items() if (n := int(is_blank(own).sum()))}


def with_ranges(columns: Mapping[str, Column], values: Rows, spec: Spec) -> dict[str, Column]:
    """The columns, with each number's ranges fitted to these values and to any that it had."""
    return {
        name: dataclasses.replace(
            column, ranges=ranges_of(values[name], spec.column(name), column.ranges, name=name)
        )
        if column.kind == "number"
        else column
        for name, column in columns.items()
    }


def with_blank_states(columns: Mapping[str, Column], names: Sequence[str]) -> dict[str, Column]:
    return {
        name: dataclasses.replace(column, has_blank_state=True) if name in names else column
        for name, column in columns.items()
    }


def states_of(columns: Mapping[str, Column], values: Rows) -> Rows:
    return {name: column.to_states(values[name]) for name, column in columns.items()}


def state_counts(columns: Mapping[str, Column], rows: Rows) -> dict[str, Array]:
    """The rows in each state of each column that has states."""
    return {
        name: np.bincount(rows[name][rows[name] != BLANK], minlength=column.states)
        for name, column in columns.items()
        if column.states
    }


def features_of(columns: Mapping[str, Column], counts: Mapping[str, Array]) -> dict[str, Features]:
    return {name: Features.of(columns[name], own) for name, own in counts.items()}
