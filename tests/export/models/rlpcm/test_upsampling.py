"""The UNet's upsampling layer is diffusers', in less arithmetic."""

import pytest
import torch
from diffusers.models.upsampling import Upsample2D

from llie_export.models.rlpcm.upsampling import Upsampler


@pytest.mark.parametrize("size", [(2, 2), (6, 8), (5, 8), (6, 7), (43, 75)])
def test_it_equals_diffusers_layer_at_even_and_odd_sides(size):
    stock = Upsample2D(5, use_conv=True)
    x = torch.randn(3, 5, *((side + 1) // 2 for side in size))
    torch.testing.assert_close(Upsampler(stock.conv)(x, *size), stock(x, size))
