"""The UNet's upsampling layer, in a quarter of the arithmetic."""

from collections.abc import Iterable

from torch import Tensor, nn
from torch.nn import functional as F

_ROWS, _COLUMNS = 2, 3


class Upsampler(nn.Module):
    """The same result as doubling each pixel, cropping, and then the 3×3 convolution `conv`.

    That multiplies each pixel by each tap four times. Here each tap is a 1×1 convolution before the doubling.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.bias = conv.bias
        taps = conv.weight.detach().flatten(2).unbind(2)
        self.taps = nn.ParameterList(tap[..., None, None].contiguous() for tap in taps)

    def forward(self, x: Tensor, height: int, width: int) -> Tensor:
        """An odd side was rounded up on the way down. The crop picks the same pixels as diffusers' resize to it."""
        centre = 4
        products = [F.conv2d(x, tap, self.bias if index == centre else None) for index, tap in enumerate(self.taps)]
        rows = (_double_and_sum(products[first : first + 3], _COLUMNS, width) for first in (0, 3, 6))
        return _double_and_sum(rows, _ROWS, height)


def _double_and_sum(products: Iterable[Tensor], axis: int, length: int) -> Tensor:
    """Along one axis, from the products with the taps before, on and after a pixel."""
    scale = (2.0, 1.0) if axis == _ROWS else (1.0, 2.0)
    before, on, after = (F.interpolate(product, scale_factor=scale) for product in products)
    other_axis = (0, 0) if axis == _ROWS else ()
    before = F.pad(before.narrow(axis, 0, length - 1), (*other_axis, 1, 0))
    after = F.pad(after.narrow(axis, 1, length - 1), (*other_axis, 0, 1))
    return before + on.narrow(axis, 0, length) + after
