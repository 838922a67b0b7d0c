"""Made-up frames, for a machine that has no photos at hand."""

import itertools
from collections.abc import Iterator

import cv2
import numpy as np

Size = tuple[int, int]
"""Width and height."""


def dark(size: Size, seed: int = 0) -> np.ndarray:
    """A dim uint8 scene with gradients, edges and noise. The seed changes only the noise."""
    patches = np.random.default_rng(0).integers(2, 24, (6, 8, 3), np.uint8)
    scene = cv2.resize(patches, size, interpolation=cv2.INTER_NEAREST) + cv2.resize(patches[::-1, ::-1], size) // 2
    return scene + np.random.default_rng(seed).integers(0, 6, scene.shape, np.uint8)


def extremes(size: Size) -> dict[str, np.ndarray]:
    """Those that give the least and the greatest sums and variances."""
    noise = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    return {"black": np.zeros_like(noise), "white": np.full_like(noise, 255), "noisy": noise}


def camera(size: Size) -> Iterator[np.ndarray]:
    """Frames of one still scene, at no cost. No two are equal, so no model's cache can answer for one."""
    buffers = [dark(size, seed) for seed in range(2)]
    for count, frame in enumerate(itertools.cycle(buffers)):
        frame[0, 0] = list(count.to_bytes(4, "little")[:3])
        yield frame
