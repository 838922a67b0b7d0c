"""What a graph cannot tell of itself: which output is the picture, further inputs, and the range of its values."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from llie.bundle.manifest import TensorSpec
from llie.errors import NumericError, SettingError

log = logging.getLogger(__name__)


class RangeError(NumericError):
    """A result is far outside the range that was given for it."""


class Range(NamedTuple):
    black: float
    white: float

    def from_unit(self, values: Any) -> Any:
        """For arrays and PyTorch's tensors alike."""
        return values if self == UNIT else values * (self.white - self.black) + self.black

    def to_unit(self, values: Any) -> Any:
        return values if self == UNIT else (values - self.black) * (1 / (self.white - self.black))


UNIT = Range(0, 1)
RANGES = {"unit": UNIT, "signed": Range(-1, 1), "bytes": Range(0, 255)}
_CHOICES = "unit (0..1), signed (-1..1) or bytes (0..255), or INPUT,RESULT as in unit,bytes"

_DARK = 0.1
_PLAUSIBLE = -0.1, 1.5
"""What an enhancer may make of the darkest parts of a picture, on average, where 1 is white."""
_ABSURD = 16
_TONES = 0.005, 0.95
"""The median of an enhanced dark picture lies between these."""
_SAMPLES = 64

Ranges = tuple[Range, Range]
"""The input's and the result's."""


def candidate_ranges(values: str | None) -> list[Ranges]:
    """What `--values` may mean, the likelier first. One word is the result's range, and usually the input's too."""
    words = (values or "unit").split(",")
    if len(words) > 2 or not set(words) <= RANGES.keys():
        raise SettingError(f"--values {values} is unknown. Give {_CHOICES}.")
    ranges = [RANGES[word] for word in words]
    if len(ranges) == 2:
        return [(ranges[0], ranges[1])]
    return list(dict.fromkeys([(ranges[0], ranges[0]), (UNIT, ranges[0])]))


def choose_ranges(model: str, values: str | None, image: np.ndarray, run: Callable[[Ranges], np.ndarray]) -> Ranges:
    """The first meaning of `--values` under which `run` makes a picture of a dark image, or else the likelier."""

    def makes_a_picture(ranges: Ranges) -> bool:
        try:
            result = run(ranges)
        except NumericError:  # As when a network for 0..1 takes the root of a negative value.
            return False
        # A network that clips its own result stays in range whatever it is fed, but ends all white or all black.
        least, most = _TONES
        return is_plausible(image, result) and bool(least < np.median(result) < most)

    candidates = candidate_ranges(values)
    chosen = next(filter(makes_a_picture, candidates), candidates[0])
    if chosen != candidates[0]:
        log.info("%s takes 0..1, and only its result is %s.", model, values)
    return chosen


def is_plausible(image: np.ndarray, result: np.ndarray) -> bool:
    """Whether an H×W×3 result, before clipping, lies near 0..1. Lamps may go far beyond white, but shadows cannot."""
    every = tuple(slice(None, None, max(1, length // _SAMPLES)) for length in image.shape[:2])
    image, result = image[every], result[every]
    darkest = image <= max(_DARK, np.quantile(image, 0.1))
    least, most = _PLAUSIBLE
    return bool(least <= result[darkest].mean() <= most and np.abs(result).mean() <= _ABSURD)


def check_range(model: str, image: np.ndarray, result: np.ndarray, expected: Range) -> None:
    if not is_plausible(image, result):
        least, most = expected.from_unit(result.min()), expected.from_unit(result.max())
        raise RangeError(
            f"The result of {model} spans {least:.4g} to {most:.4g}, far outside {expected.black}..{expected.white}. "
            f"Give its range with --values: {_CHOICES}."
        )


def choose_result(model: str, pictures: Sequence[str], result: str | None) -> str:
    """One of the outputs that are pictures."""
    if result is None and len(pictures) == 1:
        return pictures[0]
    if result is None or result not in pictures:
        fault = f"{model} gives {len(pictures)} pictures" if result is None else f"{model} has no picture {result!r}"
        raise SettingError(f"{fault}. Choose {' or '.join(f'--result {name}' for name in pictures)}.")
    return result


def parse_feed(feed: Any) -> dict[str, Any]:
    """Numbers by name, from a mapping or from texts such as "gain=4" and "balance=1,1,2"."""
    if feed is None or isinstance(feed, Mapping):
        return dict(feed or {})
    parsed = {}
    for text in feed if isinstance(feed, list | tuple) else [feed]:
        name, equals, numbers = str(text).rpartition("=")
        if not equals:
            raise SettingError(f"--feed {text} is not NAME=VALUE. Give one like strength=0.5.")
        parsed[name] = numbers.split(",")
    return parsed


def check_feed(model: str, inputs: Mapping[str, TensorSpec], given: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Each further input as an array that broadcasts to its shape."""
    fix = " ".join(f"--feed {name}=VALUE" for name in inputs)
    if unknown := [name for name in given if name not in inputs]:
        raise SettingError(f"{model} has no input {unknown[0]!r}. " + (f"Give {fix}." if fix else "Leave --feed out."))
    if missing := [name for name in inputs if name not in given]:
        raise SettingError(f"{model} also needs a value for {' and '.join(map(repr, missing))}. Give {fix}.")
    return {name: _numbers(name, spec, given[name]) for name, spec in inputs.items()}


def _numbers(name: str, spec: TensorSpec, value: Any) -> np.ndarray:
    shape = tuple(length if isinstance(length, int) else 1 for length in spec.shape)
    count = int(np.prod(shape))
    try:
        numbers = np.array(value, np.float64).ravel()
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    with np.errstate(invalid="ignore", over="ignore"):
        typed = numbers.astype(spec.dtype)
    if numbers.size not in (1, count) or not np.isfinite(numbers).all() or not np.allclose(typed, numbers):
        wanted = "one number" if count == 1 else f"one number, or {count} with commas between them"
        raise SettingError(f"The input {name!r} is {spec.dtype}, and cannot be {value!r}. Give {wanted}.")
    return typed.reshape(shape if numbers.size > 1 else ())
