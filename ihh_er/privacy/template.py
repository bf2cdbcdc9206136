"""A spec for a release, to be filled in. It holds a table's headings, and nothing from its rows."""

import json

from ihh_er.base.errors import InputError
from ihh_er.base.text import number_key
from ihh_er.schema.spec import Spec
from ihh_er.tables.readers.sources import Data, open_tables

_HEAD = """\
# Fill this in from a code book or from what you know, and not from the rows. Then run:
#   ihh-er release DATA --spec THIS_FILE --learn --epsilon 1 -o shareable.json

# Whom to protect: the column that names a person, or "row" if no one has two rows.
# unit = "row"
# max_rows = 1  # kept of each person

# Between each pair of braces, write one of these:
#   { labels = ["No", "Yes"] }
#   { range = [0, 120], step = 1 }
# Delete the line of a column that is not to be released. Fewer columns mean less noise.
[columns]"""


def spec_template(data: Data, spec: Spec) -> str:
    # Isolated, so that a row is never taken for the header because it looks more like one.
    table = open_tables(data, spec, spec.columns, isolated=True)[0]
    header = table.header
    if any(map(number_key, header)):
        raise InputError(
            f"{table.name}: its first row has a number in it, so it may be a patient and not the "
            "header. Start the file with a row of names."
        )
    # A JSON string is a TOML string, once the one control character that JSON allows is escaped.
    keys = (json.dumps(name, ensure_ascii=False) for name in dict.fromkeys(header) if name)
    return "\n".join([_HEAD, *(key.replace("\x7f", "\\u007f") + " = {}" for key in keys)])
