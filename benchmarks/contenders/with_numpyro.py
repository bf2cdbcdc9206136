"""Plain NumPyro: a model function with one site per node, under `jit` or eager."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import Categorical
from numpyro.infer.util import compute_log_probs, log_density

import ihh_er as ihh
from benchmarks.worker import Job, codes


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
        lambda drawn: [np.mean(np.asarray(drawn[name]) == 0) for name in sorted(drawn)],
        int(rows),
    )


def log_prob():
    frame = codes("alarm")
    model = _model("alarm", len(frame))
    rows = jax.block_until_ready({name: jnp.asarray(frame[name]) for name in frame})
    score = jax.jit(lambda x: sum(compute_log_probs(model, (), {}, x, False)[0].values()))
    return Job(lambda: score(rows).block_until_ready(), lambda x: x[:100], len(frame))


def student(function):
    keys, model = list(jax.random.split(jax.random.key(0), 200)), ihh.er.model

    def draw():
        return jax.block_until_ready([handlers.seed(model, key)() for key in keys])

    if function == "sample":
        return Job(draw, lambda visits: [visit["C"] for visit in visits[:100]], len(keys), 3)
    visits = draw()
    return Job(
        lambda: jax.block_until_ready([log_density(model, (), {}, visit)[0] for visit in visits]),
        lambda scores: scores[:100],
        len(keys),
        repeats=3,
    )
