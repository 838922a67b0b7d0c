"""RLPCM's default bundle: the shipped small networks and `lite`, around a tiny random prior."""

import json

import cv2
import numpy as np
import pytest

import llie
from llie.bench import metrics
from llie.bench.rlpcm_encoders import variance_explained
from llie.cli import bench
from llie.pipelines.history import History
from llie.pipelines.rlpcm.pipeline import STAGES, VAE_STAGE
from llie.pipelines.rlpcm.prior import Prior
from rlpcm_fixtures import save_pairs, scene, small_bundle  # noqa: F401
from rlpcm_spy import Remote, Spy, dark

GAIN = 6.0


@pytest.fixture(scope="module")
def loaded(small_bundle):  # noqa: F811
    with llie.load(small_bundle, "cpu") as enhancer:
        yield enhancer


@pytest.fixture
def enhancer(loaded):
    return llie.Enhancer(loaded.bundle, Spy(loaded.backend))


@pytest.fixture(scope="module")
def lite():
    with llie.load(backend="cpu") as enhancer:
        yield enhancer


@pytest.fixture
def lol(data):
    """A dark photo and its reference. Every second pixel keeps both the whole scene and the noise."""
    return [cv2.imread(str(data / "lol/test" / side / "1.png"))[::2, ::2, ::-1].copy() for side in ("low", "high")]


def own_stages(enhancer):
    return [stage for stage, _ in enhancer.backend.calls if stage in STAGES]


def test_without_the_prior_it_is_lite_for_stills_and_streams(enhancer, lite):
    frames = [scene(0, (67, 90))[0]] * 3
    for options in ({}, {"gain": 3.0}, {"ev": 1.0}):
        np.testing.assert_allclose(
            enhancer(frames[0], gamma=1, **options).astype(int), lite(frames[0], **options), atol=1
        )
    ours, lites = enhancer.stream(frames, temporal=0.5, gamma=1), lite.stream(frames, temporal=0.5)
    np.testing.assert_allclose(np.stack(list(ours)).astype(int), list(lites), atol=1)
    assert not own_stages(enhancer)


def test_the_prior_leaves_daylight_alone(enhancer, lite):
    day = scene(0, (64, 72))[1]
    np.testing.assert_array_equal(enhancer(day, gain=1, gamma=0.0, w1=20.0), lite(day, gain=1))
    assert not own_stages(enhancer)
    slight, strong = (metrics.psnr(enhancer(day, gain=gain, w1=5.0), lite(day, gain=gain)) for gain in (1.02, 1.5))
    assert slight > strong + 10


@pytest.mark.parametrize(
    ("size", "options", "seen"),
    [
        ((100, 600), {}, (88, 512)),
        ((300, 200), {"prior_size": 128}, (128, 88)),
        ((67, 70), {"prior_size": 768}, (72, 72)),
        ((1, 900), {"prior_size": 64}, (64, 64)),
    ],
)
def test_the_prior_sees_a_reduced_copy(enhancer, size, options, seen):
    assert enhancer(dark(*size), gain=GAIN, **options).shape == (*size, 3)
    assert own_stages(enhancer) == ["latent", "unet", "latent", "decode"]
    assert {inputs["image"].shape[:2] for inputs in enhancer.backend.inputs("latent")} == {seen}


def test_plans_are_for_the_size_that_the_prior_sees(loaded):
    sizes = {
        stage: loaded.pipeline.stage_size(loaded.bundle, stage, (600, 400)) for stage in loaded.bundle.manifest.stages
    }
    assert {size for stage, size in sizes.items() if stage in STAGES} == {(512, 341)}
    assert {size for stage, size in sizes.items() if stage not in STAGES} == {(600, 400)}


def test_the_finest_detail_survives_a_small_prior(enhancer, lite):
    image = np.full((256, 384, 3), 20, np.uint8)
    image[:, ::2] = 35
    result, anchor = enhancer(image, gain=4.0, prior_size=64, w1=2.0, gamma=0.0), lite(image, gain=4.0)
    assert np.abs(result.astype(int) - anchor).mean() > 1
    steps, own_steps = (np.abs(np.diff(picture.astype(int), axis=1)).mean() for picture in (result, anchor))
    assert steps == pytest.approx(own_steps, rel=0.25)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"steps": 2, "gamma": 0.7},
        {"steps": 13, "gamma": 0.0},
        {"w1": 20.0, "w2": 0.0, "gamma": 0.0, "timestep": 999},
    ],
    ids=str,
)
def test_the_gain_alone_decides_the_mean_level(enhancer, lite, options):
    image = scene(1, (200, 300))[0]
    for gain in (2.0, 12.0):
        result, anchor = enhancer(image, gain=gain, prior_size=96, **options), lite(image, gain=gain)
        assert not np.array_equal(result, anchor)
        assert result.mean() == pytest.approx(anchor.mean(), abs=1)


def test_more_steps_of_a_prior_that_changes_nothing_keep_the_picture(enhancer, lol, monkeypatch):
    low, high = lol
    unchanged = enhancer.pipeline.latent(enhancer.pipeline.copy(low, 512))
    monkeypatch.setattr(Prior, "predict", lambda *_: unchanged.repeat(3, 0))
    gain = high.mean() / low.mean()
    plain, stepped = (
        metrics.psnr(enhancer(low, gain=gain, **o), high) for o in ({"gamma": 1}, {"steps": 2, "gamma": 0.7})
    )
    assert stepped > plain - 1.5


def test_the_picture_follows_the_latent_of_its_reference(enhancer, lol):
    low, high = lol
    pipeline = enhancer.pipeline
    exposed = pipeline.expose(low, pipeline.settings({"gain": high.mean() / low.mean()}), History())
    encoded = pipeline.encode(exposed)
    high = metrics.to_8bit((high / 255 * exposed.bright.mean() / high.mean()).clip(0, 1))  # The level is the gain's.
    tinted = (high * np.array([1.12, 1, 0.88])).clip(0, 255).astype(np.uint8)
    guided, warm = (pipeline.decode(pipeline.latent(pipeline.copy(x, 512)), encoded, exposed) for x in (high, tinted))
    np.testing.assert_array_equal(pipeline.decode(encoded.latent, encoded, exposed), exposed.bright)
    assert metrics.psnr(guided, high) > metrics.psnr(exposed.bright, high) + 1
    shown, asked = ((a.astype(int) - b).mean((0, 1)) @ [1, 0, -1] for a, b in ((warm, guided), (tinted, high)))
    assert 0.6 < shown / asked < 1.3


def test_a_device_image_gives_a_device_image(enhancer):
    image = scene(0, (67, 70))[0]
    np.testing.assert_array_equal(enhancer(Remote(image), gain=GAIN).numpy(), enhancer(image, gain=GAIN), strict=True)


@pytest.mark.parametrize(("stage", "name"), [("latent", "image"), ("decode", "latent")])
def test_nan_is_an_error_not_a_picture(enhancer, stage, name):
    enhancer.backend.tamper[stage] = lambda inputs: inputs | {name: inputs[name] * np.nan}
    with pytest.raises(llie.NumericError, match=stage):
        enhancer(dark(), gain=GAIN)


def test_the_small_networks_can_be_fitted(command, loaded, tmp_path):
    data = save_pairs(tmp_path, 1, (64, 70))
    options = "--timestep", 99, "--steps", 1, "--guidance", 5, "--dry-run", "--backend", "cpu"
    status, out, _ = command(bench.main, "fit", loaded.bundle.folder, "--data", data, *options)
    assert status == 0
    assert [line.split()[-2] for line in out.splitlines()] == ["guidance", "3.0", "3.0", "5.0", "3.0"]


def test_one_command_measures_the_small_encoders_effect(command, loaded, rlpcm_bundle, tmp_path):
    photo = save_pairs(tmp_path, 1, (64, 70)) / "low/0.png"
    image, pipeline = cv2.imread(str(photo))[..., ::-1], loaded.pipeline

    def encoders(bundle, *arguments):
        return command(bench.main, "encoders", bundle, *arguments, "--backend", "cpu")

    (effect,) = json.loads(encoders(loaded.bundle.folder, photo, "--json")[1])["results"]
    latents = (pipeline.latent(pipeline.copy(image, 512), stage) for stage in ("latent", VAE_STAGE))
    assert effect["dark_variance_explained"] == pytest.approx(variance_explained(*latents), rel=1e-3)
    # The same bundle, with the VAE's encoder in the small one's place.
    swapped = llie.Enhancer(loaded.bundle, spy := Spy(loaded.backend))
    spy.run = lambda stage, *rest: loaded.backend.run(VAE_STAGE if stage == "latent" else stage, *rest)
    assert effect["encoder_db"] == pytest.approx(metrics.psnr(loaded(image), swapped(image)), abs=0.01)
    assert effect["prior_db"] == pytest.approx(metrics.psnr(loaded(image, gamma=1), swapped(image)), abs=0.01)

    assert "encoder dB" in encoders(loaded.bundle.folder, photo)[1]
    assert "lacks the prior or a small network" in encoders(rlpcm_bundle, photo)[2]
    assert "missing.png" in encoders(loaded.bundle.folder, photo, tmp_path / "missing.png")[2]
