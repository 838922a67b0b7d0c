"""Wrap an image-to-image network in a pixel format and its own padding, as the one stage of a standalone file."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from llie.bundle.standalone import IMAGE, RESULT
from llie.errors import SettingError
from llie.pipelines.formats import PixelFormat
from llie_export.graph import formats
from llie_export.graph.recipe import Recipe, StageRecipe
from llie_export.graph.standalone import Wanted


@dataclass(frozen=True)
class ImageNetwork:
    """A network with no controls and no memory."""

    model: str
    module: nn.Module
    """From a 1×T×3×H×W window of RGB in 0..1 to the middle frame's 1×3×H×W, not yet clamped."""
    multiple: int
    ranges: Mapping[str, tuple[int, int]]
    """Of H and W."""
    source: Mapping[str, str]
    frames: int = 1
    fp32_modules: tuple[str, ...] = ()
    costly: bool = False
    """As in a `StageRecipe`."""


class Framed(nn.Module):
    def __init__(self, network: ImageNetwork, pixel_format: PixelFormat | None) -> None:
        super().__init__()
        self.network = network.module
        self.description, self.pixel_format = network, pixel_format

    def forward(self, pixels: Tensor) -> Tensor:
        planes = formats.unpack(pixels, self.pixel_format)
        height, width = planes.shape[2:]
        padded = self._mirrored(self._mirrored(planes, 2, "H"), 3, "W")
        # One image at a time, since a network may mix the images of a batch. Each is a still, which fills its window.
        windows = (torch.stack([image] * self.description.frames, 1) for image in padded.split(1))
        results = torch.cat([self.network(window) for window in windows])
        return formats.pack(results[:, :, :height, :width], self.pixel_format, pixels)

    def _mirrored(self, planes: Tensor, axis: int, symbol: str) -> Tensor:
        """Grown along one axis as the runtime grows it. ONNX's Pad cannot mirror a small image more than once."""
        length, multiple = planes.shape[axis], self.description.multiple
        least, greatest = self.description.ranges[symbol]
        if least == greatest and isinstance(length, int) and length == least:
            return planes
        blocks = torch.sym_max(least // multiple, (length + multiple - 1) // multiple)
        padded = least if least == greatest else blocks * multiple
        period = (torch.full((), length) * 2 - 2).clamp(min=1)
        # Only the widest margin that any size needs is gathered, since a CPU gathers columns one value at a time.
        widest = padded - length if isinstance(length, int) else max(least, multiple)
        position = (torch.arange(widest) + length) % period
        margin = planes.index_select(axis, torch.minimum(position, period - position))
        return torch.cat([planes, margin], axis).narrow(axis, 0, padded)


def recipe(network: ImageNetwork, wanted: Wanted) -> Recipe:
    """Its batch is fixed, at 1 unless another is wanted."""
    if wanted.stream:
        raise SettingError(f"A standalone {network.model} keeps no state. Leave --stream out, or export a bundle.")
    if controls := [*wanted.inputs, *wanted.options]:
        raise SettingError(f"{network.model} has no control {controls[0]!r}. Leave it out.")
    batch = wanted.batch or 1

    def feed(frame: np.ndarray) -> dict[str, np.ndarray]:
        return {IMAGE: np.stack([wanted.encode(np.roll(frame, shift, 1)) for shift in range(batch)])}

    stage = StageRecipe(
        "network",
        Framed(network, wanted.pixel_format),
        inputs={IMAGE: wanted.spec(batch)},
        outputs={RESULT: wanted.spec(batch)},
        feed=feed,
        ranges={symbol: _span(network, wanted, symbol) for symbol in "HW"},
        fp32_modules=tuple(f"network.{name}" for name in network.fp32_modules),
        sums=True,
        sensitive=True,
        costly=network.costly,
    )
    return Recipe(network.model, "standalone", wanted.multiple, [stage], network.source)


def _span(network: ImageNetwork, wanted: Wanted, symbol: str) -> tuple[int, int]:
    """The least and greatest side of the file's pictures."""
    least, greatest = network.ranges[symbol]
    if least != greatest:
        return wanted.multiple, greatest
    side = dict(zip("WH", wanted.size or (), strict=False)).get(symbol, greatest)
    if side > greatest or side % wanted.multiple:
        size = "×".join(str(network.ranges[axis][1]) for axis in "WH")
        raise SettingError(f"{network.model} takes at most {size}. Give a --size within that, and even for YUV.")
    return side, side
