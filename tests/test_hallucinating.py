"""Hallucination networks, twins and joint training. Each test fails if its method or term is switched off."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, interpolate, mse_loss

from lib.data.domains import in_domain
from lib.data.steps import Resize, resize
from lib.data.views import arrays, derive
from lib.engine.classification import outputs
from lib.engine.loader import Side
from lib.engine.store import stored_run, trained_network
from lib.losses import hallucination_loss, mismatch, restoration_loss
from lib.models.hallucination import HallucinationNetwork, UNet, centred, half_size
from lib.recogniser import Recogniser, from_run
from lib.training.dispatch import train
from lib.training.hallucinating import hallucinated, low_view
from tests.small_studies import both_domains, first_batch, learner_of, stages_of, workspace_in


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return workspace_in(tmp_path_factory.mktemp("work"))


@pytest.fixture(scope="module")
def stages(workspace):
    stages = stages_of(both_domains().assign(box=None))
    train([stages.stage_one, stages.twin, stages.joint], workspace)
    return stages


def moved_by(term, network):
    gradients = torch.autograd.grad(term, list(network.parameters()), retain_graph=True, allow_unused=True)
    return any(gradient is not None and gradient.any() for gradient in gradients)


def starts_from(network, recipe, workspace):
    stored = stored_run(recipe, workspace).weights()
    return all(torch.equal(value, stored[name]) for name, value in network.state_dict().items())


@given(st.integers(5, 40), st.integers(5, 40), st.booleans())
def test_the_networks_give_the_size_asked_for(height, width, residual):
    low = torch.zeros(1, 3, *half_size((height, width)), dtype=torch.uint8)
    for network in (HallucinationNetwork((height, width), 4, 1, residual), UNet((height, width), 2)):
        assert network(low).shape == (1, 3, height, width)


def test_the_papers_pixels_and_sizes():
    assert centred(torch.tensor([0, 127, 255])).tolist() == pytest.approx([-127 / 255, 0, 128 / 255])
    assert half_size((227, 227)) == (114, 114)


@pytest.mark.parametrize("stage, smooth", [("pretraining", True), ("pretraining", False), ("twin_picture", True)])
def test_no_weights_draw_a_chequerboard_on_a_plain_wall(stage, smooth, stages):
    recipe = getattr(stages, stage).change(size=(160, 160), **{} if smooth else {"smooth": False})
    torch.manual_seed(0)
    network = recipe.objective.network(recipe)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    middle = network(torch.full((1, 3, 80, 80), 200))[0, 0, 78:82, 78:82]
    assert (middle.max() - middle.min() < 0.01) == smooth


def test_pretraining_restores_a_photo_from_its_half(stages, workspace):
    learner, batch = learner_of(stages.pretraining, workspace), first_batch(stages.pretraining, workspace)
    errors = [mse_loss(resize(high, (16, 32)).float(), batch["low"][0].float()) for high in batch["high"]]
    assert errors[0] < 0.1 * min(errors[1:])
    output, term = learner.network(batch["low"]), learner.loss(batch)["pixels"]
    torch.testing.assert_close(term, mse_loss(output, batch["high"].float()) / 255**2)
    torch.testing.assert_close(output, interpolate(batch["low"].float(), (32, 64), mode="bicubic"), atol=3, rtol=0)
    assert moved_by(term, learner.network)


@pytest.mark.parametrize("weight", [0, 1, 2.5])
def test_stage_one_draws_to_a_web_photo_of_the_class_and_weighs_restoration(weight, stages, workspace):
    recipe = stages.stage_one.change(restoration=weight)
    learner, batch = learner_of(recipe, workspace), first_batch(recipe, workspace)
    assert starts_from(learner.network, stages.pretraining, workspace)
    phi, web = recipe.objective.loss_network(recipe), in_domain(recipe.data.train, "web")
    partners = torch.cdist(batch["web"], arrays(phi.view(web), workspace).stack()).argmin(1)
    assert web["label"].iloc[partners.numpy()].tolist() == [stages.classes[kind] for kind in batch["kind"]]
    output, terms = learner.network(batch["surveillance"]), learner.loss(batch)
    torch.testing.assert_close(terms["L_H"], hallucination_loss(phi.network()(output), batch["web"]))
    torch.testing.assert_close(terms["L_R"], weight * restoration_loss(centred(batch["surveillance"]), centred(output)))
    assert moved_by(terms["L_H"], learner.network) and moved_by(terms["L_R"], learner.network) == bool(weight)
    assert not any(weight.requires_grad for weight in learner.helpers.parameters())


def test_a_class_without_web_photos_is_only_restored(stages, workspace):
    catalog = both_domains().query("label != @stages.classes[0] or domain != 'web'")
    recipe = stages_of(catalog, stage_one={"batch": 64}).stage_one
    train(recipe.dependencies, workspace)
    batch = first_batch(recipe, workspace)
    assert torch.equal(batch["kind"] == batch["web_kind"], batch["kind"] != 0)
    terms = learner_of(recipe, workspace).loss({name: value[batch["kind"] == 0] for name, value in batch.items()})
    assert terms["L_H"] == 0 and terms["L_R"] > 0


def test_stage_two_reads_the_trained_networks_output(stages, workspace):
    low = arrays(low_view(stages.test, stages.stage_one), workspace).stack()
    expected = trained_network(stages.stage_one, workspace)(low).clamp(0, 255)
    seen = arrays(stages.enlarged(stages.test, stages.stage_one), workspace).stack()
    assert (seen - expected).abs().max() <= 0.51


def test_twins_are_degraded_afresh_at_each_draw_and_need_no_surveillance_photo(stages, workspace):
    recipe, rows = stages.twin_picture, torch.tensor([0, 0, 1])
    assert set(recipe.data.rows["domain"]) == set(stages.twin.data.rows["domain"]) == {"web"}
    streams = recipe.objective.batches(Side(recipe, workspace, training=True)).streams
    first, again, other = (streams["low"].load(rows, torch.Generator().manual_seed(seed)) for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other) and not torch.equal(first[0], first[1])
    sharp = arrays(derive(recipe.data.train, Resize(recipe.pixels.size)), workspace).stack(rows)
    assert torch.equal(streams["sharp"].load(rows, None), sharp)


@pytest.mark.parametrize("stage", ["twin_picture", "twin"])
def test_each_of_a_twins_terms_moves_the_network_and_vanishes_for_the_sharp_photo(stage, stages, workspace):
    recipe = getattr(stages, stage)
    learner, batch = learner_of(recipe, workspace), first_batch(recipe, workspace)
    terms = learner.loss(batch)
    assert set(terms) == {"pixels", "maps"} | ({"tokens", "pooled"} if stage == "twin" else set())
    assert all(term > 1e-3 and moved_by(term, learner.network) for term in terms.values())
    assert stage != "twin" or starts_from(learner.network, stages.twin_picture, workspace)
    learner.network.forward = lambda low: batch["sharp"].float()
    assert all(term < 1e-6 for term in learner.loss(batch).values())


def test_a_twin_and_its_sharp_photo_are_cropped_at_one_place(stages, workspace):
    learner, batch = learner_of(stages.twin_picture, workspace).train(), first_batch(stages.twin_picture, workspace)
    learner.network.forward = lambda low: interpolate(low.float(), scale_factor=2)
    batch["sharp"] = interpolate(batch["low"], scale_factor=2)
    assert all(learner.loss(batch)["pixels"] == 0 for _ in range(5))


def test_matching_draws_a_web_photos_copy_to_its_sharp_twin(stages, workspace):
    recipe = stages.tuned(stages.rows).change(batch=32)
    learner, batch = learner_of(recipe, workspace), first_batch(recipe, workspace)
    tokens, web = learner.network.backbone[:-1](batch["photo"]), batch["has_twin"]
    term = learner.loss(batch)["match"]
    torch.testing.assert_close(term, recipe.objective.matching * mismatch(tokens, batch["twin"])[web].mean())
    assert moved_by(term, learner.network.backbone) and web.any() and not web.all()
    # With no camera a copy is all but its twin, so this fails if it is handed another photo's tokens.
    sharp = first_batch(recipe.change(camera=None), workspace)
    assert learner.loss(sharp)["match"] < 0.2 * term
    unmatched = recipe.change(matching=0)
    assert list(learner_of(unmatched, workspace).loss(first_batch(unmatched, workspace))) == ["class"]


def test_joint_training_pays_for_the_class_through_the_whole_network(stages, workspace):
    learner, batch = learner_of(stages.joint, workspace), first_batch(stages.joint, workspace)
    term, logits = learner.loss(batch)["class"], learner.network(batch["photo"])
    torch.testing.assert_close(term, cross_entropy(logits, batch["label"], label_smoothing=0.1))
    assert moved_by(term, learner.network.front)


def test_the_camera_spoils_web_photos_alone_and_adds_them_to_the_gallery(stages, workspace):
    spoilt, plain = (stages.tuned(stages.rows, **left_out).change(batch=32) for left_out in ({}, {"camera": None}))
    ours, theirs = first_batch(spoilt, workspace), first_batch(plain, workspace)
    assert torch.equal((ours["photo"] != theirs["photo"]).flatten(1).any(1), ours["has_twin"])
    assert len(spoilt.objective.gallery(spoilt)) == len(plain.objective.gallery(plain)) + len(stages.web)


def test_joint_training_moves_the_twins_network_on_its_controls_budget(stages, workspace):
    joint, control = stages.joint, stages.tuned(stages.rows)
    assert (joint.schedule, joint.model, joint.data.key) == (control.schedule, control.model, control.data.key)
    assert starts_from(learner_of(joint, workspace).network.front[0], joint.objective.start, workspace)
    assert not starts_from(trained_network(joint, workspace).front[0], joint.objective.start, workspace)


@pytest.mark.parametrize("kind", ["two stages", "joint"])
def test_a_run_behind_a_hallucination_network_saves_as_a_recogniser(stages, workspace, tmp_path, kind):
    view = stages.surveillance if kind == "joint" else hallucinated(stages.surveillance, stages.stage_one)
    recipe = stages.joint if kind == "joint" else stages.classifier(view)
    from_run(recipe, workspace, "msp").save(tmp_path / "model")
    answers = Recogniser.load(tmp_path / "model", "cpu").predict(stages.surveillance["path"].tolist())
    ranked = outputs(recipe, view, workspace).logits.sort(descending=True).values
    log_odds = ranked[:, 0] - ranked[:, 1:].logsumexp(1)
    assert answers["score"].tolist() == pytest.approx(log_odds.tolist(), rel=0.02, abs=0.1)
