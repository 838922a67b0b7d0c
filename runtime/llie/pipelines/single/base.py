"""Fit an image of any size to one graph: pad a smaller one, and run a larger one in blended tiles."""

import itertools
import logging
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from llie.backends.base import Backend
from llie.bundle import Bundle
from llie.errors import BundleError, SettingError
from llie.pipelines import tiles
from llie.pipelines.base import Pipeline, Settings
from llie.pipelines.history import History
from llie.pipelines.pixels import crop
from llie.tensors import Tensor, pad, round_up, to_host, to_unit

log = logging.getLogger(__name__)

_OVERLAP = 0.25
"""Of a tile's shorter side. It is wide because each tile may have a brightness of its own, which a slow fade hides."""
_MOST_OVERLAP = 256

Place = tuple[int, int]
"""The row and the column at which a tile starts."""


class TileSettings(Settings, frozen=True):
    tile: Annotated[int, msgspec.Meta(ge=64)] | None = None
    """The longest side that runs at once. Less takes less memory."""


S = TypeVar("S", bound=TileSettings)


class OneGraph(Pipeline[S]):
    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        super().__init__(bundle, backend)
        self.stage_name = next(iter(bundle.manifest.stages), "network")
        bundle.largest(self.stage_name)  # Refuses a manifest without the stage or its ranges.
        self.stage = bundle.manifest.stages[self.stage_name]
        if not self.stage.inputs or not self.stage.outputs:
            raise BundleError(f"The stage {self.stage_name!r} in {bundle.folder} lacks its tensors. Export it again.")
        self.keeps_time = bundle.manifest.frames == 1  # Nothing is smoothed, so only a window has a use for cuts.
        self._told_of_tiles = False

    @abstractmethod
    def run_graph(self, window: Sequence[Tensor], settings: S, history: History, place: Place) -> Tensor:
        """Frames of a size that the graph takes, to a new one like the middle frame."""

    def settings(self, options: Mapping[str, Any]) -> S:
        if given := [name for name in ("gain", "ev") if options.get(name) is not None]:
            raise SettingError(f"{self.bundle.manifest.model} chooses the exposure itself. Leave {given[0]} out.")
        return super().settings(options)

    def enhance(self, image: Tensor, settings: S, history: History) -> Tensor:
        return self.enhance_window([image] * self.bundle.manifest.frames, settings, history)

    def enhance_window(self, window: Sequence[Tensor], settings: S, history: History) -> Tensor:
        image = window[len(window) // 2]
        height, width, _ = image.shape
        if height > self._longest("H", settings) or width > self._longest("W", settings):
            result = self._in_tiles([to_host(frame) for frame in window], settings, history)
            return result if isinstance(image, np.ndarray) else crop(result, image)
        whole = self._run_padded(window, settings, history, (0, 0))
        is_ready = whole.shape == image.shape and isinstance(whole, np.ndarray) == isinstance(image, np.ndarray)
        return whole if is_ready else crop(whole, image)

    def takes(self, height: int, width: int, settings: S) -> bool:
        """Whether a picture goes to the graph as it is."""
        sides = {"H": height, "W": width}
        return all(self._padded(axis, side) == side <= self._longest(axis, settings) for axis, side in sides.items())

    def _run_padded(self, window: Sequence[Tensor], settings: S, history: History, place: Place) -> Tensor:
        height, width, _ = window[0].shape
        size = self._padded("H", height), self._padded("W", width)
        # Mirrored pixels keep the picture's statistics, for a network that looks at all of it.
        return self.run_graph([pad(frame, *size, mode="reflect") for frame in window], settings, history, place)

    def _in_tiles(self, window: Sequence[np.ndarray], settings: S, history: History) -> np.ndarray:
        height, width, _ = window[0].shape
        shorter_side = min(self._longest(axis, settings) for axis in "HW")
        overlap = min(int(shorter_side * _OVERLAP), _MOST_OVERLAP)
        down, across = self._spans("H", height, overlap, settings), self._spans("W", width, overlap, settings)
        if settings.tile is None and not self._told_of_tiles:
            self._told_of_tiles = True
            log.warning(
                "%s takes at most %d×%d, so %d×%d runs in %d blended tiles, which may differ in brightness.",
                self.bundle.manifest.model,
                *(self._longest(axis, settings) for axis in "WH"),
                *(width, height),
                len(down) * len(across),
            )
        # The outermost pixels of a tile, which the network saw without their neighbours, stay unused.
        reach = max(overlap * 3 // 8, 1)
        result = np.zeros(window[0].shape, window[0].dtype)
        for rows in down:
            for columns in across:
                parts = [frame[rows.read, columns.read] for frame in window]
                tile = self._run_padded(parts, settings, history, (rows.read.start, columns.read.start))
                tiles.fade_in(result, to_unit(to_host(tile)), rows, columns, reach)
        return result

    def _spans(self, axis: str, length: int, overlap: int, settings: S) -> list[tiles.Span]:
        """Evenly spaced tiles along one axis, each of which shares at least `overlap` with the next."""
        longest = self._longest(axis, settings)
        if length <= longest:
            return [tiles.Span(slice(0, length), slice(0, length))]
        count = math.ceil((length - overlap) / (longest - overlap))
        side = self._padded(axis, math.ceil((length - overlap) / count) + overlap)
        starts = np.linspace(0, length - side, count).astype(int).tolist()
        middles = [(start + side + following) // 2 for start, following in itertools.pairwise(starts)]
        seams = [0, *middles, length]
        return [tiles.Span(slice(start, start + side), slice(*seams[i : i + 2])) for i, start in enumerate(starts)]

    def _longest(self, axis: str, settings: S) -> int:
        least, greatest = self.stage.ranges[axis]
        multiple = self.bundle.manifest.multiple
        return max(least, min(greatest, settings.tile or greatest) // multiple * multiple)

    def _padded(self, axis: str, length: int) -> int:
        least, _ = self.stage.ranges[axis]
        return least if length <= least else round_up(length, self.bundle.manifest.multiple)
