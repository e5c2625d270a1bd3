"""Why this answer: the runners-up, the nearest training photos and a heat map."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from lib.data.photos import read_photo
from lib.models.arithmetic import arithmetic
from lib.models.backbones import TokenPool, Tokens
from lib.models.recognition import Expert
from lib.recogniser.adjusting import as_small
from lib.recogniser.looking import Source, features_of, opened, rows_of
from lib.recogniser.model import Recogniser

SHOWN = 5


@dataclass(frozen=True)
class Explanation:
    photo: Tensor
    known: bool
    score: float
    threshold: float
    runners_up: pd.DataFrame  # the best classes, with the `chance` of each in percent
    heat: Tensor  # over the framed photo, from 0 to 1: what speaks for the best class against all others
    nearest: pd.DataFrame  # the source's rows, with their `cosine`; empty without a source

    def __str__(self) -> str:
        best, side = self.runners_up["class"].iloc[0], "reaches" if self.known else "is below"
        answer = best if self.known else f"Unknown, nearest to {best}"
        return f"{answer}: the score {self.score:.1f} {side} the threshold {self.threshold:.1f}"


class Explainer:
    """It passes the source's photos once, and is then quick for each photo."""

    def __init__(self, recogniser: Recogniser, source: Source | None = None, **reading: Any) -> None:
        self.recogniser, self.galleries = recogniser, {}  # type: ignore[var-annotated]
        rows = (
            pd.DataFrame({"label": [], "split": []})
            if source is None
            else rows_of(source, recogniser.device, **reading)
        )
        self.rows = rows[rows["label"].isin(recogniser.card.classes) & (rows["split"] != "test")].reset_index(drop=True)

    def gallery(self, expert: Expert) -> Tensor:
        if expert not in self.galleries:
            small = expert is not self.recogniser.network.experts[0]
            rows = as_small(self.rows, self.recogniser) if small else self.rows
            self.galleries[expert] = normalize(features_of(self.recogniser, expert, rows))
        return self.galleries[expert]

    def __call__(self, photo: Any) -> Explanation:
        recogniser, card = self.recogniser, self.recogniser.card
        photo = read_photo(photo, None, recogniser.draft_size)
        width = torch.tensor([photo.shape[2]])
        expert = recogniser.routes(width)[0][0]
        features, heat = _with_heat(recogniser, expert, recogniser.frame(photo, None)[None].to(recogniser.device))
        with torch.no_grad():
            chances, score = (
                each[0].cpu() for each in recogniser.network.answer(expert, features, width.to(features.device))
            )
        best, nearest = chances.topk(min(SHOWN, len(chances))), self.rows
        names = [card.classes[at] for at in best.indices]
        runners_up = pd.DataFrame(
            {"class": names, "chance": 100 * best.values.double().numpy() if card.calibrated else float("nan")}
        )
        if len(nearest):
            cosines = (self.gallery(expert) @ normalize(features.cpu())[0]).topk(min(SHOWN, len(nearest)))
            nearest = nearest.iloc[cosines.indices.numpy()].assign(cosine=cosines.values.numpy())
        return Explanation(
            photo, bool(score >= card.threshold), float(score), card.threshold, runners_up, heat, nearest
        )


def explain(
    model: str | Path | Recogniser, photo: Any, source: Source | None = None, *, device: str = "auto", **reading: Any
) -> Explanation:
    """`photo` is a file, a Pillow image, an RGB array or bytes. `source` holds the training photos."""
    return Explainer(opened(model, device), source, **reading)(photo)


def _with_heat(recogniser: Recogniser, expert: Expert, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Gradient times activation (HiResCAM, Draelos and Carin 2020), above its median.

    It is taken at a transformer's last patches, before another network's last block, or else at the pixels.
    """
    layers = dict([*expert.trunk.named_children(), *expert.classifier.backbone.named_children()])
    blocks = [layer for name, layer in layers.items() if name.startswith(("block", "layer", "conv"))]
    kept: list[Tensor] = []

    def keep(activation: Tensor) -> Tensor:
        torch.set_grad_enabled(True)  # from here on; `no_grad` below puts it back
        kept.append(activation.detach().float().requires_grad_())
        return kept[0]

    if isinstance(pool := layers.get("pool"), TokenPool):
        # Before a layer norm the product says nothing, as the norm undoes any scaling.
        hook = pool.norm.register_forward_hook(lambda _, __, output: keep(output))
    else:
        hook = (blocks[-1] if blocks else layers["pool"]).register_forward_pre_hook(lambda _, given: keep(given[0]))
    with hook, torch.no_grad():
        with arithmetic(recogniser.device, recogniser.mixed):
            features = expert(pixels)
        logits = expert.decide(features, len(recogniser.card.classes))[0][0]
        heat = (torch.autograd.grad(logits.max() - logits.mean(), kept)[0] * kept[0])[0].detach().cpu()
    if isinstance(stem := layers.get("stem"), Tokens):
        heat = heat.sum(1)[stem.transformer.num_prefix_tokens :].view(stem.transformer.patch_embed.grid_size)
    else:
        heat = heat.sum(0) if blocks else adaptive_avg_pool2d(heat.abs(), (9, 18)).sum(0)
    heat = (heat - heat.median()).clamp(min=0)
    return features.detach(), heat / heat.max().clamp(min=1e-12)
