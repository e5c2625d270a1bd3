"""The clean-up of collected web photos (Lin et al., section 5.2): keep those with a vehicle, and crop to it."""

from collections.abc import Callable
from pathlib import Path

import torch
from pandas import DataFrame
from torch import Tensor
from torchvision.models import detection
from torchvision.ops import box_area, clip_boxes_to_image, nms

from lib.data.photos import read_photo
from lib.data.stores import array_cache_at
from lib.system.files import cache_home
from lib.system.keys import key_of
from lib.system.processes import progress_bar

FASTER_RCNN = "fasterrcnn"
VEHICLES = {"car", "truck", "bus"}
MIN_CONFIDENCE = 0.5
SAME_VEHICLE_IOU = 0.6
# Detectors are trained at 800 px, but enlarging a small photo that far adds time and no detail.
SHORT_SIDES = (224, 800)
PHOTOS_A_SHARD = 256  # an interrupted search repeats no more than these

Box = tuple[int, int, int, int]
# From a photo to its "boxes", "scores" and "labels", and the name of each label.
Network = tuple[Callable[[Tensor], dict[str, Tensor]], dict[int, str]]


class Detector:
    """Finds cars, trucks and buses with torchvision's Faster R-CNN ("fasterrcnn") or a hub detector by name."""

    def __init__(self, name: str, device: str | torch.device) -> None:
        self._detect, classes = _faster_rcnn(device) if name == FASTER_RCNN else _hub_detector(name, device)
        self._vehicles = torch.tensor([index for index, kind in classes.items() if kind.lower() in VEHICLES])
        if not len(self._vehicles):
            raise ValueError(f"The detector {name} knows no car, truck or bus. Choose one trained on COCO.")

    @torch.inference_mode()
    def __call__(self, photo: Tensor) -> list[tuple[Box, float]]:
        """Each vehicle's box (x1, y1, x2, y2) and confidence in a 3 x H x W uint8 photo, largest first."""
        found = {key: value.cpu() for key, value in self._detect(photo).items()}
        boxes = clip_boxes_to_image(found["boxes"].float(), photo.shape[1:]).round()
        wanted = torch.isin(found["labels"], self._vehicles) & (found["scores"] >= MIN_CONFIDENCE)
        wanted &= (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        boxes, scores = boxes[wanted], found["scores"][wanted].float()
        kept = nms(boxes, scores, SAME_VEHICLE_IOU)  # Across classes: a van is often both a car and a truck.
        kept = kept[box_area(boxes[kept]).argsort(descending=True, stable=True)]
        return [
            ((x1, y1, x2, y2), score)
            for (x1, y1, x2, y2), score in zip(boxes[kept].int().tolist(), scores[kept].tolist(), strict=True)
        ]


def _faster_rcnn(device: str | torch.device) -> Network:
    weights = detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1
    try:
        model = detection.fasterrcnn_resnet50_fpn(weights=weights)
    except (OSError, RuntimeError) as cause:
        raise ValueError(
            f"Faster R-CNN's weights cannot be had ({cause}). Put {weights.url} into "
            f"{Path(torch.hub.get_dir(), 'checkpoints')}, or name a hub detector such as facebook/detr-resnet-50."
        ) from cause
    model.eval().to(device)
    return lambda photo: model([photo.to(device) / 255])[0], dict(enumerate(weights.meta["categories"]))


def _hub_detector(name: str, device: str | torch.device) -> Network:
    try:
        from transformers import AutoImageProcessor, AutoModelForObjectDetection
    except ImportError as cause:
        raise ValueError(f"{name} needs the extra 'detect'. Install it with: pip install -e '.[detect]'") from cause
    try:
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        model = AutoModelForObjectDetection.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
    except (OSError, ValueError) as cause:
        raise ValueError(
            f"The detector {name} cannot be loaded. Name '{FASTER_RCNN}', or an object detector on the hub that has "
            f"safetensors weights, such as facebook/detr-resnet-50. The cause: {cause}"
        ) from cause
    model.eval().to(device)

    def detect(photo: Tensor) -> dict[str, Tensor]:
        size = {key: value for key, value in dict(processor.size).items() if value}
        if "shortest_edge" in size:  # Other detectors need their one fixed size.
            size["shortest_edge"] = min(max(min(photo.shape[1:]), SHORT_SIDES[0]), SHORT_SIDES[1])
        inputs = processor(images=photo, size=size, input_data_format="channels_first", return_tensors="pt")
        outputs = model(**inputs.to(device))
        return processor.post_process_object_detection(outputs, MIN_CONFIDENCE, [photo.shape[1:]])[0]

    return detect, {int(index): kind for index, kind in model.config.id2label.items()}


def crop_to_vehicles(catalog: DataFrame, name: str, device: str | torch.device) -> DataFrame:
    """The rows whose photo holds a vehicle, with `box` set to the largest. Each photo is searched once, ever."""
    settings = (name, sorted(VEHICLES), MIN_CONFIDENCE, SAME_VEHICLE_IOU, SHORT_SIDES)
    cache = array_cache_at(cache_home() / "detections" / key_of(settings))
    paths = dict(zip(catalog["digest"], catalog["path"], strict=True))
    if new := sorted(cache.missing(list(paths))):
        detector, found = Detector(name, device), {}
        for digest in progress_bar(new, desc="Finding vehicles", unit="photo"):
            vehicles = detector(read_photo(paths[digest], digest=digest))
            found[digest] = torch.tensor([box for box, _ in vehicles], dtype=torch.int32)
            if len(found) == PHOTOS_A_SHARD or digest == new[-1]:
                cache.put(found)
                found = {}
        cache.require(list(paths))
    largest = {digest: tuple(boxes[0].tolist()) for digest in paths if len(boxes := cache.reader(digest)())}
    if not largest:
        raise ValueError(f"{name} finds no vehicle in any of the {len(paths)} photos. Check them, or use no detector.")
    kept = catalog[catalog["digest"].isin(largest)]
    return kept.assign(box=[largest[digest] for digest in kept["digest"]]).reset_index(drop=True)
