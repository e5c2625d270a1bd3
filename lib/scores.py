"""Open-set scores from stored logits z and features f. A larger score always means "known".

Each is `score(test, train) -> Tensor` with one value a test photo. To add one:

    def margin(test, train):
        return -test.logits.topk(2).values.diff().squeeze(1)
    SCORES["margin"] = margin
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ROWS_AT_ONCE = 1024
KNN_RANK = 1


@dataclass(frozen=True)
class Outputs:
    """What a model made of N photos, held on the CPU in at least float32."""

    logits: Tensor  # N × C
    features: Tensor  # N × D, the head's input
    labels: Tensor  # N, with -1 for a photo of an unknown class
    weight: Tensor  # C × D, the head's matrix

    def __post_init__(self) -> None:
        for name in ("logits", "features", "weight"):
            values = getattr(self, name).detach().cpu()
            if values.ndim != 2 or not values.numel():
                raise ValueError(f"The {name} must be a non-empty matrix, not of shape {tuple(values.shape)}.")
            if not (values.min().isfinite() and values.max().isfinite()):
                raise ValueError(f"NaN or infinity in the {name}; check whether training diverged.")
            object.__setattr__(self, name, values.to(torch.promote_types(values.dtype, torch.float32)))
        object.__setattr__(self, "labels", self.labels.cpu().long())
        if not len(self.logits) == len(self.features) == len(self.labels):
            raise ValueError("The logits, features and labels must each have one row a photo.")


Score = Callable[[Outputs, Outputs], Tensor]


class Gaussians(nn.Module):
    """A Gaussian a class with one pooled covariance, and a background Gaussian over all classes.

    Features are whitened once, after which the distances to all classes are one matrix product.
    The state is float32 buffers only, so it can be saved in safetensors and exported to ONNX.
    """

    centre: Tensor
    whitener: Tensor
    whitened_means: Tensor
    squared_lengths: Tensor
    background_whitener: Tensor

    def __init__(self, num_classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("whitener", torch.eye(width))
        self.register_buffer("whitened_means", torch.zeros(num_classes, width))
        self.register_buffer("squared_lengths", torch.zeros(num_classes))
        self.register_buffer("background_whitener", torch.eye(width))

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, num_classes: int, shrinkage: float | None = None) -> Self:
        """Fit on the CPU, with the covariance (1 − s) S + s (tr S / D) I, which scales as the features do.

        By default s = D / (D + 2 (N − C)): a round prior worth D / 2 photos. The background adds the covariance
        of the class means, so that directions in which no classes differ cancel in the relative score.
        """
        if shrinkage is not None and not 0 <= shrinkage <= 1:
            raise ValueError(f"The shrinkage must lie between 0 and 1, not {shrinkage}.")
        features, labels = features.detach().cpu(), labels.cpu().long()
        means, counts = _class_means(features, labels, num_classes)
        total, width = features.shape
        centre = counts.double() @ means / total
        spread = means - centre
        between = spread.T @ (spread * counts[:, None]) / total
        within = torch.zeros_like(between)
        for rows, classes in zip(features.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True):
            residuals = rows - means[classes]
            within.addmm_(residuals.T, residuals, alpha=1 / total)
        if not within.isfinite().all():
            raise ValueError("NaN or infinity in the features; check whether training diverged.")

        if shrinkage is None:
            # Estimators that minimise the error in S, such as OAS, shrink too little for a use that inverts it.
            shrinkage = width / (width + 2 * (total - int(counts.count_nonzero())))
        # With one photo a class nothing varies within a class, and the class means give the only scale.
        variance = float(within.trace() or between.trace() or width) / width
        ridge = max(shrinkage, 1e-8) * variance
        covariance = (1 - shrinkage) * within + ridge * torch.eye(width, dtype=torch.float64)

        fitted, whitener = cls(num_classes, width), _whitener(covariance)
        fitted.centre.copy_(centre)
        fitted.whitener.copy_(whitener)
        fitted.whitened_means.copy_(spread @ whitener)
        fitted.squared_lengths.copy_(fitted.whitened_means.square().sum(1).masked_fill(counts == 0, math.inf))
        fitted.background_whitener.copy_(_whitener(covariance + between))
        return fitted

    def distances(self, features: Tensor) -> Tensor:
        """Squared Mahalanobis distances to the class means, N × C; infinite for a class that had no photos."""
        whitened = (features.float() - self.centre) @ self.whitener
        cross = torch.addmm(self.squared_lengths, whitened, self.whitened_means.T, alpha=-2)
        return (cross + whitened.square().sum(1, keepdim=True)).clamp(min=0)

    def background(self, features: Tensor) -> Tensor:
        """The squared Mahalanobis distance under the background Gaussian, N."""
        return ((features.float() - self.centre) @ self.background_whitener).square().sum(1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.distances(features), self.background(features)


def msp(test: Outputs, train: Outputs) -> Tensor:
    """The largest softmax probability (Hendrycks and Gimpel 2017).

    It is float64, because float32 rounds every photo whose top logit leads by 17 to exactly 1.
    """
    return _in_chunks(lambda logits: logits.double().softmax(1).amax(1), test.logits)


def mls(test: Outputs, train: Outputs) -> Tensor:
    """The largest logit (Vaze et al. 2022)."""
    return test.logits.amax(1)


def energy(test: Outputs, train: Outputs) -> Tensor:
    """log Σ exp z, the negative of the free energy (Liu et al. 2020)."""
    return _in_chunks(lambda logits: logits.logsumexp(1), test.logits)


def normalised_logit(test: Outputs, train: Outputs) -> Tensor:
    """max z / ‖z‖."""
    return _in_chunks(lambda logits: F.normalize(logits).amax(1), test.logits)


def gen(test: Outputs, train: Outputs, gamma: float = 0.1, top: int = 100) -> Tensor:
    """−Σ (p (1 − p))^γ over the `top` largest probabilities p (Liu et al. 2023)."""

    def entropy(logits: Tensor) -> Tensor:
        probabilities = logits.double().softmax(1)
        largest, classes = probabilities.topk(min(top, logits.shape[1]))
        rest = 1 - largest
        rest[:, 0] = probabilities.scatter(1, classes[:, :1], 0).sum(1)  # exact even where p rounds to 1
        return (largest * rest).pow(gamma).sum(1)

    return -_in_chunks(entropy, test.logits)


def mahalanobis(test: Outputs, train: Outputs, shrinkage: float | None = None) -> Tensor:
    """−min_c (f − μ_c)ᵀ Σ⁻¹ (f − μ_c), with one covariance pooled over the classes (Lee et al. 2018)."""
    fitted = Gaussians.fit(train.features, train.labels, train.logits.shape[1], shrinkage)
    return _in_chunks(lambda rows: -fitted.distances(rows).amin(1), test.features)


def relative_mahalanobis(test: Outputs, train: Outputs, shrinkage: float | None = None) -> Tensor:
    """`mahalanobis` plus the squared distance under one Gaussian over all training photos (Ren et al. 2021)."""
    fitted = Gaussians.fit(train.features, train.labels, train.logits.shape[1], shrinkage)
    return _in_chunks(lambda rows: fitted.background(rows) - fitted.distances(rows).amin(1), test.features)


def mahalanobis_plus_plus(test: Outputs, train: Outputs, shrinkage: float | None = None) -> Tensor:
    """`mahalanobis` on features of unit length (Müller and Hein 2025)."""
    return mahalanobis(_unit_length(test), _unit_length(train), shrinkage)


def relative_mahalanobis_plus_plus(test: Outputs, train: Outputs, shrinkage: float | None = None) -> Tensor:
    """`relative_mahalanobis` on features of unit length (Müller and Hein 2025)."""
    return relative_mahalanobis(_unit_length(test), _unit_length(train), shrinkage)


def knn(test: Outputs, train: Outputs, k: int = KNN_RANK) -> Tensor:
    """Minus the distance to the k-th nearest training feature, all of unit length (Sun et al. 2022). Exact.

    That paper's k of 50 and more exceeds the size of a fine-grained class, which may be a single photo.
    """
    if not 1 <= k <= len(train.features):
        raise ValueError(f"k must lie between 1 and the {len(train.features)} training photos, not {k}.")
    bank = F.normalize(train.features.to(test.features.dtype))

    def distance(rows: Tensor) -> Tensor:
        rows = F.normalize(rows)
        nearest = [linear_by_convolution(rows, block).topk(min(k, len(block))) for block in bank.split(ROWS_AT_ONCE)]
        cosines = torch.cat([found.values for found in nearest], 1)
        candidates = torch.cat([found.indices + block * ROWS_AT_ONCE for block, found in enumerate(nearest)], 1)
        neighbours = candidates.gather(1, cosines.topk(k).indices[:, -1:]).squeeze(1)
        # √(2 − 2 cos) would lose half its digits for a close neighbour.
        return (rows - bank[neighbours]).norm(dim=1)

    return -_in_chunks(distance, test.features)


def costarr(test: Outputs, train: Outputs) -> Tensor:
    """The top logit, min-max scaled, times (1 + cos) / 2 between [f, f ⊙ W_c] and its mean in the predicted class c.

    The logits' range and the means come from the rightly classified training photos (Rabinowitz et al. 2025).
    A class that has none uses all of its photos.
    """
    num_classes = train.logits.shape[1]
    if train.weight.shape != (num_classes, train.features.shape[1]):
        raise ValueError("COSTARR needs the features that enter the linear head, and that head's C × D matrix.")
    right = train.logits.argmax(1) == train.labels
    used = right | ~torch.isin(train.labels, train.labels[right])
    means = _class_means(train.features[used], train.labels[used], num_classes)[0].to(test.features.dtype)
    low, high = train.logits.amin(1)[used].min(), train.logits.amax(1)[used].max()

    def score(logits: Tensor, features: Tensor) -> Tensor:
        top, predicted = logits.max(1)
        # [f, f ⊙ W] has the same inner products as f ⊙ √(1 + W²), at half the width.
        stretch = (1 + train.weight[predicted].square()).sqrt()
        cosine = (F.normalize(features * stretch) * F.normalize(means[predicted] * stretch)).sum(1)
        return ((top - low) / (high - low).clamp(min=1e-12)).clamp(0, 1) * (1 + cosine) / 2

    return _in_chunks(score, test.logits, test.features)


SCORES: dict[str, Score] = {
    "msp": msp,
    "mls": mls,
    "energy": energy,
    "normalised_logit": normalised_logit,
    "gen": gen,
    "mahalanobis": mahalanobis,
    "relative_mahalanobis": relative_mahalanobis,
    "mahalanobis++": mahalanobis_plus_plus,
    "relative_mahalanobis++": relative_mahalanobis_plus_plus,
    "knn": knn,
    "costarr": costarr,
}


def linear_by_convolution(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` as a 1 × 1 convolution: that runs in oneDNN, which on AMD is up to twice as fast as MKL."""
    # PyTorch hands a single thread's 1 × 1 convolution back to MKL unless it is dilated, which changes no value.
    image = input.reshape(1, 1, -1, weight.shape[1]).permute(0, 3, 1, 2)
    output = F.conv2d(image, weight[:, :, None, None], bias, dilation=2)
    return output.permute(0, 2, 3, 1).reshape(*input.shape[:-1], len(weight))


def _in_chunks(score: Callable[..., Tensor], *matrices: Tensor) -> Tensor:
    chunks = zip(*(matrix.split(ROWS_AT_ONCE) for matrix in matrices), strict=True)
    return torch.cat([score(*rows) for rows in chunks])


def _unit_length(outputs: Outputs) -> Outputs:
    return replace(outputs, features=F.normalize(outputs.features))


def _class_means(features: Tensor, labels: Tensor, num_classes: int) -> tuple[Tensor, Tensor]:
    """Each class's float64 mean (zero without photos) and its number of photos."""
    if features.ndim != 2 or labels.shape != features.shape[:1] or not len(labels):
        raise ValueError(f"Expected N × D features and N labels, N > 0; got {features.shape} and {labels.shape}.")
    if labels.min() < 0 or labels.max() >= num_classes:
        raise ValueError(f"Training labels must lie in 0..{num_classes - 1}; leave out the unknown classes' photos.")
    sums = torch.zeros(num_classes, features.shape[1], dtype=torch.float64)
    for rows, classes in zip(features.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True):
        sums.index_add_(0, classes, rows.double())
    counts = labels.bincount(minlength=num_classes)
    return sums / counts.clamp(min=1)[:, None], counts


def _whitener(covariance: Tensor) -> Tensor:
    """W with W Wᵀ = covariance⁻¹."""
    identity = torch.eye(len(covariance), dtype=covariance.dtype)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(covariance).T, identity, upper=True)
