"""Neutral names for the files and sheets whose own names may be a person's."""

import re
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ihh_er.base.arrays import Array
from ihh_er.export.files import File
from ihh_er.export.files.names import holds_a_name, mentions_a_person
from ihh_er.export.layout.keys import unused_name
from ihh_er.export.layout.tree import Tree

_SUFFIX = re.compile(r"(?i)(\.[a-z][a-z\d]*)?(\.gz)?$")
_NUMBER = re.compile(r"(?<!\d)(?!(19|20)\d\d(?!\d))\d{3}")  # of three digits or more, but no year


def with_neutral_names(
    files: Sequence[File], sheets: Sequence[str], tree: Tree, min_people: int
) -> tuple[list[File], tuple[str, ...]]:
    """The files and sheets, with "table" or "Sheet1" for each name that may be a person's.

    A part of a table that has the rows of too few people takes the name of the first that has
    enough.
    """
    taken = {_stem(name) for file in files for name, _ in file.parts}
    renamed, new_names = list[File](), dict[str, str]()

    def neutral(name: str) -> str:
        taken.add(stem := unused_name("table", taken))
        return stem + name.removeprefix(_stem(name))

    for file in files:
        names = [name for name, _ in file.parts]
        is_few = dict(zip(names, ~_have_enough(file, tree, min_people), strict=True))
        kept = [name for name in is_few if not is_few[name]] or names[:1]
        shown = {x: neutral(x) if _is_personal(_stem(x), is_few[x]) else x for x in kept}
        new_names |= {name: shown.get(name, shown[kept[0]]) for name in names}
        form, name = file.form, file.name
        if new_names[names[0]] != names[0]:
            form = replace(form, file_name=new_names[names[0]])
            name = _stem(form.file_name)
        if form.sheet and (name != file.name or _is_personal(form.sheet, is_few[names[0]])):
            form = replace(form, sheet="Sheet1")
        parts = tuple((new_names[name], size) for name, size in file.parts)
        renamed.append(file._replace(name=name, form=form, parts=parts))

    return renamed, tuple(dict.fromkeys(new_names.get(name, name) for name in sheets))


def _stem(file_name: str) -> str:
    return _SUFFIX.sub("", file_name)


def _have_enough(file: File, tree: Tree, min_people: int) -> Array:
    """For each of a table's parts, whether enough people have a row in it. A lookup has no one."""
    if file.name not in tree.parents:
        return np.ones(len(file.parts), bool)
    gate = tree.gate(file.name, min_people)
    return gate.passes_each(file.part_of_rows[tree.rows[file.name]], len(file.parts))


def _is_personal(name: str, is_of_few: bool) -> bool:
    """It takes less to suspect the name of a table that has only a few people's rows."""
    is_suspect = is_of_few and (holds_a_name(name) or _NUMBER.search(name))
    return bool(is_suspect) or mentions_a_person(name.replace("-", " "))
