"""The frames on which a stage is traced and checked."""

import numpy as np

from llie.tensors import round_up
from llie_export.recipe import StageRecipe

Size = tuple[int, int]
"""Height and width."""


def _sides(stage: StageRecipe, symbol: str, multiple: int) -> range:
    least, greatest = stage.ranges.get(symbol, (multiple, 1 << 16))
    return range(round_up(least, multiple), greatest + 1, multiple)


def nearest_size(stage: StageRecipe, multiple: int, wanted: Size) -> Size:
    """The size closest to `wanted` that the stage takes."""
    height, width = (
        min(_sides(stage, symbol, multiple), key=lambda side: abs(side - length))
        for symbol, length in zip("HW", wanted, strict=True)
    )
    return height, width


def small_sizes(stage: StageRecipe, multiple: int) -> tuple[Size, Size]:
    """A size to trace at and one to check at. As far as the ranges allow, no two of the four sides are equal.

    The traced sides are odd multiples, so that a network which treats sizes that do not halve evenly as a special case
    is traced on its general path. The checked sides are even ones.
    """
    taken: list[int] = []
    for symbol, wanted, parity in (("H", 136, 1), ("W", 200, 1), ("H", 176, 0), ("W", 144, 0)):
        # Tracing fixes any dimension that it sees at 1.
        ranked = [
            (side == multiple and parity, side in taken, side // multiple % 2 != parity, abs(side - wanted), side)
            for side in _sides(stage, symbol, multiple)
        ]
        taken.append(min(ranked)[-1])
    return (taken[0], taken[1]), (taken[2], taken[3])


def least_size(stage: StageRecipe, multiple: int) -> list[Size]:
    """The least size that the stage declares, if it declares one."""
    return [nearest_size(stage, multiple, (0, 0))] if {"H", "W"} <= set(stage.ranges) else []


def dark(size: Size, lamp: bool = True) -> np.ndarray:
    """A dim scene with gradients, edges, one lamp and sensor noise. H×W×3 float32 in 0..1."""
    y, x = np.meshgrid(np.linspace(0, 1, size[0]), np.linspace(0, 1, size[1]), indexing="ij")
    tiles = (np.floor(5 * y) + np.floor(7 * x)) % 2
    scene = 0.08 * np.stack([x, y, 1 - x * y], axis=-1) * (0.4 + 0.6 * tiles[..., None])
    scene[lamp & (np.hypot(y - 0.3, x - 0.7) < 0.04)] = 1
    noise = np.random.default_rng(0).normal(0, 0.006, scene.shape)
    return (np.round(np.clip(scene + noise, 0, 1) * 255) / 255).astype(np.float32)


def flat(size: Size, level: float) -> np.ndarray:
    return np.full((*size, 3), level, np.float32)


def nudged(frame: np.ndarray) -> np.ndarray:
    """With each value lowered by up to one step of float16, and black raised by up to its least normal number."""
    half = np.finfo(np.float16)
    return np.abs(frame - np.maximum(frame * half.eps, half.tiny) * np.random.default_rng(2).random(frame.shape, "f"))


def extremes(size: Size, lamp: bool = True) -> dict[str, np.ndarray]:
    """Named frames that between them reach the least and the greatest sums and variances."""
    noisy = np.random.default_rng(1).random((*size, 3), np.float32)
    return {"dark": dark(size, lamp), "black": flat(size, 0), "white": flat(size, 1), "noisy": noisy}
