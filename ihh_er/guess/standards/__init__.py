"""The keys and the vocabularies of an export that follows a standard.

Each TOML file here is a spec in which a name is a list of wildcard patterns, in any case. The first
pattern that fits a table or a column has the say. An export follows the standard if one of those
tables has all of its `signs`.
"""

import dataclasses
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from importlib import resources
from typing import Any

import pyarrow as pa

from ihh_er.base.text import matching_names
from ihh_er.export.files.opening import OpenFile
from ihh_er.guess.draft import with_guesses
from ihh_er.schema.spec import ColumnSpec, Spec


def with_standard(files: Iterable[OpenFile], spec: Spec) -> Spec:
    """The spec with what a standard says of these tables, wherever the spec itself says nothing."""
    files = [file for file in files if file.size]
    for path in sorted(resources.files(__name__).iterdir(), key=str):
        standard = tomllib.loads(path.read_text("utf-8")) if path.name.endswith(".toml") else {}
        known = [x for x in files if any(_fitting(standard.get("tables", {}), x.stem, x.stem))]
        if any(all(_named(sign, x.header) for sign in standard["signs"]) for x in known):
            reason = f"{standard['title']} says so"
            tables = dict(spec.tables)
            for file in known:
                name = next(iter(matching_names(file.stem, tables)), file.stem)
                section = tables.get(name, Spec())
                tables[name] = _section(file, section, spec.of_table(name), standard, known, reason)
            unit = next(name for x in known for name in _named(standard["unit"], x.header))
            return with_guesses(dataclasses.replace(spec, tables=tables), reason, unit=unit)
    return spec


def _named(patterns: str, names: Iterable[str]) -> list[str]:
    return [x for x in names if any(fnmatchcase(x.casefold(), y) for y in patterns.split())]


def _fitting(entries: Mapping[str, Any], name: str, table: str) -> Iterator[Any]:
    return (entries[x] for x in entries if _named(x.format(table=table.casefold()), [name]))


def _section(
    file: OpenFile,
    section: Spec,
    stated: Spec,
    standard: Mapping[str, Any],
    files: list[OpenFile],
    reason: str,
) -> Spec:
    """A key that the rows break is passed over, and so is a reference to a table that is absent."""
    entries, columns = (
        list(_fitting(standard["tables"], file.stem, file.stem)),
        dict(section.columns),
    )
    for name in file.header:
        keys = dict(
            next((x for y in entries for x in _fitting(y.get("columns", {}), name, file.stem)), {})
        )
        if (target := keys.get("references", "none")) != "none":
            names = _named(target, (f"{x.stem}.{y}" for x in files for y in x.header))
            absent = "none" if keys["kind"] == "categorical" else None
            keys["references"] = (
                None if names == [f"{file.stem}.{name}"] else next(iter(names), absent)
            )
        name = next(iter(matching_names(name, stated.columns)), name)
        rules = with_guesses(stated.columns.get(name, ColumnSpec()), "", **keys)
        columns[name] = dataclasses.replace(rules, reasons={})  # so that no guess takes their place
    keys = {
        key: x[key] for x in reversed(entries) for key in ("key", "lookup", "public") if key in x
    }
    patterns = [x.format(table=file.stem.casefold()) for x in keys.pop("key", ())]
    names = [name for pattern in patterns for name in _named(pattern, file.header)]
    cells = pa.table([file.columns[file.header.index(name)] for name in names], names)
    if len(names) == len(patterns) > 0 and len(cells.group_by(names).aggregate([])) == file.size:
        keys["key"] = tuple(names) if names[1:] else names[0]
    if stated.parent or stated.lookup:
        keys = {"key": keys.get("key")}
    section = dataclasses.replace(
        section, columns=columns, public=keys.pop("public", section.public)
    )
    return with_guesses(section, reason, **keys)
