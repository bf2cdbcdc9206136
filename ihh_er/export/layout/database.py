"""A stand-in as the tables of a database, with the keys that join them as its constraints."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from pyarrow import parquet

from ihh_er.base.atomic import DRAFT_SUFFIX
from ihh_er.export.contents import Contents
from ihh_er.export.files import write_file
from ihh_er.export.files.opening import distinct_names
from ihh_er.export.layout.layout import Layout
from ihh_er.tables.database.declaration import Declaration, ForeignKey
from ihh_er.tables.database.writing import StagedTable, write_database


def write_tables(
    address: object,
    layout: Layout,
    blocks: Iterable[Contents],
    sizes: Mapping[str, int],
    rng: np.random.Generator,
) -> dict[str, int]:
    """As `Layout.write`, into a database with no tables. The rows wait in temporary files."""
    names = {x.name: distinct_names(list(map(str, x.form.header))) for x in layout.tables}
    staged = dict[str, StagedTable]()
    with tempfile.TemporaryDirectory(suffix=DRAFT_SUFFIX) as folder:
        for table, _, parts in layout.files(blocks, sizes, rng, splits=False):
            path = Path(folder, f"{len(staged)}.parquet")
            form = replace(table.form, header=tuple(names[table.name]), pandas_metadata=None)
            write_file(path, form, table.spellings, parts)
            declaration = form.declared or _keys(layout, table.name, names)
            staged[table.name] = StagedTable(path, declaration)
        write_database(address, staged)
        return {name: parquet.read_metadata(x.path).num_rows for name, x in staged.items()}


def _keys(layout: Layout, table: str, names: Mapping[str, Sequence[str]]) -> Declaration:
    """The constraints of a table that was a file. Its primary key is that which most files use."""
    keys = sorted((key for key in layout.keys if key.has_home), key=lambda key: -len(key.places))
    unique, foreign_keys = list[tuple[str, ...]](), list[ForeignKey]()
    for (home, position), *others in (key.places for key in keys):
        target = (names[home][position],)
        unique += [target] if home == table else []
        foreign_keys += [ForeignKey((names[x][i],), home, target) for x, i in others if x == table]
    for link in layout.links:
        ours = tuple(names[link.child][i] for i, _ in link.columns)
        theirs = tuple(names[link.parent][i] for i in link.parent_key)
        unique += [theirs] if link.parent == table else []
        foreign_keys += [ForeignKey(ours, link.parent, theirs)] if link.child == table else []
    key, *others_unique = dict.fromkeys(unique or [()])
    return Declaration(
        required=key, key=key, unique=tuple(others_unique), foreign_keys=tuple(foreign_keys)
    )
