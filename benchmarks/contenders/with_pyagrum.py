"""pyAgrum, with one engine kept for all rows, on fewer rows where it is slow."""

import numpy as np
import pyagrum

from benchmarks.worker import Job, asked, codes, first_label_shares, labels, question, spread


def sample(network, rows):
    net, n = pyagrum.loadBN(f"{network}.bif"), int(rows) // 10
    return Job(
        lambda: pyagrum.generateSample(net, n, with_labels=False)[0],
        lambda drawn: first_label_shares(drawn.astype(int)),
        n,
        repeats=1,
    )


def _asker(net, target):
    engine = pyagrum.LazyPropagation(net)
    engine.addTarget(target)

    def ask(given):
        engine.setEvidence(given)
        return engine.posterior(target).toarray()

    ask.net = net  # the engine does not keep its network alive
    return ask


def _known(frame):
    return [{x: code for x, code in row.items() if code >= 0} for row in frame.to_dict("records")]


def diagnose(network):
    net, questions = pyagrum.loadBN(f"{network}.bif"), asked(network)
    return Job(lambda: [_asker(net, x)(given) for x, given in questions], np.concatenate, repeats=0)


def predict_few(network, form):
    """From a frame, it pays for turning the rows into the dicts that it takes."""
    net, target = pyagrum.loadBN(f"{network}.bif"), asked(network)[0][0]
    frame = labels(network, {name: net.variable(name).domainSize() for name in net.names()})
    ready = _known(codes(network))

    def run():
        rows = ready
        if form == "frame":
            rows = [
                {x: own for x, own in row.items() if own == own} for row in frame.to_dict("records")
            ]
        return list(map(_asker(net, target), rows))

    return Job(run, np.ravel, len(frame), repeats=3)


def predict(name):
    ask = _asker(pyagrum.loadBN("alarm.bif"), question()[0])
    rows = _known(spread(codes(name), 2_000))
    return Job(lambda: list(map(ask, rows)), np.array, len(rows), repeats=3)


def query():
    ask, given = _asker(pyagrum.loadBN("alarm.bif"), question()[0]), question()[1]
    return Job(lambda: ask(given), lambda x: x, repeats=500)
