"""Make dark stills and clips from bright photos, each with its noise-free twin.

Pictures are N×3×H×W in 0..1, and every sample draws its own camera. Nothing here waits for the device.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from llie_export.models.lite.footage import Footage
from llie_export.models.lite.planes import LEVEL, chroma_of, colour_differences
from llie_export.training.degradation import Camera, Lighting, quantise, to_stored
from llie_export.training.images import Place
from llie_export.training.images import luma as luma_of
from llie_export.training.random_draws import log_uniform, sometimes, uniform

_MEASURED_SHARE = 0.7
_MOVERS = 3


class Darkroom(nn.Module):
    """Given a camera's `footage`, most samples get that camera's noise and floor."""

    def __init__(self, footage: Footage | None = None) -> None:
        super().__init__()
        self.camera = Camera()
        self.footage = footage

    def expose(self, photos: Tensor, place: Place) -> tuple[Tensor, Tensor]:
        """What a camera without noise would store, and which samples are the measured camera's."""
        stored = to_stored(Lighting(log_uniform(photos, 1.4, 50))(photos, place))
        # Black is lifted by flare or a pedestal, or crushed by the camera's curve.
        tint = torch.exp(0.35 * torch.randn_like(stored[..., :1, :1]))
        floor = uniform(stored, -4, 12).clamp(min=0) * LEVEL * tint
        floor = floor - sometimes(stored, 0.15) * uniform(stored, 0, 0.5) * stored.mean((1, 2, 3), keepdim=True)
        measured = sometimes(stored, _MEASURED_SHARE if self.footage else 0)
        if self.footage:
            floor = torch.where(measured, self.footage.floor * uniform(stored, 0.7, 1.2), floor)
        return floor + stored * (1 - floor), measured

    def record(self, clean: Tensor, measured: Tensor, frames: int = 1) -> tuple[Tensor, Tensor]:
        """8-bit pictures, and their mean over all draws of the noise. A clip's frames are consecutive samples."""

        def each_frame(draw: Tensor) -> Tensor:
            return draw.repeat_interleave(frames, 0)

        level = luma_of(clean).clamp(0, 1)
        strength = log_uniform(measured, 0.25, 8) * LEVEL * ~sometimes(measured, 0.06)
        growth = each_frame(uniform(measured) ** 2) * 8 * level / (1 + 8 * level)
        deviation = each_frame(strength) * (1 + 4 * growth).sqrt() * (1 - 0.7 * level)
        noise = _grain(clean, measured, frames)
        if frames > 1:
            # Fixed-pattern noise, a camera's own averaging and repeated frames give the same noise again and again.
            stays = each_frame(uniform(measured, -5, 1.3).clamp(0, 1))
            noise = noise * (1 - stays).sqrt() + each_frame(noise[::frames].flip(3)) * stays.sqrt()
        noise = noise * deviation
        if self.footage:
            own = self.footage.noise(level) * each_frame(log_uniform(measured, 0.6, 1.4))
            noise = torch.where(each_frame(measured), own, noise)
            deviation = torch.where(each_frame(measured), self.footage.deviation(level), deviation)
        return quantise(clean + noise), _clipped_mean(clean, deviation + 1e-6)

    def compress(self, pictures: Tensor, measured: Tensor) -> Tensor:
        """Some become JPEGs. The measured camera's noise has been through its codec already."""
        shift = (3, 5)  # Cropped and rotated photos have their blocks off the network's grid.
        choice = uniform(pictures) + measured
        shifted = choice < 0.12
        coded = self.camera.jpeg(torch.where(shifted, pictures.roll(shift, (2, 3)), pictures))
        coded = torch.where(shifted, coded.roll((-shift[0], -shift[1]), (2, 3)), coded)
        return torch.where(choice < 0.55, coded, pictures)


def _grain(like: Tensor, cameras: Tensor, frames: int) -> Tensor:
    """Noise of about unit size, correlated between neighbours and colours as demosaicking and processing leave it."""

    def draw(low: float, high: float, power: int = 1) -> Tensor:
        return (low + (high - low) * uniform(cameras) ** power).repeat_interleave(frames, 0)

    def mix(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
        return first * (1 - share).sqrt() + second * share.sqrt()

    white = torch.randn_like(like)
    soft = F.avg_pool2d(F.pad(torch.randn_like(like), (1, 1, 1, 1), "circular"), 2, 1)
    soft = F.avg_pool2d(soft, 2, 1) * (16 / 6)
    grain = mix(white, soft, draw(0, 1))
    grey = luma_of(grain) * draw(0.8, 1.5)
    # A camera's own denoising leaves colour in blotches.
    small, large = (
        F.interpolate(torch.randn_like(like[..., ::step, ::step]), like.shape[2:], mode="bilinear") for step in (6, 12)
    )
    colour = chroma_of(grain * draw(0.15, 1.3) + small * draw(0, 0.9, 3) + large * draw(0, 0.6, 4))
    return grey + colour_differences(colour)


def _clipped_mean(clean: Tensor, deviation: Tensor) -> Tensor:
    """Clipping at black lifts the mean. The denoiser must keep that, since the scene is metered on noisy pixels."""
    z = clean / deviation
    below = 0.5 * (1 + torch.erf(z / math.sqrt(2)))
    return (clean * below + deviation * torch.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)).clamp(max=1)


def animate(pictures: Tensor, frames: int) -> tuple[Tensor, Tensor]:
    """Clips with things that move, appear, or are barely there, as N·frames pictures. Also which of them pan."""
    count, _, side, _ = pictures.shape
    time = torch.arange(frames, device=pictures.device).view(1, frames, 1, 1, 1)
    axis = torch.arange(side, device=pictures.device) + 0.5
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1)

    def velocity(slowest: float, fastest: float) -> Tensor:
        direction = F.normalize(torch.randn(count, 1, 1, 1, 2, device=pictures.device), dim=-1)
        return direction * log_uniform(pictures, slowest, fastest)[:, None]

    def view(source: Tensor, shift: Tensor) -> Tensor:
        where = ((grid + shift) * (2 / side) - 1).flatten(1, 2)
        sampled = F.grid_sample(source, where, "bicubic", "reflection", align_corners=False)
        return sampled.unflatten(2, (frames, -1)).transpose(1, 2)

    # Fine, random texture is where motion looks most like noise, and few photos have much of it.
    rough = sometimes(pictures, 0.4) * log_uniform(pictures, 0.03, 0.3)
    grit = F.interpolate(torch.randn_like(pictures[:, :1, ::2, ::2]), pictures.shape[2:], mode="bicubic")
    pictures = pictures * torch.exp(rough * grit)
    panning = sometimes(pictures, 0.4)
    clips = view(pictures, panning[:, None] * velocity(0.2, 8) * (time - frames / 2))
    for mover in range(1, _MOVERS + 1):
        start = uniform(pictures, -frames, frames)[:, None]
        shift = velocity(0.3, 9) * ((time - start.clamp(min=0)).clamp(min=0) - frames / 3)
        centre = torch.rand(count, 1, 1, 1, 2, device=pictures.device) * side
        radii = torch.stack([log_uniform(pictures, 3, 50), log_uniform(pictures, 3, 50)], -1)
        distance = ((grid + shift - centre) / radii).norm(dim=-1)[:, :, None]
        present = (time >= start) | sometimes(pictures, 0.7)[:, None]
        cover = ((1 - distance) * radii.amin(-1, keepdim=True)).clamp(0, 1) * present
        other = pictures.roll(mover, 0)
        level = pictures.mean((1, 2, 3), keepdim=True) / (other.mean((1, 2, 3), keepdim=True) + 1e-4)
        thing = view(other * level * log_uniform(pictures, 0.5, 2), shift)
        faint = clips * log_uniform(pictures, 0.75, 1.33)[:, None]
        clips = torch.lerp(clips, torch.where(sometimes(pictures, 0.45)[:, None], faint, thing), cover)
    fade = (sometimes(pictures, 0.2) * uniform(pictures, -0.03, 0.03))[:, None]
    return (clips * torch.exp(fade * time)).flatten(0, 1), panning
