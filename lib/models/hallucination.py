"""Lin et al.'s hallucination network (Figure 3): convolutions, then a deconvolution to twice the size."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate


def centred(pixels: Tensor) -> Tensor:
    """Section 5.2's (p − 127) / 255, which spans about ±0.5."""
    return (pixels.float() - 127) / 255


def half_size(size: tuple[int, int]) -> tuple[int, int]:
    """The input size that gives an output of `size`: 114 for 227, 56 for 112."""
    return (size[0] + 1) // 2, (size[1] + 1) // 2


class HallucinationNetwork(nn.Module):
    """Pixels (0 to 255) of `half_size(size)` in, pixels of `size` out.

    The paper does not list its layers; these follow FSRCNN (Dong et al. 2016). With `residual` the network adds
    to the bicubic enlargement, so that a short schedule starts from a usable picture and not from noise.
    """

    def __init__(self, size: tuple[int, int], channels: int, depth: int, residual: bool) -> None:
        super().__init__()
        self.size, self.residual = size, residual
        self.settings = {"channels": channels, "depth": depth, "residual": residual}
        layers: list[nn.Module] = [nn.Conv2d(3, channels, 5, padding=2), nn.LeakyReLU(0.1)]
        for _ in range(depth):
            layers += [nn.Conv2d(channels, channels, 3, padding=1), nn.LeakyReLU(0.1)]
        self.convolutions = nn.Sequential(*layers)
        for layer in layers[::2]:
            nn.init.kaiming_normal_(layer.weight, a=0.1)  # type: ignore[arg-type]
        # A kernel that the stride divides overlaps evenly, which avoids a chequerboard.
        self.deconvolution = nn.ConvTranspose2d(channels, 3, 4, stride=2, padding=1, bias=False)
        nn.init.normal_(self.deconvolution.weight, std=1e-3)

    def forward(self, pixels: Tensor) -> Tensor:
        low = centred(pixels)
        high = self.deconvolution(self.convolutions(low.contiguous(memory_format=torch.channels_last))).float()
        if self.residual:
            high = high + interpolate(low, scale_factor=2, mode="bicubic")
        return 255 * high[..., : self.size[0], : self.size[1]] + 127
