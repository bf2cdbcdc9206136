"""How long `ihh-er inspect` takes on whole exports, and whether it finds each table's parent."""

import json
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from benchmarks.exports.tables import write_generated
from benchmarks.timings import duration

_GENERATED = {
    "patients": "none",
    "visits": "patients",
    "codes": "lookup",
    **dict.fromkeys(["triage", "vitals", "diagnoses", "medications", "labs"], "visits"),
}


def parents_in(spec: dict, only_table: str) -> dict[str, str]:
    """Each table's parent: another table, "none" if it is under none, or "lookup"."""
    tables = spec.get("tables", {only_table: spec})
    return {
        name: "lookup"
        if table.get("lookup") or table.get("public")
        else (table["parent"] if table["parent"] in tables else "none")
        for name, table in tables.items()
    }


def blinded(folder: Path, out: Path) -> dict[str, str]:
    """Copies CSV files under meaningless names and headings. Returns each table's new name."""
    out.mkdir()
    names = {
        path.stem: f"t{i}" for i, path in enumerate(sorted(folder.glob("*.csv"), reverse=True))
    }
    for name, new_name in names.items():
        rows = pd.read_csv(folder / f"{name}.csv", dtype=str, keep_default_na=False)
        rows.to_csv(
            out / f"{new_name}.csv", index=False, header=[f"c{i}" for i in range(rows.shape[1])]
        )
    return names


def inspection(work: Path, scale: float, folder: Path | None = None) -> Iterator[Sequence[str]]:
    """Each export in `folder` has a NAME.json beside it, with what `parents_in` should give."""

    def line(title: str, export: Path, expected: dict[str, str]) -> list[str]:
        (spec := work / "guessed.toml").unlink(missing_ok=True)
        start = time.perf_counter()
        command = [sys.executable, "-m", "ihh_er", "inspect", export, "-o", spec]
        is_refused = subprocess.run(command, check=False, capture_output=True).returncode
        seconds = time.perf_counter() - start
        if is_refused:
            return [title, "", "Refused"]
        found = parents_in(tomllib.loads(spec.read_text("utf-8")), next(iter(expected)))
        right = sum(found.get(name) == parent for name, parent in expected.items())
        return [title, duration(seconds), f"{right} of {len(expected)}"]

    write_generated(work / "generated", max(int(20_000 * scale), 300))
    exports = {work / "generated": _GENERATED}
    for path in sorted(folder.glob("*.json")) if folder else ():
        exports[path.with_suffix("")] = json.loads(path.read_text("utf-8"))
    yield "`inspect`", "Time", "Tables with the right parent"
    for export, expected in exports.items():
        yield line(export.name, export, expected)
        if len(expected) > 1 and any(export.glob("*.csv")):
            names = blinded(export, blind := work / f"blind-{export.name}")
            renamed = {names[name]: names.get(parent, parent) for name, parent in expected.items()}
            yield line(f"{export.name}, with meaningless names", blind, renamed)
