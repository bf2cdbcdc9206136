"""Plain NumPyro: a model function with one site per node, under `jit` or eager."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import Categorical
from numpyro.infer.util import compute_log_probs, log_density

import ihh_er as ihh
from benchmarks.worker import Job, asked, codes, first_label_shares, shares_at_most, spread


def _model(network, rows):
    net = ihh.load(f"{network}.bif")
    tables = {name: jnp.asarray(net.probabilities(name)) for name in net.nodes}

    def model():
        values = {}
        with numpyro.plate("rows", rows):
            for name, node in net.nodes.items():
                row = tables[name][tuple(values[parent] for parent in node.parents)]
                values[name] = numpyro.sample(name, Categorical(row))
        return values

    return model


def sample(network, rows):
    model, key = _model(network, int(rows)), jax.random.key(0)
    draw = jax.jit(lambda key: handlers.seed(model, key)())
    return Job(
        lambda: jax.block_until_ready(draw(key)),
        first_label_shares,
        int(rows),
    )


def log_prob(network):
    frame = codes(network)
    model = _model(network, len(frame))
    rows = jax.block_until_ready({name: jnp.asarray(frame[name]) for name in frame})
    score = jax.jit(lambda x: sum(compute_log_probs(model, (), {}, x, False)[0].values()))
    return Job(lambda: score(rows).block_until_ready(), spread, len(frame))


def _learned(table, n):
    """The network, and a function that draws `n` rows from its model function."""
    net = ihh.load(f"{table}-model.json")
    draw = jax.jit(lambda key: handlers.seed(ihh.numpyro_model(net), key)(n=n))
    return net, lambda: jax.block_until_ready(draw(jax.random.key(0)))


def ask_learned(table, verb):
    """By counting among sampled rows, with no interval."""
    (_, draw), (target, by) = _learned(table, 100_000), asked(table)

    def in_commonest(rows):
        groups, labels = np.asarray(rows[by]), np.asarray(rows[target])
        first, second = (
            np.bincount(own, minlength=labels.max() + 1) / len(own)
            for group in np.argsort(-np.bincount(groups[groups >= 0]))[:2]
            for own in [labels[(groups == group) & (labels >= 0)]]
        )
        return first if verb == "query" else first - second

    return Job(draw, in_commonest, repeats=1)


def sample_learned(table, rows):
    net, draw = _learned(table, n := int(rows) // 10)
    return Job(draw, lambda drawn: shares_at_most(drawn, net), n, repeats=3)


def log_prob_learned(table, rows):
    net, n = ihh.load(f"{table}-model.json"), int(rows) // 10
    drawn = {name: x[::10] for name, x in ihh.sample(jax.random.key(0), net, int(rows)).items()}
    model, drawn = ihh.numpyro_model(net), jax.block_until_ready(drawn)
    score = jax.jit(lambda x: sum(compute_log_probs(model, (x,), {}, {}, False)[0].values()))
    return Job(lambda: score(drawn).block_until_ready(), spread, n, repeats=3)


def student(function):
    keys, model = list(jax.random.split(jax.random.key(0), 200)), ihh.er.model

    def draw():
        return jax.block_until_ready([handlers.seed(model, key)() for key in keys])

    if function == "sample":
        return Job(draw, lambda visits: [list(visit.values()) for visit in visits], len(keys), 3)
    visits = draw()
    return Job(
        lambda: jax.block_until_ready([log_density(model, (), {}, visit)[0] for visit in visits]),
        list,
        len(keys),
        repeats=3,
    )
