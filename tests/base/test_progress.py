import io

import nbformat
import pytest
from nbclient import NotebookClient

import ihh_er as ihh
from ihh_er.base import progress
from tests import oracles

JOB = """
from ihh_er.base import progress
progress._DELAY = 0
get_ipython().kernel._allow_stdin = {is_watched}
with progress.progress("Counting", 3) as bar:
    bar.update(3)
"""


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [Terminal, io.StringIO])
def test_each_long_job_shows_a_bar_on_a_terminal_and_nowhere_else(stream, monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "_DELAY", 0)
    monkeypatch.setattr("sys.stderr", screen := stream())
    frame = oracles.mixed_frame(0, 200)[["g", "h", "x"]]

    def shown(job, *tasks):
        start = screen.tell()
        result = job()
        text = screen.getvalue()[start:]
        assert all(task in text for task in tasks) if stream is Terminal else not text
        return result

    holed = oracles.blanked(frame, 0.1)
    shown(lambda: ihh.fit(holed, "g -> h, x"), "Reading", "Fitting", "Filling blanks", "Imputing")
    net = shown(
        lambda: ihh.learn(frame), "Searching", "Screening", "Choosing parents", "Setting shares"
    )
    shown(lambda: ihh.update(net, frame), "Updating")
    shown(lambda: ihh.report(net, frame, tmp_path / "r.html"), "Plotting", "Checking")


def test_a_notebook_shows_a_bar_to_a_viewer_and_saves_none():
    cells = [nbformat.v4.new_code_cell(JOB.format(is_watched=own)) for own in (True, False)]
    notebook, sent = nbformat.v4.new_notebook(cells=cells), []

    class Listener(NotebookClient):
        def process_message(self, msg, cell, cell_index):
            sent.append(msg["content"].get("data", {}).get("text/plain", ""))
            return super().process_message(msg, cell, cell_index)

    Listener(notebook, resources={"metadata": {"path": oracles.ROOT}}).execute()
    watched, batch = notebook.cells
    assert sum(text.startswith("Counting:   0%") for text in sent) == 1
    assert [(own.output_type, own.data) for own in watched.outputs] == [("display_data", {})]
    assert not batch.outputs
