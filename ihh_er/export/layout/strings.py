"""`real_strings`: every text of the real files that a model and its stand-ins hold."""

import itertools
from collections.abc import Iterator, Mapping

from ihh_er.export.contents import Field
from ihh_er.export.files import UNREADABLE
from ihh_er.export.files.number_style import NumberStyle
from ihh_er.export.layout.columns import Identifier, Listed, OutputColumn, Value
from ihh_er.export.layout.labels import SHARED_LABEL
from ihh_er.export.layout.layout import Layout
from ihh_er.export.layout.lookups import REMOVED


def real_strings(layout: Layout) -> dict[tuple[str, str], list[str]]:
    """The real texts that leave, by the name of their file and the heading of their column.

    They are labels, a lookup table's cells, value labels, spellings of blanks, censored values,
    variable labels, units, and the letters that identifiers share. The name of a sheet, and of
    the other files of a table in parts, have the heading "". A column with none has no entry.
    """
    fields, strings = layout.fields, dict[tuple[str, str], list[str]]()
    for table in layout.tables:
        form = table.form
        parts = fields[table.part].labels if table.part else ()
        texts = [("", text) for text in (form.sheet or "", *parts) if text != form.file_name]
        for position, column in enumerate(table.columns):
            units = (unit for unit in form.units[position : position + 1] if unit != "Unit")
            heading = str(form.header[position]).strip()
            texts += [(heading, text) for text in (*_of_column(column, fields), *units)]
        for heading, text in dict.fromkeys(texts):
            if text.strip() not in ("", UNREADABLE, SHARED_LABEL):
                strings.setdefault((form.file_name, heading), []).append(text)
    return strings


def _of_column(column: OutputColumn, fields: Mapping[str, Field]) -> Iterator[str]:
    source, spelling = column.source, column.spelling
    if isinstance(source, Value) and not source.is_made_up:
        yield from (label for label in fields[source.field].labels if label != source.shared)
    elif isinstance(source, Listed) and not source.is_made_up:
        yield from (text for text in source.texts if text and text != REMOVED)
    elif isinstance(source, Identifier):
        for shape in source.pattern.shapes:
            runs = itertools.groupby(shape.alphabets, lambda alphabet: len(alphabet) == 1)
            fixed = ("".join(run) for is_fixed, run in runs if is_fixed)
            yield from (text for text in fixed if any(map(str.isalpha, text)))
    yield from spelling.words
    yield from (label for _, label in spelling.storage.codebook)
    yield spelling.storage.title
    if isinstance(spelling.style, NumberStyle):
        yield from (spelling.style.before.strip(), spelling.style.after.strip())
