"""Make the README's picture: each example, and beside it what the default settings give."""

from pathlib import Path

import numpy as np
from PIL import Image

import llie

HERE = Path(__file__).parent
HEIGHT = 320


def before_and_after(enhancer: llie.Enhancer, name: str) -> np.ndarray:
    dark = np.asarray(Image.open(HERE / name))
    both = Image.fromarray(np.hstack([dark, enhancer(dark)]))
    return np.asarray(both.resize((both.width * HEIGHT // both.height, HEIGHT), Image.Resampling.LANCZOS))


with llie.load() as lite:
    picture = np.hstack([before_and_after(lite, name) for name in ("dark.jpg", "dusk.jpg")])
Image.fromarray(picture).save(HERE.parent / "docs" / "before-and-after.jpg", quality=88)
