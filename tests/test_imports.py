"""Imports run one way, load no more than the job needs, and change nothing outside the kit."""

import ast
import json
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest

from lib.system.files import CHECKOUT, PACKAGE

MATHS = ("losses", "metrics", "scores", "parts", "intervals", "models")
LAYERS = ["system", "maths", "data", "engine", "training", "trials", "recogniser", "show", "study", "cli", "__main__"]
FILES = {
    ".".join(path.relative_to(CHECKOUT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
JUPYTER = ["IPython", "ipykernel", "ipywidgets", "platformdirs", "papermill", "nbformat"]
FRESH_PROCESS = """
import importlib, json, os, sys, warnings
jupyter, stages = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(jupyter))
import torch
from PIL import Image, ImageFile

def state():
    cudnn = torch.backends.cudnn
    pillow = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, sorted(Image.OPEN)
    numbers = torch.get_default_dtype(), torch.get_float32_matmul_precision(), cudnn.benchmark, cudnn.allow_tf32
    modes = torch.get_num_threads(), torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()
    return repr((pillow, numbers, modes, torch.get_rng_state().tolist(), warnings.filters, dict(os.environ)))

found = {"changed": []}
for stage, (libraries, ours) in stages.items():
    if stage == "cli":
        for name in jupyter:
            del sys.modules[name]
    for name in libraries:  # what these do to one another is not ours
        importlib.import_module(name)
    if stage == "training":
        before = state()
        from lib.cli import main
        from lib.recogniser import Recogniser
        found["changed"] += ["lib.recogniser"] * (state() != before)
        assert not main(["predict", "tests/samples/model", "tests/samples/photos", "--device", "cpu"])
        found["predicting"] = [name for name in sys.modules if name.startswith("lib.")]
    for name in ours:
        before = state()
        importlib.import_module(name)
        found["changed"] += [name] * (state() != before)
print(json.dumps(found))
"""


def layer(module):
    name = module.split(".")[1] if "." in module else "system"
    return "maths" if name in MATHS else name


def imports(module, within_functions=True):
    tree = ast.parse(FILES[module].read_bytes())
    for node in ast.walk(tree) if within_functions else tree.body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            inner = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in FILES else node.module for name in inner)


def test_imports_run_down_the_layers_and_in_no_circle():
    graph = {module: set(imports(module)) & FILES.keys() for module in FILES}
    pairs = [(user, used) for user, all_used in graph.items() for used in all_used]
    assert [pair for pair in pairs if LAYERS.index(layer(pair[0])) < LAYERS.index(layer(pair[1]))] == []
    assert [(user, used) for user, used in pairs if layer(user) == "maths" != layer(used)] == []
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


@pytest.fixture(scope="module")
def fresh_process():
    """It predicts and imports all training with no Jupyter, as a bare GPU machine must, and then imports the rest."""
    stages = {}
    for stage, layers in (("training", LAYERS[:7]), ("study", ["study"]), ("cli", ["cli"])):
        ours = [module for module in FILES if layer(module) in layers]
        libraries = {name for module in ours for name in imports(module, False) if name not in FILES}
        stages[stage] = sorted(libraries) + ["lib.show.record", "lib.show.live"] * (stage == "study"), ours
    command = [sys.executable, "-c", FRESH_PROCESS, json.dumps([JUPYTER, stages])]
    return json.loads(subprocess.check_output(command, cwd=CHECKOUT).splitlines()[-1])


def test_predicting_imports_no_training_code(fresh_process):
    assert "recogniser" in (layers := set(map(layer, fresh_process["predicting"])))
    assert layers.isdisjoint(["engine", "training", "trials", "study"])


def test_importing_changes_no_global_state_of_other_libraries(fresh_process):
    assert fresh_process["changed"] == []


@pytest.mark.parametrize(
    "module, names",
    [
        ("lib.data.catalog", "load_catalog"),
        ("lib.data.render", "rendered_set"),
        ("lib.data.splits", "split_catalog, inner_fold, subset, sample_classes"),
        ("lib.data.views", "PhotoStep, derive"),
        ("lib.recogniser", "Recogniser, fit, from_run"),
        ("lib.study", "Study"),
        ("lib.training.dispatch", "use_executor"),
        ("lib.training.open_set", "LabelSmoothing, OwnLoss"),
        ("lib.trials", "arm, summary"),
    ],
)
def test_what_the_docs_of_version_0_1_import_is_still_there(module, names):
    exec(f"from {module} import {names}", found := {})
    assert all(callable(found[name]) for name in names.split(", "))


def test_a_model_command_says_nothing_after_its_own_message(tmp_path):
    command = [sys.executable, "-m", "lib", "predict", str(tmp_path), str(tmp_path)]
    (line,) = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stderr.splitlines()
    assert "is not a model" in line
