from itertools import product
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from lib.parts import hits, part_box, peaks, pick_channels, rank_channels
from lib.training.locating import parts_hit

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
DOMAINS = ["web", "surveillance"] * 12
WHEEL, WHEEL_AGAIN, LAMP, BORDER, DIFFUSE, RARE, WEB_ONLY, WANDERING, DEAD = range(9)


def planted_maps():
    """Three sound detectors of two moving parts, and one channel for each way to fail."""
    generator = torch.Generator().manual_seed(0)
    maps = 0.01 * torch.rand(24, 9, 12, 12, generator=generator)
    for photo, domain in enumerate(DOMAINS):
        shift = photo % 3
        maps[photo, [WHEEL, WHEEL_AGAIN], 8, 2 + shift] = 1
        maps[photo, LAMP, 3, 7 + shift] = 1
        maps[photo, BORDER, 0, photo % 12] = 1
        maps[photo, DIFFUSE] += 1
        maps[photo, RARE, 5, 5] += photo < 2
        maps[photo, WEB_ONLY] = 0
        maps[photo, WEB_ONLY, 6, 6] = domain == "web"
        y, x = [(8, 2 + shift), (3, 7 + shift), (6, 6), (4, 4)][photo // 2 % 4]
        maps[photo, WANDERING, y, x] = 0.2
    maps[:, DEAD] = 0
    return maps


@pytest.mark.parametrize("device", DEVICES)
def test_peaks_are_cell_centres_as_x_then_y(device):
    maps = torch.zeros(1, 2, 2, 4, dtype=torch.float16, device=device)
    maps[0, 0, 0, 3] = maps[0, 1, 1, 0] = 1
    assert peaks(maps).tolist() == [[[0.875, 0.25], [0.125, 0.75]]]


@pytest.mark.parametrize(
    ("peak", "share", "box"),
    [
        ((0.5, 0.5), 0.4, (60, 30, 140, 70)),
        ((0.05, 0.95), 0.4, (0, 60, 80, 100)),
        ((0.9, 0.1), 1, (0, 0, 200, 100)),
        ((1, 1), 0.001, (199, 99, 200, 100)),
    ],
)
def test_part_boxes_by_hand(peak, share, box):
    assert part_box(torch.tensor(peak), 200, 100, share) == box


@given(st.floats(0, 1), st.floats(0, 1), st.integers(1, 900), st.integers(1, 900), st.floats(0.001, 1))
def test_a_box_is_whole_inside_the_photo_and_holds_its_peak(x, y, width, height, share):
    box = part_box((x, y), width, height, share)
    for start, stop, centre, side in zip(box[:2], box[2:], (x, y), (width, height), strict=True):
        assert 0 <= start < stop <= side
        assert start <= centre * side <= stop
        assert abs(stop - start - share * side) < 1


def test_criteria_by_hand():
    maps = torch.zeros(2, 1, 10, 10)
    maps[0, 0, 5, 5], maps[1, 0, 0, 5] = 1, 3
    expected = {"on_car": (1 + 0.05 / 0.15) / 2, "sharp": 0.99, "steady": 4 / 5, "same_thing": 1, "score": 0.528}
    assert {name: value.item() for name, value in rank_channels(maps, ["web"] * 2).items()} == pytest.approx(expected)


@pytest.mark.parametrize("domains", ["aaaaaaa", "abbabba", "aaaaaab"])
def test_agreement_equals_the_mean_over_pairs_of_photos(domains):
    cells = torch.rand(7, 5, 12, generator=torch.Generator().manual_seed(0))
    centred = cells - cells.mean(2, keepdim=True)
    columns = [photo[:, photo.argmax(1)] for photo in centred]
    means = []
    for first, second in product(set(domains), repeat=2):
        pairs = [
            (i, j) for i, j in product(range(7), repeat=2) if i != j and (domains[i], domains[j]) == (first, second)
        ]
        if pairs:
            means.append(sum(F.cosine_similarity(columns[i], columns[j], dim=0) for i, j in pairs) / len(pairs))
    ours = rank_channels(cells.view(7, 5, 3, 4), domains)["same_thing"]
    torch.testing.assert_close(ours, sum(means) / len(means))


@pytest.mark.parametrize(
    ("channel", "criterion"),
    [(BORDER, "on_car"), (DIFFUSE, "sharp"), (RARE, "steady"), (WEB_ONLY, "steady"), (WANDERING, "same_thing")],
)
def test_each_fault_is_caught_by_its_criterion(channel, criterion):
    ranks = rank_channels(planted_maps(), DOMAINS)
    for name in (criterion, "score"):
        assert ranks[name][channel] < 0.5 * ranks[name][[WHEEL, LAMP]].min()


def test_a_peak_where_the_rest_of_the_layer_is_quiet_is_off_the_car():
    maps = torch.zeros(2, 2, 10, 10)
    maps[:, 0, 4:, :] = 1
    maps[:, 0, 5, 5] = 2
    maps[:, 1, 2, 2] = 0.5
    assert rank_channels(maps, ["web"] * 2)["on_car"].tolist() == pytest.approx([1, 0.4])


def test_a_detector_that_is_only_weaker_in_one_domain_stays_steady():
    maps = planted_maps()
    maps[1::2] *= 0.2
    assert rank_channels(maps, DOMAINS)["steady"][WHEEL].item() == pytest.approx(1)


@pytest.mark.parametrize("device", DEVICES)
def test_picks_are_sound_and_in_differing_places(device):
    maps = (1000 * planted_maps()).to(device, torch.float16)  # Squares of these overflow float16.
    ranks = rank_channels(maps, DOMAINS)
    assert all(((values >= 0) & (values <= 1)).all() for values in ranks.values())
    assert ranks["score"][DEAD] == 0
    picked = pick_channels(maps, DOMAINS, count=2)
    assert picked[0] == ranks["score"].argmax()
    assert set(picked) in ({WHEEL, LAMP}, {WHEEL_AGAIN, LAMP})


def test_three_picks_are_three_kinds_of_part_and_not_two_wheels():
    """Channels 0 and 1 find the front and the rear wheel, which lie far apart and look alike to channels 4 and 5."""
    maps = torch.zeros(len(DOMAINS), 6, 12, 12)
    for channel, (y, x) in enumerate([(8, 2), (8, 9), (3, 3), (3, 8)]):
        maps[:, channel, y, x] = 1
    maps[:, 2:4] += 0.2  # so that the wheels rank first
    maps[:, 4:, 8, 2] = maps[:, 4:, 8, 9] = 2
    maps[:, 4:, 0] = 3
    assert set(rank_channels(maps, DOMAINS)["score"].topk(2).indices.tolist()) == {0, 1}
    assert sorted(pick_channels(maps, DOMAINS))[1:] == [2, 3]


def test_no_channel_is_picked_twice_even_if_all_are_dead():
    assert sorted(pick_channels(torch.zeros(2, 3, 1, 1), ["web"] * 2)) == [0, 1, 2]


def test_hits_by_hand():
    points, parts = torch.tensor([(0.0, 0), (-1, 0), (50, 52)]), torch.tensor([(50.0, 50), (3, 4)])
    assert hits(points, parts, 5).tolist() == [True, False, True]
    assert not hits(points, parts[:0], 99).any()


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="share"):
        part_box((0.5, 0.5), 10, 10, 1.5)
    with pytest.raises(ValueError, match="a domain each"):
        rank_channels(planted_maps(), ["web"])
    with pytest.raises(ValueError, match="Ask for 1 to 9"):
        pick_channels(planted_maps(), DOMAINS, count=10)


def test_a_channel_is_named_for_the_part_that_it_lies_on_and_not_the_nearest():
    parts = [{"wheel": [(20.0, 80.0)], "headlamp": [(80.0, 50.0)]}] * 3 + [{"wheel": [(20.0, 80.0)]}]
    rows = pd.DataFrame({"parts": parts, "box": [(0.0, 0.0, 100.0, 100.0)] * 4, "width": 100})
    on_wheel, on_lamp, above_wheel = [0.2, 0.8], [0.8, 0.5], [0.2, 0.5]
    centres = torch.tensor([[on_wheel, on_lamp]] + [[on_wheel, above_wheel]] * 3)
    assert parts_hit(SimpleNamespace(centres=lambda *_: centres), rows, None) == ["wheel 100%", "headlamp 25%"]
