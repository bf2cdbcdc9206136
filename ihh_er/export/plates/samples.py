"""Nested samples of people, so that one very large table does not starve the others.

The first sample has every plate, for as many people as the largest table allows. Each further one
has more people, and only the plates and fields whose tables were read for all of them.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ihh_er.base.arrays import Array, Rows
from ihh_er.export.contents import Contents, Plate, PlateRows
from ihh_er.export.plates.rows import only, people_of

Samples = Sequence[Contents]


def nested_samples(
    plates: Sequence[Plate], contents: Contents, marks: Rows, sources: Mapping[str, str]
) -> Samples:
    """Splits all the rows that were read into their samples.

    Args:
        marks: For each plate's rows, the first sample that has them. Without it, that is the first.
        sources: The plate whose file each field came from.
    """
    last, samples = {name: x.max(initial=0) for name, x in marks.items()}, []
    for i in range(max(last.values(), default=0) + 1):
        read, sample = {None, *(name for name in contents if last.get(name, 0) >= i)}, Contents()
        for plate in (x for x in plates if x.name in read and x.parent in (None, *sample)):
            fields = [name for name, x in plate.fields.items() if {sources[name], x.refers} <= read]
            if {plate.sequence, *itertools.chain(*plate.unique)} <= {None, *fields}:
                values, parent = contents[plate.name]
                sample[plate.name] = PlateRows({name: values[name] for name in fields}, parent)
        tops = {x.name: marks[x.name] <= i for x in plates if not x.parent and x.name in marks}
        samples.append(only(within(plates, sample), sample, tops))
    return samples


def within(plates: Sequence[Plate], sample: Contents) -> tuple[Plate, ...]:
    """Returns the plates that a sample has, with the fields that it has."""
    return tuple(
        replace(plate, fields={k: x for k, x in plate.fields.items() if k in values})
        for plate in plates
        if plate.name in sample
        for values in [sample[plate.name].values]
    )


def widest(samples: Samples, plate: str, field: str | None = None) -> Contents:
    """Returns the sample with the most people that has a plate, or one of its fields."""
    return next(x for x in samples[::-1] if plate in x and (not field or field in x[plate].values))


def values_of(
    plates: Sequence[Plate], samples: Samples, plate: str, field: str
) -> tuple[Array, Array]:
    """Returns a field's values in its widest sample, and whose each of them is."""
    sample = widest(samples, plate, field)
    people = people_of([x for x in plates if x.name in sample], sample)
    return sample[plate].values[field], people[plate]


def sizes_of(plates: Sequence[Plate], samples: Samples) -> dict[str, int]:
    """Returns each plate's rows in the first sample, as its widest sample would expect them."""
    sizes, tops = {}, dict[str | None, str]()
    for plate in plates:
        top = tops[plate.name] = tops.get(plate.parent, plate.name)
        sample = widest(samples, plate.name)
        rows, people = (len(sample[name].parent) for name in (plate.name, top))
        sizes[plate.name] = math.ceil(rows * len(samples[0][top].parent) / max(people, 1))
    return sizes


class PlatesOfSample(NamedTuple):
    """Some plates that are learned from one sample, after the `earlier` ones that they inherit."""

    earlier: Sequence[Plate]
    own: Sequence[Plate]
    contents: Contents


def stages(plates: Sequence[Plate], samples: Samples) -> Iterator[PlatesOfSample]:
    """Gives each plate the widest sample that has all of it, and all of the plates before it."""
    start = 0
    for sample in samples[::-1]:
        whole = within(plates, sample)
        stop = next((i for i, plate in enumerate(plates) if plate not in whole), len(plates))
        if stop > start:
            yield PlatesOfSample(plates[:start], plates[start:stop], sample)
            start = stop
