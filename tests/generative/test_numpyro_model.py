import pickle

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide, init_to_feasible
from numpyro.infer.util import log_density
from numpyro.optim import Adam

import ihh_er as ihh
from tests import oracles

KEY = jax.random.key(0)


def fitted(graph):
    """The network, its model and its rows. "y/z" has a slash, and is far from standard units."""
    frame = oracles.mixed_frame(0, 600)
    frame = frame.assign(**{"x": frame["x"] + 20, "y/z": frame["y"] / 4 + 100})
    net = oracles.fit_normal(frame, graph)
    return net, ihh.numpyro_model(net, priors=True), ihh.encode(net, frame)


@pytest.fixture(scope="module")
def nuts():
    net, model, rows = fitted("g -> h, y/z")
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=3_000, progress_bar=False)
    mcmc.run(KEY, rows)
    return net, mcmc


@pytest.mark.parametrize("verb", [ihh.query, ihh.compare])
@pytest.mark.parametrize(("target", "by"), [("h", "g"), ("g", "h"), ("y/z", "h")])
def test_nuts_draws_give_the_closed_forms_answer_and_interval(nuts, verb, target, by):
    net, mcmc = nuts
    drawn, exact = (
        verb(x, target, by=by) for x in (ihh.with_posterior(net, mcmc.get_samples()), net)
    )
    is_absolute = ~exact.index.get_level_values(-1).isin(["ratio", "odds ratio"])
    np.testing.assert_allclose(drawn[is_absolute], exact[is_absolute], 0, 0.01)
    np.testing.assert_allclose(drawn[~is_absolute], exact[~is_absolute], 0.1)


def test_svi_draws_are_in_the_datas_units_and_near_the_closed_form():
    net, model, rows = fitted("g, x -> y/z")
    guide = autoguide.AutoMultivariateNormal(model, init_loc_fn=init_to_feasible)
    svi = SVI(model, guide, Adam(lambda step: 0.05 * 0.998**step), Trace_ELBO())

    @jax.jit
    def run(key):
        found = svi.run(key, 2_500, rows, progress_bar=False).params
        return guide.sample_posterior(key, found, sample_shape=(1_000,))

    draws, question = run(KEY), {"target": "y/z", "given": {"x": 22}, "by": "g"}
    means = [draws[f"y_z.{name}"].mean(0).ravel() for name in ("intercept", "slopes", "sd")]
    np.testing.assert_allclose(np.transpose(means), net.table("y/z"), 0.001, 0.01)
    drawn = ihh.query(ihh.with_posterior(net, draws), **question)
    np.testing.assert_allclose(drawn, ihh.query(net, **question), 0, 0.03)


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
def test_a_run_saves_through_arviz_without_its_rows(nuts, tmp_path):
    import arviz
    import xarray

    mcmc = nuts[1]
    arviz.from_numpyro(mcmc).posterior.to_netcdf(tmp_path / "run.nc")
    saved = xarray.open_datatree(tmp_path / "run.nc")
    np.testing.assert_array_equal(saved["y_z.sd"][0], mcmc.get_samples()["y_z.sd"])
    assert (set(saved.data_vars), list(saved.children)) == (set(mcmc.get_samples()), [])


def test_the_model_function_can_be_pickled():
    _, model, rows = fitted("g -> y/z")

    def program(model):
        return str(jax.make_jaxpr(lambda key: handlers.seed(model, key)(rows))(KEY))

    assert program(pickle.loads(pickle.dumps(model))) == program(model)


def test_params_take_the_place_of_a_columns_prior(er_net):
    model, table, kinds = ihh.numpyro_model(er_net, priors=True), np.eye(7)[6], {}

    @jax.jit
    def days(key):
        seeded = handlers.trace(handlers.seed(model, key))
        trace = seeded.get_trace(n=50, params={"Day-of-Week.table": table})
        kinds.update({name: site["type"] for name, site in trace.items()})
        return trace["Day-of-Week"]["value"]

    assert (days(KEY) == 6).all()
    assert (kinds["Day-of-Week.table"], kinds["Condition.table"]) == ("deterministic", "sample")
    with pytest.raises(ihh.InputError, match=r'Did you mean "Day-of-Week\.table"'):
        model(params={"Day-of-Week/table": table})
    with pytest.raises(ihh.InputError, match=r"has the shape \(6,\), and needs \(7,\)"):
        model(params={"Day-of-Week.table": table[1:]})


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"g": [0, -1]}, '"g" is blank'),
        ({"x": [0, np.nan]}, '"x" is blank'),
        ({"g": [0, 2]}, "2 is"),
    ],
)
def test_a_blank_or_a_bad_code_is_refused_inside_jit_as_it_is_outside(bad, message):
    model = ihh.numpyro_model(oracles.fit_normal(oracles.mixed_frame(0, 50), "g -> x"))

    def score(rows):
        return log_density(model, (rows,), {}, {})[0]

    rows, compiled = {"g": np.array([0, 1]), "x": np.array([0.0, 1.0])}, jax.jit(score)
    assert compiled(rows) == pytest.approx(score(rows))
    for function, error in ((score, ihh.InputError), (compiled, Exception)):
        with pytest.raises(error, match=f"Row 1, column .*{message}"):
            float(function(rows | {name: np.array(x) for name, x in bad.items()}))


def test_a_blank_state_is_observed_inside_jit():
    frame = pd.DataFrame({"a": ["x", "y", None, None]})
    model = ihh.numpyro_model(ihh.fit(frame, "a", prior=0, spec={"blanks": "state"}))
    score = jax.jit(lambda rows: log_density(model, (rows,), {}, {})[0])
    assert score({"a": np.array([-1, 0])}) == pytest.approx(np.log(0.5 * 0.25))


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
    with pytest.raises(ihh.InputError, match='would be named "a_b"'):
        ihh.numpyro_model(oracles.from_tables("a/b; a_b", **{"a/b": [1], "a_b": [1]}))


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
        drawn = [site for site in trace if "." in site and trace[site]["type"] == "sample"]
        own = {site: trace[site]["value"][i, 0] for site in drawn}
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
