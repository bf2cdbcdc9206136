"""How much less the rows say because those of one person, or of one hospital, are alike.

A design effect is the ratio of a cluster-robust variance to the one that takes rows to be
independent (Kish 1965). Each column has one: the largest among its mean and its parents' effects.
"""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import pyarrow as pa
from scipy.special import ndtri, stdtrit

from ihh_er.base.arrays import Array, Rows, has_blank, take
from ihh_er.base.errors import quoted
from ihh_er.families.features import Features
from ihh_er.families.node import Node
from ihh_er.families.protocol import Discrete
from ihh_er.fitting import held_rows
from ihh_er.fitting.regression import one_hot
from ihh_er.fitting.residuals import Residuals
from ihh_er.network.network import Network
from ihh_er.network.provenance import Reading
from ihh_er.schema.spec import Spec
from ihh_er.tables.kinds.headings import names_a_person
from ihh_er.tables.kinds.identifiers import people_of, spelled
from ihh_er.tables.readers.table import Table

_LEADING = 6  # straight features of the child and of each parent


def with_units(net: Network, tables: Sequence[Table], unit: str | None) -> Network:
    """With design effects by `unit`, which never fall, or else with the repeated identifiers."""
    reading = cast(Reading, net.reading)
    if unit and unit != "row" and any(table.position(unit) is None for table in tables):
        logging.getLogger("ihh_er").warning(
            "The data has no column %s, so its rows are taken to be independent.", quoted(unit)
        )
    elif unit and unit != "row":
        units = _units(tables, unit, net.spec)
        rows = net.states(held_rows.read_values(tables, net.columns, net.spec))
        features = held_rows.features_of(net.columns, held_rows.state_counts(net.columns, rows))
        effects = {
            name: max(
                _design_effect(net, node, features, rows, units),
                reading.design_effects.get(name, 1),
            )
            for name, node in net.nodes.items()
        }
        reading = dataclasses.replace(reading, design_effects=effects)
    elif not unit:
        reading = dataclasses.replace(
            reading, repeated=sorted({*reading.repeated, *_repeated(tables[0], net)})
        )
    return net if reading == net.reading else dataclasses.replace(net, reading=reading)


def _numbered(identifiers: pa.Array, missing: Sequence[object] = ()) -> Array:
    """A number for each row's unit. A row that names none is a unit by itself."""
    encoded = people_of(identifiers).dictionary_encode()
    nobody = people_of(spelled(pa.array(["", *map(str, missing)]))).to_pylist()
    units = encoded.indices.to_numpy().astype(np.int64)
    is_unnamed = np.isin(units, [encoded.dictionary.index(own).as_py() for own in nobody])
    return np.where(is_unnamed, len(encoded.dictionary) + is_unnamed.cumsum() - 1, units)


def _units(tables: Sequence[Table], unit: str, spec: Spec) -> Array:
    parts = [
        spelled(table.as_typed(cells))
        for table in tables
        for (cells,) in table.batches([cast(int, table.position(unit))])
    ]
    return _numbered(pa.concat_arrays(parts), spec.column(unit).missing)


def _repeated(table: Table, net: Network) -> list[str]:
    """The columns outside the model that name a person, and do so twice in the first rows."""
    positions = [
        i
        for i, heading in enumerate(table.header)
        if names_a_person(heading) and heading not in net.columns
    ]
    first_rows = next(iter(table.batches(positions)), []) if positions else []
    return [
        table.header[i]
        for i, cells in zip(positions, first_rows, strict=False)
        if np.bincount(_numbered(spelled(cells[:20_000]))).max() > 1
    ]


def _design_effect(
    net: Network, node: Node, features: Mapping[str, Features], rows: Rows, units: Array
) -> float:
    known = ~has_blank(rows, node.members)
    rows, units = take({name: rows[name] for name in node.members}, known), units[known]
    sizes = np.bincount(units, minlength=1)
    if sizes.max() <= 1:
        return 1.0
    if node.size:
        child, family = features[node.name], cast(Discrete, net.families[node.name])
        residuals = Residuals.under(family, node, child, rows).values
        residuals = residuals[:, ~child.is_curved[: residuals.shape[1]]][:, :_LEADING]
    else:
        residuals = (
            net.linear(node.name)
            .at(node.group(rows))
            .residual(rows[node.name], node.covariates(rows))[:, None]
        )
    contrasts = [np.ones((len(units), 1))]
    for parent in node.parents:
        own = rows[parent][:, None]
        if parent in features:
            own = features[parent].matrix[:, ~features[parent].is_curved][:, :_LEADING][
                rows[parent]
            ]
        contrasts.append(own - own.mean(0))
    by_unit, ratios = one_hot(units, len(sizes)).T, [1.0]
    for contrast in contrasts:
        scores = (contrast[:, :, None] * residuals[:, None, :]).reshape(len(units), -1)
        scores -= scores.mean(0)
        if (alone := np.sum(scores**2)) > 1e-9 * len(units):
            ratios.append(np.sum((by_unit @ scores) ** 2) / alone)
    # The variance is itself estimated from the units, so it gets Student's t with their number.
    count = sizes.sum() ** 2 / np.sum(sizes**2)
    if count < 1.5:  # one unit says nothing of how units differ, so it counts as one row
        return float(len(units))
    allowance = count / (count - 1) * (stdtrit(count - 1, 0.975) / ndtri(0.975)) ** 2
    return round(float(min(max(ratios) * allowance, len(units))), 4)
