"""Tensors on the host or on a device, and the few operations that pipelines apply to both."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from llie.errors import NumericError


class DeviceTensor(ABC):
    """An array in a backend's device memory, which lives as long as this object or a view of it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def __getitem__(self, region: slice | tuple[slice, ...]) -> "DeviceTensor":
        """A view. Of an H×W×C image, any positive row step and a contiguous run of columns."""

    @abstractmethod
    def __setitem__(self, region: slice | tuple[slice, ...], source: "Tensor") -> None:
        """Copy a tensor of the same shape and dtype into a region."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...]) -> "DeviceTensor":
        """A new tensor of this dtype on this device."""

    @abstractmethod
    def numpy(self) -> np.ndarray:
        """A copy on the host."""


Tensor = np.ndarray | DeviceTensor


def to_host(tensor: Tensor) -> np.ndarray:
    return tensor if isinstance(tensor, np.ndarray) else tensor.numpy()


def empty(like: Tensor, shape: tuple[int, ...]) -> Any:
    """A new tensor with the dtype and the location of another."""
    return np.empty(shape, like.dtype) if isinstance(like, np.ndarray) else like.empty(shape)


def copy(tensor: Tensor) -> Tensor:
    result = empty(tensor, tensor.shape)
    result[:] = tensor
    return result


def pad(image: Tensor, height: int, width: int, *, mode: Literal["edge", "reflect"] = "edge") -> Tensor:
    """Grow an H×W×C image to the given size by repeating its last row and column, or by mirroring it about them."""
    rows, columns, channels = image.shape
    if (rows, columns) == (height, width):
        return image
    padded = empty(image, (height, width, channels))
    padded[:rows, :columns] = image
    for x, source in _sources(columns, width, mode):
        padded[:rows, x : x + 1] = image[:, source : source + 1]
    for y, source in _sources(rows, height, mode):
        padded[y : y + 1] = padded[source : source + 1]
    return padded


def _sources(length: int, grown: int, mode: Literal["edge", "reflect"]) -> Iterable[tuple[int, int]]:
    return enumerate(np.pad(np.arange(length), (0, grown - length), mode)[length:].tolist(), length)


def round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


def to_unit(pixels: np.ndarray) -> np.ndarray:
    """Pixels of any supported dtype as float32 in 0..1."""
    if pixels.dtype.kind == "f":
        return pixels.astype(np.float32, copy=False)
    return np.multiply(pixels, np.float32(1 / np.iinfo(pixels.dtype).max), dtype=np.float32)


def from_unit(pixels: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """The inverse of `to_unit`, for values that are already within 0..1."""
    if dtype.kind == "f":
        return pixels.astype(dtype, copy=False)
    return (pixels * np.float32(np.iinfo(dtype).max) + np.float32(0.5)).astype(dtype)


def finite(tensor: Tensor, stage: str) -> np.ndarray:
    """A stage's output on the host, unless it holds NaN or infinity."""
    values = to_host(tensor)
    if not np.isfinite(values).all():
        raise NumericError(
            f"The stage {stage!r} gave NaN or infinity. Try the cpu backend; if that works, export with "
            "--precision fp32, and if not, the weights are damaged."
        )
    return values
