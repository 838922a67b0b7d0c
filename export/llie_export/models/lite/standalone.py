"""`lite` as one graph for any runtime: the bundle's parts, on a batch, with the format and the controls built in."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from llie.bundle import sha256
from llie.bundle.manifest import NEXT, TensorSpec
from llie.bundle.standalone import ELAPSED, IMAGE, RESULT
from llie.errors import SettingError
from llie.media.limits import DEFAULT_RATE
from llie.pipelines.base import checked_settings
from llie.pipelines.formats import RGB
from llie.pipelines.lite import stages
from llie.pipelines.lite.stages import THUMBNAIL, Controls, LiteSettings
from llie_export import checkpoints
from llie_export.graph.recipe import Recipe, StageRecipe
from llie_export.graph.standalone import Wanted
from llie_export.models.lite import layouts, look, tone
from llie_export.models.lite.average import MEMORY, Averaged
from llie_export.models.lite.meter import Reading, thumbnail_of
from llie_export.models.lite.network import WEIGHTS, Lite, build, sample
from llie_export.models.lite.planes import Planes
from llie_export.models.lite.steady import STATE, Steady, cells_of

LARGEST_SIDE = 16384
LARGEST_BATCH = 64
_TRACED_BATCH = 3
"""Tracing would fix a batch of 1, and may take one of 2 for a pair of channels."""
_STATES = {
    "state_scene": TensorSpec("float32", ("N", STATE)),
    "state_luma": TensorSpec("float32", ("N", 1, "ceil(H/8)*8", "ceil(W/8)*8")),
    "state_chroma": TensorSpec("float32", ("N", 2, "ceil(H/8)*4", "ceil(W/8)*4")),
    "state_memory": TensorSpec("float32", ("N", MEMORY, "ceil(H/8)", "ceil(W/8)")),
}
_STREAM_CONTROLS = ("temporal", ELAPSED)

Values = Mapping[str, tuple[float, ...]]
"""By name, the numbers of each control."""


class Prepared(NamedTuple):
    """All that comes before the denoiser."""

    stored: Tensor
    dark: Planes
    look: look.Look
    averaged: Averaged | None
    scene_state: Tensor | None


class Prepare(nn.Module):
    def __init__(self, network: Lite, layout: str, stream: bool) -> None:
        super().__init__()
        self.layout, self.stream = layout, stream
        self.meter, self.steady, self.average = network.scene, Steady(), network.average

    def forward(self, pixels: Tensor, coding: Tensor, given: Mapping[str, Tensor]) -> Prepared:
        stored, dark = layouts.read(pixels, self.layout, coding)
        thumbnail = thumbnail_of(*sample(dark, tone.whole(stored)))
        reading = self.meter(thumbnail, _meter_weights(given["meter"]))
        if not self.stream:
            return Prepared(stored, dark, look.choose(reading, _controls(given)), None, None)
        scene_state, *past = (given[name] for name in _STATES)
        steady, continuing, panning, scene_state = self.steady(
            reading.flat(), cells_of(thumbnail), given[ELAPSED], scene_state
        )
        chosen = look.choose(Reading.from_flat(steady), _controls(given))
        averaged = self.average(*dark, Averaged(*past), chosen.averaging * continuing, panning)
        return Prepared(stored, dark, chosen, averaged, scene_state)


class Finish(nn.Module):
    def __init__(self, layout: str) -> None:
        super().__init__()
        self.layout = layout

    def forward(self, clean: Planes, prepared: Prepared, coding: Tensor, dtype: torch.dtype) -> Tensor:
        stored, dark, chosen = prepared.stored, prepared.dark, prepared.look
        bright = tone.apply(clean, chosen.curves, chosen.grade, tone.whole(stored))
        return layouts.write(bright, dark, stored, chosen.keep, self.layout, coding, dtype).to(dtype)


class Standalone(nn.Module):
    """Takes `image` and then the tensors in `input_names`. Gives `result`, and for a stream the next states."""

    def __init__(self, network: Lite, wanted: Wanted, values: Values, input_names: list[str]) -> None:
        super().__init__()
        self.values, self.input_names = values, input_names
        self.planar = wanted.pixel_format is None
        pixel_format = wanted.pixel_format or RGB
        self.coding = torch.tensor(stages.coding_of(pixel_format, np.dtype(np.uint8), self.planar))
        layout = str(stages.layout_of(pixel_format, np.dtype(np.uint8)))
        self.prepare = Prepare(network, layout, wanted.stream)
        self.denoiser = network.denoiser
        self.finish = Finish(layout)

    def forward(self, image: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        given = {name: torch.tensor([numbers]) for name, numbers in self.values.items()}
        given.update(zip(self.input_names, inputs, strict=True))
        prepared = self.prepare(image.permute(0, 2, 3, 1) if self.planar else image, self.coding, given)
        if averaged := prepared.averaged:
            clean = self.denoiser(averaged.luma, averaged.chroma, averaged.frames, prepared.look.denoising)
            states = [prepared.scene_state, *averaged]
        else:
            clean = self.denoiser(*prepared.dark, None, prepared.look.denoising)
            states = []
        result = self.finish(clean, prepared, self.coding, image.dtype)
        return result.permute(0, 3, 1, 2) if self.planar else result, *states


def _controls(given: Mapping[str, Tensor]) -> Controls:
    """`stages.control_values`, from tensors of N×1 or 1×1. A gain of 0 is the automatic one."""
    controls = {name: given[name][..., None, None] for name in Controls._fields if name != "fixed"}
    fixed = controls["gain"] > 0
    controls["gain"] = torch.where(fixed, torch.minimum(controls["gain"], controls["max_gain"]), 1.0)
    return Controls(fixed=fixed.float(), **controls)


def _meter_weights(rectangle: Tensor) -> Tensor:
    """`stages.meter_weights`, from N×4 or 1×4."""
    edges = torch.linspace(0, 1, THUMBNAIL + 1)

    def covered(start: Tensor, length: Tensor) -> Tensor:
        inside = torch.minimum(torch.maximum(edges, start), start + length)
        shares = inside[:, 1:] - inside[:, :-1]
        return shares / shares.amax(1, keepdim=True).clamp(min=1e-9)

    left, top, width, height = rectangle.split(1, 1)
    return covered(top, height)[:, None, :, None] * covered(left, width)[:, None, None, :]


def _values(wanted: Wanted) -> Values:
    settings = checked_settings(LiteSettings, "lite", {}, wanted.options)
    if np.ndim(settings.meter) == 2:
        raise SettingError("A standalone file cannot meter by a mask. Give meter as (left, top, width, height).")
    values = {name: (float(getattr(settings, name) or 0),) for name in Controls._fields if name != "fixed"}
    meter = (0, 0, 1, 1) if settings.meter is None else settings.meter
    return values | {"meter": tuple(map(float, meter)), ELAPSED: (1 / DEFAULT_RATE,)}


def _check_controls(wanted: Wanted, values: Values) -> None:
    for name in (*wanted.inputs, *wanted.options):
        if name not in values:
            raise SettingError(f"--input {name} is not a control of lite. Choose from {', '.join(values)}.")
        if name in _STREAM_CONTROLS and not wanted.stream:
            raise SettingError(f"{name} acts only on a stream. Add --stream, or leave it out.")
    if "gain" in wanted.options and "gain" not in wanted.inputs and "ev" in wanted.inputs:
        raise SettingError("--gain fixes the exposure, so the input ev would do nothing. Leave one of them out.")


@torch.no_grad()
def _feed(module: Standalone, wanted: Wanted, frame: np.ndarray) -> dict[str, np.ndarray]:
    """A batch of the frame. For a stream it is the second of a shot that has moved by a pixel."""
    sizes = {"N": _TRACED_BATCH, "H": frame.shape[0], "W": frame.shape[1]}
    inputs = {IMAGE: np.stack([wanted.encode(frame)] * _TRACED_BATCH)}
    for name in module.input_names:
        if name in _STATES:
            inputs[name] = np.zeros(_STATES[name].resolve(sizes), np.float32)
        else:
            inputs[name] = np.array([module.values[name]] * _TRACED_BATCH, np.float32)
    if not wanted.stream:
        return inputs
    first = inputs | {IMAGE: np.stack([wanted.encode(np.roll(frame, 1, 1))] * _TRACED_BATCH)}
    _, *states = module(*map(torch.tensor, first.values()))
    return inputs | {name: state.numpy() for name, state in zip(_STATES, states, strict=True)}


def recipe(wanted: Wanted, checkpoint: Path | None = None) -> Recipe:
    values = _values(wanted)
    _check_controls(wanted, values)
    loaded = checkpoints.load(checkpoint or WEIGHTS, "lite")
    if loaded.header.format == 1:
        raise SettingError(
            f"{loaded.path} holds the lite of format 1, which is not one graph. Export it as a bundle, or train anew."
        )

    states = _STATES if wanted.stream else {}
    controls = {name: TensorSpec("float32", ("N", len(values[name]))) for name in wanted.inputs}
    module = Standalone(build(loaded), wanted, values, [*states, *controls])
    stage = StageRecipe(
        "lite",
        module,
        inputs={IMAGE: wanted.spec("N"), **states, **controls},
        outputs={RESULT: wanted.spec("N"), **{NEXT + name: spec for name, spec in states.items()}},
        feed=functools.partial(_feed, module, wanted),
        ranges={"N": (1, LARGEST_BATCH), **dict.fromkeys("HW", (wanted.multiple, LARGEST_SIDE))},
        # As in the bundle, only the denoiser takes float16.
        fp32_modules=("prepare", "finish"),
    )
    source = {"checkpoint": loaded.path.name, "sha256": sha256(loaded.path), **loaded.header.source}
    defaults = {name: values[name] for name in controls if name != ELAPSED}
    return Recipe("lite", "standalone", wanted.multiple, [stage], source, defaults)
