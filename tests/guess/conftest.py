import pytest

from tests.export.laying_out import Hospital


@pytest.fixture
def hospital():
    return Hospital()
