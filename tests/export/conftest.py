import jax
import pytest

import ihh_er as ihh


@pytest.fixture(scope="session")
def drawn():
    """The model of a frame, and a stand-in from it."""

    def drawn(frame, spec=None, n=None):
        model = ihh.learn_export(frame, spec)
        return model, ihh.synthesize(jax.random.key(0), model, n)["rows"]

    return drawn


@pytest.fixture(scope="session")
def hospital():
    """A generated export of linked tables, its model, and a stand-in of three times its size."""
    real = ihh.example_tables(3_000)
    model = ihh.learn_export(real)
    return real, model, ihh.synthesize(jax.random.key(0), model, 3 * len(real["patients"]))
