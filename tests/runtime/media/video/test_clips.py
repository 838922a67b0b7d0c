"""Clips among photos, folders of frames, bad input, and the threads."""

import logging
import subprocess
import sys
import threading
from fractions import Fraction
from pathlib import Path
from unittest import mock

import av
import numpy as np
import pytest
import pyvips
from PIL import Image, PngImagePlugin

from clips import names, numbered, read, write
from llie.media import photos
from llie.media.video.base import Picture, Source
from llie.run.relay import relay
from pictures import load, profile, save


def noisy(count=40):
    return list(np.random.default_rng(0).integers(0, 256, (count, 48, 64, 3), np.uint8))


def test_a_folder_of_photos_and_clips_resumes(run):
    save(Path("in/a.png"))
    for name in ("a.MP4", "a.avi", "b.mov", "c.mkv", "d.webm", "e.ts"):
        write(Path("in", name), numbered(8))
    Path("in/code.ts").write_text("let night = true;")
    status, message = run("in")
    assert status == 0 and message.startswith("7 enhanced") and "1 passed over" in message
    assert names("in_enhanced") == ["a.MP4", "a.avi.mp4", "a.png", "b.mp4", "c.mp4", "d.webm", "e.mp4"]
    assert "7 skipped" in run("in")[1]
    run("in/a.png", "in/b.mov", "-o", "out", "--format", "webm")
    assert names("out") == ["a.png", "b.webm"]


def test_nothing_is_overwritten_unasked(run):
    original = write(Path("a.mp4")).read_bytes()
    Path("b.mp4").write_text("mine")
    assert run("a.mp4", "-o", "b.mp4")[0] == 1 and Path("b.mp4").read_text() == "mine"
    assert run("a.mp4", "-o", "a.mp4", "--overwrite")[0] == 2 and Path("a.mp4").read_bytes() == original
    assert run("a.mp4", "-o", "b.mp4", "--overwrite")[0] == 0 and len(read("b.mp4").frames) == 6


def test_compare_and_a_name_like_a_protocol(run):
    write(Path("concat:a 100%.mp4"))
    assert run("concat:a 100%.mp4", "--compare")[0] == 0
    assert read("concat:a 100%_compare.mp4").frames[0].width == 128


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["-o", "b.png"], "not a clip format"),
        (["--format", "png"], "cannot be written as PNG"),
        (["--codec", "aac"], "no video encoder"),
        (["--codec", "h264", "-o", "b.webm"], "WebM cannot hold libx264"),
        (["--quality", "52"], "0 (best) to 51"),
        (["--fps", "25"], "rate of --frames"),
        (["--frames", "--fps", "0"], "not a rate"),
    ],
)
def test_a_wrong_call_writes_nothing(run, arguments, reason):
    status, message = run(write(Path("a.mp4")), *arguments)
    assert status == 2 and reason in message and names() == ["a.mp4"]


@pytest.mark.parametrize("damage", ["cut", "cut at the last frame", "overwritten"])
@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm", ".avi"])
def test_a_damaged_clip_says_where_and_leaves_the_old_result(run, monkeypatch, suffix, damage):
    monkeypatch.setattr(logging.root, "handlers", [])  # As outside pytest.
    path = write(Path(f"a{suffix}"), noisy(), muxing={"movflags": "faststart"})
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    if damage == "overwritten":
        content[middle : middle + len(content) // 10] = bytes(len(content) // 10)
    else:
        del content[middle if damage == "cut" else -2000 :]
    path.write_bytes(content)
    Path("b.mkv").write_text("earlier")
    status, message = run(path, "-o", "b.mkv", "--overwrite")
    assert status == 1 and f"{path} is damaged or cut short after frame " in message
    assert message.count("\n") == 1
    frame = int(message.split("after frame ")[1].split(",")[0])
    assert frame in (range(35, 40) if damage == "cut at the last frame" else range(14, 40 if suffix == ".avi" else 23))
    assert names() == [path.name, "b.mkv"] and Path("b.mkv").read_text() == "earlier"


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_cut_between_two_packets_is_noticed(run, suffix):
    path = write(Path(f"a{suffix}"), noisy(10), muxing={"movflags": "faststart"})
    with av.open(str(path)) as container:
        packet = bytes(list(container.demux())[4])
    content = path.read_bytes()
    path.write_bytes(content[: content.index(packet) + len(packet)])
    status, message = run(path)
    assert status == 1 and "cut short" in message


@pytest.mark.parametrize("content", [b"", b"words", b"ffconcat version 1.0\nfile b.mp4\n"])
def test_what_is_not_a_clip_is_refused_and_the_run_goes_on(run, content):
    Path("a.mp4").write_bytes(content)
    status, message = run("a.mp4", write(Path("b.mp4")), "missing.mp4")
    assert status == 1 and "a.mp4 is not a clip" in message and "Cannot read missing.mp4" in message
    assert names() == ["a.mp4", "b.mp4", "b_enhanced.mp4"]


@pytest.fixture
def sequence(run):
    for index, frame in enumerate(numbered(12)):
        save(Path(f"set/one/{index}.png"), frame)
    return [frame.mean() for frame in numbered(12)]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (["set/one", "-o", "a.mp4"], "a.mp4"),
        (["set", "--format", "mkv"], "set_enhanced/one.mkv"),
        (["set/one", "--format", "mkv", "-o", "out/"], "out/one.mkv"),
        (["set/one", "--format", "mkv", "-o", "."], "one.mkv"),
    ],
)
def test_numbered_frames_become_a_clip(run, sequence, options, name):
    assert run(*options, "--frames", "--fps", "24000/1001")[0] == 0
    assert read(name).levels == pytest.approx(sequence, abs=2)
    assert read(name).times == pytest.approx(np.arange(12) * 1001 / 24000, abs=6e-4)


def test_numbered_frames_keep_their_names_and_resume(run, sequence):
    assert run("set", "--frames")[0] == 0
    Path("set_enhanced/one/7.png").unlink()
    assert run("set", "--frames")[0] == 0
    assert [load(f"set_enhanced/one/{index}.png").mean() for index in range(12)] == sequence
    assert "1 skipped" in run("set", "--frames")[1]


def test_hidden_pixels_of_frames_stay_and_do_not_reach_the_model(run):
    for level in (0, 255):
        frame = np.dstack([numbered(1)[0], np.full((48, 64), 255, np.uint8)])
        frame[:, :40] = level, level, level, 0
        for index in range(2):
            save(Path(f"{level}/{index}.png"), frame)
        assert run(level, "--frames", "--engine", "lite")[0] == 0
    over_black, over_white = (load(f"{level}_enhanced/1.png") for level in (0, 255))
    assert (over_black[:, 40:] == over_white[:, 40:]).all() and over_white[:, 40:, 0].mean() > 30
    assert (over_white[:, :40] == frame[:, :40]).all()
    assert run(255, "--frames", "-o", "a.mp4")[1].count("transparency is not kept") == 1


def test_8_bit_frames_with_another_curve_make_an_8_bit_clip(run):
    linear = PngImagePlugin.PngInfo()
    linear.add(b"gAMA", (100_000).to_bytes(4, "big"))
    Path("set").mkdir()
    for index, frame in enumerate(numbered(3)):
        Image.fromarray(frame).save(f"set/{index}.png", pnginfo=linear)
    assert run("set", "--frames", "-o", "a.mp4")[0] == 0
    assert read("a.mp4").frames[0].format.name == "yuv420p"


@pytest.mark.parametrize(
    ("name", "colours", "shown"),
    [
        ("0.png", {"icc": pyvips.Image.profile_load("p3")}, (173, 74, 53)),
        ("0.heic", {"cicp": (12, 13)}, (172, 74, 53)),
        ("0.png", {"icc": profile()}, (160, 80, 60)),
    ],
    ids=["P3 profile", "P3 codes", "sRGB"],
)
def test_frames_in_wide_primaries_keep_their_colours_in_a_clip(run, name, colours, shown):
    photos.write(Path("set", name), photos.Photo(np.full((48, 64, 3), (160, 80, 60), np.uint8), **colours))
    status, message = run("set", "--frames", "-o", "a.mp4")
    assert status == 0 and ("converted to sRGB" in message) == (shown[0] != 160)
    assert read("a.mp4").frames[0].to_ndarray(format="rgb24")[24, 32].tolist() == pytest.approx(shown, abs=3)


def test_frames_of_two_sizes_make_no_clip(run, sequence):
    save(Path("set/one/5.png"), numbered(1, (8, 8))[0])
    status, message = run("set/one", "--frames", "-o", "a.mp4")
    assert status == 1 and "5.png differs in size" in message and names() == ["set"]


def source(pictures):
    return Source("test", pictures, Fraction(1, 30), Fraction(30))


def test_decoding_inference_and_encoding_overlap_with_few_frames_in_flight():
    """Frame 0 is held in the encoder, 1 in the network and 2 in the decoder, until all three are there at once."""
    together, decoded, in_flight = threading.Barrier(3, timeout=20), [], []

    def pictures():
        for index in range(200):
            if index == 2:
                together.wait()
            decoded.append(index)
            yield Picture(np.array(index), index, 1)

    def stream(pairs, format):
        for frame, _ in pairs:
            if frame == 1:
                together.wait()
            yield frame

    def encode(picture):
        if picture.pts == 0:
            together.wait()
        in_flight.append(len(decoded) - picture.pts)

    relay(source(pictures()), stream, mock.Mock(write=encode))
    assert len(in_flight) == 200 and max(in_flight) <= 9


def test_a_photo_loads_neither_pyav_nor_a_stream_s_stages(tmp_path):
    script = """
import sys, llie
from pathlib import Path
from unittest import mock
from llie.run import batch, job, model
from llie.cli import run
enhancer = llie.load(backend="cpu", threads=1)
batch.run_one(job.Job(*map(Path, sys.argv[1:])), model.Model(enhancer, {"gain": 8}))
print("av" in sys.modules, *sorted(enhancer.backend._stages))
"""
    command = [sys.executable, "-c", script, save(tmp_path / "a.png"), tmp_path / "b.png"]
    has_pyav, *stages = subprocess.run(command, capture_output=True, text=True).stdout.split()
    assert has_pyav == "False" and stages and not {"steady", "average"} & set(stages)
