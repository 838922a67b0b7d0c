"""The losses and scores of the denoiser and the running average."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from llie_export.models.lite.average import MEMORY, Average, Averaged
from llie_export.models.lite.denoiser import Denoiser
from llie_export.models.lite.examples import FRAMES, Clips, PairCrops, Pairs, Photos, StoredClips, in_tone
from llie_export.models.lite.planes import LEVEL, Planes, halve, to_rgb
from llie_export.training import losses

_SCORED_FRAMES = (3, 9)
_PAIRS_SHARE = 0.5
_USES_OF_A_CLIP = 20
_MOST_STORED_PIXELS = 250_000_000


class Examples(NamedTuple):
    photos: Photos
    pairs: Pairs | None


class DenoiserLesson:
    def __init__(
        self, denoiser: Denoiser, average: Average, training: Examples, held_back: Examples, batch: int, steps: int
    ) -> None:
        self.denoiser, self.average, self.examples = denoiser, average, training
        self.pair_count = math.ceil(batch * _PAIRS_SHARE) if training.pairs else 0
        self.photo_count, self.clip_count = max(1, batch - self.pair_count), max(1, batch // 3)
        most = _MOST_STORED_PIXELS // (FRAMES * training.photos.side**2)
        self.clips = StoredClips(training.photos, min(most, math.ceil(steps * self.clip_count / _USES_OF_A_CLIP)))
        validation_count = min(4 * batch, 128)
        self.held_back_stills = held_back.photos.stills(validation_count)
        self.held_back_clips = held_back.photos.clips(validation_count // 2)
        self.held_back_pairs = held_back.pairs.draw(validation_count) if held_back.pairs else None

    def losses(self) -> dict[str, Tensor]:
        noisy, clean = self.examples.photos.stills(self.photo_count)
        clips = self.clips.draw(self.clip_count)
        scored, streamed = _frames(clips.clean, _SCORED_FRAMES), self._stream(clips)
        # A clip's frame may also come alone, as a still or with temporal denoising off.
        singly = self.denoiser(*_frames(clips.noisy, _SCORED_FRAMES), None, 1)
        terms = {
            "stills": 0.7 * _loss(_join(self.denoiser(*noisy, None, 1), singly), _join(clean, scored)),
            "clips": 0.4 * _loss(streamed, scored),
            # An average that does worse than a single frame, or leaves a trail, costs more than it gains elsewhere.
            "harm": 0.25 * F.relu(_error(streamed, scored) - _error(singly, scored).detach()).mean(),
        }
        if self.examples.pairs:
            crops = self.examples.pairs.draw(self.pair_count)
            result = self._in_tone(crops)
            error = losses.rms(result - crops.references)
            terms["pairs"] = error + 0.5 * (1 - losses.ssim(result, crops.references, stride=3))
        return terms

    def validate(self) -> dict[str, float]:
        noisy, clean = self.held_back_stills
        psnr = _psnr(self.denoiser(*noisy, None, 1), clean)
        if crops := self.held_back_pairs:
            errors = (self._in_tone(crops) - crops.references).square().mean((1, 2, 3))
            psnr = (psnr - 10 * torch.log10(errors + LEVEL**2).mean().item()) / 2
        clips = self.held_back_clips
        scored = _frames(clips.clean, _SCORED_FRAMES)
        singly = self.denoiser(*_frames(clips.noisy, _SCORED_FRAMES), None, 1)
        return {"denoised_psnr": psnr, "temporal_gain": _psnr(self._stream(clips), scored) - _psnr(singly, scored)}

    def _in_tone(self, crops: PairCrops) -> Tensor:
        return in_tone(to_rgb(self.denoiser(*crops.noisy, None, 1)), crops.tones)

    def _stream(self, clips: Clips) -> Planes:
        """The results for the scored frames."""
        lumas, chromas = (plane.unflatten(0, (-1, FRAMES)).unbind(1) for plane in clips.noisy)
        count, _, height, width = lumas[0].shape
        memory = lumas[0].new_zeros(count, MEMORY, height // 8, width // 8)
        past = Averaged(torch.zeros_like(lumas[0]), torch.zeros_like(chromas[0]), memory)
        averages = []
        for luma, chroma in zip(lumas, chromas, strict=True):
            past = self.average(luma, chroma, past, 1, clips.panning)
            averages.append(past)
        scored = Averaged(*map(torch.cat, zip(*(averages[index] for index in _SCORED_FRAMES), strict=True)))
        return self.denoiser(scored.luma, scored.chroma, scored.frames, 1)


def _frames(clips: Planes, indices: Sequence[int]) -> Planes:
    return Planes(*(torch.cat([plane[index::FRAMES] for index in indices]) for plane in clips))


def _join(first: Planes, second: Planes) -> Planes:
    return Planes(torch.cat([first.luma, second.luma]), torch.cat([first.chroma, second.chroma]))


def _as_seen(result: Planes, clean: Planes) -> tuple[Tensor, Tensor, Tensor]:
    """Both lumas and the chroma's error, brightened about as they will be, so that errors count as they will show."""
    floor = 0.8 * F.avg_pool2d(clean.luma, 8).amin((1, 2, 3), keepdim=True).clamp(max=8 * LEVEL)
    light = (clean.luma - floor).clamp(min=0)
    gain = (0.5 / (light.mean((1, 2, 3), keepdim=True) + 1e-4)).clamp(1, 36)
    factor = gain / (1 + (gain - 1) * light)
    chroma_error = (result.chroma - clean.chroma) * halve(factor)
    return (result.luma - floor) * factor, (clean.luma - floor) * factor, chroma_error


def _squared_error(luma_error: Tensor, chroma_error: Tensor) -> Tensor:
    """For each picture, about that of its red, green and blue."""
    return luma_error.square().mean((1, 2, 3)) + 1.9 * chroma_error.square().mean((1, 2, 3))


def _psnr(result: Planes, clean: Planes) -> float:
    luma, target, chroma_error = _as_seen(result, clean)
    return -10 * torch.log10(_squared_error(luma - target, chroma_error) + LEVEL**2).mean().item()


def _error(result: Planes, clean: Planes) -> Tensor:
    """For each picture. The log gives nearly clean ones their say, which keeps their texture. Blotches count more."""
    luma, target, chroma_error = _as_seen(result, clean)
    error = luma - target
    blotches = _squared_error(F.avg_pool2d(error, 4), 1.5 * F.avg_pool2d(chroma_error, 2))
    return torch.log1p((_squared_error(error, chroma_error) + blotches) / (2 * LEVEL) ** 2)


def _texture(luma: Tensor) -> Tensor:
    """The strength of the fine detail in each block of 8×8."""
    down, across = luma.diff(dim=2)[..., 1:], luma.diff(dim=3)[..., 1:, :]
    return (F.avg_pool2d(down.square() + across.square(), 8) + LEVEL**2).sqrt()


def _loss(result: Planes, clean: Planes) -> Tensor:
    luma, target, _ = _as_seen(result, clean)
    # The least error comes from smoothing whatever is uncertain, which looks like wax.
    waxiness = (_texture(luma) - _texture(target)).abs().mean()
    return 0.05 * _error(result, clean).mean() + 0.5 * (1 - losses.ssim(luma, target, stride=3)) + waxiness
