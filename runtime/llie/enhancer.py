"""The Python API."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from llie import backends, pipelines
from llie.backends.base import Backend, Options
from llie.bundle import Bundle, shipped
from llie.errors import BackendError, BundleError, InputError, SettingError
from llie.history import History
from llie.limits import check_size
from llie.pipelines.base import Settings
from llie.tensors import Tensor
from llie.windows import moments, windows

log = logging.getLogger(__name__)

DEFAULT_RATE = 30


class Enhancer:
    """A loaded model. Make one with `llie.load`."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self.bundle = bundle
        self.backend = backend
        self.pipeline = pipelines.create(bundle, backend)
        self._closed = False

    def __call__(self, image: Any, *, gain: float | None = None, ev: float | None = None, **options: Any) -> Any:
        """Enhance an H×W×3 RGB array: uint8, uint16, or float in 0..1. The result has the same shape and dtype.

        An image with `__cuda_array_interface__` gives a result that has it too. `options` are the model's own.
        """
        settings = self.pipeline.settings({"gain": gain, "ev": ev, **options})
        return self.pipeline.enhance_window([self._accept(image)] * self.bundle.manifest.frames, settings, History())

    def stream(self, frames: Iterable[Any], times: Iterable[float] | None = None, **options: Any) -> Iterator[Any]:
        """One frame out for each frame in, steady over time. `times` are in seconds; the default is 30 a second.

        A model that sees several frames at once reads half of its window ahead.
        """
        settings = self.pipeline.settings(options)
        if not isinstance(times, Iterable | None):
            raise SettingError(f"times={times!r} is not a sequence. Give each frame's time in seconds.")
        clock = iter(times) if times is not None else (index / DEFAULT_RATE for index in itertools.count())
        return self._stream(frames, clock, settings)

    def close(self) -> None:
        """Free the backend's memory now, rather than when the enhancer is collected."""
        self._closed = True
        self.pipeline.close()
        self.backend.close()

    def __enter__(self) -> "Enhancer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stream(self, frames: Iterable[Any], clock: Iterator[float], settings: Settings) -> Iterator[Any]:
        history = History()
        for moment, window in windows(moments(self._timed(frames, clock)), self.bundle.manifest.frames):
            self._check_open()
            history.advance(moment.time, moment.thumbnail, moment.cut)
            yield self.pipeline.enhance_window(window, settings, history)

    def _timed(self, frames: Iterable[Any], clock: Iterator[float]) -> Iterator[tuple[Tensor, float]]:
        for index, frame in enumerate(frames):
            if (time := next(clock, None)) is None:
                raise InputError(f"There are more frames than the {index} times. Give one time for each frame.")
            yield self._accept(frame), float(time)

    def _check_open(self) -> None:
        if self._closed:
            raise BackendError("This enhancer is closed. Make another with llie.load().")

    def _accept(self, image: Any) -> Tensor:
        self._check_open()
        if hasattr(image, "__cuda_array_interface__"):
            image = self.backend.adopt(image)
        elif not isinstance(image, np.ndarray):
            raise InputError(f"The image is a {type(image).__name__}. Pass an H×W×3 RGB numpy array.")
        _check(image)
        return image


def _check(image: Tensor) -> None:
    if len(image.shape) != 3 or image.shape[2] != 3 or 0 in image.shape:
        raise InputError(f"The image has the shape {image.shape}. Pass an H×W×3 RGB array.")
    check_size("The image", image.shape[1], image.shape[0])
    if not isinstance(image, np.ndarray):
        if image.dtype not in (np.uint8, np.float32):
            raise InputError(f"The image on the GPU is {image.dtype}. Pass uint8, or float32 in 0..1.")
    elif image.dtype not in (np.uint8, np.uint16, np.float16, np.float32, np.float64):
        raise InputError(f"The image is {image.dtype}. Pass uint8, uint16, or float in 0..1.")
    elif image.dtype.kind == "f" and not (image.min() >= 0 and image.max() <= 1):
        raise InputError(f"The float image spans {image.min()} to {image.max()}. Scale or clip it to 0..1.")


def open_engine(engine: str | os.PathLike[str] | None) -> Bundle:
    """The bundle behind `--engine`. The name `lite` is the shipped one, unless a folder here has that name."""
    if engine is None or (engine == "lite" and not Path(engine).exists()):
        return Bundle.open(shipped("lite"))
    path = Path(engine)
    if path.suffix.lower() == ".onnx" and not path.is_dir():
        from llie import foreign  # Imports ONNX Runtime, which a TensorRT run can do without.

        return foreign.describe(path)
    if not path.exists() and not _plan(engine):
        raise BundleError(
            f"There is no {path}. Give lite, a folder made by llie-export, a plan in one, or an .onnx file."
        )
    return Bundle.open(path.parent if _plan(engine) else path)


def _plan(engine: str | os.PathLike[str] | None) -> Path | None:
    return (
        Path(engine) if engine is not None and Path(engine).suffix == ".engine" and not Path(engine).is_dir() else None
    )


def check_choices(backend: str, threads: int | None) -> None:
    if backend != "auto" and backend not in backends.BACKENDS:
        raise SettingError(f"Unknown backend {backend!r}. Choose from auto, {', '.join(backends.BACKENDS)}.")
    if threads is not None and threads < 1:
        raise SettingError(f"threads={threads} is not allowed. Give 1 or more.")


def load(engine: str | os.PathLike[str] | None = None, backend: str = "auto", threads: int | None = None) -> Enhancer:
    """Load a bundle folder, a TensorRT plan inside one, or a single .onnx file. The default is the shipped `lite`."""
    check_choices(backend, threads)
    bundle = open_engine(engine)
    chosen = backends.create(backend, bundle, Options(threads, _plan(engine)))
    if backend == "auto":
        log.info("Using the %s backend.", chosen.name)
    return Enhancer(bundle, chosen)
