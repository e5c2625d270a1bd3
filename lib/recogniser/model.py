"""The model folder, `model.json` and `weights.safetensors`, and predicting with it. A folder holds no code."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from tqdm.auto import tqdm

from lib.data.catalog import from_names
from lib.data.detect import Detector
from lib.data.notices import listing, notify
from lib.data.photos import find_photos, read_photo
from lib.data.steps import Resize
from lib.engine.inputs import framing
from lib.engine.recipe import Pixels
from lib.engine.weights import RANDOM, weights_file
from lib.metrics import pool_tracks
from lib.models.backbones import Frozen, Layers, create_backbone, cut, feature_width
from lib.models.classifier import Classifier
from lib.models.hallucination import HallucinationNetwork, half_size
from lib.models.recognition import RecognitionNetwork
from lib.recogniser.arithmetic import arithmetic
from lib.scores import Gaussians
from lib.system.devices import inference_batch, pick_device
from lib.system.files import atomic
from lib.system.keys import file_key
from lib.system.processes import prefetched, reader_threads

MODEL_FORMAT = 1
MAHALANOBIS, MSP = "relative_mahalanobis++", "msp"


@dataclass
class Card:
    """All of a model but its weights."""

    classes: list[str]
    backbone: str
    size: list[int]
    framing: str
    tuned: int | None
    hidden: int
    standardise: bool
    hallucinator: dict[str, Any] | None
    score: str
    threshold: float = 0
    left_out: list[str] = field(default_factory=list)
    expected: dict[str, Any] = field(default_factory=dict)

    def network(self, layers: Layers) -> RecognitionNetwork:
        size = (self.size[0], self.size[1])
        trunk, tail = cut(layers, self.tuned)
        width, count = feature_width(self.backbone, size), len(self.classes)
        classifier = Classifier(tail, width, count, standardise=self.standardise, hidden=self.hidden)
        hallucinator = HallucinationNetwork(size, **self.hallucinator) if self.hallucinator else None
        gaussians = Gaussians(count, classifier.head.in_features) if self.score == MAHALANOBIS else None
        return RecognitionNetwork(Frozen(trunk), classifier, hallucinator, gaussians)


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"{folder} is in use already. Choose another folder for the model, or delete that one.")


class Recogniser:
    """It computes in float32, so that answers do not depend on the machine; `mixed` trades that for speed."""

    def __init__(self, card: Card, network: RecognitionNetwork, device: torch.device, mixed: bool = False) -> None:
        self.card, self.network, self.device, self.mixed = card, network.to(device).eval(), device, mixed
        size = (card.size[0], card.size[1])
        self.frame = Resize(half_size(size)) if card.hallucinator else framing(Pixels(size, card.framing))

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto", mixed: bool = False) -> "Recogniser":
        description, weights = (Path(folder).expanduser() / name for name in ("model.json", "weights.safetensors"))
        if not (description.is_file() and weights.is_file()):
            raise FileNotFoundError(
                f"{folder} is not a model: that is a folder with model.json and weights.safetensors."
            )
        try:
            fields = json.loads(description.read_bytes())
            if (version := fields.pop("format")) > MODEL_FORMAT:
                raise ValueError(f"it has model format {version}; upgrade carstudy")
            if fields.pop("weights_checksum") != file_key(weights):
                raise ValueError("weights.safetensors is damaged; copy it again")
            card = Card(**fields)
            size = (card.size[0], card.size[1])
            network = card.network(create_backbone(card.backbone, size, weights_file(card.backbone, RANDOM)))
            network.load_state_dict(load_file(weights))
        except (ValueError, KeyError, TypeError, RuntimeError) as error:
            raise ValueError(f"The model in {folder} cannot be opened: {error}") from error
        return cls(card, network, pick_device(device), mixed)

    def save(self, folder: str | Path) -> None:
        require_unused(folder := Path(folder).expanduser().absolute())
        with atomic(folder) as scratch:
            scratch.mkdir()
            weights = scratch / "weights.safetensors"
            save_file({name: value.cpu().contiguous() for name, value in self.network.state_dict().items()}, weights)
            fields = {"format": MODEL_FORMAT, **asdict(self.card), "weights_checksum": file_key(weights)}
            (scratch / "model.json").write_text(json.dumps(fields, indent=1, ensure_ascii=False), "utf-8")
            weights.chmod((scratch / "model.json").stat().st_mode)  # safetensors writes for its owner alone

    @torch.inference_mode()
    def look(self, framed: Iterable[Tensor]) -> tuple[Tensor, ...]:
        """Probabilities, scores and features of photos that have passed `frame`."""
        with arithmetic(self.device, self.mixed):
            return tuple(output.cpu() for output in self.network(torch.stack(list(framed)).to(self.device)))

    def predict(
        self, paths: str | Path | Iterable[str | Path], track_pattern: str | None = None, detector: str | None = None
    ) -> pd.DataFrame:
        """A row a photo: path, prediction (the best known class), known and score.

        With `track_pattern`, a row a track. With `detector`, a row and a box for each vehicle in each photo.
        """
        if track_pattern and detector:
            raise ValueError("A frame may hold several vehicles, so give a track pattern or a detector, not both.")
        files = pd.DataFrame({"path": find_photos([paths] if isinstance(paths, str | Path) else paths)})
        if files.empty:
            raise ValueError("There is no photo among these paths. Give photos, or folders that hold some.")
        if track_pattern:
            files["track"] = from_names(files, "track", track_pattern)
        rows: list[dict[str, Any]] = []
        vehicles = self._vehicles(files, Detector(detector, self.device) if detector else None, rows)
        batches = iter(lambda: list(islice(vehicles, inference_batch(self.device))), [])
        looks = [self.look(batch)[:2] for batch in batches]
        table = pd.DataFrame(rows).assign(prediction="", known=False, score=float("nan"))
        found = table.pop("found")
        if looks:
            probabilities, scores = (torch.cat(parts) for parts in zip(*looks, strict=True))
            if track_pattern:
                # Each folder may number its tracks from the start.
                tracks = [
                    track and f"{Path(path).parent}/{track}"
                    for path, track in zip(table["path"], table["track"], strict=True)
                ]
                pooled, firsts = pool_tracks(torch.cat([probabilities, scores[:, None]], 1), tracks)
                table, probabilities, scores = table.iloc[firsts.numpy()].copy(), pooled[:, :-1], pooled[:, -1]
            answered = found[table.index]
            table.loc[answered, "prediction"] = [self.card.classes[at] for at in probabilities.argmax(1)]
            table.loc[answered, "score"] = scores.double().numpy()
        table["known"] = table["score"] >= self.card.threshold
        first = ["path", "prediction", "known", "score"]
        table = table.astype({name: "Int64" for name in ("x1", "y1", "x2", "y2") if name in table})
        return table[first + [name for name in table if name not in first]].reset_index(drop=True)

    def _vehicles(self, files: pd.DataFrame, detector: Detector | None, rows: list[dict[str, Any]]) -> Iterator[Tensor]:
        """Each vehicle, framed. Its row joins `rows`, as does a row for a frame in which none is found."""
        at_least = self.frame.size if isinstance(self.frame, Resize) and not detector else None

        def read(path: str) -> Tensor | Exception:
            try:
                photo = read_photo(path, None, at_least)
            except (ValueError, OSError) as error:
                return error
            return photo if detector else self.frame(photo, None)

        photos, unreadable = prefetched(read, files["path"], reader_threads()), []
        progress = tqdm(files.to_dict("records"), unit="photo", leave=False, delay=2)
        for row, photo in zip(progress, photos, strict=True):
            if isinstance(photo, Exception):
                unreadable.append(str(photo))
            elif detector is None:
                rows.append(row | {"found": True})
                yield photo
            else:
                boxes = [tuple(map(round, box)) for box, _ in detector(photo)]
                for x1, y1, x2, y2 in boxes:
                    rows.append(row | {"found": True, "x1": x1, "y1": y1, "x2": x2, "y2": y2})
                    yield self.frame(photo[:, y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)], None)
                rows += [] if boxes else [row | {"found": False} | dict.fromkeys(("x1", "y1", "x2", "y2"))]
        if not rows:
            raise ValueError(f"There is no readable photo among these paths.{listing(unreadable)}")
        notify("Unreadable files left out", unreadable)

    def export_onnx(self, path: str | Path) -> Path:
        """One graph from `pixels` (uint8, N × 3 × H × W, framed) to `probabilities`, `score` and `features`."""
        example = torch.stack([self.frame(torch.zeros(3, 64, 64, dtype=torch.uint8), None)] * 2).to(self.device)
        names: dict[str, Any] = {"input_names": ["pixels"], "output_names": ["probabilities", "score", "features"]}
        try:
            program = torch.onnx.export(
                self.network, (example,), dynamic_shapes=({0: "photos"},), verbose=False, **names
            )
        except ImportError as error:
            raise ValueError('Export needs the `onnx` extra: pip install ".[onnx]" in the checkout.') from error
        assert program is not None
        with atomic(Path(path)) as scratch:
            scratch.write_bytes(program.model_proto.SerializeToString())
        return Path(path)

    def summary(self) -> str:
        card, expected = self.card, self.card.expected
        lines = [
            f"The model knows {len(card.classes)} classes. Score: {card.score}; threshold: {card.threshold:.4g}.",
            f"On {expected['validation_photos']:,} validation photos, kept apart by {expected['kept_apart_by']}:",
            f"  accuracy              {expected['accuracy']:6.1%}",
            f"  knowns kept           {expected['knowns_kept']:6.1%}",
        ]
        if "unknowns_let_through" in expected:
            lines.append(
                f"  unknowns let through  {expected['unknowns_let_through']:6.1%}  (a second model's, on "
                f"{expected['held_out_photos']:,} photos of {expected['held_out_classes']} classes held out of it)"
            )
        else:
            lines.append(f"  unknowns let through  not estimated: {expected['no_estimate']}")
        if expected.get("cropped"):
            lines.append("It learned from photos cropped to their boxes. Give it crops, or predict with a detector.")
        if card.left_out:
            lines.append(f"Left out, with too few training photos, tracks or cameras:{listing(card.left_out, 10**6)}")
        return "\n".join(lines)
