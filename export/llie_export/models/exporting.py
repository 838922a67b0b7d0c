"""Export any model, ours or a user's. `llie-export` and the package's public functions are these."""

import copy
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from llie.bundle import Bundle
from llie.bundle.manifest import Precision
from llie.errors import SettingError
from llie.pipelines.formats import SHAPES, PixelFormat
from llie.pipelines.trial_frames import Size
from llie_export import models
from llie_export.graph import destination, exporter, framing, standalone
from llie_export.graph.framing import ImageNetwork
from llie_export.graph.recipe import Recipe
from llie_export.models.custom.options import Options

Model = str | os.PathLike[str] | nn.Module | Recipe
"""The name of one of ours, "FILE.py:NAME", an .onnx file, an image-to-image module, or a recipe."""

PLANAR = "planar"
_PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16")
_LITE_CONTROLS = ("gain", "ev", "max_gain", "meter", "shadows", "saturation", "white_balance", "denoise", "temporal")


def export(
    model: Model,
    folder: str | os.PathLike[str],
    *,
    precision: Precision | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Bundle:
    """Write a checked bundle, by default in both precisions. `options` are those of `llie-export` for that model."""
    precisions = _PRECISIONS if precision is None else (_checked(precision),)
    given = _given(options)
    make = models.find(model) if isinstance(model, str) and not models.is_file(model) else None
    _check_options(model, given, _parameters(make or Options))
    # All that can be refused is refused before the first download.
    destination.replaceable(Path(folder), overwrite)
    made = make(**given) if make else _users(model, given)
    if isinstance(made, ImageNetwork):
        from llie_export.models.custom.recipe import recipe

        made = recipe(made)
    return exporter.export_bundle(made, Path(folder), precisions, overwrite)


def export_standalone(
    model: Model,
    path: str | os.PathLike[str],
    *,
    format: str = "rgb",
    matrix: str | None = None,
    full_range: bool = False,
    size: Size | None = None,
    batch: int | None = None,
    stream: bool = False,
    inputs: Sequence[str] = (),
    precision: Precision = "fp32",
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Write one checked .onnx file, from `image` to `result`. `size` is a width and a height."""
    given = _given(options)
    controls = {name: given.pop(name) for name in _LITE_CONTROLS if model == "lite" and name in given}
    pixel_format = _pixel_format(format, matrix, full_range)
    wanted = standalone.Wanted(pixel_format, size, batch, stream, _checked(precision), tuple(inputs), controls)
    make = models.find_standalone(model) if isinstance(model, str) and not models.is_file(model) else None
    _check_options(model, given, _parameters(make or Options))
    if _is_same_file(model, Path(path)):
        raise SettingError(f"{path} is the model, and inputs are never overwritten. Give --standalone another name.")
    standalone.check_destination(Path(path), overwrite)
    if make:
        recipe = make(wanted, **given)
    elif isinstance(network := _users(model, _given(given | {"size": size})), ImageNetwork):
        recipe = framing.recipe(network, wanted)
    else:
        raise SettingError("A recipe has a pipeline of its own, which one graph cannot hold. Give its module instead.")
    standalone.write(recipe, Path(path), wanted, overwrite)


def _users(model: Model, given: Mapping[str, Any]) -> ImageNetwork | Recipe:
    from llie_export.models.custom.recipe import describe  # Slow to import, and our own models do without.

    if isinstance(model, Recipe):
        _check_options(model, given, ())
        return model
    if isinstance(model, nn.Module):
        # A copy, since it is moved to the CPU and put in evaluation mode.
        return describe(_name(model), copy.deepcopy(model), Options(**given))
    if not isinstance(model, str | os.PathLike) or not models.is_file(os.fspath(model)):
        raise SettingError(f"{model!r} is not a model. Give a name, FILE.py:NAME, an .onnx file or a torch.nn.Module.")
    path, name = models.split(os.fspath(model))
    return describe(_name(model), path if name is None else (path, name), Options(**given))


def _is_same_file(model: Model, path: Path) -> bool:
    return isinstance(model, str | os.PathLike) and Path(model).exists() and path.exists() and path.samefile(model)


def _name(model: Model) -> str:
    if isinstance(model, Recipe):
        return model.model
    return models.name_of(type(model).__name__ if isinstance(model, nn.Module) else os.fspath(model))


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    return given | {"checkpoint": Path(given["checkpoint"])} if "checkpoint" in given else given


def _parameters(function: Callable[..., object]) -> Iterable[str]:
    return inspect.signature(function).parameters


def _check_options(model: Model, given: Mapping[str, Any], known: Iterable[str]) -> None:
    if unknown := given.keys() - known:
        name = min(unknown)
        flag = ("--no-" if given[name] is False else "--") + name.replace("_", "-")
        hint = " without --standalone" if model == "lite" and name in (*_LITE_CONTROLS, "size") else ""
        raise SettingError(f"The model {_name(model)} does not take {flag}{hint}. Leave it out.")


def _checked(precision: Precision) -> Precision:
    if precision not in _PRECISIONS:
        raise SettingError(f"precision={precision!r} is unknown. Choose from {', '.join(_PRECISIONS)}.")
    return precision


def _pixel_format(name: str, matrix: str | None, full_range: bool) -> PixelFormat | None:
    if name != PLANAR and name not in SHAPES:
        raise SettingError(f"--format {name} is unknown. Choose from {', '.join(SHAPES)}, {PLANAR}.")
    chosen = None if name == PLANAR else PixelFormat(name, full_range=full_range, matrix=matrix or "bt601")
    if (matrix or full_range) and not (chosen and chosen.is_yuv):
        raise SettingError(f"--matrix and --full-range are for YUV, and the format is {name}. Leave them out.")
    return chosen
