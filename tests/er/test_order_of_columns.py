"""JAX sorts the keys of a plain dict, and a dict of columns must keep their order."""

import jax
import numpy as np
import pytest
from numpyro import handlers

import ihh_er as ihh

KEYS = jax.random.split(jax.random.key(0), 200)
SAMPLERS = {
    "sample": ihh.IHH_ER_generative_model_sample,
    "model": lambda key: handlers.seed(ihh.er.model, key)(),
    "plated_model": lambda key: handlers.seed(ihh.er.plated_model, key)(3, h=0, a=0),
    "network": lambda key: ihh.sample(key, ihh.er.network(), 3),
}
TRANSFORMS = {
    "vmap": lambda draw: jax.vmap(draw)(KEYS),
    "jit": lambda draw: jax.jit(draw)(KEYS[0]),
    "map": lambda draw: jax.lax.map(draw, KEYS),
    "device_get": lambda draw: jax.device_get(draw(KEYS[0])),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("draw", SAMPLERS.values(), ids=SAMPLERS)
def test_the_values_of_drawn_visits_can_be_scored_in_their_order(draw, transform):
    visits = transform(draw)
    assert [name[0] for name in visits] == ["D", "C", "H", "A"]
    assert np.isfinite(ihh.IHH_ER_generative_model_log_prob(*visits.values())).all()


def test_a_visit_is_a_dict_that_equals_a_plain_one():
    visit = jax.jit(ihh.IHH_ER_generative_model_sample)(KEYS[0])
    assert isinstance(visit, dict)
    assert visit == {site: int(visit[site]) for site in "ACDH"}


def test_encoded_rows_and_a_networks_model_function_keep_their_order(er_net, er_frame):
    drawn = jax.jit(lambda key: handlers.seed(ihh.numpyro_model(er_net), key)(n=3))(KEYS[0])
    encoded = jax.device_put(ihh.encode(er_net, er_frame))
    assert list(drawn) == list(encoded) == list(er_net.columns)
