import ast
import collections
import graphlib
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
    "tables": ["pyarrow", "pyreadstat", "python_calamine", "sqlalchemy"],
    "export": ["faker", "xlsxwriter"],
    "guess": [],
    "inference": [],
    "search": [],
    "fitting": [],
    "formats": [],
    "privacy": ["filelock", "opendp"],
    "generative": [],
    "er": ["lazy_loader"],
    "gaussian": [],
    "reporting": ["jinja2", "sklearn"],
    "cli": [],
}


def python(code, **environment):
    command = [sys.executable, "-c", code]
    options = {"env": os.environ | environment, "cwd": ROOT, "text": True}
    return subprocess.check_output(command, **options).splitlines()


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): ast.parse(path.read_bytes()) for path in ROOT.glob("ihh_er/**/*.py")}


def imports_in(tree):
    """The modules that it names anywhere: in functions and under TYPE_CHECKING too."""
    modules = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            paths = (f"{node.module}.{alias.name}" for alias in node.names)
            modules |= {path if path in MODULES else node.module for path in paths}
    return modules


def modules_of(layer):
    return [tree for name, tree in MODULES.items() if name.split(".")[1:2] == [layer]]


def layer_or_library(module):
    return ".".join(module.split(".")[: 1 + module.startswith("ihh_er")])


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_up_the_layers_only(layer):
    above = list(LAYERS)[: list(LAYERS).index(layer) + 1]
    allowed = {f"ihh_er.{name}" for name in above} | {lib for name in above for lib in LAYERS[name]}
    allowed |= sys.stdlib_module_names | ({"ihh_er"} if layer == "cli" else set())
    imported = {layer_or_library(name) for tree in modules_of(layer) for name in imports_in(tree)}
    assert imported
    assert imported <= allowed


def test_no_modules_import_each_other_in_a_circle():
    imports = {name: imports_in(tree) & MODULES.keys() for name, tree in MODULES.items()}
    assert "ihh_er.families.node" in imports["ihh_er.families.protocol"]
    assert set(graphlib.TopologicalSorter(imports).static_order()) == MODULES.keys()


@pytest.mark.parametrize("layer", ["tables", "export", "privacy"])
def test_the_readers_and_the_release_reach_no_guess(layer):
    imports = {name: imports_in(tree) & MODULES.keys() for name, tree in MODULES.items()}
    reached, waiting = set(), [name for name in MODULES if name.split(".")[1:2] == [layer]]
    while waiting:
        reached.add(name := waiting.pop())
        waiting += imports[name] - reached
    assert "ihh_er.schema.spec" in reached
    assert [name for name in reached if name.startswith("ihh_er.guess")] == []


def test_only_the_headings_module_reads_the_words_of_a_heading():
    users = {x for x, tree in MODULES.items() if "words_of(heading" in ast.unparse(tree)}
    assert users == {"ihh_er.base.text", "ihh_er.guess.headings"}


def test_no_two_public_classes_share_a_name():
    classes = (x for tree in MODULES.values() for x in tree.body if isinstance(x, ast.ClassDef))
    uses = collections.Counter(x.name for x in classes if not x.name.startswith("_"))
    assert [name for name in uses if uses[name] > 1] == []


def test_a_family_imports_jax_and_numpyro_only_inside_functions():
    def uses_jax(tree):
        return not {"jax", "numpyro"}.isdisjoint(map(layer_or_library, imports_in(tree)))

    def outside_functions(tree):
        for node in ast.iter_child_nodes(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield node
            elif not isinstance(node, ast.FunctionDef):
                yield from outside_functions(node)

    users = [layer for layer in LAYERS if any(map(uses_jax, modules_of(layer)))]
    assert users == ["families", "generative", "er", "gaussian", "reporting", "cli"]
    assert not any(uses_jax(x) for tree in modules_of("families") for x in outside_functions(tree))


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
