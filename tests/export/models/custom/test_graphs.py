"""Other people's .onnx files, exported."""

import os

import pytest

import graphs
import llie
import llie_export
from llie.pipelines import trial_frames
from llie_export.cli.export import main
from pictures import distance

DARK = trial_frames.dark((90, 70))
SLOW = bool(os.environ.get("LLIE_TEST_SLOW"))


def test_a_graph_becomes_a_bundle_that_needs_no_options(tmp_path, command):
    path, _ = graphs.of_kind(tmp_path, "further_inputs")
    feed = "--feed", "k=1,1,1", "--feed", "n=2", "--feed", "map=2"
    status, _, err = command(main, path, "-o", tmp_path / "bundle", *feed)
    assert status == 0, err
    with llie.load(tmp_path / "bundle", "cpu") as enhancer:
        assert set(enhancer.bundle.manifest.stages["network"].graphs) == {"fp32", "fp16"}
        assert distance(enhancer(DARK), 4 * DARK) == 0


@pytest.mark.parametrize("kind", graphs.KINDS if SLOW else ["fixed", "half", "uint8"])
def test_each_kind_of_file_becomes_the_same_standalone_one(tmp_path, kind):
    path, options = graphs.of_kind(tmp_path, kind)
    llie_export.export_standalone(path, tmp_path / "out.onnx", **options)
    assert distance(llie.load(tmp_path / "out.onnx", "cpu")(DARK), 4 * DARK) == 0


@pytest.mark.parametrize("opset", [9, 20, 22] if SLOW else [9])
def test_any_opset_is_taken_and_a_batch_shares_the_weights(tmp_path, opset):
    text = "(float[1,3,h,w] x) => (float[1,3,h,w] y) <float[3,1,1,1] k = {4, 4, 4}> { y = Conv<group=3>(x, k) }"
    llie_export.export_standalone(graphs.parsed(tmp_path / "m.onnx", text, opset), tmp_path / "out.onnx", batch=2)
    assert distance(llie.load(tmp_path / "out.onnx", "cpu")(DARK), 4 * DARK) == 0


@pytest.mark.parametrize(
    ("kind", "arguments", "status", "message"),
    [
        ("two_pictures", [], 2, "--result light or --result y"),
        ("further_inputs", [], 2, "--feed k=VALUE"),
        ("signed", [], 1, "--values"),
        ("half", ["--checkpoint", "w.pth"], 2, "--checkpoint is for PyTorch modules"),
    ],
)
def test_what_the_graph_cannot_tell_is_asked_for(tmp_path, command, kind, arguments, status, message):
    ended, _, err = command(main, graphs.of_kind(tmp_path, kind)[0], "-o", tmp_path / "bundle", *arguments)
    assert ended == status and message in err
    assert not (tmp_path / "bundle").exists()


def test_a_standalone_file_never_replaces_the_graph_that_it_is_made_from(tmp_path, command):
    path, _ = graphs.of_kind(tmp_path, "half")
    before = path.read_bytes()
    status, _, err = command(main, path, "--standalone", path, "--overwrite")
    assert status == 2 and "never overwritten" in err and path.read_bytes() == before


def test_an_operator_that_tensorrt_lacks_is_named_with_its_node(tmp_path):
    body = "[dither] r = RandomUniformLike<high=1e-9>(x) y = Add(x, r)"
    path = graphs.parsed(tmp_path / "m.onnx", f"(float[1,3,h,w] x) => (float[1,3,h,w] y) {{ {body} }}")
    with pytest.raises(llie_export.ExportError, match=r"RandomUniformLike \(at the node 'dither'\)"):
        llie_export.export(path, tmp_path / "bundle")
