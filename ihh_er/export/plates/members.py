"""A label that is one of its parent's set: first its group, and then the label within that.

The parent's flags say which groups its rows have. So a row takes a flagged group, and one that is
still missing as soon as no rows are left to spare. A group is *due* if it is missing, or has fewer
rows than under the person's previous parent. Any other row is *extra*, and has its own conditional.
"""

import numpy as np
from msgspec import Struct

from ihh_er.base.arrays import Array
from ihh_er.export.plates.trace import Site, Trace
from ihh_er.export.rules.names import part_of, split


def group_of(name: str) -> str:
    return part_of(name, "group")


def first_group_of(name: str) -> str:
    """Names the part that picks a parent's first row, such as its principal diagnosis."""
    return part_of(group_of(name), "first")


def tally_of(name: str) -> str:
    """Names the memory of the parent's rows so far with each value, of shape (rows, values)."""
    return part_of(name, "rows so far with each")


def last_tally_of(name: str) -> str:
    """Names the same memory of all the rows of the person's previous parent."""
    return part_of(name, "rows of the previous parent with each")


class Members(Struct, frozen=True, eq=False):
    """The groups of a field's labels.

    Attributes:
        flags: For each group, the parent's field that says whether any row is in it.
        starts: Each group's first label, and then one past the last of all.
        capacities: The most rows that one parent can have in each, or 0 for any number.
        left: The variable that counts the parent's rows after this one.
    """

    flags: tuple[str, ...]
    starts: Array
    capacities: Array
    left: str

    def groups(self, labels: Array) -> Array:
        return np.where(np.isnan(labels), np.nan, self.starts.searchsorted(labels, "right") - 1)

    def is_alone(self, labels: Array) -> Array:
        """Marks the labels that are the only ones of their groups."""
        return np.diff(self.starts)[np.nan_to_num(self.groups(labels)).astype(int)] == 1

    def sample_group(self, trace: Trace, site: Site, obs: Array) -> None:
        """Sets each row's group, which has a label that the site has not `taken`."""
        name, every = group_of(site.name), np.arange(len(self.flags))
        tally, used = trace.values[tally_of(name)], np.zeros((trace.size, len(every)))
        if site.taken is not None:
            rows, slots = np.nonzero(~np.isnan(site.taken))
            np.add.at(used, (rows, self.groups(site.taken[rows, slots]).astype(int)), 1)
        is_flagged = np.column_stack([trace.values[flag] for flag in self.flags]) == 1
        is_full = (used >= np.diff(self.starts)) | (
            (tally >= self.capacities) & (self.capacities > 0)
        )
        is_missing = is_flagged & (tally == 0)
        has_spare = is_missing.sum(1) <= trace.values[self.left]
        is_allowed = np.where(has_spare[:, None], is_flagged & ~is_full, is_missing)
        is_due = is_missing | (trace.values[last_tally_of(name)] > tally)
        may_be_due, may_be_extra = (is_allowed & is_due).any(1), (is_allowed & ~is_due).any(1)
        real, is_asked = self.groups(obs), may_be_due & may_be_extra
        was_extra = (~is_due & (real[:, None] == every)).any(1)
        is_extra = trace.flag(part_of(site.name, "is extra"), is_asked, was_extra) | ~may_be_due
        is_allowed &= is_due != is_extra[:, None]
        titles = tuple(split(flag)[1] for flag in self.flags)
        taken, has_choice = np.where(is_allowed, np.nan, every), is_allowed.sum(1) > 1
        # A row that the flags have no room for, since a rule asked for it, takes the commonest.
        group = trace.value_of((2 * is_allowed + ~is_full).argmax(1), real)
        is_first = ~tally.any(1)
        for key, is_its in [
            (first_group_of(site.name), is_first),
            (name, ~is_first & ~is_extra),
            (part_of(name, "extra"), ~is_first & is_extra),
        ]:
            drawn = trace.sample(Site(key, name, titles, taken=taken), has_choice & is_its, real)
            group = np.where(has_choice & is_its, drawn, group)
        trace.set(name, group, titles)

    def open_among(self, trace: Trace, name: str, labels: Array) -> Array:
        """Keeps the labels, of shape (rows, any), that share each row's group with others."""
        is_open = ~self.is_alone(labels) & (
            self.groups(labels) == trace.values[group_of(name)][:, None]
        )
        return np.where(is_open, labels, np.nan)

    def sample_label(self, trace: Trace, site: Site, where: Array, obs: Array) -> Array:
        """Returns the label within each row's group. Each group has a conditional of its own."""
        group, value = trace.values[group_of(site.name)], np.full(trace.size, np.nan)
        for i, flag in enumerate(self.flags):
            first, last = float(self.starts[i]), float(self.starts[i + 1] - 1)
            is_in = where & (group == i)
            if first == last:
                value[is_in] = first
            elif is_in.any():
                key = part_of(site.name, f"if it {split(flag)[1]}")
                own = site._replace(key=key, low=first, high=last)
                value = np.where(is_in, trace.sample(own, is_in, obs), value)
        return value
