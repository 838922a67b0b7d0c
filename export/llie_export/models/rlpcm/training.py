"""Set up `llie-train rlpcm`: encode the examples, and choose what learns from them."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from llie.errors import SettingError
from llie_export import checkpoints
from llie_export.models.options import Options
from llie_export.models.rlpcm import weights
from llie_export.models.rlpcm.anchor import Anchor
from llie_export.models.rlpcm.examples import Example, Examples, Tone, plain_tone
from llie_export.models.rlpcm.features import FrozenEncoder, gather
from llie_export.models.rlpcm.paper_training import PaperTask, load_lpips, patch
from llie_export.models.rlpcm.small import SmallNetworks
from llie_export.models.rlpcm.small_training import SmallTask, triples
from llie_export.models.rlpcm.sources import load_vae
from llie_export.models.rlpcm.vae import Encoder, LightingDecoder
from llie_export.models.train import Material, Setup

_CPU_BYTES = 6e9
_GPU_SHARE = 0.6
_HELD_BACK = 24
"""Windows, at most."""
_TRIPLE_BYTES = 19
"""For each pixel."""


def setup(material: Material, options: Options) -> Setup:
    if options.distil and options.decoder == "vae":
        raise SettingError("--distil trains the small encoder, and --decoder vae reads the VAE's. Give only one.")
    start = weights.choose(None, options.decoder, options.checkpoint) if options.checkpoint else None
    if start and start.is_format1 and start.decoder == "small":
        raise SettingError(
            f"{options.checkpoint} holds format 1's small decoder, which can be exported but trained no further. "
            "Start from the shipped weights with --fine-tune."
        )
    vae = load_vae(options.vae)
    if start and start.trained:
        weights.check_suits(start.trained, vae)
    fingerprint = weights.fingerprint(vae)
    encoder = FrozenEncoder(Encoder(vae).to(material.device).eval(), fingerprint, material.folder / "features")
    # Building the VAE drew random numbers, and how many depends on diffusers' version.
    torch.manual_seed(options.seed)
    task = (_small_task if options.decoder == "small" else _paper_task)(material, options, vae, encoder)
    nn.utils.convert_conv2d_weight_memory_format(task.network.to(material.device), torch.channels_last)
    return Setup(task, {"decoder": options.decoder, "encoder": fingerprint})


def _small_task(material: Material, options: Options, vae: Any, encoder: FrozenEncoder) -> SmallTask:
    if options.perceptual:
        raise SettingError("The small decoder makes no detail for --perceptual to judge. Give --decoder vae.")
    window = _window(material, options)
    _largest_side(material, options, _TRIPLE_BYTES, least=window)
    start = checkpoints.load(options.checkpoint or weights.SHIPPED, "rlpcm")
    # A good encoder takes thousands of examples, so one that suits the VAE is kept unless the user asks.
    distil = options.distil or not weights.suits(start, vae)
    networks = SmallNetworks()
    if not distil:
        networks.encoder = weights.small_networks(start).encoder.requires_grad_(False)
    training, held_back = (
        gather((triples(example, encoder.latent) for example in examples), count)
        for examples, count in _examples(material, options, plain_tone, window)
    )
    stock_decoder = LightingDecoder(vae).requires_grad_(False).to(material.device) if distil else None
    return SmallTask(networks, training, held_back, options.batch, stock_decoder)


def _paper_task(material: Material, options: Options, vae: Any, encoder: FrozenEncoder) -> PaperTask:
    lpips = load_lpips().to(material.device) if options.perceptual else None
    window = _window(material, options)
    values_of_r = sum(width / 4**level for level, width in enumerate(vae.config.block_out_channels))
    side = min(window, _largest_side(material, options, 2 * (values_of_r + 7), least=options.crop))
    training, held_back = (
        gather((patch(example, encoder, side) for example in examples), count)
        for examples, count in _examples(material, options, Anchor().to(material.device).of_whole, window)
    )
    decoder = LightingDecoder(vae).requires_grad_()
    return PaperTask(decoder, training, held_back, options.batch, options.crop, options.perceptual, lpips)


def _examples(material: Material, options: Options, tone: Tone, window: int) -> Iterator[tuple[Iterator[Example], int]]:
    """Those for training, and then those that are held back, each with their number."""
    for pairs, photos, night, count in (
        (material.training, material.photos, material.night, options.encodes),
        (material.held_back, (), (), min(_HELD_BACK, options.encodes)),
    ):
        examples = Examples([(pair.low, pair.high) for pair in pairs], photos, night, tone, material.device)
        yield (examples.draw(1, window) for _ in range(count)), count


def _window(material: Material, options: Options) -> int:
    images = (*material.photos, *(pair.low for pair in (*material.training, *material.held_back)))
    shortest = min(min(image.shape[:2]) for image in images)
    return max(options.crop, min(options.window, shortest) // 16 * 16)


def _largest_side(material: Material, options: Options, pixel_bytes: float, least: int) -> int:
    """Of the squares that memory can keep, one for each example."""
    device = material.device
    budget = _GPU_SHARE * torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else _CPU_BYTES
    side = int((budget / (options.encodes + _HELD_BACK) / pixel_bytes) ** 0.5) // 16 * 16
    if side < least:
        raise SettingError(
            f"--encodes {options.encodes} of {least}×{least} pixels needs over {budget / 1e9:.0f} GB. "
            "Lower it, or --crop and --window."
        )
    return side
