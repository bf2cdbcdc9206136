"""The `order` of one parent's rows, what is `fixed` among them, and the `day` of each time."""

from collections import defaultdict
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


def guess_days(draft: Draft, joins: Joins) -> None:
    kept = in_rules(draft.files)
    for file in (file for file in draft.files if file.name in joins.tree.parents):
        for clock, day in _days_of(file, [x.column for x in kept if x.file == file.name]).items():
            draft.set(file.columns[clock], day=file.columns[day].name)


def guess_order(draft: Draft, joins: Joins) -> None:
    """Gives each table the column that orders each plate which it has fields of."""
    tree, keys = joins.tree, {column.place for key in joins.keys for column in key.columns}
    files = {file.name: with_days(file) for file in draft.files if file.name in tree.parents}
    fields, found = Fields(files, tree, draft.spec), dict[str, Cells]()
    for plate in (plate for plate in tree.parents if plate in files and tree.parents[plate]):
        people, by_plate = fields.pairs(plate, [*fields.ancestors[plate]][-1]), defaultdict(list)
        for position, cells in enumerate(files[plate].columns):
            values = cells.values[tree.rows[plate]]
            could_order = cells.field and cells.field.kind in ("time", "number")
            if signs.is_a_trait(cells):
                draft.set(cells, "it never changes", fixed=people.never_differ_in(values))
            elif could_order and (plate, position) not in keys:
                home, values = fields.lifted(plate, values, cells)
                by_plate[home].append(cells._replace(values=values))
        linked = {i for link in joins.links if link.parent == plate for i in link.parent_key}
        in_links = [files[plate].columns[i].name for i in linked]
        for home in (home for home in by_plate if home not in found):
            if sequence := _sequence(by_plate[home], tree.parent_rows[home], in_links):
                found[home] = sequence
        draft.set_table(plate, order=[x.name for x in found.values() if x.table == plate])


def _sequence(columns: list[Cells], parents: Array, in_links: Collection[str]) -> Cells | None:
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
    named = [x for x in counters if x.name in in_links or headings.names_an_order(x.heading)]
    if counters:
        agreeing = [cells for cells in times if rises(steps(cells, (named or counters)[0]))]
        times = agreeing if agreeing or named else times

    def lateness(cells: Cells) -> float:
        """A date counts as the end of its day, so that a timestamp on that day comes first."""
        step = cells.field.step if cells.field else 0
        return np.nanmedian(cells.values + step - times[0].values)

    def merit(cells: Cells) -> tuple[bool, bool, int]:
        rising = np.count_nonzero(steps(cells)) if rises(steps(cells), ENOUGH_STEPS) else 0
        is_a_counter = any(cells is counter for counter in counters)
        return headings.names_an_order(cells.heading), is_a_counter, int(rising)

    if times:
        return min(times, key=lateness)
    return max((cells for cells in numbers if any(merit(cells))), key=merit, default=None)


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

    events = {i: headings.event_of(columns[i].heading) for i in (*clocks, *dates)}
    pairs = ((clock, date) for clock in clocks for date in dates if events[date] == events[clock])
    days = {clock: date for clock, date in pairs if covers(date, clock)}
    for clock in (clock for clock in clocks if clock not in days):
        whole = [i for i in sorted([*times, *days]) if i not in dates and covers(i, clock)]
        close = [i for i in whole if abs(mean_gap(columns[clock], columns[i])) > _CLOSE]
        if close:
            days[clock] = close[0]
        elif len(dates) == 1 and covers(dates[0], clock):
            days[clock] = dates[0]
    return days
