"""Two ways of writing a column, such as day first and month first, and which one it shows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ihh_er.base.arrays import Array
from ihh_er.tables.cells import parsing, times
from ihh_er.tables.cells.blanks import Blanks

_PAST_TWELVE = r"(1[3-9]|[23]\d)"  # a day that cannot be a month
_MOST_EXAMINED = 2_000  # telling cells of one batch; a single one would settle a consistent column


class Conventions(NamedTuple):
    """Two conventions, under which one text can have two meanings.

    Attributes:
        key: The spec's key that states one of the `names`.
        read: From texts to their values under each, with the shape (2, texts).
        telling: A pattern for the texts that only one of them may be able to read.
        otherwise: The remedy if the texts follow neither.
    """

    key: str
    names: tuple[str, str]
    read: Callable[[pa.Array], Array]
    telling: str
    otherwise: str = ""

    def shown_by(self, values: pa.Array, blanks: Blanks) -> set[int]:
        """The conventions that alone can read one of these values."""
        if not parsing.is_text(values):
            return set()
        texts = values.filter(parsing.matching(values, self.telling))[:_MOST_EXAMINED]
        if not len(texts):
            return set()
        is_readable = np.isfinite(self.read(texts.cast(pa.string())))
        alone = (texts.filter(is_readable[i] & ~is_readable[1 - i]) for i in (0, 1))
        return {i for i, own in enumerate(alone) if any(x.as_py() not in blanks for x in own)}


DECIMAL_MARKS = Conventions(
    "decimal",
    (".", ","),
    parsing.numbers,
    # A mark that cannot part thousands, or two marks.
    r"^\W*((0?|\d{4,}|\d+\W\d[\d\W]*)[.,]\d|\d+[.,](\d{0,2}(\D|$)|\d{4}))",
)
DATE_ORDERS = Conventions(
    "dates",
    ("day-first", "month-first"),
    lambda texts: times.from_texts(texts).days,
    rf"^\W*({_PAST_TWELVE}\W+\d\d?|\d\d?\W+{_PAST_TWELVE})\W+\d",
    ' If the year comes first, give the column a `format` such as "%y-%m-%d".',
)
