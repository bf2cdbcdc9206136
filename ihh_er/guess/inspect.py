"""`inspect`: what a table's columns look like, before there is a graph or a spec."""

import dataclasses

import numpy as np
import pandas as pd

from ihh_er.base.arrays import Array
from ihh_er.base.errors import counted, listing
from ihh_er.guess import odd_numbers
from ihh_er.guess.kinds import Verdict
from ihh_er.guess.network import examine
from ihh_er.guess.profile import Profile
from ihh_er.schema.spec import SpecLike, read_spec
from ihh_er.tables.cells import parsing
from ihh_er.tables.readers.sources import Data, open_tables

_MISSING_WORDS = r"(?i)^(n/?a|n\.a\.?|nan|null|nil|missing|unknown|unk|[-?.*]+|#.*[!?]|#n/a)$"
_LISTED = 5  # values in a note


def inspect(data: Data, *, spec: SpecLike = None, encoding: str | None = None) -> pd.DataFrame:
    """A row for each column of the data: its `kind`, `blanks`, `labels` and a `note`.

    The kind is categorical, continuous, date, timestamp, time of day, identifier, free text,
    number with unit, pair of numbers or empty. The note names the unit, any censored values, and
    what looks like a code for a missing value.
    """
    stated = read_spec(spec).but(encoding=encoding)
    tables = open_tables(data, stated, stated.columns)
    names = list(filter(None, tables[0].header))
    of_the_file = {name: rules for name, rules in stated.columns.items() if not rules.origin}
    guesses = examine(tables, names, dataclasses.replace(stated, columns=of_the_file))
    rows = []
    for profile, _, kind, _ in (guesses[name] for name in names):
        labels = profile.labels if kind == "categorical" else ()
        rows.append((kind, profile.blanks, labels, _note(profile, kind)))
    return pd.DataFrame(rows, pd.Index(names, name="column"), ["kind", "blanks", "labels", "note"])


def _note(profile: Profile, kind: Verdict) -> str:
    if kind == "number with unit":
        return f"not fitted with its unit, {listing(profile.units)}"
    if kind not in ("categorical", "continuous"):
        return "not fitted as it is"
    notes = []
    if kind == "continuous" and profile.limits:
        notes.append(f"censored at {listing(profile.limits, _LISTED)}")
    is_suspect = _is_suspect(profile, kind)
    if is_suspect.any():
        counts = profile.counts[is_suspect]
        commonest = profile.values[is_suspect][np.argsort(-counts, kind="stable")]
        rows = counted(counts.sum(), "row")
        notes.append(f"missing codes? {listing(commonest, _LISTED)} in {rows}")
    return "; ".join(notes)


def _is_suspect(profile: Profile, kind: Verdict) -> Array:
    """Which values look like codes for a missing one."""
    codes = list(odd_numbers.missing_codes(profile))
    if set(profile.numbers[profile.numbers < 0]) == {-1}:  # even beside 0, where it is kept
        codes.append(-1)
    is_word = parsing.matching(profile.texts, _MISSING_WORDS)
    is_suspect = np.isin(profile.numbers, codes) | is_word
    return (is_suspect | (profile.is_stray & (kind == "continuous"))) & (profile.counts > 0)
