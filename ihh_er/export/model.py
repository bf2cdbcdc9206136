"""`Export`: all that it takes to write a stand-in, and nothing of any one person."""

import html
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec import Struct

from ihh_er.base.arrays import Array, Rows
from ihh_er.base.atomic import PathLike
from ihh_er.base.errors import InputError, printable
from ihh_er.base.limits import MAX_SAMPLED_CELLS
from ihh_er.base.progress import progress
from ihh_er.base.threads import one_blas_thread
from ihh_er.export.contents import Contents
from ihh_er.export.layout.layout import Layout
from ihh_er.export.plates.model import Plates
from ihh_er.export.plates.rows import only
from ihh_er.export.private.model import PrivatePlates
from ihh_er.export.reshapes.chain import Reshapes
from ihh_er.export.rules.names import field_of
from ihh_er.export.rules.terms import names_in
from ihh_er.export.rules.wording import Rule
from ihh_er.export.summary import summary
from ihh_er.network.provenance import Privacy
from ihh_er.tables.database.address import is_database, require_sqlalchemy

_MOST_FAILURES = 100  # draws in a row that give no one


class Export(Struct, frozen=True, eq=False, omit_defaults=True):
    """A model of a whole export, from `learn_export` or `release_export`, for `synthesize`.

    Printing it shows the export's shape, what it hides, and how many `rules` it keeps.

    Attributes:
        layout: How the files hold the plates, and how each column is written.
        plates: The distribution of the plates' rows, once they are reshaped.
        reshapes: The way from the layout's plates to those, and back.
    """

    layout: Layout
    plates: Plates | PrivatePlates
    reshapes: Reshapes = Reshapes()

    @property
    def privacy(self) -> Privacy | None:
        """The guarantee, if `release_export` made it."""
        return self.plates.privacy if isinstance(self.plates, PrivatePlates) else None

    def sizes(self, n: int | None = None) -> dict[str, int]:
        """Returns the expected rows of the layout's plates, for `n` people or the real number."""
        read = self.reshapes.sizes or self.plates.sizes(self.layout.counted, None)
        real = {x.name: read[x.name] / self.layout.share(x.name) for x in self.layout.plates}
        scale = 1 if n is None else n / real[self.layout.counted]
        return {name: round(scale * rows) for name, rows in real.items()}

    def frames(self, rng: np.random.Generator, n: int | None = None) -> dict[str, pd.DataFrame]:
        """A stand-in with `n` people, by the name of each file."""
        sizes = self.sizes(n)
        cells = sum(sizes.get(x.plate or "", 0) * len(x.columns) for x in self.layout.tables)
        if cells > MAX_SAMPLED_CELLS:
            raise InputError(
                f"That would be {cells:,} cells, and the limit is {MAX_SAMPLED_CELLS:,}. Ask for "
                "fewer, or use `ihh-er sample`, which writes any number a block at a time."
            )
        return self.layout.frames(self._blocks(sizes, rng), sizes, rng)

    def write(
        self,
        out: PathLike | None,
        rng: np.random.Generator,
        n: int | None = None,
        seen: Callable[[Contents], Contents] = lambda block: block,
    ) -> dict[str, int]:
        """Writes files or a database by blocks, which `seen` gets. Returns each table's rows."""
        sizes = self.sizes(n)
        blocks = map(seen, self._blocks(sizes, rng))
        if not is_database(out):
            return self.layout.write(None if out is None else Path(out), blocks, sizes, rng)
        require_sqlalchemy(out)
        from ihh_er.export.layout.database import write_tables

        return write_tables(out, self.layout, blocks, sizes, rng)

    def _blocks(self, sizes: Mapping[str, int], rng: np.random.Generator) -> Iterator[Contents]:
        """With exactly `sizes` rows in the counted plate, even if that is not the top one."""
        plates, people, counted = self.layout.plates, self.layout.people, self.layout.counted
        left = sizes[counted]

        def cut(block: Contents) -> Contents:
            nonlocal left
            if len(rows := block[counted].parent) > left:
                block = only(plates, block, {counted: np.arange(len(rows)) < left})
            left -= len(block[counted].parent)
            bar.update(len(block[counted].parent))
            return block

        def drawn(tops: Mapping[str, int]) -> Iterator[Contents]:
            if isinstance(self.plates, PrivatePlates):
                return map(cut, self.plates.blocks(plates, tops, rng))
            wanted = self.plates.sizes(people, tops[people])
            wanted |= {x.name: tops[x.name] for x in plates if not x.parent}
            return map(cut, self.reshapes.blocks(plates, self.plates, wanted, rng))

        with progress("Drawing", left, " people" if counted == people else " rows") as bar:
            yield from drawn(sizes)
            if self.reshapes.series and sizes[counted] <= self.reshapes.sizes[counted]:
                return  # more would repeat its cells
            failures = 0
            while before := left:
                # Everyone has a row, so this many people are enough.
                yield from drawn(dict.fromkeys(sizes, 0) | {people: left, counted: left})
                failures = failures + 1 if left == before else 0
                if failures > _MOST_FAILURES:
                    raise InputError(
                        "Hardly anyone whom the model draws has totals within their limits. Give "
                        "it more people, or lower `min_people` in the spec."
                    )

    def rules(self) -> list[Rule]:
        """What holds in every synthetic row, whether it was found or declared."""
        return list(filter(self._is_shown, self.reshapes.rules(self.layout.plates, self.plates)))

    def _is_shown(self, rule: Rule) -> bool:
        spellings = {column.blank_as for table in self.layout.tables for column in table.columns}
        return spellings.isdisjoint(map(field_of, names_in(rule.against)))

    def broken(self, contents: Contents) -> list[Array]:
        """For each of `rules`, which rows of its plate break it."""
        checks = self.reshapes.checks(self.layout.plates, self.plates, contents)
        return [is_broken for rule, is_broken in checks if self._is_shown(rule)]

    def log_probs(self, contents: Contents) -> Rows:
        """For each field and each count of rows, its total log-probability for each person."""
        if isinstance(self.plates, PrivatePlates):
            raise InputError(
                "The model of a private stand-in gives no scores. For a private model that does, "
                "use `release`."
            )
        with one_blas_thread():
            plates = self.reshapes.plates(self.layout.plates)
            rows = self.reshapes.forward(self.layout.plates, contents)
            return self.plates.log_probs(plates, rows, self.layout.people)

    def refitted(self, contents: Contents) -> "Export":
        """Returns the model of other people's rows, with the same layout and reshapes."""
        plates = self.reshapes.learn(self.layout.plates, [contents], self.plates.min_people)
        sizes = {name: len(contents[name].parent) for name in self.reshapes.sizes}
        return Export(self.layout, plates, Reshapes(self.reshapes.steps, sizes))

    def factorization(self) -> str:
        """Each plate's conditionals, in the order in which they are drawn."""
        return self.plates.factorization(self.reshapes.plates(self.layout.plates))

    def __str__(self) -> str:
        return summary(self.layout, self.plates.remarks(self.layout.plates), len(self.rules()))

    def __repr__(self) -> str:
        return f"<Export of {', '.join(printable(x.name) for x in self.layout.tables)}>"

    def _repr_html_(self) -> str:
        printed, factors = (
            f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre>'
            for text in (str(self), self.factorization())
        )
        details = f"<details><summary>The conditionals in each plate</summary>{factors}</details>"
        return self.layout.svg() + details + printed


def check_export(model: object) -> None:
    if not isinstance(model, Export):
        raise InputError(
            f"Expected an export's model, not {type(model).__name__}. `learn_export` makes one, "
            "and `load` reads one. For a Network, use `sample`."
        )
