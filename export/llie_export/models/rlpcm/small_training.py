"""Train the small networks on windows that the VAE has encoded once."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from llie_export.models.rlpcm.examples import Example, restyle
from llie_export.models.rlpcm.small import STRIDE, SmallNetworks
from llie_export.training.losses import rms
from llie_export.training.random_draws import sometimes, uniform

_CELL = 4
"""The decoder is scored on means of this many pixels a side, which hold little noise."""
_ROUND_TRIP_SIDE = 144
"""The VAE's decoder does a hundred times the small encoder's work, so each step gives it one window of this side."""
_ROUND_TRIP_WEIGHT = 0.3


class Triples(NamedTuple):
    """N scenes in three versions each: the anchor, a clean picture that is often restyled, and the dark image."""

    pictures: Tensor
    """N×3×3×H×W, in float16."""
    latents: Tensor
    """N×3×4×H/8×W/8, from the VAE."""


def triples(example: Example, encode: Callable[[Tensor], Tensor]) -> Triples:
    # `lite`'s anchors are denoised, by as much as its user asks.
    blurred = F.avg_pool2d(example.anchor, 3, 1, 1, count_include_pad=False)
    anchor = torch.where(sometimes(blurred, 0.4), blurred, example.anchor)
    anchor = torch.lerp(anchor, example.target, uniform(anchor, -1, 2).clamp(0, 1))
    styled = torch.where(sometimes(anchor, 0.7), restyle(example.target), example.target)
    pictures = torch.stack([anchor, styled, example.dark], 1).half()
    return Triples(pictures, _each_version(encode, pictures.float()).float())


@dataclasses.dataclass
class SmallTask:
    network: SmallNetworks
    training: Triples
    held_back: Triples
    batch: int
    stock_decoder: Callable[[Tensor], Tensor] | None
    """The VAE's, frozen. With it, the encoder learns too."""

    def losses(self) -> dict[str, Tensor]:
        index = torch.randint(len(self.training.latents), (self.batch,), device=self.training.latents.device)
        pictures, latents = self.training.pictures[index].float(), self.training.latents[index]
        # A quarter of the batch goes through the small encoder, so the decoder learns to read both encoders.
        quarter = max(1, self.batch // 4)
        with torch.autocast("cuda", torch.bfloat16, enabled=index.is_cuda, cache_enabled=False):
            predicted = _each_version(self._encode, pictures[:quarter]).float()
        mixed = torch.cat([predicted.detach(), latents[quarter:]])
        terms = {"decoder": self._decoder_loss(_cells(pictures), mixed)}
        if self.stock_decoder:
            images, errors = pictures[:quarter].flatten(0, 1), (predicted - latents[:quarter]).flatten(0, 1)
            terms["encoder"] = _distillation_loss(errors, images)
            window = _any_window(images)
            terms["round_trip"] = _round_trip_loss(self.stock_decoder(self._encode(window)), window)
        return terms

    def _encode(self, images: Tensor) -> Tensor:
        return self.network.encoder(images)[0]

    def _decoder_loss(self, pictures: Tensor, latents: Tensor) -> Tensor:
        """z̄ moves from z towards the clean picture's latent, and away from ẑ as it does in the loop's further steps."""
        towards = uniform(pictures, 0, 1.6).clamp(max=1) * sometimes(pictures, 0.85)
        away = uniform(pictures, -0.2, 0.8) * sometimes(pictures, 0.3)

        def moved(versions: Tensor) -> Tensor:
            anchor, styled, dark = versions.unbind(1)
            return anchor + towards * (styled - anchor) + away * (anchor - dark)

        noise = torch.randn_like(latents[:, 0]) * uniform(pictures, -0.25, 0.25).clamp(min=0)
        result = self._decode(moved(latents) + noise, latents[:, 0], pictures[:, 0])
        return rms(result - moved(pictures))

    def _decode(self, latent: Tensor, anchor_latent: Tensor, anchor: Tensor) -> Tensor:
        """`anchor` and the result are means of cells."""
        maps = self.network.decoder(latent, anchor_latent, F.avg_pool2d(anchor, STRIDE // _CELL))
        slope, offset = F.interpolate(maps, anchor.shape[2:], mode="bilinear").split(3, 1)
        return anchor + anchor * slope + offset

    def validate(self) -> dict[str, float]:
        pictures, latents = self.held_back.pictures.float(), self.held_back.latents
        predicted = torch.stack([self._encode(versions) for versions in pictures])
        anchor, styled, _ = _cells(pictures).unbind(1)
        result = self._decode(predicted[:, 1], predicted[:, 0], anchor)
        return {
            "psnr": -20 * rms(result - styled).log10().item(),
            "psnr_of_anchor": -20 * rms(anchor - styled).log10().item(),
            "variance_explained": 1 - ((predicted - latents).square().mean() / latents.var((3, 4)).mean()).item(),
        }


def _distillation_loss(error: Tensor, images: Tensor) -> Tensor:
    """Of the latents of `images`. An error that neighbours share decodes to a wrong colour, so it counts again."""
    error = error * _importance(images)
    return rms(error) + 0.7 * rms(F.avg_pool2d(error, 2)) + 0.7 * rms(F.adaptive_avg_pool2d(error, 2))


def _round_trip_loss(decoded: Tensor, image: Tensor) -> Tensor:
    """It follows the PSNR, so a dark picture's few levels of error count as much as a bright one's many."""
    return _ROUND_TRIP_WEIGHT * ((decoded - image).square().mean() + 1e-5).sqrt().log()


def _importance(images: Tensor) -> Tensor:
    """A weight for each cell of a latent. Most of the decoded error comes from the few cells with high contrast."""
    cell_means = F.interpolate(F.avg_pool2d(images, STRIDE), scale_factor=STRIDE)
    variance = F.avg_pool2d((images - cell_means).square().mean(1, keepdim=True), STRIDE)
    contrast = F.avg_pool2d(variance, 3, 1, 1, count_include_pad=False).sqrt()
    weights = 1 + contrast / (contrast.mean((2, 3), keepdim=True) + 1e-5)
    return weights / weights.square().mean((2, 3), keepdim=True).sqrt()


def _any_window(images: Tensor) -> Tensor:
    """The top left of one of them, as a batch."""
    chosen = torch.randint(len(images), (1,), device=images.device)
    return images[chosen, :, :_ROUND_TRIP_SIDE, :_ROUND_TRIP_SIDE]


def _cells(pictures: Tensor) -> Tensor:
    return _each_version(lambda images: F.avg_pool2d(images, _CELL), pictures)


def _each_version(function: Callable[[Tensor], Tensor], versions: Tensor) -> Tensor:
    return function(versions.flatten(0, 1)).unflatten(0, versions.shape[:2])
