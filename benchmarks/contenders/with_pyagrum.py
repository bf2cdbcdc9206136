"""pyAgrum, with one engine kept for all rows, on fewer rows where it is slow."""

import numpy as np
import pyagrum

from benchmarks.worker import Job, codes, question


def sample(network, rows):
    net, n = pyagrum.loadBN(f"{network}.bif"), int(rows) // 10
    return Job(
        lambda: pyagrum.generateSample(net, n, with_labels=False)[0],
        lambda drawn: [np.mean(drawn[name].astype(int) == 0) for name in sorted(drawn)],
        n,
        repeats=1,
    )


def _asker():
    net, target = pyagrum.loadBN("alarm.bif"), question()[0]
    engine = pyagrum.LazyPropagation(net)
    engine.addTarget(target)

    def ask(given):
        engine.setEvidence(given)
        return engine.posterior(target).toarray()

    ask.net = net  # the engine does not keep its network alive
    return ask


def predict(name):
    ask, rows = _asker(), codes(name)[:2_000].to_dict("records")
    rows = [{column: code for column, code in row.items() if code >= 0} for row in rows]
    return Job(lambda: list(map(ask, rows)), lambda x: np.array(x)[:100, 0], len(rows), repeats=3)


def query():
    ask, given = _asker(), question()[1]
    return Job(lambda: ask(given), lambda x: x, repeats=500)
