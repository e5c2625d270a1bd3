import math
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import Generator, nn

from lib.cli import main
from lib.data.steps import CentreCrop, Mirror, Resize
from lib.data.views import arrays, derive
from lib.engine import store
from lib.engine.loader import Side, balanced, partners, shuffled
from lib.engine.loop import make_optimiser, rate_share
from lib.engine.method import Method
from lib.engine.recipe import Pixels, Schedule
from lib.engine.store import stored_run, trained_network
from lib.models.backbones import create_backbone
from lib.models.classifier import Classifier
from lib.system.devices import one_thread
from lib.training.dispatch import train
from lib.training.open_set import LabelSmoothing, OwnLoss
from lib.training.presets import OPEN_SET
from tests.small_studies import class_folders, recipe_of, split_of, workspace_in


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return split_of(class_folders(tmp_path_factory.mktemp("photos"), classes=2, each=4))


@dataclass(frozen=True)
class LearnToMirror(Method):
    def network(self, recipe):
        return nn.Linear(4, 4, bias=False)

    def batches(self, side):
        view = derive(side.rows, Resize((16, 4)))
        return side.aligned(side.order(len(view)), before=side.view(view), after=side.view(derive(view, Mirror())))

    def loss(self, network, batch):
        return {"pixels": nn.functional.mse_loss(network(batch["before"] / 255), batch["after"] / 255)}


def test_the_loop_trains_a_method_that_has_no_labels(split, tmp_path):
    recipe = recipe_of(split, objective=LearnToMirror(), epochs=30, steps=30, batch=4, rate=0.2, decay=0)
    train([recipe], workspace := workspace_in(tmp_path))
    torch.testing.assert_close(trained_network(recipe, workspace).weight, torch.eye(4).flip(0), atol=0.05, rtol=0)
    history = stored_run(recipe, workspace).history
    assert list(history) == ["epoch", "pixels", "validation"]
    assert history["validation"].iloc[0] < history["validation"].iloc[-1] < 0


@dataclass(frozen=True)
class Counting(LearnToMirror):
    """Each step adds one to the weight, since Adam moves by the rate. Every term must pull its own weight along."""

    figures: tuple = ()

    def network(self, recipe):
        return nn.ParameterList([torch.zeros(()), torch.zeros(())])

    def loss(self, network, batch):
        return {"first": -network[0], "second": -network[1]}

    def validate(self, network, batches, loss):
        return self.figures[round(network[0].item()) - 1]


@pytest.mark.parametrize("figures, best", [((1, 3, 2, 0), 2), ((3, 1, 3, 2), 3), ((4, 3, 2, 1), 1)])
def test_the_best_epoch_is_kept_and_of_equal_ones_the_later(figures, best, split, tmp_path):
    recipe = recipe_of(split, objective=Counting(figures), epochs=4, steps=1, rate=1, final_rate=1)
    train([recipe], workspace := workspace_in(tmp_path))
    run = stored_run(recipe, workspace)
    assert [weight.item() for weight in run.weights().values()] == pytest.approx([best, best])
    assert run.record["best_epoch"] == best and run.history["validation"].tolist() == list(figures)


@pytest.mark.parametrize("tuned, batch, threads", [(0, 4, 1), (0, 10**7, 2), (1, 4, 2)])
def test_only_a_small_head_trains_on_one_thread(tuned, batch, threads, split, tmp_path):
    own = OwnLoss(
        "import torch\ndef loss(logits, labels): return torch.get_num_threads() + 0 * logits.sum()", "loss", {}
    )
    recipe, workspace = recipe_of(split, objective=own, tuned=tuned, batch=batch, epochs=1), workspace_in(tmp_path)
    with one_thread():  # it restores the count afterwards
        torch.set_num_threads(2)
        train([recipe], workspace)
        assert torch.get_num_threads() == 2
    assert stored_run(recipe, workspace).history["loss"].tolist() == [threads]


def test_each_epoch_draws_afresh(split, tmp_path):
    """A loss that learns nothing differs between epochs only by their batches."""
    own = OwnLoss("def loss(logits, labels): return labels.sum() + 0 * logits.sum()", "loss", {})
    train([recipe := recipe_of(split, objective=own, epochs=6, steps=1, batch=3)], workspace := workspace_in(tmp_path))
    assert stored_run(recipe, workspace).history["loss"].nunique() > 1


def test_validation_takes_each_of_its_own_photos_once(split, tmp_path):
    recipe = recipe_of(split, augment="flip", batch=1)
    side = Side(recipe, workspace_in(tmp_path), training=False)
    seen = torch.cat([batch["photo"] for batch in recipe.objective.batches(side).batches(0, torch.device("cpu"))])
    assert torch.equal(seen, arrays(derive(recipe.data.val, Resize(recipe.pixels.size)), side.workspace).stack())


def test_a_loss_of_each_photo_is_refused(split, tmp_path):
    own = OwnLoss("def loss(logits, labels): return logits.sum(1)", "loss", {})
    with pytest.raises(ValueError, match="Take the batch's mean"):
        train([recipe_of(split, objective=own)], workspace_in(tmp_path))


def test_stored_runs_are_listed_in_words_and_a_damaged_one_is_named(split, tmp_path, capsys, monkeypatch):
    recipes = [recipe_of(split, objective=LabelSmoothing(0.1)), recipe_of(split)]
    train(recipes, workspace := workspace_in(tmp_path))
    (stored_run(recipes[1], workspace).folder / "run.json").write_text("{")
    monkeypatch.setenv("CARSTUDY_RUNS", str(tmp_path / "elsewhere"))
    for folder in (tmp_path, workspace.runs):
        assert not main(["runs", str(folder)])
        listed = capsys.readouterr().out
        assert f"{recipes[0].key}  LabelSmoothing(alpha=0.1), test_resnet, seed 0" in listed
        assert f"{len(split.train)} photos of 2 classes at 32×64, the head alone; epoch" in listed
        assert f"{recipes[1].key} is damaged" in listed and f"2 runs in {workspace.runs}" in listed
    assert main(["runs"]) and "no stored run" in capsys.readouterr().err


def test_only_a_long_run_logs_its_epochs_for_tensorboard(split, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.setattr(store, "TENSORBOARD_SECONDS", math.inf)
    train([recipe_of(split)], workspace := workspace_in(tmp_path))
    monkeypatch.setattr(store, "TENSORBOARD_SECONDS", 0)
    train([recipe := recipe_of(split, epochs=3)], workspace)
    (folder,) = (workspace.runs / "tensorboard").iterdir()
    events, history = EventAccumulator(str(folder)).Reload(), stored_run(recipe, workspace).history
    for name in ("loss", "validation"):
        logged = {event.step: event.value for event in events.Scalars(name)}
        assert logged == pytest.approx(history.set_index("epoch")[name].to_dict())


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


def test_paper_is_the_recipe_of_section_4():
    paper = OPEN_SET["paper"]
    assert paper.pixels == Pixels(256, "centre", "paper", "photos", longest=None)
    assert paper.schedule == Schedule(200, 32, 1e-3, 0.05, "adamw", 2, 0.01, backbone_rate=1, steps=None, least_steps=1)
    assert paper.model.backbone == "swinv2_small_window8_256.ms_in1k"
    assert (paper.model.weights, paper.model.tuned, paper.split) == ("pretrained", None, "hard")
    photo = torch.randint(256, (3, 292, 400), dtype=torch.uint8)
    assert torch.equal(CentreCrop((256, 256))(photo, None), photo[:, 18:274, 72:328])
