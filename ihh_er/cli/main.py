"""The `ihh-er` command's arguments. Nothing heavy is imported until they are parsed."""

import argparse
import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

from ihh_er import __version__
from ihh_er.base.errors import InputError, without_passwords

# At Python's 700, collecting is a third of the imports' time.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_DATA = "a CSV, TSV, Parquet, xlsx, SAS, Stata or SPSS file"


def _repeatable(metavar: str, text: str) -> dict[str, object]:
    """The settings of an option that may be given several times, or not at all."""
    return {"metavar": metavar, "action": "append", "default": [], "help": text}


_OPTIONS: dict[str, dict[str, object]] = {
    "model": {"metavar": "MODEL", "help": "a .json, .bif or .xmlbif file"},
    "target": {"metavar": "TARGET", "help": "the column to ask about"},
    "data": {"metavar": "DATA", "nargs": 1, "help": _DATA},
    "--spec": {"metavar": "FILE", "help": "a TOML file that says how to read the columns"},
    "--encoding": {"metavar": "E", "help": "the encoding of CSV files, if it is not UTF-8"},
    "--given": _repeatable(
        "COL=VALUE", "what is seen; COL=A,B is either label, COL= a blank, and 'COL>=65' a range"
    ),
    "--bins": _repeatable("COL=E,E,E", "cut a number at these edges; inf is allowed"),
    "--seed": {"metavar": "S", "type": int, "default": 0, "help": "default: 0"},
    "--level": {"metavar": "P", "type": float, "default": 0.95, "help": "default: 0.95"},
    "--data": _repeatable("FILE", "also show what this file's rows say by themselves"),
    "--json": {"action": "store_true", "help": "print JSON"},
    "--do": _repeatable("COL=VALUE", "what is set by intervention"),
}
_SEVERAL: dict[str, object] = {"metavar": "DATA", "nargs": "+", "help": f"{_DATA}, or several"}
_EXPORT = _SEVERAL | {"help": f"{_DATA}, several of them, a folder, or a database's URL"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The message may repeat an argument, which may be a URL."""
        super().error(without_passwords(message))


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="ihh-er",
        description="Fit, sample, query and privately release graphical models of ER visits.",
    )
    top.add_argument("--version", action="version", version=f"ihh-er {__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, does: str, *options: str | tuple[str, dict[str, object]]) -> None:
        subparser = commands.add_parser(
            name, help=does, description=does[0].upper() + does[1:] + "."
        )
        for option in options:
            flags, settings = (option, _OPTIONS[option]) if isinstance(option, str) else option
            subparser.add_argument(*flags.split(), **settings)  # type: ignore[arg-type]

    def output(metavar: str, text: str, required: bool = False) -> tuple[str, dict[str, object]]:
        return "-o --output", {"metavar": metavar, "help": text, "required": required}

    model_out = output("MODEL", "where to save it: .json, .bif or .xmlbif")
    rows_out = output("FILE", "a .csv, .tsv, .csv.gz or .parquet file (default: print CSV)")
    command(
        "synthesize",
        "write a stand-in for a file or a folder of linked files",
        ("data", _EXPORT),
        output("OUT", "a file for a file, a folder for several, or a database", required=True),
        ("-n", {"type": int, "help": "the number of people, or of rows (default: the real one)"}),
        *("--seed", "--spec", "--encoding"),
        ("--model", {"metavar": "FILE", "dest": "model_output", "help": "also save the model"}),
        ("--report", {"metavar": "FILE", "help": "also write a page that checks the stand-in"}),
        ("--epsilon", {"metavar": "E", "type": float, "help": "make it differentially private"}),
        ("--delta", {"metavar": "D", "type": float, "help": "with --epsilon (default: 1e-9)"}),
    )
    command(
        "inspect",
        "show what each column holds, and an export's tree and person",
        ("data", _EXPORT),
        output("SPEC", "write the whole guess to this .toml file"),
        "--spec",
        "--encoding",
        ("--template", {"action": "store_true", "help": "print a spec of a release, to fill in"}),
    )
    command(
        "fit",
        "fit a model, and print its tables",
        ("data", _SEVERAL),
        ("--graph", {"metavar": "G", "help": '"A -> B; A, B -> C" (default: the spec\'s, or ER)'}),
        "--spec",
        (
            "--prior",
            {"metavar": "N", "type": float, "help": "fit tables, with N pseudo-rows in each row"},
        ),
        "--encoding",
        model_out,
    )
    command(
        "sample",
        "draw rows from a model, or a stand-in from the model of an export",
        ("model", _OPTIONS["model"] | {"nargs": "?", "help": "default: the built-in ER model"}),
        ("-n", {"type": int, "help": "the number of rows, or of people (default: as fitted)"}),
        "--seed",
        "--given",
        "--do",
        ("--id", {"metavar": "COL", "help": "add a first column that numbers the rows"}),
        "--encoding",
        rows_out,
    )
    command(
        "score",
        "give the log-probability of a file's rows",
        "model",
        "data",
        "--encoding",
        output("FILE", "where to write each row with its log_prob"),
    )
    command(
        "query",
        "answer a question, with an interval",
        "model",
        ("target", _OPTIONS["target"] | {"nargs": "+", "help": "one column, or several"}),
        "--given",
        "--do",
        ("--by", _repeatable("COL", "answer within each group")),
        ("--quantiles", {"metavar": "P,P", "help": "for a number, such as 0.5,0.9"}),
        *("--bins", "--level", "--data", "--json"),
    )
    command(
        "compare",
        "set groups against each other, with intervals",
        *("model", "target"),
        ("--by", {"metavar": "COL", "required": True, "help": "the column that makes the groups"}),
        ("--against", {"metavar": "V", "help": "the reference group (default: the first)"}),
        ("--adjust", _repeatable("COL", "make its mix the same in all groups")),
        *("--given", "--bins", "--level", "--data", "--json"),
    )
    command(
        "predict",
        "give a column's distribution for each row of a file",
        *("model", "target", "data", "--encoding"),
        rows_out,
    )
    command(
        "learn",
        "find a graph in a file and fit it",
        *(("data", _SEVERAL), "--spec", "--encoding"),
        model_out,
    )
    command(
        "report",
        "write one page on how well a model, or a stand-in, fits the real data",
        "model",
        ("data", _EXPORT),
        ("--stand-in", {"metavar": "OUT", "help": "the stand-in to check (default: draw one)"}),
        "--encoding",
        output("FILE", "the HTML file to write", required=True),
    )
    command(
        "release",
        "make a differentially private model that is safe to share",
        ("data", _SEVERAL),
        (
            "--epsilon",
            {"metavar": "E", "type": float, "required": True, "help": "the privacy loss"},
        ),
        ("--learn", {"action": "store_true", "help": "choose the graph within the budget"}),
        ("--delta", {"metavar": "D", "type": float, "help": "unless it is 0 (default: 1e-9)"}),
        *("--spec", "--encoding"),
        output("MODEL", "the .json file to write", required=True),
    )
    return top


def main(argv: list[str] | None = None) -> int:
    """Runs one command. Returns 0, or 2 after printing what is wrong with the input."""
    arguments = parser().parse_args(argv)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    from ihh_er.cli import commands

    try:
        with _cleaning_up_when_stopped():
            commands.run(arguments)
            sys.stdout.flush()
    except InputError as error:
        print(f"ihh-er: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        if error.filename:
            print(
                without_passwords(f"ihh-er: {error.filename}: {error.strerror}."), file=sys.stderr
            )
            return 2
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit flushes again
        if not isinstance(error, BrokenPipeError):  # there, a reader such as `head` has enough
            print(f"ihh-er: cannot write the output: {error.strerror or error}.", file=sys.stderr)
            return 2
    except KeyboardInterrupt:
        return 130
    return 0


@contextlib.contextmanager
def _cleaning_up_when_stopped() -> Iterator[None]:
    """Turns SIGTERM and SIGHUP into SystemExit, so that a partly written file is removed."""
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    unhandled = [stop for stop in stops if is_main and signal.getsignal(stop) == signal.SIG_DFL]
    for stop in unhandled:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for stop in unhandled:
            signal.signal(stop, signal.SIG_DFL)
