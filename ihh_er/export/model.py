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
from ihh_er.export.rules.names import field_of
from ihh_er.export.rules.terms import evaluate, names_in
from ihh_er.export.rules.wording import Rule
from ihh_er.export.summary import summary
from ihh_er.network.provenance import Privacy
from ihh_er.tables.database.address import is_database, require_sqlalchemy


class Export(Struct, frozen=True, eq=False):
    """A model of a whole export, from `learn_export` or `release_export`, for `synthesize`.

    Printing it shows the export's shape, what it hides, and how many `rules` it keeps.

    Attributes:
        layout: How the files hold the plates, and how each column is written.
        plates: The distribution of the plates' rows.
    """

    layout: Layout
    plates: Plates | PrivatePlates

    @property
    def privacy(self) -> Privacy | None:
        """The guarantee, if `release_export` made it."""
        return self.plates.privacy if isinstance(self.plates, PrivatePlates) else None

    def frames(self, rng: np.random.Generator, n: int | None = None) -> dict[str, pd.DataFrame]:
        """A stand-in with `n` people, by the name of each file."""
        sizes = self.plates.sizes(self.layout.counted, n)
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
        sizes = self.plates.sizes(self.layout.counted, n)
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

        with progress("Drawing", left, " people" if counted == people else " rows") as bar:
            yield from map(cut, self.plates.blocks(plates, sizes, rng))
            if left and counted != people:  # everyone has a row, so this many people are enough
                more = dict.fromkeys(sizes, 0) | {people: left, counted: left}
                yield from map(cut, self.plates.blocks(plates, more, rng))

    def rules(self) -> list[Rule]:
        """What holds in every synthetic row, whether it was found or declared."""
        spellings = {column.blank_as for table in self.layout.tables for column in table.columns}
        return [
            rule
            for rule in self.plates.rules(self.layout.plates)
            if spellings.isdisjoint(map(field_of, names_in(rule.against)))
        ]

    def broken(self, contents: Contents) -> list[Array]:
        """For each of `rules`, which rows of its plate break it."""
        variables = self.plates.variables(self.layout.plates, contents)
        return [evaluate(x.against, variables[x.plate]) for x in self.rules()]

    def log_probs(self, contents: Contents) -> Rows:
        """For each field and each count of rows, its total log-probability for each person."""
        if isinstance(self.plates, PrivatePlates):
            raise InputError(
                "The model of a private stand-in gives no scores. For a private model that does, "
                "use `release`."
            )
        with one_blas_thread():
            return self.plates.log_probs(self.layout.plates, contents, self.layout.people)

    def factorization(self) -> str:
        """Each plate's conditionals, in the order in which they are drawn."""
        return self.plates.factorization(self.layout.plates)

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
