import base64
import json
import os
import sys
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
from onnx import helper

import clips
import graphs
from llie.bench import metrics
from llie.cli.bench import main
from pictures import ramp, save

QUALITY = "quality", "--data", "."


def test_scores_are_means_over_images_for_each_engine(bench, tmp_path):
    save(tmp_path / "low/alone.png")
    status, out, err = bench(*QUALITY, "--json")
    assert status == 0 and "alone.png has no partner" in err
    for result, factor in zip(json.loads(out)["results"], (1, 2), strict=True):
        each = [metrics.psnr(factor * ramp(top=top), 3 * ramp(top=top)) for top in (30, 80)]
        assert [image["psnr"] for image in result["images"].values()] == pytest.approx(each)
        assert result["mean"]["psnr"] == pytest.approx(sum(each) / 2)
    *pairs, titles, _, row = bench(*QUALITY, "--each")[1].splitlines()
    assert "GT-mean PSNR" in titles
    assert pairs[4].split()[:4] == ["low/b.png", "[two].onnx", result["backend"], f"{each[1]:.2f}"]
    assert row.split()[:4] == ["[two].onnx", result["backend"], "2", f"{sum(each) / 2:.2f}"]


def test_a_black_pair_does_not_make_the_mean_infinite(bench, tmp_path):
    before = json.loads(bench(*QUALITY, "--json")[1])["results"][0]
    for side in ("low", "high"):
        save(tmp_path / f"{side}/black.png", ramp(top=0))
    after = json.loads(bench(*QUALITY, "--json")[1])["results"][0]
    assert (after["images"]["low/black.png"]["psnr"], after["mean"]["psnr"]) == (None, before["mean"]["psnr"])


def test_bad_pairs_are_named_and_the_rest_are_scored(bench, tmp_path):
    save(tmp_path / "high/B.bmp", ramp(20, 30))
    for side in ("low", "high"):
        save(tmp_path / f"{side}/clear.png", np.dstack([ramp(), ramp()[..., 0]]))
    status, out, err = bench(*QUALITY, "--json")
    assert (status, list(json.loads(out)["results"][0]["images"])) == (1, ["low/a.png"])
    assert "clear.png has transparent pixels" in err
    assert "low/b.png and high/B.bmp are 40×24 and 30×20" in err


def flat(*levels):
    return [np.full((32, 32, 3), level, np.uint8) for level in levels]


def test_flicker_is_the_change_in_brightness_that_the_reference_lacks(bench, tmp_path):
    """The scene brightens by 10 levels a frame. One engine follows that, and the other doubles it."""
    for side, levels in (("low", (20, 30, 40)), ("high", (100, 110, 120))):
        for number, frame in zip((9, 10, 11), flat(*levels), strict=True):
            save(tmp_path / f"{side}/shot/{number}.png", frame)
    clips.write(tmp_path / "low/clip.mp4", flat(20, 30, 40))
    clips.write(tmp_path / "high/CLIP.mkv", flat(100, 110, 120))
    one, two = (r["images"] for r in json.loads(bench(*QUALITY, "--frames", "--json")[1])["results"])
    assert (one["low/shot"]["flicker"], two["low/shot"]["flicker"]) == pytest.approx((0, 10), abs=1e-3)
    assert (one["low/clip.mp4"]["flicker"], two["low/clip.mp4"]["flicker"]) == pytest.approx((0, 10), abs=1.5)
    stills = json.loads(bench(*QUALITY, "--json")[1])["results"][0]["images"]
    assert [name for name, scores in stills.items() if "flicker" in scores] == ["low/clip.mp4"]

    clips.write(tmp_path / "high/CLIP.mkv", flat(100, 110))
    status, _, err = bench(*QUALITY)
    assert status == 1 and "different numbers of frames" in err


def test_lpips_runs_on_request_alone(bench, tmp_path, monkeypatch):
    """On an AlexNet with random weights."""
    pytest.importorskip("lpips")
    models = pytest.importorskip("torchvision.models")
    save(tmp_path / "low/c.png", ramp(64, 64))
    save(tmp_path / "high/c.png", 2 * ramp(64, 64))
    monkeypatch.setattr(models, "alexnet", lambda **_: print("Downloading") or models.AlexNet())
    assert "LPIPS" not in bench(*QUALITY)[1]
    one, two = json.loads(bench(*QUALITY, "--lpips", "--json")[1])["results"]
    assert one["mean"]["lpips"] > two["mean"]["lpips"] == 0

    monkeypatch.setattr(models, "alexnet", lambda **_: os.stat("no network"))  # noqa: PTH116
    status, out, err = bench(*QUALITY, "--lpips")
    assert (status, out) == (1, "") and "Cannot load AlexNet" in err
    monkeypatch.setitem(sys.modules, "lpips", None)
    assert "pip install '.[lpips]'" in bench(*QUALITY, "--lpips")[2]


def test_footage_without_references_is_measured_beside_its_input(bench, tmp_path):
    for name, level in (("a.png", 10), ("a.bmp", 20), ("deep/b.png", 120), ("a_enhanced.png", 200)):
        save(tmp_path / "footage" / name, *flat(level))
    (tmp_path / "footage/broken.jpg").write_text("no photo")
    footage = "quality", "--data", "footage", "--engine", "gamma", "--engine", "clahe"
    status, out, err = bench(*footage, "--json")
    report = json.loads(out)
    assert status == 1 and "broken.jpg" in err and "Left out footage/a_enhanced.png" in err
    assert [result["engine"] for result in report["results"]] == ["gamma", "clahe", "one.onnx", "[two].onnx"]
    assert report["input"]["mean"]["level"] == pytest.approx(50)
    assert report["results"][0]["summary"]["level"] == pytest.approx(80)
    assert report["results"][3]["summary"] == pytest.approx({"level": 40, "black": 200, "cast": 0, "clipped": 0})
    titles, before, *_, legend = bench(*footage)[1].splitlines()
    assert titles.split()[2:6] == ["files", "level", "black", "cast"]
    assert before.split()[:5] == ["input", "-", "3", "20", "100.0"]
    assert legend == "Medians over the files: level. 90th percentiles over the files: black, cast."


@pytest.mark.parametrize(
    ("options", "level"),
    [([], 60), (["--max-frames", 39], 40), (["--max-frames", 7], 14), (["--every", 1], 46)],
)
def test_a_clip_is_measured_on_every_20th_frame_or_else_its_last(bench, tmp_path, options, level):
    for number, frame in enumerate(flat(*range(1, 46)), 1):
        save(tmp_path / f"shot/{number}.png", frame)
    report = json.loads(bench("quality", "--data", "shot", "--frames", "--json", *options)[1])
    scores = report["results"][1]["images"]["shot"]
    assert (scores["level"], scores["flicker"]) == pytest.approx((level, 2), abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--data", "low/a.png"], 0, ""),
        (["--data", "nowhere"], 1, "nowhere is not a folder or a file"),
        (["--data", "half"], 1, "half/high is not a folder"),
        (["--data", "empty"], 1, "holds no photos or clips"),
        (["--data", ".", "--data", "high"], 2, "Only some of the --data have references"),
        (["--data", ".", "--data", "low"], 2, "Only some of the --data have references"),
        (["--data", "low", "--lpips"], 2, "--lpips needs references"),
        (["--data", "low", "--class", "0"], 2, "Add --detector"),
    ],
)
def test_what_data_may_be(bench, tmp_path, arguments, status, message):
    save(tmp_path / "half/low/a.png")
    (tmp_path / "empty").mkdir()
    ended, _, err = bench("quality", *arguments)
    assert ended == status and message in err


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_the_page_holds_its_pictures_and_shows_names_as_text(bench, tmp_path):
    name = '<img src=x onerror=alert(1)>{{7*7}}&amp;"é' + os.fsdecode(b"\xff")
    for side, factor in (("low", 1), ("high", 3)):
        save(tmp_path / side / f"{name}.png", factor * ramp(600, 2048, 50))
    status, out, _ = bench(*QUALITY, "--html", "report.html", "--json")
    assert status == 0 and f"low/{name}.png" in json.loads(out)["results"][0]["images"]
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert f"low/{name[:-1]}\\udcff.png" in page.texts
    sources = [attributes[key] for _, attributes in page.tags for key in ("src", "href") if key in attributes]
    assert len(sources) == 12 and all(source.startswith("data:image/jpeg;base64,") for source in sources)
    pictures = [cv2.imdecode(np.frombuffer(base64.b64decode(s.partition(",")[2]), "u1"), 1) for s in sources[:4]]
    assert pictures[0].shape == (300, 1024, 3)
    assert [picture.mean() / pictures[0].mean() for picture in pictures] == pytest.approx([1, 1, 2, 3], abs=0.05)
    status, out, err = bench(*QUALITY, "--html", "one.onnx/report.html")
    assert (status, out) == (1, "") and "Cannot write one.onnx/report.html" in err
    assert "--overwrite" in bench(*QUALITY, "--html", "report.html")[2]


def test_the_page_of_private_footage_is_private(bench, tmp_path):
    (tmp_path / "high/A.bmp").chmod(0o600)
    assert bench(*QUALITY, "--html", "report.html")[0] == 0
    assert (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600


def test_the_options_of_an_onnx_file_reach_only_such_engines(command, tmp_path):
    """The graph adds 30, which is a picture only in the range of bytes."""
    add = helper.make_node("Add", ["dark:0", "lift"], ["bright"])
    path = graphs.save(tmp_path / "add.onnx", [add], {"lift": np.array(30, np.float32)})
    quality = "quality", "--data", save(tmp_path / "a.png", *flat(10)), "--json"
    engines = "--engine", path, "--engine", "lite"
    status, _, err = command(main, *quality, *engines)
    assert status != 0 and "--values" in err
    out = command(main, *quality, *engines, "--values", "bytes")[1]
    assert json.loads(out)["results"][0]["summary"]["level"] == pytest.approx(40)
    assert command(main, *quality, "--values", "bytes")[0] == 2
    timing = "latency", "--size", "32x32", "--runs", 1, "--stream"
    assert command(main, *timing, "--engine", path, "--values", "bytes")[0] == 0
    verify = "verify", "--size", "32x32", "--backend", "cpu", "--engine", path
    assert [command(main, *verify, *options)[0] for options in ([], ["--values", "bytes"])] == [1, 0]
