"""Our side of the long jobs. Each reads its CSV files as part of the time."""

from pathlib import Path

import numpy as np

import ihh_er as ihh
from benchmarks.worker import Job, command, question, read_table


def _saved(net):
    """Leaves the model where benchmarks/fitting.py scores it."""
    ihh.save(net, "fitted.json")


def fit_blanks(name):
    graph, fit = ihh.load("alarm.bif").graph, ihh.fit

    def one_table(net):
        _saved(net)
        return sorted(net.probabilities(question()[0]).ravel())

    return Job(lambda: fit(f"{name}.csv", graph, spec={"blanks": "fill"}), one_table, repeats=1)


def mixed():
    edges = [f"c{i} -> c{i + 1}" for i in range(3)] + [f"x{i} -> x{i + 1}" for i in range(5)]
    graph, fit = "; ".join(edges + [f"c{i % 4} -> x{i}" for i in range(6)]), ihh.fit
    spec = {"columns": {f"x{i}": {"kind": "normal"} for i in range(6)}}
    return Job(lambda: fit("mixed.csv", graph, spec=spec), _saved, repeats=0)


def many_labels():
    spec, fit, save = {"columns": {x: {"kind": "categorical"} for x in "AB"}}, ihh.fit, ihh.save
    return Job(
        lambda: save(fit("labels.csv", "A -> B", spec=spec, prior=1), "labels.json"),
        lambda _: Path("labels.json").stat().st_size,
        repeats=0,
    )


def learn(name):
    """It leaves the model for the jobs below."""
    find = ihh.learn
    return Job(lambda: find(f"{name}.csv"), lambda net: ihh.save(net, f"{name}.json"), repeats=0)


def update(name):
    """The answer is how many times as many rows the new model has counted."""
    net, add = ihh.load(f"{name}.json"), ihh.update

    def growth(updated):
        _saved(updated)
        return updated.rows / net.rows

    return Job(lambda: add(net, f"{name}.csv"), growth, repeats=0)


def report(name):
    """The answer is the number of failed verdicts, and that with each column shuffled."""
    net, write, page = ihh.load(f"{name}.json"), ihh.report, Path(f"{name}.html")

    def failures():
        return page.read_text("utf-8").count('class="card bad"')

    def beside_shuffled(_):
        on_own_rows = failures()
        write(net, read_table(f"{name}.csv").apply(np.random.default_rng(0).permutation), page)
        return on_own_rows, failures()

    return Job(lambda: write(net, f"{name}.csv", page), beside_shuffled, repeats=0)


def synthesize(source, out):
    return Job(lambda: command("synthesize", source, "-o", out), lambda _: out, repeats=0)


def load_and_save(name):
    load, save = ihh.load, ihh.save
    return Job(
        lambda: save(load(f"{name}.json"), "copy.json"),
        lambda _: Path("copy.json").read_bytes() == Path(f"{name}.json").read_bytes(),
        repeats=3,
    )
