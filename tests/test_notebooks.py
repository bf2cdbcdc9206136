import nbformat
import pytest
from nbclient import NotebookClient

from tests.oracles import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def plots(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.study
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_the_plots_that_it_has_saved(path):
    notebook = nbformat.read(path, as_version=4)
    saved = plots(notebook)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": path.parent}}).execute()
    assert plots(notebook) == saved > 0
