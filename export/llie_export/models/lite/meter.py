"""Read a scene from its thumbnail: its level, its floor, its cast and its local brightness.

Levels here run from 0 to 255. Every step is continuous, so nothing switches as the light changes.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from llie.pipelines.lite.stages import GRID, SAMPLES, THUMBNAIL
from llie_export.models.layers import ramp
from llie_export.models.lite.correction import CORRECTIONS, Correction
from llie_export.models.lite.planes import peak_excess

KNOTS = 4
"""The tone curve bends at this many levels, from half of the key to the highlights."""
HIGHLIGHTS = 178.0
_BINS = 16
_BIN_RATIO = 1.45
_KEY_BIN = 8
_SIMILAR = 1.9
"""Cells within this much, in log brightness, share their base. A lamp and the wall beside it do not."""


class Reading(NamedTuple):
    """All that is known of a scene before the user's controls. Each part is N×C×1×1, but for the last."""

    key: Tensor
    """The level of the dark part of the picture."""
    histogram: Tensor
    """The share of the picture at each of `histogram_levels`, without its lamps, bars and masks."""
    darkest: Tensor
    floor: Tensor
    """As much of `darkest` as may be the camera's, and not the scene's."""
    need: Tensor
    """0 for a well-exposed picture, and 1 for a dark or a backlit one."""
    backlit: Tensor
    wide: Tensor
    """1 where lit parts need their share of the tones too."""
    bare: Tensor
    """1 where a few lit things stand in an empty black."""
    barred: Tensor
    """1 for a picture with black bars."""
    floor_tint: Tensor
    cast: Tensor
    """The light's colour, as chroma over luma."""
    colourful: Tensor
    """0 for a grey picture."""
    corrections: Tensor
    most_black: Tensor
    """The level above which the corrections may not lift the darkest cells."""
    base: Tensor
    """N×KNOTS×GRID×GRID: the log brightness around each place that is near each knot's, less the knot's."""

    def flat(self) -> Tensor:
        return torch.cat([part.flatten(1) for part in self], 1)

    @classmethod
    def from_flat(cls, values: Tensor) -> "Reading":
        *scalars, base = values.split(_LENGTHS, 1)
        return cls._make([*(part[..., None, None] for part in scalars), base.unflatten(1, (KNOTS, GRID, GRID))])


_LENGTHS = (1, _BINS, 1, 1, 1, 1, 1, 1, 1, 2, 2, 1, CORRECTIONS, 1, KNOTS * GRID * GRID)
READING = sum(_LENGTHS)


def thumbnail_of(luma: Tensor, chroma: Tensor) -> Tensor:
    """From planes of SAMPLES a side, to N×4×32×32 levels: Y, Cb, Cr, and how far Y rises above its mean in the cell."""
    cell = SAMPLES // THUMBNAIL
    mean = F.avg_pool2d(luma, cell)
    return 255 * torch.cat([mean, F.avg_pool2d(chroma, cell // 2), F.max_pool2d(luma, cell) - mean], 1)


def knots(key: Tensor, floor: Tensor) -> Tensor:
    """N×KNOTS×1×1 levels above the floor, in equal ratios."""
    lowest = (0.5 * (key - floor)).clamp(1.5, 40)
    steps = torch.arange(KNOTS - 1, -1, -1, device=key.device).view(1, -1, 1, 1) / (KNOTS - 1)
    return HIGHLIGHTS * torch.exp(steps * torch.log(lowest * (1 / HIGHLIGHTS)))


def histogram_levels(key: Tensor) -> Tensor:
    """N×1×BINS×1 levels in equal ratios around the key."""
    steps = torch.arange(_BINS, device=key.device).view(1, 1, -1, 1) - _KEY_BIN
    return (key * _BIN_RATIO**steps).clamp(max=255)


def _total(x: Tensor) -> Tensor:
    return x.mean((2, 3), keepdim=True)


def _shares(weights: Tensor) -> Tensor:
    """Weights with a mean of 1."""
    return weights / (_total(weights) + 1e-12)


def _grow(region: Tensor, cells: int = 1) -> Tensor:
    return F.max_pool2d(region, 2 * cells + 1, 1, cells)


class Meter(nn.Module):
    """Takes a thumbnail, and an N×1×32×32 weight in 0..1 for each of its cells."""

    wary: Tensor
    """1 if the network's pairs were evenly dark, so that it must leave night streets to the rule."""

    def __init__(self, fusion: bool) -> None:
        super().__init__()
        self.correction = Correction(fusion)
        self.register_buffer("wary", torch.zeros(()))

    def forward(self, thumbnail: Tensor, weights: Tensor) -> Reading:
        return self.read(thumbnail, weights)[0]

    def read(self, thumbnail: Tensor, weights: Tensor) -> tuple[Reading, list[Tensor]]:
        """Also gives the depth network's features."""
        luma, chroma, relief = thumbnail.split((1, 2, 1), 1)
        luma = luma.clamp(min=0)
        peak = luma + peak_excess(*chroma.split(1, 1))
        picture, unmasked, bars = _picture(luma, relief)
        darkest = _darkest(luma, picture)
        above_floor = (luma - darkest).clamp(min=0)

        # Lamps, windows and a black sky are not what the viewer is trying to see.
        lit = (luma * (1 / 64)).square().square()
        subject = (picture * unmasked + 1e-3) / (1 + lit)
        content = subject * (ramp(above_floor, 0.7, 4) + 0.025)
        key = _key(luma + 0.25 * (peak - luma), content * weights)

        unlit = (picture * unmasked + 1e-3) * (ramp(luma, 150, 90) + 0.01)
        histogram = _histogram(luma, peak, key, _shares(unlit * weights))

        metered = _shares((picture + 1e-3) * weights)
        need, backlit = _need(luma, metered)
        well_lit = ramp(_total(metered * ramp(peak, 70, 110)), 0.04, 0.12)
        of_subject = _shares(subject)
        over_key = above_floor / (key - darkest + 1)
        at_black = _total(of_subject * ramp(over_key, 0.16, 0.08))
        far_above_key = ramp(_total(of_subject * ramp(over_key, 1.8, 3)), 0.05, 0.25)
        wide = torch.maximum(well_lit, far_above_key)

        floor_tint = _total(_shares((picture + 1e-3) * torch.exp(-above_floor)) * chroma)
        colour = _shares(content)
        cast = _total(colour * (chroma - floor_tint) / (above_floor + 0.25 * key))
        colourful = ramp(_total(colour * (peak - luma)) / key, 0.005, 0.03)

        seen = picture * unmasked / (1 + lit)
        facts = _facts(histogram, key, darkest, cast, floor_tint)
        corrections, depth = self.correction(luma, chroma, seen, key, facts)
        lamps = lamps_share(thumbnail, unmasked)
        like_a_street = torch.maximum(ramp(lamps, 0.04, 0.25), ramp(at_black, 0.22, 0.45))
        # A grey black is how a dim room looks. Beside a lamp it is fog.
        wary_black = 48 - 28 * ramp(lamps, 0.003, 0.04)
        # A scene with nothing black in it keeps most of its level, unless all of it could be floor, as a night sky is.
        floor = torch.minimum(torch.minimum(darkest, (0.55 * key).clamp(min=6)), 13 - 8 * backlit)
        astride_an_edge = (relief / (luma + 8)).square().square()  # Such a cell's level is that of neither side.
        base = _base(peak - floor, knots(key, floor), picture / (1 + 2 * astride_an_edge))
        reading = Reading(
            key=key,
            histogram=histogram,
            darkest=darkest,
            floor=floor,
            need=need,
            backlit=backlit,
            wide=wide,
            bare=ramp(at_black, 0.35, 0.65),
            barred=ramp(_total(bars), 0, 1 / THUMBNAIL),
            floor_tint=floor_tint,
            cast=cast,
            colourful=colourful,
            corrections=corrections * (1 - self.wary * like_a_street),
            most_black=120 + self.wary * (wary_black - 120),
            base=base,
        )
        return reading, depth


def _picture(luma: Tensor, relief: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Weights that leave out black bars and boxes, weights that leave out flat privacy masks, and the bars."""
    flat = ramp(relief, 0.3, 0.1)
    black = flat * ramp(luma, 1.2, 0.4)
    bars = torch.maximum(black.amin(2, keepdim=True), black.amin(3, keepdim=True))
    # Much pure black is the scene's own. A little is a box behind a caption.
    boxes = black * ramp(_total(black - bars), 0.12, 0.06)
    inside_masks = 1 - _grow(1 - flat * ramp(luma, 20, 30))
    return 1 - _grow(torch.maximum(bars, boxes)), 1 - _grow(inside_masks, 2), bars


def _need(luma: Tensor, metered: Tensor) -> tuple[Tensor, Tensor]:
    """`Reading.need` and `Reading.backlit`."""
    in_shadow = _total(metered * torch.sigmoid((35 - luma) * (1 / 5)))
    dim = _total(metered * torch.sigmoid((70 - luma) * (1 / 8)))
    backlit = ramp(_total(metered * ramp(luma, 150, 180)), 0.05, 0.11)
    # A sunny scene has shadows too, but much of it lies between them and the highlights.
    midtones = _total(metered * ramp(luma, 50, 70) * ramp(luma, 160, 140))
    allowance = backlit * (0.05 + 0.07 * ramp(midtones, 0.36, 0.2))
    return torch.maximum(ramp(in_shadow + allowance, 0.205, 0.34), ramp(dim, 0.42, 0.75)), backlit


def lamps_share(thumbnail: Tensor, unmasked: Tensor | float = 1) -> Tensor:
    """How much of the picture is lit. Lamps have colour or light what is around them, unlike a burnt-in clock."""
    luma, cb, cr, relief = thumbnail.split(1, 1)
    bright = ramp(luma + peak_excess(cb, cr), 65, 90) * ramp(luma, 150, 120)
    smooth = ramp(relief / (luma.clamp(min=0) + 1), 0.7, 0.5)
    coloured = ramp(luma + relief, 90, 130) * ramp(cb.abs() + cr.abs(), 6, 12)
    return _total(torch.maximum(bright * smooth, coloured) * unmasked)


def _key(level: Tensor, weights: Tensor) -> Tensor:
    """The typical level, found twice, so that cells far brighter than the first finding count for little."""
    logs = torch.log(level + 2)
    rough = _total(_shares(weights) * logs)
    weights = weights * torch.sigmoid(3 * (rough + 0.9 - logs))
    return (_total(_shares(weights) * logs).exp() - 2).clamp(min=0.25)


def _histogram(luma: Tensor, peak: Tensor, key: Tensor, weights: Tensor) -> Tensor:
    """Of the peak, by which the curve goes. Each cell counts by its luma, which is what the curve then scales."""
    peak = peak + 0.01
    position = (torch.log(peak / key) * (1 / math.log(_BIN_RATIO)) + _KEY_BIN).clamp(0, _BINS - 1)
    nearness = (1 - (position - torch.arange(_BINS, device=key.device).view(1, -1, 1, 1)).abs()).clamp(min=0)
    return _total(nearness * (weights * luma / peak))


def _facts(histogram: Tensor, key: Tensor, darkest: Tensor, cast: Tensor, floor_tint: Tensor) -> Tensor:
    """What the network is told of the dark part of the picture, each about as large as 1."""
    bins = _KEY_BIN + 4
    up_to_thrice_the_key = histogram[:, :bins]
    shares = up_to_thrice_the_key / (up_to_thrice_the_key.sum(1, keepdim=True) + 1e-6)
    running_sum = torch.ones(bins - 1, bins, device=key.device).tril()
    darker = (running_sum @ shares.flatten(2))[..., None]
    spread = torch.log((darker + 0.02) / (1.02 - darker))
    levels = [2 * torch.log(key + 1) - 5, torch.log(darkest + 0.3), torch.log(darkest / key + 0.03) + 2]
    return torch.cat([0.5 * spread, *levels, 5 * cast, 2 * floor_tint.clamp(-2, 2)], 1)


def _darkest(luma: Tensor, picture: Tensor) -> Tensor:
    """About the first percentile. The very darkest cells may be a caption's outline."""
    highest = (-luma - 8 * (1 - picture)).flatten(1).topk(14).values
    return -highest[:, 3:, None, None].mean(1, keepdim=True)


def _base(light: Tensor, levels: Tensor, picture: Tensor) -> Tensor:
    """A bilateral grid, with one plane for each knot."""
    offset = levels[:, :1]
    distance = torch.log(light.clamp(min=0) + offset) - torch.log(levels + offset)
    similar = (1 - distance.square() * (1 / _SIMILAR**2)).clamp(min=0).square() * picture
    sums = F.avg_pool2d(torch.cat([similar * distance, similar], 1), THUMBNAIL // GRID)
    weighted, weight = F.avg_pool2d(sums, 3, 1, 1, count_include_pad=False).split(KNOTS, 1)
    return weighted / (weight + 0.03)
