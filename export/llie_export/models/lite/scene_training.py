"""What the scene's network learns: the look of the pairs, and to leave other cameras' scenes to the rule."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from llie.pipelines.base import MAX_GAIN
from llie.pipelines.lite.stages import THUMBNAIL, Controls, LiteSettings
from llie_export.models.layers import ramp
from llie_export.models.lite import look, tone
from llie_export.models.lite.correction import Corrections
from llie_export.models.lite.darkroom import Darkroom
from llie_export.models.lite.examples import PairCrops, Pairs
from llie_export.models.lite.meter import Reading, lamps_share
from llie_export.models.lite.network import Lite, controls_for
from llie_export.models.lite.planes import LEVEL, Planes, chroma_of, from_rgb, halve, to_rgb
from llie_export.models.train import Material
from llie_export.training import losses
from llie_export.training.data import Pair
from llie_export.training.images import everywhere, previews, thumbnails, windows
from llie_export.training.images import luma as luma_of
from llie_export.training.random_draws import log_uniform, sometimes, uniform

_SIDE = 2 * THUMBNAIL
"""Tone is learnt on pictures this small, which have no noise left."""
_FEW = 1 / 3


class SceneLesson:
    """With `exposure`, each reference's brightness is learnt too. Without it, only their average is."""

    def __init__(self, network: Lite, material: Material, pairs: Pairs, batch: int, exposure: bool) -> None:
        device = material.device
        self.meter, self.denoiser, self.batch, self.exposure = network.scene, network.denoiser, batch, exposure
        self.darkroom, self.controls = Darkroom().to(device), controls_for(LiteSettings(), device)
        self.pairs = pairs
        self.previews, self.held_back = _stacked(material.training, device), _stacked(material.held_back, device)
        depth_network = self.meter.correction.depth
        self.has_depth = material.training[0].depth is not None and depth_network is not None
        if depth_network and not self.has_depth:
            depth_network.requires_grad_(False)
        self.photos = previews(material.photos, device) if material.photos else None
        self.night = previews(material.night, device) if material.night else None
        lamplit = lamps_share(_thumbnail(halve(self.previews[:, :3]), noisy=False)) > 0.015
        self.wary = bool(material.photos or material.night) and lamplit.float().mean().item() < _FEW

    def losses(self) -> dict[str, Tensor]:
        self.meter.wary.fill_(self.wary)  # Here, since starting weights bring their own.
        crops = self.pairs.draw(self.batch)
        low, high, depth = thumbnails(self.previews, crops.view).split(3, 1)
        others = self._other_scenes()
        pictures = torch.cat([_thumbnail(low), _cluttered(low), *map(_thumbnail, others)])
        reading, features = self.meter.read(pictures, torch.ones_like(pictures[:, :1]))
        sizes = (self.batch, self.batch, len(pictures) - 2 * self.batch)
        own, cluttered, other = (Reading(*parts) for parts in zip(*(p.split(sizes) for p in reading), strict=True))

        terms = self._errors(own, low, high, crops)
        terms["clutter"] = 0.1 * (own.corrections - cluttered.corrections).abs().mean()
        if others:
            # A floor or a black sky marks a scene as another camera's. One with neither may be as the pairs are.
            unlike = torch.maximum(ramp(other.darkest, 1.5, 3), other.wide)
            terms["rule"] = (unlike * (0.15 * other.corrections.abs() + 0.3 * other.corrections.square())).mean()
        if self.has_depth:
            terms["depth"] = 0.5 * self._depth_error([level[: self.batch] for level in features], depth)
        return terms

    def _errors(self, reading: Reading, low: Tensor, high: Tensor, crops: PairCrops) -> dict[str, Tensor]:
        """Of the automatic result, and of the one at each reference's own gain."""
        chosen = look.choose(reading, self.controls)
        automatic = _toned(from_rgb(low), chosen)
        at_gain = _toned(from_rgb(low), look.choose(reading, self._at_gain(_mean(high) / _mean(low))))
        matching = _mean(high) / _mean(automatic)
        # Only pixels at full size show what a steep curve does to the noise that is left.
        close_up = self._close_up(crops, chosen) * matching
        shifts = Corrections.of(reading.corrections).exposure
        unevenness = 0 if self.exposure else 0.3 * (shifts - shifts.mean()).abs().mean()
        return {
            "look": losses.rms(automatic * matching - high) + 0.002 * reading.corrections.square().mean(),
            "texture": 0.25 * (1 - losses.ssim(close_up, crops.references, stride=3)),
            "level": 0.5 * losses.rms(at_gain - high),
            "exposure": (1 if self.exposure else 0.3) * losses.rms(automatic - high) + unevenness,
        }

    def _close_up(self, crops: PairCrops, chosen: look.Look) -> Tensor:
        with torch.no_grad():
            clean = self.denoiser(*crops.noisy, None, chosen.denoising)
        y, x = (axis.mean((2, 3), keepdim=True) for axis in crops.view.place)
        at_centre = F.grid_sample(chosen.curves, 2 * torch.cat([x, y], 3) - 1, "bilinear", "border", False)
        return _toned(clean, chosen._replace(curves=at_centre.expand_as(chosen.curves)))

    def validate(self) -> dict[str, float]:
        if not self.has_depth:
            return {}
        low, _, depth = halve(self.held_back).split(3, 1)
        features = self.meter.read(_thumbnail(low, noisy=False), torch.ones_like(halve(depth)))[1]
        mean_map = F.avg_pool2d(self.previews[:, 6:].mean(0, keepdim=True), 8)
        return {
            "depth_mse": self._depth_error(features, depth).item(),
            "mean_map_mse": (F.avg_pool2d(depth, 4) - mean_map).square().mean().item(),
        }

    def _at_gain(self, gain: Tensor) -> Controls:
        return self.controls._replace(fixed=torch.ones_like(gain), gain=gain.clamp(1, MAX_GAIN))

    def _depth_error(self, features: list[Tensor], depth: Tensor) -> Tensor:
        assert self.meter.correction.depth is not None
        return F.mse_loss(self.meter.correction.depth.decode(features), F.avg_pool2d(depth, 4))

    def _other_scenes(self) -> list[Tensor]:
        scenes = []
        if self.photos is not None:
            photos = windows(self.photos, max(self.batch // 2, 1), _SIDE)
            scenes.append(self.darkroom.expose(photos, everywhere(photos))[0].clamp(0, 1))
            scenes.append(_lit_at_night(photos))
            few = photos[: max(self.batch // 8, 1)]
            scenes.append(log_uniform(few, 0.3, 30) * LEVEL * (1 + uniform(few) ** 3 * few))  # Bare skies and walls.
        if self.night is not None:
            night = windows(self.night, max(self.batch // 3, 1), _SIDE)
            scenes.append(night * log_uniform(night, 0.5, 1.5))
        return scenes


def _toned(planes: Planes, chosen: look.Look) -> Tensor:
    return to_rgb(tone.apply(planes, chosen.curves, chosen.grade, tone.whole(planes.luma)))


def _lit_at_night(photos: Tensor) -> Tensor:
    """Lit things in a black night, as a camera that exposes for them gives it."""
    patches = torch.randn_like(photos[:, :1, :4, :4]) * 4 + uniform(photos, -3, 1)
    lit = torch.sigmoid(F.interpolate(patches, photos.shape[2:], mode="bicubic"))
    contrast = (luma_of(photos) + LEVEL) ** uniform(photos, 0, 2)
    return photos * contrast * (lit + log_uniform(photos, 0.003, 0.2)).clamp(max=1) + uniform(photos, 0, 1.5) * LEVEL


def _stacked(pairs: Sequence[Pair], device: torch.device) -> Tensor:
    """N×7×128×128: the dark photo, the reference, and the depth or zeros."""
    low, high = previews([pair.low for pair in pairs], device), previews([pair.high for pair in pairs], device)
    maps = [pair.depth for pair in pairs if pair.depth is not None]
    return torch.cat([low, high, previews(maps, device) if maps else torch.zeros_like(low[:, :1])], 1)


def _thumbnail(pictures: Tensor, flat: Tensor | None = None, noisy: bool = True) -> Tensor:
    """As the meter's, with the noise that its few samples leave. The `flat` parts have none."""
    small = halve(pictures) / LEVEL
    relief = torch.ones_like(small[:, :1]) if flat is None else (halve(flat) < 1).float()
    if noisy:
        small = small + relief * torch.randn_like(small) * (0.3 + 0.04 * small) * uniform(small)
    return torch.cat([luma_of(small), chroma_of(small), relief], 1)


def _cluttered(low: Tensor) -> Tensor:
    """The thumbnail with a clock, black bars, a privacy mask or a lamp, none of which should change the look."""
    y, x = everywhere(low)
    kind = uniform(low, 0, 4).floor()
    along = torch.where(sometimes(low, 0.5), x, y)
    along = torch.where(sometimes(low, 0.5), along, 1 - along)
    clock = (kind == 0) & ((x - uniform(low)).abs() < uniform(low, 0.03, 0.2)) & ((y - uniform(low)).abs() < 0.05)
    bars = (kind == 1) & ((along - 0.5).abs() > uniform(low, 0.35, 0.46))
    mask = (kind == 2) & (along < uniform(low, 0.1, 0.4))
    pictures = torch.where(clock, uniform(low, 0.4, 1), low * ~bars)
    pictures = torch.where(mask, uniform(low, 0.15, 0.7), pictures)
    from_lamp = ((x - uniform(low)).square() + (y - uniform(low)).square()) / uniform(low, 0.02, 0.09).square()
    lamp_colour = 1 - 0.5 * uniform(low) * torch.rand_like(low[..., :1, :1])
    pictures = pictures + (kind == 3) * lamp_colour * torch.exp(-from_lamp.square())
    return _thumbnail(pictures, (bars | mask).float())


def _mean(pictures: Tensor) -> Tensor:
    return pictures.mean((1, 2, 3), keepdim=True) + 1e-4
