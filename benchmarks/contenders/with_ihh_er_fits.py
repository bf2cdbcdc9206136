"""Our side of the long jobs. Each reads its CSV files as part of the time."""

from pathlib import Path

import ihh_er as ihh
from benchmarks.worker import Job, question
from ihh_er.cli.main import main


def fit_blanks(name):
    graph, fit = ihh.load("alarm.bif").graph, ihh.fit
    return Job(
        lambda: fit(f"{name}.csv", graph, spec={"blanks": "fill"}),
        lambda net: sorted(net.probabilities(question()[0]).ravel()),
        repeats=1,
    )


def mixed():
    edges = [f"c{i} -> c{i + 1}" for i in range(3)] + [f"x{i} -> x{i + 1}" for i in range(5)]
    graph, fit = "; ".join(edges + [f"c{i % 4} -> x{i}" for i in range(6)]), ihh.fit
    spec = {"columns": {f"x{i}": {"kind": "normal"} for i in range(6)}}
    return Job(lambda: fit("mixed.csv", graph, spec=spec), lambda net: None, repeats=0)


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
    net, add = ihh.load(f"{name}.json"), ihh.update
    return Job(lambda: add(net, f"{name}.csv"), lambda net: None, repeats=0)


def report(name):
    net, write = ihh.load(f"{name}.json"), ihh.report
    return Job(lambda: write(net, f"{name}.csv", f"{name}.html"), lambda _: None, repeats=0)


def synthesize(source):
    arguments = ["synthesize", source, "--seed", "0", "-o", f"stand-in{Path(source).suffix}"]

    def check(status):
        if status:
            raise SystemExit(status)

    return Job(lambda: main(arguments), check, repeats=0)


def load_and_save(name):
    load, save = ihh.load, ihh.save
    return Job(lambda: save(load(f"{name}.json"), "copy.json"), lambda _: None, repeats=3)
