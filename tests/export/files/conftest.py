import msgspec
import numpy as np
import pyarrow as pa
import pytest

from ihh_er.export.files import Form, Spelling, Written, as_frame, write_file
from ihh_er.schema.spec import read_spec
from tests.export.reading import read_files


class Copy:
    """A table that was read, to be written back with its own values or with others."""

    def __init__(self, data, spec=None):
        (self.file,) = read_files(data, read_spec(spec))
        self.cells = {cells.heading: cells for cells in self.file.columns}
        self.json = msgspec.json.encode([self.file.form, [x.spelling for x in self.file.columns]])
        self.form, self.spellings = msgspec.json.decode(self.json, type=tuple[Form, list[Spelling]])

    def blocks(self, rows=slice(None), **drawn):
        block = []
        for cells in self.file.columns:
            values = cells.values[rows]
            if not cells.field or cells.field.kind == "label":
                values = cells.texts.take(pa.array(values, from_pandas=True).cast(pa.int64()))
            if cells.heading in drawn:
                given = drawn[cells.heading]
                values = np.array(given, float) if cells.spelling.style else pa.array(given)
            block.append(Written(values, None if cells.blank_as is None else cells.blank_as[rows]))
        return [block]

    def write(self, path, rows=slice(None), **drawn):
        write_file(path, self.form, self.spellings, self.blocks(rows, **drawn))
        return path

    def frame(self):
        halves = [*self.blocks(slice(7)), *self.blocks(slice(7, None))]
        return as_frame(self.form, self.spellings, halves)


@pytest.fixture
def copy_of():
    return Copy


@pytest.fixture
def column_file(tmp_path):
    """Makes a CSV file in which the second column has these cells."""

    def make(cells, heading="x"):
        lines = [f"ward;{heading}", *(f"{'ABC'[i % 3]};{cell}" for i, cell in enumerate(cells))]
        path = tmp_path / "real.csv"
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return path

    return make
