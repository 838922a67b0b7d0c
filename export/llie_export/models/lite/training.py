"""Train `lite`. Its denoiser and its scene's network share no weights and no gradient."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from llie.bench import metrics
from llie.errors import SettingError
from llie.tensors import from_unit, to_unit
from llie_export.models.lite.darkroom import Darkroom
from llie_export.models.lite.denoiser_training import DenoiserLesson, Examples
from llie_export.models.lite.examples import Pairs, Photos
from llie_export.models.lite.footage import Footage
from llie_export.models.lite.network import Lite
from llie_export.models.lite.scene_training import SceneLesson
from llie_export.models.options import Options
from llie_export.models.train import Material, Setup
from llie_export.training.data import HELD_BACK, Pair

log = logging.getLogger(__name__)


class LiteTask:
    def __init__(self, material: Material, options: Options) -> None:
        self.network = Lite(options.fusion).to(material.device)
        self.held_back, self.device, self.exposure = material.held_back, material.device, options.exposure
        self.lessons: list[DenoiserLesson | SceneLesson] = []
        self.learns_look = options.only != "detail" and bool(material.training)
        if options.only in ("scene", "exposure") and not self.learns_look:
            raise SettingError("The scene's network learns from pairs. Give --data, or leave --only out.")
        self.network.requires_grad_(False)
        pairs = Pairs(material.training, options.crop, self.device) if material.training else None
        if options.only in ("", "detail"):
            self.lessons.append(self._denoiser_lesson(material, pairs, options))
        if pairs and self.learns_look:
            self.network.scene.requires_grad_(True)
            self.lessons.append(SceneLesson(self.network, material, pairs, options.batch, options.exposure))

    def losses(self) -> dict[str, Tensor]:
        return {name: loss for lesson in self.lessons for name, loss in lesson.losses().items()}

    def validate(self) -> dict[str, float]:
        """The first score chooses the weights: the finished picture's, if the look is being learnt."""
        scores = self._score_pairs(self.held_back) if self.learns_look else {}
        for lesson in self.lessons:
            scores |= lesson.validate()
        return scores

    def _denoiser_lesson(self, material: Material, pairs: Pairs | None, options: Options) -> DenoiserLesson:
        footage = Footage(material.footage) if material.footage else None
        if footage:
            log.info("The dark footage has %s.", footage.describe())
        darkroom = Darkroom(footage).to(self.device)
        if material.photos:
            held_back_photos = material.photos[:: round(1 / HELD_BACK)]
            photos = [photo for photo in material.photos if not any(photo is held for held in held_back_photos)]
        else:
            photos, held_back_photos = ([pair.high for pair in part] for part in (material.training, self.held_back))
        training = Examples(Photos(photos or held_back_photos, darkroom, options.crop, self.device), pairs)
        held_back_pairs = Pairs(self.held_back, options.crop, self.device) if pairs else None
        held_back = Examples(Photos(held_back_photos, darkroom, options.crop, self.device), held_back_pairs)
        denoiser, average = self.network.denoiser.requires_grad_(True), self.network.average.requires_grad_(True)
        return DenoiserLesson(denoiser, average, training, held_back, options.batch, options.steps)

    def _score_pairs(self, pairs: Sequence[Pair]) -> dict[str, float]:
        scores = []
        for pair in pairs:
            low = torch.tensor(to_unit(pair.low), device=self.device).permute(2, 0, 1)[None]
            result = self.network(low)[0].permute(1, 2, 0).cpu().numpy()
            scores.append(metrics.score(from_unit(result, np.dtype("uint8")), metrics.to_8bit(pair.high)))
        psnr, ssim, gt_mean_psnr, gt_mean_ssim = np.mean(scores, 0).tolist()
        plain = {"psnr": psnr, "ssim": ssim}
        gt_mean = {"gt_mean_psnr": gt_mean_psnr, "gt_mean_ssim": gt_mean_ssim}
        return plain | gt_mean if self.exposure else gt_mean | plain


def setup(material: Material, options: Options) -> Setup:
    return Setup(LiteTask(material, options), {"fusion": options.fusion})
