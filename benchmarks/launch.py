"""Finding the contenders, and running one job of one of them."""

import functools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
_DISTRIBUTIONS = {"mostlyai": "mostlyai-engine", "mostlyai_sdk": "mostlyai"}


class ContenderFailed(SystemExit):
    """It ends the benchmark, unless a table has a place to say so."""


def _python(contender: str) -> str:
    """Peers whose requirements clash with ours can live in another environment."""
    is_synthesizer = contender in ("mostlyai", "mostlyai_sdk", "arfpy", "sdv", "dpmm")
    return (is_synthesizer and os.environ.get("PEERS_PYTHON")) or sys.executable


@functools.cache
def version(contender: str) -> str | None:
    """None if the contender is absent."""
    if contender != "bnlearn":
        code = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"
        asked = [_python(contender), "-c", code, _DISTRIBUTIONS.get(contender, contender)]
        return subprocess.run(asked, capture_output=True, text=True).stdout.strip() or None
    if not shutil.which("Rscript"):
        return None
    asked = ["Rscript", "-e", 'cat(format(packageVersion("bnlearn")))']
    return subprocess.run(asked, capture_output=True, text=True).stdout or None


def measure(work: Path, contender: str, *job: object) -> dict[str, Any]:
    command = [_python(contender), "-m", "benchmarks.worker", contender]
    if contender == "bnlearn":
        command = ["Rscript", str(HERE / "contenders" / "with_bnlearn.R")]
    environment = os.environ | {"PYTHONPATH": str(HERE.parent)}
    done = subprocess.run(
        [*command, *map(str, job)], cwd=work, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise ContenderFailed(f"{contender} failed at {job}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def checked(
    work: Path, job: Sequence[object], tolerance: float, peers: Iterable[str] = ()
) -> dict[str, dict[str, Any]]:
    """The measurements of ihh_er and of each peer that is installed, whose answers must agree.

    With no such peer, our answer must agree with that of `contenders/with_numpy.py`.
    """
    runs = {name: measure(work, name, *job) for name in ("ihh_er", *filter(version, peers))}
    ours, others = runs["ihh_er"]["answer"], {x: own for x, own in runs.items() if x != "ihh_er"}
    for name, own in (others or {"numpy": measure(work, "numpy", *job)}).items():
        check_agreement(ours, own["answer"], tolerance, f"{name} and ihh_er disagree on {job}.")
    return runs


def check_agreement(ours: Any, theirs: Any, tolerance: float, message: str) -> None:
    if np.shape(ours) != np.shape(theirs) or not np.allclose(ours, theirs, rtol=0, atol=tolerance):
        raise SystemExit(message)
