"""Networks that enlarge a photo to twice its size: Lin et al.'s (Figure 3), and a U-Net."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, pad, pixel_shuffle


def centred(pixels: Tensor) -> Tensor:
    """Section 5.2's (p − 127) / 255, which spans about ±0.5."""
    return (pixels.float() - 127) / 255


def half_size(size: tuple[int, int]) -> tuple[int, int]:
    """The input size that gives an output of `size`: 114 for 227, 56 for 112."""
    return (size[0] + 1) // 2, (size[1] + 1) // 2


def without_chequerboard(detail: Tensor) -> Tensor:
    """The mean of each 2 × 2 block, in which any pattern that repeats every two pixels cancels.

    An enlarging layer makes a block's four pixels with four sets of weights. A loss on pooled features, or on each
    block's maximum, leaves them free to drift apart.
    """
    return avg_pool2d(pad(detail, (0, 1, 0, 1), mode="reflect"), 2, stride=1)


class HallucinationNetwork(nn.Module):
    """Pixels (0 to 255) of `half_size(size)` in, pixels of `size` out.

    The paper does not list its layers; these follow FSRCNN (Dong et al. 2016). With `residual` the network adds
    to the bicubic enlargement, so that a short schedule starts from a usable picture and not from noise.
    """

    def __init__(self, size: tuple[int, int], channels: int, depth: int, residual: bool, smooth: bool = False) -> None:
        super().__init__()
        self.size, self.residual, self.smooth = size, residual, smooth
        self.settings = {"channels": channels, "depth": depth, "residual": residual, "smooth": smooth}
        layers: list[nn.Module] = [nn.Conv2d(3, channels, 5, padding=2), nn.LeakyReLU(0.1)]
        for _ in range(depth):
            layers += [nn.Conv2d(channels, channels, 3, padding=1), nn.LeakyReLU(0.1)]
        self.convolutions = nn.Sequential(*layers)
        for layer in layers[::2]:
            nn.init.kaiming_normal_(layer.weight, a=0.1)  # type: ignore[arg-type]
        self.deconvolution = nn.ConvTranspose2d(channels, 3, 4, stride=2, padding=1, bias=False)
        nn.init.normal_(self.deconvolution.weight, std=1e-3)

    def forward(self, pixels: Tensor) -> Tensor:
        low = centred(pixels)
        high = self.deconvolution(self.convolutions(low.contiguous(memory_format=torch.channels_last))).float()
        if self.smooth:
            high = without_chequerboard(high)
        if self.residual:
            high = high + interpolate(low, scale_factor=2, mode="bicubic")
        return 255 * high[..., : self.size[0], : self.size[1]] + 127


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    first, second = nn.Conv2d(inputs, outputs, 3, stride, 1), nn.Conv2d(outputs, outputs, 3, 1, 1)
    for layer in (first, second):
        nn.init.kaiming_normal_(layer.weight, a=0.1)
    return nn.Sequential(first, nn.LeakyReLU(0.1), second, nn.LeakyReLU(0.1))


class UNet(nn.Module):
    """The same job at three scales, so that it sees a whole wheel at once. It adds to the bicubic enlargement."""

    def __init__(self, size: tuple[int, int], channels: int) -> None:
        super().__init__()
        self.size, self.settings, c = size, {"channels": channels}, channels
        bottom = nn.Sequential(_block(2 * c, 3 * c, 2), _block(3 * c, 3 * c))
        self.down = nn.ModuleList([_block(3, c), _block(c, 2 * c, 2), bottom])
        self.up = nn.ModuleList([_block(5 * c, 2 * c), _block(3 * c, c)])
        self.detail = nn.Conv2d(c, 3 * 4, 3, padding=1, bias=False)
        nn.init.zeros_(self.detail.weight)

    def forward(self, pixels: Tensor) -> Tensor:
        low, skipped = centred(pixels), []
        maps = low.contiguous(memory_format=torch.channels_last)
        for block in self.down:
            skipped.append(maps := block(maps))
        for block, finer in zip(self.up, skipped[-2::-1], strict=True):
            maps = block(torch.cat([interpolate(maps, finer.shape[2:]), finer], 1))
        detail = without_chequerboard(pixel_shuffle(self.detail(maps).float(), 2))
        high = detail + interpolate(low, scale_factor=2, mode="bicubic")
        return 255 * high[..., : self.size[0], : self.size[1]] + 127
