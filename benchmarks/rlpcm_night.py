"""Measure what RLPCM's prior does to photos and clips that have no reference, beside the same bundle without it."""

import functools
import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import llie
from llie.bench import quality, samples
from llie.bench.detector import PERSON, Detector
from llie.bench.engines import Contender
from llie.cli import shell
from llie.pipelines.rlpcm.prior import RlpcmSettings

TWO_STEPS = {"steps": 2, "gamma": 0.7}
"""One step of a prior that changes nothing adds nothing. The second adds a bright latent less a dark one."""
FRAMES = 20

app = shell.new_app()


def idle_predictions(latent: np.ndarray, settings: RlpcmSettings, every_branch: bool) -> list[np.ndarray]:
    """Every branch of every step gives back ẑ."""
    return [latent.repeat(3, 0)] * settings.steps


def contender(name: str, enhancer: llie.Enhancer, **options: Any) -> Contender:
    def clip(timed_frames: Any) -> Any:
        camera = enhancer.camera(**options)
        return (camera(frame, time=time) for frame, time in timed_frames)

    return Contender(name, "", functools.partial(enhancer, **options), clip)


def report(contenders: list[Contender], chosen: list[samples.Sample], detector: Detector | None) -> dict[str, Any]:
    """The scores of `llie-bench quality`, the worst clipping, and how many results equal their input."""
    unchanged = []

    def count_unchanged(_: samples.Sample, results: list[quality.Shown]) -> None:
        unchanged.append([np.array_equal(shown.result, shown.frame.dark) for shown in results])

    measured = quality.measure(contenders, chosen, quality.Method(FRAMES, FRAMES, detector=detector), count_unchanged)
    rows = {}
    for result, count in zip(measured, np.sum(unchanged, 0), strict=True):
        clipped_worst = max(scores["clipped"] for scores in result.images.values())
        scores = result.summary | {"clipped_worst": clipped_worst, "unchanged": count, "of": len(unchanged)}
        rows[result.engine] = {name: round(float(score), 3) for name, score in scores.items()}
    return rows


@app.command(help=__doc__)
def main(
    folders: list[Path],
    engine: Annotated[Path, typer.Option(help="From llie-export rlpcm, with a prior.")],
    detector: Annotated[Path | None, typer.Option(help="For the person score, as in llie-bench quality.")] = None,
    every: Annotated[int, typer.Option(min=1, help="Take every Nth file of a folder.")] = 1,
    threads: shell.Threads = None,
) -> None:
    people = Detector(detector, [PERSON], threads) if detector else None
    with llie.load(engine, threads=threads) as enhancer, llie.load(engine, threads=threads) as idle:
        idle.pipeline.prior.predictions_from = idle_predictions
        contenders = [
            contender("no_prior", enhancer, gamma=1),
            contender("two_idle_steps", idle, **TWO_STEPS),
            contender("own_prior", enhancer),
        ]
        reports = {str(folder): report(contenders, samples.find(folder)[::every], people) for folder in folders}
    print(json.dumps(reports, indent=2))


if __name__ == "__main__":
    shell.execute(app)
