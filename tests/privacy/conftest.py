import pytest

import ihh_er as ihh
from tests.privacy.recorder import MeasuredError, Stopper, record


@pytest.fixture
def measure(monkeypatch):
    """Gives a release's first counts before noise, their stated sensitivity, and its rows."""

    def measure(data, spec):
        with pytest.raises(MeasuredError) as measured:
            ihh.release(data, 1.0, spec)
        return measured.value.args

    record(monkeypatch, base=Stopper)
    return measure
