"""`Layout`: which plates an export has, and how their rows are written as files."""

import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.base.atomic import check_output, is_stream, replacing_folder, writing_to
from ihh_er.base.errors import InputError, counted, printable, quoted
from ihh_er.export.contents import Contents, Field, Plate
from ihh_er.export.files import Block, Form, Spelling, Written, as_frame, write_file, write_sheets
from ihh_er.export.layout.columns import Drawn, Identifier, Listed, Numbering, OutputColumn
from ihh_er.export.layout.compound import CompoundLink
from ihh_er.export.layout.diagram import plate_diagram
from ihh_er.export.layout.keys import Key
from ihh_er.export.layout.labels import Change, remarks_on
from ihh_er.export.layout.order import Order, sorted_on_disk, spooled
from ihh_er.export.layout.tree import lineage
from ihh_er.export.plates.rows import only

FEW_ORPHANS = -1  # in place of a count of the rows of too few people


class KeyColumns(Struct, frozen=True):
    """The columns that share one key, each as its file and position. The home is first.

    A key of one column may be numbered anew for each value of the column at the position `site`.
    """

    name: str
    places: tuple[tuple[str, int], ...]
    has_home: bool
    site: int | None = None

    def __post_init__(self) -> None:
        if not self.places:
            raise ValueError("a key needs a column")

    @classmethod
    def of(cls, key: Key) -> Self:
        places = tuple(column.place for column in key.columns)
        return cls(key.name, places, key.home is not None, key.columns[0].site)


class OutputTable(Struct, frozen=True, omit_defaults=True):
    """One file. It has a row for each row of its plate or, as a lookup table, those it lists.

    Attributes:
        orphans: How many real rows were left out for having no parent, or FEW_ORPHANS.
        part: If it was joined from several files, the field whose labels are their names.
        unique: The positions of each list of columns that never repeat together, unless one of
            them is the rows' own identifier.
        share: Of its people, those who were read.
        where: The spec's condition on its rows, which picked the people.
    """

    name: str
    form: Form
    plate: str | None
    columns: tuple[OutputColumn, ...]
    order: Order = Order()
    orphans: int = 0
    part: str | None = None
    unique: tuple[tuple[int, ...], ...] = ()
    share: float = 1.0
    where: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise ValueError("the share of a table's people that was read is from 0 to 1")
        is_listed = all(isinstance(column.source, Listed) for column in self.columns)
        if not 0 < len(self.columns) <= len(self.form.header) or not (self.plate or is_listed):
            raise ValueError(f"the columns of the file {quoted(self.name)} do not fit it")

    @property
    def spellings(self) -> list[Spelling]:
        return [column.spelling for column in self.columns]

    def numbers(self, drawn: Drawn) -> Array:
        """A block of the file as a matrix: what to sort by, the columns, their blanks, the part."""
        blanks = [column.blank_spellings(drawn) for column in self.columns if column.blank_as]
        columns = [column.values(drawn) for column in self.columns]
        parts = [np.nan_to_num(drawn.field(self.part))] if self.part else []
        matrix = np.array([self._sort_key(drawn), *columns, *blanks, *parts]).T
        if self.order.shuffled_within is None:
            return matrix
        groups = drawn.rows[self.order.shuffled_within]
        runs = drawn.runs(self.order.ties) if self.order.ties else np.arange(drawn.size)
        places = drawn.rng.random(drawn.size)
        places = places[runs if self.order.ties_adjoin else np.lexsort([places, runs])]
        shuffled = matrix[np.lexsort([places, groups])]
        if self.order.sorted_by is None and self.order.together is None:
            shuffled[:, 0] = matrix[:, 0]
        return shuffled

    def _sort_key(self, drawn: Drawn) -> Array:
        if self.order.sorted_by is not None:
            values = drawn.field(self.order.sorted_by) * (-1 if self.order.descends else 1)
            return np.where(np.isnan(values), np.inf, values)
        if self.order.together is not None:
            return drawn.serials(self.order.together)
        places = drawn.rng.random(drawn.size)  # at random, but each parent's in sequence
        return places[np.lexsort([places, drawn.parents])]

    def written(self, matrix: Array, labels: Mapping[str, pa.Array], numbering: Numbering) -> Block:
        """A matrix from `numbers`, as the cells that are written."""
        numbers = np.ascontiguousarray(matrix.T[1:])
        blanks = iter(numbers[len(self.columns) :])
        return [
            Written(x.cells(values, labels, numbering), next(blanks) if x.blank_as else None)
            for x, values in zip(self.columns, numbers, strict=False)
        ]

    def listed(self) -> Block:
        """The one block of a lookup table."""
        sources = [column.source for column in self.columns if isinstance(column.source, Listed)]
        rows = max(len(source.texts or source.numbers) for source in sources)
        return [Written(source.cells(rows)) for source in sources]


class Layout(Struct, frozen=True, omit_defaults=True):
    """How an export's files hold its plates.

    Attributes:
        plates: Parents first. Among siblings, those with at most one row for each parent are first.
        people: The top plate.
        alike: If no key tells the people apart, the positions of the columns that do, such as a
            birth date and a postcode. They are in the file of the one plate under the people.
        keys, links: The columns that join the files, by which they can be read again.
        counts: How many rows each plate had, in words.
        changes: What was hidden, made up or replaced in each column.
        is_one_file: Whether the real export was a file, and not a folder that may hold one.
        sheets: If it was a workbook of several tables, their files' names in the sheets' order.
        min_people: The fewest people that a label needed.
    """

    plates: tuple[Plate, ...]
    people: str
    tables: tuple[OutputTable, ...]
    keys: tuple[KeyColumns, ...] = ()
    links: tuple[CompoundLink, ...] = ()
    counts: dict[str, str] = {}
    changes: tuple[Change, ...] = ()
    is_one_file: bool = False
    sheets: tuple[str, ...] = ()
    alike: tuple[int, ...] = ()
    min_people: int = 1

    def __post_init__(self) -> None:
        visible: dict[str | None, set[str]] = {None: set()}
        for plate in self.plates:
            if plate.parent not in visible or plate.name in visible:
                raise ValueError(f"the plate {quoted(plate.name)} is repeated, or has no parent")
            visible[plate.name] = {*visible[plate.parent], *plate.fields}
        if self.people not in visible or not self.tables:
            raise ValueError("a layout needs a plate of people, and a file")
        for table in self.tables:
            fields = {table.order.sorted_by, table.order.ties, table.part}
            plates = {table.plate, table.order.together}
            for column in table.columns:
                fields |= {column.recorded, column.blank_as, *getattr(column.source, "fields", ())}
                plates.add(getattr(column.source, "plate", None))
            if not plates <= visible.keys() or not fields <= {None, *visible[table.plate]}:
                raise ValueError(
                    f"the file {quoted(table.name)} needs a plate or field that is absent"
                )
            for name in self.file_names(table):
                replace(table.form, file_name=name)  # which checks it
        names = [name for table in self.tables for name in self.file_names(table)]
        _check_distinct(names)
        if len({table.name for table in self.tables}) < len(self.tables):
            raise ValueError("two tables have one name")
        if self.sheets and sorted(self.sheets) != sorted(names):
            raise ValueError("a workbook's sheets are not its tables")
        widths = {table.name: len(table.columns) for table in self.tables}
        places = [place for key in self.keys for place in key.places]
        sources = [(x.name, column.source) for x in self.tables for column in x.columns]
        days = ((name, getattr(x, key, None)) for name, x in sources for key in ("day", "within"))
        places += [(key.places[0][0], key.site) for key in self.keys if key.site is not None]
        places += [(name, day) for name, day in days if day is not None]
        places += [(self.counted, position) for position in self.alike]
        places += [(x.name, i) for x in self.tables for columns in x.unique for i in columns]
        places += [place for link in self.links for place in link.places]
        if not all(0 <= column < widths.get(name, 0) for name, column in places):
            raise ValueError("a key or a day is in a column that is absent")

    @property
    def fields(self) -> dict[str, Field]:
        return {name: field for plate in self.plates for name, field in plate.fields.items()}

    @property
    def parents(self) -> dict[str, str | None]:
        return {plate.name: plate.parent for plate in self.plates}

    @property
    def counted(self) -> str:
        """The plate that `n` counts: the people or, if they have no key, their file's rows."""
        below = (plate.name for plate in self.plates if plate.parent == self.people)
        return next(below, self.people) if self.alike else self.people

    def share(self, plate: str) -> float:
        """The share that was read of the people whose rows the plate has."""
        tops = {name: lineage(name, self.parents)[-1] for name in self.parents}
        return next(x.share for x in self.tables if x.plate and tops[x.plate] == tops[plate])

    def write(
        self,
        out: Path | None,
        blocks: Iterable[Contents],
        sizes: Mapping[str, int],
        rng: np.random.Generator,
    ) -> dict[str, int]:
        """Writes the files into the folder `out`, and returns the rows of each table.

        One table goes to the file `out` instead, if the export was a file or `out` has a suffix,
        and with no `out` to standard output. `sizes` has about how many rows each plate will
        have in all. The sheets of one workbook go to `out` if that is a workbook too. Nothing is
        replaced but an earlier output.
        """
        if out is not None:
            check_output(out, may_be_folder=True)
        rows = {table.name: 0 for table in self.tables}

        def tallied(table: OutputTable, parts: Iterable[Block]) -> Iterator[Block]:
            for part in parts:
                rows[table.name] += len(part[0].values)
                yield part

        def files(*, splits: bool) -> Iterator[tuple[str, Form, list[Spelling], Iterator[Block]]]:
            for table, name, parts in self.files(blocks, sizes, rng, splits=splits):
                yield name, table.form, table.spellings, tallied(table, parts)

        if self.sheets and out is not None and out.suffix.lower() == ".xlsx":
            write_sheets(out, self.sheets, files(splits=True))
        elif len(self.tables) == 1 and (out is None or self._takes_as_a_file(out)):
            for _, form, spellings, parts in files(splits=False):
                write_file(out, form, spellings, parts)
        elif out is None:
            raise InputError(f"The export has {len(self.tables)} files. Name a folder for them.")
        else:
            with replacing_folder(out) as draft:
                for name, form, spellings, parts in files(splits=True):
                    write_file(draft / name, form, spellings, parts)
        return rows

    def _takes_as_a_file(self, out: Path) -> bool:
        may_be_one = bool(out.suffix) or out.exists() or self.is_one_file
        return is_stream(out) or (may_be_one and not out.is_dir())

    def frames(
        self, blocks: Iterable[Contents], sizes: Mapping[str, int], rng: np.random.Generator
    ) -> dict[str, pd.DataFrame]:
        """What `write` would write, as a frame for each table."""
        return {
            table.name: as_frame(table.form, table.spellings, parts)
            for table, _, parts in self.files(blocks, sizes, rng, splits=False)
        }

    def file_names(self, table: OutputTable) -> tuple[str, ...]:
        return self.fields[table.part].labels if table.part else (table.form.file_name,)

    def files(
        self,
        blocks: Iterable[Contents],
        sizes: Mapping[str, int],
        rng: np.random.Generator,
        *,
        splits: bool,
    ) -> Iterator[tuple[OutputTable, str, Iterable[Block]]]:
        """Each file's name and its rows in order. One must be used up before the next is taken."""
        tables = [table for table in self.tables if table.plate is not None]
        labels = {n: pa.array(f.labels, pa.string()) for n, f in self.fields.items() if f.labels}
        scratch_name = f"The temporary folder {tempfile.gettempdir()} (set TMPDIR for another)"

        def written(table: OutputTable, part: Iterable[Array]) -> Iterator[Block]:
            with writing_to(scratch_name):  # or the output's disk would be blamed
                yield from (table.written(matrix, labels, numbering) for matrix in part)

        with writing_to(scratch_name), tempfile.TemporaryDirectory() as scratch:
            folder, matrices = Path(scratch), self._matrices(tables, blocks, rng)
            numbering = Numbering(folder, sizes, rng)
            by_table: list[Iterable[Array]] = [(matrix for (matrix,) in matrices)]
            if len(tables) > 1:  # a block has rows for every file, so they wait on disk
                paths = [[spooled(matrix, folder) for matrix in block] for block in matrices]
                by_table = [map(np.load, table_paths) for table_paths in zip(*paths, strict=True)]
            for table, unsorted in zip(tables, by_table, strict=True):
                ordered = _in_order(table, unsorted, numbering, folder)
                names = self.file_names(table) if splits else (table.form.file_name,)
                for name, part in zip(names, _split(ordered, len(names), folder), strict=True):
                    yield table, name, written(table, part)
        for table in self.tables:
            if table.plate is None:
                yield table, table.form.file_name, [table.listed()]

    def _matrices(
        self, tables: Sequence[OutputTable], blocks: Iterable[Contents], rng: np.random.Generator
    ) -> Iterator[list[Array]]:
        plates, starts = self.plates, dict.fromkeys(self.parents, 0)
        for contents in self._without_repeats(blocks):
            yield [t.numbers(Drawn(plates, contents, str(t.plate), starts, rng)) for t in tables]
            starts = {name: start + len(contents[name].parent) for name, start in starts.items()}

    def _without_repeats(self, blocks: Iterable[Contents]) -> Iterator[Contents]:
        """Drops each row that has the compound key of one before it, with its children.

        The model avoids such rows under one parent. It does not compare those of different ones.
        """
        plates, tables = self.plates, {x.name: x for x in self.tables}
        keys = [(link.parent, link.parent_key) for link in self.links]
        keys += [(x.name, columns) for x in self.tables for columns in x.unique]
        earlier = dict[tuple[str, tuple[int, ...]], pd.DataFrame]()
        for contents in blocks:
            for name, key in dict.fromkeys(keys):
                starts, rng = dict.fromkeys(self.parents, 0), np.random.default_rng(0)
                drawn, columns = Drawn(plates, contents, name, starts, rng), tables[name].columns
                rows = pd.DataFrame({i: columns[i].values(drawn) for i in key})
                rows = pd.concat([earlier.get((name, key)), rows])
                is_kept = ~(rows.duplicated() & rows.notna().all(axis=1)).to_numpy()
                contents = only(plates, contents, {name: is_kept[len(rows) - drawn.size :]})
                if not any(isinstance(columns[i].source, Identifier) for i in key):
                    earlier[name, key] = rows[is_kept]  # or else no later block has these people
            yield contents

    def person(self) -> str:
        """Who counts as a person, in a sentence."""
        tables = {table.name: table for table in self.tables}
        keys = [key for key in self.keys if key.name == self.people]
        if self.alike:
            name, positions = self.counted, self.alike
        elif link := next((x for x in self.links if x.parent == self.people), None):
            name, positions = link.parent, link.parent_key
        elif keys and self.people in self.parents.values():
            key = max(keys, key=lambda key: len(key.places))
            name, position = key.places[0]
            positions = (position,) if key.site is None else (key.site, position)
        else:
            where = f" of {quoted(self.people)}" if len(tables) > 1 else ""
            return f"Each row{where} counts as one person."
        *others, last = (quoted(tables[name].form.header[i]) for i in positions)
        columns = f"{', '.join(others)} and {last}" if others else last
        return f"Rows with the same {columns} count as one person."

    def tree(self) -> str:
        """The plates as a tree, with the files, keys and number of rows of each."""
        lines = []
        for name in self.parents:
            depth = len(lineage(name, self.parents)) - 1
            lines.append(("   " * (depth - 1) + "└─ " if depth else "") + self._line(name))
        lookups = [self._line(table.name) for table in self.tables if table.plate is None]
        return "\n".join(map(printable, lines + lookups))

    def svg(self) -> str:
        """The plates as boxes within boxes, each with its fields, as an `<svg>` element."""
        return plate_diagram(self.plates, self.counts)

    def _line(self, name: str) -> str:
        table = next((table for table in self.tables if table.name == name), None)
        facts = [self.counts.get(name, "")]
        if table is not None:
            names = self.file_names(table)
            if table.plate is None:
                facts = ["lookup table" if len(table.listed()[0].values) else "no rows"]
            has_a_file = not (self.sheets or table.form.declared)
            if (len(self.tables) > 1 and has_a_file) or len(names) > 1:
                first = names[0].removesuffix(".xlsx") if self.sheets else names[0]
                more = f" and {len(names) - 1} more" if names[1:] else ""
                facts.append(f"in {first}{more}")
            facts += self._key_of(table)
        sequences = (p.fields[p.sequence] for p in self.plates if p.name == name and p.sequence)
        facts += [f"in order of {field.heading}" for field in sequences]
        return f"{name}: {'; '.join(filter(None, facts))}".removesuffix(": ")

    def _key_of(self, table: OutputTable) -> list[str]:
        """The key that most files use, in words, if the table has one."""
        keys = sorted((k for k in self.keys if k.name == table.name), key=lambda k: -len(k.places))
        options = [link.parent_key for link in self.links if link.parent == table.name]
        options += [(key.places[0][1],) for key in keys]
        headings = [str(table.form.header[i]) for columns in options[:1] for i in columns]
        return [f"key {' and '.join(headings)}"] if any(headings) else []

    def remarks(self) -> list[str]:
        """What was left out, hidden, made up or replaced, in sentences."""
        orphans = [
            f"Left out {counted(table.orphans, 'row') if table.orphans > 0 else 'a few rows'} of "
            f"{quoted(table.name)} with no match in {quoted(self.parents[table.name])}."
            for table in self.tables
            if table.orphans
        ]
        picked = [
            f"Only those with {quoted(x.where)} in {quoted(x.name)} count."
            for x in self.tables
            if x.where
        ]
        if (share := self.share(self.people)) < 1:
            picked.append(
                f"A random {share:.2%} of the people were read in full, so some counts are rough."
            )
        return picked + orphans + remarks_on(self.changes, names_files=len(self.tables) > 1)


def _check_distinct(file_names: Iterable[str]) -> None:
    """Raises if two names are one file on Windows or macOS, which ignore case and Unicode form."""
    seen: dict[str, str] = {}
    for name in file_names:
        if (key := unicodedata.normalize("NFC", name).casefold()) in seen:
            raise InputError(
                f"Two files are named {quoted(seen[key])} and {quoted(name)}, so one would "
                "replace the other. Rename one."
            )
        seen[key] = name


def _split(matrices: Iterable[Array], count: int, folder: Path) -> list[Iterable[Array]]:
    """The rows of each of a table's files, which their last column numbers."""
    if count == 1:
        return [matrices]
    paths: list[list[Path]] = [[] for _ in range(count)]
    for matrix in matrices:
        for part in np.unique(matrix[:, -1]):
            paths[int(part)].append(spooled(matrix[matrix[:, -1] == part], folder))
    return [map(np.load, part) for part in paths]


def _in_order(
    table: OutputTable, matrices: Iterable[Array], numbering: Numbering, folder: Path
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
