import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from torchvision.transforms.v2.functional import perspective, pil_to_tensor

from lib.models.box3d import BOX_CODE_WIDTH, box_code, raster, unpack, view_vectors

ROOF = [(0, 20), (40, 20), (80, 0), (40, 0)]
BOX = torch.tensor(ROOF + [(x, y + 60) for x, y in ROOF], dtype=torch.float32)
IN_PERSPECTIVE = torch.tensor([(10, 40), (50, 50), (110, 25), (75, 20), (12, 80), (51, 95), (108, 55), (75, 50)])
# Corners at the top left, top right, bottom left and bottom right; then the rows and columns of the canvas.
LAYOUT = [
    ([0, 1, 4, 5], slice(100, 224), slice(0, 75)),
    ([1, 2, 5, 6], slice(100, 224), slice(75, 224)),
    ([0, 3, 1, 2], slice(0, 100), slice(75, 224)),
]


@pytest.mark.parametrize("corners", [IN_PERSPECTIVE, IN_PERSPECTIVE * torch.tensor([-1, 1]) + torch.tensor([120, 0])])
def test_each_face_equals_torchvisions_perspective_warp(corners):
    photo = torch.randint(256, (3, 100, 120), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    canvas = unpack(photo, corners)
    assert (canvas.shape, canvas.dtype) == ((3, 224, 224), torch.uint8)
    assert not canvas[:, :100, :75].any()
    for face, rows, columns in LAYOUT:
        targets = [[x, y] for y in (rows.start, rows.stop) for x in (columns.start, columns.stop)]
        expected = perspective(F.pad(photo, (0, 104, 0, 124)), corners[face].tolist(), targets)
        assert (canvas.int() - expected)[:, rows, columns].abs().max() <= 1


def test_the_layout_scales_with_the_canvas():
    canvas = unpack(torch.full((3, 100, 120), 200, dtype=torch.uint8), IN_PERSPECTIVE.tolist(), (112, 448))
    expected = torch.full((3, 112, 448), 200, dtype=torch.uint8)
    expected[:, :50, :150] = 0
    assert torch.equal(canvas, expected)


def test_the_raster_equals_pillows_polygons():
    front, _, side, roof = raster(IN_PERSPECTIVE, True, size=5)
    points = (IN_PERSPECTIVE - torch.tensor([10, 20])) / torch.tensor([100, 75]) * 500
    for ours, ((a, b, c, d), *_) in zip((front, side, roof), LAYOUT, strict=True):
        image = Image.new("L", (500, 500))
        ImageDraw.Draw(image).polygon(points[[a, b, d, c]].flatten().tolist(), fill=1)
        errors = (ours - F.avg_pool2d(pil_to_tensor(image).float(), 100)[0]).abs()
        assert errors.max() < 1 / 16  # Half a row of a cell's 8 x 8 samples.


@pytest.mark.parametrize(("to_camera", "front", "rear"), [(True, 0.375, 0), (False, 0, 0.375), (None, 0.1875, 0.1875)])
def test_the_direction_says_which_end_is_seen(to_camera, front, rear):
    assert raster(BOX, to_camera).mean((1, 2)).tolist() == pytest.approx([front, rear, 0.375, 0.125])


@pytest.mark.parametrize(("to_camera", "sign"), [(True, 1), (None, 1), (False, -1)])
def test_view_vectors_by_hand(to_camera, sign):
    # The centre is (40, 40); the end's is (20, 50), the side's (60, 40) and the roof's (40, 10).
    assert view_vectors(BOX, to_camera).tolist() == pytest.approx([-2 * sign / 5**0.5, sign / 5**0.5, 1, 0, 0, -1])


def test_the_code_ignores_position_and_scale():
    code = box_code(BOX, True)
    assert (code.shape, code.dtype) == ((BOX_CODE_WIDTH,), torch.float32)
    torch.testing.assert_close(box_code(3 * BOX + 17, True), code)


@given(st.lists(st.tuples(st.integers(-2, 6), st.integers(-2, 6)), min_size=8, max_size=8))
@example([(3, 3)] * 8)
@example([(step, step) for step in range(8)])
def test_collapsed_and_twisted_boxes_give_bounded_values(corners):
    assert box_code(corners, None).abs().max() <= 1
    assert unpack(torch.full((3, 5, 5), 200, dtype=torch.uint8), corners, (9, 9)).max() <= 200


@pytest.mark.parametrize("corners", [ROOF, [(float("nan"), 0)] * 8])
def test_a_malformed_box_is_refused(corners):
    with pytest.raises(ValueError, match="eight finite"):
        box_code(corners, True)
