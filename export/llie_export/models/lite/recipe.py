"""The `lite` bundle. Each part is traced once: a CPU runs the parts on tiles, and a GPU runs them joined."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from llie.bundle import sha256
from llie.bundle.manifest import TensorSpec
from llie.pipelines.formats import PixelFormat
from llie.pipelines.lite import stages
from llie.pipelines.lite.stages import GRID, LAYOUTS, SAMPLES, THUMBNAIL, Controls, LiteSettings
from llie_export import checkpoints
from llie_export.graph.recipe import Join, Part, Recipe, StageRecipe
from llie_export.models.lite import layouts, look, tone
from llie_export.models.lite.average import MEMORY, Averaged
from llie_export.models.lite.curve import CURVES
from llie_export.models.lite.denoiser import HALO, MULTIPLE
from llie_export.models.lite.meter import READING, Reading, thumbnail_of
from llie_export.models.lite.network import WEIGHTS, Lite, build, sample
from llie_export.models.lite.planes import Planes
from llie_export.models.lite.steady import CELLS, STATE, Steady, cells_of

LARGEST_TILE = 2048
LARGEST_FRAME = 4096
"""The longest side that a GPU runs whole."""


def _floats(*shape: int | str) -> TensorSpec:
    return TensorSpec("float32", shape)


_SCALAR = _floats(1, 1, 1, 1)
_LUMA, _CHROMA = _floats(1, 1, "H", "W"), _floats(1, 2, "H/2", "W/2")
_PADDED_LUMA = _floats(1, 1, "ceil(H/8)*8", "ceil(W/8)*8")
_PADDED_CHROMA = _floats(1, 2, "ceil(H/8)*4", "ceil(W/8)*4")
_SPECS = {
    **dict.fromkeys(("luma", "state_luma", "next_state_luma", "clean_luma", "bright_luma"), _LUMA),
    **dict.fromkeys(("chroma", "state_chroma", "next_state_chroma", "clean_chroma", "bright_chroma"), _CHROMA),
    **dict.fromkeys(("state_memory", "next_state_memory"), _floats(1, MEMORY, "H/8", "W/8")),
    **dict.fromkeys(("state_scene", "next_state_scene"), _floats(1, STATE)),
    **dict.fromkeys(("reading", "steady_reading"), _floats(1, READING)),
    **dict.fromkeys(("gain", "denoising", "averaging", "keep", "continuing", "panning"), _SCALAR),
    "sample_luma": _floats(1, 1, SAMPLES, SAMPLES),
    "sample_chroma": _floats(1, 2, SAMPLES // 2, SAMPLES // 2),
    "weights": _floats(1, 1, THUMBNAIL, THUMBNAIL),
    "cells": _floats(1, CELLS),
    "controls": _floats(1, len(Controls._fields), 1, 1),
    "curves": _floats(1, CURVES, GRID, GRID),
    "grade": _floats(1, look.GRADE, 1, 1),
    "coding": _floats(2, 3, 4),
    "place": _floats(4),
    "elapsed": _floats(1, 1),
    "probe": _floats(1, 2, 1, 1),
}


class _Step(nn.Module):
    """A function of tensors, which uses one module's weights or none."""

    def __init__(
        self, function: Callable[..., Sequence[Tensor]], takes: str, gives: str, module: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.function, self.module = function, module
        self.takes, self.gives = takes.split(), gives.split()

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        weights = [] if self.module is None else [self.module]
        return tuple(self.function(*weights, *tensors))


def _sample(luma: Tensor, chroma: Tensor, place: Tensor) -> Planes:
    return sample(Planes(luma, chroma), place)


def _meter(meter: nn.Module, luma: Tensor, chroma: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    thumbnail = thumbnail_of(luma, chroma)
    return meter(thumbnail, weights).flat(), cells_of(thumbnail)


def _look(reading: Tensor, controls: Tensor) -> look.Look:
    return look.choose(Reading.from_flat(reading), Controls(*controls.split(1, 1)))


def _average(average: nn.Module, luma: Tensor, chroma: Tensor, *rest: Tensor) -> Averaged:
    *past, averaging, continuing, panning = rest
    return average(luma, chroma, Averaged(*past), averaging * continuing, panning)


def _denoise(denoiser: nn.Module, luma: Tensor, chroma: Tensor, denoising: Tensor) -> Planes:
    return denoiser(luma, chroma, None, denoising)


def _denoise_average(denoiser: nn.Module, luma: Tensor, chroma: Tensor, memory: Tensor, denoising: Tensor) -> Planes:
    return denoiser(luma, chroma, Averaged(luma, chroma, memory).frames, denoising)


def _tone(luma: Tensor, chroma: Tensor, curves: Tensor, grade: Tensor, place: Tensor) -> tuple[Tensor, ...]:
    bright = tone.apply(Planes(luma, chroma), curves, grade, place)
    # Clipping and the cast to uint8 hide NaN. The chroma depends on everything before it.
    return *bright, bright.chroma.mean((2, 3), keepdim=True)


def _read(layout: str, pixels: Tensor, coding: Tensor) -> tuple[Tensor, ...]:
    stored, planes = layouts.read(pixels.float()[None], LAYOUTS[layout].format, coding)
    return stored, *planes


def _write(layout: str, stored: Tensor, luma: Tensor, chroma: Tensor, coding: Tensor, *rest: Tensor) -> tuple[Tensor]:
    *dark, keep = rest or (luma, chroma, luma)  # Layouts without colour detail of their own read none of these.
    name, dtype = LAYOUTS[layout].format, getattr(torch, LAYOUTS[layout].dtype)
    return (layouts.write(Planes(luma, chroma), Planes(*dark), stored, keep, name, coding, dtype).squeeze(0).to(dtype),)


def _steps(network: Lite) -> dict[str, _Step]:
    """In an order in which each finds its inputs."""
    average = "next_state_luma next_state_chroma next_state_memory"
    return {
        "sample": _Step(_sample, "luma chroma place", "sample_luma sample_chroma"),
        "meter": _Step(_meter, "sample_luma sample_chroma weights", "reading cells", network.scene),
        "steady": _Step(
            Steady().forward, "reading cells elapsed state_scene", "steady_reading continuing panning next_state_scene"
        ),
        "look": _Step(_look, "reading controls", "curves grade gain denoising averaging keep"),
        "average": _Step(
            _average,
            "luma chroma state_luma state_chroma state_memory averaging continuing panning",
            average,
            network.average,
        ),
        "denoise_average": _Step(_denoise_average, f"{average} denoising", "clean_luma clean_chroma", network.denoiser),
        "denoise": _Step(_denoise, "luma chroma denoising", "clean_luma clean_chroma", network.denoiser),
        "tone": _Step(_tone, "clean_luma clean_chroma curves grade place", "bright_luma bright_chroma probe"),
    }


def _layout_steps(layout: str) -> tuple[_Step, _Step]:
    detail = " luma chroma keep" if LAYOUTS[layout].format in ("rgb", "rgba", "yuyv") else ""
    read = _Step(functools.partial(_read, layout), "pixels coding", "stored luma chroma")
    return read, _Step(functools.partial(_write, layout), f"stored bright_luma bright_chroma coding{detail}", "result")


def _frame_inputs(layout: str, frame: np.ndarray) -> dict[str, np.ndarray]:
    """What the pipeline would give for an RGB frame, held in a layout."""
    height, width, _ = frame.shape
    pixel_format, dtype = PixelFormat(LAYOUTS[layout].format), np.dtype(LAYOUTS[layout].dtype)
    pixels = pixel_format.from_rgb(frame, np.zeros(pixel_format.shape(height, width), np.uint8))
    return {
        "pixels": pixels if dtype == np.uint8 else pixels / np.float32(255),
        "coding": stages.coding_of(pixel_format, np.dtype(np.uint8), dtype != np.uint8),
        "place": np.array([0, 0, height, width], np.float32),
        "elapsed": np.full((1, 1), 1 / 30, np.float32),
        **stages.scene_inputs(LiteSettings()),
    }


@torch.no_grad()
def _feed(steps: Mapping[str, _Step], layout: str, wanted: _Step, frame: np.ndarray) -> dict[str, np.ndarray]:
    """The inputs that a step meets on a stream's second frame."""
    known = {name: torch.tensor(value) for name, value in _frame_inputs(layout, frame).items()}

    def run(step: _Step) -> None:
        known.update(zip(step.gives, step(*(known[name] for name in step.takes)), strict=True))

    run(_layout_steps(layout)[0])
    memory = torch.ones(1, MEMORY, *(side // MULTIPLE for side in known["luma"].shape[2:]))
    known |= {"state_luma": known["luma"].roll(1, 3), "state_chroma": known["chroma"], "state_memory": memory}
    known["state_scene"] = torch.zeros(1, STATE)
    for step in steps.values():
        if known.keys() >= set(wanted.takes):
            break
        run(step)
        known["continuing"] = torch.ones(1, 1, 1, 1)
    return {name: known[name].numpy() for name in wanted.takes}


def _stages(network: Lite, wanted_layouts: Collection[str]) -> Iterator[StageRecipe]:
    steps = _steps(network)

    def stage(
        name: str, step: _Step, layout: str, specs: Mapping[str, TensorSpec], multiple: int, fp32: bool
    ) -> StageRecipe:
        inputs, outputs = ({port: specs[port] for port in ports} for ports in (step.takes, step.gives))
        sized = any(spec.symbols for spec in inputs.values())
        ranges = dict.fromkeys("HW", (multiple, LARGEST_TILE)) if sized else {}
        feed = functools.partial(_feed, steps, layout, step)
        return StageRecipe(name, step, inputs, outputs, feed, ranges, ("",) if fp32 else (), multiple=multiple)

    for name, step in steps.items():
        # A dark picture's steps are finer than float16 has near white, so only the denoiser's layers take it.
        yield stage(name, step, "rgb", _SPECS, MULTIPLE, fp32=not name.startswith("denoise"))
    for layout in wanted_layouts:
        specs = _SPECS | _layout_specs(layout)
        for action, step in zip(("read", "write"), _layout_steps(layout), strict=True):
            yield stage(f"{action}_{layout}", step, layout, specs, _multiple(layout), fp32=True)


def _multiple(layout: str) -> int:
    return max(PixelFormat(LAYOUTS[layout].format).chroma_block)


def _layout_specs(layout: str) -> dict[str, TensorSpec]:
    pixel_format = PixelFormat(LAYOUTS[layout].format)
    rows, _, *channels = pixel_format.shape(2, 2)
    pixels = TensorSpec(LAYOUTS[layout].dtype, ("H*3/2" if rows == 3 else "H", "W", *channels))
    return {
        **dict.fromkeys(("pixels", "result"), pixels),
        **dict.fromkeys(("luma", "bright_luma"), _PADDED_LUMA),
        **dict.fromkeys(("chroma", "bright_chroma"), _PADDED_CHROMA),
        "stored": _floats(1, layouts.CHANNELS[pixel_format.name], "H", "W"),
    }


def _joins(layout: str) -> dict[str, Join]:
    scene, last = [f"read_{layout}", "sample", "meter"], ["tone", f"write_{layout}"]
    in_time: list[str | Part] = ["steady", Part("look", {"reading": "steady_reading"}), "average", "denoise_average"]
    outputs = ["result", "gain", "probe"]
    state = [f"next_state_{name}" for name in ("scene", "luma", "chroma", "memory")]
    join = functools.partial(
        Join,
        feed=functools.partial(_frame_inputs, layout),
        ranges=dict.fromkeys("HW", (_multiple(layout), LARGEST_FRAME)),
        multiple=_multiple(layout),
        format=layout,
    )
    return {
        f"still_{layout}": join([*scene, "look", "denoise", *last], outputs),
        f"stream_{layout}": join([*scene, *in_time, *last], [*outputs, *state]),
    }


def recipe_for(checkpoint: checkpoints.Checkpoint, wanted_layouts: Collection[str] = LAYOUTS) -> Recipe:
    source = {"checkpoint": checkpoint.path.name, "sha256": sha256(checkpoint.path), **checkpoint.header.source}
    joined = {name: join for layout in wanted_layouts for name, join in _joins(layout).items()}
    parts = _stages(build(checkpoint), wanted_layouts)
    return Recipe("lite", "lite2", MULTIPLE, parts, source, facts={"halo": HALO}, joined=joined)


def recipe(checkpoint: Path | None = None) -> Recipe:
    loaded = checkpoints.load(checkpoint or WEIGHTS, "lite")
    if loaded.header.format == 1:
        from llie_export.models.lite.format1 import recipe as format1

        return format1.recipe(loaded.path)
    return recipe_for(loaded)
