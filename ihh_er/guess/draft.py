"""`Draft`: a spec while it is being guessed, and the tables as it reads them so far."""

from dataclasses import replace
from typing import Any

from ihh_er.base.errors import InputError
from ihh_er.base.text import matching_names
from ihh_er.export.files import Cells, File
from ihh_er.export.files.columns import WrongKindError
from ihh_er.export.files.opening import OpenExport
from ihh_er.export.files.reading import read_files, table_readers
from ihh_er.export.layout import Layout, lay_out
from ihh_er.export.plates.samples import Samples
from ihh_er.schema.spec import ColumnSpec, Spec, checked, listed


def with_guesses(record: Any, reason: str | None, **keys: Any) -> Any:
    """A spec or a column's, with those of the keys that it leaves open or that were guessed too.

    Each is noted in its `reasons`. With a reason of None, it counts as stated.
    """
    empty = type(record)()
    is_open = {x: getattr(record, x) == getattr(empty, x) or x in record.reasons for x in keys}
    keys = checked(type(record), {x: keys[x] for x in keys if is_open[x] and keys[x]}, "A guess")
    reasons = {} if reason is None else dict.fromkeys(keys, reason)
    return replace(record, **keys, reasons={**record.reasons, **reasons})


def _without_guesses(record: Any, *kept: str) -> Any:
    """A spec or a column's, without the keys that were guessed, but for those named."""
    forgotten = {key: getattr(type(record)(), key) for key in record.reasons if key not in kept}
    reasons = {key: reason for key, reason in record.reasons.items() if key in kept}
    return replace(record, **forgotten, reasons=reasons)


class Draft:
    """Has a section for each table, with an entry for each column. What the user stated stays."""

    def __init__(self, export: OpenExport, stated: Spec) -> None:
        self._export, self.readers = export, table_readers(export, stated)
        self._top = replace(stated, guessed=True, columns={})
        self._sections, self._files = dict[str, Spec](), dict[str, File]()
        for stem, reader in self.readers.items():
            rules, columns = stated.of_table(stem).columns, {}
            for name, heading in zip(reader.names, reader.files[0].source.header, strict=True):
                keys = matching_names(name, rules) or matching_names(heading, rules)
                columns[name] = rules[keys[0]] if len(keys) == 1 else ColumnSpec()
            self._sections[stem] = replace(stated.section(stem), columns=columns)

    @property
    def spec(self) -> Spec:
        """That of a lone table has no section, so `fit` and `learn` can take it too."""
        spec = replace(self._top, tables=dict(self._sections))
        return spec.of_table(*self._sections) if len(self._sections) == 1 else spec

    @property
    def files(self) -> list[File]:
        """The tables that are not skipped, with the real cells of their ignored columns."""
        stems = [stem for stem, section in self._sections.items() if not section.skip]
        for stem in (stem for stem in stems if stem not in self._files):
            self._files[stem] = self._read(stem).with_ignored
        return [self._files[stem] for stem in stems]

    def on_other_rows(self, export: OpenExport) -> "Draft":
        """A draft for a sample of the same tables. Of the guesses, only the links stay.

        A sample has too few of a counter's values to show that it is one.
        """

        def of_column(rules: ColumnSpec) -> ColumnSpec:
            return rules if rules.kind == "identifier" else _without_guesses(rules, "references")

        def of_table(spec: Spec) -> Spec:
            is_compound = any(len(x) > 1 for x in (listed(spec.key), *spec.unique))
            keys = ("key", "unique") if is_compound else ()
            kept = _without_guesses(spec, "parts", "skip", *keys)
            return replace(kept, columns={x: of_column(y) for x, y in spec.columns.items()})

        tables = {stem: of_table(section) for stem, section in self._sections.items()}
        return Draft(export, replace(_without_guesses(self._top), tables=tables))

    def laid_out(self) -> tuple[Layout, Samples]:
        """Reads the export as the finished spec says. Most columns have been read so already."""
        return lay_out(self._export, read_files(self.readers, self.spec), self.spec)

    def name_of(self, cells: Cells) -> str:
        return cells.name if len(self._sections) == 1 else cells.full_name

    def set_unit(self, reason: str, unit: Any) -> None:
        self._top = with_guesses(self._top, reason, unit=unit)

    def set_table(self, stem: str, reason: str | None = "", **keys: Any) -> None:
        """Guesses some of a table's keys. One that the spec has for every table is left alone."""
        keys = {key: keys[key] for key in keys if not getattr(self._top, key)}
        self._sections[stem] = with_guesses(self._sections[stem], reason, **keys)
        self._files.pop(stem, None)

    def set_column(self, stem: str, name: str, reason: str | None = "", **keys: Any) -> None:
        columns = dict(self._sections[stem].columns)
        codes = columns[name].missing + keys.pop("missing", ())
        columns[name] = replace(with_guesses(columns[name], reason, **keys), missing=codes)
        self._sections[stem] = replace(self._sections[stem], columns=columns)
        self._files.pop(stem, None)

    def set(self, cells: Cells, reason: str = "", **keys: Any) -> None:
        """`set_column`, for the keys that would change. So a kind keeps its first reason."""
        changed = {key: keys[key] for key in keys if keys[key] != getattr(cells.rules, key)}
        self.set_column(cells.table, cells.name, reason, **changed)

    def _read(self, stem: str) -> File:
        """A column that cannot be read is text here, so that there is still a spec to mend."""
        spec, reader = self.spec.of_table(stem), self.readers[stem]
        for position, name in enumerate(reader.names):
            try:
                reader.column(position, rules := spec.column(name))
            except InputError as error:
                is_blank = isinstance(error, WrongKindError)  # as where each date is 9999-12-31
                reason = "it has only codes for no value" if is_blank else str(error)
                self.set_column(stem, name, reason, kind="categorical" if is_blank else rules.kind)
                spec = spec.with_column(name, kind="categorical", labels=None)
        return reader.file(spec)
