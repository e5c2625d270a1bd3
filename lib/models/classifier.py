"""A backbone's trainable layers and a linear head."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from lib.models.backbones import Layers


class Standardise(nn.Module):
    """Fixed centring and scaling of each feature, set once from the training photos."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def fit(self, features: Tensor) -> None:
        deviation = features.float().std(0, correction=0)
        self.mean.copy_(features.float().mean(0))
        # A feature that is almost constant in training must not explode on a new photo.
        self.deviation.copy_(deviation.clamp_min(0.05 * deviation.mean() + 1e-12))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.deviation)


class Head(nn.Linear):
    """Logits in float32 under mixed precision too: 16-bit logits tie, and ties blunt every open-set score."""

    def forward(self, features: Tensor) -> Tensor:
        if features.is_meta:
            return super().forward(features.float())
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float())


class Classifier(nn.Module):
    """front → backbone → standardise → fc6 → fc7 → head, where each stage before the head may be absent.

    `hidden` adds an fc6 to a backbone that has none. The second paper compares its two streams there, and the 3D
    box's code (raster and view) joins the pooled features just before it.
    """

    def __init__(
        self, layers: Layers, width: int, classes: int, *, standardise: bool, hidden: int = 0, extra_width: int = 0
    ) -> None:
        super().__init__()
        top = {name: layers[name] for name in ("fc6", "fc7") if name in layers}
        self.front = nn.Sequential()  # a hallucination network that trains with the rest
        self.backbone = nn.Sequential(OrderedDict((name, layer) for name, layer in layers.items() if name not in top))
        self.standardise = Standardise(width) if standardise and not top else nn.Identity()
        if hidden and not top:
            top["fc6"], width = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, hidden), nn.GELU()), hidden
        self.fc6, self.fc7 = top.get("fc6", nn.Identity()), top.get("fc7", nn.Identity())
        self.head = Head(width, classes)
        self.box_code = None
        if extra_width:
            first = next(layer for layer in (*self.fc6.modules(), self.head) if isinstance(layer, nn.Linear))
            self.box_code = nn.Linear(extra_width, first.in_features, bias=False)
            nn.init.zeros_(self.box_code.weight)

    def pooled(self, inputs: Tensor) -> Tensor:
        return self.backbone(self.front(inputs if inputs.dtype == torch.uint8 else inputs.float()))

    def embed(self, inputs: Tensor, extra: Tensor | None = None) -> Tensor:
        """The features at fc6."""
        pooled = self.standardise(self.pooled(inputs))
        return self.fc6(pooled if self.box_code is None else pooled + self.box_code(extra))

    def features(self, inputs: Tensor, extra: Tensor | None = None) -> Tensor:
        """What the head reads."""
        return self.fc7(self.embed(inputs, extra)).float()

    def forward(self, inputs: Tensor, extra: Tensor | None = None) -> Tensor:
        return self.head(self.features(inputs, extra))
