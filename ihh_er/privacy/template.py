"""A spec for a release, to be filled in. It holds a table's headings, and nothing from its rows."""

import re

from ihh_er.base.errors import InputError
from ihh_er.schema.spec import Spec
from ihh_er.schema.spec_text import toml_value
from ihh_er.tables.readers.delimited import DelimitedTable
from ihh_er.tables.readers.layout import Sheet, matches, reads_like_names
from ihh_er.tables.readers.sources import Data, open_tables, wanted_columns

_HEAD = """\
# Fill this in from a code book or from what you know, and not from the rows. Then run:
#   ihh-er synthesize DATA --spec THIS_FILE --epsilon 1 -o stand_in.csv

# Whom to protect: the column that names a person, or "row" if no one has two rows.
# unit = "row"
# budget = 3  # the most epsilon that all releases from this file may spend
# never = ["DBP >= SBP"]  # rows that cannot occur

# Between each pair of braces, write one of these:
#   { labels = ["No", "Yes"] }
#   { kind = "categorical" }  # its common labels are found privately
#   { range = [0, 120], step = 1 }
#   { kind = "time", range = ["2024-01-01", "2024-12-31"], format = "%Y-%m-%d %H:%M" }
#   { kind = "identifier" }
#   { kind = "text" }
# Add fixed = true if a person has one value, and after = "Arrival" to a time that follows another.
# Delete the line of a column that is not to be released. Fewer columns mean less noise.
[columns]"""

_NUMBER_OR_DATE = re.compile(r"[-+]?\d[-\d.,/: T]*")
# What a patient's row may hold in place of a number.
_NO_VALUE = re.compile(
    r"(?i)n/?a|nan|nil|null|none|no|unk(nown)?|missing|pending|refused|declined|(not|no) .*"
)


def spec_template(data: Data, spec: Spec) -> str:
    names = [*spec.columns, *spec.unit_columns]
    table = open_tables(data, spec, names)[0]
    if isinstance(table, DelimitedTable) and re.search(r"[\r\n]", "".join(table.head[0].cells)):
        raise InputError(
            f"{table.name}, line {table.head[0].number}: a heading runs over several lines, so it "
            "may hold rows behind a stray quote. Put the header on one line."
        )
    if isinstance(table, Sheet) and not (
        matches(table.header, wanted_columns(spec, names)) or _is_plainly_a_header(table)
    ):
        raise InputError(
            f"{table.name}: {table.row_word} {table.head[0].number} may be the header or a "
            "patient, and a template shows nothing of a patient. If the file has no header, add "
            "one. If it has, name one of its columns in a spec, and pass that with --spec: "
            'unit = "Patient ID", or [columns.Sex].'
        )
    return "\n".join(
        [_HEAD, *(f"{toml_value(x)} = {{}}" for x in dict.fromkeys(table.header) if x)]
    )


def _is_plainly_a_header(sheet: Sheet) -> bool:
    """Whether no heading is written like a value, and a name stands over numbers or dates.

    Among text alone, nothing tells a row of names from a patient whose values are rare.
    """
    header, *rows = (record.cells for record in sheet.head)

    def heads_numbers(position: int, heading: str) -> bool:
        cells = [row[position].strip() for row in rows if position < len(row)]
        values = [cell for cell in cells if cell and not _NO_VALUE.fullmatch(cell)]
        is_name = heading[:1].isalpha() and not _NO_VALUE.fullmatch(heading)
        return is_name and bool(values) and all(map(_NUMBER_OR_DATE.fullmatch, values))

    return reads_like_names(header, rows) and any(
        heads_numbers(position, heading) for position, heading in enumerate(sheet.header)
    )
