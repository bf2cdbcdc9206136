"""The cells among measurements that measure nothing: codes for "missing", and censored values."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ihh_er.schema.ranges import power_of_ten
from ihh_er.tables.cells.parsing import Limit
from ihh_er.tables.kinds.profile import Profile

# As the code books of NHAMCS, NHANES, eICU and their like write "not recorded".
MISSING_CODES = (
    *(-9999, -999, -99, -9, -8, -7, -1, 99),
    *(777, 888, 998, 999, 7777, 8888, 9998, 9999, 77777, 88888, 99998, 99999),
)

_APART = 2  # a code that is this many times as far from 0 as any value is not the end of a tail
_HEAP = 5  # rows, below which being commoner than a neighbour is chance


def missing_codes(profile: Profile) -> dict[int, int]:
    """The usual codes for a missing value that lie apart from the other numbers, with their rows.

    A negative one does where nothing else is negative, except for -1 beside a whole 0.
    """
    numbers, counts = profile.by_number
    is_code = np.isin(numbers, MISSING_CODES)
    if is_code.all():
        return {}
    low, high = numbers[~is_code][[0, -1]]
    reach = _APART * max(-low, high)
    return {
        int(code): int(rows)
        for code, rows in zip(numbers[is_code], counts[is_code], strict=True)
        if (code < 0 <= low and not _continues_the_numbers(code, profile))
        or (abs(code) >= 99 and abs(code) > reach)
    }


def _continues_the_numbers(code: float, profile: Profile) -> bool:
    return code == -1 and 0 in profile.by_number[0] and not profile.has_fractions


def has_doubtful_minus_one(profile: Profile) -> bool:
    """Whether -1 is the least value, comes just before 0, and is too common for a tail's end."""
    numbers, counts = profile.by_number
    is_value = ~np.isin(numbers, list(missing_codes(profile)))
    numbers, counts = numbers[is_value], counts[is_value]
    if numbers[:2].tolist() != [-1, 0]:
        return False
    return bool(counts[0] >= max(_HEAP, _APART * counts[1]))


def stand_ins(profile: Profile) -> dict[str, float]:
    """For each limit, its commonest spelling and a number beyond it that no other cell has."""
    taken = set(profile.by_number[0].tolist())
    spellings: dict[Limit, str] = {}
    for text, limit in profile.limits.items():
        spellings.setdefault(limit, text)
    numbers = {}
    for limit in sorted(spellings):
        number = next(number for number in _beyond(limit) if number not in taken)
        taken.add(number)
        numbers[spellings[limit]] = number
    return numbers


def _beyond(limit: Limit) -> Iterator[float]:
    """One unit of its last digit beyond it, then half of that, and so on: 90 for "> 89".

    Below a positive limit they stay positive, so "<0.01" gives the customary half of it.
    """
    if limit.is_inclusive:
        yield limit.number
    for halvings in itertools.count():
        gap = math.ldexp(1 / power_of_ten(limit.number), -halvings)
        number = float(f"{limit.number + limit.side * gap:.15g}")
        if number == limit.number:  # no float is nearer
            yield math.nextafter(number, limit.side * math.inf)
        elif number > 0 or limit.number <= 0:
            yield number
