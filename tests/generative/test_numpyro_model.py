import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide
from numpyro.optim import Adam

import ihh_er as ihh
from tests import oracles

KEY = jax.random.key(0)


def test_nuts_and_svi_agree_with_the_closed_form():
    frame = oracles.mixed_frame(0, 300)
    net = ihh.fit(frame, "g -> h, x")
    model, rows = ihh.numpyro_model(net, priors=True), ihh.encode(net, frame)
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=600, progress_bar=False)
    mcmc.run(KEY, rows)
    tables = mcmc.get_samples()["h/table"]
    exact = ihh.query(net, "h", by="g")
    np.testing.assert_allclose(tables.mean(0).ravel(), exact["probability"], atol=0.01)
    np.testing.assert_allclose(
        np.quantile(tables, 0.975, axis=0).ravel(), exact["upper"], atol=0.02
    )
    sd = np.sqrt(mcmc.get_samples()["x/variance"]).mean(0) * net.families["x"].units[1]
    np.testing.assert_allclose(sd, net.table("x")["sd"], rtol=0.03)

    guide = autoguide.AutoNormal(model)
    fitted = SVI(model, guide, Adam(0.02), Trace_ELBO()).run(KEY, 1_500, rows, progress_bar=False)
    np.testing.assert_allclose(guide.median(fitted.params)["h/table"], net.table("h"), atol=0.05)


def test_the_model_draws_a_mixed_network():
    net = oracles.mixed_network()
    rows = handlers.seed(ihh.numpyro_model(net), KEY)(n=40_000)
    for name in "zw":
        expected = oracles.mixed_answer(net, name, {})
        np.testing.assert_allclose([rows[name].mean(), rows[name].std()], expected, rtol=0.06)


def test_what_numpyro_cannot_express_is_refused(er_net, er_frame):
    with pytest.raises(ihh.InputError, match="prior above 0"):
        ihh.numpyro_model(ihh.fit(er_frame, prior=0), priors=True)
    with pytest.raises(ihh.InputError, match="cannot observe a blank"):
        ihh.numpyro_model(er_net)({"Condition": [0, -1]})
