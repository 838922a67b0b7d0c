"""How an array holds a picture: its layout, its bits and its colour coding, and the way to RGB and back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from llie.errors import InputError, SettingError
from llie.media.limits import check_size
from llie.tensors import Tensor

SHAPES = {
    "rgb": "H×W×3",
    "bgr": "H×W×3",
    "rgba": "H×W×4",
    "bgra": "H×W×4",
    "grey": "H×W",
    "nv12": "3H/2×W, with H and W even",
    "i420": "3H/2×W, with H and W even",
    "yuyv": "H×W×2, with W even",
}
"""Each format's array, as OpenCV has it."""
MATRICES = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
"""The shares of red and of blue in luma."""
_CHANNELS = {"rgb": (3,), "bgr": (3,), "rgba": (4,), "bgra": (4,), "grey": (), "nv12": (), "i420": (), "yuyv": (2,)}
_CHROMA_BLOCKS = {"nv12": (2, 2), "i420": (2, 2), "yuyv": (1, 2)}
_HOST_DTYPES = (np.uint8, np.uint16, np.float16, np.float32, np.float64)
_DEVICE_DTYPES = (np.uint8, np.uint16, np.float32)
_STRIP_PIXELS = 28_000
"""So few stay in the cache, and OpenBLAS wakes no threads for them, which would go on to spin beside the network's."""

Places = tuple[np.ndarray, np.ndarray]
"""Indices of a picture's rows, and of its columns."""


@dataclass(frozen=True)
class PixelFormat:
    name: str = "rgb"
    bits: int | None = None
    """How many low bits of a uint16 hold the value. None means all of the dtype's."""
    full_range: bool = False
    """Whether YUV spans all codes, as in JPEG, and not 16 to 235. The other formats always do."""
    matrix: str = "bt601"
    """YUV's colour matrix. The default is OpenCV's."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name not in SHAPES:
            raise SettingError(f"format={self.name!r} is unknown. Choose from {', '.join(SHAPES)}.")
        if self.bits is not None and self.bits not in range(8, 17):
            raise SettingError(f"bits={self.bits!r} is not allowed. Give a whole number from 8 to 16.")
        if self.full_range not in (False, True):
            raise SettingError(f"full_range={self.full_range!r} is not allowed. Give True or False.")
        if not isinstance(self.matrix, str) or self.matrix not in MATRICES:
            raise SettingError(f"matrix={self.matrix!r} is unknown. Choose from {', '.join(MATRICES)}.")

    @property
    def is_yuv(self) -> bool:
        return self.name in _CHROMA_BLOCKS

    @property
    def has_alpha(self) -> bool:
        return self.name in ("rgba", "bgra")

    @property
    def chroma_block(self) -> tuple[int, int]:
        """The rows and columns of pixels that share one colour sample."""
        return _CHROMA_BLOCKS.get(self.name, (1, 1))

    def size(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The height and width of the picture in an array of this shape."""
        rows, width = shape[:2]
        return (rows * 2 // 3 if self.chroma_block == (2, 2) else rows), width

    def shape(self, height: int, width: int) -> tuple[int, ...]:
        """The shape of the array for a picture of this size."""
        rows = height * 3 // 2 if self.chroma_block == (2, 2) else height
        return rows, width, *_CHANNELS[self.name]

    def white(self, dtype: Any) -> int:
        """The largest value that a sample may have."""
        if np.dtype(dtype).kind == "f":
            return 1
        return 2 ** int(self.bits or 8 * np.dtype(dtype).itemsize) - 1

    def is_plain_rgb(self, dtype: Any) -> bool:
        """Whether it is RGB over the dtype's whole range."""
        return self.name == "rgb" and self.white(dtype) == RGB.white(dtype)

    def check(self, frame: Tensor) -> None:
        """Refuse an array that is not a picture in this format. Values are read only on the host."""
        self._check_shape(frame.shape)
        self._check_dtype(frame)
        if not isinstance(frame, np.ndarray):
            return
        if frame.dtype.kind == "f" and not (frame.min() >= 0 and frame.max() <= 1):
            raise InputError(f"The float image spans {frame.min()} to {frame.max()}. Scale or clip it to 0..1.")
        white = self.white(frame.dtype)
        if white < RGB.white(frame.dtype) and frame.max() > white:
            raise InputError(
                f"The image reaches {frame.max()}, and {self.bits} bits end at {white}. "
                "Leave bits out for values in the high bits, as in P010."
            )

    def coding(self, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        """The 3×3 matrix and the offsets that take RGB in 0..1 to stored values: `matrix @ rgb + offsets`.

        The rows are Y, U and V, or the first three channels. Grey has three equal rows.
        """
        white = self.white(dtype)
        red, blue = MATRICES[self.matrix]
        luma = np.array([red, 1 - red - blue, blue])
        if self.name == "grey":
            return white * np.stack([luma] * 3), np.zeros(3)
        if not self.is_yuv:
            return white * np.eye(3)[self._colours], np.zeros(3)
        to_blue = (np.array([0, 0, 1]) - luma) / (2 * (1 - blue))
        to_red = (np.array([1, 0, 0]) - luma) / (2 * (1 - red))
        level = (white + 1) / 256  # One step of 8-bit video.
        black, luma_span, chroma_span = (0, white, white) if self.full_range else (16 * level, 219 * level, 224 * level)
        matrix = np.stack([luma_span * luma, chroma_span * to_blue, chroma_span * to_red])
        return matrix, np.array([black, 128 * level, 128 * level])

    def planes(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Y, U and V of a YUV array. They are views of a contiguous one."""
        height, width = self.size(frame.shape)
        if self.name == "yuyv":
            return frame[..., 0], frame[:, 0::2, 1], frame[:, 1::2, 1]
        if self.name == "nv12":
            return frame[:height], frame[height:, 0::2], frame[height:, 1::2]
        u, v = frame[height:].reshape(2, height // 2, width // 2)
        return frame[:height], u, v

    def to_rgb(self, frame: np.ndarray, places: Places | None = None) -> np.ndarray:
        """H×W×3 RGB, or only its pixels at `places`. It may be a view.

        YUV and partly used integers become float32 in 0..1, as a gain would enlarge any rounding. The rest keep
        their dtype.
        """
        if self.is_yuv:
            return self._yuv_to_rgb(frame, places)
        if places is not None:
            frame = _take(frame, places)
        rgb = frame if self.name == "rgb" else np.dstack(self._colour_planes(frame))
        white = self.white(frame.dtype)
        return rgb if white == RGB.white(frame.dtype) else np.divide(rgb, white, dtype=np.float32)

    def from_rgb(self, rgb: np.ndarray, like: np.ndarray) -> np.ndarray:
        """A new, contiguous array in this format, with the shape, the dtype and the alpha of `like`."""
        result = np.empty(like.shape, like.dtype)
        matrix, offsets = self.coding(like.dtype)
        matrix = (matrix / RGB.white(rgb.dtype)).astype(np.float32)
        if self.is_yuv:
            self._store_yuv(result, rgb, matrix, offsets.astype(np.float32))
        elif self.name == "grey":
            self._store(result, rgb @ matrix[0])
        elif RGB.white(rgb.dtype) == self.white(like.dtype):
            for colour, plane in enumerate(self._colour_planes(result)):
                plane[:] = rgb[..., colour]
        else:
            self._store(result[..., :3], rgb @ matrix.T)
        if self.has_alpha:
            result[..., 3] = like[..., 3]
        return result

    @property
    def _colours(self) -> slice:
        """Picks red, green and blue from the channels."""
        return slice(2, None, -1) if self.name in ("bgr", "bgra") else slice(0, 3)

    def _colour_planes(self, frame: np.ndarray) -> list[np.ndarray]:
        """Views of red, green and blue. numpy copies these much faster than it copies a pixel at a time."""
        return [frame] * 3 if self.name == "grey" else list(frame.transpose(2, 0, 1)[self._colours])

    def _yuv_to_rgb(self, frame: np.ndarray, places: Places | None) -> np.ndarray:
        y, u, v = self.planes(frame)
        down, across = self.chroma_block
        if places is not None:
            y = _take(y, places)
            u, v = (_take(plane, (places[0] // down, places[1] // across)) for plane in (u, v))
            down = across = 1
        matrix, offsets = self.coding(frame.dtype)
        inverse = np.linalg.inv(matrix).T.astype(np.float32)
        rgb = np.empty((*y.shape, 3), np.float32)
        for rows, chroma_rows in _strips(y.shape, down):
            chroma = (plane[chroma_rows].repeat(across, 1).repeat(down, 0) for plane in (u, v))
            centred = np.stack([y[rows], *chroma], dtype=np.float32).reshape(3, -1)
            centred -= offsets.astype(np.float32)[:, None]
            np.clip(centred.T @ inverse, 0, 1, out=rgb[rows].reshape(-1, 3))
        return rgb

    def _store_yuv(self, frame: np.ndarray, rgb: np.ndarray, matrix: np.ndarray, offsets: np.ndarray) -> None:
        y, u, v = self.planes(frame)
        down, across = self.chroma_block
        # From the pixels of a block, summed down and side by side, to the U and V of their mean.
        to_chroma = np.tile(matrix[1:], across) / np.float32(down * across)
        for rows, chroma_rows in _strips(y.shape, down):
            strip = rgb[rows].astype(np.float32, copy=False)
            self._store(y[rows], strip @ matrix[0] + offsets[0])
            blocks = strip.reshape(-1, down, u.shape[1], 3 * across).sum(axis=1)
            self._store(u[chroma_rows], blocks @ to_chroma[0] + offsets[1])
            self._store(v[chroma_rows], blocks @ to_chroma[1] + offsets[2])

    def _store(self, target: np.ndarray, values: np.ndarray) -> None:
        rounded = values if target.dtype.kind == "f" else np.rint(values)
        target[...] = rounded.clip(0, self.white(target.dtype))

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        height, width = self.size(shape) if len(shape) >= 2 else (0, 0)
        down, across = self.chroma_block
        whole_blocks = height % down == 0 and width % across == 0
        if height * width == 0 or not whole_blocks or shape != self.shape(height, width):
            raise InputError(
                f"The image has the shape {shape}, and {self.name} is {SHAPES[self.name]}. "
                "Pass such an array, or name its format."
            )
        check_size("The image", width, height)

    def _check_dtype(self, frame: Tensor) -> None:
        dtype = frame.dtype
        if isinstance(frame, np.ndarray) and dtype not in _HOST_DTYPES:
            raise InputError(f"The image is {dtype}. Pass uint8, uint16, or float in 0..1.")
        if not isinstance(frame, np.ndarray) and dtype not in _DEVICE_DTYPES:
            raise InputError(f"The image on the GPU is {dtype}. Pass uint8, uint16, or float32 in 0..1.")
        if self.is_yuv and dtype.kind == "f":
            raise InputError(f"The {self.name} image is {dtype}. Pass uint8 or uint16.")
        if self.bits is not None and (dtype.kind == "f" or self.bits > 8 * dtype.itemsize):
            raise InputError(f"The image is {dtype}, and bits={self.bits}. Pass uint16, or leave bits out.")


RGB = PixelFormat()


def implied_name(shape: tuple[int, ...]) -> str:
    """The format of an array that comes without one."""
    if len(shape) == 2:
        return "grey"
    return "rgba" if shape[2:] == (4,) else "rgb"


def _take(plane: np.ndarray, places: Places) -> np.ndarray:
    rows, columns = places
    return plane[rows].take(columns, axis=1)


def _strips(shape: tuple[int, ...], down: int) -> Iterator[tuple[slice, slice]]:
    """A picture's rows a few at a time, with the rows of its chroma."""
    height, width = shape
    count = max(1, _STRIP_PIXELS // (width * down))
    for top in range(0, height // down, count):
        yield slice(top * down, (top + count) * down), slice(top, top + count)
