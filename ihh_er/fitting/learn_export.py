"""`learn_export`: from an export's files to the model of its stand-in."""

from ihh_er.export.files import ExportData
from ihh_er.export.learn import learn_contents
from ihh_er.export.model import Export
from ihh_er.guess.export import guessed
from ihh_er.schema.spec import SpecLike


def learn_export(data: ExportData, spec: SpecLike = None, *, encoding: str | None = None) -> Export:
    """A model of a whole export: its files, keys, times and rules, with rare values hidden.

    The same rows always give the same model.

    Args:
        data: A file, a folder, a list of files, a database's URL, a frame, or a dict of frames.
        spec: A TOML file or a dict. What it leaves open is guessed, as `guess_spec` shows.
        encoding: Of CSV files, if it is not UTF-8.
    """
    return learn_contents(*guessed(data, spec, encoding).laid_out())
