"""Devices, precisions and compiling. What only a card can show is marked `gpu`."""

from dataclasses import replace

import pytest
import torch
from functorch.compile import make_boxed_func, nop
from torch import nn
from torch._dynamo.backends.common import aot_autograd

from lib.data.steps import Resize
from lib.data.views import arrays, derive
from lib.engine import costs, inputs, loop, store
from lib.engine.classification import Features
from lib.engine.inputs import Trunk
from lib.engine.loop import Stepper
from lib.engine.method import Learner
from lib.engine.store import stored_run, train_one
from lib.models import arithmetic
from lib.models.arithmetic import cudnn_settings
from lib.system.devices import pick_device
from lib.training.dispatch import train
from lib.training.locating import Peaks
from lib.training.open_set import DistilledSmoothing, LabelSmoothing, LogitNorm, OwnLoss
from tests.small_studies import class_folders, first_batch, recipe_of, split_of, workspace_in

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return split_of(class_folders(tmp_path_factory.mktemp("photos"), classes=2, each=4))


def stepper_and_batch(recipe, workspace):
    stepper = Stepper(Learner(recipe, workspace).train(), recipe.schedule, 1, workspace.device)
    return stepper, first_batch(recipe, workspace)


def pretend_precision(patch, half):
    for module in (arithmetic, costs, inputs, loop, store):
        patch.setattr(module, "half_type", lambda device, wanted=True: half if wanted else None)


def compile_with(backend, patch, **options):
    real = torch.compile
    torch.compiler.reset()
    patch.setenv("CARSTUDY_COMPILE", "1")
    patch.setattr(torch, "compile", lambda loss, dynamic, mode: real(loss, dynamic=dynamic, backend=backend, **options))


@pytest.mark.parametrize("preset", ["full", "paper"])
@pytest.mark.parametrize(
    "device, compiling", [("cpu", 0), *(pytest.param("cuda", on, marks=pytest.mark.gpu) for on in (0, 1))]
)
def test_the_large_presets_take_real_steps(preset, device, compiling, split, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CARSTUDY_COMPILE", str(compiling))
    recipe = recipe_of(split, preset, weights="random", batch=2, warmup=0)
    stepper, batch = stepper_and_batch(recipe, workspace_in(tmp_path, device))
    assert batch["photo"].shape == (2, 3, *recipe.pixels.size)
    network, types = stepper.learner.network, set()
    if not compiling:
        convolution = next(layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
        convolution.register_forward_hook(lambda *call: types.add(call[2].dtype))
    ends = [next(network.parameters()), network.head.weight]
    before = [parameter.detach().clone() for parameter in ends]
    for step in range(3 if compiling else 1):  # a CUDA graph is recorded on its second call
        assert stepper(batch, step)["loss"].isfinite()
    assert all(now.isfinite().all() and not now.equal(old) for now, old in zip(ends, before, strict=True))
    assert "uncompiled" not in capsys.readouterr().err
    if device == "cuda" and not compiling:
        assert types in ({torch.bfloat16}, {torch.float16})


def test_a_failing_compiler_is_reported_once_and_changes_nothing(split, tmp_path, monkeypatch, capsys):
    def broken(graph, inputs):
        raise RuntimeError("no C compiler")

    train([recipe := recipe_of(split)], plain := workspace_in(tmp_path / "plain"))
    compile_with(broken, monkeypatch)
    train([recipe], failing := workspace_in(tmp_path / "failing"))
    assert capsys.readouterr().err.count("Training goes on uncompiled") == 1
    assert stored_run(recipe, failing).history.equals(stored_run(recipe, plain).history)


@pytest.mark.parametrize("method", ["ls", "kd_ls", "logitnorm"])
def test_a_sweep_compiles_one_whole_graph_once(method, split, tmp_path, monkeypatch):
    train([teacher := recipe_of(split)], workspace := workspace_in(tmp_path))
    first = {
        "ls": teacher.change(objective=LabelSmoothing(0.1), backbone="test_vit", tuned=1, drop_patches=0.5),
        "kd_ls": teacher.change(objective=DistilledSmoothing(0.1, teacher)),
        "logitnorm": teacher.change(objective=LogitNorm()),
    }[method]
    graphs = []
    compile_with(lambda graph, _: graphs.append(graph) or graph.forward, monkeypatch, fullgraph=True)
    for seed, alpha in enumerate((0.001, 0.1, 0.6)):
        stepper, batch = stepper_and_batch(first.change(alpha=alpha, seed=seed), workspace)
        losses = [torch.manual_seed(0) and loss(batch)["loss"] for loss in (stepper.loss, stepper.learner.loss)]
        torch.testing.assert_close(*losses)
    assert len(graphs) == 1


def test_the_compiled_backward_pass_keeps_the_head_in_float32(split, tmp_path, monkeypatch):
    types = []

    def backward(graph, _):
        types.extend(node.meta["val"].dtype for node in graph.graph.nodes if node.target is torch.ops.aten.mm.default)
        return make_boxed_func(graph.forward)

    pretend_precision(monkeypatch, torch.bfloat16)
    compile_with(aot_autograd(fw_compiler=nop, bw_compiler=backward), monkeypatch)
    stepper, batch = stepper_and_batch(recipe_of(split, tuned=1, mixed=True), workspace_in(tmp_path))
    stepper(batch, 0)
    assert types == [torch.float32] * 2  # the head has this network's only matrix products


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_float16_loses_no_first_step_to_its_loss_scale(device, split, tmp_path, monkeypatch):
    pretend_precision(monkeypatch, torch.float16)
    large = OwnLoss("def loss(logits, labels): return 1e3 * logits.square().mean()", "loss", {})
    recipe = recipe_of(split, objective=large, tuned=None, mixed=True, rate=1e-4)
    stepper, batch = stepper_and_batch(recipe, workspace_in(tmp_path, device))
    for step in range(3):
        stepper(batch, step)
    assert {moments["step"].item() for moments in stepper.optimiser.state.values()} == {3}
    assert stepper.scaler.is_enabled() and stepper.scaler.get_scale() < 2**10


@pytest.mark.parametrize("card", ["cpu", CUDA])
@pytest.mark.parametrize(
    "first, second", [(None, "float16"), ("float16", None), ("bfloat16", "float16"), ("float16", "float16")]
)
def test_resuming_on_other_hardware_keeps_adams_moments(first, second, card, split, tmp_path, monkeypatch):
    """None is a machine like a Mac, with no 16 bits and with weights in the plain layout."""
    recipe = recipe_of(split, tuned=None, mixed=True, rate=1e-4)

    def stepper_on(half):
        pretend_precision(monkeypatch, half and getattr(torch, half))
        stepper, batch = stepper_and_batch(recipe, workspace_in(tmp_path, card if half else "cpu"))
        if not half:
            stepper.learner.to(memory_format=torch.contiguous_format)
        return stepper, batch

    before, batch = stepper_on(first)
    before(batch, 0)
    state = {name: getattr(before, name).state_dict() for name in ("learner", "optimiser", "scaler")}
    loop._save(state | {"best": {}, "history": [{}]}, tmp_path / "checkpoint.pt")
    after, batch = stepper_on(second)
    assert loop._resume(after, tmp_path / "checkpoint.pt") == ({}, [{}])
    after(batch, 1)
    for old, new in zip(before.learner.parameters(), after.learner.parameters(), strict=True):
        expected = torch.lerp(before.optimiser.state[old]["exp_avg"].cpu(), new.grad.cpu(), 0.1)
        torch.testing.assert_close(after.optimiser.state[new]["exp_avg"].cpu(), expected)
    assert first != second or after.scaler.get_scale() == before.scaler.get_scale()


def test_cached_outputs_are_those_of_one_precision(split, tmp_path, monkeypatch):
    train_one(recipe := recipe_of(split, tuned=None, mixed=True), workspace := workspace_in(tmp_path))
    trunk, framed = Trunk(recipe.model, (32, 64), "layer2"), derive(split.test, Resize((32, 64)))
    for step in (trunk, Peaks(trunk), Features(recipe)):
        before = len(list(workspace.cache.glob("views/*")))
        for half in (None, torch.bfloat16, None):
            pretend_precision(monkeypatch, half)
            arrays(derive(framed, step), workspace)
        assert len(list(workspace.cache.glob("views/*"))) == before + 2
    assert Trunk(replace(recipe.model, mixed=False), (32, 64)).variant(workspace) == "None"


@pytest.fixture
def cudnn():
    with cudnn_settings(exact=True):
        yield torch.backends.cudnn


@pytest.mark.parametrize("tf32", [True, False])
def test_float32_is_not_tf32_and_the_users_cudnn_settings_come_back(tf32, cudnn, split, tmp_path, monkeypatch):
    def settings():
        return cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.benchmark, cudnn.deterministic, cudnn.enabled

    monkeypatch.setattr(cudnn, "deterministic", not tf32)
    cudnn.allow_tf32 = tf32
    before, during = settings(), set()
    train_one(recipe_of(split), workspace_in(tmp_path), lambda _: during.add((cudnn.allow_tf32, cudnn.benchmark)))
    assert during == {(False, tf32)} and settings() == before
    with arithmetic.arithmetic(torch.device("cuda"), mixed=False):
        assert not cudnn.allow_tf32 and cudnn.conv.fp32_precision != "tf32"
    assert settings() == before


@pytest.mark.parametrize(
    "cards, name, picked",
    [
        ([(8, 6), (9, 0)], "auto", "cuda"),
        ([(8, 6), (12, 0)], "cuda:1", "cuda:1"),
        ([(6, 1), (7, 5)], "auto", "cuda:1"),
        ([(6, 1)], "auto", "cpu"),
        ([(6, 1)], "cuda", "no kernels for this machine's card"),
        ([(8, 0)], "cuda:7", "Choose from: auto, cuda, cuda:0, cpu"),
    ],
)
def test_only_a_card_that_torch_can_run_is_picked(cards, name, picked, monkeypatch, capsys):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a", "compute_90"])
    if " " in picked:
        with pytest.raises(ValueError, match=picked):
            pick_device(name)
    else:
        assert pick_device(name) == torch.device(picked)
        assert ("no kernels" in capsys.readouterr().err) == (picked == "cpu")
