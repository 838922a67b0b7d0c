"""The depth-fused network that corrects the meter's rule. It learns a look from pairs; untrained, it gives 0."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from llie_export.models.depth import DepthNetwork
from llie_export.models.fusion import Fusion
from llie_export.models.layers import conv_relu, zeroed


class Corrections(NamedTuple):
    """Each is N×C×1×1, in −1..1."""

    exposure: Tensor
    floor: Tensor
    curve: Tensor
    """At black, and at each knot."""
    local_contrast: Tensor
    balance: Tensor
    tint: Tensor
    pallor: Tensor
    grey_shadows: Tensor
    faint_colour: Tensor
    curve_by_level: Tensor
    """What is added to `curve` as the result gets brighter."""
    mean_level: Tensor
    """What the colour's treatment does to the mean level, which the curve alone does not show."""

    @classmethod
    def of(cls, values: Tensor) -> "Corrections":
        return cls(*values.split(_LENGTHS, 1))


_LENGTHS = (1, 1, 5, 1, 1, 2, 1, 1, 1, 5, 1)
CORRECTIONS = sum(_LENGTHS)
_WIDTH = 32
_FACTS = 18
_IMPRESSIONS = 16
"""Few, since a few hundred scenes are soon learnt by heart from their looks."""


class Correction(nn.Module):
    def __init__(self, fusion: bool) -> None:
        super().__init__()
        self.depth = DepthNetwork((16, _WIDTH, _WIDTH)) if fusion else None
        if self.depth:
            zeroed(self.depth.head)
        self.encode = nn.Sequential(conv_relu(4, 16, stride=2), conv_relu(16, _WIDTH, stride=2))
        self.fusion = Fusion(_WIDTH, _WIDTH) if fusion else None
        self.summarise = nn.Sequential(conv_relu(_WIDTH, _WIDTH, stride=2), nn.Conv2d(_WIDTH, _IMPRESSIONS, 1))
        self.think = nn.Sequential(conv_relu(_IMPRESSIONS + _FACTS, 64, 1), conv_relu(64, 64, 1))
        self.answer = zeroed(nn.Conv2d(64, CORRECTIONS, 1))

    def forward(
        self, luma: Tensor, chroma: Tensor, subject: Tensor, key: Tensor, facts: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The corrections, which hold for the whole picture, and the depth features. Only the `subject` is seen."""
        brightness = torch.log(luma / key + 0.25).clamp(max=2)
        seen = torch.cat([brightness, 4 * chroma / (luma + 0.5 * key)], 1) * subject
        features = self.encode(torch.cat([seen, subject - 1], 1))
        depth = self.depth(seen) if self.depth else []
        if self.fusion:
            # The depth network answers to its teacher alone. Given the tone's gradient too, it never learns depth.
            features = self.fusion(features, depth[1].detach())
        features = F.dropout2d(features, 0.1, self.training)

        present = F.avg_pool2d(subject, 8)
        summary = (self.summarise(features) * present).mean((2, 3), keepdim=True)
        summary = summary / (present.mean((2, 3), keepdim=True) + 0.01)
        summary = F.dropout(summary, 0.3, self.training)
        return torch.tanh(self.answer(self.think(torch.cat([summary, facts], 1)))), depth
