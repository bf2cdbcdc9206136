"""The plates of a private stand-in: people, and then each one's rows.

Given a person's fixed columns and number of rows, those rows are drawn independently.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct

from ihh_er.base.arrays import Array, Rows, take
from ihh_er.base.errors import InputError, printable
from ihh_er.base.threads import one_blas_thread
from ihh_er.export.contents import Contents, Plate, PlateRows
from ihh_er.export.private.stage import DrawnParts, Stage
from ihh_er.export.rules.wording import Rule
from ihh_er.network.provenance import Privacy

SIZE = "(rows of the person)"  # the part that says how many there are
_BLOCK_CELLS = 1 << 19  # of the rows in a block, each of which has a dozen candidates
_LEAST_KEPT, _FEWEST_TRIED = 0.01, 300  # people, before rules are taken to be impossible


def size_states(sizes: Array) -> Array:
    """Bins numbers of rows: 0 for one, 1 for two, 2 for three or four, and so on by doubling."""
    return np.ceil(np.log2(sizes)).astype(np.int16)


class PrivatePlates(Struct, frozen=True, eq=False, tag="private"):
    """The model of a private stand-in's rows. All of it comes from the spec and noisy sums.

    Attributes:
        people: How many have one row, two rows, and so on.
        of_people, of_rows: Where no one returns there is one plate, and `of_people` is empty.
        names: Of the plates.
        min_people: The spec's.
        notes: What `remarks` gives.
    """

    people: Array
    of_people: Stage
    of_rows: Stage
    names: tuple[str, ...]
    privacy: Privacy
    min_people: int
    notes: tuple[str, ...]

    @property
    def beyond(self) -> dict[str, int]:
        """The limited fields, as in `Plates`: none, since a release does not record them."""
        return {}

    cut_rows = beyond

    def sizes(self, people: str, n: int | None) -> dict[str, int]:
        """Returns each plate's expected rows for `n` people, or for as many as the real ones."""
        n = round(self.people.sum()) if n is None else n
        each = np.average(np.arange(len(self.people)) + 1, weights=self.people)
        return {self.names[-1]: round(n * each), people: n}

    def blocks(
        self, plates: Sequence[Plate], sizes: Mapping[str, int], rng: np.random.Generator
    ) -> Iterator[Contents]:
        """Draws blocks of people, until there are exactly as many as `sizes` says."""
        parts = len(self.of_people.parts) + len(self.of_rows.parts)
        blocks = sizes[plates[-1].name] * parts // _BLOCK_CELLS + 1
        for i in range(blocks):
            left, tried, kept = (sizes[plates[0].name] + i) // blocks, 0, 0
            while left or not tried:
                with one_blas_thread():
                    block = self._block(plates, max(left, tried and _FEWEST_TRIED), left, rng)
                drawn = len(block[plates[0].name].parent)
                tried, kept, left = tried + max(left, _FEWEST_TRIED), kept + drawn, left - drawn
                if left and tried > _FEWEST_TRIED and kept < _LEAST_KEPT * tried:
                    raise InputError(
                        "Hardly any row that the model draws keeps all of its rules. Check that "
                        "the spec's `never`, `after` and ranges hold in the real rows."
                    )
                yield block

    def _block(
        self, plates: Sequence[Plate], n: int, most: int, rng: np.random.Generator
    ) -> Contents:
        """Draws `n` people, and returns at most `most` who keep the rules in all their rows."""
        sizes = rng.choice(len(self.people), n, p=self.people / self.people.sum()) + 1
        people, is_broken = self.of_people.draw(DrawnParts({SIZE: size_states(sizes)}, {}), n, rng)
        owners = np.arange(n).repeat(sizes)
        rows, is_row_broken = self.of_rows.draw(people.take(owners), len(owners), rng)
        is_broken[owners[is_row_broken]] = True
        kept = np.flatnonzero(~is_broken)[:most]
        order = np.flatnonzero(np.isin(owners, kept))
        if sequence := plates[-1].sequence:
            order = order[np.lexsort([rows.values[sequence][order], owners[order]])]

        def rows_of(plate: Plate, known: DrawnParts, chosen: Array) -> PlateRows:
            parent = np.arange(len(kept)).repeat(sizes[kept] if plate.parent else 1)
            return PlateRows({name: known.values[name][chosen] for name in plate.fields}, parent)

        top = {plate.name: rows_of(plate, people, kept) for plate in plates[:-1]}
        return top | {plates[-1].name: rows_of(plates[-1], rows, order)}

    def variables(self, plates: Sequence[Plate], contents: Contents) -> dict[str, Rows]:
        """Returns, for each plate, the values of its fields and of its parent's."""
        variables: dict[str, Rows] = {}
        for plate in plates:
            values, parent = contents[plate.name]
            inherited = take(variables[plate.parent], parent) if plate.parent else {}
            variables[plate.name] = {**inherited, **values}
        return variables

    def rules(self, plates: Sequence[Plate]) -> list[Rule]:
        return [*self.of_people.rules, *self.of_rows.rules]

    def factorization(self, plates: Sequence[Plate]) -> str:
        lines = []
        stages = (self.of_people, self.of_rows)[-len(plates) :]
        for depth, (plate, stage) in enumerate(zip(plates, stages, strict=True)):
            lines.append(f"{'    ' * depth}for each row of {plate.name}:")
            for name, part in stage.parts.items():
                given = f" | {', '.join(part.effects)}" if part.effects else ""
                lines.append(f"{'    ' * depth}    p({name}{given})")
        return "\n".join(map(printable, lines))

    def remarks(self, plates: Sequence[Plate]) -> list[str]:
        """Returns sentences on what is hidden or made up. The last is the guarantee."""
        return list(self.notes)
