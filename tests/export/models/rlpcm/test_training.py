"""llie-train rlpcm on the tiny VAE."""

import types
import urllib.error

import pytest
import torch
import torchvision
from safetensors.torch import load_file

import llie
from llie_export import checkpoints
from llie_export.cli.train import main
from llie_export.models.rlpcm import weights
from llie_export.models.rlpcm.recipe import recipe
from llie_export.models.rlpcm.small_training import SmallTask, Triples
from llie_export.models.rlpcm.sources import load_vae
from llie_export.models.rlpcm.vae import Encoder, LightingDecoder
from llie_export.training import trainer
from rlpcm_fixtures import save_pairs


def colour_latent(encoder, image, forward=Encoder.forward):
    """The latent of a real VAE is close to linear in colour, and that of a random one is not."""
    colours = 5 * torch.nn.functional.avg_pool2d(image, 8) - 2.5
    return torch.cat([colours, colours.mean(1, keepdim=True)], 1), forward(encoder, image)[1]


@pytest.fixture(scope="module")
def vae(rlpcm_model):
    return rlpcm_model / "vae"


@pytest.fixture(scope="module")
def arguments(vae, tmp_path_factory):
    folder = save_pairs(tmp_path_factory.mktemp("pairs"), 12, (32, 48))
    return "rlpcm", "--data", folder, "--vae", vae, "--crop", 16, "--batch", 4, "--steps", 3, "--encodes", 9


@pytest.fixture
def train(command, arguments, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return lambda out, *extra: command(main, *arguments, "-o", tmp_path / out, *extra)


def tensors(run):
    return checkpoints.load(run / "rlpcm.safetensors", "rlpcm").tensors


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def last_scores(err):
    (*_, line) = (line for line in err.splitlines() if "validation:" in line)
    return {name: float(value) for name, value in map(str.split, line.partition("validation:")[2].split(","))}


def test_both_small_networks_learn_for_a_new_vae(train, vae, tmp_path, monkeypatch):
    monkeypatch.setattr(Encoder, "forward", colour_latent)
    status, _, err = train("run", "--steps", 50, "--batch", 8, "--encodes", 24)
    assert status == 0
    scores = last_scores(err)
    assert scores["psnr"] > scores["psnr_of_anchor"] + 2
    assert scores["variance_explained"] > 0.3

    checkpoint = tmp_path / "run/rlpcm.safetensors"
    source = recipe(vae=vae, prior=False, checkpoint=checkpoint).source
    assert (source["encoder"], source["decoder"]) == ("small", "small, from rlpcm.safetensors")
    with pytest.raises(llie.SettingError, match="holds the small decoder"):
        recipe(vae=vae, prior=False, decoder="vae", checkpoint=checkpoint)


@pytest.mark.parametrize(
    ("options", "kept"), [((), True), (("--fine-tune",), True), (("--fine-tune", "--distil"), False)]
)
def test_an_encoder_that_suits_the_vae_is_kept_unless_asked(train, tmp_path, monkeypatch, options, kept):
    monkeypatch.setattr(weights, "suits", lambda *_: True)
    assert train("run", "--steps", 1, "--encodes", 2, "--no-hold-back", *options)[0] == 0
    trained, shipped = tensors(tmp_path / "run"), load_file(weights.SHIPPED)
    changed = {name.partition(".")[0] for name in shipped if not torch.equal(trained[name], shipped[name])}
    assert changed == ({"decoder"} if kept else {"encoder", "decoder"})


def test_what_cannot_be_trained_is_refused(train, tmp_path):
    old = tmp_path / "old.safetensors"
    checkpoints.save(old, torch.nn.Linear(1, 1), checkpoints.Header("rlpcm", {"decoder": "small"}, format=1))
    cases = {
        "trained no further": ("--checkpoint", old),
        "another VAE": ("--fine-tune",),
        "Give only one": ("--distil", "--decoder", "vae"),
        "makes no detail": ("--perceptual", 1),
        "needs over 6 GB": ("--encodes", 10**6),
    }
    for message, options in cases.items():
        status, _, err = train("run", *options)
        assert status != 0
        assert message in err


def test_a_resumed_run_encodes_nothing_and_ends_as_a_whole_one(train, tmp_path, monkeypatch):
    passes, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, image: passes.append(1) or forward(self, image))
    assert train("whole")[0] == 0
    assert len(passes) == 9 + 9  # As many examples are held back.
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "_SAVE_SECONDS", -1)
        steps, losses = iter([True]), SmallTask.losses

        def interrupted(self):
            if not next(steps, False):
                raise KeyboardInterrupt
            return losses(self)

        patch.setattr(SmallTask, "losses", interrupted)
        assert train("broken")[0] != 0
    passes.clear()
    status, _, err = train("broken")
    assert (status, passes) == (0, [])
    assert "Resuming at step 1" in err
    assert same(tensors(tmp_path / "broken"), tensors(tmp_path / "whole"))


def test_the_stock_decoder_trains(train, vae, tmp_path):
    status, _, err = train("run", "--decoder", "vae", "--steps", 15, "--rate", 3e-3)
    first, *_, last = (float(line.split()[4].rstrip(",")) for line in err.splitlines() if "validation:" in line)
    assert status == 0
    assert last > first + 0.5
    trained, stock = tensors(tmp_path / "run"), load_vae(str(vae)).state_dict()
    assert trained["fusions.0.weight"].any()
    assert not torch.equal(trained["decoder.conv_in.weight"], stock["decoder.conv_in.weight"])
    made = recipe(vae=vae, prior=False, checkpoint=tmp_path / "run/rlpcm.safetensors")
    assert made.source["decoder"].startswith("vae, from")
    with pytest.raises(llie.SettingError, match="Leave out --encoder small"):
        recipe(vae=vae, prior=False, encoder="small", checkpoint=tmp_path / "run/rlpcm.safetensors")
    status, _, err = train("more", "--checkpoint", tmp_path / "run/rlpcm.safetensors")
    assert status == 2
    assert "Give --decoder vae" in err


def test_the_perceptual_term_counts(train, tmp_path, monkeypatch):
    """VGG-16 has random weights here, so this shows the wiring and nothing of the pictures."""
    vgg = torchvision.models.vgg
    backbone = types.SimpleNamespace(features=vgg.make_layers(vgg.cfgs["D"]))
    monkeypatch.setattr(torchvision.models, "vgg16", lambda weights: backbone)
    for out, weight in (("light", 1), ("heavy", 1000)):
        assert train(out, "--decoder", "vae", "--perceptual", weight, "--steps", 2)[0] == 0
    assert not same(tensors(tmp_path / "light"), tensors(tmp_path / "heavy"))

    def offline(weights):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(torchvision.models, "vgg16", offline)
    status, _, err = train("offline", "--decoder", "vae", "--perceptual", 1)
    assert status == 1
    assert "VGG-16 weights, whose download failed" in err.splitlines()[-1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (["rlpcm", "--no-fusion"], "rlpcm does not take --no-fusion"),
        (["rlpcm", "--decoder", "large"], "Choose from small, vae"),
        (["lite", "--encodes", "5"], "lite does not take --encodes"),
        (["lite", "--decoder", "vae"], "lite does not take --decoder"),
        (["lite", "--perceptual", "1"], "lite does not take --perceptual"),
    ],
)
def test_an_option_of_the_other_model_is_refused(command, tmp_path, line, message):
    status, _, err = command(main, *line, "--data", tmp_path)
    assert status == 2
    assert message in err


def test_the_round_trip_trains_the_encoder_alone(vae):
    networks = weights.small_networks(checkpoints.load(weights.SHIPPED, "rlpcm"))
    stock_decoder = LightingDecoder(load_vae(str(vae))).requires_grad_(False)
    examples = Triples(torch.rand(2, 3, 3, 16, 16).half(), torch.randn(2, 3, 4, 2, 2))
    SmallTask(networks, examples, examples, 1, stock_decoder).losses()["round_trip"].backward()
    assert networks.encoder.head.weight.grad.any()
    assert networks.decoder.colour.weight.grad is None
