"""Runs the notebooks and saves their outputs, with no timestamps to clutter a diff."""

from pathlib import Path

import nbclient
import nbformat

for path in sorted(Path("notebooks").glob("*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=str(path.parent), record_timing=False)
    nbformat.write(notebook, path)
