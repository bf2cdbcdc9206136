"""Our public functions, with their checks on."""

import numpy as np

import ihh_er as ihh
from benchmarks.worker import Job, codes, labels, question, synthesis
from ihh_er.cli.main import main


def _frame(name, net):
    return labels(name, {column: node.size for column, node in net.nodes.items()})


def sample(network, rows):
    import jax

    net, key, draw = ihh.load(f"{network}.bif"), jax.random.key(0), ihh.sample
    return Job(
        lambda: jax.block_until_ready(draw(key, net, int(rows))),
        lambda drawn: [np.mean(np.asarray(drawn[name]) == 0) for name in sorted(drawn)],
        int(rows),
    )


def log_prob():
    import jax

    net, frame, score = ihh.load("alarm.bif"), codes("alarm"), ihh.log_prob
    rows = jax.block_until_ready({name: jax.numpy.asarray(frame[name]) for name in frame})
    return Job(lambda: score(net, rows).block_until_ready(), lambda x: x[:100], len(frame))


def fit_frame():
    net, fit = ihh.load("alarm.bif"), ihh.fit
    frame = _frame("alarm", net)
    return Job(
        lambda: fit(frame, net.graph, prior=0),
        lambda fitted: np.sort(fitted.table(question()[0]), axis=None),
        len(frame),
    )


def fit_csv(name):
    fit = ihh.fit
    return Job(
        lambda: fit(f"{name}.csv", prior=0),
        lambda net: np.sort(net.table("Condition"), axis=None),
        repeats=3,
    )


def predict(name):
    net, target, predict = ihh.load("alarm.bif"), question()[0], ihh.predict
    frame = _frame(name, net)
    return Job(lambda: predict(net, target, frame), lambda x: x.iloc[:100, 0], len(frame))


def query():
    net, (target, given), ask = ihh.load("alarm.bif"), question(), ihh.query
    return Job(lambda: ask(net, target, given), lambda x: x["probability"], repeats=500)


def learn(network, seed):
    frame, learn = _frame(f"{network}-{seed}", ihh.load(f"{network}.bif")), ihh.learn_graph
    return Job(lambda: learn(frame), lambda graph: graph.edges, repeats=0)


def synthesize(path, rows, seeds):
    import jax

    def draw(net, seed):
        return ihh.decode(net, ihh.sample(jax.random.key(seed), net, int(rows)))

    return synthesis(ihh.learn, draw, path, seeds, repeats=1)


def student(function):
    import jax

    keys = list(jax.random.split(jax.random.key(0), 10_000))
    draw, score = ihh.IHH_ER_generative_model_sample, ihh.IHH_ER_generative_model_log_prob
    if function == "sample":
        return Job(
            lambda: jax.block_until_ready([draw(key) for key in keys]),
            lambda visits: [visit["C"] for visit in visits[:100]],
            len(keys),
            repeats=3,
        )
    visits = [tuple(draw(key).values()) for key in keys]
    return Job(
        lambda: jax.block_until_ready([score(*visit) for visit in visits]),
        lambda scores: scores[:100],
        len(keys),
        repeats=3,
    )


def write_rows(rows):
    import jax  # noqa: F401  (importing is not part of the job)

    arguments = ["sample", "-n", rows, "-o", "sampled.parquet"]
    return Job(lambda: main(arguments), lambda status: status, int(rows), repeats=0)
