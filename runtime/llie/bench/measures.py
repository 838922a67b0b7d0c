"""Measures of a picture that need no reference, in levels of 0..255. Images are H×W×3 RGB uint8."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CELLS = 64
GREY = np.array([0.299, 0.587, 0.114], np.float32)
NIGHT_LEVEL = 50
"""A scene whose input has a lower level is a night scene."""

_SHADOW, _HIGHLIGHT = 40, 170
_NOISE_BLOCK = 16
"""Wider than a codec's blocks, so that their edges count as noise."""


class Backlit(NamedTuple):
    shadows: float
    """The result's median level where the input is in shadow."""
    highlights: float
    """The median change, with its sign, where the input is bright."""


def cells(image: np.ndarray, count: int = CELLS) -> np.ndarray:
    """The image reduced by area to count×count×3 floats, in which noise has averaged out."""
    height, width, _ = image.shape
    rows = np.stack([weights @ image[band].reshape(len(weights), -1) for band, weights in _bands(height, count)])
    return _area_weights(width, count) @ rows.reshape(count, width, 3)


def level(result_cells: np.ndarray) -> float:
    return float(np.median(result_cells.mean(axis=2)))


def black(result_cells: np.ndarray) -> float:
    """The level of the darkest hundredth. A high one looks like fog."""
    return float(np.percentile(result_cells.mean(axis=2), 1))


def cast(result_cells: np.ndarray, dark_cells: np.ndarray) -> float:
    """The result's tint where the input is darkest: its largest channel less its smallest."""
    levels = dark_cells.mean(axis=2)
    darkest = levels <= np.percentile(levels, 10)
    return float(np.ptp(result_cells[darkest].mean(axis=0)))


def backlit(result_cells: np.ndarray, dark_cells: np.ndarray) -> Backlit | None:
    """None unless over a quarter of the input is in shadow and over a tenth is bright."""
    before, after = dark_cells.mean(axis=2), result_cells.mean(axis=2)
    shadows, highlights = before < _SHADOW, before > _HIGHLIGHT
    if shadows.mean() <= 0.25 or highlights.mean() <= 0.1:
        return None
    return Backlit(float(np.median(after[shadows])), float(np.median((after - before)[highlights])))


def newly_clipped(result: np.ndarray, dark: np.ndarray) -> float:
    """The percentage of pixels with a channel at 254 or more, whose channels were all under 240."""
    return 100 * float(np.mean((_brightest_channel(result) >= 254) & (_brightest_channel(dark) < 240)))


def noise(result: np.ndarray, dark: np.ndarray) -> float | None:
    """The grain of smooth areas: the lower quartile, over 16×16 blocks, of the RMS distance from a plane.

    Blocks of one colour in the input, such as bars and masks, are left out. None if no block is left.
    """
    roughness = []
    for top in range(0, len(dark) - _NOISE_BLOCK + 1, _NOISE_BLOCK):
        before, after = (_blocks(image[top : top + _NOISE_BLOCK]) for image in (dark, result))
        varied = (before[:, 3:] != before[:, :-3]).any(axis=1)  # Each pixel against the one before it.
        roughness.extend(_distance_from_plane(after[varied]).tolist())
    return float(np.percentile(roughness, 25)) if roughness else None


def brightness_map(image: np.ndarray) -> np.ndarray:
    """The mean grey of 8×8 cells, in which noise has averaged out and flicker has not."""
    return cells(image, 8) @ GREY


def flicker(brightness_maps: Sequence[np.ndarray]) -> float:
    """How far the whole picture's brightness steps from frame to frame, on average. Needs two frames or more.

    A step is the median of the cells' signed changes, which a moving subject or a pan hardly moves.
    """
    steps = np.median(np.diff(brightness_maps, axis=0), axis=(1, 2))
    return float(np.abs(steps).mean())


@functools.lru_cache(maxsize=8)
def _area_weights(pixels: int, count: int) -> np.ndarray:
    """count×pixels: the share that each pixel has in each cell."""
    edges = np.linspace(0, pixels, count + 1)[:, None]
    before_edge = np.clip(edges - np.arange(pixels), 0, 1)
    return (np.diff(before_edge, axis=0) * count / pixels).astype(np.float32)


@functools.lru_cache(maxsize=8)
def _bands(pixels: int, count: int) -> list[tuple[slice, np.ndarray]]:
    """The same without its zeros: for each cell, the pixels that have a share in it, and their shares."""
    bands = []
    for weights in _area_weights(pixels, count):
        first, last = np.flatnonzero(weights)[[0, -1]]
        bands.append((slice(first, last + 1), weights[first : last + 1]))
    return bands


def _brightest_channel(image: np.ndarray) -> np.ndarray:
    """Ten times as fast as max(axis=2)."""
    return np.maximum(np.maximum(image[..., 0], image[..., 1]), image[..., 2])


def _blocks(strip: np.ndarray) -> np.ndarray:
    """A strip one block high, as blocks×values, with each pixel's three channels side by side."""
    count = strip.shape[1] // _NOISE_BLOCK
    whole = strip[:, : count * _NOISE_BLOCK].reshape(_NOISE_BLOCK, count, 3 * _NOISE_BLOCK)
    return whole.swapaxes(0, 1).reshape(count, 3 * _NOISE_BLOCK**2)


def _plane_basis() -> np.ndarray:
    """values×9, orthonormal: a constant and the two slopes of a block, for each channel."""
    down, across = np.indices((_NOISE_BLOCK, _NOISE_BLOCK)).reshape(2, -1)
    of_one_channel, _ = np.linalg.qr(np.stack([np.ones_like(down), down, across], axis=1))
    return np.kron(of_one_channel, np.eye(3)).astype(np.float32)


_PLANES = _plane_basis()


def _distance_from_plane(blocks: np.ndarray) -> np.ndarray:
    values = blocks.astype(np.float32)
    residual = values - values @ _PLANES @ _PLANES.T
    return np.sqrt(np.einsum("bv,bv->b", residual, residual) / residual.shape[1])
