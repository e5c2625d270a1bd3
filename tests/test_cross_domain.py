"""The second paper's data, baselines and parts."""

import json
from dataclasses import replace

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, normalize

from lib.data.cameras import Degrade
from lib.data.domains import in_domain, paired_sources, split_domains, undegraded, with_surveillance
from lib.data.views import arrays
from lib.engine.classification import outputs
from lib.engine.store import stored_run
from lib.losses import contrastive_loss
from lib.parts import part_box
from lib.system.workspace import Workspace
from lib.training.baselines import Box3D, Siamese, unpacked
from lib.training.dispatch import train
from lib.training.hallucinating import hallucinated
from lib.training.locating import PartChoice, automatic_choice, part_hits
from lib.training.stages import CROSS_DOMAIN
from tests.small_studies import both_domains, first_batch, learner_of, stages_of

CPU, SMOKE = torch.device("cpu"), CROSS_DOMAIN["smoke"]


@pytest.fixture(scope="module")
def catalog():
    return both_domains()


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("runs"), CPU)


def test_simulated_surveillance_is_a_disjoint_labelled_share(catalog, workspace):
    web = in_domain(catalog, "web").drop(columns="steps")
    both = with_surveillance(web, Degrade())
    simulated = in_domain(both, "surveillance")
    assert len(simulated) == len(web) // 2 and set(simulated["origin"]) == {"simulated"}
    assert not set(simulated["group"]) & set(in_domain(both, "web")["group"])
    widths = [arrays(simulated, workspace)[at].shape[2] for at in range(len(simulated))]
    assert min(widths) >= 48 and max(widths) <= 96 and len(set(widths)) > 10
    assert torch.equal(
        arrays(undegraded(simulated), workspace)[0], arrays(simulated.drop(columns="steps"), workspace)[0]
    )
    again = in_domain(with_surveillance(web.iloc[::-1], Degrade()), "surveillance")
    assert again["digest"].tolist() == simulated["digest"].tolist()


def test_surveillance_alone_asks_for_web_photos(catalog):
    with pytest.raises(ValueError, match="--web"):
        with_surveillance(in_domain(catalog, "surveillance"), Degrade())


@given(st.integers(0, 1000))
def test_tracks_stay_whole_and_web_photos_only_train(catalog, seed):
    rows = split_domains(catalog, seed).rows
    assert rows.groupby("group")["side"].nunique().max() == 1
    assert set(in_domain(rows, "web")["side"]) == {"train"}


def test_a_web_copy_of_a_test_photo_never_trains(catalog):
    cameras = in_domain(catalog, "surveillance").drop(columns="steps")
    both = paired_sources(cameras, cameras.assign(track=""), {name: name for name in cameras["label"]})
    split = split_domains(with_surveillance(both, Degrade()), 0)
    assert len(in_domain(split.train, "web")) and not set(split.train["digest"]) & set(split.test["digest"])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_paper_preset_takes_real_steps(catalog, tmp_path, device):
    paper = CROSS_DOMAIN["paper"]
    schedule = paper.stage_one
    assert (schedule.optimiser, schedule.rate, schedule.decay, schedule.batch) == ("adam", 1e-4, 5e-4, 16)
    assert (schedule.epochs * schedule.steps, schedule.final_rate, schedule.warmup) == (15_000, 1, 0)
    assert (paper.loss_layer, paper.locator.layer, paper.classifier.pixels.augment) == ("fc6", "conv5", "none")
    short = {"weights": "random", "epochs": 1, "steps": 1, "batch": 2, "mixed": device == "cuda"}
    few = catalog[catalog["label"].isin(catalog["label"].unique()[:2])]
    stages, workspace = (
        stages_of(few, paper, pretraining=short, stage_one=short, classifier=short),
        Workspace(tmp_path, torch.device(device)),
    )
    recipe = stages.classifier(hallucinated(stages.surveillance, stages.stage_one))
    train([recipe], workspace)
    before, after = (stored_run(each, workspace).weights() for each in (stages.pretraining, stages.stage_one))
    # Adam's first step moves a weight by the rate.
    assert (after["deconvolution.weight"] - before["deconvolution.weight"]).abs().max() == pytest.approx(1e-4, rel=0.01)
    assert outputs(recipe, recipe.data.val, workspace).features.shape == (len(recipe.data.val), 4096)
    assert replace(paper.locator, model=recipe.model).network()(torch.zeros(1, 3, 227, 227)).shape == (1, 256, 13, 13)


@pytest.mark.parametrize("shared", [True, False])
def test_two_streams_pay_for_their_classes_and_their_distance(catalog, workspace, shared):
    stages = stages_of(catalog)
    recipe = stages.classifier(stages.rows, Siamese(shared, margin=1.5)).change(hidden=8)
    learner, batch = learner_of(recipe, workspace), first_batch(recipe, workspace)
    network, terms, same = learner.network, learner.loss(batch), batch["label"] == batch["web_label"]
    ours, theirs = (normalize(network.embed(batch[name])) for name in ("photo", "web"))
    assert same.any() and not same.all()
    assert terms["contrast"] == contrastive_loss(ours, theirs, same, 1.5) > 0
    assert terms["photo"] == cross_entropy(network(batch["photo"]), batch["label"])
    assert terms["web"] == cross_entropy(network(batch["web"]), batch["web_label"])
    terms["web"].backward()
    assert (network.head.weight.grad is not None) == shared
    alike = first_batch(recipe.change(negatives=0), workspace)
    assert torch.equal(alike["label"], alike["web_label"])


def test_the_3d_box_baseline_learns_from_its_code_and_keeps_boxless_photos(catalog, workspace):
    stages = stages_of(catalog)
    cameras = stages.surveillance
    cameras = cameras.assign(box3d=pd.Series([None, *cameras["box3d"][1:]], cameras.index))
    view = unpacked(cameras, (32, 64))
    train([recipe := stages.classifier(view, Box3D())], workspace)
    assert stored_run(recipe, workspace).weights()["box_code.weight"].abs().sum() > 0
    assert view["digest"].tolist() == cameras["digest"].tolist()
    boxless, boxed = (arrays(rows, workspace) for rows in (cameras, view))
    assert torch.equal(boxless[0], boxed[0]) and boxed[1].shape == (3, 32, 64) != boxless[1].shape
    turned = view.assign(to_camera=~view["to_camera"].astype(bool))
    assert not torch.equal(*(outputs(recipe, rows, workspace).logits[1] for rows in (view, turned)))


def test_part_crops_are_the_boxes_about_the_peaks_and_pair_part_with_part(catalog, workspace):
    stages = stages_of(catalog)
    choice = PartChoice(SMOKE.locator, {"a": 0, "b": 5}, 0.4)
    crops = choice.crops(stages.rows, workspace)
    assert crops["side"].tolist() == 2 * stages.rows["side"].tolist()
    photo, centre = arrays(stages.rows, workspace)[3], choice.centres(stages.rows, workspace)[3, 1]
    left, top, right, bottom = part_box(centre, photo.shape[2], photo.shape[1], 0.4)
    assert torch.equal(arrays(crops, workspace)[len(stages.rows) + 3], photo[:, top:bottom, left:right])
    batch = first_batch(replace(stages, rows=crops).stage_one.change(batch=64), workspace)
    assert torch.equal(batch["kind"], batch["web_kind"]) and batch["web_kind"].max() >= len(stages.classes)


def test_test_photos_choose_no_channel(catalog, workspace):
    rows = stages_of(catalog).rows
    without = rows[rows["side"] != "test"]
    assert automatic_choice(SMOKE.locator, rows, 0.4, workspace) == automatic_choice(
        SMOKE.locator, without, 0.4, workspace
    )


def test_a_peak_on_a_true_part_hits_in_a_cropped_photo(catalog, workspace):
    choice, row = PartChoice(SMOKE.locator, {"a": 0}, 0.4), catalog.head(1).assign(box=[(20, 10, 60, 40)], width=100)
    x, y = choice.centres(row, workspace)[0, 0].tolist()
    car = [((0, 0), (99, 0), (99, 99), (0, 99))]
    for offset, hit in ((7.9, 1), (8.1, 0)):
        truth = row.assign(parts=[{"wheel": ((20 + 40 * x + offset, 10 + 30 * y),)}], silhouette=car)
        assert part_hits(choice, truth, workspace)[0].item() == hit


def test_a_choice_of_parts_survives_its_file(tmp_path):
    choice = PartChoice(SMOKE.locator, {"<b>Škoda</b> lamp": 3, "1": 0}, 0.35, "these photos")
    choice.save(tmp_path / "choice.json")
    assert PartChoice.load(tmp_path / "choice.json") == choice
    saved = json.loads((tmp_path / "choice.json").read_text()) | {"format": 1}
    del saved["chosen_on"]
    (tmp_path / "choice.json").write_text(json.dumps(saved))
    assert PartChoice.load(tmp_path / "choice.json") == replace(choice, chosen_on="")
    (tmp_path / "choice.json").write_text("{}")
    with pytest.raises(ValueError, match="not a choice of parts"):
        PartChoice.load(tmp_path / "choice.json")
