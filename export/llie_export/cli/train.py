"""llie-train"""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from llie.bundle import shipped
from llie.cli.shell import Version, execute, new_app, notice
from llie.errors import SettingError, require
from llie_export.training.options import DECODERS, OWN_OPTIONS, PRETRAINED_RATE, TASKS, Options

app = new_app()


@app.command()
def train(
    model: Annotated[str, typer.Argument(help=f"One of {', '.join(TASKS)}.")],
    data: Annotated[Path, Option(help="A folder with low/ and high/, whose files are matched by name.")],
    photos: Annotated[Path | None, Option(help="A folder of bright photos to darken. Default: the references.")] = None,
    night: Annotated[Path | None, Option(help="A folder of real dark photos without references.")] = None,
    out: Annotated[Path | None, Option("-o", "--out", help="The run's folder. Default: runs/MODEL.")] = None,
    depth: Annotated[Path | None, Option(help="A folder of depth maps, near bright, in place of the teacher.")] = None,
    teacher: Annotated[str, Option(help="The DPT depth model: a name or a folder.")] = Options.teacher,
    checkpoint: Annotated[Path | None, Option(help="Start from these weights.")] = None,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Start from the shipped weights.")] = False,
    fusion: Annotated[bool, Option(help="Use depth fusion.")] = Options.fusion,
    steps: Annotated[int, Option(min=1)] = Options.steps,
    batch: Annotated[int, Option(min=3, help="Crops in a step.")] = Options.batch,
    crop: Annotated[int, Option(min=16, help="The crops' side, a multiple of 16.")] = Options.crop,
    rate: Annotated[
        float | None,
        Option(
            min=0,
            help=f"The peak learning rate. Default: {Options.rate} ({PRETRAINED_RATE} for --decoder vae), "
            "or a quarter of that from weights.",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0)] = Options.seed,
    decoder: Annotated[str, Option(help="rlpcm: small or vae.")] = Options.decoder,
    vae: Annotated[str, Option(help="rlpcm: the VAE, as a name or a folder.")] = Options.vae,
    perceptual: Annotated[float, Option(min=0, help="rlpcm: the weight of LPIPS in the loss.")] = Options.perceptual,
    encodes: Annotated[int, Option(min=1, help="rlpcm: how many examples the VAE encodes.")] = Options.encodes,
    window: Annotated[int, Option(min=16, max=768, help="rlpcm: the side of those examples.")] = Options.window,
    only: Annotated[str, Option(help="lite: train only the exposure, or only the image networks.")] = Options.only,
    hold_back: Annotated[bool, Option(help="Keep the validation scenes out of training.")] = Options.hold_back,
    version: Version = False,
) -> None:
    """Train a model, on a GPU if there is one. The same command resumes an interrupted run."""
    if model not in TASKS:
        raise SettingError(f"Cannot train {model!r}. Choose from {', '.join(TASKS)}.")
    if crop % 16:
        raise SettingError(f"--crop {crop} is not a multiple of 16. Try {crop // 16 * 16}.")
    if fine_tune and checkpoint:
        raise SettingError("--fine-tune and --checkpoint both name the starting weights. Give only one of them.")
    start = shipped(f"{model}.safetensors") if fine_tune else checkpoint
    if decoder not in DECODERS:
        raise SettingError(f"Unknown decoder {decoder!r}. Choose from {', '.join(DECODERS)}.")
    if only not in ("", "exposure", "image") or (only and not start):
        raise SettingError(f"--only {only} must be exposure or image, and needs --fine-tune or --checkpoint.")
    if rate is None:
        rate = (PRETRAINED_RATE if decoder == "vae" else Options.rate) / (4 if start else 1)
    options = Options(
        data, photos, night, depth, teacher, start, fusion, steps, batch, crop, rate, seed, decoder, vae, perceptual
    )
    options = dataclasses.replace(options, encodes=encodes, window=window, only=only, hold_back=hold_back)
    for name in (name for owner, names in OWN_OPTIONS.items() if owner != model for name in names):
        if (value := getattr(options, name)) != getattr(Options, name):
            raise SettingError(f"The model {model} does not take --{'no-' * (value is False)}{name}. Leave it out.")
    path = require("llie_export.training.run", "export").train(model, options, out or Path("runs", model))
    notice(f"Wrote {path}. To make a bundle of it: llie-export {model} --checkpoint {path}")


def main() -> None:
    execute(app)
