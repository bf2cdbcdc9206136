"""Censored values such as "> 89", and the numbers that stand for them."""

import itertools
import math
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from ihh_er.base.arrays import Array
from ihh_er.schema.ranges import power_of_ten
from ihh_er.tables.cells import parsing
from ihh_er.tables.cells.parsing import Limit


def limits_among(texts: pa.Array, counts: Array) -> dict[str, Limit]:
    """The texts that are censored numbers, commonest first. Each text has `counts` rows."""
    positions = np.flatnonzero(parsing.matching(texts, parsing.MAY_BE_A_LIMIT))
    commonest = texts.take(positions[np.argsort(-counts[positions], kind="stable")])
    return {text: limit for text in commonest.to_pylist() if (limit := parsing.limit_of(text))}


def stand_ins(limits: Mapping[str, Limit], plain_numbers: Array) -> dict[str, float]:
    """For each limit, its commonest spelling and a number beyond it that no other cell has."""
    taken = set(plain_numbers.tolist())
    spellings: dict[Limit, str] = {}
    for text, limit in limits.items():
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
