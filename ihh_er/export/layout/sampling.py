"""Picking people while reading: a random sample of a large export, or the cohort of a `where`.

Each person has a *rank* from 0 to 1, which is a hash of their key. A row has the rank of the row
that it belongs to. The sample is all the rows below one rank, so its histories are whole.
A table with far fewer rows for each person is kept up to a higher rank, which nests the samples.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, quoted
from ihh_er.base.progress import progress
from ihh_er.base.text import name_key
from ihh_er.export.files.columns import READ_AS_BLANK
from ihh_er.export.files.opening import OpenFile
from ihh_er.export.files.reading import TableReader
from ihh_er.export.layout.compound import CompoundLink
from ihh_er.export.layout.layout import KeyColumns
from ihh_er.export.layout.tree import lineage
from ihh_er.export.plates.rows import FEWEST_PEOPLE
from ihh_er.export.rules.never import parse_never
from ihh_er.export.rules.terms import evaluate
from ihh_er.schema.spec import Spec
from ihh_er.tables.cells.identifiers import folded_keys
from ihh_er.tables.readers.table import Batch

# Of one table. It is twice what a fit takes, so that labels are counted over more people than that.
MOST_READ = 250_000
_WIDER = 2  # times the people of a sample, that make it worth learning some tables from another
_ENOUGH_PEOPLE = 10_000  # to show a link between two things that one in twenty has, in 25 of them
_LOST = 0.1  # of a table's rows. A sample of whole people is seldom that far from its share
_BLANKS = ["", *(word.casefold() for word in READ_AS_BLANK)]

Tables = Mapping[str, Sequence[OpenFile]]  # the files of each


class Route(NamedTuple):
    """How the rows of one table get their ranks. Columns go by their names.

    Attributes:
        top: The plate of its people.
        column: The one that says whose a row is. With none, each row is a person.
        source: The table and the column in which its values are looked up. With none, they are the
            person's key.
        needs: The tables without whose rows its own would not join.
    """

    table: str
    top: str
    column: str | None = None
    source: tuple[str, str] | None = None
    needs: frozenset[str] = frozenset()


def routes_of(
    parents: Mapping[str, str | None],
    keys: Sequence[KeyColumns],
    links: Sequence[CompoundLink],
    alike: Sequence[int],
    names: Mapping[str, Sequence[str]],
) -> list[Route]:
    """A route for each plate that has a file, after that of its source.

    Args:
        parents, keys, links, alike: As a `Layout` has them.
        names: The columns of each file.
    """
    keys, routes = sorted(keys, key=lambda key: -len(key.places)), dict[str, Route]()

    def options(table: str) -> Iterator[Route]:
        line = lineage(table, parents)[::-1]
        if alike and line[0] == next(iter(parents)):
            above = line[1]
            yield from [Route(table, line[0], names[table][alike[0]])] if table == above else []
        for key in (key for level in line for key in keys if key.name == level):
            columns = {x: names[x][i] for x, i in reversed(key.places) if x in names}
            source = next(((x, columns[x]) for x, _ in key.places if x in routes), None)
            if table in columns and source:
                yield Route(table, line[0], columns[table], source)
            elif table in columns and key.name == line[0]:
                yield Route(table, line[0], columns[table])
        for link in links:  # whose first column is the person's number, at whichever site
            for name, position in zip((link.child, link.parent), link.keys, strict=True):
                yield from [Route(table, line[0], names[table][position])] if name == table else []
        yield from [Route(table, table)] if len(line) == 1 else []

    def files_of(plate: str) -> set[str]:
        """A plate with no file of its own is made of its children's rows."""
        children = (child for child, parent in parents.items() if parent == plate)
        return {plate} if plate in names else set().union(*map(files_of, children))

    def needs(table: str) -> frozenset[str]:
        linked = (key.name for key in keys if key.name in parents and table in dict(key.places))
        plates = [*lineage(table, parents), *linked] if parents[table] else [table]
        return frozenset().union(*map(files_of, plates))

    waiting = [table for table in parents if table in names]
    while ready := next((route for table in waiting for route in options(table)), None):
        if ready.source and routes[ready.source[0]][2:4] == (ready.source[1], None):
            ready = ready._replace(source=None)  # that column is the person's key itself
        routes[ready.table] = ready._replace(needs=needs(ready.table))
        waiting.remove(ready.table)
    return list(routes.values())


def sample_of_people(
    tables: Tables, routes: Sequence[Route], cohorts: Mapping[str, Spec]
) -> dict[str, list[OpenFile]]:
    """The tables with the rows of as many people as fit in `MOST_READ` rows of each.

    A table with no route, such as a lookup table, has all of its rows.

    Args:
        cohorts: The spec of each table that has a `where`.
    """
    routed = {route.table for route in routes}
    result = {x: [file.whole() for file in tables[x]] for x in tables if x not in routed}
    for top in dict.fromkeys(route.top for route in routes):
        family = {route.table: route for route in routes if route.top == top}
        result |= _Sample(tables, family, cohorts).files()
    return {name: result[name] for name in tables}


class _Kept(NamedTuple):
    """Some rows of a file, with their positions in it and their ranks."""

    file: OpenFile
    cells: Batch
    rows: Array
    ranks: Array

    def below(self, bound: float) -> "_Kept":
        chosen = np.flatnonzero(self.ranks <= bound)
        cells = [column.take(chosen) for column in self.cells]
        return _Kept(self.file, cells, self.rows[chosen], self.ranks[chosen])


class _Sample:
    """The rows of one top plate's people, in one pass over each table."""

    def __init__(
        self, tables: Tables, routes: Mapping[str, Route], cohorts: Mapping[str, Spec]
    ) -> None:
        self._tables, self._routes = tables, routes
        self._bounds, self._enough = dict[str, float](), 0.0  # the ranks up to which rows are kept
        self._kept, self._totals = dict[str, list[_Kept]](), dict[str, int]()
        self._cohort = [self._people_with(x, cohorts[x]) for x in routes if x in cohorts]
        for route in routes.values():
            self._read(route)

    def files(self) -> dict[str, list[OpenFile]]:
        ends, bounds = self._nested()
        kept = {name: [x.below(bounds[name]) for x in self._kept[name]] for name in bounds}
        first = next(iter(kept))
        if not len(ranks := _ranks(kept[first])):
            raise InputError("No one has a row that each `where` of the spec asks for. Widen one.")
        people, read = np.unique(ranks), len(ranks) / self._totals[first]
        shares = {end: read * np.mean(people <= end) for end in ends}
        files = {name: list[OpenFile]() for name in kept}
        for name, route in self._routes.items():
            if not self._cohort:
                _warn_if_lost(route, _ranks(kept[name]), shares[bounds[name]] * self._totals[name])
            for file in self._tables[name]:
                own = [x for x in kept[name] if x.file is file]
                part = file.with_rows(
                    [x.cells for x in own], [x.rows for x in own], shares[ends[0]]
                )
                part.samples = np.searchsorted(ends, _ranks(own)) if ends[1:] else None
                files[name].append(part)
        return files

    def _nested(self) -> tuple[list[float], dict[str, float]]:
        """Returns the rank at which each sample ends, and that of each table's widest."""
        bounds = {name: min(self._bounds[name], self._limit(x)) for name, x in self._routes.items()}
        for _ in self._routes:  # a low bound passes along a chain of needs, one table in each round
            for name, route in self._routes.items():
                bounds[name] = min(bounds.get(x, 1) for x in route.needs)
        ends = [min(bounds.values())]
        for bound in sorted({*bounds.values()}):
            is_widest = bound == max(bounds.values())
            ends += [bound] if bound > _WIDER * ends[0 if is_widest else -1] else []
        return ends, {name: max(x for x in ends if x <= bounds[name]) for name in bounds}

    def _limit(self, route: Route) -> float:
        """Returns the rank past which more of a table's people are not worth their time."""
        if route.table == route.top:
            return 1
        return max(min(self._bounds.values(), default=1), self._enough)

    def _read(self, route: Route) -> None:
        """Keeps the rows up to the table's bound, and lowers that whenever they are too many."""
        kept, self._totals[route.table] = self._kept.setdefault(route.table, []), 0
        known = self._ranks_of(*route.source) if route.source else None
        above = self._bounds[route.source[0]] if route.source else 1
        self._bounds[route.table] = min(self._limit(route), above)
        for file, cells, rows, ranks in self._batches(route, []):
            if known is not None:
                ranks = np.append(known.to_numpy(), np.inf)[known.index.get_indexer(ranks)]
            for people in self._cohort if known is None else ():
                ranks = np.where(people.get_indexer(ranks) >= 0, ranks, np.inf)
            self._totals[route.table] += (
                len(rows) if known is not None else int(np.isfinite(ranks).sum())
            )
            kept.append(_Kept(file, cells, rows, ranks).below(self._bounds[route.table]))
            if sum(len(x.rows) for x in kept) > 2 * MOST_READ:
                self._lower_bound(route.table)
        self._lower_bound(route.table)
        self._enough = self._enough or np.append(np.unique(_ranks(kept)), 1)[:_ENOUGH_PEOPLE][-1]

    def _lower_bound(self, table: str) -> None:
        ranks = np.sort(_ranks(kept := self._kept[table]))
        if len(ranks) > MOST_READ:
            self._bounds[table] = max(ranks[MOST_READ - 1], np.unique(ranks)[:FEWEST_PEOPLE][-1])
            kept[:] = [x.below(self._bounds[table]) for x in kept]

    def _ranks_of(self, table: str, column: str) -> pd.Series:
        """The rank of each of a column's kept keys, by its hash."""
        parts = [
            pd.Series(x.ranks, _hashes(x.cells[x.file.position(column) or 0], x.file))
            for x in self._kept[table]
        ]
        ranks = pd.concat([pd.Series([], pd.Index([], float), float), *parts])
        return ranks[~ranks.index.duplicated() & ranks.index.notna()]

    def _batches(self, route: Route, columns: Sequence[str]) -> Iterator[_Kept]:
        """Each batch of a table, with a hash of each row's route. No `columns` means all."""
        start = 0
        with progress(f"Reading {quoted(route.table)}") as bar:
            for file in self._tables[route.table]:
                names = [*(columns or file.header), *filter(None, [route.column])]
                positions, first = [file.position(name) or 0 for name in names], start
                for cells in file.streamed(positions):
                    rows = start + np.arange(len(cells[0]))
                    own = _unit_interval(pd.util.hash_array(rows))
                    hashes = _hashes(cells.pop(), file) if route.column else own
                    hashes = hashes if route.source else np.where(np.isnan(hashes), own, hashes)
                    yield _Kept(file, cells, rows - first, hashes)
                    start += len(rows)
                    bar.update(len(rows))

    def _people_with(self, table: str, spec: Spec) -> pd.Index:
        """The ranks of the people who have a row of the table that its `where` holds for."""
        route, holds = self._routes[table], _holds(self._tables[table], spec)
        anything = self._tables[table][0].header[:1]
        wanted = np.concatenate([x.ranks for x in self._batches(route, anything)])[holds]
        while route.source:
            (table, column), keys = route.source, pd.Index(wanted).dropna().unique()
            route, parts = self._routes[table], []
            for file, (cells,), _, hashes in self._batches(route, [column]):
                parts.append(hashes[keys.get_indexer(_hashes(cells, file)) >= 0])
            wanted = np.concatenate(parts)
        return pd.Index(wanted).unique()


def _ranks(kept: Sequence[_Kept]) -> Array:
    return np.concatenate([np.empty(0), *(x.ranks for x in kept)])


def _warn_if_lost(route: Route, ranks: Array, expected: float) -> None:
    """Warns if a sample has fewer of a table's rows than the choice of its people explains."""
    by_chance = 3 * np.linalg.norm(np.unique(ranks, return_counts=True)[1])
    if route.source and len(ranks) + by_chance < (1 - _LOST) * expected:
        logging.getLogger("ihh_er").warning(
            "About %s of the rows of %s have no match in %s, and are left out.",
            f"{1 - len(ranks) / expected:.0%}",
            *map(quoted, (route.table, route.source[0])),
        )


def _holds(files: Sequence[OpenFile], spec: Spec) -> Array:
    """Marks the rows of a table that its `where` is true of. Only the columns in that are read."""
    names = [x for x in files[0].header if name_key(x) in name_key(str(spec.where))]
    reader = TableReader([file.whole(names) for file in files])
    columns = {x: reader.column(reader.names.index(x), spec.column(x)) for x in names}
    fields = {name: cells.field for name, cells in columns.items() if cells.field}
    rule = parse_never(str(spec.where), fields, key="where")
    return evaluate(rule, {name: columns[name].values for name in fields})


def _hashes(cells: pa.Array, file: OpenFile) -> Array:
    """A number from 0 to 1 for each key, whatever its spelling, and NaN for a blank."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    encoded = cells.dictionary_encode("encode")
    texts = folded_keys(file.as_typed(encoded.dictionary)).to_numpy(zero_copy_only=False)
    hashes = _unit_interval(pd.util.hash_array(texts, categorize=False))
    hashes[pd.Index(texts, object).isin(_BLANKS)] = np.nan
    return hashes[encoded.indices.to_numpy()]


def _unit_interval(hashes: Array) -> Array:
    return (hashes >> np.uint64(11)) / 2.0**53
