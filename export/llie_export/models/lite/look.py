"""From a reading and the user's controls to a look: the exposure, a tone curve for each place, and the colour.

Every effect grows from nothing at a gain of 1, so a well-exposed picture is left alone by construction.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from llie.pipelines.lite.stages import Controls
from llie_export.models.layers import ramp
from llie_export.models.lite.correction import Corrections
from llie_export.models.lite.curve import MAX_AUTOMATIC_GAIN, STOP, Curve, curve_for, mean_gains
from llie_export.models.lite.meter import KNOTS, Reading, knots
from llie_export.models.lite.planes import LEVEL

TARGET = 109.0
"""The level to which the automatic gain takes the key."""
_RAISINGS = 14
_RAISING_STEP = 0.4
"""The mean level's gain is worked out for this many log raisings, this far apart."""


class Grade(NamedTuple):
    """What holds for the whole picture. Each is N×C×1×1, and levels run from 0 to 1."""

    floor: Tensor
    lowest: Tensor
    knots: Tensor
    floor_tint: Tensor
    cast: Tensor
    """The part of the light's colour to take away, as chroma over luma."""
    tint: Tensor
    purple: Tensor
    """How much chroma to take from purple, which is what coded video makes of a dark grey."""
    least_colour: Tensor
    """The square of the chroma that is the quantiser's, and not the scene's."""
    grey_shadows: Tensor
    saturation: Tensor
    pallor: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "Grade":
        return cls(*values.split(_LENGTHS, 1))


_LENGTHS = (1, 1, KNOTS, 2, 2, 2, 1, 1, 1, 1, 1)
GRADE = sum(_LENGTHS)


class Look(NamedTuple):
    curves: Tensor
    """`Curve.terms`"""
    grade: Tensor
    gain: Tensor
    denoising: Tensor
    averaging: Tensor
    """The strength of temporal denoising."""
    keep: Tensor
    """How much of the input's finest colour detail stays. In the dark it is all noise."""


def choose(reading: Reading, controls: Controls) -> Look:
    log_gain, log_raising = _exposure(reading, controls)
    gain = log_gain.exp()
    curve = curve_for(reading, log_raising, controls)
    grade = _grade(reading, controls, curve)
    denoising = curve.effect * controls.denoise
    keep = torch.lerp(gain.clamp(max=1), 1 / (1 + (log_raising / 1.2).square().square()), denoising)
    keep = keep * (1 + controls.saturation).clamp(max=1)
    # At a low gain a little grain hardly shows, and with it comes the faint texture that keeps skin from wax.
    in_space = denoising * (0.8 + 0.2 * ramp(log_raising, math.log(3), math.log(5.5)))
    curves = curve.terms / gain.clamp(max=1)
    return Look(curves, torch.cat(grade, 1), gain, in_space, denoising * controls.temporal, keep)


def _exposure(reading: Reading, controls: Controls) -> tuple[Tensor, Tensor]:
    """The logs of the gain, which is the mean level's and the user's, and of the raising, which is the key's."""
    raisings = torch.arange(_RAISINGS, device=reading.key.device).view(1, 1, 1, -1) * _RAISING_STEP
    raising_steps = raisings.diff(dim=3)
    # Against white or under a high floor the mean hardly rises, and the gain must still be monotonic.
    gain_steps = mean_gains(reading, raisings, controls).log().diff(dim=3).clamp(min=0.4 * _RAISING_STEP)

    automatic = _convert(_automatic_raising(reading), raising_steps, gain_steps)
    automatic = torch.minimum(automatic + STOP * controls.ev, torch.log(controls.max_gain))
    log_gain = torch.lerp(automatic, torch.log(controls.gain), controls.fixed)
    return log_gain, _convert(log_gain, gain_steps, raising_steps)


def _convert(value: Tensor, own_steps: Tensor, other_steps: Tensor) -> Tensor:
    """Interpolate between two scales that rise from 0 by these steps. Past their ends, they rise alike."""
    count = own_steps.shape[3]
    starts = own_steps @ torch.ones(count, count, device=value.device).triu(1)
    passed = ((value - starts) / own_steps).clamp(0, 1)
    beyond = (value - own_steps.sum(3, keepdim=True)).clamp(min=0)
    return (passed * other_steps).sum(3, keepdim=True) + beyond


def _automatic_raising(reading: Reading) -> Tensor:
    # A few levels above a high floor are mostly the codec's, and read better when they are not stretched as far.
    few_levels = ramp(reading.darkest / reading.key, 0.2, 0.35) * ramp(reading.key, 20, 13)
    target = TARGET - torch.maximum(torch.maximum(13 * reading.backlit, 26 * few_levels), 40 * reading.bare)
    estimate = torch.log(target / reading.key) + 1.5 * Corrections.of(reading.corrections).exposure
    need = reading.need * reading.need * (3 - 2 * reading.need)
    return need * estimate.clamp(0, math.log(MAX_AUTOMATIC_GAIN))


def _grade(reading: Reading, controls: Controls, curve: Curve) -> Grade:
    change, floor, effect = Corrections.of(reading.corrections), curve.floor.clamp(min=0), curve.effect
    # No lamp is purple, so that cast is the camera's and goes sooner than a warm one.
    cb, cr = reading.cast.split(1, 1)
    purple = ramp(torch.minimum(cb, cr + 0.5 * cb), 0, 0.02)
    drowning = ramp(cb.abs() + cr.abs(), 0.3, 0.8)  # As sodium light does to every other colour.
    floor_cb, floor_cr = reading.floor_tint.split(1, 1)
    warm = ramp(torch.minimum(floor_cr, -floor_cb), 0.2, 1)
    of_the_camera = effect * ramp(reading.darkest, 20, 9)  # Far above any floor, the darkest colour is the scene's.
    balance = 1 - (1 - controls.white_balance + 1e-9).pow(1 + 4 * purple + 1.5 * drowning)
    learnt_tint = 0.3 * change.tint * reading.colourful * (controls.white_balance * 3).clamp(max=1)
    least_colour = (0.45 + 0.06 * floor).clamp(max=1.2) * torch.exp(2.5 * change.faint_colour)
    least_colour = least_colour + (1 - reading.colourful)  # A grey picture gets none from the denoiser.
    grey_shadows = (0.8 + 0.6 * floor).clamp(max=3.5) * torch.exp(2.5 * change.grey_shadows)
    coded_purple = ramp(reading.floor, 1, 2.2) * (0.5 + 2 * ramp(reading.key, 14, 7)) * (1 + change.faint_colour)
    return Grade(
        floor=curve.floor * LEVEL,
        lowest=curve.lowest * LEVEL,
        knots=knots(reading.key, reading.floor) * LEVEL,
        floor_tint=reading.floor_tint * (of_the_camera * LEVEL * (1 - 0.35 * warm)),
        cast=reading.cast * (balance * effect * (1 + change.balance)),
        tint=learnt_tint * effect * (1 + controls.saturation),
        purple=coded_purple * effect * LEVEL,
        least_colour=(least_colour * effect * LEVEL).square(),
        grey_shadows=grey_shadows * effect * LEVEL,
        saturation=(1 + controls.saturation).expand_as(effect),
        pallor=(1.2 * torch.exp(0.9 * change.pallor) - 1) * effect,
    )
