"""An export's tables as the product reads them, with whatever the spec leaves open guessed."""

from ihh_er.export.files import reading
from ihh_er.guess.export import guessed


def read_files(data, spec):
    draft = guessed(data, spec)
    return reading.read_files(draft.readers, draft.spec)
