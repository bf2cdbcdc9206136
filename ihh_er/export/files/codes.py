"""What a SAS, Stata or SPSS column stores besides its values: codes for blanks, and value labels.

The file's reader gives a code such as -9 for "Refused", or Stata's .a, as a blank. Here each
becomes one of the column's ways to write a blank, so that the stand-in has it at its share.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from msgspec.structs import replace

from ihh_er.export.files.columns import Cells
from ihh_er.export.files.opening import OpenFile
from ihh_er.export.files.storage import Code
from ihh_er.tables.readers.sas_stata_spss import code_as_text
from ihh_er.tables.readers.sources import SasStataSpssTable


def with_codes(cells: Cells, files: Sequence[OpenFile]) -> Cells:
    """A column with its coded blanks and its value labels, if all of its files have such."""
    parts, blanks, codebook = [], [], dict[Code, str]()
    for file in files:
        if not isinstance(table := file.source, SasStataSpssTable):
            return cells
        name = table.frame.columns[table.position(cells.heading) or 0]
        parts.append(table.stored_codes[name].iloc[file.rows])
        blanks.append(table.frame[name].isna().to_numpy()[file.rows])
        codebook = table.dictionary.variable_value_labels.get(name, {}) | codebook
    stored, is_blank = pd.concat(parts, ignore_index=True), np.concatenate(blanks)
    # Of two codes with one label, the commoner comes last, and so is the one that is written.
    used = stored[~is_blank].value_counts(ascending=True).index.tolist() if codebook else []
    labels = {codebook[code].strip(): code for code in used if code in codebook}
    storage = replace(cells.spelling.storage, codebook=tuple(codebook.items()))
    if storage.is_text:  # and otherwise the labels only remark on numbers
        storage = replace(storage, value_labels=labels)
    if cells.role != "field":  # the labels of an identifier's codes may be names
        storage = replace(storage.without_labels_of(codebook), value_labels={})
    cells = cells._replace(spelling=replace(cells.spelling, storage=storage))
    codes = stored[is_blank & np.isnan(cells.values)].dropna()
    return _with_blanks(cells, codes) if len(codes) and cells.role != "empty" else cells


def _with_blanks(cells: Cells, codes: pd.Series) -> Cells:
    """With the rows in the index of `codes` blank in the way that each one's code is."""
    spelling, storage = cells.spelling, cells.spelling.storage
    words = {code: _word(code, storage.width == "string") for code in codes.unique().tolist()}
    before = np.zeros_like(cells.values) if cells.blank_as is None else cells.blank_as
    texts = np.array(spelling.blanks or [""], object)[np.nan_to_num(before).astype(int)]
    ways = pd.Series(texts, dtype=object)
    ways[codes.index] = codes.map(words)
    ways = ways.where(np.isnan(cells.values))
    blanks = tuple(ways.value_counts().index)
    positions = ways.map({word: way for way, word in enumerate(blanks)}).to_numpy(float)

    is_plain_number = storage.largest and storage.categories is None
    blank_codes = {
        word: code
        for code, word in words.items()
        if isinstance(code, str) or storage.declares_missing(code) or not is_plain_number
    }
    spelling = replace(
        spelling,
        blanks=blanks,
        signs=tuple(sign for sign in spelling.signs if sign or sign in blanks),
        storage=replace(storage, blank_codes=blank_codes),
    )
    return cells._replace(spelling=spelling, blank_as=positions if len(blanks) > 1 else None)


def _word(code: Code, is_text: bool) -> str:
    """As the program shows it: -9, or .a for the letter of a blank among numbers."""
    return f".{code}" if isinstance(code, str) and not is_text else code_as_text(code, ".")
