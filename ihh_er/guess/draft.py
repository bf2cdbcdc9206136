"""`Draft`: a spec while it is being guessed, and the tables as it reads them so far."""

import dataclasses
from typing import Any

from ihh_er.base.errors import InputError
from ihh_er.base.text import matching_names
from ihh_er.export.contents import Contents
from ihh_er.export.files import Cells, File
from ihh_er.export.files.columns import WrongKindError
from ihh_er.export.files.opening import OpenExport
from ihh_er.export.files.reading import read_files, table_readers
from ihh_er.export.layout import Layout, lay_out
from ihh_er.export.layout.keys import Coded
from ihh_er.schema.spec import ColumnSpec, Spec


def is_guessed(cells: Cells) -> bool:
    """Whether the column's kind was left to be guessed."""
    return "kind" in cells.rules.reasons


def with_guesses(record: Any, reason: str, **keys: Any) -> Any:
    """A spec or a column's, with those of the keys that it leaves open or that were guessed too."""
    is_open = {key: getattr(record, key) in (None, ()) or key in record.reasons for key in keys}
    keys = {key: value for key, value in keys.items() if is_open[key] and value not in (None, ())}
    reasons = {**record.reasons, **dict.fromkeys(keys, reason)}
    return dataclasses.replace(record, **keys, reasons=reasons)


class Draft:
    """Has a section for each table, with an entry for each column. What the user stated stays."""

    def __init__(self, export: OpenExport, stated: Spec) -> None:
        self._export, self.readers = export, table_readers(export, stated)
        self._is_flat = len(self.readers) == 1 and not stated.tables
        self._top = dataclasses.replace(stated, guessed=True, columns={}, tables={})
        self._sections: dict[str, Spec] = {}
        self._unreadable: set[tuple[str, str]] = set()
        for stem, reader in self.readers.items():
            rules, source = stated.of_table(stem).columns, reader.files[0].source
            columns = {
                name: rules[keys[0]] if len(keys) == 1 else ColumnSpec()
                for name, heading in zip(reader.names, source.header, strict=True)
                for keys in [matching_names(name, rules) or matching_names(heading, rules)]
            }
            section = next((stated.tables[x] for x in matching_names(stem, stated.tables)), Spec())
            section = self._top if self._is_flat else section
            self._sections[stem] = dataclasses.replace(section, columns=columns)

    @property
    def spec(self) -> Spec:
        """That of a lone table has no section, so `fit` and `learn` can take it too."""
        if self._is_flat:
            (section,) = self._sections.values()
            reasons = {**section.reasons, **self._top.reasons}
            return dataclasses.replace(section, unit=self._top.unit, reasons=reasons)
        return dataclasses.replace(self._top, tables=dict(self._sections))

    def files(self) -> list[File]:
        """The tables that are not skipped, with the real cells of their ignored columns."""
        spec, files = self.spec, []
        for stem, reader in self.readers.items():
            rules = spec.of_table(stem)
            for name in (name for name in reader.names if (stem, name) in self._unreadable):
                rules = rules.with_column(name, kind="text", format=None)
            files += [] if rules.skip else [reader.file(rules).with_ignored]
        return files

    def laid_out(self) -> tuple[Layout, Contents]:
        """Reads the export as the finished spec says. Most columns have been read so already."""
        return lay_out(self._export, read_files(self.readers, self.spec), self.spec)

    def name_of(self, column: Coded) -> str:
        return column.cells.name if self._is_flat else column.full_name

    def set_unit(self, unit: str | tuple[str, ...], reason: str) -> None:
        self._top = with_guesses(self._top, reason, unit=unit)

    def set_table(self, stem: str, reason: str = "", **keys: Any) -> None:
        self._sections[stem] = with_guesses(self._sections[stem], reason, **keys)

    def set_column(self, stem: str, name: str, reason: str = "", **keys: Any) -> None:
        section = self._sections[stem]
        rules = section.columns[name]
        if codes := keys.pop("missing", ()):
            reasons = {**rules.reasons, "missing": "those codes lie apart from the other numbers"}
            rules = dataclasses.replace(rules, missing=rules.missing + codes, reasons=reasons)
        columns = {**section.columns, name: with_guesses(rules, reason, **keys)}
        self._sections[stem] = dataclasses.replace(section, columns=columns)

    def set_kind(self, column: Coded, kind: str, reason: str) -> None:
        """Changes a guessed kind, where the links between the tables show it to be another."""
        if column.cells.rules.kind != kind:
            self.set_column(column.file.stem, column.cells.name, reason, kind=kind)

    def try_reading(self, stem: str) -> None:
        """Notes the columns that cannot be read. The spec is still written, so it can be mended."""
        rules, reader = self.spec.of_table(stem), self.readers[stem]
        for position, name in enumerate(reader.names):
            try:
                if not matching_names(name, rules.ignore):
                    reader.column(position, rules.column(name))
            except InputError as error:
                if isinstance(error, WrongKindError) and "kind" in rules.columns[name].reasons:
                    self.set_column(
                        stem, name, "it has only codes for no value", kind="categorical"
                    )
                else:
                    self._unreadable.add((stem, name))
                    self.set_column(stem, name, str(error), kind=rules.columns[name].kind)
