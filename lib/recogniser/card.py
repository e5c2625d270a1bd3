"""`model.json`: all of a model but its weights."""

from dataclasses import dataclass, field
from typing import Any

from lib.data.notices import listing
from lib.models.backbones import Frozen, create_backbone, cut, feature_width
from lib.models.classifier import Classifier
from lib.models.hallucination import HallucinationNetwork, UNet
from lib.models.recognition import Expert, RecognitionNetwork
from lib.scores import Gaussians

MAHALANOBIS, MSP = "relative_mahalanobis++", "msp"
WIDEST = 512  # a wider photo is treated like one of this width


@dataclass
class Card:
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
    # Format 1 ends here, and these defaults make it answer as it always has.
    small_backbone: str = ""  # of the expert for photos narrower than `small_below`
    small_size: Any = None
    small_below: int = 0
    enrolled: int = 0  # how many of the last classes came after training
    refused: list[str] = field(default_factory=list)
    draft: bool = True  # a large JPEG is decoded at a reduced size
    calibrated: bool = False
    checked_width: int = 0  # the narrowest photo that its promises were checked on

    def network(self) -> RecognitionNetwork:
        """With random weights, and of the kit's own layers alone."""
        experts = [self.expert(self.backbone, self.size, self.tuned, self.hidden)]
        experts += [self.expert(self.small_backbone, self.small_size, None, 0)] if self.small_backbone else []
        return RecognitionNetwork(experts, len(self.classes), WIDEST + 1, self.small_below, self.threshold)

    def expert(self, backbone: str, sides: list[int], tuned: int | None, hidden: int) -> Expert:
        size, settings, first = (sides[0], sides[1]), self.hallucinator, sides is self.size
        trunk, tail = cut(create_backbone(backbone, size, None), tuned)
        trained, means = len(self.classes) - self.enrolled, len(self.classes) + len(self.refused)
        standardise = self.standardise or not first
        classifier = Classifier(tail, feature_width(backbone, size), trained, standardise=standardise, hidden=hidden)
        hallucinator = (HallucinationNetwork if "depth" in settings else UNet)(size, **settings) if settings else None
        gaussians = Gaussians(means, classifier.head.in_features) if self.score == MAHALANOBIS else None
        return Expert(Frozen(trunk), classifier, hallucinator, gaussians, None if first else size)

    def summary(self) -> str:
        expected = self.expected
        lines = [
            f"The model knows {len(self.classes)} classes. Score: {self.score}; threshold: {self.threshold:.4g}.",
            f"On {expected['validation_photos']:,} validation photos, kept apart by {expected['kept_apart_by']}:",
            f"  accuracy              {expected['accuracy']:6.1%}",
            f"  knowns kept           {expected['knowns_kept']:6.1%}",
        ]
        if "unknowns_let_through" in expected:
            whose = "" if expected.get("own_unknowns") else "a second model's, "
            lines.append(
                f"  unknowns let through  {expected['unknowns_let_through']:6.1%}  ({whose}on "
                f"{expected['held_out_photos']:,} photos of {expected['held_out_classes']} classes that it never saw)"
            )
        else:
            lines.append(f"  unknowns let through  not estimated: {expected['no_estimate']}")
        if sizes := expected.get("by_width"):
            lines.append("On the same photos through a simulated poor camera, with as many knowns kept:")
        for size in sizes or ():
            through = (
                f", unknowns let through {size['unknowns_let_through']:.0%}" if "unknowns_let_through" in size else ""
            )
            lines.append(f"  {size['width']:3} px wide           accuracy {size['accuracy']:.0%}{through}")
        if self.enrolled:
            lines.append(
                f"{self.enrolled} classes were enrolled later. These figures are not theirs; `evaluate` gives those."
            )
        if self.refused:
            lines.append(f"It refuses {len(self.refused)} kinds of car by name.")
        if expected.get("cropped"):
            lines.append("It learned from photos cropped to their boxes. Give it crops, or predict with a detector.")
        if self.left_out:
            lines.append(f"Left out, with too few training photos, tracks or cameras:{listing(self.left_out, 10**6)}")
        return "\n".join(lines)
