"""Enhance one file. A job is plain data and `run` is a plain function, so threads and clusters can share them."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from llie import photos
from llie.enhancer import Enhancer, check_choices, load
from llie.errors import InputError, NumericError
from llie.photos import Photo
from llie.video import formats as clip_formats
from llie.video.formats import Encoding

Enhance = Callable[[np.ndarray], np.ndarray]
Progress = Callable[[str, int], contextlib.AbstractContextManager[Callable[[], None]]]
"""From a title and a number of steps, to a context that gives a function to call after each step."""


def silent(title: str, steps: int) -> contextlib.AbstractContextManager[Callable[[], None]]:
    return contextlib.nullcontext(lambda: None)


@dataclass(frozen=True)
class Model:
    """An enhancer with its options."""

    enhancer: Enhancer
    options: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return self.enhancer(image, **self.options)

    def stream(self, frames: Iterable[np.ndarray], times: Iterable[float]) -> Iterator[np.ndarray]:
        return self.enhancer.stream(frames, times, **self.options)


@dataclass(frozen=True)
class Loader:
    """What another process needs to make the same `Model`."""

    engine: str | None
    backend: str
    threads: int | None
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        check_choices(self.backend, self.threads)

    def load(self) -> Model:
        """A wrong option is refused here, before anything is written."""
        os.environ.setdefault("SVT_LOG", "1")  # Or the AV1 encoder prints a page about itself.
        enhancer = load(self.engine, self.backend, self.threads)
        enhancer.pipeline.settings(self.options)
        return Model(enhancer, self.options)


@dataclass(frozen=True)
class Job:
    source: Path
    target: Path
    format: str | None = None
    """The extension of the format to write; by default that of the source's content. A clip's job must have it."""
    overwrite: bool = False
    compare: bool = False
    strip_metadata: bool = False
    encoding: Encoding = field(default_factory=Encoding)
    frames: tuple["Job", ...] = ()
    """The photos that make the folder `source` a clip, in order."""
    rate: Fraction | None = None
    """How many of `frames` make a second."""

    @property
    def is_clip(self) -> bool:
        return bool(self.frames or clip_formats.find(self.format or ""))

    @property
    def parts(self) -> tuple["Job", ...]:
        """The jobs that each stand for one output file."""
        return self.frames if self.frames and not self.format else (self,)

    def is_done(self) -> bool:
        """Whether all that it would write exists, and is to be kept."""
        return not self.overwrite and all(os.path.lexists(part.target) for part in self.parts)


def run(job: Job, enhance: Enhance, progress: Progress = silent) -> None:
    """A clip needs `enhance` to be a `Model`."""
    if job.is_clip:
        from llie.video import clips  # Imports PyAV, which would slow the start of a run on photos.

        assert isinstance(enhance, Model)
        clips.run(job, enhance.stream, progress)
        return
    photo, result = _enhanced(functools.partial(photos.read, job.source), functools.partial(_named, job, enhance))
    result = presented(job, photo, result)
    del photo  # Some encoders need the memory.
    save(job, result)


def _named(job: Job, enhance: Enhance, image: np.ndarray) -> np.ndarray:
    try:
        return enhance(image)
    except (InputError, NumericError) as error:
        raise type(error)(f"{job.source}: {error}") from error


def presented(job: Job, photo: Photo, result: Photo) -> Photo:
    """The result as the job's options want it."""
    if job.compare:
        result = replace(result, before=photo.pixels)
    if job.strip_metadata:
        # The profile stays: it says what the pixel values mean, and nothing of who or where.
        result = replace(result, exif=None, dpi=None)
    return result


def save(job: Job, result: Photo) -> None:
    format = photos.formats.of_suffix(job.format) if job.format else result.format
    photos.write(job.target, result, format, overwrite=job.overwrite)


def enhanced(photo: Photo, enhance: Enhance) -> Photo:
    """The photo with its visible pixels enhanced. Grey stays grey, and hidden pixels stay as they were."""
    return _enhanced(lambda: photo, enhance)[1]


def _enhanced(read: Callable[[], Photo], enhance: Enhance) -> tuple[Photo, Photo]:
    """The photo and its result. One with hidden pixels is read twice, so as not to be held beside its veiled copy."""
    photo = read()
    if photo.alpha is None or photo.alpha.all():
        return photo, replace(photo, pixels=matched(photo, enhance(photo.rgb)))
    left, top, width, height = cv2.boundingRect((photo.alpha != 0).view(np.uint8))
    if not width:
        return photo, photo
    # The model sees nothing of the hidden borders.
    box = np.s_[top : top + height, left : left + width]
    shown = veiled(Photo(photo.pixels[box], photo.alpha[box]))
    margins = (top, len(photo.pixels) - top - height), (left, photo.pixels.shape[1] - left - width), (0, 0)
    del photo
    pixels = matched(shown, enhance(shown.rgb))
    del shown
    pixels = np.pad(pixels, margins)
    return (photo := read()), restored(photo, pixels)


def veiled(photo: Photo) -> Photo:
    """For the model. Hidden pixels would steer the exposure, so they get the mean of the visible ones."""
    if photo.alpha is None or photo.alpha.all():
        return photo
    visible, pixels = photo.alpha != 0, photo.pixels
    mean = np.rint(cv2.mean(pixels, visible.view(np.uint8))[: pixels.shape[2]]).astype(pixels.dtype)
    return Photo(np.where(visible, pixels, mean))


def restored(photo: Photo, pixels: np.ndarray) -> Photo:
    """The photo with these pixels, into which its hidden ones are copied."""
    if photo.alpha is not None:
        np.copyto(pixels, photo.pixels, where=photo.alpha == 0)
    return replace(photo, pixels=pixels)


def matched(photo: Photo, pixels: np.ndarray) -> np.ndarray:
    """RGB pixels with the photo's channels, and without colour if it has none."""
    if not photo.neutral:
        return pixels
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return grey[..., None] if photo.grey else cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
