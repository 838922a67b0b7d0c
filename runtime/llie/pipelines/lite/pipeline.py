"""`lite`. A GPU runs a frame as one graph. A CPU runs the same parts: the scene once, and the rest on tiles."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from llie.backends.base import Backend, Needs
from llie.bundle import Bundle
from llie.bundle.manifest import Positive
from llie.errors import BundleError
from llie.pipelines.base import Pipeline
from llie.pipelines.formats import RGB, PixelFormat
from llie.pipelines.history import History
from llie.pipelines.lite import frames, stages
from llie.pipelines.lite.stages import LiteSettings
from llie.pipelines.pixels import crop
from llie.pipelines.tiles import Span, Tiler
from llie.tensors import Tensor, finite, to_host

_TILE_PIXELS = 330_000
"""For each of a CPU's lanes. Larger tiles leave the cache, and smaller ones are mostly halo."""

Tensors = dict[str, Tensor]


class Facts(msgspec.Struct):
    halo: Positive


class Lite(Pipeline[LiteSettings]):
    schema = LiteSettings
    needs = Needs(lanes=True)
    calls_at_once = 3  # Each holds only a tile in floats.
    keeps_time = True

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        super().__init__(bundle, backend)
        halo, multiple = bundle.facts(Facts).halo, bundle.manifest.multiple
        self._tiler = Tiler(bundle.largest("denoise"), halo, multiple, backend.lanes, _TILE_PIXELS)

    def close(self) -> None:
        self._tiler.close()

    def enhance(self, image: Tensor, settings: LiteSettings, history: History) -> Tensor:
        return self.enhance_frames([image], RGB, settings, history)

    def enhance_frames(
        self, window: Sequence[Tensor], pixel_format: PixelFormat, settings: LiteSettings, history: History
    ) -> Tensor:
        frame = window[len(window) // 2]
        layout = stages.layout_of(pixel_format, frame.dtype)
        if layout is None and pixel_format.name == "nv12":  # P010 is deep I420 with its chroma in another order.
            i420 = replace(pixel_format, name="i420")
            dark = frames.reordered(to_host(frame), pixel_format, i420)
            bright = self.enhance_frames([dark], i420, settings, history)
            result = frames.reordered(to_host(bright), i420, pixel_format)
            return result if isinstance(frame, np.ndarray) else crop(result, frame)
        if layout is None:
            return super().enhance_frames(window, pixel_format, settings, history)
        try:
            return self._enhance(frame, pixel_format, layout, settings, history)
        except KeyError as error:
            raise BundleError(f"The manifest in {self.bundle.folder} lacks {error}. Export the model again.") from error

    def _enhance(
        self, frame: Tensor, pixel_format: PixelFormat, layout: str, settings: LiteSettings, history: History
    ) -> Tensor:
        known: Tensors = {
            "coding": stages.coding_of(pixel_format, frame.dtype, frame.dtype != np.uint8),
            "elapsed": np.full((1, 1), history.elapsed or 0, np.float32),
            **stages.scene_inputs(settings),
        }
        whole = f"stream_{layout}" if history.moving else f"still_{layout}"
        size = pixel_format.size(frame.shape)
        runs_whole = self.backend.is_gpu and max(size) <= self.bundle.largest(whole)
        if runs_whole and frame.dtype in (np.uint8, np.float32):
            return self._whole(whole, frame, size, known, history)
        pixels = to_host(frame)
        if runs_whole:
            floats = self._whole(whole, stages.to_graph(pixels, pixel_format), size, known, history)
            result = stages.from_graph(to_host(floats), pixel_format, frame.dtype)
        else:
            result = self._in_tiles(pixels, pixel_format, layout, settings, known, history)
        return result if isinstance(frame, np.ndarray) else crop(result, frame)

    def _whole(self, stage: str, frame: Tensor, size: tuple[int, int], known: Tensors, history: History) -> Tensor:
        known |= {"pixels": frame, "place": np.array([0, 0, *size], np.float32)}
        on_device = [] if isinstance(frame, np.ndarray) else ["result"]
        self._run(stage, known, on_device, history.state(stage, dict), size)
        finite(known["probe"], stage)
        history.gain = finite(known["gain"], stage).item()
        return known["result"]

    def _in_tiles(
        self,
        frame: np.ndarray,
        pixel_format: PixelFormat,
        layout: str,
        settings: LiteSettings,
        known: Tensors,
        history: History,
    ) -> np.ndarray:
        if pixel_format.is_yuv:
            frame = np.ascontiguousarray(frame)
        self._read_scene(stages.to_graph(frames.sample(frame, pixel_format), pixel_format), layout, known, history)
        averages = history.moving and to_host(known["averaging"]).item() > 0
        if not averages:
            history.forget("tiles")
        if history.gain == 1 and settings.shadows == 0 and settings.saturation == 0:
            return frame.copy()

        height, width = pixel_format.size(frame.shape)
        states: dict[tuple[int, int], Tensors] = history.state("tiles", dict)
        steps = [f"read_{layout}", *(["average", "denoise_average"] if averages else ["denoise"]), "tone"]
        result = np.empty(frame.shape, frame.dtype)

        def enhance_tile(rows: Span, columns: Span) -> None:
            corner = rows.read.start, columns.read.start
            pixels = stages.to_graph(frames.cut(frame, pixel_format, rows, columns), pixel_format)
            own = known | {"pixels": pixels, "place": np.array([*corner, height, width], np.float32)}
            for step in steps:
                planes = self.bundle.manifest.stages[step].outputs.keys() - {"probe"}
                self._run(step, own, planes, states.setdefault(corner, {}), (rows.length, columns.length))
            finite(own["probe"], "tone")
            self._run(f"write_{layout}", own)
            bright = stages.from_graph(to_host(own["result"]), pixel_format, frame.dtype)
            frames.paste(bright, result, pixel_format, rows, columns)

        self._tiler.each(height, width, enhance_tile)
        return result

    def _read_scene(self, samples: np.ndarray, layout: str, known: Tensors, history: History) -> None:
        known["pixels"] = samples
        self._run(f"read_{layout}", known)
        known |= {"sample_luma": known["luma"], "sample_chroma": known["chroma"]}
        self._run("meter", known)
        if history.moving:
            self._run("steady", known, state=history.state("scene", dict))
            known["reading"] = known["steady_reading"]
        self._run("look", known)
        history.gain = finite(known["gain"], "look").item()

    def _run(
        self,
        stage: str,
        known: Tensors,
        keep: Collection[str] = (),
        state: Tensors | None = None,
        size: tuple[int, int] = (0, 0),
    ) -> None:
        """Run a stage on what is `known`, and add its outputs. A stream's `state` starts as zeros, and is moved on."""
        spec = self.bundle.manifest.stages[stage]
        following = spec.state
        state = {} if state is None else state
        for name in following.keys() - state.keys():
            state[name] = np.zeros(spec.inputs[name].resolve(dict(zip("HW", size, strict=True))), np.float32)
        inputs = {name: state[name] if name in following else known[name] for name in spec.inputs}
        known |= self.backend.run(stage, inputs, [*keep, *following.values()])
        state |= {name: known[output] for name, output in following.items()}
