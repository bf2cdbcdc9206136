"""The cells among measurements that measure nothing: codes for "missing"."""

import numpy as np

from ihh_er.guess.profile import Profile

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
