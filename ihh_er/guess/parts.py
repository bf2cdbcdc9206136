"""Which files are `parts` of one table, and which are no table of the export, to `skip`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ihh_er.base.errors import InputError, quoted
from ihh_er.base.text import matching_names, name_key
from ihh_er.export.files import File
from ihh_er.export.files.columns import EXAMPLES
from ihh_er.export.files.opening import OpenExport, OpenFile, same_headings
from ihh_er.export.files.storage import texts_of
from ihh_er.export.layout.groups import Pairs
from ihh_er.export.layout.keys import keys_of
from ihh_er.export.layout.tree import Tree
from ihh_er.guess import signs
from ihh_er.guess.draft import Draft, with_guesses
from ihh_er.guess.kinds import Guess, guess_kinds
from ihh_er.guess.profile import MOST
from ihh_er.schema.spec import Spec
from ihh_er.tables.cells import parsing

_SHAPES = r"^[+-]?[\d.,]+$", r"^\d+\W\w+\W\d+", r"^\D*$"  # of a number, a date and a word
_MANY_FILES = 5  # with fewer, each could be of one sex or one year of birth by design
_SUMMARY_ROWS, _SUMMARY_SHARE = 50, 0.1  # a page at most, and of the largest table's rows
_SENTENCE = 4  # words


def with_parts(export: OpenExport, spec: Spec) -> Spec:
    """The spec in which files with the same headings and like values are one table."""
    files = [x for x in export.files if not (export.is_named or spec.of_table(x.stem).parts)]
    groups, kinds = dict[OpenFile, list[str]](), dict[OpenFile, Mapping[str, Guess]]()

    def are_alike(first: OpenFile, other: OpenFile) -> bool:
        if same_headings(first.source.header) != same_headings(other.source.header):
            return False
        if first.stem == other.stem or not (first.size and other.size):
            return True
        texts = {name: (_texts(first, name), _texts(other, name)) for name in first.header}
        if any(_differ_in_shape(*both) for both in texts.values()):
            return False
        if first not in kinds:
            kinds[first] = guess_kinds([first, other], first.header, spec.of_table(first.stem))
        return not _are_other_facts(texts, kinds[first])

    for file in (file for file in files if not spec.of_table(file.stem).skip):
        first = next((other for other in groups if are_alike(other, file)), file)
        groups.setdefault(first, []).append(file.stem)
    tables = dict(spec.tables)
    for stems in (list(dict.fromkeys(stems)) for stems in groups.values() if len({*stems}) > 1):
        name = next(iter(matching_names(stems[0], tables)), stems[0])
        tables[name] = with_guesses(spec.section(name), "these are alike", parts=stems)
    return replace(spec, tables=tables)


def _texts(file: OpenFile, name: str) -> pa.Array:
    texts = texts_of(file.as_typed(file.columns[file.position(name) or 0]))
    return texts.filter(pc.not_equal(texts, ""))


def _differ_in_shape(ours: pa.Array, theirs: pa.Array) -> bool:
    """Whether one of the `_SHAPES` fits only one of them. One text, as "NA", says nothing."""
    both = [pc.unique(texts[:EXAMPLES]) for texts in (ours, theirs)]
    shares = ([parsing.matching(texts, shape).mean() for texts in both] for shape in _SHAPES)
    return min(map(len, both)) > 1 and any(np.ptp(pair) > MOST for pair in shares)


def _are_other_facts(texts: Mapping[str, tuple[pa.Array, ...]], kinds: Mapping[str, Guess]) -> bool:
    """Whether two files are about the same people or stays, and most of their labels differ.

    Files for each site or year may differ as much, but in different people or in few columns. With
    no labels, the numbers are compared.
    """
    are_the_same, labels, amounts = False, list[bool](), list[bool]()
    for name, (ours, theirs) in texts.items():
        counts, guess = pc.value_counts(ours).field("counts").to_numpy(), kinds[name]
        if min(len(counts), len(pc.unique(theirs))) <= 2:
            continue
        both_ways = (ours, theirs), (theirs, ours)
        shared = max(pc.is_in(x, y).true_count / len(x) for x, y in both_ways)
        if guess.kind == "identifier" and guess.profile.distinct < guess.profile.rows:
            are_the_same |= shared > 0.5
        elif guess.kind == "categorical":  # a like file would share the labels that repeat
            labels.append(4 * shared < np.sum(counts[counts > 1]) / len(ours))
        elif guess.kind == "number":
            x, y = (np.fmax(*parsing.numbers(x[:EXAMPLES]))[:, None] for x in (ours, theirs))
            amounts.append(max(np.mean(x > y.T), np.mean(x < y.T)) > 0.99)
    differing = labels or amounts
    return are_the_same and 2 * sum(differing) > len(differing)


def guess_skipped(draft: Draft) -> None:
    """Skips each table that is linked to no other, and holds notes, headings or a few totals."""
    files, keys = draft.files, keys_of(draft.files, draft.spec)
    linked = {x for y in keys if y.links_files or signs.is_headed_as_person(y) for x in y.by_file}
    largest = max(files, key=lambda file: file.size * len(file.columns))
    headings = {name_key(cells.heading) for file in files for cells in file.columns}
    for file in (file for file in files if file.size and file is not largest):
        if file.name in linked or file.is_lookup or file.spec.parent:
            continue
        columns = [x.texts[:EXAMPLES].to_pylist() for x in file.columns if x.role != "empty"]
        if any(2 * sum(name_key(text) in headings for text in x) > len(x) for x in columns):
            draft.set_table(file.stem, "it describes the columns of other tables", skip=True)
        elif len(columns) == 1 and np.mean([len(x.split()) for x in columns[0]] or 0) > _SENTENCE:
            draft.set_table(file.stem, "it holds only notes", skip=True)
        elif file.size <= min(_SUMMARY_ROWS, _SUMMARY_SHARE * largest.size):
            draft.set_table(file.stem, "it has a few rows, and nothing links to it", skip=True)


def refuse_a_file_for_each_person(files: Sequence[File], tree: Tree) -> None:
    for file in (x for x in files if len(x.parts) >= _MANY_FILES and x.name in tree.parents):
        parts = file.part_of_rows[rows := tree.rows[file.name]]
        is_so = any(Pairs(parts).agree_in(x.values[rows]) for x in signs.traits_of(file))
        if tree.parents[file.name] is not None:
            is_so = np.median(tree.gate(file.name, 1).holders(parts, parts.max() + 1)) <= 1
        if is_so:
            raise InputError(
                f"The {len(file.parts):,} files with the columns of {quoted(file.name)} seem to "
                "hold one person each. Join them into one file, with a column that names the "
                "person."
            )
