"""The tone curve that raises a scene's key by a given factor, and the gain that it gives the mean level.

The curve is the light L that a pixel is taken to be under: the result is the pixel over L. L is linear in the pixel's
own brightness between knots. That needs no log or power at full size, and a lamp cannot dim the wall beside it.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from llie.pipelines.lite.stages import Controls
from llie_export.models.layers import ramp
from llie_export.models.lite.correction import Corrections
from llie_export.models.lite.meter import HIGHLIGHTS, KNOTS, Reading, histogram_levels, knots
from llie_export.models.lite.planes import LEVEL

CURVES = KNOTS + 2
MAX_AUTOMATIC_GAIN = 40
FULL_EFFECT = 2.2
"""The raising from which the floor, the colour and the noise get all of their treatment."""
STOP = math.log(2) / 2.2
"""In log gain: stored values go as light to the power 1/2.2."""
_BLACK = 10.0
"""The level to which the darkest cells go."""
_STEEPEST_TOE = 6.0
_LOCAL_CONTRAST = 0.9
"""How much of its own contrast detail keeps where the curve compresses."""
_CLARITY = 0.22
"""How much more it gets."""


class Curve(NamedTuple):
    terms: Tensor
    """N×CURVES×GRID×GRID. For a brightness p, L is c₀ + c₁·p + c₂·min(p, knot₀) + c₃·min(p, knot₁) + …"""
    floor: Tensor
    """In levels. It is negative for a camera that crushes its blacks."""
    lowest: Tensor
    """A negative floor lifts pure black too, or shadows would be mottled. Black bars forbid that."""
    effect: Tensor
    """From 0, which leaves the picture alone, to 1."""


def above(floor: Tensor, lowest: Tensor, luma: Tensor) -> Tensor:
    """Pure black goes to `lowest`, whatever the floor."""
    return torch.maximum(torch.minimum(luma - floor, luma * _STEEPEST_TOE), lowest)


def curve_for(reading: Reading, log_raising: Tensor, controls: Controls) -> Curve:
    change = Corrections.of(reading.corrections)
    raising = log_raising.exp()
    effect = ramp(log_raising, 0, math.log(FULL_EFFECT))

    # In a backlit scene the curve is back at the input by the highlights, which were exposed as they should be.
    white = 255 - (255 - HIGHLIGHTS) * reading.backlit * ramp(reading.need, 0, 0.5)
    key = torch.minimum(reading.key, 0.8 * white)
    wanted = key + _soft_limit(key * (raising - 1), white - key)
    rules_floor = _floor(reading, wanted, controls) * effect
    crushed = 0.5 * reading.key.clamp(max=12) * effect
    floor = rules_floor + (change.floor * (rules_floor + crushed)).minimum(0.04 * reading.key * effect)
    # What is barely above the floor is noise, or an empty sky, and is not taken all the way to the target.
    shapely = ramp(reading.key - reading.darkest, 0.8, 2)
    steepest = (14 + (MAX_AUTOMATIC_GAIN - 14) * shapely) * torch.exp(STOP * controls.ev)
    steepest = torch.lerp(steepest, 3 * raising, controls.fixed)
    light_at_key = torch.maximum((key - floor) / wanted, 1 / torch.minimum(steepest, 3 * raising).clamp(min=1))

    levels = knots(reading.key, reading.floor)
    even, local = _lights(reading, levels, (key - floor).clamp(min=0.1) / white, light_at_key, white, change)
    learnt = _learnt_factor(change, effect, wanted)
    floor = torch.maximum(floor, torch.minimum(_fogless_floor(reading, even * learnt, levels), rules_floor))
    lights = local * (learnt * torch.exp(-controls.shadows * _in_shadow(effect)))
    lowest = (-floor).clamp(min=0) * (1 - reading.barred)
    return Curve(_as_terms(lights, levels * LEVEL, 1 - floor * LEVEL), floor, lowest, effect)


def mean_gains(reading: Reading, log_raisings: Tensor, controls: Controls) -> Tensor:
    """What each of 1×1×1×K raisings does to the mean level, before `shadows`."""
    evenly_lit = reading._replace(base=torch.zeros_like(reading.base[:, :, :1, :1]))
    curve = curve_for(evenly_lit, log_raisings, controls._replace(shadows=torch.zeros_like(controls.shadows)))
    levels, shares = histogram_levels(reading.key) * LEVEL, reading.histogram.transpose(1, 2)
    brightness = above(curve.floor * LEVEL, curve.lowest * LEVEL, levels)
    at_black, slope, bends = curve.terms.split((1, 1, KNOTS), 1)
    bent = bends * torch.minimum(brightness, knots(reading.key, reading.floor) * LEVEL)
    results = brightness / (at_black + slope * brightness + bent.sum(1, keepdim=True))
    gains = ((shares * results).sum(2, keepdim=True) + 1e-6) / ((shares * levels).sum(2, keepdim=True) + 1e-6)
    return gains * torch.exp(0.3 * curve.effect * Corrections.of(reading.corrections).mean_level)


def _soft_limit(x: Tensor, room: Tensor) -> Tensor:
    """About x, up to four fifths of the room. The rest is given up slowly."""
    limit = room * (0.82 + 0.16 * x / (x + 5 * room))
    return x / (1 + (x / limit).square().square()).sqrt().sqrt()


def _floor(reading: Reading, wanted: Tensor, controls: Controls) -> Tensor:
    """Cameras and flare leave black at 2 to 12 levels, which the gain would turn into fog."""
    black = _BLACK * (1 - 0.25 * reading.wide)
    left = black * (reading.key - reading.darkest).clamp(min=0) / (wanted - black).clamp(min=1)
    # A fixed gain is a factor on the level, so it never takes all of a flat picture for floor.
    most = torch.minimum(reading.floor, 0.55 * reading.key + 16 * (1 - controls.fixed))
    return torch.minimum((reading.darkest - left).clamp(min=0), most)


def _fogless_floor(reading: Reading, lights: Tensor, levels: Tensor) -> Tensor:
    """The lowest floor that keeps the darkest cells from turning to fog, whatever the network has learnt."""
    at_black, at_knot = lights[:, :1], lights[:, 1:2]
    rise = (at_knot - at_black) / levels[:, :1]
    return reading.darkest - reading.most_black * at_black / (1 - reading.most_black * rise).clamp(min=0.2)


def _lights(
    reading: Reading, levels: Tensor, key: Tensor, at_key: Tensor, white: Tensor, change: Corrections
) -> tuple[Tensor, Tensor]:
    """L at black and at each knot: for an evenly lit scene, and for each place of this one.

    `key` is a share of `white`.
    """
    at_black = ((at_key - key) / (1 - key)).clamp(min=1e-3)

    def light(level: Tensor) -> Tensor:
        share = (level / white).clamp(1e-4, 1)
        shoulder = at_black + (1 - at_black) * share
        power_law = torch.exp(torch.log(share) * (torch.log(at_key) / torch.log(key)))
        return torch.lerp(shoulder, power_law, 0.6 * reading.wide)

    # The curve compresses the base, and detail rides on it with its own contrast.
    offset, local = levels[:, :1], (1 + 1.2 * change.local_contrast).clamp(min=0)
    base = (levels + offset) * torch.exp(reading.base * _LOCAL_CONTRAST * local) - offset
    at_knots = light(base) * torch.exp(_CLARITY * local * (1 - at_black) * reading.base)
    at_black = at_black * (1 - 0.3 * reading.wide * (1 - at_black))
    return torch.cat([at_black, light(levels)], 1), torch.cat([at_black.expand_as(at_knots[:, :1]), at_knots], 1)


def _in_shadow(like: Tensor) -> Tensor:
    """1 at black, and less at each knot."""
    return torch.linspace(1, -0.33, KNOTS + 1, device=like.device).clamp(min=0).view(1, -1, 1, 1)


def _learnt_factor(change: Corrections, effect: Tensor, wanted: Tensor) -> Tensor:
    lift = change.curve + change.curve_by_level * (wanted.clamp(max=170) * (1 / 60) - 2)
    return torch.exp(-effect * (0.4 + _in_shadow(effect).square()) * lift)


def _as_terms(lights: Tensor, levels: Tensor, top: Tensor) -> Tensor:
    """Keep the curve rising and below white, and write it as `Curve.terms`."""
    positions = torch.cat([torch.zeros_like(top), levels + torch.zeros_like(top), top], 1)
    least_ratios = (levels / positions[:, 2:]).pow(0.8).split(1, 1)
    at_black, *at_knots = lights.split(1, 1)
    # Each knot gives way to the one below, or a lamp would push down the wall beside it.
    for index in range(1, KNOTS):
        at_knots[index] = torch.minimum(at_knots[index], at_knots[index - 1] / least_ratios[index - 1])
    # Only white pushes back, and no further than it must.
    least = least_ratios[-1] * top * (levels / levels[:, -1:]).pow(0.93)
    lights = torch.cat([at_black, torch.maximum(torch.cat(at_knots, 1), least), top.expand_as(at_black)], 1)
    slopes = (lights[:, 1:] - lights[:, :-1]) / (positions[:, 1:] - positions[:, :-1])
    return torch.cat([at_black, slopes[:, -1:], slopes[:, :-1] - slopes[:, 1:]], 1)
