"""The check of every path that a command will write, before it reads or spends anything."""

import itertools
import logging
import os
import tempfile
from argparse import Namespace
from pathlib import Path

from ihh_er.base.atomic import DRAFT_SUFFIX, check_output, is_same_file, is_stream
from ihh_er.base.errors import InputError
from ihh_er.base.own_files import record_folder
from ihh_er.export.files import Form, Spelling, write_file
from ihh_er.export.files.form import written_name
from ihh_er.export.files.opening import files_in
from ihh_er.formats.save_load import check_export_path, format_of
from ihh_er.tables.database.address import is_database, is_url, require_sqlalchemy

_FLAGS = {"output": "-o", "model_output": "--model", "report": "--report"}


def check_outputs(args: Namespace) -> None:
    """Raises if an output is misnamed, cannot be written, or would replace what is not ours."""
    options = vars(args)
    named = {flag: options[key] for key, flag in _FLAGS.items() if options.get(key)}
    for flag, name in named.items():
        if is_database(name):
            _check_database(args, flag, name)
    outputs = {flag: Path(name) for flag, name in named.items() if not is_url(name)}
    if not outputs:
        return
    for source, (flag, path) in itertools.product(_inputs(args), outputs.items()):
        if is_same_file(path, source) or is_same_file(path, Path(os.path.realpath(source)).parent):
            raise InputError(
                f"{path} is also an input, or holds one, which would be lost. "
                f"Choose another {flag}."
            )
    # Without case, since Windows and macOS take Out.json and out.json for one file.
    places = {x: Path(os.path.realpath(path).casefold()) for x, path in outputs.items()}
    for flag, other in itertools.permutations(outputs, 2):
        if places[flag] == places[other] and not is_stream(outputs[flag]):
            raise InputError(f"{flag} and {other} name one file. Choose another for either.")
        if places[other] in places[flag].parents:
            raise InputError(
                f"{outputs[flag]} is inside {outputs[other]}, which is to hold nothing but the "
                f"output of {other}. Choose another {flag}."
            )
    for flag, path in outputs.items():
        _check_name(args, flag, path)
        check_output(path, may_be_folder=flag == "-o" and args.command in ("synthesize", "sample"))
    _warn_if_no_record_can_be_kept()


def _check_database(args: Namespace, flag: str, address: str) -> None:
    if flag != "-o" or args.command not in ("synthesize", "sample"):
        raise InputError(f"{address} is a database, and this output is a file. Give {flag} a path.")
    require_sqlalchemy(address)
    from ihh_er.tables.database.writing import check_target

    check_target(address)


def _inputs(args: Namespace) -> list[Path]:
    """Every file that the command reads, and the folders that were named."""
    options = vars(args)
    named = [*options.get("data", ()), *map(options.get, ("model", "stand_in", "spec"))]
    paths = [Path(x) for x in named if x and not is_url(x)]
    return paths + [file for path in paths for file in files_in(path)]


def _check_name(args: Namespace, flag: str, path: Path) -> None:
    """Raises if the suffix is of no format that this output can have."""
    if os.path.realpath(path).casefold().endswith(".ledger.json"):
        raise InputError(
            f"{path} is the name of a spec's ledger, and what was spent would be lost. "
            f"Choose another {flag}."
        )
    if flag == "--model":
        check_export_path(path)
    elif flag == "--report" or args.command == "report":
        from ihh_er.reporting.report import check_report_path

        check_report_path(path)
    elif args.command == "inspect" and (args.template or path.suffix.lower() != ".toml"):
        raise InputError(
            f"{path}: -o takes a .toml file for the guess, and goes without --template."
        )
    elif args.command in ("fit", "learn"):
        format_of(path)
    elif args.command == "release" and path.suffix.lower() != ".json":
        raise InputError(f"{path}: only .json records the guarantee. End the name in that.")
    elif args.command == "synthesize" and not path.is_dir() and (form := _lone_form(args)):
        with tempfile.TemporaryDirectory(DRAFT_SUFFIX) as folder:
            trial = Path(folder, path.name)
            try:
                write_file(trial, form, [Spelling()], [])
            except InputError as error:
                raise InputError(str(error).replace(str(trial), str(path))) from None


def _lone_form(args: Namespace) -> Form | None:
    """A form of the stand-in's format, or None if the data may hold several tables."""
    if any(map(is_database, [*args.data, args.output])):
        return None
    if args.epsilon is not None:
        return Form(("a",))
    first, *others = (file for entry in args.data for file in files_in(entry))
    form = Form(("a",), written_name(f"rows{''.join(first.suffixes)}"))
    return None if others or form.is_workbook else form


def _warn_if_no_record_can_be_kept() -> None:
    try:
        tempfile.TemporaryFile(dir=record_folder()).close()
    except OSError as error:
        logging.getLogger("ihh_er").warning(
            "The record of what ihh-er writes cannot be kept (%s), so a later run will not replace "
            "this output. Set XDG_STATE_HOME to a folder that you can write to.",
            error,
        )
