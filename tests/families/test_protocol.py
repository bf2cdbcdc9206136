"""A family that the package has never heard of is one class and one entry in the registry."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats

import ihh_er as ihh
from ihh_er.families import registry
from ihh_er.families.discrete import Discrete
from ihh_er.families.protocol import check_array
from tests.oracles import blanked


@dataclass(frozen=True, eq=False)
class NoisyOr(Discrete):
    """An OR of two yes/no parents that errs at one rate when it is off, and another when it is on.

    `counts` has the shape (gate, column), and each row has Jeffreys' prior.
    """

    tag = "noisy or"
    counts: np.ndarray
    GATE = np.array([[0, 1], [1, 1]])

    @classmethod
    def fit(cls, node, cases, settings):
        cells = node.counts(cases)
        return cls(np.array([cells[gate == cls.GATE].sum(0) for gate in (0, 1)]))

    def check(self, node):
        check_array("counts", self.counts, (2, node.size))

    def parameter_shapes(self, node):
        return {"rates": (2, 2)}

    def table_at(self, parameters):
        return parameters["rates"][..., self.GATE, :]

    @property
    def table(self):
        return self.table_at({"rates": (self.counts + 0.5) / (self.counts.sum(1)[:, None] + 1)})

    def draw_probabilities(self, parents, draws):
        rates = np.array([draws.rng.dirichlet(row + 0.5, draws.n) for row in self.counts])
        return rates[self.GATE[*parents]]

    def tempered(self, effect):
        return replace(self, counts=self.counts / effect)

    def sample_prior(self, node):
        prior = numpyro.distributions.Dirichlet(np.full((2, 2), 0.5)).to_event()
        return {"rates": numpyro.sample(node.site("rates"), prior)}

    def saved(self):
        return {"counts": self.counts}

    @classmethod
    def restored(cls, saved, node, features):
        return cls(np.array(saved["counts"]))


GRAPH, SPEC = "a, b -> y", {"columns": {"y": {"conditional": "noisy or"}}}
CELLS = {(0, 0): (90, 10), (0, 1): (10, 20), (1, 0): (15, 45), (1, 1): (5, 5)}  # y = 0, y = 1
FRAME = pd.DataFrame(
    [(a, b, y) for (a, b), counts in CELLS.items() for y in (0, 1) for _ in range(counts[y])],
    columns=["a", "b", "y"],
)
OFF, ON = stats.beta(10.5, 90.5), stats.beta(70.5, 30.5)  # the posteriors of P(y = 1)
KEY = jax.random.key(0)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "CONDITIONALS", [*registry.CONDITIONALS, NoisyOr])


@pytest.fixture
def net():
    return ihh.fit(FRAME, GRAPH, spec=SPEC)


def summary_of(posterior):
    return [posterior.mean(), *posterior.interval(0.95)]


def chance_of_y(rows):
    return np.where(rows["a"] | rows["b"], ON.mean(), OFF.mean())


def test_it_is_fitted_and_shown(net):
    np.testing.assert_allclose(net.table("y")[1], [OFF.mean(), *[ON.mean()] * 3])
    assert "as a noisy or" in str(net)


@pytest.mark.parametrize(("given", "posterior"), [({"a": 0, "b": 0}, OFF), ({"a": 1}, ON)])
def test_an_exact_answer_has_its_posterior(net, given, posterior):
    answer = ihh.query(net, "y", given).loc[1]
    np.testing.assert_allclose(answer, summary_of(posterior), atol=0.005)


def test_an_answer_by_sampling_has_its_posterior():
    """Six numbers behind b are too many to sum over, and b does not matter where a is 1."""
    numbers = {f"x{i}": np.random.default_rng(i).normal(size=len(FRAME)) for i in range(6)}
    net = ihh.fit(FRAME.assign(**numbers), f"{', '.join(numbers)} -> b; {GRAPH}", spec=SPEC)
    answer = ihh.query(net, "y", {"a": 1})
    assert "weighted samples" in answer.attrs["notes"][0]
    np.testing.assert_allclose(answer.loc[1], summary_of(ON), atol=0.015)


def test_groups_that_share_a_parameter_are_known_not_to_differ(net):
    def difference(b):
        return ihh.compare(net, "y", by="a", given={"b": b}).loc[1, 1, "difference"]

    np.testing.assert_allclose(difference(b=1), 0, atol=1e-12)
    normal = stats.norm(ON.mean() - OFF.mean(), np.hypot(ON.std(), OFF.std()))
    np.testing.assert_allclose(difference(b=0), summary_of(normal), atol=0.01)


def test_a_unit_reaches_its_intervals():
    copies = pd.concat([FRAME.assign(person=FRAME.index)] * 4)
    net = ihh.fit(copies, GRAPH, spec=SPEC | {"unit": "person"})
    np.testing.assert_allclose(ihh.query(net, "y", {"a": 1}).loc[1], summary_of(ON), atol=0.01)


def test_its_parents_blanks_are_filled():
    frame = FRAME.assign(b=blanked(FRAME, 0.5)["b"].where(FRAME["a"] == 1, FRAME["b"]))
    net = ihh.fit(frame, GRAPH, spec=SPEC | {"blanks": "fill"})
    assert frame["b"].isna().sum() > 20
    np.testing.assert_allclose(net.table("y")[1], [OFF.mean(), *[ON.mean()] * 3])


def test_predictions_follow_bayes_rule(net):
    np.testing.assert_allclose(ihh.predict(net, "y", FRAME)[1], chance_of_y(FRAME))
    no, yes = net.table("a").to_numpy()[0] * [OFF.mean(), ON.mean()]
    answer = ihh.predict(net, "a", pd.DataFrame({"b": [0], "y": [1]}))
    assert answer[1].item() == pytest.approx(yes / (no + yes))


@pytest.mark.parametrize("wrap", [lambda verb: verb, jax.jit], ids=["eager", "jit"])
def test_it_is_sampled_and_scored(net, wrap):
    rows = wrap(lambda key: ihh.sample(key, net, 40_000))(KEY)
    drawn = pd.DataFrame(jax.device_get(rows))
    np.testing.assert_allclose(drawn.groupby(["a", "b"])["y"].mean(), net.table("y")[1], atol=0.02)
    roots = sum(np.log(net.table(name).to_numpy()[0, drawn[name]]) for name in "ab")
    expected = roots + stats.bernoulli(chance_of_y(drawn)).logpmf(drawn["y"])
    np.testing.assert_allclose(wrap(lambda rows: ihh.log_prob(net, rows))(rows), expected, 1e-5)


def test_its_numpyro_model_has_the_conjugate_posterior(net):
    model, rows = ihh.numpyro_model(net, priors=True), ihh.encode(net, FRAME)

    def gap(off, on):
        rates = np.array([[1 - off, off], [1 - on, on]])
        sites = {"y.rates": rates, "a.table": np.full(2, 0.5), "b.table": np.full(2, 0.5)}
        return float(log_density(model, (rows,), {}, sites)[0]) - OFF.logpdf(off) - ON.logpdf(on)

    assert gap(0.1, 0.7) == pytest.approx(gap(0.3, 0.4), abs=1e-3)
    assert handlers.trace(handlers.seed(model, 0)).get_trace()["y.rates"]["value"].shape == (2, 2)


def test_it_takes_posterior_draws(net):
    rates = np.random.default_rng(0).dirichlet([20, 20], (1_000, 2))
    answer = ihh.query(ihh.with_posterior(net, {"y.rates": rates}), "y", {"a": 1}).loc[1]
    on = rates[:, 1, 1]
    np.testing.assert_allclose(answer, [on.mean(), *np.quantile(on, [0.025, 0.975])], atol=0.003)


def test_it_survives_a_model_file(net, tmp_path):
    ihh.save(net, tmp_path / "model.json")
    assert ihh.load(tmp_path / "model.json") == net


def test_the_report_shows_it_beside_the_data(net, tmp_path):
    ihh.report(net, FRAME, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"{45 / 60:.1%} · <b>{ON.mean():.1%}</b>" in page


def test_an_update_that_it_cannot_do_is_refused(net):
    with pytest.raises(ihh.InputError, match="noisy or, which cannot take more rows"):
        ihh.update(net, FRAME)
