import jax
import numpy as np
import numpyro
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide
from numpyro.infer.util import log_density
from numpyro.optim import Adam

import ihh_er as ihh
from tests import oracles

KEY = jax.random.key(0)


def test_nuts_and_svi_agree_with_the_closed_form():
    frame = oracles.mixed_frame(0, 300)
    net = oracles.fit_normal(frame, "g -> h, x")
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


def test_a_learned_network_is_drawn_and_scored_by_its_model():
    net, frame = oracles.ward_network(), oracles.ward_frame(1, 200)
    total = log_density(ihh.numpyro_model(net), (ihh.encode(net, frame),), {}, {})[0]
    assert total == pytest.approx(ihh.log_prob(net, frame).sum(), rel=1e-5)
    rows = ihh.decode(
        net, jax.jit(lambda key: handlers.seed(ihh.numpyro_model(net), key)(n=20_000))(KEY)
    )
    assert rows["wait"].dropna().equals(rows["wait"].dropna().round(1))
    assert rows["wait"].mean() == pytest.approx(ihh.query(net, "wait")["value"]["mean"], rel=0.03)


@pytest.mark.parametrize("family", ["table", "regression", "normal", "lognormal"])
def test_parameters_in_a_plate_act_each_on_their_own_rows(family):
    frame = oracles.mixed_frame(0, 400)
    name = {"table": "h", "regression": "h", "normal": "x", "lognormal": "w"}[family]
    key = "conditional" if name == "h" else "kind"
    net = ihh.fit(frame, f"g -> {name}", spec={"columns": {name: {key: family}}})
    model = ihh.numpyro_model(net, priors=True)

    def hospitals(rows):
        with numpyro.plate("hospital", 3, dim=-2):
            return model(rows)

    rows = ihh.encode(net, frame[:7])
    trace = handlers.trace(handlers.seed(hospitals, KEY)).get_trace(rows)
    together = trace[name]["fn"].log_prob(trace[name]["value"])
    for i in range(3):
        own = {site: trace[site]["value"][i, 0] for site in trace if "/" in site}
        alone = handlers.trace(handlers.substitute(model, own)).get_trace(rows)[name]
        np.testing.assert_allclose(
            together[i], alone["fn"].log_prob(alone["value"]), rtol=1e-4, atol=1e-5
        )
    assert not np.allclose(together[0], together[1])


def test_one_observed_value_holds_for_all_of_the_rows_asked_for(er_net):
    model = handlers.seed(ihh.numpyro_model(er_net), KEY)
    assert model({"Day-of-Week": 6}, n=100)["Condition"].shape == (100,)
    with pytest.raises(ihh.InputError, match="`n` is 100, but there are 2 rows"):
        model({"Day-of-Week": [5, 6]}, n=100)
