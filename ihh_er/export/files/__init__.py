"""An export's files as values, and drawn values as files that are written in the same way."""

from ihh_er.export.files.columns import Cells
from ihh_er.export.files.form import Form
from ihh_er.export.files.number_style import PAIR
from ihh_er.export.files.opening import ExportData
from ihh_er.export.files.reading import File
from ihh_er.export.files.spelling import UNREADABLE, Block, Spelling, Written, says_nothing
from ihh_er.export.files.writing import as_frame, write_file, write_sheets

__all__ = [
    "PAIR",
    "UNREADABLE",
    "Block",
    "Cells",
    "ExportData",
    "File",
    "Form",
    "Spelling",
    "Written",
    "as_frame",
    "says_nothing",
    "write_file",
    "write_sheets",
]
