"""The `order` of one parent's rows, what is `fixed` among them, and the `day` of each time."""

from collections.abc import Collection

import numpy as np

from ihh_er.base.arrays import Array
from ihh_er.export.contents import DAY
from ihh_er.export.files import Cells, File
from ihh_er.export.layout.clocks import mean_gap, with_days
from ihh_er.export.layout.fields import Fields, in_rules
from ihh_er.export.layout.groups import STRAY
from ihh_er.export.layout.order import ENOUGH_STEPS, rises
from ihh_er.export.layout.tree import Joins
from ihh_er.guess import headings, signs
from ihh_er.guess.draft import Draft

_CLOSE = 0.5  # the mean resultant length of gaps that have a standard deviation of 4.5 hours


def guess_days(draft: Draft, plates: Collection[str]) -> None:
    files = draft.files()
    for file in (file for file in files if file.name in plates):
        kept = [place.column for place in in_rules(files) if place.file == file.name]
        for clock, day in _days_of(file, kept).items():
            draft.set_column(file.stem, file.columns[clock].name, day=file.columns[day].name)


def guess_order(draft: Draft, structure: Joins) -> None:
    """Gives each table the column that orders each plate which it has fields of."""
    tree = structure.tree
    files = {file.name: with_days(file) for file in draft.files() if file.name in tree.parents}
    fields, ordered = Fields(files, tree, draft.spec), set[str]()
    keys = {column.place for key in structure.keys for column in key.columns}
    for plate in (plate for plate in tree.parents if plate in files and tree.parents[plate]):
        file, top = files[plate], list(fields.ancestors[plate])[-1]
        for cells in signs.traits_of(file):
            if fields.pairs(plate, top).never_differ_in(cells.values[tree.rows[plate]]):
                draft.set_column(plate, cells.name, "it never changes for a person", fixed=True)
        by_plate: dict[str, list[Cells]] = {}
        for position, cells in enumerate(file.columns):
            is_measured = cells.field and cells.field.kind in ("time", "number")
            if is_measured and (plate, position) not in keys and not signs.is_a_trait(cells):
                home, values = fields.lifted(plate, cells.values[tree.rows[plate]], cells)
                by_plate.setdefault(home, []).append(cells._replace(values=values))
        in_links = [
            file.columns[i].name for x in structure.links if x.parent == plate for _, i in x.columns
        ]
        found = {
            home: name
            for home, columns in by_plate.items()
            if home not in ordered
            and (name := _sequence(columns, tree.parent_rows[home], in_links))
        }
        ordered |= found.keys()
        names = tuple(found.values())
        draft.set_table(plate, order=names if names[1:] else next(iter(names), None))


def _sequence(columns: list[Cells], parents: Array, in_links: Collection[str]) -> str | None:
    """The earliest time that agrees with any counter, or else a number that counts or rises."""

    def steps(cells: Cells, by: Cells | None = None) -> Array:
        """From each row to its next sibling, in the order of the file or of another column."""
        rows = np.lexsort([by.values, parents]) if by else np.argsort(parents, kind="stable")
        return np.diff(cells.values[rows])[np.diff(parents[rows]) == 0]

    blanks = {x.name: np.isnan(x.values).mean() for x in columns}
    columns = [cells for cells in columns if np.nansum(abs(steps(cells)))]
    numbers = [x for x in columns if x.rules.kind != "time" and blanks[x.name] <= STRAY]
    times = [x for x in columns if x.rules.kind == "time" and blanks[x.name] < 0.5]
    times = [x for x in times if blanks[x.name] <= min(blanks[y.name] for y in times) + STRAY]
    counters = [x for x in numbers if np.mean(steps(x, x) == 1) > 1 - STRAY]
    counter = max(
        counters,
        key=lambda x: (x.name in in_links, headings.names_an_order(x.heading)),
        default=None,
    )
    if counter and times:
        agreeing = [cells for cells in times if rises(steps(cells, counter))]
        is_named = counter.name in in_links or headings.names_an_order(counter.heading)
        times = agreeing if agreeing or is_named else times
    if times:
        ends = {
            x.name: x.values + (x.field.step if x.field else 0) for x in times
        }  # of a date's day
        return min(ends, key=lambda name: np.nanmedian(ends[name] - ends[times[0].name]))
    merits = {
        x.name: (
            headings.names_an_order(x.heading),
            x is counter,
            rises(steps(x), ENOUGH_STEPS) * np.count_nonzero(steps(x)),
        )
        for x in numbers
    }
    return max((name for name in merits if any(merits[name])), key=merits.__getitem__, default=None)


def _days_of(file: File, kept: Collection[int]) -> dict[int, int]:
    """For each clock but those `kept`, the column that gives its day. Both are positions.

    That is the date with the same name, or else a time that it is close to, or else the only date.
    """
    columns = dict(enumerate(file.columns))
    fields = {i: x.field for i, x in columns.items() if x.field and i not in kept}
    clocks = [i for i in fields if fields[i].kind == "clock" and fields[i].step < DAY]
    clocks = [i for i in clocks if not headings.names_a_duration(fields[i].heading)]
    times = [i for i in fields if fields[i].kind == "time"]
    times = [i for i in times if not headings.names_a_birth(fields[i].heading)]
    dates = [i for i in times if fields[i].step == DAY]

    def covers(day: int, clock: int) -> bool:
        return bool(np.isnan(columns[day].values[~np.isnan(columns[clock].values)]).mean() <= STRAY)

    days = {
        clock: date
        for clock in clocks
        for date in dates
        if headings.event_of(columns[date].heading) == headings.event_of(columns[clock].heading)
        and covers(date, clock)
    }
    for clock in (clock for clock in clocks if clock not in days):
        whole = [i for i in sorted([*times, *days]) if i not in dates and covers(i, clock)]
        close = [i for i in whole if abs(mean_gap(columns[clock], columns[i])) > _CLOSE]
        if close:
            days[clock] = close[0]
        elif len(dates) == 1 and covers(dates[0], clock):
            days[clock] = dates[0]
    return days
