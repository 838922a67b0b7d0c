"""llie-train"""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from llie.bundle import shipped
from llie.cli.shell import Version, execute, new_app, notice
from llie.errors import SettingError, require
from llie_export import backbones
from llie_export.training.options import (
    ABLATIONS,
    BACKBONE_RATE,
    DECODERS,
    OWN_OPTIONS,
    PRETRAINED_RATE,
    STAGES,
    Options,
)

app = new_app()


@app.command()
def train(
    model: Annotated[str, typer.Argument(help=f"One of {', '.join(OWN_OPTIONS)}.")],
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
            f"or a quarter of that from weights. For a backbone: {BACKBONE_RATE}, or {PRETRAINED_RATE} from weights.",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0)] = Options.seed,
    decoder: Annotated[str, Option(help="rlpcm: small or vae.")] = Options.decoder,
    vae: Annotated[str, Option(help="rlpcm: the VAE, as a name or a folder.")] = Options.vae,
    perceptual: Annotated[float, Option(min=0, help="rlpcm: the weight of LPIPS in the loss.")] = Options.perceptual,
    encodes: Annotated[int, Option(min=1, help="rlpcm: how many examples the VAE encodes.")] = Options.encodes,
    window: Annotated[int, Option(min=16, max=768, help="rlpcm: the side of those examples.")] = Options.window,
    only: Annotated[str, Option(help="lite: train one stage: exposure, scene or detail.")] = Options.only,
    hold_back: Annotated[bool, Option(help="Keep the validation scenes out of training.")] = Options.hold_back,
    width: Annotated[int, Option(min=0, max=256, help="Backbones: start from scratch at this width.")] = Options.width,
    ablation: Annotated[str, Option(help=f"Backbones: {', '.join(ABLATIONS)}.")] = Options.ablation,
    depth_weight: Annotated[float, Option(min=0, help="Backbones: λ, the depth loss's weight.")] = Options.depth_weight,
    version: Version = False,
) -> None:
    """Train a model, on a GPU if there is one. The same command resumes an interrupted run."""
    if model not in OWN_OPTIONS:
        raise SettingError(f"Cannot train {model!r}. Choose from {', '.join(OWN_OPTIONS)}.")
    if crop % 16:
        raise SettingError(f"--crop {crop} is not a multiple of 16. Try {crop // 16 * 16}.")
    if fine_tune and checkpoint:
        raise SettingError("--fine-tune and --checkpoint both name the starting weights. Give only one of them.")
    if model in backbones.NAMES:
        _check_backbone(checkpoint, fine_tune, width, crop, ablation, fusion)
        if rate is None:
            rate = PRETRAINED_RATE if checkpoint else BACKBONE_RATE
    start = shipped(f"{model}.safetensors") if fine_tune else checkpoint
    if decoder not in DECODERS:
        raise SettingError(f"Unknown decoder {decoder!r}. Choose from {', '.join(DECODERS)}.")
    if only and only not in STAGES:
        raise SettingError(f"Unknown stage {only!r} for --only. Choose from {', '.join(STAGES)}.")
    if rate is None:
        rate = (PRETRAINED_RATE if decoder == "vae" else Options.rate) / (4 if start else 1)
    options = Options(
        data, photos, night, depth, teacher, start, fusion, steps, batch, crop, rate, seed, decoder, vae, perceptual
    )
    options = dataclasses.replace(options, encodes=encodes, window=window, only=only, hold_back=hold_back)
    options = dataclasses.replace(options, width=width, ablation=ablation, depth_weight=depth_weight)
    for name in (name for names in OWN_OPTIONS.values() for name in names if name not in OWN_OPTIONS[model]):
        if (value := getattr(options, name)) != getattr(Options, name):
            flag = "no-" * (value is False) + name.replace("_", "-")
            raise SettingError(f"The model {model} does not take --{flag}. Leave it out.")
    path = require("llie_export.training.run", "export").train(model, options, out or Path("runs", model))
    notice(f"Wrote {path}. To make a bundle of it: llie-export {model} --checkpoint {path}")


def _check_backbone(start: Path | None, fine_tune: bool, width: int, crop: int, ablation: str, fusion: bool) -> None:
    if fine_tune:
        raise SettingError("No backbone ships with weights for --fine-tune. Give the authors' with --checkpoint.")
    if bool(start) == bool(width):
        raise SettingError("A backbone starts from --checkpoint FILE, or from scratch at --width N. Give one of them.")
    if width % 8:
        raise SettingError(f"--width {width} is not a multiple of 8. Try {width // 8 * 8 + 8}.")
    if crop < 32:
        raise SettingError(f"--crop {crop} leaves a backbone's deepest level one pixel. Give 32 or more.")
    if ablation and (ablation not in ABLATIONS or not fusion):
        raise SettingError(f"--ablation {ablation} must be one of {', '.join(ABLATIONS)}, and needs fusion.")


def main() -> None:
    execute(app)
