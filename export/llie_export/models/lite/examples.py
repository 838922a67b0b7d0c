"""What the denoiser and the running average learn from: pairs, darkened photos, and clips made from photos."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from llie.tensors import to_unit
from llie_export.models.lite import codecs
from llie_export.models.lite.darkroom import Darkroom, animate
from llie_export.models.lite.planes import LEVEL, Planes, from_rgb
from llie_export.training.data import Pair
from llie_export.training.images import Images, View
from llie_export.training.random_draws import sometimes, uniform

FRAMES = 10
_CLIPS_AT_ONCE = 16
_CODED_SHARE = 0.6
_FIT_BLOCK = 4
"""A pair's tone is fitted to the means of blocks this wide, which have little noise."""


def in_tone(pictures: Tensor, tones: Tensor) -> Tensor:
    """Dark N×3×H×W pictures in the tone of their references. `tones` is N×3×10."""
    return (tones @ _tone_terms(pictures).flatten(2)).view_as(pictures)


def _tone_terms(pictures: Tensor) -> Tensor:
    roots = (pictures.clamp(min=0) + LEVEL).sqrt()
    return torch.cat([pictures, roots, pictures.square(), torch.ones_like(pictures[:, :1])], 1)


def fit_tone(pair: Pair) -> tuple[Tensor, np.ndarray]:
    """The tone that takes the dark photo nearest to its reference, and the reference with that result's broad shading.

    What is then left between the two is noise and detail, which are the denoiser's to mend.
    """
    low, high = (torch.tensor(to_unit(image)).permute(2, 0, 1)[None] for image in (pair.low, pair.high))
    low, high = F.avg_pool2d(low, _FIT_BLOCK), F.avg_pool2d(high, _FIT_BLOCK)
    terms, wanted = _tone_terms(low)[0].flatten(1).double(), high[0].flatten(1).double()
    ridge = 1e-9 * terms.shape[1] * torch.eye(len(terms))
    tone = torch.linalg.solve(terms @ terms.T + ridge, terms @ wanted.T).T.float()
    difference = (in_tone(low, tone) - high)[0].permute(1, 2, 0).numpy()
    shading = cv2.resize(cv2.GaussianBlur(difference, (0, 0), 4), pair.high.shape[1::-1])
    return tone, (to_unit(pair.high) + shading).astype(np.float16)


class PairCrops(NamedTuple):
    noisy: Planes
    tones: Tensor
    references: Tensor
    view: View


class Pairs:
    def __init__(self, pairs: Sequence[Pair], side: int, device: torch.device) -> None:
        tones, references = zip(*map(fit_tone, pairs), strict=True)
        self.side, self.tones = side, torch.stack(tones).to(device)
        self.lows, self.references = Images([pair.low for pair in pairs], device), Images(references, device)

    def draw(self, count: int) -> PairCrops:
        view = self.lows.view(count, self.side)
        return PairCrops(from_rgb(self.lows.crops(view)), self.tones[view.image], self.references.crops(view), view)


class Clips(NamedTuple):
    """Each clip's frames are consecutive samples."""

    noisy: Planes
    clean: Planes
    panning: Tensor
    """For each clip: what a stream would believe, which is sometimes wrong."""


class Photos:
    """Darkened photos, with their clean twins."""

    def __init__(self, photos: Sequence[np.ndarray], darkroom: Darkroom, side: int, device: torch.device) -> None:
        self.photos, self.darkroom, self.side = Images(photos, device), darkroom, side

    def stills(self, count: int) -> tuple[Planes, Planes]:
        exposed, measured = self._exposed(count)
        noisy, clean = self.darkroom.record(exposed, measured)
        return from_rgb(self.darkroom.compress(noisy, measured)), from_rgb(clean)

    def clips(self, count: int) -> Clips:
        exposed, measured = self._exposed(count)
        moving, panning = animate(exposed, FRAMES)
        noisy, clean = self.darkroom.record(moving, measured, FRAMES)
        # A large mover passes for a pan. A pan over a bare scene is seldom missed.
        unsure = torch.where(panning, sometimes(exposed, 0.03), sometimes(exposed, 0.15))
        return Clips(from_rgb(noisy), from_rgb(clean), torch.where(unsure, uniform(exposed), panning.float()))

    def _exposed(self, count: int) -> tuple[Tensor, Tensor]:
        view = self.photos.view(count, self.side)
        return self.darkroom.expose(self.photos.crops(view), view.place)


class StoredClips:
    """Clips are slow to make, and most go through a real codec on the CPU. So they are made once, and drawn often."""

    def __init__(self, photos: Photos, count: int) -> None:
        sources, lumas, chromas, panning = [], [], [], []
        for _ in range(math.ceil(count / _CLIPS_AT_ONCE)):
            clips = photos.clips(min(count, _CLIPS_AT_ONCE))
            sources += list(codecs.to_i420(clips.noisy).unflatten(0, (-1, FRAMES)).cpu().numpy())
            lumas.append(clips.clean.luma.half().unflatten(0, (-1, FRAMES)))
            chromas.append(clips.clean.chroma.half().unflatten(0, (-1, FRAMES)))
            panning.append(clips.panning)
        self.clean, self.panning = (torch.cat(lumas), torch.cat(chromas)), torch.cat(panning)
        coded = math.ceil(len(sources) * _CODED_SHARE)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            decoded = list(pool.map(codecs.round_trip, sources[:coded], range(coded)))
        self.noisy = torch.from_numpy(np.stack(decoded + sources[coded:])).to(self.panning.device)

    def draw(self, count: int) -> Clips:
        chosen = torch.randint(len(self.noisy), (count,), device=self.noisy.device)
        clean = Planes(*(plane[chosen].flatten(0, 1).float() for plane in self.clean))
        return Clips(codecs.from_i420(self.noisy[chosen].flatten(0, 1)), clean, self.panning[chosen])
