"""A person's usual level of a number that persists across their visits, as a field of theirs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from msgspec.structs import replace

from ihh_er.export.contents import Contents, Field, Plate
from ihh_er.export.learning.invariants import Invariants
from ihh_er.export.learning.survey import LONG_LIST
from ihh_er.export.plates.rows import people_of
from ihh_er.export.reshapes.reshape import (
    PlateTree,
    RealExport,
    Reshape,
    lineage,
    named,
    of_kind,
    with_plates,
    with_values,
)
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED
from ihh_er.export.rules.names import field_of, part_of, spoken

_MOST_LEVELS = 12  # each of which every later search for parents weighs
_LEAST_CORRELATION = 0.3  # between two visits: what Cohen (1988) calls medium
_SAME = 0.95  # the correlation of two levels that are one number in two units


class Level(Reshape, frozen=True, tag="level"):
    """Gives each person the median of their values of a number. It is drawn, but not written.

    A row remembers little of the rows under earlier parents, and nothing of those in other plates.

    Attributes:
        sources: Each plate that holds the number, with its field there.
    """

    sources: dict[str, str]

    @property
    def reads(self) -> set[str]:
        return {*self.sources}

    @property
    def _name(self) -> str:
        return part_of(next(iter(self.sources.values())), "person's level")

    def plates(self, plates: PlateTree) -> PlateTree:
        plate, level = named(plates, self.plate), Field(spoken(self._name), "number")
        return with_plates(
            plates, self.plate, replace(plate, fields=plate.fields | {self._name: level})
        )

    def medians(self, plates: PlateTree, contents: Contents) -> pd.Series:
        people = people_of(plates, contents)
        parts = [pd.Series(contents[x].values[name], people[x]) for x, name in self.sources.items()]
        return pd.concat(parts).groupby(level=0).median().reindex(people[self.plate])

    def forward(self, plates: PlateTree, contents: Contents) -> Contents:
        levels = self.medians(plates, contents).to_numpy()
        return with_values(contents, self.plate, {self._name: levels})

    def declare(self, plates: PlateTree, invariants: Invariants) -> None:
        invariants.unwritten.add(self._name)


def find_levels(real: RealExport, top: Plate) -> Iterator[Level]:
    """Yields the levels of the numbers two or more plates down that persist most clearly."""
    sources, strengths = dict[tuple[str, str], dict[str, str]](), {}
    for plate in () if top.parent else real.searched_below(top):
        for name in of_kind(plate, "number"):
            key = field_of(name), plate.fields[name].heading  # which the halves of a split share
            sources.setdefault(key, {})[plate.name] = name
    for key, homes in sources.items():
        plates = [named(real.plates, x) for x in homes if len(lineage(real.plates, x)) > 2]
        if len(homes) > 1 or any(map(real.has_siblings, plates)):  # or its own memory will do
            strengths[key] = max((_persistence(real, x, homes[x.name]) for x in plates), default=0)
    kept = list[pd.Series]()
    for key in sorted(filter(strengths.get, strengths), key=lambda x: -strengths[x]):
        level = Level(top.name, sources[key])
        ranks = level.medians(real.plates, real.contents).rank()
        if len(kept) < _MOST_LEVELS and all(abs(ranks.corr(x)) < _SAME for x in kept):
            kept.append(ranks)
            yield level


def _persistence(real: RealExport, plate: Plate, name: str) -> float:
    """Returns the rank correlation between a person's first two parents, if it is clear."""
    (values, parent), gate = real.contents[plate.name], real.gates[plate.name]
    rows = pd.DataFrame({"person": gate.people, "value": values[name]}, parent).dropna()
    if rows["value"].nunique() <= LONG_LIST:
        return 0
    of_people = rows.groupby(level=0).median().groupby("person")
    first, second = (of_people.nth(i).set_index("person")["value"] for i in (0, 1))
    pairs = pd.concat([first, second], axis=1).dropna()
    correlation = np.nan_to_num(pairs.corr("spearman").iloc[0, 1])
    is_clear = gate.admits(len(pairs)) and len(pairs) * correlation**2 / 2 >= ENOUGH_EXPECTED
    return float(correlation) if is_clear and correlation >= _LEAST_CORRELATION else 0
