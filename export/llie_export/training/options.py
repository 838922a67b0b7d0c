"""What `llie-train` takes. It imports nothing heavy, so that `--help` works without PyTorch."""

from dataclasses import dataclass
from pathlib import Path

from llie_export import backbones

# Each takes `run.Material` and `Options`, and gives a `run.Setup`.
TASKS = {
    "lite": "llie_export.training.lite:setup",
    "rlpcm": "llie_export.training.rlpcm:setup",
}
OWN_OPTIONS = {
    "lite": ("photos", "night", "depth", "teacher", "fusion", "only"),
    "rlpcm": ("photos", "night", "decoder", "vae", "perceptual", "encodes", "window"),
    **dict.fromkeys(backbones.NAMES, ("depth", "teacher", "fusion", "width", "ablation", "depth_weight")),
}
"""Every model that trains, with those of its options that some other model does not take."""
ABLATIONS = ("decoder", "no-sigmoid", "add")
STAGES = ("exposure", "scene", "detail")
"""Of `lite`."""
DECODERS = ("small", "vae")
PRETRAINED_RATE = 1e-4
"""For the VAE's decoder, which a rate that suits a new network would wreck."""
BACKBONE_RATE = 1e-3
"""For a new backbone. One that starts from weights takes `PRETRAINED_RATE`."""


@dataclass(frozen=True)
class Options:
    data: Path
    photos: Path | None = None
    night: Path | None = None
    depth: Path | None = None
    teacher: str = "Intel/dpt-large"
    checkpoint: Path | None = None
    fusion: bool = True
    steps: int = 10_000
    batch: int = 16
    crop: int = 96
    rate: float = 4e-3
    seed: int = 0
    decoder: str = "small"
    vae: str = "stabilityai/sd-vae-ft-mse"
    perceptual: float = 0.0
    encodes: int = 160
    window: int = 192
    only: str = ""
    hold_back: bool = True
    width: int = 0
    ablation: str = ""
    depth_weight: float = 0.5
