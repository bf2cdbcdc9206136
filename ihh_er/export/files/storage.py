"""The type that a column has in a frame, or in a file whose format has types."""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.export.files.names import mentions_a_person
from ihh_er.export.files.parquet_fields import restored_field, saved_field
from ihh_er.tables.cells import parsing
from ihh_er.tables.readers.arrow_types import without_extension

Code: TypeAlias = int | float | str


class Storage(Struct, frozen=True, omit_defaults=True):
    """A column's type, and what its file's dictionary says of it.

    Attributes:
        arrow: The name of Arrow's type for one value.
        dtype: The name of pandas', if it came from a frame.
        categories: Those of a Categorical, as text.
        code_type: The name of Arrow's type for its codes.
        has_nulls: If not, a blank among texts is an empty text.
        title: Its variable label in SAS, Stata or SPSS.
        display: Its format in one of those, or its number format in a workbook.
        width: The type in which one of those stores it, as ReadStat names it.
        value_labels: The code that is stored for each label that rows have.
        field: Its field in a Parquet file, from `saved_field`, if `arrow` does not give its type.
        is_required: Whether a Parquet file declares it `not null`.
        codebook: The codes and labels that the file lists, whether or not a row has them. Among
            numbers, a letter stands for a blank such as Stata's .a.
        blank_codes: The code of each way to write a blank that only the file's program knows.
        missing_ranges: The least and greatest of the values that SPSS takes for missing. None is
            no bound.
        measure, display_width: SPSS's level of measurement, and the width of its column on screen.
    """

    arrow: str = "string"
    dtype: str | None = None
    categories: tuple[str, ...] | None = None
    code_type: str = "int32"
    is_ordered: bool = False
    has_nulls: bool = True
    title: str = ""
    display: str = ""
    width: str = ""
    value_labels: dict[str, Code] = {}
    field: str = ""
    is_required: bool = False
    codebook: tuple[tuple[Code, str], ...] = ()
    blank_codes: dict[str, Code] = {}
    missing_ranges: tuple[tuple[float | str | None, float | str | None], ...] = ()
    measure: str = ""
    display_width: int = 0

    def __post_init__(self) -> None:
        arrow_type(self.arrow)
        arrow_type(self.code_type)
        if self.field:
            restored_field(self.field)

    @property
    def type(self) -> pa.DataType:
        return arrow_type(self.arrow)

    @property
    def is_text(self) -> bool:
        return "string" in self.arrow

    @property
    def largest(self) -> int | None:
        """The whole number up to which it holds every one, if it is a type of numbers."""
        if pa.types.is_integer(self.type):
            return int(np.iinfo(self.type.to_pandas_dtype()).max)
        if pa.types.is_floating(self.type):
            return int(2 / np.finfo(self.type.to_pandas_dtype()).eps)
        return None

    def only(self, labels: Collection[str]) -> Self:
        """With these labels and no others. If one is not of its type, it holds text."""
        fits = self.holds(labels)
        categories = self.categories and tuple(
            dict.fromkeys([*(label for label in self.categories if label in labels), *labels])
        )
        return replace(
            self.without(self.value_labels.keys() - set(labels)),
            arrow=self.arrow if fits else "string",
            dtype=self.dtype if fits or categories else None,
            categories=categories,
        )

    def without(self, words: Collection[str]) -> Self:
        """With nothing to show that any row has these labels or blanks.

        To strike out only those labels would single them out, so they share the fate of the labels
        that no row has. If those are at least as many, the list is a code book that was written
        before the rows, and stays whole. Otherwise, or if it numbers its labels alphabetically as
        Stata's `encode` and R's `factor` do, it may have been made from rows, and only the labels
        that are shown, and those of blanks, stay. So too if one of the others names a person.
        """
        shown = {text: code for text, code in self.value_labels.items() if text not in words}
        blank_codes = {text: code for text, code in self.blank_codes.items() if text not in words}
        of_values = [(code, x.strip()) for code, x in self.codebook if not self._is_blank(code)]
        unused = {label for _, label in of_values} - self.value_labels.keys()
        hidden = len(self.value_labels) - len(shown)
        is_a_code_book = shown and hidden <= len(unused) and not _is_alphabetical(of_values)
        has_names = any(mentions_a_person(x) for _, x in of_values if x not in shown)
        is_whole = (not hidden or is_a_code_book) and not has_names
        gone = {code for code, label in of_values if not is_whole and label not in shown}
        codebook = tuple(entry for entry in self.codebook if entry[0] not in gone)
        return replace(self, value_labels=shown, blank_codes=blank_codes, codebook=codebook)

    def without_labels_of(self, codes: Collection[Code]) -> Self:
        """Without the value labels of these codes, unless they are blanks'."""
        kept = (x for x in self.codebook if x[0] not in codes or self._is_blank(x[0]))
        return replace(self, codebook=tuple(kept))

    def _is_blank(self, code: Code) -> bool:
        is_tag = isinstance(code, str) and self.width != "string"
        return is_tag or self.declares_missing(code) or code in self.blank_codes.values()

    def declares_missing(self, code: Code) -> bool:
        return any(
            code == low
            if isinstance(code, str) or isinstance(low, str) or isinstance(high, str)
            else (low is None or low <= code) and (high is None or code <= high)
            for low, high in self.missing_ranges
        )

    def holds(self, labels: Collection[str]) -> bool:
        """Whether each of these texts spells a value of its type."""
        return self.from_texts(pa.array(list(labels), pa.string())).null_count == 0

    def from_texts(self, texts: pa.Array) -> pa.Array:
        """The values that the texts spell. One that spells none is null."""
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return texts.cast(self.type)
        encoded = texts.dictionary_encode()
        values = [self._from_text(text) for text in encoded.dictionary]
        return pa.array(values, self.type).take(encoded.indices)

    def _from_text(self, text: pa.Scalar) -> object:
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return text.cast(self.type).as_py()
        return None

    def from_numbers(self, numbers: Array) -> pa.Array:
        """The values of numbers, or of the seconds of times and durations. NaN is null."""
        kind = self.type
        if not pa.types.is_temporal(kind):
            return pa.array(numbers, from_pandas=True).cast(kind, safe=False)
        microseconds = pa.array(np.round(numbers * 1e6), from_pandas=True)
        microseconds = microseconds.cast(pa.int64(), safe=False)
        if pa.types.is_duration(kind):
            return microseconds.cast(pa.duration("us")).cast(kind, safe=False)
        stamps = microseconds.cast(pa.timestamp("us"))
        if getattr(kind, "tz", None):  # summer time skips an hour, and shows another twice
            local, is_summer = stamps.to_pandas(), np.ones(len(stamps), bool)
            stamps = pa.array(local.dt.tz_localize(kind.tz, is_summer, "shift_forward"))
        return stamps.cast(kind, safe=False)

    def as_categorical(self, texts: pa.Array) -> pa.DictionaryArray:
        categories = pa.array(self.categories, pa.string())
        categories = pc.unique(pa.concat_arrays([categories, texts.drop_null()]))
        # Made-up identifiers and times have no list, and may be more than the real codes hold.
        codes = pc.index_in(texts, categories).cast(self.code_type if self.categories else "int32")
        values = self.from_texts(categories)
        return pa.DictionaryArray.from_arrays(codes, values, ordered=self.is_ordered)

    def as_series(self, blocks: Sequence[pa.Array]) -> pd.Series:
        cells = pa.chunked_array(blocks)
        if self.dtype == "object":
            return pd.Series(cells.to_pylist(), dtype=object)
        if self.dtype is None or self.categories is not None:
            return cells.to_pandas()
        if self.dtype.endswith("[pyarrow]") and self.dtype != "string[pyarrow]":
            return cells.to_pandas(types_mapper=pd.ArrowDtype)
        if cells.null_count and re.match("u?int|bool$", self.dtype):  # NumPy's hold no blank
            return cells.to_pandas()
        return cells.to_pandas(integer_object_nulls=True).astype(self.dtype)


def _is_alphabetical(codebook: Sequence[tuple[Code, str]]) -> bool:
    """Whether the codes rise with the labels, in the order of their bytes or of their letters."""
    labels = [label for _, label in sorted(codebook, key=lambda x: (isinstance(x[0], str), x[0]))]
    return labels in (sorted(labels), sorted(labels, key=str.casefold))


def spare_codes(codes: Collection[float]) -> Iterator[int]:
    """Numbers that can mean nothing in the list that `codes` come from, best first.

    A number near a code may be one that no row happens to have, and -1, -9 and 999 mean "missing".

    >>> list(itertools.islice(spare_codes([140, 150]), 3))
    [-111, -1111, -11111]
    """
    low, high = min(codes, default=0), max(codes, default=0)
    for ones in (int("1" * digits) for digits in itertools.count(3)):
        if -ones < low:
            yield -ones
        if ones > 10 * high:
            yield ones


def arrow_type(name: str) -> pa.DataType:
    """The type that Arrow prints as `name`. Raises ValueError if it is not a plain one."""
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(*zoned.groups())
    if decimal := re.fullmatch(r"(decimal(?:32|64|128|256))\((\d+), (\d+)\)", name):
        return getattr(pa, decimal[1])(int(decimal[2]), int(decimal[3]))
    return pa.type_for_alias(name)


def stored_as(kind: pa.DataType, dtype: str | None = None) -> Storage:
    """For a column of this type. Lists and other compound values become text."""
    if pa.types.is_dictionary(kind):
        values, code_type = stored_as(kind.value_type, dtype), str(kind.index_type)
        return replace(values, categories=(), code_type=code_type, is_ordered=kind.ordered)
    try:
        return Storage(str(kind), dtype)
    except ValueError:
        return Storage(dtype="object" if dtype == "object" else None)


def in_parquet(field: pa.Field) -> Storage:
    """For a column of a Parquet file. pandas' periods, for one, are modelled as their numbers."""
    storage = stored_as(without_extension(field.type))
    is_named = pa.types.is_dictionary(field.type) or storage.type == field.type
    is_plain = is_named and b"ARROW:extension:name" not in (field.metadata or {})
    saved = "" if is_plain else saved_field(field)
    return replace(storage, field=saved, is_required=not field.nullable)


def texts_of(values: pa.Array) -> pa.Array:
    """Typed values as trimmed text that `Storage.from_texts` reads back.

    A null is empty, and any number of spaces alone is one space, as SPSS writes a blank.
    """
    if pa.types.is_boolean(values.type):
        values = pc.if_else(values, "True", "False")
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    texts = parsing.as_texts(values).fill_null("")
    return pc.if_else(pc.utf8_is_space(texts), " ", pc.utf8_trim_whitespace(texts))
