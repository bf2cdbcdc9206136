"""Whose each row is, where it stands in its sequence, and the rows of only some people."""

from collections.abc import Mapping, Sequence

import numpy as np

from ihh_er.base.arrays import Array, take
from ihh_er.export.contents import Contents, Plate, PlateRows

FEWEST_PEOPLE = 100  # that a sample keeps, however many rows each has


def people_of(plates: Sequence[Plate], contents: Contents) -> dict[str, Array]:
    """For each plate, each row's position in the top plate above it."""
    people: dict[str, Array] = {}
    for plate in plates:
        parent = contents[plate.name].parent
        people[plate.name] = people[plate.parent][parent] if plate.parent else parent
    return people


def places(groups: Array) -> tuple[Array, Array]:
    """Each row's position among those of its group, and how many follow it. They are in order."""
    sizes = np.bincount(groups)
    position = np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups]
    return position, sizes[groups] - 1 - position


def only(plates: Sequence[Plate], contents: Contents, is_kept: Mapping[str, Array]) -> Contents:
    """The rows that are marked in some plates, and all that belongs to them."""
    masks, narrowed = dict[str, Array](), {}
    for plate in plates:
        values, parent = contents[plate.name]
        mask = np.ones(len(parent), bool) & is_kept.get(plate.name, True)
        if plate.parent:
            mask &= masks[plate.parent][parent]
        masks[plate.name] = mask
        renumbered = masks[plate.parent or plate.name].cumsum() - 1
        rows = dict(values) if mask.all() else take(values, mask)
        narrowed[plate.name] = PlateRows(rows, renumbered[parent[mask]])
    return narrowed


def joined(plates: Sequence[Plate], parts: Sequence[Contents]) -> Contents:
    """Puts the rows of these plates end to end. The parts share any plate above them."""
    result, names = {}, {plate.name for plate in plates}
    for plate in plates:
        above = plate.parent or plate.name
        owners = [len(part[above].parent) if above in names else 0 for part in parts]
        rows, starts = [part[plate.name] for part in parts], np.cumsum([0, *owners])
        values = {name: np.concatenate([x.values[name] for x in rows]) for name in plate.fields}
        parent = np.concatenate([x.parent + start for x, start in zip(rows, starts, strict=False)])
        result[plate.name] = PlateRows(values, parent)
    return result


def in_order(plates: Sequence[Plate], contents: Contents, keys: Mapping[str, Array]) -> Contents:
    """Sorts each plate's rows by their parent, and then by its key if it has one. Ties stay."""
    moved, result = dict[str | None, Array](), {}
    for plate in plates:
        values, parent = contents[plate.name]
        parent = moved[plate.parent][parent] if plate.parent else parent
        order = np.lexsort([keys.get(plate.name, parent), parent])
        moved[plate.name] = order.argsort()
        result[plate.name] = PlateRows(take(values, order), parent[order])
    return result


def at_most(plates: Sequence[Plate], contents: Contents, most_rows: int) -> Contents:
    """With people picked at random, so that the largest plate has about so many rows at most."""
    share = most_rows / max(1, *(len(contents[plate.name].parent) for plate in plates))
    if share >= 1:
        return contents
    rng = np.random.default_rng(0)
    sizes = {plate.name: len(contents[plate.name].parent) for plate in plates if not plate.parent}
    is_kept = {x: rng.permutation(n) < max(share * n, FEWEST_PEOPLE) for x, n in sizes.items()}
    return only(plates, contents, is_kept)
