"""The networks and rows that every contender is given."""

import gzip
import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import ihh_er as ihh
from ihh_er.families.discrete import GivenTable
from ihh_er.schema.column import Column

STAND_INS = {"alarm": 37, "andes": 223, "child": 20, "hepar2": 70}  # their numbers of nodes
LEARNED = [(name, seed) for name in ("child", "alarm", "hepar2") for seed in range(3)]
CHAINS = (10, 100, 1_000)


def generated(nodes: int) -> ihh.Network:
    """Each node has 2 to 4 labels, and up to two parents among the five before it."""
    rng = np.random.default_rng(nodes)
    parents: dict[str, list[str]] = {}
    tables: dict[str, np.ndarray] = {}
    for i in range(nodes):
        own = parents[f"v{i}"] = rng.permutation(list(parents)[-5:])[: rng.integers(1, 3)].tolist()
        shape = [tables[parent].shape[-1] for parent in own]
        tables[f"v{i}"] = rng.dirichlet(np.ones(rng.integers(2, 5)), shape)
    return plain(ihh.Graph(parents), tables)


def plain(graph: ihh.Graph, tables: dict[str, np.ndarray]) -> ihh.Network:
    """A network with the labels s0, s1, ..., which every peer's BIF reader takes."""
    columns = {
        name: Column(name, labels=tuple(f"s{i}" for i in range(table.shape[-1])))
        for name, table in tables.items()
    }
    return ihh.Network(graph, columns, {name: GivenTable(table) for name, table in tables.items()})


def networks(
    work: Path, folder: Path | None, sizes: dict[str, int]
) -> tuple[dict[str, ihh.Network], list[str]]:
    """Saves each as NAME.bif. Also gives the names of those that had to be generated."""
    nets, made_up = {}, []
    for name, nodes in sizes.items():
        path, found = work / f"{name}.bif", sorted(folder.glob(f"{name}.bif*")) if folder else []
        if found:
            content = found[0].read_bytes()
            path.write_bytes(gzip.decompress(content) if found[0].suffix == ".gz" else content)
            net = ihh.load(path)
            nets[name] = plain(net.graph, {n: net.probabilities(n) for n in net.nodes})
        else:
            nets[name] = generated(nodes)
            made_up.append(name)
        ihh.save(nets[name], path)
    return nets, made_up


def codes(net: ihh.Network, seed: int, rows: int) -> pd.DataFrame:
    return pd.DataFrame(jax.device_get(ihh.sample(jax.random.key(seed), net, rows))).astype(np.int8)


def prepare(work: Path, folder: Path | None, scale: float) -> list[str]:
    """Fills `work`, and returns the names of the networks that had to be generated."""
    nets, made_up = networks(work, folder, STAND_INS)
    networks(work, None, {f"nodes{n}": n for n in CHAINS})
    alarm = codes(nets["alarm"], 0, int(1_000_000 * scale))
    write_csv(alarm, work / "alarm.csv")
    for name, seed in LEARNED:
        write_csv(codes(nets[name], seed, int(20_000 * scale)), work / f"{name}-{seed}.csv")

    # A diagnosis: the first cause of the last leaf, given the last five leaves.
    rng, graph = np.random.default_rng(0), nets["alarm"].graph
    known = [name for name in graph.nodes if not graph.children(name)][-5:]
    target = next(name for name in graph.nodes if name in graph.ancestors(known[-1]))
    rows = alarm[: int(100_000 * scale)].drop(columns=target)
    write_csv(rows[known], work / "five.csv")
    write_csv(rows.mask(rng.random(rows.shape) < 0.2, -1), work / "blanks.csv")
    given = {name: f"s{rows[name][0]}" for name in known}
    (work / "question.json").write_text(json.dumps({"target": target, "given": given}))

    er = ihh.er.network()
    visits = ihh.decode(er, ihh.sample(jax.random.key(0), er, int(10_000_000 * scale)))
    visits = visits.reset_index(names="Patient ID")
    write_csv(visits, work / "er.csv")
    write_csv(visits[: len(visits) // 10], work / "er-tenth.csv")
    return made_up


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))
