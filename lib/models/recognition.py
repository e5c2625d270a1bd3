"""A whole recogniser as one network: pixels in; class probabilities, score and features out."""

from torch import Tensor, autocast, nn
from torch.nn.functional import normalize

from lib.models.classifier import Classifier


class RecognitionNetwork(nn.Module):
    """With `gaussians`, the nearest class and relative Mahalanobis++ answer; without, the head and MSP."""

    def __init__(
        self, trunk: nn.Module, classifier: Classifier, hallucinator: nn.Module | None, gaussians: nn.Module | None
    ) -> None:
        super().__init__()
        self.hallucinator, self.trunk, self.classifier, self.gaussians = hallucinator, trunk, classifier, gaussians

    def decide(self, features: Tensor) -> tuple[Tensor, Tensor]:
        with autocast(features.device.type, enabled=False):
            if self.gaussians is None:
                logits = self.classifier.head(features)
                # MSP's log-odds rank as MSP does, but never round to one value.
                rest = logits.topk(logits.shape[1]).values[:, 1:]
                return logits.softmax(1), logits.amax(1) - rest.logsumexp(1)
            distances, background = self.gaussians(normalize(features))
            return (-distances / 2).softmax(1), background - distances.amin(1)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.hallucinator is not None:
            pixels = self.hallucinator(pixels).round().clamp(0, 255)
        features = self.classifier.features(self.trunk(pixels))
        return *self.decide(features), features
