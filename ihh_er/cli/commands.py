"""What each command does, in a function of its name. Only `sample` and `report` load JAX."""

import contextlib
import dataclasses
import io
import logging
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import ihh_er as ihh
from ihh_er.base.arrays import Array
from ihh_er.base.atomic import write_text
from ihh_er.base.errors import InputError, counted, listing, quoted, without_passwords
from ihh_er.base.progress import progress
from ihh_er.base.text import matching_names
from ihh_er.cli import printing
from ihh_er.cli.outputs import check_outputs
from ihh_er.export.contents import Contents
from ihh_er.fitting.learn import learn_with_support
from ihh_er.guess.export import guessed, with_guessed_unit
from ihh_er.inference.elimination.evidence import parse_span
from ihh_er.inference.questions.predict import predict_chunks, score_rows
from ihh_er.inference.weighting.particles import drawn_rows
from ihh_er.network.network import Network
from ihh_er.privacy.template import spec_template
from ihh_er.schema.spec import read_spec
from ihh_er.schema.spec_text import as_toml
from ihh_er.schema.verbs import spec_for
from ihh_er.tables.cells.chunks import Chunk, absent, no_rows
from ihh_er.tables.database.address import is_database
from ihh_er.tables.encode import labelled, stream
from ihh_er.tables.readers.sources import open_tables
from ihh_er.tables.readers.workbook import SeveralTablesError
from ihh_er.tables.writing import write_table

_BLOCK_CELLS = 1 << 21  # sampled at a time, which is 8 MB of codes


def prepare(args: Namespace) -> None:
    """Sets the encoding of the output, and checks what can be checked before any work."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    options = vars(args)
    if (options.get("n") or 0) < 0 or not 0 <= options.get("seed", 0) < 2**32:
        raise InputError("-n is 0 or more, and --seed is from 0 to 4294967295.")
    check_outputs(args)


def inspect(args: Namespace) -> None:
    """One table is streamed, and so may be of any size. Of a large export, a sample is read."""
    spec = read_spec(args.spec).but(encoding=args.encoding)
    if args.template:
        print(spec_template(args.data, spec))
        return
    is_several = args.data[1:] or Path(args.data[0]).is_dir() or is_database(args.data[0])
    if not (args.output or spec.tables or is_several):
        with contextlib.suppress(SeveralTablesError):
            print(printing.inspection(ihh.inspect(args.data, spec=spec)))
            unit = with_guessed_unit(open_tables(args.data, spec), spec, ()).unit_columns
            person = f"The person, if it repeats, is {listing(unit)}."
            _tell(person if unit else "No column names a person.")
            return
    draft = guessed(args.data, spec)
    if args.output:  # first, since it is the place to mend whatever cannot be read
        write_text(args.output, as_toml(draft.spec))
        _tell(f"Wrote the spec to {args.output}. Correct it, and pass it with --spec.")
    layout = draft.laid_out()[0]
    print(layout.person(), layout.tree(), "", printing.kinds(draft.spec), sep="\n")


def fit(args: Namespace) -> None:
    net = ihh.fit(args.data, args.graph, spec=args.spec, prior=args.prior, encoding=args.encoding)
    _save_and_show(net, args.output)


def release(args: Namespace) -> None:
    options = {"learn": args.learn, "delta": args.delta, "encoding": args.encoding}
    net = ihh.release(args.data, args.epsilon, args.spec, **options)
    _save_and_show(net, args.output, printing.released(net) if args.learn else None)


def _save_and_show(net: Network, path: str | None, text: str | None = None) -> None:
    if path:
        ihh.save(net, path)
    print(text or net)
    _tell(f"Saved the model to {path}." if path else "The model was not saved: -o MODEL saves it.")


def synthesize(args: Namespace) -> None:
    from ihh_er.export.learn import learn_contents
    from ihh_er.reporting.stand_in.checks import StandInChecks

    real = None  # of a private stand-in, since all that is shown must come from the release
    if args.epsilon is not None:
        model = ihh.release_export(
            args.data, args.epsilon, args.spec, delta=args.delta, encoding=args.encoding
        )
    elif args.delta is not None:
        raise InputError("--delta is part of a guarantee. Add --epsilon, or leave it out.")
    else:
        layout, samples = guessed(args.data, args.spec, args.encoding).laid_out()
        model, real = learn_contents(layout, samples), samples[0]
    print(model, flush=True)
    if args.model_output:
        ihh.save(model, args.model_output)
        _tell(f"Saved the model to {args.model_output}.")
    written = _write_stand_in(model, args)
    if real and written:
        print(f"\n{StandInChecks(model, (real, written)).verdict()}", flush=True)
    if args.report:
        ihh.report(model, args.data, args.report, args.output)
        _tell(f"Wrote the report to {args.report}.")


def _write_stand_in(model: "ihh.Export", args: Namespace) -> Contents:
    """Writes the files, and returns the first block of people, who are a random sample of all."""
    first = Contents()

    def seen(block: Contents) -> Contents:
        first.update(first or block)
        return block

    rng = np.random.default_rng([0, args.seed])  # the words of `jax.random.key(seed)`
    rows = model.write(args.output or None, rng, args.n, seen)
    if args.output:
        noun = "table" if is_database(args.output) else "file"
        files = f" in {counted(len(rows), noun)}" if len(rows) > 1 else ""
        _tell(f"Wrote {counted(sum(rows.values()), 'row')}{files} to {args.output}.")
    return first


def sample(args: Namespace) -> None:
    model = ihh.load(args.model) if args.model else ihh.er.network()
    if isinstance(model, Network):
        _sample_network(_with_encoding(model, args), args)
    elif args.given or args.do or args.id or args.encoding:
        raise InputError(
            f"{args.model} is the model of an export, which is written as the real files were. "
            "Leave out --given, --do, --id and --encoding."
        )
    else:
        _write_stand_in(model, args)


def _sample_network(net: Network, args: Namespace) -> None:
    if args.n is None and not (net.reading or net.privacy):
        raise InputError("This model records no number of rows. Say how many to draw with -n.")
    n = net.rows if args.n is None else args.n
    if args.id and matching_names(args.id, net.columns):
        raise InputError(f"The model already has a column {quoted(args.id)}. Choose another --id.")
    given, do = _assignments(net, args.given), _assignments(net, args.do)
    size = max(min(_BLOCK_CELLS // len(net.nodes), n), 1)

    def drawn(block: int) -> Mapping[str, Any]:
        if args.model and n <= size and not (given or do):  # done before JAX would have loaded
            return drawn_rows(net, size, np.random.default_rng(args.seed))
        import jax

        key = jax.random.fold_in(jax.random.key(args.seed), block)
        return ihh.sample(key, net, size, given, do)

    def blocks() -> Iterator[pa.Table]:
        with progress("Sampling", n) as bar:
            for i, start in enumerate(range(0, max(n, 1), size)):
                block = labelled(net, drawn(i)).slice(0, n - start)
                if args.id:
                    block = block.add_column(0, args.id, [np.arange(start, start + len(block))])
                yield block
                bar.update(len(block))

    write_table(args.output, blocks(), net.spec)
    if args.output:
        _tell(f"Wrote {counted(n, 'row')} to {args.output}.")


def score(args: Namespace) -> None:
    net = _with_encoding(_network(args.model), args)
    _tell_of_absent_columns(net, args.data, list(net.nodes))
    rows, impossible, total = 0, 0, 0.0

    def blocks() -> Iterator[tuple[Chunk, Array]]:
        nonlocal rows, impossible, total
        for chunk in stream(net, args.data, with_cells=bool(args.output)):
            scores = score_rows(net, chunk.rows)
            rows, total = rows + len(scores), total + scores.sum()
            impossible += int(np.isinf(scores).sum())
            yield chunk, scores[:, None]

    results = _beside_the_input(args, blocks(), ["log_prob"])
    if args.output:
        write_table(args.output, results, net.spec)
    else:
        for _ in results:
            pass
    mean = total / rows
    print(f"Scored {counted(rows, 'row')}: total log-probability {total:.4f}, mean {mean:.4f}.")
    if impossible:
        print(f"The model gives {counted(impossible, 'row')} probability 0.")


def predict(args: Namespace) -> None:
    net = _with_encoding(_network(args.model), args)
    target = net.graph.find(args.target)
    _tell_of_absent_columns(net, args.data, [name for name in net.nodes if name != target])
    headings = [f"P({target}={label})" for label in net.columns[target].labels]
    answers = predict_chunks(net, target, args.data, with_cells=True)
    results = _beside_the_input(args, answers, headings or [f"{target} mean", f"{target} sd"])
    write_table(args.output, results, net.spec)


def _beside_the_input(
    args: Namespace, results: Iterator[tuple[Chunk, Array]], headings: list[str]
) -> Iterator[pa.Table]:
    """Each chunk's own columns, followed by its results."""
    chunk = None
    for chunk, values in results:
        inputs = zip(chunk.table.header, map(chunk.table.as_typed, chunk.cells), strict=False)
        columns = [(name, cells) for name, cells in inputs if name not in headings]
        columns += zip(headings, map(pa.array, values.T), strict=True)
        yield pa.table([cells for _, cells in columns], [name for name, _ in columns])
    if chunk is None:
        raise no_rows(args.data[0])
    if chunk.table.empty_rows:
        _tell(f"Skipped {counted(chunk.table.empty_rows, 'empty row')}.")


@contextlib.contextmanager
def _notes_unlogged() -> Iterator[None]:
    """An answer's notes are printed under it, so the log need not repeat them."""
    log = logging.getLogger("ihh_er")
    log.addFilter(is_no_note := lambda record: not hasattr(record, "is_note"))
    try:
        yield
    finally:
        log.removeFilter(is_no_note)


@_notes_unlogged()
def query(args: Namespace) -> None:
    net = _network(args.model)
    given, do = _assignments(net, args.given), _assignments(net, args.do)
    quantiles = args.quantiles and args.quantiles.split(",")
    bins, data = _bins(args.bins), args.data or None
    answer = ihh.query(
        net, args.target, given, do, args.by, args.level, quantiles=quantiles, bins=bins, data=data
    )
    _show(net, answer, args)


@_notes_unlogged()
def compare(args: Namespace) -> None:
    net = _network(args.model)
    given, bins, data = _assignments(net, args.given), _bins(args.bins), args.data or None
    answer = ihh.compare(
        net, args.target, args.by, args.against, given, bins, args.adjust, args.level, data=data
    )
    _show(net, answer, args)


def _show(net: Network, answer: pd.DataFrame, args: Namespace) -> None:
    level = args.level if net.uncertainty.has_intervals else None
    print((printing.answer_json if args.json else printing.answer)(answer, level))


def _bins(texts: Sequence[str]) -> dict[str, Any]:
    for text in texts:
        if "=" not in text:
            raise InputError(f"Write {quoted(text)} as COL=E,E,E.")
    return {name: edges.split(",") for name, _, edges in (text.rpartition("=") for text in texts)}


def learn(args: Namespace) -> None:
    learned = learn_with_support(args.data, spec_for("learn", args.spec, encoding=args.encoding))
    _save_and_show(learned.network, args.output, printing.learned(learned))


def report(args: Namespace) -> None:
    model = ihh.load(args.model)
    if isinstance(model, Network):
        model = _with_encoding(model, args)
    elif args.encoding:
        raise InputError("An export's model knows how its files are encoded. Leave out --encoding.")
    ihh.report(model, args.data, args.output, args.stand_in)
    _tell(f"Wrote the report to {args.output}.")


def _network(path: str) -> Network:
    net = ihh.load(path)
    if not isinstance(net, Network):
        raise InputError(
            f"{path} is the model of an export, which only `sample` and `report` take. "
            "For questions, make a network with `ihh-er learn` or `ihh-er fit`."
        )
    return net


def _with_encoding(net: Network, args: Namespace) -> Network:
    return dataclasses.replace(net, spec=net.spec.but(encoding=args.encoding))


def _assignments(net: Network, texts: Sequence[str]) -> Mapping[str, list[str]]:
    """From COL=VALUE texts, each column's values. Names and labels may hold = and commas too."""
    values: dict[str, list[str]] = {}
    for text in texts:
        splits = [(text[:i], text[i + 1 :]) for i, mark in enumerate(text) if mark == "="]
        splits += [(text[:i], text[i:]) for i, mark in enumerate(text) if mark in "<>≤≥"]
        if not splits:
            raise InputError(f"Write {quoted(text)} as COL=VALUE.")
        name, value = next((x for x in splits if matching_names(x[0], net.nodes)), splits[0])
        name = net.graph.find(name)
        values.setdefault(name, []).extend(_listed(net, name, value))
    return values


def _listed(net: Network, name: str, value: str) -> list[str]:
    """The labels between its commas, unless it is one label, range or number as it stands."""
    column, rules, parts = net.columns[name], net.spec.column(name), value.split(",")
    if not column.is_categorical or column.lookup.find(value) is not None or parse_span(value):
        return [value]
    if rules.bins and rules.decimal == "," and None in map(column.lookup.find, parts):
        return [value.replace(",", ".")]
    return parts


def _tell_of_absent_columns(net: Network, data: list[str], names: list[str]) -> None:
    table = open_tables(data, net.spec, net.nodes)[0]
    lacking = absent(table, names, net.spec)
    if 0 < len(lacking) < len(names):
        _tell(f"{table.name} lacks {listing(lacking)}, which will be summed out.")


def _tell(message: str) -> None:
    """A remark goes to standard error, so that a result can be piped."""
    print(without_passwords(message), file=sys.stderr)
