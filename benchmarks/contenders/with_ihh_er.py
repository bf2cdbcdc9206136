"""Our public functions, with their checks on."""

import numpy as np
import pandas as pd

import ihh_er as ihh
from benchmarks.worker import (
    Job,
    asked,
    codes,
    command,
    first_label_shares,
    labels,
    question,
    shares_at_most,
    spread,
    stand_ins,
    synthesis,
)


def _frame(name, net):
    return labels(name, {column: node.size for column, node in net.nodes.items()})


def sample(network, rows):
    import jax

    net, key, draw = ihh.load(f"{network}.bif"), jax.random.key(0), ihh.sample
    return Job(
        lambda: jax.block_until_ready(draw(key, net, int(rows))),
        first_label_shares,
        int(rows),
    )


def log_prob(network):
    import jax

    net, frame, score = ihh.load(f"{network}.bif"), codes(network), ihh.log_prob
    rows = jax.block_until_ready({name: jax.numpy.asarray(frame[name]) for name in frame})
    return Job(lambda: score(net, rows).block_until_ready(), spread, len(frame))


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
    return Job(
        lambda: predict(net, target, frame), lambda x: spread(x, 2_000).to_numpy(), len(frame)
    )


def query():
    net, (target, given), ask = ihh.load("alarm.bif"), question(), ihh.query
    return Job(lambda: ask(net, target, given), lambda x: x["probability"], repeats=500)


def diagnose(network):
    net, questions, ask = ihh.load(f"{network}.bif"), asked(network), ihh.query
    return Job(
        lambda: [ask(net, target, given) for target, given in questions],
        lambda answers: np.concatenate([own["probability"] for own in answers]),
        repeats=3,
    )


def predict_few(network, form):
    net, target, predict = ihh.load(f"{network}.bif"), asked(network)[0][0], ihh.predict
    frame = _frame(network, net)
    rows = frame if form == "frame" else {x: own.to_numpy() for x, own in codes(network).items()}
    return Job(lambda: predict(net, target, rows), np.ravel, len(frame), repeats=3)


def interval():
    spec = {"columns": {name: {"kind": "categorical"} for name in ("Dx", "Drug")}}
    net, ask = ihh.fit("prescriptions.csv", "Dx -> Drug -> Admitted", spec=spec, prior=1), ihh.query
    return Job(lambda: ask(net, "Admitted"), lambda x: x.loc["Yes"], repeats=1)


def ask_learned(table, verb):
    """The answer is the target's distribution in the commonest group, for `compare` less that in
    the next.
    """
    net, (target, by), ask = ihh.load(f"{table}-model.json"), asked(table), getattr(ihh, verb)

    def in_commonest(answer):
        first, second = ihh.query(net, by, level=None)["probability"].nlargest(2).index
        if verb == "query":
            return answer.loc[first, "probability"]
        gaps = answer["value"].xs("difference", level="measure")  # the reference group has none
        return gaps.get(first, 0) - gaps.get(second, 0)

    return Job(lambda: ask(net, target, by=by), in_commonest, repeats=3)


def sample_learned(table, rows):
    import jax

    net, key, draw = ihh.load(f"{table}-model.json"), jax.random.key(0), ihh.sample
    return Job(
        lambda: jax.block_until_ready(draw(key, net, int(rows))),
        lambda drawn: shares_at_most(drawn, net),
        int(rows),
        repeats=3,
    )


def log_prob_learned(table, rows):
    import jax

    net, score = ihh.load(f"{table}-model.json"), ihh.log_prob
    drawn = jax.block_until_ready(ihh.sample(jax.random.key(0), net, int(rows)))
    return Job(
        lambda: score(net, drawn).block_until_ready(), lambda x: spread(x[::10]), int(rows), 3
    )


def learn(network, seed):
    frame, learn = _frame(f"{network}-{seed}", ihh.load(f"{network}.bif")), ihh.learn_graph
    return Job(lambda: learn(frame), lambda graph: graph.edges, repeats=0)


def synthesize(path, rows, seeds):
    import jax

    def draw(model, seed):
        (table,) = ihh.synthesize(jax.random.key(seed), model, int(rows)).values()
        return table

    return synthesis(ihh.learn_export, draw, path, seeds, repeats=1)


def export(train, out, seeds):
    """From the files, with no spec."""
    learn, save = ihh.learn_export, ihh.save

    def write(_, seed, folder):
        command("sample", "export.json", "--seed", seed, "-o", folder)

    return stand_ins(lambda: save(learn(train), "export.json"), write, out, seeds)


def learn_and_sample(path, rows, seeds):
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
            lambda visits: [list(visit.values()) for visit in visits[:200]],
            len(keys),
            repeats=3,
        )
    visits = [tuple(draw(key).values()) for key in keys]
    return Job(
        lambda: jax.block_until_ready([score(*visit) for visit in visits]),
        lambda scores: scores[:200],
        len(keys),
        repeats=3,
    )


def write_rows(rows):
    import jax  # noqa: F401  (importing is not part of the job)
    from pyarrow import parquet

    def size_and_joint(_):
        net = ihh.er.network()
        cells = pd.MultiIndex.from_product(map(net.labels, net.nodes))
        batches = parquet.ParquetFile("sampled.parquet").iter_batches(1 << 20)
        counts = sum(x.to_pandas().value_counts().reindex(cells, fill_value=0) for x in batches)
        return [counts.sum(), *counts / counts.sum()]

    arguments = "sample", "-n", rows, "-o", "sampled.parquet"
    return Job(lambda: command(*arguments), size_and_joint, int(rows), repeats=0)
