"""Temporal denoising: a running average of the dark frames, which starts again wherever the picture changes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from llie_export.models.layers import conv_relu, zeroed
from llie_export.models.lite.planes import LEVEL, double, halve, repeat

MEMORY = 8
"""Channels at 1/8 size: how many frames the average holds, and what the network chooses to remember."""
_MOST_TRUST = 0.93
"""The average then holds up to 14 frames."""


class Averaged(NamedTuple):
    luma: Tensor
    chroma: Tensor
    memory: Tensor

    @property
    def frames(self) -> Tensor:
        return self.memory[:, :1]


class Average(nn.Module):
    """Takes a frame and the last `Averaged`, which is all zeros at the start of a shot.

    `strength` runs from 0, which forgets the past, to 1. `panning` is 1 while most of the picture moves, which a small
    part of it cannot tell from noise. Both are N×1×1×1.
    """

    def __init__(self) -> None:
        super().__init__()
        self.luma_change = nn.Conv2d(1, 8, 4, 4, bias=False)
        self.chroma_change = nn.Conv2d(2, 4, 2, 2, bias=False)
        self.texture = nn.Conv2d(1, 8, 4, 4, bias=False)
        self.judge = nn.Sequential(conv_relu(40 + MEMORY, 32, 1), conv_relu(32, 16), conv_relu(16, 16, 1))
        self.decide = zeroed(nn.Conv2d(16, MEMORY, 1))
        with torch.no_grad():
            # Trusting at first does harm, and the lesson then learnt is never to trust at all.
            self.decide.get_parameter("bias")[0] = -1
            self.luma_change.weight[0] = 0.25
            self.chroma_change.weight[:2] = 0.5 * torch.eye(2)[..., None, None]
            self.texture.weight -= self.texture.weight.mean((2, 3), keepdim=True)

    def forward(
        self, luma: Tensor, chroma: Tensor, past: Averaged, strength: Tensor | float, panning: Tensor
    ) -> Averaged:
        luma_step, chroma_step = past.luma - luma, past.chroma - chroma
        count, notes = past.memory.split((1, MEMORY - 1), 1)
        seen = self._evidence(luma_step, chroma_step, past.luma)
        evidence = torch.cat([seen, (3 * panning).expand_as(count), count * 0.2, notes], 1)
        trust, notes = self.decide(self.judge(evidence)).split((1, MEMORY - 1), 1)

        kept = count * torch.sigmoid(2 * trust + 1) * (_MOST_TRUST * strength)
        past_share = double(kept / (kept + 1))
        # After a cut, the notes must be those of a first frame too.
        notes = torch.tanh(notes) * (count * strength * 8).clamp(max=1)
        return Averaged(
            luma + luma_step * repeat(past_share, 4),
            chroma + chroma_step * repeat(past_share, 2),
            torch.cat([kept + 1, notes], 1),
        )

    def _evidence(self, luma_step: Tensor, chroma_step: Tensor, past_luma: Tensor) -> Tensor:
        """39 channels at 1/8 size. Noise and motion differ in their ratios, which logs turn into differences."""
        luma_change, texture = self.luma_change(luma_step), self.texture(past_luma)
        changes = torch.cat([luma_change, self.chroma_change(chroma_step)], 1)
        energies, textures, shared = halve(changes.abs()), halve(texture.abs()), halve(changes)
        sizes = torch.log(torch.cat([energies, textures[:, :4], shared.abs()], 1) * (1 / LEVEL) + 0.15)
        # Their signs let the notes add up a faint change over several frames.
        directions = shared[:, :3] / (energies[:, :3] + 0.1 * LEVEL)
        # A slow pan hides in the noise, but its change follows the texture's gradient.
        drift = halve(luma_change * texture) / (energies[:, :8] * textures + (0.2 * LEVEL) ** 2)
        return torch.cat([sizes, directions, drift], 1)
