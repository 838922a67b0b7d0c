"""Take tiles and samples from a frame on the host, in the frame's own pixel format, and put tiles back."""

import functools
from collections.abc import Iterator

import numpy as np

from llie.pipelines.formats import PixelFormat
from llie.pipelines.lite.stages import SAMPLES
from llie.pipelines.tiles import Span


def _planes(frame: np.ndarray, pixel_format: PixelFormat) -> list[tuple[np.ndarray, int]]:
    """Views of a contiguous frame, each with the pixels that one of its rows or columns stands for."""
    if pixel_format.name == "i420":
        return list(zip(pixel_format.planes(frame), (1, 2, 2), strict=True))
    if pixel_format.name == "nv12":
        height, width = pixel_format.size(frame.shape)
        return [(frame[:height], 1), (frame[height:].reshape(-1, width // 2, 2), 2)]
    return [(frame, 1)]


def _paired(
    first: np.ndarray, second: np.ndarray, pixel_format: PixelFormat
) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    for (one, step), (other, _) in zip(_planes(first, pixel_format), _planes(second, pixel_format), strict=True):
        yield one, other, step


def _region(rows: slice, columns: slice, step: int) -> tuple[slice, slice]:
    return slice(rows.start // step, rows.stop // step), slice(columns.start // step, columns.stop // step)


def cut(frame: np.ndarray, pixel_format: PixelFormat, rows: Span, columns: Span) -> np.ndarray:
    """What a tile reads, as far as the frame goes."""
    if pixel_format.chroma_block != (2, 2):
        return frame[rows.read, columns.read]
    size = frame[: pixel_format.size(frame.shape)[0]][rows.read, columns.read].shape
    tile = np.empty(pixel_format.shape(*size), frame.dtype)
    for source, target, step in _paired(frame, tile, pixel_format):
        target[:] = source[_region(rows.read, columns.read, step)]
    return tile


def paste(tile: np.ndarray, frame: np.ndarray, pixel_format: PixelFormat, rows: Span, columns: Span) -> None:
    for source, target, step in _paired(tile, frame, pixel_format):
        target[_region(rows.write, columns.write, step)] = source[_region(rows.inner, columns.inner, step)]


def reordered(frame: np.ndarray, source: PixelFormat, target: PixelFormat) -> np.ndarray:
    """NV12 as I420, or back."""
    result = np.empty(frame.shape, frame.dtype)
    for plane, values in zip(target.planes(result), source.planes(frame), strict=True):
        plane[:] = values
    return result


def sample(frame: np.ndarray, pixel_format: PixelFormat) -> np.ndarray:
    """The pixels that the `sample` stage would pick, as a small frame."""
    height, width = pixel_format.size(frame.shape)
    small = np.empty(pixel_format.shape(SAMPLES, SAMPLES), frame.dtype)
    for source, target, step in _paired(frame, small, pixel_format):
        source[_picks(height, step)].take(_picks(width, step), axis=1, out=target, mode="clip")
    return small


@functools.lru_cache(maxsize=64)
def _picks(length: int, step: int) -> np.ndarray:
    """Blocks of two, evenly spread, so that each has a colour sample of its own."""
    centres = 2 * np.arange(SAMPLES // 2) + 1
    blocks = centres * ((length + 1) // 2) // SAMPLES
    return blocks if step == 2 else np.minimum(2 * blocks[:, None] + np.arange(2), length - 1).ravel()
