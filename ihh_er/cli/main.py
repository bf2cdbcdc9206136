"""The `ihh-er` command's arguments. Nothing heavy is imported until they are parsed."""

import argparse
import atexit
import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

from ihh_er import __version__
from ihh_er.base.errors import InputError, without_passwords

# At Python's 700, collecting is a third of the imports' time.
_OBJECTS_BETWEEN_COLLECTIONS = 500_000
_DATA = "a CSV, TSV, Parquet, xlsx, SAS, Stata or SPSS file"
_SEVERAL = f"{_DATA}, or several"
_EXPORT = f"{_DATA}, several of them, a folder, or a database's URL"
_MODEL_OUT = "where to save it: .json, .bif or .xmlbif"
_ROWS_OUT = "a .csv, .tsv, .csv.gz or .parquet file (default: print CSV)"
_GIVEN = "what is seen; COL=A,B is either label, COL= a blank, and 'COL>=65' a range"
_REPEATED: dict[str, Any] = {"action": "append", "default": []}  # given many times, or not at all

# The metavar, help and other settings of each argument that several commands take.
_SHARED: dict[str, tuple[str | None, str, dict[str, Any]]] = {
    "model": ("MODEL", "a .json, .bif or .xmlbif file", {}),
    "target": ("TARGET", "the column to ask about", {}),
    "data": ("DATA", _DATA, {"nargs": 1}),
    "--spec": ("FILE", "a TOML file that says how to read the columns", {}),
    "--encoding": ("E", "the encoding of CSV files, if it is not UTF-8", {}),
    "--given": ("COL=VALUE", _GIVEN, _REPEATED),
    "--do": ("COL=VALUE", "what is set by intervention", _REPEATED),
    "--bins": ("COL=E,E,E", "cut a number at these edges; inf is allowed", _REPEATED),
    "--seed": ("S", "default: 0", {"type": int, "default": 0}),
    "--level": ("P", "default: 0.95", {"type": float, "default": 0.95}),
    "--data": ("FILE", "also show what this file's rows say by themselves", _REPEATED),
    "--json": (None, "print JSON", {}),
}


class _Parser(argparse.ArgumentParser):
    def add(self, flags: str, metavar: str | None, text: str, **settings: Any) -> None:
        """Adds an argument. With no `metavar`, it is a switch."""
        settings |= {"metavar": metavar} if metavar else {"action": "store_true"}
        self.add_argument(*flags.split(), help=text, **settings)

    def add_shared(self, *names: str) -> None:
        for name in names:
            metavar, text, settings = _SHARED[name]
            self.add(name, metavar, text, **settings)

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

    def command(name: str, does: str) -> _Parser:
        return commands.add_parser(name, help=does, description=does[0].upper() + does[1:] + ".")

    sub = command("synthesize", "write a stand-in for a file or a folder of linked files")
    sub.add("data", "DATA", _EXPORT, nargs="+")
    stand_in = "a file for a file, a folder for several, or a database"
    sub.add("-o --output", "OUT", stand_in, required=True)
    sub.add("-n", "N", "the number of people, or of rows (default: the real one)", type=int)
    sub.add_shared("--seed", "--spec", "--encoding")
    sub.add("--model", "FILE", "also save the model", dest="model_output")
    sub.add("--report", "FILE", "also write a page that checks the stand-in")
    sub.add("--epsilon", "E", "make it differentially private", type=float)
    sub.add("--delta", "D", "with --epsilon (default: 1e-9)", type=float)

    sub = command("inspect", "show what each column holds, and an export's tree and person")
    sub.add("data", "DATA", _EXPORT, nargs="+")
    sub.add("-o --output", "SPEC", "write the whole guess to this .toml file")
    sub.add_shared("--spec", "--encoding")
    sub.add("--template", None, "print a spec of a release, to fill in")

    sub = command("fit", "fit a model, and print its tables")
    sub.add("data", "DATA", _SEVERAL, nargs="+")
    sub.add("--graph", "G", '"A -> B; A, B -> C" (default: the spec\'s, or ER)')
    sub.add_shared("--spec")
    sub.add("--prior", "N", "fit tables, with N pseudo-rows in each row", type=float)
    sub.add_shared("--encoding")
    sub.add("-o --output", "MODEL", _MODEL_OUT)

    sub = command("sample", "draw rows from a model, or a stand-in from the model of an export")
    sub.add("model", "MODEL", "default: the built-in ER model", nargs="?")
    sub.add("-n", "N", "the number of rows, or of people (default: as fitted)", type=int)
    sub.add_shared("--seed", "--given", "--do")
    sub.add("--id", "COL", "add a first column that numbers the rows")
    sub.add_shared("--encoding")
    sub.add("-o --output", "FILE", _ROWS_OUT)

    sub = command("score", "give the log-probability of a file's rows")
    sub.add_shared("model", "data", "--encoding")
    sub.add("-o --output", "FILE", "where to write each row with its log_prob")

    sub = command("query", "answer a question, with an interval")
    sub.add_shared("model")
    sub.add("target", "TARGET", "one column, or several", nargs="+")
    sub.add_shared("--given", "--do")
    sub.add("--by", "COL", "answer within each group", **_REPEATED)
    sub.add("--quantiles", "P,P", "for a number, such as 0.5,0.9")
    sub.add_shared("--bins", "--level", "--data", "--json")

    sub = command("compare", "set groups against each other, with intervals")
    sub.add_shared("model", "target")
    sub.add("--by", "COL", "the column that makes the groups", required=True)
    sub.add("--against", "V", "the reference group (default: the first)")
    sub.add("--adjust", "COL", "make its mix the same in all groups", **_REPEATED)
    sub.add_shared("--given", "--bins", "--level", "--data", "--json")

    sub = command("predict", "give a column's distribution for each row of a file")
    sub.add_shared("model", "target", "data", "--encoding")
    sub.add("-o --output", "FILE", _ROWS_OUT)

    sub = command("learn", "find a graph in a file and fit it")
    sub.add("data", "DATA", _SEVERAL, nargs="+")
    sub.add_shared("--spec", "--encoding")
    sub.add("-o --output", "MODEL", _MODEL_OUT)

    sub = command("report", "write one page on how well a model, or a stand-in, fits the real data")
    sub.add_shared("model")
    sub.add("data", "DATA", _EXPORT, nargs="+")
    sub.add("--stand-in", "OUT", "the stand-in to check (default: draw one)")
    sub.add_shared("--encoding")
    sub.add("-o --output", "FILE", "the HTML file to write", required=True)

    sub = command("release", "make a differentially private model that is safe to share")
    sub.add("data", "DATA", _SEVERAL, nargs="+")
    sub.add("--epsilon", "E", "the privacy loss", type=float, required=True)
    sub.add("--learn", None, "choose the graph within the budget")
    sub.add("--delta", "D", "unless it is 0 (default: 1e-9)", type=float)
    sub.add_shared("--spec", "--encoding")
    sub.add("-o --output", "MODEL", "the .json file to write", required=True)
    return top


def main(argv: list[str] | None = None) -> int:
    """Runs one command. Returns 0, or 2 after printing what is wrong with the input."""
    arguments = parser().parse_args(argv)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or Python goes through every object again as it ends

    from ihh_er.cli import commands

    try:
        with _cleaning_up_when_stopped():
            commands.prepare(arguments)
            getattr(commands, arguments.command)(arguments)
            sys.stdout.flush()
    except InputError as error:
        return _failure(str(error))
    except OSError as error:
        if error.filename:
            return _failure(f"{error.filename}: {error.strerror}.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit flushes again
        if not isinstance(error, BrokenPipeError):  # there, a reader such as `head` has enough
            return _failure(f"cannot write the output: {error.strerror or error}.")
    except KeyboardInterrupt:
        return 130
    return 0


def _failure(message: str) -> int:
    print(without_passwords(f"ihh-er: {message}"), file=sys.stderr)
    return 2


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
