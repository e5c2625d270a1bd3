from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import Generator, nn

from lib.data.steps import CentreCrop, Resize
from lib.data.views import arrays, derive
from lib.engine.loader import Feed, Role, balanced, in_order, partners, shuffled
from lib.engine.loop import Stepper, Task, make_optimiser, rate_share
from lib.engine.objective import Objective
from lib.engine.recipe import Pixels, Schedule
from lib.engine.store import stored_run, trained_network
from lib.models.backbones import create_backbone
from lib.models.classifier import Classifier
from lib.training.dispatch import train
from lib.training.open_set import DistilledSmoothing, LabelSmoothing, LogitNorm
from lib.training.presets import OPEN_SET
from tests.small_studies import Mirror, class_folders, recipe_of, split_of, workspace_in


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return split_of(class_folders(tmp_path_factory.mktemp("photos"), classes=2, each=4))


class Translation(Task):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def loss(self, batch):
        return {"pixels": nn.functional.mse_loss(self.network(batch["before"] / 255), batch["after"] / 255)}


@dataclass(frozen=True)
class LearnToMirror(Objective):
    def network(self, recipe):
        return nn.Linear(4, 4, bias=False)

    def feeds(self, recipe, workspace):
        def feed(rows):
            view = derive(rows, Resize((16, 4)))
            roles = {"before": Role(arrays(view, workspace)), "after": Role(arrays(derive(view, Mirror()), workspace))}
            return Feed(roles, lambda dice: [dict.fromkeys(roles, at) for at in shuffled(len(rows), 4, 30, dice)])

        return feed(recipe.data.train), feed(recipe.data.val)

    def task(self, recipe, workspace):
        return Translation(self.network(recipe))


def test_the_loop_trains_a_paired_image_to_image_objective(split, tmp_path):
    recipe = recipe_of(split, objective=LearnToMirror(), epochs=30, rate=0.2, decay=0)
    train([recipe], workspace := workspace_in(tmp_path))
    torch.testing.assert_close(trained_network(recipe, workspace).weight, torch.eye(4).flip(0), atol=0.05, rtol=0)
    run = stored_run(recipe, workspace)
    assert list(run.history) == ["epoch", "pixels", "validation"]
    assert run.history.set_index("epoch")["validation"][run.record["best_epoch"]] == run.history["validation"].max()


def test_the_rate_climbs_from_a_thousandth_and_falls_by_a_cosine():
    shares = [rate_share(step, 10, Schedule(8, 1, 1, warmup=2)) for step in (0, 10, 20, 40, 50, 80)]
    assert shares == pytest.approx([0.001, 0.5005, 1, 0.7525, 0.505, 0.01])
    assert rate_share(7, 10, Schedule(2, 1, 1, final_rate=1)) == 1


@pytest.mark.parametrize(
    "name, factor",
    [
        *[("backbone.block1.attn.qkv.weight", 0.995), ("head.weight", 0.95), ("head.bias", 1)],
        *[("backbone.block1.norm1.weight", 1), ("backbone.stem.transformer.pos_embed", 1)],
        ("backbone.stem.transformer.cls_token", 1),
    ],
)
def test_decay_spares_biases_norms_and_embeddings(name, factor):
    """With no gradient, AdamW multiplies by 1 − rate × decay: 0.1 × 0.5, and a tenth of that in the backbone."""
    network = Classifier(create_backbone("test_vit", (32, 32), None), 128, 2, standardise=False)
    optimiser = make_optimiser(network, Schedule(1, 1, 0.1, decay=0.5, backbone_rate=0.1))
    for group in optimiser.param_groups:
        group["lr"] = group["peak"]
    parameter = nn.init.ones_(network.get_parameter(name))
    parameter.grad = torch.zeros_like(parameter)
    optimiser.step()
    torch.testing.assert_close(parameter, torch.full_like(parameter, factor))


def test_rates_fall_by_layer_from_the_top():
    network = Classifier(create_backbone("test_resnet", (32, 32), None), 96, 2, standardise=False)
    optimiser = make_optimiser(network, Schedule(1, 1, 8, backbone_rate=0.5, layer_decay=0.5))
    peak = {parameter: group["peak"] for group in optimiser.param_groups for parameter in group["params"]}
    layers = [network.backbone.stem, *(network.backbone.get_submodule(f"layer{at}") for at in (1, 2, 3, 4))]
    rates = [{peak[parameter] for parameter in layer.parameters()} for layer in [*layers, network.head]]
    assert rates == [{0.25}, {0.5}, {1}, {2}, {4}, {8}]


@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 9), st.integers(0, 99))
def test_shuffled_batches_are_full_and_use_rows_evenly(count, batch, steps, seed):
    batches = shuffled(count, batch, steps, Generator().manual_seed(seed))
    assert [len(rows) for rows in batches] == [min(batch, count)] * steps
    uses = torch.cat(batches).bincount(minlength=count)
    assert len(uses) == count and uses.max() - uses.min() <= 1
    assert torch.cat(in_order(count, batch)).tolist() == list(range(count))


KINDS = st.lists(st.integers(0, 5), min_size=1, max_size=30).map(torch.tensor)


@given(KINDS, st.integers(1, 4), st.integers(1, 4))
def test_balanced_batches_repeat_rows_only_of_small_classes(labels, classes, each):
    for rows in balanced(labels, classes, each, 3, Generator().manual_seed(0)):
        kinds, counts = labels[rows].unique(return_counts=True)
        assert counts.tolist() == [each] * min(classes, len(labels.unique()))
        assert len(rows.unique()) == labels.bincount()[kinds].clamp(max=each).sum()


@given(KINDS, KINDS)
def test_partners_are_of_the_wanted_kind_whenever_there_is_one(kinds, pool):
    alike, unlike = (pool[partners(kinds, pool, share, Generator().manual_seed(0))] for share in (0, 1))
    assert torch.equal(alike == kinds, torch.isin(kinds, pool))
    assert torch.equal(unlike != kinds, (pool != kinds[:, None]).any(1))


def test_each_method_has_its_own_targets(split, tmp_path):
    """Logits (log 3, 0) are probabilities (3/4, 1/4), and (1, 0) at unit length."""
    plain, workspace = recipe_of(split), workspace_in(tmp_path)
    logits, labels = torch.tensor([[3.0, 1.0]]).log(), torch.tensor([0])

    def loss(objective):
        return objective.criterion(plain, workspace)(logits, labels).item()

    assert loss(plain.objective) == pytest.approx(0.28768, abs=1e-4)
    assert loss(LabelSmoothing(0.2)) == pytest.approx(0.8 * 0.28768 + 0.2 * 1.38629, abs=1e-4)
    assert loss(LogitNorm(0.5)) == pytest.approx(0.12693, abs=1e-4)
    train([plain], workspace)
    # With the true class left out of Σ, two classes leave the teacher no choice.
    assert loss(DistilledSmoothing(0.2, plain, float("-inf"))) == pytest.approx(loss(LabelSmoothing(0.2)))


def test_paper_is_the_recipe_of_section_4():
    paper = OPEN_SET["paper"]
    assert paper.pixels == Pixels(256, "centre", "paper", "photos", longest=None)
    assert paper.schedule == Schedule(200, 32, 1e-3, 0.05, "adamw", 2, 0.01, backbone_rate=1, steps=None, least_steps=1)
    assert paper.model.backbone == "swinv2_small_window8_256.ms_in1k"
    assert (paper.model.weights, paper.model.tuned, paper.split) == ("pretrained", None, "hard")
    photo = torch.randint(256, (3, 292, 400), dtype=torch.uint8)
    assert torch.equal(CentreCrop((256, 256))(photo, None), photo[:, 18:274, 72:328])


def stepper_and_batch(recipe, workspace):
    feed, _ = recipe.objective.feeds(recipe, workspace)
    task = recipe.objective.task(recipe, workspace).to(workspace.device).train()
    return Stepper(task, recipe.schedule, 1, workspace.device), next(feed.batches(0, workspace.device))


@pytest.mark.parametrize("preset", ["full", "paper"])
@pytest.mark.parametrize(
    "device, compiling", [("cpu", 0), *(pytest.param("cuda", on, marks=pytest.mark.gpu) for on in (0, 1))]
)
def test_the_large_presets_take_real_steps(preset, device, compiling, split, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CARSTUDY_COMPILE", str(compiling))
    recipe = recipe_of(split, preset, weights="random", batch=2, warmup=0)
    stepper, batch = stepper_and_batch(recipe, workspace_in(tmp_path, device))
    assert batch["photo"].shape == (2, 3, *recipe.pixels.size)
    network, types = stepper.task.network, set()
    if not compiling:
        convolution = next(layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
        convolution.register_forward_hook(lambda *call: types.add(call[2].dtype))
    ends = [next(network.parameters()), network.head.weight]
    before = [parameter.detach().clone() for parameter in ends]
    # A CUDA graph is recorded on its second call, and float16 skips steps until its scale fits.
    for step in range(1 if device == "cpu" else 12):
        assert stepper(batch, step)["loss"].isfinite()
    assert all(now.isfinite().all() and not now.equal(old) for now, old in zip(ends, before, strict=True))
    assert "uncompiled" not in capsys.readouterr().out
    if device == "cuda" and not compiling:
        assert types in ({torch.bfloat16}, {torch.float16})


def test_a_failing_compiler_is_reported_once_and_changes_nothing(split, tmp_path, monkeypatch, capsys):
    def broken(graph, inputs):
        raise RuntimeError("no C compiler")

    recipe, compile_with = recipe_of(split), torch.compile
    train([recipe], plain := workspace_in(tmp_path / "plain"))
    monkeypatch.setenv("CARSTUDY_COMPILE", "1")
    monkeypatch.setattr(torch, "compile", lambda loss, **_: compile_with(loss, backend=broken))
    train([recipe], failing := workspace_in(tmp_path / "failing"))
    assert capsys.readouterr().out.count("Training goes on uncompiled") == 1
    assert stored_run(recipe, failing).history.equals(stored_run(recipe, plain).history)


@pytest.mark.parametrize("method", ["one-hot", "ls", "kd_ls", "logitnorm"])
def test_a_classifiers_loss_is_one_graph(method, split, tmp_path):
    teacher, workspace = recipe_of(split), workspace_in(tmp_path)
    train([teacher], workspace)
    recipe = {
        "one-hot": teacher.change(backbone="test_vit", tuned=1, drop_patches=0.5),
        "ls": teacher.change(objective=LabelSmoothing(0.1)),
        "kd_ls": teacher.change(objective=DistilledSmoothing(0.1, teacher)),
        "logitnorm": teacher.change(objective=LogitNorm()),
    }[method]
    stepper, batch = stepper_and_batch(recipe, workspace)
    torch.compiler.reset()
    assert torch.compile(stepper.task.loss, backend="eager", fullgraph=True)(batch)["loss"].isfinite()
