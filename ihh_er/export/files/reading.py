"""Reading an export whole: which tables it has, and what each of their columns is."""

import dataclasses
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from ihh_er.base import strftime
from ihh_er.base.arrays import Array
from ihh_er.base.errors import InputError, listing, quoted
from ihh_er.base.limits import MAX_STAND_IN_COLUMNS
from ihh_er.base.text import matching_names, name_key
from ihh_er.export.files import titles
from ihh_er.export.files.codes import with_codes
from ihh_er.export.files.columns import (
    BEYOND_FLOATS,
    PAIR_OF_NUMBERS,
    Cells,
    ColumnReader,
    FileCells,
)
from ihh_er.export.files.form import Form, form_of, written_name
from ihh_er.export.files.names import are_names
from ihh_er.export.files.storage import Storage
from ihh_er.export.files.totals import with_footer
from ihh_er.schema.spec import ColumnSpec, Spec
from ihh_er.tables.cells import parsing
from ihh_er.tables.cells.chunks import no_rows
from ihh_er.tables.kinds import headings, shapes
from ihh_er.tables.kinds.profile import FEW, MOST, Profile, Verdict
from ihh_er.tables.kinds.survey import examine
from ihh_er.tables.kinds.whole_numbers import WholeNumbers
from ihh_er.tables.readers.layout import Sheet
from ihh_er.tables.readers.sources import (
    Data,
    FrameTable,
    SasStataSpssTable,
    is_parquet_table,
    open_tables,
)
from ihh_er.tables.readers.table import BATCH_ROWS, FORMATS, Batch, Table
from ihh_er.tables.readers.workbook import SeveralTablesError, Worksheet

ExportData: TypeAlias = Data | Mapping[str, pd.DataFrame]

_MOSTLY_OWN = 0.75  # of the values; midway between Zipf's half and all
_UNIX = 6e8, 4e9  # seconds, from 1989 to 2096
_DATA_FILE = re.compile(
    r"(?i).+\.((csv|tsv|tab|psv|txt)(\.gz)?|parquet|pq|xls[xm]?|xpt|sas7bdat|dta|z?sav)"
)
# Hidden files, the lock files of Office, and what comes with a download.
_NO_DATA = re.compile(r"(?i)[._~]|(read_?me|licen[cs]e|changelog|sha\d+sums|notes?\.txt)")
_DOCUMENT = re.compile(r"(?i)\.(md|rst|pdf|docx?|html?|xsl|png|jpe?g|svg|toml|py|r|do|sas|sps|sql)")


class File(NamedTuple):
    """One table of an export.

    Attributes:
        name: The file's stem, a dict's key, or "rows" for a lone frame.
        columns: All of them, in the file's order.
        spec: The table's own.
        parts: The name of each file that it was joined from, and the number of its rows.
        is_alone: Whether the export was given as this one file, and not as a folder.
        sheets: If that file is a workbook of several tables, a file's name for each sheet.
        ignored: By position, the real cells of the columns that the spec blanks, as codes. They
            tell whose each row is, and nothing else may read them.
    """

    name: str
    form: Form
    columns: list[Cells]
    spec: Spec
    parts: tuple[tuple[str, int], ...] = ()
    is_alone: bool = False
    sheets: tuple[str, ...] = ()
    ignored: Mapping[int, Cells] = {}

    @property
    def with_ignored(self) -> "File":
        """The file with the real cells of its ignored columns."""
        return self._replace(columns=[self.ignored.get(*x) for x in enumerate(self.columns)])

    @property
    def part_of_rows(self) -> Array:
        """For each row, the position of its file among `parts`."""
        return np.repeat(np.arange(len(self.parts)), [size for _, size in self.parts])

    @property
    def size(self) -> int:
        return len(self.columns[0].values)


class _Source(NamedTuple):
    name: str
    file_name: str
    table: Table


def read_files(data: ExportData, spec: Spec, forms: Mapping[str, Form] = {}) -> list[File]:
    """The tables of a file, a folder, a list of files, a frame, or a dict of named frames.

    Files with the same headings are parts of one table, which takes the first one's name and form.

    Args:
        forms: Those of known tables. If no file has one's name, the one with its headings takes it.
    """
    entries = data if isinstance(data, list | tuple) else [data]
    is_alone = len(entries) == 1 and not _is_a_folder(entries[0]) and not isinstance(data, Mapping)
    try:
        sources, sheets = list(_sources(data, spec)), tuple[str, ...]()
    except SeveralTablesError as error:
        if not is_alone:
            raise
        sources = [_sheet(entries[0], name, spec) for name in error.sheets]
        sheets = tuple(source.file_name for source in sources)
    groups: dict[object, list[_Source]] = {}
    for source in sources:
        if (width := len(source.table.header)) > MAX_STAND_IN_COLUMNS:
            raise InputError(
                f"{source.table.name} has {width:,} columns, and the limit for a stand-in is "
                f"{MAX_STAND_IN_COLUMNS:,}. Leave out those that are not needed."
            )
        key = source.name if isinstance(data, Mapping) else _same_headings(source.table.header)
        groups.setdefault(key, []).append(source)
    found = {parts[0].name for parts in groups.values()}
    absent = {_same_headings(x.header): name for name, x in forms.items() if name not in found}
    for parts in (parts for parts in groups.values() if parts[0].name not in forms):
        name = absent.pop(_same_headings(parts[0].table.header), parts[0].name)
        parts[0] = parts[0]._replace(name=name)
    _check_names([parts[0] for parts in groups.values()], spec)
    files = [_read(parts, spec.of_table(parts[0].name)) for parts in groups.values()]
    if not any(file.size for file in files):
        raise no_rows(next(iter(groups.values()))[0].table.name)
    return [file._replace(is_alone=is_alone, sheets=sheets) for file in files]


def _same_headings(header: Sequence[str | int]) -> tuple[str, ...]:
    return tuple(sorted(name_key(str(heading)) for heading in header))


def _sheet(workbook: Data, name: str, spec: Spec) -> _Source:
    table_spec = dataclasses.replace(spec.of_table(name), sheet=name)
    return _Source(name, f"{name}.xlsx", open_tables(workbook, table_spec)[0])


def _is_a_folder(entry: object) -> bool:
    return isinstance(entry, str | os.PathLike) and Path(entry).expanduser().is_dir()


def _sources(data: ExportData, spec: Spec) -> Iterator[_Source]:
    if isinstance(data, Mapping):
        for name, frame in data.items():
            if not isinstance(frame, pd.DataFrame):
                raise InputError(f"{quoted(name)} is not a frame. Pass a dict of pandas frames.")
            table = FrameTable(frame, spec.of_table(str(name)), f"The frame {quoted(name)}")
            yield _Source(str(name), re.sub(r"[/\\\0]", "_", f"{name}.csv"), table)
        return
    for entry in data if isinstance(data, list | tuple) else [data]:
        sources = files_in(entry)
        if _is_a_folder(entry):
            _warn_of_unread(Path(str(entry)).expanduser(), sources)
        for source in sources:
            file_name = source.name if isinstance(source, Path) else "rows.csv"
            name = Path(re.sub(r"(?i)\.gz$", "", file_name)).stem
            table_spec = spec.of_table(name)
            parts = [source]
            if _is_a_folder(source) and is_parquet_table(source):
                file_name = f"{name}.parquet" if name == file_name else file_name
            elif _is_a_folder(source):
                parts = files_in(source)
            for part in open_tables(parts, table_spec, table_spec.columns):
                yield _Source(name, file_name, part)


def files_in(entry: object) -> list[Path | pd.DataFrame]:
    """A folder's data files, or else the file or frame itself.

    A folder that holds one table in parts, such as `visits.parquet/`, counts as a file.
    """
    if not isinstance(entry, str | os.PathLike):
        return [entry]
    path = Path(entry).expanduser()
    if not path.is_dir() or any(path.glob("*=*/**/*.parquet")):
        return [path]
    files = [x for x in _listed(path) if _DATA_FILE.fullmatch(x.name) or is_parquet_table(x)]
    if not files:
        raise InputError(f"{path} holds no {FORMATS} file. Give the folder that has them.")
    return files


def _listed(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if not _NO_DATA.match(path.name)]


def _warn_of_unread(folder: Path, read: Sequence[object]) -> None:
    """Names each other file or folder in it that may hold a table in some format."""

    def holds_data(path: Path) -> bool:
        files = (x for x in (path, *path.rglob("*")) if x.is_file() and not _NO_DATA.match(x.name))
        return any(not _DOCUMENT.fullmatch(file.suffix) for file in files)

    unread = [path.name for path in _listed(folder) if path not in read and holds_data(path)]
    if unread and folder not in read:
        logging.getLogger("ihh_er").warning(
            "%s: left out %s. Only the %s files directly in a folder are read. To include other "
            "data, save it there in one of those formats, or name its folder too.",
            *(folder, listing(unread), FORMATS),
        )


def _check_names(sources: Sequence[_Source], spec: Spec) -> None:
    """Raises if two tables have one name, or the spec names a column that is nowhere."""
    if not sources:
        raise InputError("There is no data. Pass at least one frame or file.")
    by_name: dict[str, _Source] = {}
    for source in sources:
        if (other := by_name.setdefault(source.name, source)) is not source:
            raise InputError(
                f"{other.table.name} and {source.table.name} have other columns, and would both "
                f"be the table {quoted(source.name)}. Rename one, or pass a dict of named frames."
            )
    every_heading = [heading for source in sources for heading in source.table.header]
    scopes = [(spec, sources[0].table, every_heading)]
    for name, table_spec in spec.tables.items():
        tables = (by_name[key].table for key in matching_names(name, by_name))
        scopes += [(table_spec, table, table.header) for table in tables]
    for table_spec, table, header in scopes:
        plain = [name for name, rules in table_spec.columns.items() if not rules.origin]
        for name in (*plain, *table_spec.ignore):
            if not matching_names(name, header):
                raise InputError(f"The spec names a column, but {table.lacks(name)}")


class _WholeTable(Table):
    """A table in memory, in which each column has a name of its own."""

    def __init__(self, table: Table) -> None:
        super().__init__(table.name, _distinct_names(table.header))
        self._table, self.row_word = table, table.row_word
        self.is_text, self.decimal_point_is_usual = table.is_text, table.decimal_point_is_usual
        batches = [batch for batch in table.batches(range(len(table.header))) if len(batch[0])]
        batches = batches or [[pa.array([], pa.string()) for _ in table.header]]
        self.columns = [pa.concat_arrays(parts) for parts in zip(*batches, strict=True)]

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        for start in range(0, len(self.columns[0]), BATCH_ROWS):
            yield [self.columns[i][start : start + BATCH_ROWS] for i in positions]

    def row_numbers(self, rows: Sequence[int]) -> list[object]:
        return self._table.row_numbers(rows)

    def as_typed(self, cells: pa.Array) -> pa.Array:
        return self._table.as_typed(cells)

    def part(self, name: str) -> FileCells:
        position = self.position(name) or 0
        return FileCells(self, position, self.columns[position])


def _distinct_names(header: Sequence[str]) -> list[str]:
    """The headings, with the names that pandas gives to a missing or a repeated one."""
    names: dict[str, None] = {}
    for i, heading in enumerate(header):
        name = heading if heading and "__index_level_" not in heading else f"Unnamed: {i}"
        while name in names:
            name += f".{i}"
        names[name] = None
    return list(names)


def _read(sources: Sequence[_Source], spec: Spec) -> File:
    name, file_name, table = sources[0]
    tables = [_WholeTable(source.table) for source in sources]
    form, storages = form_of(table, file_name)
    if form.file_name != file_name:
        logging.getLogger("ihh_er").warning(
            "%s: no library writes its format, so its stand-in is %s.", table.name, form.file_name
        )
    names, sizes = tables[0].header, [len(whole.columns[0]) for whole in tables]
    tables = [whole for whole, size in zip(tables, sizes, strict=True) if size] or tables
    rules = {
        column: _rules(spec, heading) for column, heading in zip(names, table.header, strict=True)
    }
    examined = names if any(sizes) else []
    profiles, verdicts = examine(tables, examined, Spec(unit=spec.unit, columns=rules))
    verdicts |= dict.fromkeys(_repeated_amounts(profiles, verdicts, spec), "continuous")
    columns, ignored = list[Cells](), dict[int, Cells]()
    for column, heading, storage in zip(names, table.header, storages, strict=True):
        parts = [whole.part(column) for whole in tables]
        pattern = column in profiles and _pattern_of_digits(profiles[column])
        if pattern:
            rules[column] = dataclasses.replace(rules[column], kind="time", format=pattern)
        reader = ColumnReader(heading, parts, rules[column], storage)
        is_key = bool(matching_names(heading, filter(None, [spec.unit, spec.key])))
        if verdicts.get(column, "empty") == "empty":
            columns.append(reader.as_empty())
        elif matching_names(heading, spec.ignore):
            is_key |= _is_an_identifier(profiles[column], verdicts[column])
            ignored[len(columns)] = reader.as_codes("identifier" if is_key else "text")
            columns.append(reader.as_empty())
        elif pattern:
            columns.append(reader.as_times("time" if strftime.has_date(pattern) else "clock"))
        elif storage and pa.types.is_duration(storage.type):
            may_be_clock = isinstance(table, Worksheet | SasStataSpssTable)
            columns.append(reader.as_durations(may_be_clock=may_be_clock))
        else:
            columns.append(_cells(reader, profiles[column], verdicts[column], storage, is_key))
    coded = [x.table for x in sources if isinstance(x.table, SasStataSpssTable)]
    if len(coded) == len(sources):
        columns = [with_codes(cells, coded) for cells in columns]
    if isinstance(table, Sheet) and table.footer:
        spellings = with_footer([cells.spelling for cells in columns], table.footer)
        columns = [x._replace(spelling=y) for x, y in zip(columns, spellings, strict=True)]
    file_names = (written_name(source.file_name) for source in sources)
    file_parts = tuple(zip(file_names, sizes, strict=True))
    return File(name, form, columns, spec, file_parts, ignored=ignored)


def _is_an_identifier(profile: Profile, verdict: Verdict) -> bool:
    """Whether a column that is not modelled would have been read as one."""
    is_one = verdict == "identifier" and not _may_be_measured(profile)
    is_one = is_one or _are_a_few_people(profile) or titles.could_be_a_key(profile.heading)
    return (is_one and not _is_personal_text(profile)) or profile.rules.kind == "identifier"


def _rules(spec: Spec, heading: str) -> ColumnSpec:
    """The keys that say what a column is and how it is written, and none that would change it."""
    rules = spec.column(heading)
    if rules.origin:
        rules = dataclasses.replace(spec, columns={}).column(heading)
    has_labels = rules.labels is not None and not (rules.bins or rules.groups)
    keys = ("format", "after", "censored", "missing", "decimal", "dates")
    kind = "categorical" if has_labels else rules.kind
    return ColumnSpec(kind=kind, **{key: getattr(rules, key) for key in keys})


def _pattern_of_digits(profile: Profile) -> str | None:
    """That of times which are written as plain numbers, as 0815 and Unix's 1741940100 are."""
    is_stated = profile.rules.kind == "time"
    may_be = not profile.rules.kind and titles.names_a_time(profile.heading)
    if not (is_stated or (may_be and profile.distinct > FEW)) or profile.rules.format:
        return None
    digits = profile.texts.filter(parsing.matching(profile.texts, r"^\d+(\.0)?$"))
    if len(digits) <= MOST * len(profile.texts) or profile.holds_dates:
        return None
    numbers = parsing.floats(digits.cast(pa.float64()))
    for pattern, unit in strftime.COUNTS.items():
        if np.mean((numbers > _UNIX[0] * unit) & (numbers < _UNIX[1] * unit)) > MOST:
            return pattern
    is_clock = (numbers >= 0) & (numbers < 2400) & (numbers % 100 < 60)
    is_spread = np.median(numbers) > 100 and (numbers % 50).any()  # minutes under 60 are neither
    if is_clock.mean() > MOST and (is_stated or is_spread):
        return "%H%M" if parsing.matching(digits, r"^0\d").any() else "%-H%M"
    return None


def _cells(
    reader: ColumnReader, profile: Profile, verdict: Verdict, storage: Storage | None, is_key: bool
) -> Cells:
    kind = profile.rules.kind
    if kind in ("identifier", "text"):
        return reader.as_codes("text" if kind == "text" else "identifier")
    if kind == "categorical":
        return reader.as_labels()
    if not is_key and _are_pairs(profile):
        return reader.as_pairs()
    if kind in ("number", "normal", "lognormal"):
        return reader.as_numbers(profile)
    if verdict == "time of day" or (storage and pa.types.is_time(storage.type)):
        return reader.as_times("clock")
    if verdict in ("date", "timestamp"):
        return reader.as_times("time")
    if verdict == "free text" or _are_names(profile):
        return reader.as_codes("text")
    if verdict == "identifier" and not is_key and _may_be_measured(profile):
        return reader.as_numbers(profile)
    if verdict == "identifier" or _are_a_few_people(profile):
        is_text = _is_personal_text(profile) and not (is_key and profile.holds_numbers)
        return reader.as_codes("text" if is_text else "identifier")
    are_percentages = storage and not storage.is_text and profile.mostly(lambda x: "%" in x)
    if verdict in ("continuous", "number with unit") or are_percentages or _is_a_score(profile):
        return reader.as_numbers(profile)
    return reader.as_labels()


def _are_pairs(profile: Profile) -> bool:
    """As 120/80 is. A few such texts are labels, and "Case no" 153/24 is an identifier."""
    may_be = profile.distinct > FEW and not (
        _is_headed_as_key(profile.heading) or profile.rules.kind
    )
    if not (may_be or profile.rules.kind == "number") or profile.holds_numbers:
        return False
    is_pair = parsing.matching(profile.texts, PAIR_OF_NUMBERS)
    return bool(is_pair.sum() > MOST * parsing.matching(profile.texts, r"\d").sum())


def _are_names(profile: Profile) -> bool:
    """Whether values that many rows share are the names of people, or parts of names."""
    if are_names(profile.examples, profile.heading):
        return True
    if titles.names_a_part_of_a_name(profile.heading):
        return profile.distinct > FEW and profile.mostly(lambda text: text[:2].isalpha())
    if profile.distinct <= 2 or not shapes.are_words(profile):
        return False
    is_headed = titles.names_a_member_of_staff(profile.heading)
    jobs = sum(map(titles.names_a_job, profile.examples))
    return is_headed and not shapes.are_made_up(profile) and 3 * jobs < len(profile.examples)


def _are_a_few_people(profile: Profile) -> bool:
    """Whether they are the numbers of a small study's subjects, which a network takes as labels."""
    is_headed = titles.names_the_person(profile.heading) or name_key(profile.heading) == "id"
    are_dealt_out = shapes.are_made_up(profile) and not profile.has_fractions
    return (
        is_headed and profile.distinct > 2 and are_dealt_out and not shapes.count_from_one(profile)
    )


def _may_be_measured(profile: Profile) -> bool:
    """Whether numbers that could be a key have no other sign of being one.

    A network leaves such a column out. Here it would be lost, or would pass for the person.
    """
    heading = profile.heading
    if not profile.holds_numbers or profile.has_fractions:
        return False
    if _is_headed_as_key(heading) or _is_personal_text(profile):
        return False
    numbers, counts = profile.by_number
    if _have_many_widths(numbers) and not parsing.matching(profile.texts, r"^0\d").any():
        return True
    if shapes.are_long_numbers(profile):
        return False
    mirrored = WholeNumbers(numbers[-1] - numbers[::-1] + numbers[0], counts[::-1])
    if len(numbers) > FEW and mirrored.repeat_by_chance and mirrored.thin_out:
        return True  # as the days of a growing epidemic are, counted from 1960
    return titles.names_an_order(heading) or bool(
        _are_scattered(profile) and profile.singletons > MOST * len(numbers)
    )


def _repeated_amounts(
    profiles: Mapping[str, Profile], verdicts: Mapping[str, Verdict], spec: Spec
) -> list[str]:
    """The columns of amounts that were taken for codes or keys, because they repeat."""
    identifiers = [name for name in verdicts if verdicts[name] == "identifier"]
    keys = [profiles[name] for name in identifiers if _is_headed_as_key(name)]
    suspects = [name for name in verdicts if verdicts[name] == "categorical"]
    suspects += [name for name in identifiers if keys and _are_scattered(profiles[name])]
    stated = [name for name in (spec.unit, spec.key) if name]
    suspects = [name for name in suspects if not matching_names(name, stated)]
    return [name for name in suspects if _are_each_persons_own(profiles[name], keys)]


def _is_headed_as_key(heading: str) -> bool:
    return titles.could_be_a_key(heading) or titles.ends_in_number(heading)


def _are_scattered(profile: Profile) -> bool:
    """Whether they are numbers that leave most of their range unused, and do not only rise."""
    if not profile.holds_numbers:
        return False
    numbers = profile.by_number[0]
    return bool(len(numbers) < np.ptp(numbers) / 2 and (np.diff(profile.numbers) < 0).any())


def _are_each_persons_own(profile: Profile, keys: Sequence[Profile]) -> bool:
    """Whether numbers that pass for codes or keys repeat only at a heap, or down one person's rows.

    About half of a list's codes are of one person each. As labels, these would all be hidden.
    """
    if not profile.holds_numbers or profile.distinct <= FEW or shapes.are_long_numbers(profile):
        return False
    heading = profile.heading
    if titles.names_a_list(heading) or _is_headed_as_key(heading) or _is_personal_text(profile):
        return False
    values = profile.sample
    for people in (np.arange(len(values)), *(key.sample for key in keys)):
        pairs = pd.DataFrame({"value": values, "person": people})[values >= 0].drop_duplicates()
        if np.mean(pairs["value"].value_counts() == 1) > _MOSTLY_OWN:
            return True
    return False


def _have_many_widths(numbers: Array) -> bool:
    """As populations do. Of keys dealt out flatly, only two widths can have a tenth each."""
    widths = np.log10(np.abs(numbers).clip(1)).astype(int)
    return len(numbers) > FEW and int(np.sum(np.bincount(widths) > len(widths) / 10)) > 2


def _is_personal_text(profile: Profile) -> bool:
    """Whether an identifier is a name, a contact detail or a place, and not a key."""
    heading = profile.heading
    if headings.numbers_a_person(heading) or headings.ends_in_id(heading):
        return False
    if headings.names_a_contact_detail(heading) or headings.is_only_name(heading):
        return True
    if shapes.are_emails(profile) or shapes.are_degrees(profile):
        return True
    return shapes.are_words(profile) and not shapes.are_made_up(profile)


def _is_a_score(profile: Profile) -> bool:
    """Whether a few numbers count, grade or flag something, and are not codes."""
    if not profile.holds_numbers or profile.distinct > FEW or profile.has_fractions:
        return False
    if headings.names_a_code(profile.heading) or headings.ends_in_id(profile.heading):
        return False
    strays = profile.texts.filter(
        profile.is_stray & ~parsing.matching(profile.texts, BEYOND_FLOATS)
    )
    has_grades = parsing.matching(strays, r"\d").any()  # as "3a"
    return not has_grades and not shapes.are_long_numbers(profile)
