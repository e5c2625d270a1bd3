from dataclasses import replace

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lib.data.catalog import load_catalog
from lib.data.domains import in_domain, paired_sources, split_domains, undegraded, with_surveillance
from lib.data.steps import Degrade
from lib.data.views import arrays, join
from lib.engine.classification import outputs
from lib.engine.store import stored_run
from lib.models.hallucination import HallucinationNetwork, centred, half_size
from lib.parts import part_box
from lib.recogniser import Recogniser, from_run
from lib.system.workspace import Workspace
from lib.training.baselines import Box3D, Siamese, unpacked
from lib.training.dispatch import train
from lib.training.hallucinating import hallucinated, trained_hallucinator
from lib.training.locating import PartChoice, automatic_choice, part_hits
from lib.training.stages import CROSS_DOMAIN, Stages, blind_cameras

CPU, SMOKE = torch.device("cpu"), CROSS_DOMAIN["smoke"]


@pytest.fixture(scope="module")
def catalog():
    return with_surveillance(load_catalog("rendered:tiny"), Degrade())


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("runs"), CPU)


def stages_of(catalog, preset=SMOKE, **overrides):
    split = split_domains(catalog, 0)
    return Stages(preset, split.rows, split.known, 0, overrides)


def first_batch(recipe, workspace):
    return next(recipe.objective.feeds(recipe, workspace)[0].batches(0, CPU))


@given(st.integers(5, 40), st.integers(5, 40), st.booleans())
def test_the_network_gives_the_size_asked_for(height, width, residual):
    low = torch.zeros(1, 3, *half_size((height, width)), dtype=torch.uint8)
    assert HallucinationNetwork((height, width), 4, 1, residual)(low).shape == (1, 3, height, width)


def test_the_papers_pixels_and_sizes():
    assert centred(torch.tensor([0, 127, 255])).tolist() == pytest.approx([-127 / 255, 0, 128 / 255])
    assert half_size((227, 227)) == (114, 114)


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


def test_pairs_share_a_class_and_a_class_without_web_photos_stays(catalog, workspace):
    orphan = min(catalog["label"])
    stages = stages_of(catalog[(catalog["label"] != orphan) | (catalog["domain"] != "web")], stage_one={"batch": 64})
    train([stages.stage_one], workspace)
    batch = first_batch(stages.stage_one, workspace)
    assert stages.classes[0] == orphan
    assert torch.equal(batch["surveillance_kind"] == batch["web_kind"], batch["surveillance_kind"] != 0)
    only_orphans = {name: value[batch["surveillance_kind"] == 0] for name, value in batch.items()}
    terms = stages.stage_one.objective.task(stages.stage_one, workspace).loss(only_orphans)
    assert terms["L_H"] == 0 and terms["L_R"] > 0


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
def test_only_the_siamese_network_shares_its_weights(catalog, workspace, shared):
    stages = stages_of(catalog)
    recipe = stages.classifier(stages.rows, Siamese(shared, negatives=0))
    task, batch = recipe.objective.task(recipe, workspace), first_batch(recipe, workspace)
    assert torch.equal(batch["photo_label"], batch["web_label"])
    task.loss(batch)["web"].backward()
    assert (task.network.head.weight.grad is not None) == shared


def test_the_3d_box_baseline_learns_from_its_code_and_keeps_boxless_photos(catalog, workspace):
    stages = stages_of(catalog)
    cameras = stages.surveillance
    cameras = cameras.assign(box3d=pd.Series([None, *cameras["box3d"][1:]], cameras.index))
    view = unpacked(cameras, (32, 64))
    train([recipe := stages.classifier(view, Box3D())], workspace)
    assert stored_run(recipe, workspace).weights()["box_code.weight"].abs().sum() > 0
    assert view["digest"].tolist() == cameras["digest"].tolist()
    assert len(outputs(recipe, view, workspace).logits) == len(cameras)


def test_part_crops_are_the_boxes_about_the_peaks_and_pair_part_with_part(catalog, workspace):
    stages = stages_of(catalog)
    choice = PartChoice(SMOKE.locator, {"a": 0, "b": 5}, 0.4)
    crops = choice.crops(stages.rows, workspace)
    assert crops["side"].tolist() == 2 * stages.rows["side"].tolist()
    photo, centre = arrays(stages.rows, workspace)[3], choice.centres(stages.rows, workspace)[3, 1]
    left, top, right, bottom = part_box(centre, photo.shape[2], photo.shape[1], 0.4)
    assert torch.equal(arrays(crops, workspace)[len(stages.rows) + 3], photo[:, top:bottom, left:right])
    batch = first_batch(replace(stages, rows=crops).stage_one.change(batch=64), workspace)
    assert torch.equal(batch["surveillance_kind"], batch["web_kind"]) and batch["web_kind"].max() >= len(stages.classes)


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
    choice = PartChoice(SMOKE.locator, {"<b>Škoda</b> lamp": 3, "1": 0}, 0.35)
    choice.save(tmp_path / "choice.json")
    assert PartChoice.load(tmp_path / "choice.json") == choice
    (tmp_path / "choice.json").write_text("{}")
    with pytest.raises(ValueError, match="not a choice of parts"):
        PartChoice.load(tmp_path / "choice.json")


def test_joint_training_moves_the_hallucination_network_on_its_controls_budget(catalog, workspace):
    stages = stages_of(catalog)
    joint, control = stages.joint(blind_cameras((48, 96), 2)), stages.tuned(join(stages.surveillance, stages.web))
    assert (joint.schedule, joint.model) == (control.schedule, control.model)
    train([joint], workspace)
    batch = first_batch(joint, workspace)
    assert len(batch["copy"]) + len(batch["photo"]) == control.schedule.batch
    before, after = (trained_hallucinator(each, workspace) for each in (stages.pretraining, joint))
    assert not torch.equal(before.deconvolution.weight, after.deconvolution.weight)


@pytest.mark.parametrize("kind", ["two stages", "joint"])
def test_a_run_behind_a_hallucination_network_saves_as_a_recogniser(catalog, workspace, tmp_path, kind):
    stages = stages_of(catalog.assign(box=None))
    view = stages.surveillance if kind == "joint" else hallucinated(stages.surveillance, stages.stage_one)
    recipe = stages.joint(blind_cameras((48, 96), 1)) if kind == "joint" else stages.classifier(view)
    from_run(recipe, workspace, "msp").save(tmp_path / "model")
    recogniser, photos = Recogniser.load(tmp_path / "model", "cpu"), arrays(stages.surveillance, workspace)
    probabilities = recogniser.look(recogniser.frame(photos[at], None) for at in range(len(photos)))[0]
    assert torch.allclose(probabilities, outputs(recipe, view, workspace).logits.softmax(1), atol=0.02)
