"""From the rows of an export's plates to the model of its stand-in."""

from msgspec.structs import replace

from ihh_er.base.errors import InputError, quoted
from ihh_er.export.contents import Contents
from ihh_er.export.layout import Layout
from ihh_er.export.model import Export
from ihh_er.export.reshapes.chain import find_reshapes
from ihh_er.export.rules.deaths import endings_first


def learn_contents(layout: Layout, contents: Contents) -> Export:
    people = len(contents[layout.people].parent)
    if people < layout.min_people:
        raise InputError(
            f"The export has only {people} of {quoted(layout.people)}, and a stand-in shows "
            f"nothing that fewer than {layout.min_people} people share. Give it more of them, or "
            "lower `min_people` in the spec."
        )
    layout = replace(layout, plates=endings_first(layout.plates, contents, layout.min_people))
    reshapes = find_reshapes(layout.plates, contents, layout.min_people)
    return Export(layout, reshapes.learn(layout.plates, contents, layout.min_people), reshapes)
