"""Apply a look to a picture, or to a tile of one."""

import torch
from torch import Tensor

from llie.pipelines.lite.stages import GRID
from llie_export.models.lite.curve import above
from llie_export.models.lite.look import Grade
from llie_export.models.lite.planes import Planes, halve, peak_excess, repeat

Chroma = tuple[Tensor, Tensor]


def whole(luma: Tensor) -> Tensor:
    """The `place` of a picture that is not a tile."""
    height, width = luma.shape[2:]
    return torch.stack([luma.new_full((), value) for value in (0, 0, height, width)])


def apply(planes: Planes, curves: Tensor, grade_values: Tensor, place: Tensor) -> Planes:
    """`place` holds the tile's top and left, and the whole picture's height and width."""
    grade = Grade.of(grade_values)
    luma = above(grade.floor, grade.lowest, planes.luma)
    cb, cr = _balanced(planes.chroma, halve(luma), grade)
    # One factor for red, green and blue keeps the hue, and choosing it by the largest keeps all three below white.
    light = _light(luma + repeat(peak_excess(cb, cr)), curves, grade.knots, place)
    half_light = halve(light)
    paling = 1 + grade.pallor * (1 - half_light).clamp(min=0)
    return Planes(luma / light, torch.cat([cb, cr], 1) / (half_light * paling))


def _balanced(chroma: Tensor, luma: Tensor, grade: Grade) -> Chroma:
    """It works on Cb and Cr apart, which spares a CPU the copies."""
    unlit = luma * (1 - luma).square()  # Lamps keep their own colour.
    floor_tint, cast, tint = (_apart(part) for part in (grade.floor_tint, grade.cast, grade.tint))
    # Half of the cast is subtracted, which lets other colours through. Half only pales, which keeps whites from pink.
    half_cb, half_cr = (0.5 * part * unlit for part in cast)
    cb, cr = _without(_apart(chroma), (floor_tint[0] + half_cb, floor_tint[1] + half_cr))
    strength = cb * cb + cr * cr + 1e-9
    unwanted = cb * (half_cb + grade.purple) + cr * (half_cr + 0.2 * grade.purple)
    wanted = (strength - unwanted.clamp(min=0)).clamp(min=0)
    # Colour of a level or two is the quantiser's, and so is all colour just above the floor.
    visible = luma + 1e-4
    real = wanted * visible * grade.saturation / ((strength + grade.least_colour) * (visible + grade.grey_shadows))
    return cb * real + tint[0] * unlit, cr * real + tint[1] * unlit


def _apart(chroma: Tensor) -> Chroma:
    cb, cr = chroma.split(1, 1)
    return cb, cr


def _without(colour: Chroma, cast: Chroma) -> Chroma:
    """A cast is taken away no further than to grey, so that removing one cannot leave its opposite."""
    along = colour[0] * cast[0] + colour[1] * cast[1]
    present = (along / (cast[0] * cast[0] + cast[1] * cast[1] + 1e-9)).clamp(0, 1)
    return colour[0] - cast[0] * present, colour[1] - cast[1] * present


def _light(brightness: Tensor, curves: Tensor, knots: Tensor, place: Tensor) -> Tensor:
    top, left, height, width = place.unbind()
    rows = _spline(top, height, brightness.shape[2])
    columns = _spline(left, width, brightness.shape[3])
    # One map at a time stays in a CPU's cache.
    at_black, slope, *bends = (rows @ curve for curve in (curves @ columns.T).split(1, 1))
    light = at_black + slope * brightness
    for bend, knot in zip(bends, knots.split(1, 1), strict=True):
        light = light + bend * torch.minimum(brightness, knot)
    return light


def _spline(start: Tensor, length: Tensor, count: int) -> Tensor:
    """count×GRID: the quadratic B-spline weight of each cell of a map, at each pixel from `start` along a side."""
    pixels = torch.arange(count, device=start.device) + (start + 0.5)
    position = (pixels * (GRID / length)).clamp(max=GRID)
    distance = (position[:, None] - (torch.arange(GRID, device=start.device) + 0.5)).abs()
    weights = (1.5 - distance).clamp(min=0).square() - 3 * (0.5 - distance).clamp(min=0).square()
    return weights / weights.sum(1, keepdim=True)
