"""Plain NumPy and pandas. Only `interval` is raced; the rest check a job that has no peer."""

import numpy as np
import pandas as pd

import ihh_er as ihh
from benchmarks.worker import Job, codes, first_label_shares, question, spread


def _chances(net, name, rows):
    """For each row, the distribution of a column given its parents."""
    return net.probabilities(name)[tuple(rows[parent] for parent in net.nodes[name].parents)]


def sample(network, rows):
    net, rng = ihh.load(f"{network}.bif"), np.random.default_rng(0)

    def run():
        drawn = {}
        for name in net.nodes:
            bounds = _chances(net, name, drawn).cumsum(-1)[..., :-1]
            drawn[name] = (rng.random((int(rows), 1)) > bounds).sum(1)
        return drawn

    return Job(run, first_label_shares, repeats=0)


def log_prob(network):
    net, rows = ihh.load(f"{network}.bif"), spread(codes(network))

    def run():
        cells = {x: tuple(rows[y] for y in (*node.parents, x)) for x, node in net.nodes.items()}
        return sum(np.log(net.probabilities(name)[cell]) for name, cell in cells.items())

    return Job(run, list, repeats=0)


def _counted(frame, name, parents):
    shares = pd.crosstab([frame[x] for x in parents] or 0, frame[name], normalize="index")
    return np.sort(shares, axis=None)


def fit_frame():
    name = question()[0]
    parents = ihh.load("alarm.bif").graph.parents(name)
    return Job(lambda: _counted(codes("alarm"), name, parents), list, repeats=0)


def fit_csv(name):
    frame = pd.read_csv(f"{name}.csv", usecols=["Day-of-Week", "Condition"], dtype="category")
    return Job(lambda: _counted(frame, "Condition", ["Day-of-Week"]), list, repeats=0)


def write_rows(rows):
    """The number of rows, and the ER model's joint distribution."""
    joint = np.einsum("d,dc,ch,cha->dcha", *ihh.er.BUILT_IN)
    return Job(lambda: [int(rows), *joint.ravel()], list, repeats=0)


def interval():
    """Every table is drawn whole from its Dirichlet posterior."""
    frame, rng = pd.read_csv("prescriptions.csv"), np.random.default_rng(0)
    pairs = (np.zeros(len(frame)), frame.Dx), (frame.Dx, frame.Drug), (frame.Drug, frame.Admitted)
    counts = [pd.crosstab(*pair).to_numpy() for pair in pairs]
    posteriors = [own + 1 / own.shape[1] for own in counts]

    def share(masses):
        return np.linalg.multi_dot([own / own.sum(1, keepdims=True) for own in masses])[0, 1]

    def run():
        draws = [share(map(rng.standard_gamma, posteriors)) for _ in range(400)]
        return [share(posteriors), *np.quantile(draws, [0.025, 0.975])]

    return Job(run, lambda x: x, repeats=0)
