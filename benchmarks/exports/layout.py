"""An export's keys and times, which the scores and the peers are told and ihh_er is not.

The peers' environment imports this, so it needs pandas alone.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

Tables = dict[str, pd.DataFrame]

PEOPLE, ID, PARENT = "people", "row_id", "parent_id"  # in nested tables


def read_texts(folder: Path) -> Tables:
    """Every cell as it is written, and NaN for an empty one."""
    options = {"dtype": str, "keep_default_na": False, "na_values": [""]}
    return {path.stem: pd.read_csv(path, **options) for path in sorted(folder.glob("*.csv"))}


@dataclass(frozen=True)
class Layout:
    """What layout.json holds.

    Attributes:
        main: The file of visits. Another belongs to it by `key`, or else describes the `person`,
            or else is a lookup table.
        never: For some files, pandas expressions that no real row matches. Times are in days.
    """

    main: str
    person: str | None
    key: str | None
    identifiers: list[str]
    times: list[str]
    never: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str | Path) -> "Layout":
        return cls(**json.loads(Path(path).read_text()))

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(vars(self)))

    def children(self, tables: Tables) -> list[str]:
        return [name for name, rows in tables.items() if name != self.main and self.key in rows]

    def registers(self, tables: Tables) -> list[str]:
        """The files with a row for each person."""
        others = tables.keys() - {self.main, *self.children(tables)}
        return sorted(name for name in others if self.person in tables[name])

    def typed(self, rows: pd.DataFrame, real: pd.DataFrame) -> pd.DataFrame:
        """Without identifiers, and with times and with numbers where the `real` file has them.

        A time of day becomes hours, which is also how a peer gives it back.
        """
        columns = {}
        for name in (name for name in real if name not in self.identifiers):
            numbers = pd.to_numeric(real[name].dropna(), errors="coerce")
            if name in self.times:
                times = pd.to_datetime(rows[name], utc=True, format="mixed", errors="coerce")
                columns[name] = times.dt.tz_localize(None).astype("datetime64[ns]")
            elif real[name].dropna().str.fullmatch(r"\d\d:\d\d:\d\d").mean() > 0.95:
                hours = pd.to_timedelta(rows[name], errors="coerce") / pd.Timedelta(hours=1)
                columns[name] = pd.to_numeric(rows[name], errors="coerce").fillna(hours)
            elif numbers.notna().mean() > 0.95:  # the rest are such as "> 89"
                columns[name] = pd.to_numeric(rows[name], errors="coerce").astype(float)
            else:
                columns[name] = rows[name].astype(object)
        return pd.DataFrame(columns, index=rows.index)


class Nest:
    """An export as peers take it: people, their visits, and the rest, linked by ID and PARENT.

    What is constant for a person goes up to `PEOPLE`.
    """

    def __init__(self, folder: str | Path, layout: Layout) -> None:
        self.layout, self.real = layout, read_texts(Path(folder))
        typed = {name: layout.typed(rows, rows) for name, rows in self.real.items()}
        main, visits = self.real[layout.main], typed[layout.main]
        self.tables, self.parents = {}, dict.fromkeys(layout.children(self.real), layout.main)
        if layout.person:
            by_person = visits.groupby(main[layout.person])
            constant = visits.columns[by_person.nunique(dropna=False).max() == 1]
            people = by_person.first()[constant]
            for name in layout.registers(self.real):
                people = people.join(typed[name].set_index(self.real[name][layout.person]))
            visits = visits.drop(columns=constant)
            visits[PARENT] = people.index.get_indexer(main[layout.person])
            self.tables[PEOPLE], self.parents[layout.main] = people.reset_index(drop=True), PEOPLE
        self.tables[layout.main] = visits
        for name in layout.children(self.real):
            visit = pd.Index(main[layout.key]).get_indexer(self.real[name][layout.key])
            self.tables[name] = typed[name].assign(**{PARENT: visit})[visit >= 0]
        self.tables = {name: rows.assign(**{ID: rows.index}) for name, rows in self.tables.items()}

    def write(self, drawn: Tables, folder: Path) -> None:
        """Nested tables as files with the real columns. A lookup table is copied."""
        layout, whole = self.layout, {}
        for name in self.tables:
            rows = drawn[name].reset_index(drop=True)
            if name in self.parents:
                above = whole[self.parents[name]].set_index(ID).loc[rows.pop(PARENT)]
                rows = rows.join(above.drop(columns=rows, errors="ignore").set_index(rows.index))
            key = {PEOPLE: layout.person, layout.main: layout.key}.get(name)
            whole[name] = rows.assign(**{key: rows.index}) if key else rows
        whole |= dict.fromkeys(layout.registers(self.real), whole.get(PEOPLE))
        folder.mkdir(exist_ok=True)
        for name, real in self.real.items():
            rows = whole.get(name, real)
            serials = {column: rows.index for column in real if column not in rows}
            rows.assign(**serials)[list(real)].to_csv(folder / f"{name}.csv", index=False)
