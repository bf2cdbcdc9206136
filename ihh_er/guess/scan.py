"""The one pass over the data that the guesses of kinds need, which takes bounded memory.

It counts each column's values, keeps an even sample of the rows, and notes on each table the
decimal marks and date orders that its columns show, so that reading them needs no look ahead.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.arrays import Array
from ihh_er.base.limits import MAX_LABELS
from ihh_er.base.progress import progress
from ihh_er.guess.odd_numbers import MISSING_CODES
from ihh_er.guess.profile import Profile
from ihh_er.schema.column import FEW
from ihh_er.schema.spec import ColumnSpec, Spec
from ihh_er.tables.cells import parsing, times
from ihh_er.tables.cells.blanks import Blanks, means_no_number
from ihh_er.tables.cells.cell_reader import distinct_cells
from ihh_er.tables.cells.chunks import no_rows, require
from ihh_er.tables.cells.conventions import DATE_ORDERS, DECIMAL_MARKS
from ihh_er.tables.readers.sources import FrameTable
from ihh_er.tables.readers.table import BATCH_ROWS, Batch, Table

_MOST_VALUES = 2 * MAX_LABELS  # spellings, of which several may be one label
_MOST_ODD_VALUES = 1_000  # that are still counted after that
_MOST_CELLS = 1 << 22  # of one block, and of the sample: some tens of megabytes
# Among ten million rows with five to a key, 20,000 still hold 80 pairs that share one.
_SAMPLE_ROWS = 20_000
_CODE = "|".join(map(str, MISSING_CODES))
_ODD_TEXT = rf"^\D*$|^\s*({_CODE})([.,]0*)?\s*$|({parsing.MAY_BE_A_LIMIT})"
_MAY_BE_A_NUMBER = r"^\W*\d[^A-Za-z:/-]*([eE][+-]?\d+)?\W*$"  # far quicker than parsing it

_SampleTexts = Callable[[], pa.DictionaryArray]


def scan(
    tables: Sequence[Table], names: Sequence[str], spec: Spec, whole: bool = True
) -> dict[str, Profile]:
    """A profile of each named column.

    Unless `whole`, a frame of Categoricals is left after one block, since that has every label.
    """
    tallies = [_Tally(spec.column(name)) for name in names]
    sample = _Sample(min(_SAMPLE_ROWS, _MOST_CELLS // (2 * len(names))))
    with progress("Surveying") as bar:
        for table in tables:
            positions = [require(table, name, spec)[0] for name in names]
            for block in _visits(table, positions, spec):
                for tally, position, cells in zip(tallies, positions, block, strict=True):
                    tally.add(cells, table, position)
                sample.add(block, table)
                bar.update(len(block[0]))
                are_listed = all(pa.types.is_dictionary(cells.type) for cells in block)
                if not whole and are_listed and isinstance(table, FrameTable):
                    break
    if not sample.rows_seen:
        raise no_rows(tables[0].name)
    return {
        name: tally.profile(tally.rules.origin or name, functools.partial(sample.texts, i))
        for i, (name, tally) in enumerate(zip(names, tallies, strict=True))
    }


def _visits(table: Table, positions: Sequence[int], spec: Spec) -> Iterator[Batch]:
    """In a table of counts, a row comes as many times as it takes to show that it is common."""
    if not spec.count:
        yield from _blocks(table, positions)
        return
    for *block, cells in table.batches([*positions, require(table, spec.count, Spec())[0]]):
        counts = np.fmax(*parsing.numbers(cells.cast(pa.string())))  # the fit refuses a bad one
        repeats = np.where(counts >= 0, np.ceil(counts.clip(max=FEW)), 1).astype(int)
        if len(rows := np.arange(len(counts)).repeat(repeats)):
            yield [column.take(rows) for column in block]


def _blocks(table: Table, positions: Sequence[int]) -> Iterator[Batch]:
    """The table's batches. A text file's are small, and are joined to share the cost of a call."""
    least_rows = min(BATCH_ROWS, _MOST_CELLS // len(positions)) if table.is_text else 0
    pending: list[Batch] = []
    for batch in table.batches(positions):
        pending.append(batch)
        if sum(len(cells) for cells, *_ in pending) >= least_rows:
            yield _joined(pending)
            pending = []
    if pending:
        yield _joined(pending)


def _joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    return [pa.concat_arrays(parts) for parts in zip(*batches, strict=True)]


class _Sample:
    """Every row has the same chance to be in it. It holds all rows, or over half of `size`."""

    def __init__(self, size: int) -> None:
        self.rows_seen, self._size, self._rng = 0, size, np.random.default_rng(0)
        self._chance = 1.0
        self._parts: list[tuple[Table, Batch]] = []

    def add(self, block: Batch, table: Table) -> None:
        self.rows_seen += len(block[0])
        while self._chance * self.rows_seen > self._size:
            self._chance /= 2
            self._parts = [(source, self._thinned(part, 0.5)) for source, part in self._parts]
        self._parts.append((table, self._thinned(block, self._chance)))

    def _thinned(self, block: Batch, chance: float) -> Batch:
        rows = pa.array(np.flatnonzero(self._rng.random(len(block[0])) < chance))
        return [cells.take(rows) for cells in block]

    def texts(self, column: int) -> pa.DictionaryArray:
        parts = []
        for table, block in self._parts:
            values, index = distinct_cells(block[column], table)
            parts.append(pa.DictionaryArray.from_arrays(index.astype(np.int32), _texts(values)))
        return pa.concat_arrays(parts)


class _Tally:
    """Counts a column's values. Past a limit it counts only blanks, codes, limits and the ends."""

    def __init__(self, rules: ColumnSpec) -> None:
        self.rules, self._blanks = rules, Blanks(rules)
        self._by_type: dict[pa.DataType, tuple[pa.Array, Array]] = {}  # values, and their counts
        self._is_complete = True
        self._is_listed = self._is_ordered = self._is_from_text = False

    def add(self, cells: pa.Array, table: Table, position: int) -> None:
        self._is_from_text |= table.is_text
        if pa.types.is_dictionary(cells.type):
            self._is_listed, self._is_ordered = True, cells.type.ordered
        if self._is_complete or self._is_listed:
            values, index = distinct_cells(cells, table)
            self._note_conventions(values, table, position, may_be_dates=True)
        else:
            numbers = _plain_numbers(cells)
            self._note_conventions(cells, table, position, may_be_dates=numbers is None)
            values, index = distinct_cells(cells.filter(self._is_odd(cells, numbers)), table)
        self._merge(values, _counts(index, len(values)))

    def _note_conventions(
        self, values: pa.Array, table: Table, position: int, *, may_be_dates: bool
    ) -> None:
        for conventions in (DECIMAL_MARKS, DATE_ORDERS) if may_be_dates else (DECIMAL_MARKS,):
            key = position, conventions.key
            if table.is_text and not table.conventions.get(key):
                table.conventions[key] = conventions.shown_by(values, self._blanks)

    def _merge(self, values: pa.Array, counts: Array) -> None:
        if earlier := self._by_type.get(values.type):
            values = pa.concat_arrays([earlier[0], values])
            values, counts = _summed(values, np.append(earlier[1], counts))
        self._is_complete &= len(values) <= _MOST_VALUES
        if not self._is_complete:
            odd = np.flatnonzero(self._is_odd(values, _plain_numbers(values)))
            commonest = odd[np.argsort(-counts[odd], kind="stable")[:_MOST_ODD_VALUES]]
            values, counts = values.take(commonest), counts[commonest]
        self._by_type[values.type] = values, counts

    def _is_odd(self, cells: pa.Array, numbers: Array | None) -> Array:
        """Which cells are still counted past the limit. `numbers` are their `_plain_numbers`."""
        if numbers is not None:
            is_odd = np.isnan(numbers) | np.isin(numbers, [*MISSING_CODES, *self._blanks.numbers])
            others = numbers[~is_odd]  # whose ends show whether a code lies apart from them
            return is_odd | np.isin(numbers, [others.min(initial=np.inf), others.max(initial=0)])
        if not parsing.is_text(cells):
            return cells.is_null().to_numpy(zero_copy_only=False)
        codes = [rf"^\s*\Q{code}\E\s*$" for code in self.rules.missing]
        return parsing.matching(cells, "|".join([_ODD_TEXT, *codes]))

    def profile(self, heading: str, sample_texts: _SampleTexts) -> Profile:
        values, texts, counts = self._counted(sample_texts)
        is_nan = values != values
        is_blank = (pc.binary_length(texts).to_numpy() == 0) | is_nan
        if self.rules.missing:
            is_blank |= np.array([value in self._blanks for value in values], bool)
        numbers = _numbers(texts)
        is_absent = np.isnan(numbers) & ~is_blank
        is_absent[is_absent] = list(map(means_no_number, values[is_absent]))

        def without(is_dropped: Array) -> Profile:
            return Profile(
                heading,
                self.rules,
                values[~is_dropped],
                texts.filter(pa.array(~is_dropped)),
                numbers[~is_dropped],
                counts[~is_dropped],
                blanks=int(counts[is_dropped].sum()),
                sample_texts=sample_texts,
                is_complete=self._is_complete,
                is_listed=self._is_listed,
                is_ordered=self._is_ordered,
                is_from_text=self._is_from_text,
            )

        # NA and its like are blanks among numbers and dates, and labels among labels.
        profile = without(is_blank | is_absent)
        if not is_absent.any() or _holds_numbers_or_times(profile):
            return profile
        return without(is_blank)

    def _counted(self, sample_texts: _SampleTexts) -> tuple[Array, pa.Array, Array]:
        """The values, their texts and their counts. The sample makes up for any not counted."""
        parts = list(self._by_type.values())
        values = [value for part, _ in parts for value in part.to_pylist()]
        texts = pa.concat_arrays([_texts(part) for part, _ in parts])
        counts = np.concatenate([part_counts for _, part_counts in parts])
        if not self._is_complete:
            sample = sample_texts()
            in_sample = np.bincount(sample.indices.to_numpy(), minlength=len(sample.dictionary))
            is_new = pc.index_in(sample.dictionary, texts).is_null().to_numpy(zero_copy_only=False)
            new_texts = sample.dictionary.filter(is_new)
            values += new_texts.to_pylist()
            texts = pa.concat_arrays([texts, new_texts])
            counts = np.append(counts, in_sample[is_new])
        distinct, totals = _summed(texts, counts)
        first_spellings = pc.index_in(distinct, texts).to_numpy()
        return np.fromiter(values, object)[first_spellings], distinct, totals


def _holds_numbers_or_times(profile: Profile) -> bool:
    is_all_numbers = not profile.is_stray.any() and not profile.limits
    is_measured = profile.holds_numbers and (profile.has_fractions or profile.distinct > FEW)
    return is_all_numbers or is_measured or profile.holds_dates or profile.holds_clock_times


def _counts(index: Array, size: int) -> Array:
    """Of each position. To compare bytes with one value takes a tenth of the time of `bincount`."""
    if index.itemsize == 1 and size < 10:
        return np.array([np.count_nonzero(index == position) for position in range(size)])
    return np.bincount(index, minlength=size)


def _summed(values: pa.Array, counts: Array) -> tuple[pa.Array, Array]:
    """The distinct values in the order that they came, and the total count of each."""
    encoded = values.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, np.bincount(encoded.indices.to_numpy(), counts).astype(np.int64)


def _texts(values: pa.Array) -> pa.Array:
    """Trimmed, and empty for a null."""
    values = times.as_written(values) if times.is_dated(values) else values
    texts = pc.replace_substring(parsing.as_texts(values).fill_null(""), "\0", " ")
    return pc.utf8_trim_whitespace(texts)


def _plain_numbers(cells: pa.Array) -> Array | None:
    """The cells' numbers, if each is blank or a number as Python writes one."""
    if parsing.is_text(cells):
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
    elif not parsing.is_numeric(cells):
        return None
    try:
        parsing.floats(cells[:1])  # Arrow goes through all of the cells before it fails
        return parsing.floats(cells)
    except pa.ArrowInvalid:
        return None


def _numbers(texts: pa.Array) -> Array:
    """Each text's number under either decimal mark, or NaN."""
    numbers = _plain_numbers(texts)
    if numbers is not None:
        return np.where(np.isfinite(numbers), numbers, np.nan)
    numbers = np.full(len(texts), np.nan)
    may_be_number = parsing.matching(texts, _MAY_BE_A_NUMBER)
    if may_be_number.any():
        numbers[may_be_number] = np.fmin(*parsing.numbers(texts.filter(may_be_number)))
    return numbers
