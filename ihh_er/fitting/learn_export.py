"""`learn_export`: from an export's files to the model of its stand-in."""

from ihh_er.export.contents import Contents
from ihh_er.export.files import ExportData
from ihh_er.export.files.opening import open_export
from ihh_er.export.files.reading import read_files
from ihh_er.export.layout import Layout, lay_out
from ihh_er.export.learn import learn_contents
from ihh_er.export.model import Export
from ihh_er.guess.export import guessed
from ihh_er.schema.spec import Spec, SpecLike
from ihh_er.schema.verbs import spec_for


def learn_export(data: ExportData, spec: SpecLike = None, *, encoding: str | None = None) -> Export:
    """A model of a whole export: its files, keys, times and rules, with rare values hidden.

    The same rows always give the same model.

    Args:
        data: A file, a folder, a list of files, a frame, or a dict of named frames.
        spec: A TOML file or a dict. What it leaves open is guessed, as `guess_spec` shows.
        encoding: Of CSV files, if it is not UTF-8.
    """
    _, layout, contents = read_export(data, spec_for("synthesize", spec, encoding=encoding))
    return learn_contents(layout, contents)


def read_export(data: ExportData, stated: Spec) -> tuple[Spec, Layout, Contents]:
    """Opens the files, guesses what the spec leaves open, and reads them as the whole spec says."""
    export = open_export(data, stated)
    draft = guessed(export, stated)
    return draft.spec, *lay_out(export, read_files(draft.readers, draft.spec), draft.spec)
