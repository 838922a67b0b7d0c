"""A file from `llie-export --standalone`, run as any other program would run it."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from llie.backends.base import Backend
from llie.bundle import Bundle
from llie.bundle.standalone import ELAPSED, IMAGE, RESULT, Facts
from llie.errors import SettingError
from llie.media.limits import DEFAULT_RATE
from llie.pipelines.formats import PixelFormat
from llie.pipelines.history import History
from llie.pipelines.pixels import crop
from llie.pipelines.single import choices
from llie.pipelines.single.base import OneGraph, Place, TileSettings
from llie.tensors import Tensor, finite, from_unit, to_host, to_unit


class StandaloneSettings(TileSettings, frozen=True):
    feed: Any = None


class Standalone(OneGraph[StandaloneSettings]):
    schema = StandaloneSettings

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        super().__init__(bundle, backend)
        facts = bundle.facts(Facts)
        self._format = None if facts.pixel_format is None else PixelFormat(**facts.pixel_format)
        self._defaults = facts.controls
        self._state = self.stage.state

    def settings(self, options: Mapping[str, Any]) -> StandaloneSettings:
        """An option goes to the input of its name. `feed` then holds every control, as an array."""
        model = self.bundle.manifest.model
        given = {name: value for name, value in options.items() if value is not None and name not in ("tile", "feed")}
        if baked := [name for name in given if name not in self._defaults]:
            raise SettingError(
                f"This standalone {model} has no input {baked[0]!r}. Leave it out, or export the file again: "
                "its controls are fixed unless --input names them."
            )
        # A value is that of one item, and goes to every position of a fixed batch.
        specs = self.stage.inputs
        controls = {name: msgspec.structs.replace(specs[name], shape=specs[name].shape[1:]) for name in self._defaults}
        feed = choices.check_feed(model, controls, self._defaults | given | choices.parse_feed(options.get("feed")))
        return msgspec.structs.replace(super().settings({"tile": options.get("tile")}), feed=feed)

    def enhance_frames(
        self, window: Sequence[Tensor], pixel_format: PixelFormat, settings: StandaloneSettings, history: History
    ) -> Tensor:
        (frame,) = window
        is_native = pixel_format == self._format and frame.dtype == np.uint8
        if not is_native or not self.takes(*pixel_format.size(frame.shape), settings):
            return super().enhance_frames(window, pixel_format, settings, history)
        result = self._run(to_host(frame), pixel_format.size(frame.shape), settings, history, (0, 0))
        return result if isinstance(frame, np.ndarray) else crop(result, frame)

    def run_graph(
        self, window: Sequence[Tensor], settings: StandaloneSettings, history: History, place: Place
    ) -> Tensor:
        image = to_host(window[0])
        height, width, _ = image.shape
        if self._format is None:
            planes = self._run(to_unit(image).transpose(2, 0, 1), (height, width), settings, history, place)
            result = finite(planes, self.stage_name).transpose(1, 2, 0)
        else:
            opaque = np.broadcast_to(np.uint8(255), self._format.shape(height, width))
            pixels = self._run(self._format.from_rgb(image, opaque), (height, width), settings, history, place)
            result = self._format.to_rgb(pixels)
        return np.ascontiguousarray(from_unit(to_unit(result), image.dtype))

    def _run(
        self, frame: np.ndarray, size: tuple[int, int], settings: StandaloneSettings, history: History, place: Place
    ) -> np.ndarray:
        """A frame in the file's own format. A file with a fixed batch gets it in every position."""
        sizes = dict(zip("HW", size, strict=True))
        shapes = {name: spec.resolve(sizes) for name, spec in self.stage.inputs.items()}
        # Zeros start a shot. Each tile of a large frame has a memory of its own.
        memory: dict[str, Tensor] = history.state(
            ("standalone", place, size), lambda: {name: np.zeros(shapes[name], np.float32) for name in self._state}
        )
        elapsed = np.float32(1 / DEFAULT_RATE if history.elapsed is None else history.elapsed)
        offered = {**settings.feed, IMAGE: frame, ELAPSED: elapsed}
        inputs = {name: np.broadcast_to(value, shapes[name]) for name, value in offered.items() if name in shapes}
        outputs = self.backend.run(self.stage_name, inputs | memory, self._state.values())
        memory.update({name: outputs[following] for name, following in self._state.items()})
        return to_host(outputs[RESULT])[0]
