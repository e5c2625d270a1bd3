"""Targets and losses of Wolf et al. 2024 and Lin et al. 2018.

Everything is computed in at least float32. What runs at each training step checks only shapes and settings, never
a tensor's values, so it neither waits for the GPU nor breaks a compiled graph.
"""

import torch
import torch.nn.functional as F
from pandas import DataFrame
from torch import Tensor, nn


def one_hot(labels: Tensor, num_classes: int) -> Tensor:
    """Wolf Eq. 1: 1 on the true class and 0 on each other, N × C."""
    return (labels[..., None] == torch.arange(num_classes, device=labels.device)).float()


def smoothed_targets(labels: Tensor, num_classes: int, alpha: float) -> Tensor:
    """Label smoothing (Wolf Eq. 2): 1 − α on the true class and α / (C − 1) on each other, N × C.

    torch's own `label_smoothing` differs: it gives α / C to every class, the true one included.
    """
    _check_share("alpha", alpha)
    if num_classes < 2:
        raise ValueError(f"Smoothing needs at least two classes, not {num_classes}.")
    p = one_hot(labels, num_classes)
    return (1 - alpha) * p + alpha / (num_classes - 1) * (1 - p)


def teacher_confusion(logits: Tensor, labels: Tensor, true_logit: float = 0.0) -> Tensor:
    """Wolf's Σ, C × C: row k is the mean softmax over class k's photos, with their true logit replaced first.

    The paper sets it to zero, which leaves some mass on the diagonal; `-math.inf` leaves none.
    A class without photos is confused with all others equally, as in plain smoothing.
    """
    if logits.ndim != 2 or labels.shape != logits.shape[:1] or not len(labels):
        raise ValueError(f"Expected N × C logits and N labels, N > 0; got {logits.shape} and {labels.shape}.")
    if not logits.isfinite().all():
        raise ValueError("The teacher's logits hold NaN or infinity; train it again with a lower learning rate.")
    num_classes, labels = logits.shape[1], labels.long()
    if labels.min() < 0 or labels.max() >= num_classes:
        raise ValueError(f"Labels must lie in 0..{num_classes - 1}; pass the known classes' training photos only.")
    uniform = smoothed_targets(torch.arange(num_classes, device=logits.device), num_classes, alpha=1.0)
    confused = _precise(logits).scatter(1, labels[:, None], true_logit).softmax(1)
    sums = confused.new_zeros(num_classes, num_classes).index_add(0, labels, confused)
    counts = labels.bincount(minlength=num_classes)[:, None]
    return torch.where(counts > 0, sums / counts.clamp(min=1), uniform)


def distilled_targets(labels: Tensor, confusion: Tensor, alpha: float) -> Tensor:
    """KD-LS (Wolf Eq. 3): (1 − α) one-hot + α Σ_k for a photo of class k, N × C."""
    _check_share("alpha", alpha)
    return (1 - alpha) * one_hot(labels, len(confusion)) + alpha * _precise(confusion[labels.long()])


def logit_norm_loss(logits: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """LogitNorm (Wei et al. 2022): cross-entropy on z / ((‖z‖ + 1e-7) τ). `labels` are indices or soft targets."""
    if not isinstance(temperature, Tensor) and not temperature > 0:
        raise ValueError(f"The temperature must be above 0, not {temperature}.")
    logits = _precise(logits)
    length = torch.linalg.vector_norm(logits, dim=1, keepdim=True) + 1e-7
    return F.cross_entropy(logits / (length * temperature), labels)


def contrastive_loss(first: Tensor, second: Tensor, same: Tensor, margin: float) -> Tensor:
    """Caffe's contrastive loss: the mean over pairs of d² / 2 within a class, max(margin − d, 0)² / 2 across."""
    distance = torch.linalg.vector_norm(_difference(first, second).flatten(1), dim=1)
    _check_same_shape(distance, same)
    return torch.where(same.bool(), distance, (margin - distance).clamp(min=0)).square().mean() / 2


def hallucination_loss(output_features: Tensor, web_features: Tensor) -> Tensor:
    """L_H (Lin Eq. 1): ‖φ(output) − φ(web)‖², summed over a pair's features and averaged over the batch."""
    return _difference(output_features, web_features).square().sum() / len(web_features)


def restoration_loss(low: Tensor, output: Tensor) -> Tensor:
    """L_R (Lin Eq. 2): ‖low − P(output)‖², summed over a photo's values and averaged over the batch.

    P is a 2 × 2 max-pool of stride 2 without padding. It rounds up, so that 227 px gives 114.
    """
    return _difference(low, F.max_pool2d(output, kernel_size=2, stride=2, ceil_mode=True)).square().sum() / len(low)


def mismatch(features: Tensor, targets: Tensor) -> Tensor:
    """Each photo's mean squared error over the targets' variance in the batch, so that guessing their mean gives 1."""
    variance = _precise(targets).var(0).mean() if len(targets) > 1 else _precise(targets).var()
    return _difference(features, targets).square().flatten(1).mean(1) / variance.clamp(min=1e-12)


def map_loss(layers: nn.Sequential, output: Tensor, sharp: Tensor) -> Tensor:
    """A perceptual loss (Johnson et al. 2016): the relative absolute error of the maps of the last two layers."""
    maps = [(output := layer(output), sharp := layer(sharp)) for layer in layers]
    errors = [_difference(*pair).abs().mean() / _precise(pair[1]).abs().mean().clamp(min=1e-12) for pair in maps[-2:]]
    return torch.stack(errors).mean()


def fuse[Probabilities: (Tensor, DataFrame)](whole: Probabilities, part: Probabilities, weight: float) -> Probabilities:
    """Late fusion of class probabilities (Lin Eq. 3): λ whole + (1 − λ) part. Tables join by photo and class."""
    _check_share("The fusion weight", weight)
    if whole.shape != part.shape:
        raise ValueError(f"Expected probabilities of one shape; got {whole.shape} and {part.shape}.")
    return weight * whole + (1 - weight) * part


def _precise(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _difference(first: Tensor, second: Tensor) -> Tensor:
    _check_same_shape(first, second)
    return _precise(first) - _precise(second)


def _check_same_shape(first: Tensor, second: Tensor) -> None:
    if first.shape != second.shape or not first.numel():
        raise ValueError(f"Expected two non-empty tensors of one shape; got {first.shape} and {second.shape}.")


def _check_share(name: str, value: float) -> None:
    if not isinstance(value, Tensor) and not 0 <= value <= 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value}.")
