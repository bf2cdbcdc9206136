"""How well the likelihood ratio tells who was in the fit of a stand-in's model."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import ihh_er as ihh
from benchmarks import hospital
from benchmarks.exports.tables import cases
from ihh_er.export.layout import contents_of
from ihh_er.export.plates.rows import only
from ihh_er.reporting.comparing import membership as scoring

TABLES, EXPORTS = ("ktas", "support2", "visits"), ("sepsis", "eicu", "generated")
RATIOS = {"Clipped": scoring.CLIP, "Plain": np.inf}


def membership(
    work: Path, scale: float, tables: Path | None = None, exports: Path | None = None
) -> Iterator[Sequence[str]]:
    """The members found are at 1% false positives, or at the share in brackets if that is more."""
    if tables is None:
        hospital.write_tables(tables := work, scale)
    splits = {x: [tables / f"{x}.{part}.csv" for part in ("train", "test")] for x in TABLES}
    for case in (case for case in cases(work, scale, exports) if case.name in EXPORTS):
        splits[case.name] = [case.train, case.train.with_name("test")]
    yield "Data", "Ratio", "AUC", "Found", "AUC, outliers", "Found, outliers"
    figures = {ratio: list[list[float]]() for ratio in RATIOS}
    for name, (train, test) in splits.items():
        for ratio, (everyone, outliers) in _tested(train, test).items() if train.exists() else ():
            figures[ratio].append([everyone.auc.value, everyone.found[0]])
            yield name, ratio, *_shown(everyone), *_shown(outliers)
    for ratio, rows in figures.items():
        auc, found = np.mean(rows, 0)
        yield "Mean", ratio, f"{auc:.3f}", f"{found:.1%}", "", ""


def _tested(train: Path, test: Path) -> dict[str, scoring.Membership]:
    """The target has all training people. Half of the test people are the reference's."""
    model = ihh.learn_export(train)
    plates, top = model.layout.plates, model.layout.people
    members, others = (contents_of(model.layout, path) for path in (train, test))
    is_fitted = np.random.default_rng(0).permutation(len(others[top].parent)) % 2 == 0
    fitted, outsiders = (only(plates, others, {top: x}) for x in (is_fitted, ~is_fitted))
    scores = []
    for learned in (model, model.refitted(fitted)):
        sides = [learned.log_probs(side) for side in (members, outsiders)]
        scores.append({name: np.append(x, sides[1][name]) for name, x in sides[0].items()})
    is_member = np.repeat([True, False], [len(side[top].parent) for side in (members, outsiders)])
    return {ratio: scoring.membership(*scores, is_member, clip) for ratio, clip in RATIOS.items()}


def _shown(attack: scoring.Attack) -> tuple[str, str]:
    named = f" ({attack.named:.0%})" if round(attack.named, 2) > scoring.FALSE_POSITIVES else ""
    return f"{attack.auc.value:.3f}", f"{attack.found[0]:.1%}{named}"
