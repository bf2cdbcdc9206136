"""Whether whole numbers are spread as amounts are, or as the numbers given to things are.

An amount's density is smooth, so values repeat about as often as they fall side by side, and it
thins out towards the largest. Keys and codes are dealt out flatly or in blocks, and they repeat
either never or far more than their neighbours explain.
"""

import math
from functools import cached_property

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.guess.profile import MOST

_NEIGHBOURS = 5  # steps on each side, over which the density is taken to be even
_SURE = 7  # expected repeats; the chance of seeing none is then 0.001
_TAIL = 0.15  # of the gaps; a normal's are three times as wide there as at its centre
_LOG_GAP_SD = math.pi / math.sqrt(6)  # of the logarithm of an exponential variable
_GAPS_PER_STRETCH, _MOST_STRETCHES = 15, 20  # a stretch's width is then good to about a quarter
_WIDER, _Z_SCORE = 1.5, 2.5  # for the tail's gaps; flat numbers pass about once in a hundred
_ROUNDED = 0.4  # of the numbers; chance gives a tenth, and counting in fives a half
_SMALL = 250  # above any age, and nearly any pulse, pressure or height
_KOLMOGOROV = 1.36  # the 5% point of his statistic, times the root of the sample's size
_VALLEY = 6  # times thinner than on both sides, which that noise does not reach


class WholeNumbers:
    """Distinct numbers in rising order, with the rows that have each."""

    def __init__(self, numbers: Array, counts: Array) -> None:
        is_whole = numbers % 1 == 0
        self._numbers, self._counts = numbers[is_whole], counts[is_whole]

    @property
    def are_long(self) -> bool:
        """Whether they have nine digits or more, or all the same seven or eight."""
        low, high = self._numbers[[0, -1]]
        has_one_width = low >= 1e6 and int(math.log10(low)) == int(math.log10(high))
        return bool(has_one_width or np.median(np.abs(self._numbers)) >= 1e8)

    @property
    def are_short(self) -> bool:
        """Whether most have four digits or fewer. Larger amounts are never spread flatly."""
        return bool(np.median(self._numbers) < 10_000)

    @property
    def have_both_signs(self) -> bool:
        """Whether there are more negative ones than codes for "missing" would explain."""
        return bool(np.count_nonzero(self._numbers < 0) > 3 and self._numbers[-1] > 0)

    @property
    def are_like_ages(self) -> bool:
        """Whether they are small, with gaps. Keys that small would leave few numbers out."""
        return bool(self._numbers[-1] < _SMALL and len(self._ticks) < MOST * self._ticks[-1])

    @property
    def have_many_widths(self) -> bool:
        """As populations do. Of keys dealt out flatly, only two widths can have a tenth each."""
        widths = np.log10(np.abs(self._numbers).clip(1)).astype(int)
        is_countable = np.median(widths) < 10  # as the people of the world are
        return bool(is_countable and np.sum(np.bincount(widths) > len(widths) / 10) > 2)

    @property
    def are_scattered(self) -> bool:
        """Whether they leave most of their range unused, and are short or not spread flatly."""
        low, span, size = self._numbers[0], np.ptp(self._numbers), len(self._numbers)
        gap = np.abs((self._numbers - low) / span - np.linspace(0, 1, size)).max()
        is_uneven = gap > _KOLMOGOROV / math.sqrt(size) and not self._come_in_blocks
        return bool(size < span / 2 and (self.are_short or is_uneven))

    def mirrored(self) -> "WholeNumbers":
        return WholeNumbers(self._numbers[[0, -1]].sum() - self._numbers[::-1], self._counts[::-1])

    @cached_property
    def _ticks(self) -> Array:
        """Their positions on the coarsest grid that holds them."""
        offsets = (self._numbers - self._numbers[0]).clip(max=2**62).astype(np.int64)
        return offsets // np.gcd.reduce(offsets)

    @cached_property
    def _repeats(self) -> tuple[float, float]:
        """The pairs of equal rows, and how many the pairs of neighbours suggest.

        The commonest value is left out, since an amount may have a heap, at 0 for instance.
        """
        counts = self._counts.copy()
        counts[counts.argmax()] = 1
        rows_up_to = counts.cumsum()
        last_neighbour = np.searchsorted(self._ticks, self._ticks + _NEIGHBOURS, "right") - 1
        neighbours = counts @ (rows_up_to[last_neighbour] - rows_up_to)
        return counts @ (counts - 1) / 2, neighbours / (2 * _NEIGHBOURS)

    @property
    def avoid_repeats(self) -> bool:
        seen, expected = self._repeats
        return expected >= _SURE and seen < expected / _SURE

    @property
    def repeat_by_chance(self) -> bool:
        """Rounding makes up to three times as many. Numbers under 1,000 need show no repeat."""
        seen, expected = self._repeats
        return seen <= 3 * expected + 2 and (seen >= 3 or self._numbers[-1] < 1_000)

    @property
    def are_rounded(self) -> bool:
        """Whether many end in 0, where one in ten would by chance. Keys may go up in tens."""
        tens, hundreds = (np.mean(self._numbers % unit == 0) for unit in (10, 100))
        return bool(_ROUNDED < tens < 1 or hundreds == 1)

    @property
    def are_evenly_spaced(self) -> bool:
        """As centimetres made from inches are. The gaps of random numbers vary twice as much."""
        gaps = np.diff(self._ticks)
        central = gaps[len(gaps) // 4 : -len(gaps) // 4]
        return bool(central.std() < 0.5 * central.mean())

    @property
    def thin_out(self) -> bool:
        """Whether the gaps widen beyond chance towards the top, or both ends, and not between."""
        log_gaps = np.log(np.diff(self._numbers))
        tail = math.ceil(_TAIL * len(log_gaps))
        central = log_gaps[len(log_gaps) // 4 : -len(log_gaps) // 4]
        upper, lower = (end.mean() - central.mean() for end in (log_gaps[-tail:], log_gaps[:tail]))
        z_scores = [
            widening / (_LOG_GAP_SD * math.sqrt(1 / gaps + 1 / len(central)))
            for widening, gaps in ((upper, tail), ((upper + lower) / 2, 2 * tail))
        ]
        return upper > math.log(_WIDER) and max(z_scores) > _Z_SCORE and not self._come_in_blocks

    @property
    def _come_in_blocks(self) -> bool:
        """Whether most of their span is one gap, or some stretch is far thinner than each side."""
        inner = self._numbers[len(self._numbers) // 10 : -len(self._numbers) // 10]
        if np.diff(inner).max() > np.ptp(inner) / 2:
            return True
        stretches = np.clip(len(self._numbers) // _GAPS_PER_STRETCH, 3, _MOST_STRETCHES)
        widths = np.diff(np.quantile(self._numbers, np.linspace(0, 1, stretches + 1)))
        before, after = np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1]
        return bool((widths > _VALLEY * np.maximum(before, after)).any())
