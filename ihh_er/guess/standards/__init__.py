"""The keys and the vocabularies of an export that follows a standard.

Each TOML file here is a spec in which a name is a list of wildcard patterns, in any case. The first
pattern that fits a table or a column has the say. An export follows the standard if one of those
tables has all of its `signs`.
"""

import tomllib
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from importlib import resources
from typing import Any

import pyarrow as pa

from ihh_er.export.files.opening import OpenFile
from ihh_er.guess.draft import Draft


def apply_any(draft: Draft) -> None:
    """States what a standard says of the tables, wherever the spec itself says nothing."""
    files = [reader.files[0] for reader in draft.readers.values() if reader.files[0].size]
    every_column = [f"{file.stem}.{name}" for file in files for name in file.header]
    for path in ("omop.toml", "sdtm.toml"):
        standard = tomllib.loads(resources.files(__name__).joinpath(path).read_text("utf-8"))
        known = {x: _fitting(standard["tables"], x.stem, x) for x in files}
        signed = [
            x for x in files if known[x] and all(_named(y, x.header) for y in standard["signs"])
        ]
        for file in files if signed else ():
            draft.set_unit(standard["reason"], _named(standard["unit"], signed[0].header))
            _state_table(draft, file, known[file])
            for name in file.header:
                entries = (
                    x for y in known[file] for x in _fitting(y.get("columns", {}), name, file)
                )
                keys = dict(next(entries, {}))
                if (target := keys.get("references", "none")) != "none":
                    # If that table is absent, a key may still link the others, but a code may not.
                    absent = None if keys["kind"] == "identifier" else "none"
                    found = next(iter(_named(target, every_column)), absent)
                    keys["references"] = found != f"{file.stem}.{name}" and found
                draft.set_column(file.stem, name, None, **keys)


def _named(patterns: str, names: Iterable[str]) -> list[str]:
    return [x for x in names if any(fnmatchcase(x.casefold(), y) for y in patterns.split())]


def _fitting(entries: Mapping[str, Any], name: str, file: OpenFile) -> list[Any]:
    return [entries[x] for x in entries if _named(x.format(table=file.stem.casefold()), [name])]


def _state_table(draft: Draft, file: OpenFile, entries: list[Mapping[str, Any]]) -> None:
    """A key that the file lacks, or that its rows break, is passed over."""
    for entry in entries:
        if not draft.spec.of_table(file.stem).parent:
            draft.set_table(file.stem, None, lookup=entry.get("lookup"), public=entry.get("public"))
        patterns = [x.format(table=file.stem.casefold()) for x in entry.get("key", ())]
        key = {
            x: file.columns[file.header.index(x)] for y in patterns for x in _named(y, file.header)
        }
        is_whole = len(key) == len(patterns) > 0 and len(draft.readers[file.stem].files) == 1
        if is_whole and len(pa.table(key).group_by(list(key)).aggregate([])) == file.size:
            draft.set_table(file.stem, None, key=list(key))
