"""Users' PyTorch networks, through the command and the Python functions."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import llie
import llie_export
from llie.bundle.locate import open_engine
from llie.pipelines import trial_frames
from llie.run.build import build_bundle
from llie_export.cli.export import main
from llie_export.graph import exporter
from llie_export.models.custom import loading, modules
from llie_export.models.custom.options import Options
from pictures import distance
from standin.rig import Foreign, rigged

SOURCE = """
import torch
from torch import nn

from my_layers import strided

print("Importing.")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = strided()

    def forward(self, x):
        x.add_(1)
        light = self.body(x).sigmoid()
        return {"light": light, "picture": x / light - 1, "loss": light.mean()}


class Median(nn.Module):
    def forward(self, x):
        return x + torch.cummax(x, 3).values


class Bicubic(nn.Module):
    def forward(self, x):
        return nn.functional.interpolate(x[..., ::2], x.shape[2:], mode="bicubic")


class Branching(nn.Module):
    def forward(self, x):
        if x.mean() < 0.5:
            return 2 * x
        return x


class Shrinking(nn.Module):
    def forward(self, x):
        return x if x.shape[3] > 1000 else 2 * x


class Broken(nn.Module):
    def forward(self, x):
        return x.reshape(7, 7)


class Needy(nn.Module):
    def __init__(self, width):
        pass


def number():
    return 7
"""
LAYERS = """
from torch import nn


def strided():
    return nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 3, 4, 4))
"""
DARK = trial_frames.dark((90, 70))


@pytest.fixture
def network(tmp_path, monkeypatch):
    """Writes my.py and my.pth in the working directory, and gives the network that they make."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(exporter, "_BUDGET", 0)
    Path("my.py").write_text(SOURCE)
    Path("my_layers.py").write_text(LAYERS)
    exec(SOURCE.replace("from my_layers import strided", LAYERS).replace("print", "str"), names := {})
    torch.manual_seed(0)
    made = names["Net"]().eval()
    torch.save({"state_dict": {f"module.{name}": value for name, value in made.state_dict().items()}}, "my.pth")
    return made


@torch.no_grad()
def expected(network, image):
    height, width, _ = image.shape
    padded = np.pad(image, ((0, -height % 4), (0, -width % 4), (0, 0)), "reflect")
    result = network(torch.tensor(padded).permute(2, 0, 1)[None] / 127.5 - 1)["picture"]
    return ((result[0, :, :height, :width].permute(1, 2, 0) + 1) * 127.5).clamp(0, 255).numpy()


def test_a_class_and_its_checkpoint_become_a_bundle_that_runs_everywhere(network, command, monkeypatch, tmp_path):
    choices = "--result", "picture", "--values", "signed", "--keep-fp32", "body.2", "--max-side", 256
    status, out, err = command(main, "my.py:Net", "--checkpoint", "my.pth", *choices)
    assert (status, out) == (0, ""), err
    assert "multiple of my is 4" in err

    with llie.load("engines/my", "cpu") as enhancer:
        assert set(enhancer.bundle.manifest.stages["network"].graphs) == {"fp32", "fp16"}
        bright = enhancer(DARK)
        assert bright.mean() > 1.5 * DARK.mean()
        assert distance(bright, expected(network, DARK)) < 0.6
        assert distance(enhancer.camera("bgr")(DARK[..., ::-1]), bright[..., ::-1]) == 0
        assert enhancer(np.tile(DARK, (1, 4, 1))).shape == (70, 360, 3)
    with (
        rigged("simulated", monkeypatch, tmp_path) as rig,
        llie.load("engines/my", rig.name) as gpu,
        Foreign(DARK) as device,
    ):
        assert distance(gpu(device).numpy(), bright) <= 1


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["gone.py:Net"], 1, "There is no gone.py"),
        (["my.py"], 2, "It defines Net, Median"),
        (["my.py:Nett"], 2, "has no 'Nett'. It defines Net"),
        (["my.py:number"], 2, "gives a int"),
        (["my.py:Needy"], 1, "width.*name a function that supplies them"),
        (["my.py:Net"], 2, "Choose --result light or --result picture"),
        (
            ["my.py:Net", "--result", "picture", "--values", "bytes,unit"],
            1,
            "far outside 0..1. Give its range with --values",
        ),
        (["my.py:Net", "--result", "light", "--keep-fp32", "head"], 2, "no submodule 'head'"),
        (["my.py:Net", "--multiple", "3"], 1, r"At 129×129, my fails at \S*my.py:18, .*--multiple"),
        (["my.py:Net", "--lcm", "x"], 2, "does not take --lcm"),
        (["my.py:Net", "--checkpoint", "part.pth"], 1, "lacks 1 of the network's tensors, such as body.2.bias"),
        (["my.py:Net", "--checkpoint", "deeper.pth"], 1, "has body.3.weight, which the network lacks"),
        (["my.py:Net", "--checkpoint", "wider.pth"], 1, "size mismatch for body.2.bias"),
        (["my.py:Broken"], 1, r"my.py:\d+, `return x.reshape\(7, 7\)`: RuntimeError"),
        (["my.py:Branching"], 1, r"my.py:\d+, `if x.mean\(\) < 0.5:`: a branch"),
        (["my.py:Shrinking"], 1, "sides above 1000 differently. Give --max-side 1000"),
        (["my.py:Median"], 1, r"operator aten.cummax \(at \S*my.py:\d+, `return x \+ torch.cummax"),
        (["my.py:Bicubic"], 1, r"cubic or antialiased Resize \(at \S*my.py:\d+, `return nn.functional.interpolate"),
    ],
)
def test_a_refusal_names_the_cause_and_the_users_line(network, command, arguments, status, message):
    state = network.state_dict()
    torch.save({name: value for name, value in state.items() if name != "body.2.bias"}, "part.pth")
    torch.save(state | {"body.3.weight": torch.ones(1)}, "deeper.pth")
    torch.save(state | {"body.2.bias": torch.ones(5)}, "wider.pth")
    ended, _, err = command(main, *arguments)
    assert ended == status and re.search(message, err.splitlines()[-1]), err
    assert not Path("engines").exists()


@pytest.mark.parametrize(("package", "layers"), [("relative", ".layers"), ("namesake", "namesake.layers")])
def test_a_file_within_a_repository_imports_as_it_does_there(network, package, layers):
    Path(package).mkdir()
    Path(package, "layers.py").write_text(LAYERS)
    (path := Path(package, f"{package}.py")).write_text(SOURCE.replace("my_layers", layers))
    assert loading.create(path, "Net").state_dict().keys() == network.state_dict().keys()


@pytest.mark.parametrize("stride", [1, 2, 16, 128])
def test_the_multiple_is_found(stride):
    network = nn.Sequential(nn.MaxPool2d(stride), nn.Upsample(scale_factor=stride))
    assert modules.describe("m", network, Options()).multiple == stride


def test_another_multiple_or_one_size_can_be_given():
    thirds = nn.Sequential(nn.PixelUnshuffle(3), nn.PixelShuffle(3))
    assert modules.describe("m", thirds, Options(multiple=3)).ranges["H"] == (66, 4095)
    fixed = nn.LayerNorm([20, 30], elementwise_affine=False, eps=1)
    assert modules.describe("m", fixed, Options(size=(30, 20))).ranges == {"H": (20, 20), "W": (30, 30)}


class Spectral(nn.Module):
    """Shifts each phase by a share of itself, so that π and −π give different pictures."""

    def forward(self, x):
        spectrum = torch.fft.rfft2(x - 0.1)
        size, phase = spectrum.abs(), 0.9 * spectrum.angle()
        shifted = torch.fft.irfft2(torch.complex(size * phase.cos(), size * phase.sin()), x.shape[2:])
        return torch.fft.ifft(torch.fft.fft(shifted + 0.3, dim=2, norm="ortho"), dim=2, norm="ortho").real


def test_fourier_transforms_become_operators_that_tensorrt_builds(tmp_path):
    network = Spectral().train()
    llie_export.export_standalone(network, path := tmp_path / "m.onnx", format="planar")
    assert network.training
    enhancer = llie.load(path, "cpu")
    for size in [(65, 67), (71, 64)]:
        image = trial_frames.dark(size) / np.float32(255)
        wanted = network(torch.tensor(image).permute(2, 0, 1)[None])[0].permute(1, 2, 0)
        np.testing.assert_allclose(enhancer(image), wanted, atol=1e-4)
    pytest.importorskip("tensorrt_rtx")
    assert build_bundle(open_engine(path), "rtx", sm=89)
