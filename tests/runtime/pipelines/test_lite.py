"""The shipped bundle, through the API."""

import multiprocessing
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage import data as samples

import lite_pictures
import lite_video
import llie
from llie.bench import metrics, pairs
from llie.bundle import sha256, shipped
from llie.media import photos
from llie.pipelines.formats import SHAPES, PixelFormat

DARK = photos.read(Path(__file__).parents[3] / "examples" / "dark.jpg").rgb


@pytest.fixture(scope="module")
def lite():
    with llie.load(backend="cpu", threads=1) as enhancer:
        yield enhancer


def distance(a, b):
    return np.abs(a.astype(float) - b)


def test_the_bundle_was_made_from_the_shipped_weights(lite):
    assert lite.bundle.manifest.source["sha256"] == sha256(shipped("lite.safetensors"))


def test_lol_scores_do_not_fall_below_the_published_figures(lite, data):
    paths = pairs.match(data / "lol/test/low", data / "lol/test/high")
    scores = np.mean([metrics.score(lite(photos.read(low).rgb), photos.read(high).rgb) for low, high in paths], 0)
    assert (scores >= [20.05, 0.814, 24.45, 0.831]).all(), scores


def test_it_restores_the_example_better_than_any_plain_gain(lite):
    original = samples.astronaut()
    assert metrics.ssim(lite(DARK), original) > 0.05 + metrics.ssim(metrics.gt_mean(DARK, original), original)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([np.uint8, np.uint16, np.float16, np.float64]))
def test_any_size_and_dtype_comes_back_alike(lite, height, width, dtype):
    eight_bit = DARK[200 : 200 + height, 150 : 150 + width]
    scale = {np.uint8: 1, np.uint16: 257}.get(dtype, 1 / 255)
    result = lite((eight_bit * float(scale)).astype(dtype))
    assert (result.shape, result.dtype) == (eight_bit.shape, dtype)
    assert distance(result / np.float64(scale), lite(eight_bit)).max() < 1


def test_tiles_match_the_whole_image(lite):
    image = DARK[:501, :475]
    with llie.load(backend="cpu", threads=12) as tiled:
        difference = distance(tiled(image), lite(image))
    assert difference.max() <= 1
    assert difference.mean() < 0.001


@pytest.mark.parametrize("gain", [None, 1, 8, 60])
def test_black_stays_black_and_white_stays_white(lite, gain):
    for level in (0, 255):
        error = distance(lite(np.full((64, 96, 3), level, np.uint8), gain=gain), level)
        assert error.mean() <= 1.5
        assert error.max() <= 4


def test_noise_does_not_change_the_tone(lite):
    clean = samples.coffee() / 12 + 3
    noisy = clean + np.random.default_rng(0).normal(0, 2, clean.shape)
    results = [lite(x.round().clip(0).astype(np.uint8)).mean((0, 1)) for x in (clean, noisy)]
    assert distance(*results).max() < 3


def test_gain_and_ev_are_monotonic(lite):
    by_gain = [lite(DARK[::2, ::2], gain=gain).mean() for gain in np.geomspace(1, 60, 12)]
    by_ev = [lite(DARK[::2, ::2], ev=ev).mean() for ev in range(-4, 4)]
    assert min(np.diff(by_gain).min(), np.diff(by_ev).min()) > 0


@pytest.mark.parametrize("gain", [2, 4, 8])
def test_the_gain_is_the_factor_on_the_mean_level(lite, gain):
    for dark in (samples.chelsea() // 8, samples.coffee() // 8):
        assert lite(dark, gain=gain).mean() == pytest.approx(gain * dark.mean(), rel=0.08)


def test_the_reported_gain_gives_the_same_picture(lite):
    camera = lite.camera()
    automatic = camera(DARK)
    assert distance(lite(DARK, gain=camera.gain), automatic).mean() < 1


def test_a_lamp_is_not_clipped_and_leaves_the_far_corner_alone(lite):
    lit = cv2.circle(DARK.copy(), (50, 60), 35, (235, 200, 140), -1)
    result = lite(lit)
    lamp = result[50:70, 40:60].mean((0, 1))
    assert 235 <= lamp[0] < 254
    assert lamp / lamp[0] == pytest.approx([1, 200 / 235, 140 / 235], abs=0.03)
    assert distance(result, lite(DARK))[-128:, -128:].mean() < 2
    clock = cv2.putText(DARK.copy(), "23:59:59", (10, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)
    assert distance(lite(clock), lite(DARK))[-128:, -128:].mean() < 2


# The next five hold docs/figures.md, with a margin of about three levels, or two points of a percentage.


def test_night_photos_are_bright_with_true_blacks(lite, data):
    found = lite_pictures.night(lite, lite_pictures.read(data / "night", data / "streets"))
    assert found["level"] >= 72 and found["black"] <= 20 and found["cast"] <= 8, found
    assert found["clipped_mean"] <= 0.1 and found["clipped_worst"] <= 0.5, found


def test_backlit_shadows_rise_and_highlights_stay(lite, data):
    found = lite_pictures.backlit(lite, lite_pictures.read(data / "backlit"))
    assert found["shadows"] >= 62 and abs(found["highlights"]) <= 6, found


def test_daylight_photos_are_left_alone(lite, data):
    found = lite_pictures.daylight(lite, lite_pictures.read(data / "daylight"))
    assert found["unchanged"] >= 28 and found["worst_db"] >= 41, found


def test_clutter_does_not_change_the_scene_beside_it(lite, data):
    found = lite_pictures.clutter(
        lite, lite_pictures.read(data / "lol/test/low"), lite_pictures.read(data / "daylight")
    )
    assert found["clock"] <= 5 and found["bars"] <= 5 and found["mask"] <= 15 and found["bright_half"] <= 35, found


def test_a_faint_thing_that_moves_neither_fades_nor_trails(lite):
    found = lite_video.faint_mover(lite, samples.coffee(), speed=8)
    assert found["kept"] > 0.85 and abs(found["trail"]) < 0.15, found


@pytest.mark.parametrize(("speed", "least_db"), [(0, 4), (1, -0.2), (4, -0.2)])
def test_a_fixed_camera_gains_over_time_and_a_pan_loses_nothing(lite, speed, least_db):
    clip = lite_video.panned(samples.grass()[:128, :272, None].repeat(3, 2), speed)
    assert lite_video.gain_db(lite, clip, darkness=8, deviation=4) > least_db


def test_a_small_subject_against_the_light_is_lifted(lite):
    scene = samples.chelsea() // 8 + 200
    scene[100:, 140:280] = samples.coffee()[100:300, 200:340] // 5
    result = lite(scene)
    assert result[100:, 140:280].mean() > 1.8 * scene[100:, 140:280].mean()
    assert distance(result, scene)[:90].mean() < 4


def held_in(name, image):
    pixel_format = PixelFormat(name)
    return pixel_format.from_rgb(image, np.full(pixel_format.shape(*image.shape[:2]), 77, np.uint8))


@pytest.mark.parametrize("name", SHAPES)
def test_a_daylight_frame_comes_back_bit_for_bit(lite, name):
    frame = held_in(name, samples.chelsea()[:, :450])
    for result in (lite(frame, format=name), *lite.stream([frame] * 2, format=name)):
        assert np.array_equal(result, frame) and not np.shares_memory(result, frame)


@pytest.mark.parametrize("name", SHAPES)
def test_the_one_graph_of_a_gpu_matches_the_tiles_of_a_cpu(name):
    height, width = (202, 314) if PixelFormat(name).is_yuv else (201, 315)
    frames = [held_in(name, DARK[shift:][:height, :width]) for shift in (0, 0, 1, 40)]
    with llie.load(backend="cpu", threads=4) as tiled, llie.load(backend="cpu", threads=1) as whole:
        whole.backend.is_gpu = True
        results = [[each(frames[0], format=name), *each.stream(frames, format=name)] for each in (tiled, whole)]
    assert distance(np.array(results[0]), np.array(results[1])).max() <= 1


def test_a_crushed_black_is_even_and_bars_stay_black(lite):
    helmet = lite(DARK)[470:500, 310:350].mean(2)
    assert np.ptp(np.percentile(helmet, [5, 95])) < 8
    assert lite(np.pad(DARK, ((64, 64), (0, 0), (0, 0))))[:48].max() <= 2


def test_grey_gives_grey(lite):
    assert np.ptp(lite(np.repeat(DARK[..., 1:2], 3, 2)), axis=2).max() <= 1


def test_a_star_field_keeps_a_black_sky(lite):
    random = np.random.default_rng(0)
    sky = random.normal(4, 1.5, (400, 600, 3)).clip(0).astype(np.uint8)
    stars = random.integers(0, 400, 150), random.integers(0, 600, 150)
    sky[stars] = random.integers(60, 200, (150, 1))
    result = lite(sky)
    assert np.median(result) <= 25
    assert result[stars].mean() > sky[stars].mean()


def test_a_wall_is_as_bright_beside_a_lamp_as_far_from_it(lite):
    wall = np.random.default_rng(0).normal(14, 1.5, (400, 600, 3)).round().astype(np.uint8)
    wall[150:250, 100:200] = 255
    result = lite(wall)
    assert result[150:250, 210:220].mean() == pytest.approx(result[:, 500:].mean(), rel=0.05)


def colourfulness(image):
    return np.ptp(image, axis=2).mean()


@pytest.mark.parametrize(
    ("name", "values", "measure"),
    [
        ("denoise", (0, 0.3, 0.7, 1), lambda result: -np.abs(np.diff(result.astype(int), axis=1)).mean()),
        ("shadows", (-1, -0.3, 0, 0.5, 1), lambda result: np.percentile(result.mean(2), 30)),
        ("saturation", (-1, -0.3, 0, 0.5, 1), colourfulness),
        ("white_balance", (0, 0.2, 0.6, 1), lambda result: -np.ptp(result.mean((0, 1)))),
        ("max_gain", (1, 1.5, 2, 3), np.mean),
    ],
)
def test_each_control_is_monotonic(lite, name, values, measure):
    assert np.diff([measure(lite(DARK[:256, 128:384], **{name: value})) for value in values]).min() > 0


def test_the_controls_ends_mean_what_they_say(lite):
    assert np.array_equal(lite(DARK, max_gain=1), DARK)
    assert colourfulness(lite(DARK, saturation=-1)) < 0.1
    camera = lite.camera(max_gain=2)
    camera(DARK, ev=3)
    assert camera.gain == pytest.approx(2)


def test_the_meter_chooses_what_is_exposed(lite):
    scene, camera, gains = np.hstack([DARK // 3, DARK]), lite.camera(), []
    mask = np.zeros(scene.shape[:2], bool)
    mask[:, : DARK.shape[1]] = True
    for meter in ((0, 0, 0.5, 1), mask, (0.5, 0, 0.5, 1)):
        camera.reset()
        camera(scene, meter=meter)
        gains.append(camera.gain)
    assert gains[0] == pytest.approx(gains[1]) and gains[0] > 2 * gains[2]


@pytest.mark.parametrize("meter", [(0, 0, 640, 480), (0, 0, 0, 1), (0, 1), "left", [[1], [1, 2]], np.zeros((4, 4))])
def test_a_wrong_meter_is_refused(lite, meter):
    with pytest.raises(llie.SettingError, match="meter"):
        lite(DARK, meter=meter)


def test_a_forked_worker_can_use_its_parent_s_enhancer():
    dark = np.random.default_rng(0).integers(0, 40, (300, 400, 3), np.uint8)
    with llie.load(backend="cpu", threads=2) as enhancer:
        expected = enhancer(dark)
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=lambda: np.testing.assert_array_equal(enhancer(dark), expected))
        child.start()
        child.join(30)
        child.kill()
    assert child.exitcode == 0
