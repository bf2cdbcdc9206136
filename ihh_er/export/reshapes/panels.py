"""Results in rows of test and value, as one row for each occasion with columns for each test."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from msgspec import Struct
from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows, take
from ihh_er.base.errors import printable
from ihh_er.export.contents import Contents, Plate, PlateRows
from ihh_er.export.gate import Gate
from ihh_er.export.learning.invariants import Invariants
from ihh_er.export.plates.model import count_name
from ihh_er.export.plates.rows import in_order, places
from ihh_er.export.reshapes.reshape import (
    ROW,
    PlateTree,
    RealExport,
    Reshape,
    combined,
    is_repeat,
    named,
    of_kind,
    with_plates,
    with_values,
)
from ihh_er.export.reshapes.unique import Unique, find_unique
from ihh_er.export.rules.evidence import ENOUGH_EXPECTED
from ihh_er.export.rules.names import part_of, spoken
from ihh_er.export.rules.terms import term

_MOST_COLUMNS = 64  # the search for parents takes time in their square
_STRAY = 0.05  # of what chance would give, as in the layout's tests of keys
# A panel has several tests at a time, and two occasions often have one in common. Lists of drugs or
# codes have the first without the second. Both are set by hand.
_FEWEST_TESTS, _FEWEST_IN_COMMON = 1.5, 0.5


class PanelTest(Struct, frozen=True, omit_defaults=True):
    """One test that has columns. A field that is in neither of its lists is blank in its rows.

    Attributes:
        columns: The fields that vary in its rows. The first is blank only if it was not done.
        constants: The value of each field that does not, such as its unit.
    """

    code: int
    columns: tuple[str, ...]
    constants: dict[str, float] = {}


class ResultPanel(Reshape, frozen=True, tag="panel"):
    """Gives a row to each occasion: the rows of one parent that agree in the `shared` fields.

    A test that comes again starts another occasion.

    Attributes:
        key: The field whose labels are the tests.
        has_others: Whether some tests have no columns. Their rows go under their occasion.
        serials: Fields that only number a parent's rows. They are numbered anew, from 1.
        is_shuffled: Whether an occasion's rows come in any order, and not in that of `tests`.
    """

    key: str
    shared: tuple[str, ...]
    tests: tuple[PanelTest, ...]
    has_others: bool = False
    serials: tuple[str, ...] = ()
    is_shuffled: bool = False

    def _columns(self, plate: Plate, test: PanelTest) -> dict[str, str]:
        label = printable(plate.fields[self.key].labels[test.code])
        return {name: part_of(name, f"for {label}") for name in test.columns}

    @property
    def _others(self) -> str:
        return part_of(self.plate, "other tests" if self.tests else "list")

    def _of_each_test(self, plate: Plate) -> list[str]:
        return [name for name in plate.fields if name not in (*self.shared, *self.serials)]

    def plates(self, plates: PlateTree) -> PlateTree:
        plate = named(plates, self.plate)
        fields = {name: plate.fields[name] for name in self.shared}
        for test in self.tests:
            for name, column in self._columns(plate, test).items():
                heading = f"{plate.fields[name].heading}{spoken(column.removeprefix(name))}"
                fields[column] = replace(plate.fields[name], heading=heading)
        sequence = plate.sequence if plate.sequence in self.shared else None
        wide = replace(plate, fields=fields, sequence=sequence, unique=())
        others = {name: plate.fields[name] for name in self._of_each_test(plate)}
        below = [Plate(self._others, self.plate, others)] if self.has_others else []
        return with_plates(plates, self.plate, wide, *below)

    def forward(self, plates: PlateTree, contents: Contents) -> Contents:
        plate, (values, parent) = named(plates, self.plate), contents[self.plate]
        codes, occasion = values[self.key], combined(parent, *(values[x] for x in self.shared))
        has_columns = np.isin(codes, [test.code for test in self.tests])
        turn = pd.Series(codes).groupby(combined(occasion, codes)).cumcount().to_numpy()
        occasion = combined(occasion, turn * has_columns)
        first = np.flatnonzero(~is_repeat(occasion))
        wide = {name: values[name][first] for name in (ROW, *self.shared)}
        for test in self.tests:
            rows = np.flatnonzero(codes == test.code)
            for name, column in self._columns(plate, test).items():
                wide[column] = np.full(len(first), np.nan)
                wide[column][occasion[rows]] = values[name][rows]
        others = PlateRows(take(values, ~has_columns), occasion[~has_columns])
        contents = contents | {self.plate: PlateRows(wide, parent[first]), self._others: others}
        return in_order(self.plates(plates), contents, {})

    def inverse(self, plates: PlateTree, contents: Contents) -> Contents:
        plate, (wide, parent) = named(plates, self.plate), contents[self.plate]
        names, parts = self._of_each_test(plate), []
        for test in self.tests:
            columns = self._columns(plate, test)
            rows = np.flatnonzero(~np.isnan(wide[columns[test.columns[0]]]))
            values = {x: np.full(len(rows), test.constants.get(x, np.nan)) for x in names}
            values |= {name: wide[column][rows] for name, column in columns.items()}
            parts.append(PlateRows(values, rows))
        parts += [contents[self._others]] if self.has_others else []
        occasion = np.concatenate([x.parent for x in parts])
        values = {name: np.concatenate([x.values[name] for x in parts]) for name in names}
        values |= {name: wide[name][occasion] for name in self.shared}
        order = values[plate.sequence] if plate.sequence in names else occasion
        if self.is_shuffled and plate.sequence not in names:
            order = order + np.random.default_rng(len(order)).random(len(order))
        contents = contents | {self.plate: PlateRows(values, parent[occasion])}
        contents = in_order(plates, contents, {self.plate: order})
        serial = places(contents[self.plate].parent)[0] + 1.0
        return with_values(contents, self.plate, dict.fromkeys(self.serials, serial))

    def declare(self, plates: PlateTree, invariants: Invariants) -> None:
        """Declares that an occasion has at least one test."""
        plate, home = named(plates, self.plate), self.plate
        lacks = [term("blank", self._columns(plate, x)[x.columns[0]]) for x in self.tests]
        if self.has_others:
            home = count_name(Plate(self._others, self.plate, {}))
            lacks.append(term("==", home, 0))
        invariants.rules.setdefault(home, []).append(term("and", *lacks))


def find_panel(real: RealExport, plate: Plate) -> Iterator[ResultPanel | Unique]:
    """Yields a panel, if a parent's rows at one time are a usual set of tests with numbers.

    A list that is written out anew at each time is a panel with no columns.
    """
    if not (real.is_a_leaf(plate) and real.has_siblings(plate) and of_kind(plate, "label")):
        return
    (values, parent), gate = real.contents[plate.name], real.gates[plate.name]
    serials = tuple(x for x in of_kind(plate, "number") if _is_serial(values[x], parent))
    times = [x for x in (plate.sequence, *of_kind(plate, "time")) if x and x not in serials]
    occasion = combined(parent, *(values[name] for name in times[:1]))
    key, shares = _key(plate, values, occasion)
    if shares.sum() < _FEWEST_TESTS:
        return
    codes = np.nan_to_num(values[key], nan=-1).astype(int)
    shared = tuple(
        name
        for name in plate.fields
        if name in times[:1] or (name not in serials and _is_shared(values[name], occasion, codes))
    )
    varying = [name for name in plate.fields if name not in (*shared, *serials)]
    tests = _tests({name: values[name] for name in varying}, key, occasion, gate)
    has_numbers = any(x in of_kind(plate, "number") for test in tests for x in test.columns)
    is_wide = np.isin(codes, [test.code for test in tests])
    is_usual = shares @ shares >= _FEWEST_IN_COMMON and _comes_in_sets(codes, occasion)
    if not (has_numbers and is_wide.mean() > 1 / 2 and is_usual):
        tests, is_wide = (), np.zeros(1, bool)
    finest = max(of_kind(plate, "label"), key=lambda name: len(plate.fields[name].labels))
    steps = pd.Series(occasion).groupby(combined(parent, values[finest])).diff()
    is_relisted = np.mean(steps == 1) > 1 / 2
    if (tests or is_relisted) and real.declared.isdisjoint([*varying, *serials]):
        if not real.has_had("link", plate.name):  # or else they were sought before the split
            yield from (
                x for x in find_unique(real, plate) if key in x.fields or x.fields in plate.unique
            )
        tests, is_shuffled = _in_usual_order(tests, codes, occasion)
        yield ResultPanel(plate.name, key, shared, tests, not is_wide.all(), serials, is_shuffled)


def _is_serial(values: Array, parent: Array) -> bool:
    """Tells whether whole numbers never repeat under a parent, though they would by chance."""
    real, shuffled = values, np.random.default_rng(0).permutation(values)
    if (values % 1).any() or is_repeat(combined(parent, real)).any():
        return False
    return bool(is_repeat(combined(parent, shuffled)).sum() >= ENOUGH_EXPECTED)


def _key(plate: Plate, values: Rows, occasion: Array) -> tuple[str, Array]:
    """Finds the label that tells an occasion's rows apart, and the share of them that has each."""
    occasions, counts = occasion.max() + 1, {}
    for name in of_kind(plate, "label"):
        labels = values[name][~is_repeat(combined(occasion, values[name]))]
        counts[name] = np.bincount(labels[~np.isnan(labels)].astype(int)) / occasions
    most = max(x.sum() for x in counts.values())
    in_common = {name: x @ x for name, x in counts.items() if x.sum() >= most * (1 - 2 * _STRAY)}
    # A unit may do nearly as well as its test, but it has fewer labels.
    best = [x for x in in_common if in_common[x] >= max(in_common.values()) * (1 - 2 * _STRAY)]
    key = max(best, key=lambda name: np.count_nonzero(counts[name]))
    return key, counts[key]


def _comes_in_sets(codes: Array, occasion: Array) -> bool:
    """Tells whether occasions have clearly more distinct labels than chance would deal them."""
    shuffled = np.random.default_rng(0).permutation(codes)
    real, by_chance = (combined(occasion, x).max() for x in (codes, shuffled))
    return bool(real - by_chance >= max(_STRAY * real, ENOUGH_EXPECTED))


def _is_shared(values: Array, occasion: Array, codes: Array) -> bool:
    """Tells whether a field goes with the occasion, and does not simply follow from the test."""
    shuffled = np.random.default_rng(0).permutation(values)
    real, by_chance = (combined(occasion, x).max() - occasion.max() for x in (values, shuffled))
    is_of_test = combined(codes, values).max() == combined(codes).max()
    return bool(real <= _STRAY * by_chance and not is_of_test)


def _tests(values: Rows, key: str, occasion: Array, gate: Gate) -> tuple[PanelTest, ...]:
    """Returns the commonest tests that there is room for."""
    tests = list[PanelTest]()
    for code, count in pd.Series(values[key]).value_counts().items():
        rows = values[key] == code
        if count < _STRAY * occasion.max() or not gate.passes(rows):
            continue
        own = {name: x[rows] for name, x in values.items() if not np.isnan(x[rows]).all()}
        constants = {name: float(x[0]) for name, x in own.items() if (x == x[0]).all()}
        columns = [name for name in own if name not in constants]
        # A column that too few people have is blanked, so it cannot show that the test was done.
        is_whole = {
            x: not np.isnan(own[x]).any() and gate.take(rows).limits(own[x], 1e-9) for x in columns
        }
        lead = next(filter(is_whole.get, columns), key)
        columns = [lead, *(name for name in columns if name != lead)]
        if len(columns) + sum(len(x.columns) for x in tests) <= _MOST_COLUMNS:
            tests.append(PanelTest(int(code), tuple(columns), constants))
    return tuple(tests)


def _in_usual_order(
    tests: tuple[PanelTest, ...], codes: Array, occasion: Array
) -> tuple[tuple[PanelTest, ...], bool]:
    """Sorts tests by how many others mostly precede them, and tells whether there is no order."""
    rows = np.full((occasion.max() + 1, len(tests)), np.nan)
    for i, test in enumerate(tests):
        rows[occasion[codes == test.code], i] = np.flatnonzero(codes == test.code)
    follows = np.array([np.sum(x[:, None] > rows, 0) for x in rows.T]).reshape(
        len(tests), len(tests)
    )
    order = np.argsort(np.sum(follows > follows.T, 1), kind="stable")
    # Shuffled rows have half of their pairs against the usual order, and sorted ones have none.
    is_shuffled = np.minimum(follows, follows.T).sum() / 2 > follows.sum() / 4
    return tuple(tests[i] for i in order), bool(is_shuffled)
