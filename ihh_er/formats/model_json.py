"""The JSON model format, which holds all of a network. docs/formats.md describes it.

The types of `_SavedNetwork` declare the format, and msgspec checks a file against them. Only a
family's `parameters` are left for the family itself to check.
"""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import msgspec
import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.limits import MAX_JSON_BYTES, MAX_MAGNITUDE
from ihh_er.families.node import Node
from ihh_er.families.protocol import check_array
from ihh_er.families.registry import counted_family, family_named
from ihh_er.formats import packing
from ihh_er.formats.header import DAMAGE, NETWORK, Header, damaged, version_of
from ihh_er.formats.migrations import MIGRATIONS
from ihh_er.graph.graph import Graph
from ihh_er.network.network import Network
from ihh_er.network.pair_tables import PairTable
from ihh_er.network.provenance import Accuracy, Amount, Inflation, Privacy, Reading
from ihh_er.network.uncertainty import (
    Completions,
    NoUncertainty,
    Posterior,
    ReleaseNoise,
    RowCounts,
    Uncertainty,
)
from ihh_er.regression.features import Features
from ihh_er.schema.column import Column, Kind, Label
from ihh_er.schema.ranges import Ranges
from ihh_er.schema.spec import Spec, read_spec

VERSION = 5
MAX_BYTES = MAX_JSON_BYTES


class _SavedColumn(msgspec.Struct):
    name: str
    kind: Kind
    labels: tuple[Label, ...]
    ranges: Ranges | None
    blank_state: bool
    features: dict[str, Array] | None
    parents: tuple[str, ...]
    family: str
    parameters: dict[str, Any]
    completions: list[dict[str, Any]]


class _SavedPairTable(msgspec.Struct):
    columns: tuple[str, str]
    parts: tuple[Array, Array]
    counts: Any  # an array, which is packed if it is large


class _SavedNetwork(Header):
    private: bool
    privacy: Privacy | None
    prior: Amount | None
    reading: Reading | None
    uncertainty: Literal["none", "posterior", "row counts", "release noise"]
    design_effects: dict[str, Inflation]
    mean_effects: dict[str, Inflation]
    pair_tables: list[_SavedPairTable]
    spec: dict[str, Any]
    order: list[str]
    links: tuple[tuple[str, str], ...]
    columns: list[_SavedColumn]


def dumps(net: Network) -> str:
    """One line for each top-level key, and one for each column."""
    saved = _SavedNetwork(
        format=NETWORK,
        version=VERSION,
        private=net.privacy is not None,
        privacy=net.privacy,
        prior=net.prior,
        reading=net.reading,
        uncertainty=net.uncertainty.tag,  # type: ignore[arg-type]
        design_effects=dict(net.design_effects),
        mean_effects=dict(net.mean_effects),
        pair_tables=[
            _SavedPairTable(x.columns, x.parts, packing.packed(x.counts)) for x in net.pair_tables
        ],
        spec=net.spec.as_dict(),
        order=list(net.columns),
        links=net.links,
        columns=list(_saved_columns(net)),
    )
    _check_packed_size(saved)
    head = msgspec.structs.asdict(saved)
    columns = ",\n".join(f"    {_line(column)}" for column in head.pop("columns"))
    lines = "".join(f'  "{key}": {_line(value)},\n' for key, value in head.items())
    return f'{{\n{lines}  "columns": [\n{columns}\n  ]\n}}\n'


def _saved_columns(net: Network) -> Iterator[_SavedColumn]:
    features: dict[str, Features] = {}
    for name, node in net.nodes.items():
        features |= net.families[name].features(node)
    for name, node in net.nodes.items():
        completions = [families[name] for families in net.completions if name in families]
        yield _SavedColumn(
            name=name,
            kind=node.kind,
            labels=node.column.labels,
            ranges=node.column.ranges,
            blank_state=node.column.has_blank_state,
            features=features[name].saved() if name in features else None,
            parents=net.full_graph.parents(name),
            family=net.families[name].tag,
            parameters=packing.packed(net.families[name].saved()),
            completions=[packing.packed(family.saved()) for family in completions],
        )


def _line(value: object) -> str:
    """By the standard library, since msgspec would write a NaN as null and say nothing."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_as_json)


def _as_json(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.tolist()


def loads(content: bytes) -> Network:
    version = version_of(content, NETWORK, VERSION)
    try:
        document = msgspec.json.decode(content)
        for migrate in MIGRATIONS[version - 1 :]:
            document = migrate(document)
        with np.errstate(over="raise", invalid="raise"):
            return _network(msgspec.convert(document, _SavedNetwork, dec_hook=_array))
    except InputError:
        raise
    except DAMAGE as error:
        raise damaged(error, "fit it again") from None


def _array(_: type, nested_lists: object) -> Array:
    """Arrays are the one declared type that msgspec does not know."""
    array = np.array(nested_lists)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise ValueError("Expected an array of numbers")
    if not (np.abs(array) <= MAX_MAGNITUDE).all():
        raise ValueError("A number is out of range")
    return array


def _network(saved: _SavedNetwork) -> Network:
    _check_packed_size(saved)
    spec = read_spec(saved.spec)
    entries = {entry.name: entry for entry in saved.columns}
    graph = _graph(saved)
    columns = {name: _column(entries[name], spec) for name in saved.order}
    _check_provenance(saved, columns)
    features = {
        name: Features.restored(entry.features) for name, entry in entries.items() if entry.features
    }
    families, completions_of = {}, {}
    for name, entry in entries.items():
        node = Node.of(name, entry.parents, columns)
        parameters = packing.unpacked(entry.parameters)
        families[name] = family_named(entry.family).restored(parameters, node, features)
        if entry.completions:
            completions_of[name] = [
                counted_family(node).restored(packing.unpacked(completion), node, features)
                for completion in entry.completions
            ]
    completions = tuple(
        dict(zip(completions_of, imputation, strict=True))
        for imputation in zip(*completions_of.values(), strict=True)
    )
    uncertainty = _uncertainty(saved, completions)
    return Network(
        graph, columns, families, saved.prior, spec, saved.reading, uncertainty, saved.links
    )


def _graph(saved: _SavedNetwork) -> Graph:
    """A column's saved parents include its links."""
    linked = {child for _, child in saved.links}
    edges = ((x, entry.name) for entry in saved.columns for x in entry.parents)
    if sorted(edge for edge in edges if edge[1] in linked) != sorted(saved.links):
        raise ValueError('"links" and "parents" disagree')
    return Graph({x.name: () if x.name in linked else x.parents for x in saved.columns})


def _uncertainty(saved: _SavedNetwork, completions: Completions) -> Uncertainty:
    if (saved.uncertainty == ReleaseNoise.tag) != saved.private:
        raise ValueError('"private" and "uncertainty" disagree')
    if saved.privacy:
        return ReleaseNoise(saved.privacy)
    if saved.uncertainty == NoUncertainty.tag:
        return NoUncertainty()
    kind = RowCounts if saved.uncertainty == RowCounts.tag else Posterior
    if not {name for x in saved.pair_tables for name in x.columns} <= set(saved.order):
        raise ValueError('"pair_tables" names other columns than the model has')
    tables = tuple(
        PairTable(x.columns, x.parts, np.array(packing.unpacked(x.counts)))
        for x in saved.pair_tables
    )
    return kind(saved.design_effects, completions, saved.mean_effects, tables)


def _column(entry: _SavedColumn, spec: Spec) -> Column:
    if (entry.kind == "number") != (entry.ranges is not None):
        raise ValueError(f"{quoted(entry.name)} must have ranges if it is a number, and only then")
    column = spec.column(entry.name).column(entry.name, entry.kind, entry.labels)
    return dataclasses.replace(column, ranges=entry.ranges, has_blank_state=entry.blank_state)


def _check_packed_size(saved: _SavedNetwork) -> None:
    parameters = (x for entry in saved.columns for x in (entry.parameters, *entry.completions))
    packing.check_size([*parameters, *(table.counts for table in saved.pair_tables)])


def _check_provenance(saved: _SavedNetwork, columns: Mapping[str, Column]) -> None:
    """Raises unless the records of the fit or release agree with the columns."""
    if saved.private != (saved.privacy is not None):
        raise ValueError('"private" and "privacy" disagree')
    if saved.prior is None and (saved.reading or saved.privacy):
        raise ValueError('a fitted model needs a "prior"')
    if saved.privacy:
        for table in saved.privacy.measurements:
            shape = [columns[name].states for name in table.columns]
            check_array("counts", table.counts, shape, signed=True)
            if table.counts.min() < -1_000 * saved.privacy.scale:  # a chance of exp(-1000)
                raise ValueError('a count is further below 0 than noise of this "scale" takes it')
        if saved.privacy.accuracy:
            _check_accuracy(saved.privacy.accuracy, columns)


def _check_accuracy(accuracy: Accuracy, columns: Mapping[str, Column]) -> None:
    measured = accuracy.count_sd.keys()
    named = {*accuracy.coarse, *accuracy.resolved, *itertools.chain(*accuracy.links)}
    if accuracy.visible.keys() != measured or not {*measured, *named} <= columns.keys():
        raise ValueError('"accuracy" names other columns than the model has')
    for name, states in accuracy.resolved.items():
        if not set(states) <= set(range(columns[name].states)):
            raise ValueError(f'"resolved" names a state that {quoted(name)} does not have')
    if accuracy.correlation_sd is not None:
        if list(measured) != list(columns) or list(accuracy.contrasts or columns) != list(columns):
            raise ValueError('"count_sd" and "contrasts" must list every column, in order')
        for name, contrasts in accuracy.contrasts.items():
            shape = columns[name].states, contrasts.size // columns[name].states
            check_array("contrasts", contrasts, shape, signed=True)
        check_array("correlation_sd", accuracy.correlation_sd, accuracy.owners.shape * 2)
