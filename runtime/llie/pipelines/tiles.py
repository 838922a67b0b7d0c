"""Cut an image into overlapping tiles of one size."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from llie.errors import BundleError
from llie.tensors import Tensor, empty, from_unit, round_up, to_unit

_PIXELS_IN_FLIGHT = 1_000_000
"""Over all of a CPU's lanes. It keeps the activations in the cache, and the memory the same on any number of cores."""
_FRAME_PIXELS = 1920 * 1088
"""Up to this size an image is all in flight at once: the halos of further tiles would cost more than they save."""
_LEAST_SIDE = 256


class Span(NamedTuple):
    """One tile's extent along one axis."""

    read: slice
    """What the network sees. It may run past the image's end by less than the size multiple."""
    write: slice
    """The part of the image that this tile gives."""

    @property
    def length(self) -> int:
        return self.read.stop - self.read.start

    @property
    def inner(self) -> slice:
        """Where `write` lies within the tile."""
        return slice(self.write.start - self.read.start, self.write.stop - self.read.start)


def _side(length: int, count: int, halo: int, multiple: int) -> int:
    return round_up(-(-(length + 2 * halo * (count - 1)) // count), multiple)


def spans(length: int, count: int, halo: int, multiple: int) -> list[Span]:
    """At most `count` spans of equal length, each aligned to `multiple`, with at least `halo` beside every seam."""
    padded = round_up(length, multiple)
    side = _side(padded, count, halo, multiple)
    if side >= padded or side <= 2 * halo:
        return [Span(slice(0, padded), slice(0, length))]
    starts = [*range(0, padded - side, side - 2 * halo), padded - side]
    seams = [0, *(start + halo for start in starts[1:]), length]
    return [Span(slice(start, start + side), slice(*seams[i : i + 2])) for i, start in enumerate(starts)]


@functools.lru_cache(maxsize=32)
def plan(height: int, width: int, largest: int, halo: int, multiple: int, lanes: int = 1) -> list[tuple[Span, Span]]:
    """The tiling, with no side above `largest`, that `lanes` workers finish soonest."""

    def options(length: int) -> list[list[Span]]:
        padded = round_up(length, multiple)
        least = max(1, math.ceil((padded - 2 * halo) / (largest // multiple * multiple - 2 * halo)))
        return [spans(length, count, halo, multiple) for count in range(least, least + lanes)]

    def time(grid: tuple[list[Span], list[Span]]) -> int:
        rows, columns = grid
        return math.ceil(len(rows) * len(columns) / lanes) * rows[0].length * columns[0].length

    across = options(width)
    rows, columns = min(((rows, columns) for rows in options(height) for columns in across), key=time)
    return [(row, column) for row in rows for column in columns]


def fade_in(image: np.ndarray, tile: np.ndarray, rows: Span, columns: Span, reach: int) -> None:
    """Lay a float tile over those before it in the plan, fading across `reach` pixels on either side of each seam."""
    where, inside, ramps = [], [], []
    for span, length in zip((rows, columns), image.shape, strict=False):
        start, stop = max(span.write.start - reach, 0), min(span.write.stop + reach, length)
        where.append(slice(start, stop))
        inside.append(slice(start - span.read.start, stop - span.read.start))
        ramp = (np.arange(stop - start, dtype=np.float32) + 0.5) / (2 * reach)
        ramps.append(ramp.clip(0 if span.write.start else 1, 1))
    region, weight = image[tuple(where)], np.outer(*ramps)[..., None]
    region[:] = from_unit((tile[tuple(inside)] * weight + to_unit(region) * (1 - weight)).clip(0, 1), image.dtype)


class Tiler:
    """Runs a function whose pixels depend on nothing beyond `halo` over an image, on `Backend.lanes` threads."""

    def __init__(self, largest: int, halo: int, multiple: int, lanes: int | None) -> None:
        self._frame_side = largest
        if lanes:
            largest = min(largest, max(_LEAST_SIDE, math.isqrt(_PIXELS_IN_FLIGHT // max(lanes, 2))))
        if largest < 2 * (halo + multiple):
            raise BundleError(f"Tiles of {largest} pixels cannot have a halo of {halo}. Export the model again.")
        self._side = largest
        self._limits = round_up(halo, multiple), multiple, lanes or 1
        # One pool for each process: a forked child has none of its parent's threads, and would wait for them.
        self._map = functools.cache(lambda pid: ThreadPoolExecutor(lanes).map if lanes and lanes > 1 else map)

    def close(self) -> None:
        """The threads end with the last call that uses them."""
        self._map.cache_clear()

    def __call__(self, image: Tensor, work: Callable[[Span, Span], Tensor]) -> Tensor:
        """`work` gives the new pixels for the `read` of a row span and a column span."""
        height, width = image.shape[:2]
        tiles = plan(height, width, self._frame_side if height * width <= _FRAME_PIXELS else self._side, *self._limits)
        if len(tiles) == 1 and all(span.read == span.write for span in tiles[0]):
            return work(*tiles[0])
        result = empty(image, image.shape)

        def fill(tile: tuple[Span, Span]) -> None:
            rows, columns = tile
            result[rows.write, columns.write] = work(rows, columns)[rows.inner, columns.inner]

        list(self._map(os.getpid())(fill, tiles))
        return result
