"""`inspect`: what a table's columns look like, before there is a graph or a spec."""

import pandas as pd

from ihh_er.base.errors import counted, listing
from ihh_er.schema.spec import Spec, SpecLike, read_spec
from ihh_er.tables.kinds.survey import profile_columns
from ihh_er.tables.readers.sources import Data, open_tables


def inspect(data: Data, *, spec: SpecLike = None, encoding: str | None = None) -> pd.DataFrame:
    """A row for each column of the data: its `kind`, `blanks`, `labels` and a `note`.

    The kind is categorical, continuous, timestamp, identifier, free text, number with unit or
    empty, as judged from the values. The note names the unit, or what looks like a missing code.
    """
    rules = read_spec(spec).but(encoding=encoding)
    tables = open_tables(data, rules, rules.columns)
    names = list(filter(None, tables[0].header))
    as_in_the_file = Spec(
        missing=rules.missing, columns={n: c for n, c in rules.columns.items() if not c.origin}
    )
    rows = []
    for profile in profile_columns(tables, names, as_in_the_file, whole=True).values():
        is_fitted = profile.verdict in ("categorical", "continuous")
        suspects = profile.suspects() if is_fitted else {}
        note = f"missing codes? {listing(suspects, 5)} in {counted(sum(suspects.values()), 'row')}"
        if profile.verdict == "number with unit":
            note = f"not fitted with its unit, {listing(profile.units)}"
        elif not suspects:
            note = "" if is_fitted else "not fitted as it is"
        labels = profile.labels if profile.verdict == "categorical" else ()
        rows.append((profile.verdict, profile.blanks, labels, note))
    return pd.DataFrame(rows, pd.Index(names, name="column"), ["kind", "blanks", "labels", "note"])
