"""The model folder, `model.json` and `weights.safetensors`, and predicting with it. A folder holds no code."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from lib.data.steps import Resize, framing
from lib.models.arithmetic import arithmetic
from lib.models.recognition import Expert, RecognitionNetwork
from lib.recogniser.card import WIDEST, Card
from lib.recogniser.predicting import answer_batches
from lib.system.devices import pick_device
from lib.system.files import atomic, require_writable
from lib.system.keys import file_key

MODEL_FORMAT = 2


def require_unused(folder: str | Path) -> None:
    folder = Path(folder).expanduser().absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"{folder} is in use already. Choose another folder for the model, or delete that one.")
    require_writable(folder.parent)


class Recogniser:
    """It computes in float32, so that answers do not depend on the machine; `mixed` trades that for speed."""

    def __init__(self, card: Card, network: RecognitionNetwork, device: torch.device, mixed: bool = False) -> None:
        self.card, self.network, self.device, self.mixed = card, network.to(device).eval(), device, mixed
        self.frame = framing((card.size[0], card.size[1]), "half" if card.hallucinator else card.framing)
        self.draft_size = self.frame.size if card.draft and isinstance(self.frame, Resize) else None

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
            card, state = Card(**fields), load_file(weights)
            with torch.random.fork_rng(devices=[]):
                network = card.network()
            # The first expert's weights stand under their own names, as in format 1, which has no others.
            state = {
                name if name.startswith(("experts.", "by_width")) else f"experts.0.{name}": state[name]
                for name in state
            }
            network.load_state_dict({"by_width": network.by_width} | state)
        except (ValueError, KeyError, TypeError, RuntimeError) as error:
            raise ValueError(f"The model in {folder} cannot be opened: {error}") from error
        return cls(card, network, pick_device(device), mixed)

    def save(self, folder: str | Path) -> None:
        require_unused(folder)
        state = {name.removeprefix("experts.0."): value for name, value in self.network.state_dict().items()}
        with atomic(Path(folder).expanduser().absolute()) as scratch:
            scratch.mkdir()
            weights = scratch / "weights.safetensors"
            save_file({name: value.cpu().contiguous() for name, value in state.items()}, weights)
            fields = {"format": MODEL_FORMAT, **asdict(self.card), "weights_checksum": file_key(weights)}
            (scratch / "model.json").write_text(json.dumps(fields, indent=1, ensure_ascii=False), "utf-8")
            weights.chmod((scratch / "model.json").stat().st_mode)  # safetensors writes for its owner alone

    def set_threshold(self, threshold: float) -> None:
        self.card.threshold = self.network.threshold = threshold

    def routes(self, widths: Tensor) -> list[tuple[Expert, Tensor]]:
        """Each expert that has photos to answer, with their positions."""
        small = widths < self.card.small_below
        chosen = zip(self.network.experts, (~small, small), strict=False)
        return [(expert, own.nonzero()[:, 0]) for expert, own in chosen if own.any()]

    @torch.inference_mode()
    def features(self, expert: Expert, pixels: Tensor) -> Tensor:
        with arithmetic(self.device, self.mixed):
            return expert(pixels.to(self.device))

    @torch.inference_mode()
    def look(self, framed: Iterable[Tensor], widths: Iterable[int] = ()) -> tuple[Tensor, Tensor]:
        """Probabilities and scores of photos that have passed `frame`, and were so wide before; by default, wide."""
        pixels = torch.stack(list(framed))
        width = torch.tensor(list(widths) or [WIDEST] * len(pixels))
        probabilities, scores = torch.empty(len(pixels), len(self.card.classes)), torch.empty(len(pixels))
        for expert, own in self.routes(width):
            answers = self.network.answer(expert, self.features(expert, pixels[own]), width[own].to(self.device))
            probabilities[own], scores[own] = (answer.cpu() for answer in answers)
        return probabilities, scores

    def predict(
        self, paths: Any, track_pattern: str | None = None, detector: str | None = None, largest: bool = False
    ) -> pd.DataFrame:
        """A row a photo: path, prediction (the best known class), known, score and confidence.

        `paths` is a photo or several: files, folders, Pillow images, RGB arrays or bytes. With `track_pattern`, a row a
        track. With `detector`, a row and a box for each vehicle in each photo, or for the `largest` alone.
        """
        return pd.concat(self.stream(paths, track_pattern, detector, largest), ignore_index=True)

    def stream(
        self, paths: Any, track_pattern: str | None = None, detector: str | None = None, largest: bool = False
    ) -> Iterator[pd.DataFrame]:
        """`predict`'s rows, a few at a time, as soon as they are known."""
        return answer_batches(self, paths, track_pattern, detector, largest)

    def export_onnx(self, path: str | Path) -> Path:
        """One file that needs no other: docs/recogniser.md shows its inputs, outputs and metadata."""
        example = torch.stack([self.frame(torch.zeros(3, 64, 64, dtype=torch.uint8), None)] * 2).to(self.device)
        inputs, outputs = ["pixels", "widths"], ["probabilities", "score", "features", "known", "confidence"]
        try:
            import onnx

            program = torch.onnx.export(
                self.network,
                (example, torch.tensor([WIDEST] * 3, device=self.device)),
                dynamic_shapes=({0: "photos"}, {0: "photos_or_one"}),
                input_names=inputs,
                output_names=outputs,
                verbose=False,
            )
        except ImportError as error:
            raise ValueError('Export needs the `onnx` extra: pip install ".[onnx]" in the checkout.') from error
        assert program is not None
        model, card = program.model_proto, self.card
        # An input that also has a stored value is optional: without `widths`, every photo counts as wide.
        model.graph.initializer.append(onnx.helper.make_tensor("widths", onnx.TensorProto.INT64, [1], [WIDEST]))
        steps = {"height": example.shape[2], "width": example.shape[3], "framing": card.framing, "draft": card.draft}
        facts = {"classes": card.classes, "threshold": card.threshold, "preprocessing": steps | {"filter": "bicubic"}}
        onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
        with atomic(Path(path), "another path") as scratch:
            scratch.write_bytes(model.SerializeToString())
        return Path(path)

    def summary(self) -> str:
        return self.card.summary()
