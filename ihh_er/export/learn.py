"""`learn_export`: from an export's files to the model of its stand-in."""

from ihh_er.base.errors import InputError, quoted
from ihh_er.export.files import ExportData, read_files
from ihh_er.export.layout import lay_out
from ihh_er.export.learning.plates import learn_plates
from ihh_er.export.model import Export
from ihh_er.schema.spec import SpecLike, read_spec


def learn_export(data: ExportData, spec: SpecLike = None, *, encoding: str | None = None) -> Export:
    """A model of a whole export: its files, keys, times and rules, with rare values hidden.

    The same rows always give the same model.

    Args:
        data: A file, a folder, a list of files, a frame, or a dict of named frames.
        spec: A TOML file or a dict, for where a guess about the export is wrong.
        encoding: Of CSV files, if it is not UTF-8.
    """
    spec = read_spec(spec).but(encoding=encoding)
    if spec.budget:
        raise InputError(
            "The spec sets a privacy `budget`, and this stand-in would have no guarantee. Use "
            "`release_export` (on the command line, add --epsilon), or a spec with no `budget`."
        )
    files = read_files(data, spec)
    layout, contents = lay_out(files, spec)
    people = len(contents[layout.people].parent)
    if people < spec.min_people:
        raise InputError(
            f"The export has only {people} of {quoted(layout.people)}, and a stand-in shows "
            f"nothing that fewer than {spec.min_people} people share. Give it more of them, or "
            "lower `min_people` in the spec."
        )
    return Export(layout, learn_plates(layout.plates, contents, spec.min_people))
