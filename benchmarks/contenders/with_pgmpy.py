"""pgmpy, on fewer rows where it is slow."""

import numpy as np
import pandas as pd
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.readwrite import BIFReader
from pgmpy.sampling import BayesianModelSampling

from benchmarks.worker import Job, first_label_shares, labels, question
from ihh_er.schema.er_spec import ER_GRAPH


def sample(network, rows):
    sampler, n = BayesianModelSampling(BIFReader(f"{network}.bif").get_model()), int(rows) // 10
    return Job(
        lambda: sampler.forward_sample(n, seed=0, show_progress=False),
        lambda drawn: first_label_shares(drawn, "s0"),
        n,
        repeats=1,
    )


def fit_frame():
    model = BIFReader("alarm.bif").get_model()
    frame = labels("alarm", model.get_cardinality())
    return Job(
        lambda: DiscreteBayesianNetwork(model.edges()).fit(frame),
        lambda fitted: np.sort(fitted.get_cpds(question()[0]).values, axis=None),
        len(frame),
        repeats=3,
    )


def fit_csv(name):
    def run():
        frame = pd.read_csv(f"{name}.csv", usecols=ER_GRAPH.nodes, dtype="category")
        return DiscreteBayesianNetwork(ER_GRAPH.edges).fit(frame)

    return Job(run, lambda net: np.sort(net.get_cpds("Condition").values, axis=None), repeats=3)


def query():
    engine, (target, given) = VariableElimination(BIFReader("alarm.bif").get_model()), question()
    return Job(
        lambda: engine.query([target], given, show_progress=False), lambda x: x.values, repeats=200
    )
