"""What came from a camera is never lost."""

import errno
import io
import logging
import os
import signal
import subprocess
import time
from datetime import datetime
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import psutil
import pytest

import clips
import llie
from clips import LLIE_RUN, names, numbered, read, record, unchanged, write
from llie.media.video import formats, recording
from llie.media.video.base import Picture, Source
from llie.media.video.formats import Encoding
from llie.media.video.recording import Recording
from llie.media.video.sink import Sink, Treatment
from loopback import Camera, Web, until

SLOW = bool(os.environ.get("LLIE_TEST_SLOW"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frames_on_disk(path):
    try:
        return len(read(path).frames)
    except (av.FFmpegError, IndexError):
        return 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_it_plays_after_any_signal(identity, stop):
    """The camera states a length, is joined between key frames, and falls silent after three seconds."""
    with Camera(frames=100, then_hang=True, seconds=3600, first=3) as camera:
        command = [*LLIE_RUN, "--engine", identity, f"rtsp://{camera.address}/", "-o", "a.mp4"]
        usual = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may be running under nohup.
        child = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        signal.signal(signal.SIGHUP, usual)
        until(lambda: child.poll() or (frames_on_disk("a.recording.mp4") and read("a.recording.mp4").times[-1] > 2))
        child.send_signal(stop)
        message = child.communicate(timeout=60)[1]
    if stop == signal.SIGKILL:
        assert names() == ["a.recording.mp4"] and read("a.recording.mp4").times[-1] > 2
    else:
        assert child.returncode == 130 and names() == ["a.mp4"]
        assert f"Wrote {len(read('a.mp4').frames)} frames to a.mp4" in message


def test_a_second_ctrl_c_does_not_discard_it(run, monkeypatch):
    def interrupted(method):
        def call(sink, *arguments):
            if sink.count >= 3:
                signal.raise_signal(signal.SIGINT)
            method(sink, *arguments)

        return call

    for name in ("write", "finish"):
        monkeypatch.setattr(Sink, name, interrupted(getattr(Sink, name)))
    with Camera(frames=3000) as camera:
        assert run(f"rtsp://{camera.address}/", "-o", "a.mp4")[0] == 130
    assert names() == ["a.mp4"] and len(read("a.mp4").frames) >= 3


def started(name, codec=None, **options):
    """A recording of a camera that states 30 frames a second, with times in milliseconds."""
    source = Source("camera", iter(()), Fraction(1, 1000), Fraction(30), live=True)
    container = formats.of_suffix(Path(name).suffix)
    return Recording(source, Path(name), container, Treatment(Encoding(codec)), **options)


def feed(output, times):
    picture = np.full((64, 64, 3), 40, np.uint8)
    for milliseconds in times:
        output.write(Picture(picture, milliseconds, 33))


@pytest.mark.parametrize(
    ("name", "codec"),
    [(f"a{suffix}", None) for suffix in formats.BY_SUFFIX] + [("a.mp4", "hevc"), ("a.mp4", "av1")],
)
def test_all_but_the_last_second_is_on_the_disk_at_any_time(name, codec):
    """Though the camera is six times slower than it states."""
    output = started(name, codec)
    feed(output, range(0, 4001, 200))
    (unfinished,) = names()
    assert frames_on_disk(unfinished) >= 16
    output.close()
    assert names() == [name] and len(read(name).frames) == 21
    assert np.diff(read(name).times[:-1]) == pytest.approx([0.2] * 19)


@pytest.mark.parametrize("target", ["folder.mp4", "folder.mp4/", "file/a.mp4", "a" * 300 + ".mp4", "a.xyz"])
def test_a_bad_destination_is_found_before_the_camera_is_asked(run, target):
    Path("folder.mp4").mkdir()
    Path("file").touch()
    with Web({}) as web:
        assert run(web.url, "-o", target, "--overwrite")[0] in (1, 2) and not web.asked
    assert names() == ["file", "folder.mp4"] and not names("folder.mp4")


@pytest.mark.parametrize("options", [[], ["--segment", 5]])
def test_a_name_and_a_format_that_disagree_are_refused(run, options):
    with Web({}) as web:
        status, message = run(web.url, "-o", "a.mp4", "--format", "mkv", *options)
    assert status == 2 and "MP4 name, and --format is mkv" in message and not web.asked and not names()


def test_an_old_recording_stays_if_the_camera_gives_nothing(run):
    Path("a.mp4").write_text("old")
    with Web({}) as web:
        assert run(web.url, "-o", "a.mp4", "--overwrite")[0] == 1
    assert names() == ["a.mp4"] and Path("a.mp4").read_text() == "old"


@pytest.mark.parametrize(
    ("meanwhile", "overwrite", "kept_as"),
    [
        (lambda: Path("a.mp4").write_text("mine"), False, "a_2.mp4"),
        (lambda: Path("a.mp4").write_text("mine"), True, "a.mp4"),
        (lambda: Path("a.mp4").mkdir(), True, "a_2.mp4"),
        (lambda: Path("a.recording.mp4").unlink(), False, "a.mp4"),
    ],
)
def test_what_happens_to_the_name_meanwhile_costs_nothing(caplog, meanwhile, overwrite, kept_as):
    output = started("a.mp4", overwrite=overwrite)
    feed(output, range(0, 200, 40))
    meanwhile()
    output.close()
    assert len(read(kept_as).frames) == 5 and output.name == kept_as and set(names()) == {"a.mp4", kept_as}
    assert ("so the recording is a_2.mp4" in caplog.text) == (kept_as == "a_2.mp4")


@pytest.mark.parametrize("failure", [errno.ENOSPC, errno.EFBIG])
def test_a_full_disk_keeps_it_and_a_full_file_is_followed_by_another(monkeypatch, failure):
    class Small(io.FileIO):
        def write(self, data):
            if self.tell() + len(data) > 3000:
                raise OSError(failure, os.strerror(failure))
            return super().write(data)

    def create(wanted, usual=recording._create):
        path, file = usual(wanted)
        file.close()
        return path, Small(path, "r+")

    monkeypatch.setattr(recording, "_create", create)
    output = started("a.mp4")
    try:
        feed(output, range(0, 6000, 100))
    except OSError as error:
        assert error.errno == errno.ENOSPC
    output.close()
    kept = [frames_on_disk(name) for name in names()]
    assert min(kept) >= 5 and (names() == ["a.mp4"] if failure == errno.ENOSPC else sum(kept) >= 60 - 6 * len(kept) > 0)


def test_an_outage_too_long_for_one_file_starts_another():
    output = started("a.mp4")
    feed(output, [0, 40, 8 * 3600_000, 8 * 3600_000 + 40])
    output.close()
    assert [read(name).times for name in names()] == [[0, 0.04]] * 2


@pytest.mark.parametrize(("target", "prefix"), [("out/cam.mp4", "cam_"), ("out/", "")])
def test_segments_are_named_by_their_start_and_lose_nothing(caplog, target, prefix):
    source = write(Path("a.ts"), numbered(35), rate=5, sound="mp2", sound_seconds=7)
    began = time.time()
    caplog.set_level(logging.INFO)
    with Web({"/": lambda: [source.read_bytes()]}) as web, pytest.raises(llie.InputError, match="Lost"):
        record(web.url, target, segment=2)
    files = sorted(Path("out").iterdir())
    starts = [datetime.strptime(file.name, f"{prefix}%Y-%m-%d_%H-%M-%S.mp4").timestamp() for file in files]
    assert np.diff(starts).tolist() == [2, 2, 2] and began - 1 <= starts[0] <= time.time()
    assert [read(file).times for file in files] == [pytest.approx(np.arange(n) / 5) for n in (10, 10, 10, 5)]
    assert [level for file in files for level in read(file).levels] == pytest.approx(read(source).levels, abs=2)
    assert [clips.sound_seconds(file) for file in files] == pytest.approx([2, 2, 2, 1], abs=0.05)
    assert caplog.text.count("is converted") == 1 and "Wrote 35 frames to 4 files" in caplog.text


def test_thirty_hours_of_mpeg_ts_keep_their_time_in_flat_memory():
    """Its clock wraps after 26.5 hours. It has a frame and some sound every 30 s, or if slow a frame a second."""
    step, sizes = 1 if SLOW else 30, []
    count = 30 * 3600 // step
    sound = None if SLOW else "mp2"  # Short gaps are filled, which would make 30 hours of sound to encode.
    sample = write(Path("sample.ts"), numbered(1, (16, 16)), sound=sound, options={"tune": "zerolatency"})

    def repeated(packets):
        firsts = {packet.stream.type: packet for packet in reversed(packets)}
        for index in range(count):
            for packet in firsts.values():
                packet.pts = packet.dts = index * step * 90_000
                yield packet

    def watched(pairs, format):
        for index, frame in enumerate(unchanged(pairs, format)):
            if index % (count // 30) == 0:
                sizes.append(psutil.Process().memory_info().rss / 2**20)
            yield frame

    content = clips.remux(sample, Path("a.ts"), repeated).read_bytes()
    with Web({"/": lambda: [content]}) as web, pytest.raises(llie.InputError, match=f"after {count} frames"):
        record(web.url, "out/a.mkv", watched, segment=3600)
    files = sorted(Path("out").iterdir())
    assert len(files) == 30 and max(sizes[15:]) - max(sizes[:15]) < 5
    for file in files[25:28]:
        assert read(file).times == pytest.approx(np.arange(0, 3600, step), abs=0.001)
        assert SLOW or clips.payloads(file, "audio")[-1][1] == pytest.approx(3570, abs=0.1)
