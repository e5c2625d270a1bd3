"""Finding a backbone's starting weights. Weights that cannot be had are an error, never a random start."""

from functools import cache
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError, safe_open
from torchvision.models import AlexNet_Weights, alexnet

PRETRAINED, RANDOM = "pretrained", "random"


def weights_file(backbone: str, weights: str) -> Path | None:
    """The file behind `weights`: "pretrained" (downloaded once), "random" (none) or a local safetensors file."""
    if backbone != "alexnet" and not timm.is_model(backbone):
        raise ValueError(f"timm has no backbone {backbone!r}. `timm.list_models(pretrained=True)` lists them.")
    try:
        timm.get_pretrained_cfg(backbone)
    except RuntimeError as error:
        raise ValueError(f"timm publishes no weights named {backbone!r}. Check the tag after the dot.") from error
    if weights == RANDOM:
        return None
    if weights == PRETRAINED:
        return _published(backbone)
    path = Path(weights).expanduser()
    if path.suffix != ".safetensors":
        raise ValueError(f"{path} is not a .safetensors file. Other weight formats are pickles, which can run code.")
    if not path.is_file():
        raise FileNotFoundError(f"There is no weights file {path}.")
    try:
        names = set(safe_open(path, "pt").keys())
    except SafetensorError as error:
        raise ValueError(f"The weights file {path} is damaged ({error}). Copy it again.") from error
    # Without a head timm loads leniently, and leaves at random whatever the file lacks.
    if absent := [name for name in _parameter_names(backbone) if name not in names]:
        raise ValueError(
            f"{path} lacks {len(absent)} of {backbone}'s weights, such as {absent[0]}. "
            "Set `backbone` to the model that it was saved from."
        )
    return path


@cache
def _parameter_names(backbone: str) -> list[str]:
    with torch.device("meta"):
        model = alexnet() if backbone == "alexnet" else timm.create_model(backbone, num_classes=0)
    return [name for name, _ in model.named_parameters()]


@cache
def _published(backbone: str) -> Path:
    if backbone == "alexnet":
        url = AlexNet_Weights.IMAGENET1K_V1.url
        path = Path(torch.hub.get_dir()) / "checkpoints" / Path(url).name
        try:
            AlexNet_Weights.IMAGENET1K_V1.get_state_dict(check_hash=True, weights_only=True)
        except OSError as error:
            raise FileNotFoundError(f"AlexNet's weights could not be downloaded. Fetch {url} to {path}.") from error
        return path
    if not (repository := getattr(timm.get_pretrained_cfg(backbone), "hf_hub_id", None)):
        raise ValueError(f"timm publishes no weights for {backbone!r}. Set `weights` to a file, or to random.")
    # A stored copy is used without asking the hub, so that a rerun needs no network and keeps its key.
    if isinstance(stored := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(stored)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub client's network errors share no base class
        raise FileNotFoundError(
            f"The weights of {backbone} could not be downloaded. Fetch "
            f"https://huggingface.co/{repository}/resolve/main/model.safetensors and set `weights` to that file, "
            f"or run `hf download {repository} model.safetensors` where there is a network and copy the hub cache."
        ) from error
