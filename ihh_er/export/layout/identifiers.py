"""Made-up identifiers in the pattern of real ones.

An identifier is a function of a counter, so any number of them are distinct with nothing stored.
"""

import itertools
import math
import re
import string
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.export.gate import Gate
from ihh_er.export.layout.groups import STRAY

_SAMPLE = 5_000  # identifiers, among which a shape with a share of _RARE has fifty
_RARE = 0.01  # of the identifiers; a template with fewer may be an accident
_COVERED = 0.9  # of the identifiers, which the templates must describe
_CYCLE = 1_000  # identifiers, among which each shape has exactly its share
_WORD = 2**60  # the most values that are counted through; further characters are hashed
_ROUNDS = 4  # of a Feistel network, which make it look random (Luby and Rackoff 1988)
_READ_AS_OTHER = ("NA", "NULL", "null", "NaN", "nan", "None")  # than text, by pandas
_DIGITS, _UPPER, _LOWER = string.digits, string.ascii_uppercase, string.ascii_lowercase


class Shape(Struct, frozen=True):
    """Identifiers of one length, as the characters that each position may have."""

    alphabets: tuple[str, ...]
    share: float = 1.0

    def __post_init__(self) -> None:
        if not (self.alphabets and all(self.alphabets) and 0 < self.share <= 1):
            raise ValueError("an identifier's shape needs characters, and a share from 0 to 1")

    @property
    def capacity(self) -> int:
        return math.prod(map(len, self.alphabets[: _counted_positions(self.alphabets)]))

    def longer(self) -> "Shape":
        """With one more character, of the sort that is last."""
        sorts = (sort for sort in (_UPPER, _LOWER) if set(self.alphabets[-1]) <= set(sort))
        return Shape((*self.alphabets, next(sorts, _DIGITS)), self.share)

    def within(self, largest: int) -> "Shape | None":
        """Without the leading digits with which a number could pass `largest`, if any is left."""
        sign = self.alphabets[:1] if self.alphabets[0] in ("-", "+") else ()
        digits, limit = self.alphabets[len(sign) :], str(largest)
        highest = "".join(map(max, digits))
        if not highest.isdecimal() or int(highest) <= largest:
            return self
        for i, top in enumerate(limit if len(digits) == len(limit) else ""):
            if lower := "".join(x for x in digits[i] if x < top):
                return Shape((*sign, *limit[:i], lower, *digits[i + 1 :]), self.share)
            if top not in digits[i]:
                break
        return None

    def texts(self, indices: Array) -> Array:
        """The identifiers at these places in the shape's alphabetical order."""
        points = np.empty((len(indices), len(self.alphabets)), np.uint32)
        counted, rest = _counted_positions(self.alphabets), indices.astype(np.uint64)
        for position in reversed(range(len(self.alphabets))):
            alphabet = np.array([ord(letter) for letter in self.alphabets[position]], np.uint32)
            if position < counted:
                rest, choice = np.divmod(rest, len(alphabet))
            else:
                choice = _hashed(indices, position) % len(alphabet)
            points[:, position] = alphabet[choice]
        return points.view(f"U{len(self.alphabets)}")[:, 0]


class Pattern(Struct, frozen=True, omit_defaults=True):
    """How a column's identifiers look. The default is numbers of eight digits.

    Attributes:
        shapes: No identifier fits two of them. The longest is last. With none, it counts from 1.
        rises: Whether the identifiers rise with the rows of the file.
        is_counter: Whether they also leave no gaps.
    """

    shapes: tuple[Shape, ...] = (Shape((_DIGITS[1:], *[_DIGITS] * 7)),)
    rises: bool = False
    is_counter: bool = False

    def __post_init__(self) -> None:
        if len(self.shapes) >= _CYCLE:
            raise ValueError("a pattern of identifiers has too many shapes")

    def texts(self, ranks: Array, size: int, seed: int) -> pa.Array:
        """A different identifier for each rank from 0, of which about `size` will be used."""
        if not self.shapes:
            return pa.array(ranks + 1).cast(pa.string())
        shapes = self._wide_enough(size)
        period = max(size, len(shapes)) if self.rises else _CYCLE
        counts = np.array([1 + int(shape.share * (period - len(shapes))) for shape in shapes])
        if self.rises:
            choices = np.searchsorted(counts.cumsum()[:-1], ranks, side="right")
            places = ranks - (counts.cumsum() - counts)[choices]
        else:
            choices, places = _in_turn(ranks, counts)

        texts, is_beyond = np.empty(len(ranks), object), np.zeros(len(ranks), bool)
        for choice, shape in enumerate(shapes):
            rows = np.flatnonzero(choices == choice)
            own_seed = seed + _ROUNDS * choice
            indices = self._indices(places[rows], shape, int(counts[choice]), own_seed)
            is_beyond[rows] = indices >= shape.capacity
            texts[rows] = shape.texts(indices)
        is_beyond |= np.asarray(pc.is_in(pa.array(texts, pa.string()), pa.array(_READ_AS_OTHER)))
        if is_beyond.any():  # longer than every shape, and so like none of their identifiers
            prefix = shapes[-1].texts(np.array([shapes[-1].capacity - 1]))[0]
            texts[is_beyond] = [f"{prefix}{rank}" for rank in ranks[is_beyond]]
        return pa.array(texts, pa.string())

    def within(self, largest: int, size: int) -> "Pattern":
        """The pattern with no number past `largest`, or a count from 1 if `size` do not fit it."""
        shapes = tuple(filter(None, (shape.within(largest) for shape in self.shapes)))
        pattern = self if shapes == self.shapes else replace(self, shapes=_as_shares(shapes))
        fits = all(shape.within(largest) == shape for shape in pattern._wide_enough(size))
        return pattern if shapes and fits else Pattern(())

    def _wide_enough(self, size: int) -> Sequence[Shape]:
        shapes = self.shapes
        while any(shape.capacity < shape.share * size for shape in shapes):
            shapes = tuple(shape.longer() for shape in shapes)
        return shapes

    def _indices(self, places: Array, shape: Shape, expected: int, seed: int) -> Array:
        if self.rises:  # twice as many as expected still fit
            gap = 1 if self.is_counter else max(1, shape.capacity // (2 * expected))
            places = np.minimum(places, shape.capacity // gap + 1)
            return places * gap + (_hashed(places, seed) % gap).astype(np.int64)
        fits = places < shape.capacity
        return np.where(fits, _permuted(places * fits, shape.capacity, seed), places)


def _in_turn(ranks: Array, counts: Array) -> tuple[Array, Array]:
    """Each rank's shape, and its place in that shape. Any run of ranks has each shape's share."""
    shapes = np.repeat(np.arange(len(counts)), counts)
    places = np.concatenate([np.arange(count) for count in counts])
    turns, slots = np.divmod(ranks, counts.sum())
    chosen = np.argsort((places + 1) / counts[shapes], kind="stable")[slots]
    return shapes[chosen], turns * counts[shapes[chosen]] + places[chosen]


def _counted_positions(alphabets: Sequence[str]) -> int:
    return int(np.count_nonzero(np.cumsum(np.log2([*map(len, alphabets)])) <= math.log2(_WORD)))


def _hashed(numbers: Array, seed: int) -> Array:
    """The mixing function of SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = numbers.astype(np.uint64) + (seed + 1) * 0x9E3779B97F4A7C15 % 2**64
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def _permuted(numbers: Array, size: int, seed: int) -> Array:
    """A permutation of `range(size)`: a Feistel network, repeated until the result is in range."""
    half = (max(size - 1, 1).bit_length() + 1) // 2
    mask = (1 << half) - 1
    permuted, waiting = numbers.astype(np.uint64), np.arange(len(numbers))
    while len(waiting):
        left, right = permuted[waiting] >> half, permuted[waiting] & mask
        for round_ in range(_ROUNDS):
            left, right = right, left ^ (_hashed(right, seed + round_) & mask)
        permuted[waiting] = (left << half) | right
        waiting = waiting[permuted[waiting] >= size]
    return permuted.astype(np.int64)


def pattern_of(texts: pa.Array, gate: Gate, in_order: pa.Array) -> Pattern:
    """The pattern of distinct identifiers, avoiding the real ones where it has room to.

    Args:
        gate: With the person that each belongs to. What too few of them share is left out.
        in_order: Some of them, in the order in which they first appear in their file.
    """
    chosen = np.sort(np.random.default_rng(0).permutation(len(texts))[:_SAMPLE])
    sample = np.array(texts.take(chosen).to_pylist(), object)
    gate = Gate(gate.people[chosen], max(gate.min_people, 2))  # one identifier is no pattern
    rises, is_counter = _rise(in_order[:_SAMPLE].to_pylist())
    groups = _grouped(sample, gate)
    total = sum(map(len, groups))
    shapes = [Shape(_alphabets(sample[x], gate.take(x)), len(x) / total) for x in groups]
    if not shapes:
        are_numbers = all(re.fullmatch(r"[\d.,]+", text) for text in sample)
        prefix = () if are_numbers else ("I", "D")
        shapes = [Shape((*prefix, *Pattern().shapes[0].alphabets))]
    shapes = _apart_from(texts, shapes[-1:] if is_counter else shapes, len(shapes) > 1)
    return Pattern(_as_shares(shapes), rises, is_counter)


def _as_shares(shapes: Sequence[Shape]) -> tuple[Shape, ...]:
    """The shapes, with shares that add up to 1."""
    total = sum(shape.share for shape in shapes)
    return tuple(Shape(shape.alphabets, shape.share / total) for shape in shapes)


def _rise(texts: Sequence[str]) -> tuple[bool, bool]:
    """Whether the identifiers rise, and whether most rise by one."""
    steps = list(itertools.pairwise(texts))
    falls = sum((len(a), a) > (len(b), b) for a, b in steps)
    by_one = sum(_last_number(b) - _last_number(a) == 1 for a, b in steps)
    rises = len(steps) > 1 and falls <= STRAY * len(steps)
    return rises, rises and by_one > (1 - STRAY) * len(steps)


def _last_number(text: str) -> int:
    return int(["0", *re.findall(r"[0-9]{1,18}", text)][-1])


# From the most to the least particular: letters as they are, as letters, and as any character.
_TEMPLATES: tuple[Callable[[str], str], ...] = (
    lambda text: re.sub(r"\d", "0", text),
    lambda text: re.sub(r"\d", "0", re.sub(r"[^\W\d_]", "a", text)),
    lambda text: re.sub(r"[^\W_]", "0", text),
)


def _grouped(texts: Array, gate: Gate) -> list[Array]:
    """The positions of the identifiers by template, shortest first, under the first that fit."""
    for template in _TEMPLATES:
        by_template = defaultdict(list)
        for position, text in enumerate(texts):
            by_template[len(text), template(text)].append(position)
        groups = [np.array(group) for _, group in sorted(by_template.items())]
        groups = [x for x in groups if len(x) >= _RARE * len(texts) and gate.take(x).passes()]
        if sum(map(len, groups)) >= _COVERED * len(texts):
            break
    return groups


def _alphabets(group: Array, gate: Gate) -> tuple[str, ...]:
    """At each position the characters seen, or their whole classes if any is of few people."""
    columns = list(zip(*group, strict=True))
    varying = {letter for column in columns if len(set(column)) > 1 for letter in column}
    is_hex = varying <= set(string.hexdigits)
    classes = [_DIGITS, _UPPER[: 6 if is_hex else None], _LOWER[: 6 if is_hex else None]]
    alphabets = list[str]()
    for column in columns:
        seen = set(column)
        alphabet = "".join(sorted(seen))
        if len(gate.common(np.array(column, object))) < len(seen):
            alphabet = "".join(c for c in classes if seen & set(c)) or _UPPER
            starts_a_number = not alphabets or not alphabets[-1].isdecimal()
            if starts_a_number and "0" not in seen:
                alphabet = alphabet.removeprefix("0")
        alphabets.append(alphabet)
    return tuple(alphabets)


def _apart_from(real: pa.Array, shapes: Sequence[Shape], lengths_vary: bool) -> list[Shape]:
    """The shapes, each moved to where no real identifier is, or left out if those crowd it."""
    lengths, apart = pc.utf8_length(real).to_numpy(), list[Shape]()
    for shape in shapes:
        others = [other for other in (*shapes, *apart) if other is not shape]
        rooms = _rooms(shape, real.filter(lengths == len(shape.alphabets)))
        rooms = [room for room in rooms if not any(_overlap(room, other) for other in others)]
        ample = [room for room in rooms if len(real) <= STRAY * room.capacity] or rooms[-1:]
        if ample and ample[0].capacity >= shape.share * len(real):
            apart.append(ample[0])
        elif shape.share * len(real) <= STRAY * shape.capacity:
            apart.append(shape)
    if apart or not lengths_vary:
        return apart or list(shapes)
    return _apart_from(real, [shapes[-1].longer()], lengths_vary)


def _rooms(shape: Shape, real: pa.Array) -> list[Shape]:
    """The shape with a leading digit that no real one has, keeping less and less of its prefix."""
    alphabets, rooms = shape.alphabets, []
    lead = next((i for i, alphabet in enumerate(alphabets) if len(alphabet) > 1), 0)
    for position in range(lead, -1, -1):
        if not alphabets[position].isdecimal():
            break
        alike = real.filter(pc.starts_with(real, "".join(alphabets[:position])))
        used = pc.unique(pc.utf8_slice_codeunits(alike, position, position + 1)).to_pylist()
        free = "".join(digit for digit in _DIGITS[1:] if digit not in used)
        rest = [
            _DIGITS if alphabet.isdecimal() and (len(alphabet) > 1 or i < lead) else alphabet
            for i, alphabet in enumerate(alphabets)
        ]
        if free:
            rooms.append(Shape((*alphabets[:position], free, *rest[position + 1 :]), shape.share))
    return rooms


def _overlap(shape: Shape, other: Shape) -> bool:
    pairs = zip(shape.alphabets, other.alphabets, strict=False)
    return len(shape.alphabets) == len(other.alphabets) and all(set(a) & set(b) for a, b in pairs)
