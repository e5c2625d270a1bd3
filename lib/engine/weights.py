"""Finding a backbone's starting weights. Weights that cannot be had are an error, never a random start."""

import inspect
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError, safe_open
from torchvision.models import AlexNet_Weights, alexnet

from lib.system.processes import progress_bar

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
    # Without a head timm loads leniently: it leaves at random what the file lacks, and ignores what it has in excess.
    needed, possible = _weight_names(backbone)
    advice = "Set `backbone` to the model that it was saved from."
    if absent := [name for name in needed if name not in names]:
        raise ValueError(f"{path} lacks {len(absent)} of {backbone}'s weights, such as {absent[0]}. {advice}")
    tops = {name.partition(".")[0] for name in needed}
    if excess := sorted(name for name in names - possible if name.partition(".")[0] in tops):
        raise ValueError(f"{path} has {len(excess)} weights that {backbone} has not, such as {excess[0]}. {advice}")
    return path


@cache
def _weight_names(backbone: str) -> tuple[list[str], set[str]]:
    """The parameters without a head, and all that a file of this model may hold."""
    with torch.device("meta"):
        bare, whole = (
            alexnet() if backbone == "alexnet" else timm.create_model(backbone, num_classes=n) for n in (0, 2)
        )
    return [name for name, _ in bare.named_parameters()], {*whole.state_dict(), *dict(whole.named_buffers())}


def _bar(name: str = "", **settings: Any) -> Any:
    """`name` is the hub's own addition to tqdm's settings."""
    return progress_bar(None, **settings | {"leave": False})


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
    # The hub's own bar is a widget, which would stay in the notebook. Its early versions take no other.
    bar: dict[str, Any] = {"tqdm_class": _bar} if "tqdm_class" in inspect.signature(hf_hub_download).parameters else {}
    try:
        return Path(hf_hub_download(repository, "model.safetensors", **bar))
    except Exception as error:  # the hub client's network errors share no base class
        raise FileNotFoundError(
            f"The weights of {backbone} could not be downloaded. Fetch "
            f"https://huggingface.co/{repository}/resolve/main/model.safetensors and set `weights` to that file, "
            f"or run `hf download {repository} model.safetensors` where there is a network and copy the hub cache."
        ) from error
