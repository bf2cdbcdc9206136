import ast
import os
import subprocess
import sys

import pytest

import ihh_er as ihh
from tests.oracles import ROOT

LAYERS = {
    "base": ["numpy", "pandas", "threadpoolctl", "tqdm"],
    "graph": [],
    "schema": ["msgspec", "scipy"],
    "regression": [],
    "families": ["jax", "numpyro"],  # only within the methods that a model function calls
    "network": ["wrapt"],
    "tables": ["pyarrow", "pyreadstat", "python_calamine"],
    "formats": [],
    "inference": [],
    "search": [],
    "fitting": [],
    "privacy": ["opendp"],
    "generative": [],
    "er": ["lazy_loader"],
    "gaussian": [],
    "reporting": ["jinja2"],
    "cli": [],
}


def python(code, **environment):
    command = [sys.executable, "-c", code]
    options = {"env": os.environ | environment, "cwd": ROOT, "text": True}
    return subprocess.check_output(command, **options).splitlines()


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_up_the_layers_only(layer):
    above = list(LAYERS)[: list(LAYERS).index(layer) + 1]
    allowed = {f"ihh_er.{name}" for name in above} | {lib for name in above for lib in LAYERS[name]}
    allowed |= sys.stdlib_module_names | ({"ihh_er"} if layer == "cli" else set())
    imported = set()
    for path in (ROOT / "ihh_er" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    tops = {".".join(name.split(".")[: 1 + name.startswith("ihh_er")]) for name in imported}
    assert tops
    assert tops <= allowed


def test_every_public_name_is_there_and_documented():
    assert dir(ihh) == sorted(ihh.__all__)
    assert all(getattr(ihh, name).__doc__ for name in ihh.__all__)


def test_a_path_in_place_of_a_network_is_refused():
    for verb in (ihh.query, ihh.update, ihh.log_prob, ihh.encode, ihh.decode, ihh.save):
        with pytest.raises(ihh.InputError, match="Expected a Network"):
            verb("model.json", "anything")


def test_start_up_is_lazy(tmp_path):
    model = str(tmp_path / "m.json")
    lines = python(f"""
import contextlib, sys
from ihh_er.cli.main import main
with contextlib.suppress(SystemExit):
    main(["--help"])
before = "numpy" in sys.modules
main(["fit", "data/er_visits.csv", "-o", {model!r}])
main(["query", {model!r}, "Condition"])
print(before, "numpy" in sys.modules, "jax" in sys.modules)
""")
    assert lines[-1] == "False True False"


def test_runs_repeat_and_leave_global_state_alone():
    code = """
import random, jax, numpy as np, pandas as pd, ihh_er as ihh
def state():
    return random.getstate(), np.random.get_state()[1].tolist(), jax.config.jax_enable_x64
before = state()
frame = pd.DataFrame({name: [0, 1, 1, None] * 20 for name in "pqrst"})  # every score ties
net = ihh.fit(frame, ihh.learn_graph(frame))
print(net.graph, ihh.query(net, "p", {"t": 1}).to_json())
print(ihh.sample(jax.random.key(0), net, 9, {"s": 0}))
print(state() == before)
"""
    first = python(code, PYTHONHASHSEED="1")
    assert first == python(code, PYTHONHASHSEED="2")
    assert first[-1] == "True"


def test_the_verbs_work_when_the_caller_turns_on_float64():
    code = """
import numpy as np, ihh_er as ihh
ihh.Network  # loaded before JAX is, it must still become an argument that `jit` takes
import jax
from tests.oracles import mixed_network
net = mixed_network()
rows = jax.jit(lambda key, net: ihh.sample(key, net, 9))(jax.random.key(0), net)
gap = np.abs(ihh.log_prob(net, rows) - ihh.log_prob(net, ihh.decode(net, rows))).max()
visit = ihh.IHH_ER_generative_model_sample(jax.random.key(0))
print(rows["x"].dtype, gap < 1e-10, ihh.IHH_ER_generative_model_log_prob(*visit.values()).dtype)
"""
    assert python(code, JAX_ENABLE_X64="1") == ["float64 True float64"]
