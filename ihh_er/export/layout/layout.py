"""`Layout`: which plates an export has, and how their rows are written as files."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import Struct

from ihh_er.base.arrays import Array
from ihh_er.base.atomic import replacing_folder
from ihh_er.base.errors import InputError, counted, printable, quoted
from ihh_er.export.contents import Contents, Field, Plate
from ihh_er.export.files import Form, Written, as_frame, write_file
from ihh_er.export.layout.columns import Column, Drawn, Listed, Numbering
from ihh_er.export.layout.diagram import plate_diagram
from ihh_er.export.layout.labels import Change
from ihh_er.export.layout.order import Order, sorted_on_disk, spooled


class KeyColumns(Struct, frozen=True):
    """The columns that share one key, each as its file and position. The home is first."""

    name: str
    places: tuple[tuple[str, int], ...]
    has_home: bool


class Table(Struct, frozen=True, omit_defaults=True):
    """One file. It has a row for each row of its plate or, as a lookup table, those it lists.

    Attributes:
        orphans: How many real rows were left out for having no parent.
    """

    name: str
    form: Form
    plate: str | None
    columns: tuple[Column, ...]
    order: Order = Order()
    orphans: int = 0

    def numbers(self, drawn: Drawn) -> Array:
        """A block of the file as a matrix: what to sort by, the columns, and their blanks."""
        blanks = [column.blank_spellings(drawn) for column in self.columns if column.blank_as]
        columns = [column.values(drawn) for column in self.columns]
        matrix = np.array([self._sort_key(drawn), *columns, *blanks]).T
        if self.order.shuffled_within is None:
            return matrix
        groups = drawn.rows[self.order.shuffled_within]
        shuffled = matrix[np.lexsort([drawn.rng.random(drawn.size), groups])]
        if self.order.sorted_by is None and self.order.together is None:
            shuffled[:, 0] = matrix[:, 0]
        return shuffled

    def _sort_key(self, drawn: Drawn) -> Array:
        if self.order.sorted_by is not None:
            values = drawn.field(self.order.sorted_by) * (-1 if self.order.descends else 1)
            return np.where(np.isnan(values), np.inf, values)
        if self.order.together is not None:
            return drawn.serials(self.order.together)
        places, parents = drawn.rng.random(drawn.size), list(drawn.rows.values())[:2][-1]
        return places[np.lexsort([places, parents])]  # at random, but each parent's in sequence

    def written(
        self, matrix: Array, labels: Mapping[str, pa.Array], numbering: Numbering
    ) -> list[Written]:
        numbers = iter(np.ascontiguousarray(matrix.T[1:]))
        columns = [(column, next(numbers)) for column in self.columns]
        return [
            Written(
                column.cells(values, labels, numbering),
                np.where(np.isnan(values), next(numbers), np.nan) if column.blank_as else None,
            )
            for column, values in columns
        ]

    def listed(self) -> list[Written]:
        """The one block of a lookup table."""
        sources = [column.source for column in self.columns if isinstance(column.source, Listed)]
        rows = max(len(source.texts or source.numbers) for source in sources)
        return [Written(source.cells(rows)) for source in sources]


class Layout(Struct, frozen=True, omit_defaults=True):
    """How an export's files hold its plates.

    Attributes:
        plates: Parents first. Among siblings, those with at most one row for each parent are first.
        people: The top plate that `n` counts.
        counts: How many rows each plate had, in words.
        changes: What was hidden, made up or replaced in each column.
    """

    plates: tuple[Plate, ...]
    people: str
    tables: tuple[Table, ...]
    keys: tuple[KeyColumns, ...] = ()
    counts: dict[str, str] = {}
    changes: tuple[Change, ...] = ()

    def __post_init__(self) -> None:
        visible: dict[str | None, set[str]] = {None: set()}
        for plate in self.plates:
            if plate.parent not in visible or plate.name in visible:
                raise ValueError(f"the plate {quoted(plate.name)} is repeated, or has no parent")
            visible[plate.name] = {*visible[plate.parent], *plate.fields}
        if self.people not in visible or not self.tables:
            raise ValueError("a layout needs a plate of people, and a file")
        for table in self.tables:
            fields, plates = {table.order.sorted_by}, {table.plate, table.order.together}
            for column in table.columns:
                fields |= {column.recorded, column.blank_as, getattr(column.source, "field", None)}
                plates.add(getattr(column.source, "plate", None))
            if not plates <= visible.keys() or not fields <= {None, *visible[table.plate]}:
                raise ValueError(
                    f"the file {quoted(table.name)} needs a plate or field that is absent"
                )

    @property
    def fields(self) -> dict[str, Field]:
        return {name: field for plate in self.plates for name, field in plate.fields.items()}

    def write(
        self,
        out: Path | None,
        blocks: Iterable[Contents],
        sizes: Mapping[str, int],
        rng: np.random.Generator,
    ) -> dict[str, int]:
        """Writes one file to `out`, or several into that folder. Returns the rows of each.

        With no `out`, the one file goes to standard output. `sizes` has about how many rows each
        plate will have in all.
        """
        rows: dict[str, int] = {}

        def write_table(path: Path | None, table: Table, parts: Iterable[list[Written]]) -> None:
            def tallied() -> Iterator[list[Written]]:
                for part in parts:
                    rows[table.name] = rows.get(table.name, 0) + len(part[0].values)
                    yield part

            write_file(path, table.form, [column.spelling for column in table.columns], tallied())

        if len(self.tables) == 1:
            for table, parts in self._files(blocks, sizes, rng):
                write_table(out, table, parts)
            return rows
        if out is None:
            raise InputError(f"The export has {len(self.tables)} files. Name a folder for them.")
        with replacing_folder(out, [table.form.file_name for table in self.tables]) as draft:
            for table, parts in self._files(blocks, sizes, rng):
                write_table(draft / table.form.file_name, table, parts)
        return rows

    def frames(
        self, blocks: Iterable[Contents], sizes: Mapping[str, int], rng: np.random.Generator
    ) -> dict[str, pd.DataFrame]:
        """What `write` would write, as a frame for each file."""
        return {
            table.name: as_frame(table.form, [column.spelling for column in table.columns], parts)
            for table, parts in self._files(blocks, sizes, rng)
        }

    def _files(
        self, blocks: Iterable[Contents], sizes: Mapping[str, int], rng: np.random.Generator
    ) -> Iterator[tuple[Table, Iterable[list[Written]]]]:
        """Each file with its rows in order. One must be used up before the next is taken."""
        tables = [table for table in self.tables if table.plate is not None]
        labels = {n: pa.array(f.labels, pa.string()) for n, f in self.fields.items() if f.labels}
        with tempfile.TemporaryDirectory() as name:
            folder, matrices = Path(name), self._matrices(tables, blocks, rng)
            numbering = Numbering(folder, sizes, rng)
            parts: list[Iterable[Array]] = [(matrix for (matrix,) in matrices)]
            if len(tables) > 1:  # a block has rows for every file, so they wait on disk
                paths = [[spooled(matrix, folder) for matrix in block] for block in matrices]
                parts = [map(np.load, table_paths) for table_paths in zip(*paths, strict=True)]
            for table, unsorted in zip(tables, parts, strict=True):
                ordered = _in_order(table, unsorted, numbering, folder)
                yield table, (table.written(matrix, labels, numbering) for matrix in ordered)
        for table in self.tables:
            if table.plate is None:
                yield table, [table.listed()]

    def _matrices(
        self, tables: Sequence[Table], blocks: Iterable[Contents], rng: np.random.Generator
    ) -> Iterator[list[Array]]:
        plates = {plate.name: plate for plate in self.plates}
        starts = dict.fromkeys(plates, 0)
        for contents in blocks:
            yield [t.numbers(Drawn(plates, contents, str(t.plate), starts, rng)) for t in tables]
            starts = {name: starts[name] + len(contents[name].parent) for name in plates}

    def tree(self) -> str:
        """The plates as a tree, with the files, keys and number of rows of each."""
        depths: dict[str | None, int] = {None: -1}
        lines = []
        for plate in self.plates:
            depths[plate.name] = depth = depths[plate.parent] + 1
            lines.append("   " * (depth - 1) + "└─ " * (depth > 0) + self._line(plate.name))
        lookups = [self._line(table.name) for table in self.tables if table.plate is None]
        return "\n".join(map(printable, lines + lookups))

    def svg(self) -> str:
        """The plates as boxes within boxes, each with its fields, as an `<svg>` element."""
        return plate_diagram(self.plates, self.counts)

    def _line(self, name: str) -> str:
        tables = {table.name: table for table in self.tables}
        is_lookup = name in tables and tables[name].plate is None
        facts = ["lookup table" if is_lookup else self.counts.get(name, "")]
        if name in tables and len(tables) > 1:
            facts.append(f"in {tables[name].form.file_name}")
        for key in self.keys:
            file, column = key.places[0]
            if key.name == name != tables[file].form.header[column]:
                facts.append(f"key {tables[file].form.header[column]}")
        facts += [f"in order of {p.sequence}" for p in self.plates if p.name == name and p.sequence]
        return f"{name}: {'; '.join(filter(None, facts))}".removesuffix(": ")

    def remarks(self) -> list[str]:
        """What was left out, hidden, made up or replaced, in sentences."""
        parents = {plate.name: plate.parent for plate in self.plates}
        orphans = [
            f"Left out {counted(table.orphans, 'row')} of {quoted(table.name)} with no match in "
            f"{quoted(parents[table.name])}."
            for table in self.tables
            if table.orphans
        ]
        several = len(self.tables) > 1
        return orphans + [
            f"In {printable(change.file)}, " * several + change.sentence()
            for change in self.changes
        ]


def _in_order(
    table: Table, matrices: Iterable[Array], numbering: Numbering, folder: Path
) -> Iterable[Array]:
    """Rows that are together under a plate follow that plate's order in the files before."""
    together = table.order.together
    if together is None:
        return sorted_on_disk(matrices, folder)
    if not numbering.has_begun(together):
        return matrices

    def ranked(matrix: Array) -> Array:
        matrix[:, 0] = numbering.ranks(together, matrix[:, 0])
        return matrix

    return sorted_on_disk(map(ranked, matrices), folder)
