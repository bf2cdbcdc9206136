"""From the rows of an export's plates to the model of its stand-in."""

from msgspec.structs import replace

from ihh_er.base.errors import InputError, quoted
from ihh_er.export.layout import Layout
from ihh_er.export.model import Export
from ihh_er.export.plates.samples import Samples
from ihh_er.export.reshapes.chain import find_reshapes
from ihh_er.export.rules.deaths import endings_first, plates_with_endings


def learn_contents(layout: Layout, samples: Samples) -> Export:
    people = len(samples[0][layout.people].parent)
    if people < layout.min_people:
        raise InputError(
            f"The export has only {people} of {quoted(layout.people)}, and a stand-in shows "
            f"nothing that fewer than {layout.min_people} people share. Give it more of them, or "
            "lower `min_people` in the spec."
        )
    ended = plates_with_endings(layout.plates, samples, layout.min_people)
    layout = replace(layout, plates=endings_first(layout.plates, samples[0], ended))
    # What a wider sample lacks is drawn last, which is too late for the only record of deaths.
    samples = [x for x in samples if not ended or ended & x.keys() or len(x) == 1]
    reshapes = find_reshapes(layout.plates, samples, layout.min_people)
    return Export(layout, reshapes.learn(layout.plates, samples, layout.min_people), reshapes)
