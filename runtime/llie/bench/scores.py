"""The scores of `llie-bench quality`: their titles, and how frames and files are summed up."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

Scores = dict[str, float]


def _mean(values: Sequence[float]) -> float:
    """An exact match, such as a black frame's, has an infinite PSNR. It counts only if all are exact."""
    return statistics.fmean([*filter(math.isfinite, values)] or values)


def _percentile_90(values: Sequence[float]) -> float:
    return float(np.percentile(values, 90))


class Column(NamedTuple):
    title: str
    decimals: int
    meaning: str
    over_files: Callable[[Sequence[float]], float] = _mean


COLUMNS = {
    "psnr": Column("PSNR", 2, "In dB, against the reference."),
    "ssim": Column("SSIM", 3, "Against the reference."),
    "gt_mean_psnr": Column("GT-mean PSNR", 2, "After scaling to the reference's brightness, which no user can do."),
    "gt_mean_ssim": Column("GT-mean SSIM", 3, "After the same scaling."),
    "lpips": Column("LPIPS", 3, "The perceptual distance from the reference. Lower is better."),
    "level": Column("level", 0, "The median brightness, of 255.", statistics.median),
    "black": Column("black", 1, "The level of the darkest hundredth. A high one looks like fog.", _percentile_90),
    "cast": Column("cast", 1, "The tint of the shadows, in levels. Lower is better.", _percentile_90),
    "shadows": Column("shadows", 0, "In backlit scenes, the level of the shadows.", statistics.median),
    "highlights": Column("highlights", 0, "In backlit scenes, the change of the bright parts.", statistics.median),
    "clipped": Column("clipped %", 2, "Pixels that had detail and are now burnt out. Lower is better."),
    "noise": Column("noise", 2, "The grain of smooth areas, in levels. Blur lowers it too.", statistics.median),
    "flicker": Column("flicker", 2, "The step in brightness from frame to frame, in levels. Lower is better."),
    "detections": Column("detections", 2, "The objects that the detector finds in a picture."),
    "confidence": Column("confidence", 3, "The detector's highest score in a picture."),
    "map50": Column("mAP50", 3, "Mean average precision against the labels, at an overlap of 0.5."),
    "map": Column("mAP", 3, "The same, averaged over overlaps from 0.5 to 0.95."),
}


def mean(rows: Sequence[Scores]) -> Scores:
    """Each score, over the rows that have it."""
    return {name: _mean(values) for name, values in _by_name(rows).items()}


def summary(rows: Sequence[Scores]) -> Scores:
    """Each score, over the files that have it, in its column's own way."""
    return {name: COLUMNS[name].over_files(values) for name, values in _by_name(rows).items()}


def present(rows: Iterable[Scores]) -> list[str]:
    """The names of the scores that any row has, in the order of the columns."""
    names = set().union(*rows)
    return [name for name in COLUMNS if name in names]


def titles(names: Sequence[str]) -> list[str]:
    return [COLUMNS[name].title for name in names]


def cells(scores: Scores, names: Sequence[str]) -> list[str]:
    return [_text(scores[name], COLUMNS[name].decimals) if name in scores else "-" for name in names]


def legend(names: Sequence[str]) -> str:
    """Which of these scores `summary` does not average. Empty if it averages all."""
    sentences = []
    for over_files, plural in (statistics.median, "Medians"), (_percentile_90, "90th percentiles"):
        if chosen := [name for name in names if COLUMNS[name].over_files is over_files]:
            sentences.append(f"{plural} over the files: {', '.join(titles(chosen))}.")
    return " ".join(sentences)


def _text(score: float, decimals: int) -> str:
    return f"{round(score, decimals) + 0.0:.{decimals}f}"  # The sum turns -0 into 0.


def _by_name(rows: Sequence[Scores]) -> dict[str, list[float]]:
    return {name: [row[name] for row in rows if name in row] for name in present(rows)}
