"""Finding the contenders, and running one job of one of them."""

import functools
import importlib.metadata
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


@functools.cache
def version(contender: str) -> str | None:
    """None if the contender is absent."""
    if contender != "bnlearn":
        return importlib.util.find_spec(contender) and importlib.metadata.version(contender)
    if not shutil.which("Rscript"):
        return None
    asked = ["Rscript", "-e", 'cat(format(packageVersion("bnlearn")))']
    return subprocess.run(asked, capture_output=True, text=True).stdout or None


def measure(work: Path, contender: str, *job: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.worker", contender]
    if contender == "bnlearn":
        command = ["Rscript", str(HERE / "contenders" / "with_bnlearn.R")]
    environment = os.environ | {"PYTHONPATH": str(HERE.parent)}
    done = subprocess.run(
        [*command, *map(str, job)], cwd=work, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{contender} failed at {job}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])
