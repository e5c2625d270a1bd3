"""A whole recogniser as one network: pixels in; class probabilities, score and features out."""

from collections.abc import Sequence

import torch
from torch import Tensor, autocast, nn
from torch.nn.functional import interpolate, normalize

from lib.models.classifier import Classifier
from lib.scores import Gaussians

# What a photo's width decides: how its raw score is brought to the common scale, and how it becomes a confidence.
GAIN, SHIFT, COOLING, SLOPE, BIAS = range(5)


class Expert(nn.Module):
    """With `gaussians`, the nearest class and relative Mahalanobis++ answer; without, the head and MSP."""

    def __init__(
        self,
        trunk: nn.Module,
        classifier: Classifier,
        hallucinator: nn.Module | None,
        gaussians: Gaussians | None,
        size: tuple[int, int] | None,
    ) -> None:
        super().__init__()
        self.hallucinator, self.trunk, self.classifier, self.gaussians = hallucinator, trunk, classifier, gaussians
        self.size = size  # its own, where that is not the size of the framed photos

    def forward(self, pixels: Tensor) -> Tensor:
        """The features."""
        if self.size:
            pixels = interpolate(pixels.float(), self.size, mode="bilinear")
        if self.hallucinator is not None:
            pixels = self.hallucinator(pixels).round().clamp(0, 255)
        return self.classifier.features(self.trunk(pixels))

    def decide(self, features: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
        """Logits, the raw score, and how much nearer than any class a refused car lies, whose means come last."""
        with autocast(features.device.type, enabled=False):
            if self.gaussians is None:
                logits = self.classifier.head(features)
                # MSP's log-odds rank as MSP does, but never round to one value.
                rest = logits.topk(logits.shape[1]).values[:, 1:]
                return logits, logits.amax(1) - rest.logsumexp(1), torch.zeros_like(logits[:, 0])
            distances, background = self.gaussians(normalize(features))
            nearest = distances[:, :classes].amin(1)
            return -distances[:, :classes] / 2, background - nearest, nearest - distances.amin(1)


class RecognitionNetwork(nn.Module):
    """One expert, and perhaps a second for photos narrower than `small_below` pixels.

    `by_width` has a row for each width; wider photos take the last.
    """

    by_width: Tensor
    experts: Sequence[Expert]

    def __init__(self, experts: list[Expert], classes: int, widths: int, small_below: int, threshold: float) -> None:
        super().__init__()
        self.add_module("experts", nn.ModuleList(experts))
        self.classes, self.small_below, self.threshold = classes, small_below, threshold
        # Until it is calibrated, a score is left as it is and every car counts as known.
        self.register_buffer("by_width", torch.tensor([1.0, 0, 1, 0, 1e4]).repeat(widths, 1))

    def answer(self, expert: Expert, features: Tensor, widths: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's chance of being right, and the score. What the chances leave is that of an unknown car."""
        logits, raw, refusal = expert.decide(features, self.classes)
        row = self.by_width[widths.clamp(0, len(self.by_width) - 1)]
        score = row[:, GAIN] * raw + row[:, SHIFT]
        score = torch.where(refusal > 0, score.clamp(max=self.threshold) - refusal - 1e-2, score)
        known = (row[:, SLOPE] * score + row[:, BIAS]).sigmoid()
        # The floor keeps the best class in sight where the chance of being known rounds to nothing.
        return known.clamp(min=1e-12)[:, None] * (row[:, COOLING, None] * logits).softmax(1), score

    def forward(self, pixels: Tensor, widths: Tensor) -> tuple[Tensor, ...]:
        """Probabilities, score, features, known and confidence, without a branch, so that it can be exported."""
        widths = widths.repeat(pixels.shape[0])[: pixels.shape[0]]  # one width may stand for all
        probabilities, score = self.answer(self.experts[0], features := self.experts[0](pixels), widths)
        for expert in self.experts[1:]:
            theirs, small = self.answer(expert, expert(pixels), widths), widths < self.small_below
            probabilities, score = theirs[0].where(small[:, None], probabilities), theirs[1].where(small, score)
        return probabilities, score, features, score >= self.threshold, probabilities.amax(1)
