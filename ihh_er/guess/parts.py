"""Which files are `parts` of one table, and which are no table of the export, to `skip`."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.errors import InputError, quoted
from ihh_er.base.text import matching_names, name_key
from ihh_er.export.files import File
from ihh_er.export.files.opening import OpenExport, OpenFile, same_headings
from ihh_er.export.files.storage import texts_of
from ihh_er.export.layout.groups import Pairs
from ihh_er.export.layout.keys import keys_of
from ihh_er.export.layout.tree import Tree
from ihh_er.guess import signs
from ihh_er.guess.draft import Draft, with_guesses
from ihh_er.guess.kinds import Guess, guess_kinds
from ihh_er.guess.profile import EXAMPLES, MOST
from ihh_er.schema.spec import Spec
from ihh_er.tables.cells import parsing

_SHAPES = r"^[+-]?[\d.,]+$", r"^\d+\W\w+\W\d+", r"^\D*$"  # of a number, a date and a word
_MANY_FILES = 5  # with fewer, each could be of one sex or one year of birth by design
_SUMMARY_ROWS, _SUMMARY_SHARE = 50, 0.1  # a page at most, and of the largest table's rows
_SENTENCE = 4  # words


def with_parts(export: OpenExport, spec: Spec) -> Spec:
    """The spec in which files with the same headings and like values are one table."""
    groups: dict[object, list[OpenFile]] = {}
    for file in () if export.is_named else export.files:
        rules = spec.of_table(file.stem)
        if not (rules.parts or rules.skip):
            groups.setdefault(same_headings(file.source.header), []).append(file)
    tables = dict(spec.tables)
    for files in (files for files in groups.values() if len({x.stem for x in files}) > 1):
        clusters = _clusters(files, spec)
        for stems in ((*dict.fromkeys(file.stem for file in x),) for x in clusters):
            name = next(iter(matching_names(stems[0], tables)), stems[0])
            reason = (
                "these have the same headings"
                if stems[1:]
                else "its values are unlike those of another file with its headings"
            )
            tables[name] = with_guesses(tables.get(name, Spec()), reason, parts=stems)
            if len(files) == len(export.files) and len(clusters) == 1 and not spec.tables:
                return with_guesses(spec, reason, parts=stems)
    return dataclasses.replace(spec, tables=tables)


def _clusters(files: Sequence[OpenFile], spec: Spec) -> list[list[OpenFile]]:
    clusters: list[list[OpenFile]] = []
    kinds: dict[str, Mapping[str, Guess]] = {}

    def are_alike(first: OpenFile, other: OpenFile) -> bool:
        if first.stem == other.stem or not (first.size and other.size):
            return True
        if any(
            len({*map(_shape, _both(first, other, name))} - {None}) > 1 for name in first.header
        ):
            return False
        if first.stem not in kinds:
            kinds[first.stem] = guess_kinds([first, other], first.header, spec.of_table(first.stem))
        return not _are_other_facts(first, other, kinds[first.stem])

    for file in files:
        if cluster := next((x for x in clusters if are_alike(x[0], file)), None):
            cluster.append(file)
        else:
            clusters.append([file])
    return clusters


def _both(first: OpenFile, other: OpenFile, name: str) -> list[pa.Array]:
    """A column's texts that are not empty, in each of two files."""
    texts = (texts_of(x.as_typed(x.columns[x.position(name) or 0])) for x in (first, other))
    return [x.filter(pc.not_equal(x, "")) for x in texts]


def _shape(texts: pa.Array) -> str | None:
    """Which of the `_SHAPES` nearly all have. A few texts, such as "NA" alone, say nothing."""
    texts = pc.unique(texts[:EXAMPLES])
    fitting = (x for x in _SHAPES if len(texts) > 1 and parsing.matching(texts, x).mean() > MOST)
    return next(fitting, None)


def _are_other_facts(first: OpenFile, other: OpenFile, kinds: Mapping[str, Guess]) -> bool:
    """Whether two files are about the same people or stays, and most of their labels differ.

    Files for each site or year may differ as much, but in different people or in few columns. With
    no labels, the numbers are compared.
    """
    are_the_same, labels, amounts = False, list[bool](), list[bool]()
    for name, guess in kinds.items():
        ours, theirs = _both(first, other, name)
        counts = pc.value_counts(ours).field("counts").to_numpy()
        if min(len(counts), len(pc.unique(theirs))) <= 2:
            continue
        shared, expected = (
            pc.is_in(theirs, ours).true_count / len(theirs),
            np.sum(counts[counts > 1]) / len(ours),
        )
        if guess.kind == "identifier":
            shared = max(shared, pc.is_in(ours, theirs).true_count / len(ours))
            are_the_same |= shared > 0.5 and guess.profile.distinct < guess.profile.rows
        elif guess.kind == "categorical":
            labels.append(shared < expected / 4)
        elif guess.kind == "number":
            numbers = (
                np.fmax(*parsing.numbers(x[:: len(x) // EXAMPLES + 1])) for x in (ours, theirs)
            )
            middles = [
                np.quantile(x[np.isfinite(x)], [0.1, 0.9]) for x in numbers if np.isfinite(x).any()
            ]
            amounts.append(
                len(middles) == 2 and max(x[0] for x in middles) > min(x[1] for x in middles)
            )
    differing = labels or amounts
    return are_the_same and 2 * sum(differing) > len(differing)


def guess_skipped(draft: Draft) -> None:
    """Skips each table that is linked to no other, and holds notes, headings or a few totals."""
    files = draft.files()
    keys = [
        key
        for key in keys_of(files, draft.spec)
        if key.links_files or signs.is_headed_as_person(key)
    ]
    largest = max(files, key=lambda file: file.size * len(file.columns))
    for file in files:
        is_placed = file.is_lookup or file.spec.parent or any(file.name in x.by_file for x in keys)
        if file is largest or is_placed or not file.size:
            continue
        headings = {
            name_key(x.heading) for other in files if other is not file for x in other.columns
        }
        columns = [x.texts[:EXAMPLES].to_pylist() for x in file.columns if x.role != "empty"]
        if any(x and 2 * sum(name_key(text) in headings for text in x) > len(x) for x in columns):
            draft.set_table(file.stem, "it describes the columns of other tables", skip=True)
        elif len(columns) == 1 and np.mean([len(x.split()) for x in columns[0]] or 0) > _SENTENCE:
            draft.set_table(file.stem, "it holds only notes", skip=True)
        elif file.size <= min(_SUMMARY_ROWS, _SUMMARY_SHARE * largest.size):
            draft.set_table(file.stem, "it has a few rows, and nothing links to it", skip=True)


def refuse_a_file_for_each_person(file: File, tree: Tree) -> None:
    if len(file.parts) < _MANY_FILES or file.name not in tree.parents:
        return
    parts = file.part_of_rows[tree.rows[file.name]]
    is_so = any(
        Pairs(parts).agree_in(x.values[tree.rows[file.name]]) for x in signs.traits_of(file)
    )
    if tree.parents[file.name] is not None:
        is_so = np.median(tree.gate(file.name, 1).holders(parts, parts.max() + 1)) <= 1
    if is_so:
        raise InputError(
            f"The {len(file.parts):,} files with the columns of {quoted(file.name)} seem to hold "
            "one person each. Join them into one file, with a column that names the person."
        )
