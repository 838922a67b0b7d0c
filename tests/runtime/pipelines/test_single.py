"""Other people's .onnx files."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper

import graphs
import llie
from llie.bundle.locate import open_engine
from llie.cli.bench import main as bench
from llie.cli.run import main
from llie.media import photos
from llie.pipelines import trial_frames
from llie.run.build import build_bundle
from pictures import distance, noise, ramp, save
from standin.rig import rigged

DARK = trial_frames.dark((90, 70))


def test_channels_are_rgb_and_the_result_is_clipped(tmp_path):
    enhancer = llie.load(graphs.times(tmp_path / "m.onnx", [1, 4, -1]), "cpu")
    assert distance(enhancer(ramp()), np.clip(ramp() * np.array([1, 4, -1]), 0, 255)) == 0


@pytest.mark.parametrize("dtype", [np.uint16, np.float16, np.float32, np.float64])
def test_deep_pixels_keep_their_dtype_and_value(tmp_path, dtype):
    image = noise((9, 7, 3), 16)
    image = image if dtype is np.uint16 else (image / 65535).astype(dtype)
    result = llie.load(graphs.times(tmp_path / "m.onnx", 1), "cpu")(image)
    assert result.dtype == dtype
    assert distance(result, image) < 1e-7


@pytest.mark.parametrize("stride", [1, 2, 16, 64, 128])
def test_a_dynamic_graph_gets_the_multiple_that_it_needs(tmp_path, stride):
    enhancer = llie.load(graphs.strided(tmp_path / "m.onnx", stride), "cpu")
    assert enhancer.bundle.manifest.multiple == stride
    for size in [(1, 1), (33, 17), (8, 2000), (131, 70)]:
        assert distance(enhancer(noise((*size, 3))), noise((*size, 3))) == 0


@pytest.mark.parametrize("kind", graphs.KINDS)
def test_each_kind_of_file_gives_the_same_picture(tmp_path, kind):
    path, options = graphs.of_kind(tmp_path, kind)
    assert distance(llie.load(path, "cpu")(DARK, **options), 4 * DARK) == 0


@pytest.mark.parametrize("shape", [(1, 3, 24, 40), (1, 3, 24, "w")])
def test_a_fixed_size_pads_or_tiles_with_one_notice(tmp_path, shape, caplog):
    enhancer = llie.load(graphs.times(tmp_path / "m.onnx", 2, shape=shape), "cpu")
    for size in [(1, 1), (20, 30), (24, 40)]:
        assert distance(enhancer(noise((*size, 3)) // 2), noise((*size, 3)) // 2 * 2) == 0
    assert not caplog.messages
    for size in [(25, 40), (40, 24), (43, 71), (100, 333)]:
        assert distance(enhancer(noise((*size, 3)) // 2), noise((*size, 3)) // 2 * 2) == 0
    (notice,) = caplog.messages
    assert "40×25 runs in 2 blended tiles" in notice


@pytest.mark.parametrize(("shape", "options"), [("1,3,64,64", {}), ("1,3,h,w", {"tile": 64})])
def test_tiles_that_disagree_fade_into_each_other(tmp_path, shape, options):
    """The graph paints each tile with its mean, so that neighbours on a ramp are 33 levels or more apart."""
    body = "mean = GlobalAveragePool(x) zero = Sub(x, x) y = Add(zero, mean)"
    path = graphs.parsed(tmp_path / "m.onnx", f"(float[{shape}] x) => (float[{shape}] y) {{ {body} }}")
    image = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (64, 256, 3))
    row = llie.load(path, "cpu")(image, **options)[0, :, 0].astype(int)
    assert np.ptp(row) > 180
    assert 0 <= np.diff(row).min() <= np.diff(row).max() <= 5


def test_a_side_beyond_the_limit_runs_in_tiles(tmp_path):
    image = noise((1, 8193, 3))
    assert distance(llie.load(graphs.strided(tmp_path / "m.onnx", 16), "cpu")(image), image) == 0


@pytest.mark.parametrize(
    ("kind", "arguments", "status", "message"),
    [
        ("two_pictures", [], 2, "Choose --result light or --result y"),
        ("two_pictures", ["--result", "z"], 2, "no picture 'z'"),
        ("further_inputs", [], 2, "Give --feed k=VALUE --feed n=VALUE --feed map=VALUE"),
        ("further_inputs", ["--feed", "k"], 2, "not NAME=VALUE"),
        ("further_inputs", ["--feed", "k=1,2", "--feed", "n=2", "--feed", "map=1"], 2, "one number, or 3"),
        ("further_inputs", ["--feed", "k=1", "--feed", "n=0.5", "--feed", "map=1"], 2, "'n' is int64"),
        ("further_inputs", ["--feed", "k=nan", "--feed", "n=2", "--feed", "map=1"], 2, "'k' is float32"),
        ("interleaved", ["--feed", "k=1"], 2, "no input 'k'"),
        ("interleaved", ["--values", "percent"], 2, "unit (0..1), signed (-1..1) or bytes"),
        ("interleaved", ["--gain", "2"], 2, "Leave gain out"),
        ("signed", [], 1, "--values"),
        ("result_in_bytes", [], 1, "--values"),
        ("result_in_bytes", ["--values", "signed"], 1, "far outside -1..1"),
    ],
)
def test_what_the_graph_cannot_tell_is_asked_for(command, tmp_path, kind, arguments, status, message):
    path, _ = graphs.of_kind(tmp_path, kind)
    save(photo := tmp_path / "night.png", DARK)
    ended, _, err = command(main, photo, "--engine", path, "--backend", "cpu", *arguments)
    assert ended == status and message in err
    assert not (tmp_path / "night_enhanced.png").exists()


def test_the_command_feeds_inputs_and_onnx_runtime_stays_quiet(tmp_path, monkeypatch, capfd):
    """ONNX Runtime warns of an unused weight, of one that is also an input, and of a deprecated attribute."""
    ort.set_default_logger_severity(2)
    path, _ = graphs.of_kind(tmp_path, "further_inputs")
    model = onnx.load(path)
    model.graph.initializer.extend(helper.make_tensor(name, TensorProto.FLOAT, [1], [1]) for name in ("idle", "listed"))
    model.graph.input.append(helper.make_tensor_value_info("listed", TensorProto.FLOAT, [1]))
    model.graph.initializer.append(helper.make_tensor("scales", TensorProto.FLOAT, [4], [1] * 4))
    mode = {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}
    model.graph.node.append(helper.make_node("Resize", ["x", "", "scales"], ["resized"], **mode))
    onnx.save(model, path)
    save(photo := tmp_path / "night.png", DARK)
    feed = "--feed", "k=1,2,3", "--feed", "n=2", "--feed", "map=1"
    monkeypatch.setattr("sys.argv", ["llie-run", str(photo), "--engine", str(path), "--backend", "cpu", *feed])
    with pytest.raises(SystemExit) as ended:
        main()
    assert not ended.value.code and "onnxruntime" not in capfd.readouterr().err
    assert distance(photos.read(tmp_path / "night_enhanced.png").rgb, DARK * np.array([2, 4, 6])) == 0


@pytest.mark.parametrize("level", [1, 128])
@pytest.mark.parametrize("kind", ["signed", "result_in_bytes"])
def test_a_wrong_range_is_never_a_white_picture(tmp_path, kind, level):
    with pytest.raises(llie.NumericError, match="--values"):
        llie.load(graphs.of_kind(tmp_path, kind)[0], "cpu")(trial_frames.flat((64, 64), level))


def test_nor_is_it_a_black_one(tmp_path):
    """A network for -1..1 takes a dark picture in 0..1 for a grey one, and may leave it just below zero."""
    text = "(float[1,3,h,w] x) => (float[1,3,h,w] y) <float k = {0.2}> { t = Sub(x, k) y = Tanh(t) }"
    with pytest.raises(llie.NumericError, match="--values"):
        llie.load(graphs.parsed(tmp_path / "m.onnx", text), "cpu")(DARK)


@pytest.mark.parametrize("white_rows", [35, 70])
def test_lamps_far_beyond_white_are_not_a_wrong_range(tmp_path, white_rows):
    image = DARK.copy()
    image[:white_rows] = 255
    assert distance(llie.load(graphs.times(tmp_path / "m.onnx", 10), "cpu")(image), (10.0 * image).clip(0, 255)) == 0


def test_a_plan_leads_back_to_its_file(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    graphs.times(tmp_path / "night.onnx", 1)
    source = graphs.times(tmp_path / "night.v2.onnx", 2)
    (plan,) = build_bundle(open_engine(source), "rtx", sm=89)
    assert open_engine(plan) == open_engine(source)


def test_a_plan_runs_and_is_measured_with_its_files_options(tmp_path, monkeypatch, command):
    source, _ = graphs.of_kind(tmp_path, "signed")
    with rigged("simulated", monkeypatch, tmp_path / "cache") as rig:
        (plan,) = build_bundle(open_engine(source), size=(90, 70))
        photo = save(tmp_path / "a.png", DARK)
        status, out, err = command(bench, "quality", "--data", photo, "--engine", plan, "--values", "signed", "--json")
        assert (status, rig.count("Building")) == (0, 1), err
    report = json.loads(out)
    assert report["results"][0]["backend"] == rig.name
    assert report["results"][0]["mean"]["level"] == pytest.approx(4 * report["input"]["mean"]["level"])


def test_nan_is_an_error(tmp_path):
    with pytest.raises(llie.NumericError):
        llie.load(graphs.times(tmp_path / "m.onnx", np.nan), "cpu")(ramp())


def test_unsuitable_files_are_refused(tmp_path):
    identity = [helper.make_node("Identity", ["dark:0"], ["bright"])]
    halving = [helper.make_node("MaxPool", ["dark:0"], ["bright"], kernel_shape=[2, 2], strides=[2, 2])]
    scores = "(float[1,3,h,w] x) => (float[1,3,1,1] y, int64[4] s) { y = GlobalMaxPool(x) s = Shape(x) }"
    (tmp_path / "text.onnx").write_text("version https://git-lfs")
    for path, message in [
        (tmp_path / "gone.onnx", "does not exist"),
        (tmp_path / "text.onnx", "Cannot load"),
        (graphs.save(tmp_path / "grey.onnx", identity, shape=(1, 1, 24, 40)), r"shape \[1, 1, 24, 40\]"),
        (graphs.save(tmp_path / "whole.onnx", identity, dtype=TensorProto.INT32), "int32"),
        (graphs.save(tmp_path / "halving.onnx", halving), "keeps the size of no image"),
        (graphs.parsed(tmp_path / "scores.onnx", scores), "keeps the size of no image"),
    ]:
        with pytest.raises(llie.BundleError, match=message):
            llie.load(path, "cpu")
