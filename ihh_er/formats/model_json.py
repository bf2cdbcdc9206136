"""The JSON model format, which holds all of a network. docs/formats.md describes it."""

import dataclasses
import json
from typing import Any

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.families.categorical import Categorical, Fixed
from ihh_er.families.lognormal import Lognormal
from ihh_er.families.moments import Moments
from ihh_er.families.node import Node
from ihh_er.families.normal import Normal
from ihh_er.families.statistics import Fitted
from ihh_er.graph.graph import Graph
from ihh_er.network.network import Family, Network
from ihh_er.network.provenance import Measurement, Privacy, Reading, source_of
from ihh_er.network.skeleton import Skeleton
from ihh_er.schema import checks
from ihh_er.schema.column import Column
from ihh_er.schema.spec import read_spec

FORMAT, VERSION = "ihh_er", 1


def dumps(net: Network) -> str:
    """One line for each top-level key, and one for each column."""
    head = {
        "format": FORMAT,
        "version": VERSION,
        "private": net.privacy is not None,
        "privacy": net.privacy and dataclasses.asdict(net.privacy),
        "prior": net.prior,
        "reading": net.reading and dataclasses.asdict(net.reading),
        "spec": net.spec.as_dict(),
    }
    columns = [
        {
            "name": name,
            "kind": column.kind,
            "labels": column.labels,
            "parents": net.graph.parents(name),
            **_statistics(net.families[name]),
            "completions": [_statistics(own[name]) for own in net.completions if name in own],
        }
        for name, column in net.columns.items()
    ]
    lines = [f'"{key}": {_line(value)},' for key, value in head.items()]
    body = ",\n".join(f"    {_line(column)}" for column in columns)
    return "{\n  " + "\n  ".join(lines) + f'\n  "columns": [\n{body}\n  ]\n}}\n'


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=lambda a: a.tolist())


def _statistics(family: Family) -> dict[str, Any]:
    match family:
        case Fixed():
            return {"table": family.table}
        case Categorical():
            return {"counts": family.counts, "seen": family.seen}
        case Normal():
            return dataclasses.asdict(family.moments) | {"seen": family.seen}
        case Lognormal():
            return {"zeros": _statistics(family.zeros), "logs": _statistics(family.logs)}


def loads(content: bytes) -> Network:
    try:
        saved = json.loads(content)
        is_ours = saved["format"] == FORMAT
    except (ValueError, KeyError, TypeError, RecursionError):
        is_ours = False
    if not is_ours:
        raise InputError("it is not a whole ihh_er model. `ihh-er fit DATA -o MODEL` makes one.")
    if saved.get("version") != VERSION:
        raise InputError(
            f"its format version is {quoted(saved.get('version'))}, and this release reads version "
            f"{VERSION}. Upgrade ihh_er."
        )
    try:
        return _network(saved)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        detail = detail or "a value is of the wrong kind"
        raise InputError(f"it is damaged ({detail}). Restore it, or fit it again.") from None


def _network(saved: dict[str, Any]) -> Network:
    spec, prior = read_spec(dict(saved["spec"])), saved["prior"]
    entries = {checks.text(entry["name"]): entry for entry in saved["columns"]}
    graph = Graph({name: checks.names(entry["parents"]) for name, entry in entries.items()})
    columns: dict[str, Column] = {}
    for name, entry in entries.items():
        kind = checks.one_of("categorical", "normal", "lognormal")(entry["kind"])
        columns[name] = spec.column(name).column(name, kind, checks.labels(entry["labels"]))
    if prior is not None:
        prior = float(_array(saved, "prior", ()))
    nodes = Skeleton(graph, columns).nodes
    families = {
        name: _fixed(node, entries[name]) if prior is None else _fitted(node, entries[name], prior)
        for name, node in nodes.items()
    }
    reading = saved["reading"] and Reading(**saved["reading"])
    privacy = saved["privacy"] and _privacy(saved["privacy"], columns)
    for node in nodes.values() if privacy else ():
        source_of(node.family, privacy.measurements)
    filled = {
        name: [_fitted(node, part, prior) for part in entries[name]["completions"]]
        for name, node in nodes.items()
        if entries[name]["completions"]
    }
    completions = tuple(
        dict(zip(filled, own, strict=True)) for own in zip(*filled.values(), strict=True)
    )
    return Network(graph, columns, families, prior, spec, reading, privacy, completions)


def _fixed(node: Node, entry: dict[str, Any]) -> Fixed:
    table = _array(entry, "table", (*node.shape, node.size))
    if not np.allclose(table.sum(-1), 1):
        raise ValueError(f"a row of the table of {quoted(node.name)} does not sum to 1")
    return Fixed(table.astype(float))


def _fitted(node: Node, entry: dict[str, Any], prior: float) -> Fitted:
    def categorical(part: dict[str, Any], size: int) -> Categorical:
        counts = _array(part, "counts", (*node.shape, size))
        return Categorical(counts, _array(part, "seen", node.shape), prior)

    def normal(part: dict[str, Any]) -> Normal:
        d = len(node.regressors) + 1
        mean = _array(part, "mean", (*node.shape, d), signed=True)
        scatter = _array(part, "scatter", (*node.shape, d, d), signed=True)
        moments = Moments(_array(part, "n", node.shape), mean, scatter)
        return Normal(moments, _array(part, "seen", node.shape), prior)

    if node.kind == "lognormal":
        return Lognormal(categorical(entry["zeros"], 2), normal(entry["logs"]))
    return normal(entry) if node.kind == "normal" else categorical(entry, node.size)


def _privacy(saved: dict[str, Any], columns: dict[str, Column]) -> Privacy:
    tables = []
    for table in saved["measurements"]:
        shape = tuple(columns[name].size for name in table["columns"])
        tables.append(Measurement(tuple(table["columns"]), _array(table, "counts", shape, True)))
    epsilon, scale = (float(_array(saved, key, ())) for key in ("epsilon", "scale"))
    unit, mechanism = checks.text(saved["unit"]), checks.text(saved["mechanism"])
    max_rows = checks.at_least(1)(saved["max_rows"])
    return Privacy(epsilon, unit, max_rows, mechanism, scale, tuple(tables))


def _array(entry: dict[str, Any], key: str, shape: tuple[int, ...], signed: bool = False) -> Array:
    array = np.array(entry[key])
    if array.shape != shape or array.dtype.kind not in "if":
        raise ValueError(f'"{key}" should hold numbers in the shape {shape}')
    if not np.isfinite(array).all() or (not signed and (array < 0).any()):
        raise ValueError(f'"{key}" holds a number out of range')
    return array
