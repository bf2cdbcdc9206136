"""What one to four people have cannot be read from a model, its summary, its report or its rows."""

import gzip
import re

import jax
import pytest

import ihh_er as ihh
from tests.export.secrets import PEOPLE, SECRETS, Outputs, planted
from tests.oracles import ROOT


def outputs_of(path, text=""):
    model = ihh.load(path)
    rows = ihh.synthesize(jax.random.key(0), model, 100 * PEOPLE)["rows"]
    return Outputs(gzip.decompress(path.read_bytes()).decode(), rows, str(model) + text)


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize(
    "seed", [0, 3, *(pytest.param(x, marks=pytest.mark.study) for x in (1, 2, 4, 5, 6, 7))]
)
def test_a_secret_of_a_few_people_cannot_be_read(secret, seed, tmp_path):
    rows, is_read = planted(secret, seed)
    model, page = ihh.learn_export(rows), ""
    ihh.save(model, tmp_path / "model.json.gz")
    if seed in (1, 2):
        ihh.report(model, rows, tmp_path / "report.html")
        page = re.sub(r'style="[^"]*"', "", (tmp_path / "report.html").read_text())
    assert not is_read(outputs_of(tmp_path / "model.json.gz", page))


@pytest.mark.parametrize("secret", SECRETS)
def test_the_same_reader_finds_each_secret_in_a_model_of_version_0_3(secret):
    (path,) = (ROOT / "tests/saved/leaky").glob(f"{secret}-*.json.gz")
    seed = int(path.name.split("-")[1].split(".")[0])
    assert planted(secret, seed).is_read(outputs_of(path))
