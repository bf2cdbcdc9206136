"""`Levels`: the files and the keys that have no file, and which of them each could be under."""

from collections.abc import Sequence

from ihh_er.base.arrays import Array
from ihh_er.export.files import File
from ihh_er.export.layout.compound import compound_links
from ihh_er.export.layout.groups import nests
from ihh_er.export.layout.keys import Key, keys_of
from ihh_er.export.layout.tree import rows_above, side_by_side, stated_parents
from ihh_er.guess import signs
from ihh_er.schema.spec import Spec


class Levels:
    """One level *refers* to another if each of its rows leads to one row there.

    Attributes:
        files: Those that have rows, and that the spec does not call lookup tables.
        keys: But for those of such tables.
        references: For each level, those that it refers to.
        stated: The parent of each level that has one in the spec. It is None for "none".
        targets: Those of the references that agree with `stated`.
    """

    def __init__(self, files: Sequence[File], spec: Spec) -> None:
        self.all_keys, self.links = keys_of(files, spec), list(compound_links(files))
        self.files = {file.name: file for file in files if file.size and not file.is_lookup}
        owners = {x: x.columns[:1] if x.home else x.columns for x in self.all_keys}
        self.keys = [key for key in owners if any(x.file.name in self.files for x in owners[key])]
        self.references = {x: list[str]() for x in (*self.files, *(key.name for key in self.keys))}
        for key in self.keys:
            for name in (name for name in key.by_file if name != key.name and name in self.files):
                self.references[name].append(key.name)
            if key.home is None:
                self.references[key.name] += [x.name for x in self.keys if _lies_within(key, x)]
        for link in (link for link in self.links if link.child in self.files):
            self.references[link.child].append(link.parent)

        self.stated = stated_parents(files, self.all_keys)
        self.targets = {level: self._agreeing(level) for level in self.references}

    def _agreeing(self, level: str) -> list[str]:
        if level not in self.stated:  # a level's parent is never its child
            return [x for x in dict.fromkeys(self.references[level]) if self.stated.get(x) != level]
        return [x for x in [self.stated[level]] if x in self.references and x]

    def above(self, level: str, *, by_any_link: bool = False) -> set[str]:
        """The level, and all that its targets lead to, or all that its references do."""
        reached, waiting = set(), [level]
        while waiting:
            reached.add(level := waiting.pop())
            targets = self.references[level] if by_any_link else self.targets[level]
            waiting += [target for target in targets if target not in reached]
        return reached

    def rows(self, level: str, target: str) -> Array:
        return rows_above(level, target, self.files, self.keys, self.links)


def _lies_within(inner: Key, outer: Key) -> bool:
    """Whether each of one key's values goes with one of the other's. Never true both ways."""
    inner_rows, outer_rows = side_by_side(inner, outer)
    if inner is outer or not len(inner_rows) or not nests(inner_rows, outer_rows):
        return False
    if outer.home is not None or not nests(outer_rows, inner_rows):
        return True
    inner_rank, outer_rank = (
        (signs.is_headed_as_person(key), len(key.columns), -key.columns[0].place.column, key.name)
        for key in (inner, outer)
    )
    return inner_rank < outer_rank
