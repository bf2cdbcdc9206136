"""Measures ihh_er beside its peers, checks or scores every result, and prints Markdown tables."""

import argparse
import functools
import logging
import os
import platform
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.accuracy import accuracy, shrinkage
from benchmarks.coverage import coverage, misses
from benchmarks.exports.inspection import inspection
from benchmarks.exports.synthesis import synthesis
from benchmarks.exports.tables import exports, research
from benchmarks.fitting import fitting
from benchmarks.launch import version
from benchmarks.membership import membership
from benchmarks.privacy import privacy
from benchmarks.questions import questions
from benchmarks.realism import PEERS, realism
from benchmarks.timings import growth, learning, speed, start_up


def main() -> None:
    tables = {
        table.__name__: table
        for table in (
            realism,
            exports,
            research,
            synthesis,
            inspection,
            speed,
            questions,
            fitting,
            learning,
            growth,
            start_up,
            accuracy,
            shrinkage,
            coverage,
            misses,
            privacy,
            membership,
        )
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("networks", nargs="?", type=Path, help="a folder with alarm.bif and others")
    parser.add_argument("--tables", type=Path, help="a folder of real tables, with targets.json")
    parser.add_argument(
        "--exports", type=Path, help="a folder of real exports, with layout.json in each"
    )
    parser.add_argument("--layouts", type=Path, help="a folder of exports, each with a NAME.json")
    parser.add_argument("--only", choices=tables, action="append", help="print this table alone")
    parser.add_argument("--scale", type=float, default=1, help="use this share of the stated rows")
    args = parser.parse_args()
    for folder in (args.networks, args.tables, args.exports, args.layouts):
        if folder and not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    on_tables = {
        own.__name__: functools.partial(own, folder=args.tables)
        for own in (realism, coverage, misses, privacy)
    }
    on_their_own = on_tables | {
        "questions": functools.partial(questions, networks=args.networks, folder=args.tables),
        "exports": functools.partial(exports, folder=args.exports),
        "research": functools.partial(research, folder=args.exports),
        "membership": functools.partial(membership, tables=args.tables, exports=args.exports),
        "synthesis": synthesis,
        "inspection": functools.partial(inspection, folder=args.layouts),
        "start_up": start_up,
        "shrinkage": shrinkage,
    }
    tables |= on_their_own
    logging.getLogger("ihh_er").setLevel(logging.ERROR)  # the notes on thousands of answers

    names = [
        "ihh_er",
        "jax",
        "numpyro",
        "pandas",
        "pgmpy",
        "pyagrum",
        "bnlearn",
        "duckdb",
        "dpmm",
        "mostlyai_sdk",
        *PEERS,
    ]
    print(f"Python {platform.python_version()} on {os.cpu_count()} {platform.machine()} cores.")
    print(", ".join(f"{name} {version(name)}" for name in names if version(name)) + ".")
    if absent := [name for name in names if not version(name)]:
        print(f"Skipped, because absent: {', '.join(absent)}.")
    with tempfile.TemporaryDirectory() as work:
        os.environ["XDG_STATE_HOME"] = work  # for the record of the files that the jobs write
        if not args.tables and {*(args.only or tables)} & {*on_tables, "membership"}:
            print("Generated tables stand in for real ones.")
        if not {*(args.only or tables)} <= {*on_their_own} and (
            made_up := inputs.prepare(Path(work), args.networks, args.scale)
        ):
            print(f"Generated networks of the same size stand in for {', '.join(made_up)}.")
        for name in args.only or tables:
            print()
            for i, row in enumerate(tables[name](Path(work), args.scale)):
                print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (i == 0), flush=True)


if __name__ == "__main__":
    main()
