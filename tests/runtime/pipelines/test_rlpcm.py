"""The paper's system against Algorithm 1 on stock diffusers modules, with tiny random networks."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

import llie
from llie.pipelines.rlpcm import prior
from llie.pipelines.rlpcm.pipeline import STAGES
from llie.pipelines.rlpcm.reduction import reduce
from rlpcm_spy import Remote, Spy, dark

GAIN = 6.0
CLOSE = 1e-4


@pytest.fixture(scope="module")
def loaded(rlpcm_bundle):
    with llie.load(rlpcm_bundle, "cpu") as enhancer:
        yield enhancer


@pytest.fixture
def enhancer(loaded):
    return llie.Enhancer(loaded.bundle, Spy(loaded.backend))


@pytest.fixture(scope="module")
def reference(rlpcm_model):
    from rlpcm_reference import Reference

    return Reference(rlpcm_model)


def final_latent(enhancer):
    return enhancer.backend.inputs("decode")[-1]["latent"]


# The latents are 8×8, 9×13 and 14×10: they halve evenly, never, and once.
@pytest.mark.parametrize("size", [(64, 64), (72, 104), (112, 80)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"w1": 3.0, "w2": 0.5},
        {"steps": 2},
        {"steps": 2, "w1": 1.0, "w2": 2.0, "seed": 7},
        {"steps": 4, "w1": 2.5, "w2": 0.0, "gamma": 0.3},
        {"steps": 3, "timestep": 499, "gamma": 0.0},
        {"gamma": 1.0},
    ],
    ids=str,
)
def test_matches_algorithm_1(enhancer, reference, size, options):
    expected = reference(dark(*size), GAIN, **options)
    np.testing.assert_allclose(enhancer(dark(*size), gain=GAIN, **options), expected.image, atol=CLOSE)
    np.testing.assert_allclose(final_latent(enhancer), expected.latent, atol=CLOSE)


@pytest.mark.parametrize("size", [(67, 101), (1, 1), (9, 765)])
def test_other_sizes_are_padded_and_cropped(enhancer, reference, size):
    expected = reference(dark(*size), GAIN, steps=2, w1=2.0).image
    np.testing.assert_allclose(enhancer(dark(*size), gain=GAIN, steps=2, w1=2.0), expected, atol=CLOSE, strict=True)


def test_the_anchor_keeps_lamps_and_daylight():
    """The bundle's anchor is held to this one by the tests above."""
    from rlpcm_reference import anchor

    image = dark()
    image[0, :4] = np.array([0.6, 0.7, 0.8, 0.9])[:, None]
    assert np.diff([*anchor(image, 30.0)[0, 0, 0, :4], 1]).min() > 2 / 255
    np.testing.assert_array_equal(anchor(image, 1.0)[0].permute(1, 2, 0), image)


def test_a_named_prompt_is_the_oracles(enhancer, reference, rlpcm_model):
    prompts = [*enhancer.bundle.manifest.facts["prompts"]["night"], ""]
    expected = type(reference)(rlpcm_model, prompts=prompts)(dark(), GAIN, w1=3.0).latent
    enhancer(dark(), gain=GAIN, w1=3.0)
    assert np.abs(final_latent(enhancer) - expected).max() > 10 * CLOSE
    enhancer(dark(), gain=GAIN, w1=3.0, prompt="night")
    np.testing.assert_allclose(final_latent(enhancer), expected, atol=CLOSE)


@pytest.mark.parametrize("guidance", [1.0, 8.5])
def test_the_guidance_scale_is_the_oracles(enhancer, reference, rlpcm_model, guidance):
    expected = type(reference)(rlpcm_model, guidance=guidance)(dark(), GAIN, w1=3.0, gamma=0.5).latent
    enhancer(dark(), gain=GAIN, w1=3.0, gamma=0.5)
    assert np.abs(final_latent(enhancer) - expected).max() > 10 * CLOSE
    enhancer(dark(), gain=GAIN, w1=3.0, gamma=0.5, guidance=guidance)
    np.testing.assert_allclose(final_latent(enhancer), expected, atol=CLOSE)


def test_the_anchor_decides_the_mean_level(enhancer):
    from rlpcm_reference import anchor

    for gain in (1.0, 4.0, 60.0):
        result = enhancer(dark(), gain=gain, gamma=0.0, w1=20.0, steps=3)
        assert result.mean() == pytest.approx(anchor(dark(), gain).mean().item(), abs=0.1 / 255)


def test_another_exposure_does_not_run_the_unet(enhancer, reference):
    enhancer(dark(), steps=2)
    enhancer.backend.calls.clear()
    result = enhancer(dark(), gain=3.0, gamma=0.5, steps=2)
    assert [stage for stage, _ in enhancer.backend.calls if stage in STAGES] == ["encode", "decode"]
    np.testing.assert_allclose(result, reference(dark(), 3.0, gamma=0.5, steps=2).image, atol=CLOSE)


def test_the_cache_never_changes_a_result(enhancer, loaded):
    image = dark()

    def check(image, **options):
        fresh = llie.Enhancer(loaded.bundle, loaded.backend)
        np.testing.assert_array_equal(enhancer(image, gain=GAIN, **options), fresh(image, gain=GAIN, **options))

    for options in ({}, {"w1": 2.0}, {"timestep": 139}, {"steps": 2}, {"steps": 2, "seed": 1}, {"steps": 4}):
        check(image, **options)
    check(image, guidance=8.0)
    check(image, prior_size=64)
    check(image.reshape(72, 64, 3))
    image[40, 40] = 1
    check(image)


def test_threads_share_one_run_of_the_unet(enhancer):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda gain: enhancer(dark(), gain=gain), [2.0, 3.0, 4.0, 5.0]))
    assert len(enhancer.backend.inputs("unet")) == 1


def test_the_cache_forgets_the_oldest(loaded, monkeypatch):
    monkeypatch.setattr(prior, "CACHE_BYTES", 5000)
    enhancer = llie.Enhancer(loaded.bundle, Spy(loaded.backend))
    for image in (dark(), dark() / 2, dark() / 2, dark()):
        enhancer(image)
    assert len(enhancer.backend.inputs("unet")) == 3


@pytest.mark.parametrize(("row", "timestep"), [(0, 19), (12, 259), (49, 999)])
def test_f_is_diffusers_lcm_step(enhancer, reference, row, timestep):
    """The low-light branch, which the swap leaves alone, against one step of the stock pipeline."""
    import torch

    from rlpcm_reference import GUIDANCE, PROMPTS

    latent = np.random.default_rng(0).standard_normal((1, 4, 9, 10), np.float32)
    stock = type(reference)(reference.pipe.name_or_path, swap=False).pipe
    options = {"guidance_scale": GUIDANCE, "timesteps": [timestep], "output_type": "latent"}
    expected = stock(PROMPTS[1], height=72, width=80, latents=torch.tensor(latent), **options).images
    np.testing.assert_allclose(
        enhancer.pipeline.prior.predict(latent, row, 2, "default", GUIDANCE)[1:],
        expected.numpy(),
        atol=CLOSE,
        rtol=CLOSE,
    )


def test_the_swap_changes_the_result(enhancer, rlpcm_model):
    from rlpcm_reference import Reference

    unswapped = Reference(rlpcm_model, swap=False)(dark(), GAIN)
    assert np.abs(enhancer(dark(), gain=GAIN) - unswapped.image).max() > 50 * CLOSE
    assert np.abs(final_latent(enhancer) - unswapped.latent).max() > 50 * CLOSE


def test_the_seed_decides_further_steps(enhancer):
    first, again, other = (enhancer(dark(), gain=GAIN, steps=2, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert np.abs(first - other).max() > 50 * CLOSE


@pytest.mark.parametrize(
    ("options", "branches"),
    [({}, [2]), ({"w1": 2.0}, [3]), ({"steps": 3}, [2, 3, 3]), ({"steps": 2, "w2": 2.0}, [3, 2]), ({"gamma": 1}, [])],
)
def test_only_branches_that_count_are_run(enhancer, options, branches):
    enhancer(dark(), gain=GAIN, **options)
    assert [len(inputs["prompts"]) for inputs in enhancer.backend.inputs("unet")] == branches
    assert len(enhancer.backend.inputs("latent")) == (1 if branches else 0)


def test_r_stays_on_the_device(enhancer):
    enhancer(dark(), gain=GAIN)
    (inputs,) = enhancer.backend.inputs("decode")
    assert [name for name, tensor in inputs.items() if isinstance(tensor, Remote)] == ["r0", "r1", "r2", "r3"]


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535), (np.float16, 1), (np.float64, 1)])
def test_the_dtype_is_kept(enhancer, dtype, white):
    image = (dark(67, 70) * white).astype(dtype)
    result = enhancer(image, gain=GAIN)
    assert (result.dtype, result.shape) == (image.dtype, image.shape)
    expected = enhancer((image / white).astype(np.float32), gain=GAIN)
    np.testing.assert_allclose(result / white, expected, atol=0.55 / 255 if dtype == np.uint8 else 5e-4)


@pytest.mark.parametrize("size", [(64, 72), (67, 70), (3, 801)])
@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.float32, 1)])
def test_a_device_image_gives_a_device_image(enhancer, size, dtype, white):
    image = (dark(*size) * white).astype(dtype)
    result = enhancer(Remote(image), gain=GAIN)
    assert isinstance(result, Remote)
    np.testing.assert_array_equal(result.numpy(), enhancer(image, gain=GAIN), strict=True)


def test_the_automatic_gain_brightens_and_follows_ev(enhancer):
    enhancer(dark())
    enhancer(dark(), ev=-1)
    automatic, dimmer = (inputs["gain"].item() for inputs in enhancer.backend.inputs("encode"))
    assert automatic > 1.5
    assert dimmer == pytest.approx(automatic * 2 ** (-1 / 2.2), rel=0.02)


def test_a_streams_gain_is_lites(enhancer):
    frames = [dark() * np.float32(light) for light in (1, 0.95, 0.9, 0.85)]
    with llie.load(backend="cpu") as lite:
        camera, expected = lite.camera(), []
        for frame in frames:
            camera(frame)
            expected.append(camera.gain)
    list(enhancer.stream(frames, gamma=1))
    assert [inputs["gain"].item() for inputs in enhancer.backend.inputs("encode")] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    ("stage", "name"), [("latent", "image"), ("unet", "latent"), ("encode", "image"), ("decode", "r0")]
)
def test_nan_is_an_error_not_a_picture(enhancer, stage, name, dtype):
    enhancer.backend.tamper[stage] = lambda inputs: inputs | {name: inputs[name] * np.nan}
    with pytest.raises(llie.NumericError, match=stage):
        enhancer(np.zeros((64, 64, 3), dtype), gain=GAIN)


@pytest.mark.parametrize(("size", "reduced"), [((769, 1), (768, 1)), ((160, 2305), (53, 768))])
def test_a_large_image_has_lites_detail_and_rlpcms_tone(enhancer, size, reduced, monkeypatch):
    """The wider image takes two tiles. The random decoder gives way to one that tints what `lite` makes."""
    image = (dark(*size) * 65535).astype(np.uint16)
    with llie.load(backend="cpu") as lite:
        sharp = lite(image, gain=GAIN) / np.float32(65535)
    tint = np.array([0.04, 0, -0.04], np.float32)
    monkeypatch.setattr(enhancer.pipeline, "finish", lambda *_: reduce(sharp, *reduced) + tint)
    result = enhancer(image, gain=GAIN)
    assert (result.dtype, result.shape) == (image.dtype, image.shape)
    assert enhancer.backend.inputs("encode")[0]["image"].shape[:2] == tuple(max(64, side) for side in reduced)
    room = (sharp > 0.1) & (sharp < 0.8)
    assert room.mean() > 0.5
    assert np.abs(result / 65535 - sharp - tint)[room].max() < 1 / 255


def test_the_networks_keep_all_their_threads_and_lite_gets_small_tiles(rlpcm_bundle):
    with llie.load(rlpcm_bundle, "cpu", threads=2) as enhancer:
        assert enhancer.backend.lanes == 1
        assert enhancer.backend.load("latent").session.get_session_options().intra_op_num_threads == 2
        assert enhancer(dark(1, 800), gamma=1).shape == (1, 800, 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("gamma", -0.1),
        ("gamma", 1.1),
        ("gamma", float("nan")),
        ("w1", -1),
        ("w2", float("inf")),
        ("steps", 0),
        ("steps", 1.5),
        ("steps", 14),
        ("timestep", 260),
        ("seed", -1),
        ("guidance", 0.5),
        ("prior_size", 63),
        ("prior_size", 769),
        ("prompt", "sunset"),
    ],
)
def test_a_bad_setting_is_refused_before_any_work(enhancer, name, value):
    with pytest.raises(llie.SettingError, match=f"{name}={value!r}"):
        enhancer(dark(), **{name: value})
    assert not enhancer.backend.calls


def test_gamma_below_1_needs_the_prior(loaded):
    manifest = loaded.bundle.manifest
    stages = {name: stage for name, stage in manifest.stages.items() if name not in ("latent", "unet")}
    bundle = dataclasses.replace(loaded.bundle, manifest=msgspec.structs.replace(manifest, stages=stages))
    with pytest.raises(llie.SettingError, match="--no-prior"):
        llie.Enhancer(bundle, loaded.backend)(dark(), gamma=0.5)
