"""Tiny ONNX graphs that stand for other people's models."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save(path, nodes, constants=None, shape=("N", 3, "rows", "columns"), dtype=TensorProto.FLOAT):
    """A graph from the input "dark:0" to the output "bright"."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("dark:0", dtype, shape)],
        [helper.make_tensor_value_info("bright", dtype, [f"d{axis}" for axis in range(min(len(shape), 4))])],
        [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def times(path, factor, **options):
    """Multiplies by a number, or by one for each channel."""
    constants = {"factor": np.array(factor, np.float32).reshape(1, -1, 1, 1)}
    return save(path, [helper.make_node("Mul", ["dark:0", "factor"], ["bright"])], constants, **options)


def strided(path, stride):
    """The identity, for sides that are multiples of the stride."""
    nodes = [
        helper.make_node("SpaceToDepth", ["dark:0"], ["deep"], blocksize=stride),
        helper.make_node("DepthToSpace", ["deep"], ["bright"], blocksize=stride),
    ]
    return save(path, nodes)


def parsed(path, text, opset=17):
    """A graph in ONNX's text form, from its signature on."""
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> test {text}'), path)
    return path


_PLANAR = "(float[1,3,h,w] x) => (float[1,3,h,w] y)"
KINDS = {
    "interleaved": ("(float[n,h,w,3] x) => (float[n,h,w,3] y) <float k = {4}> { y = Mul(x, k) }", {}),
    "fixed": ("(float[1,48,64,3] x) => (float[1,48,64,3] y) <float k = {4}> { y = Mul(x, k) }", {}),
    "from_tensorflow": (
        "(float[1,3,h,w] x) => (float[1,3,h,w] y) <float k = {4}, float[4] up = {1,1,3,3}> { "
        'a = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(x, , up) '
        "b = MaxPool<kernel_shape=[3,3], strides=[3,3]>(a) y = Mul(b, k) }",
        {},
    ),
    "transposing": (
        "(float[h,w,3] x) => (float[3,h,w] y) <float k = {4}> { t = Transpose<perm=[2,0,1]>(x) y = Mul(t, k) }",
        {},
    ),
    "half": ("(float16[1,3,h,w] x) => (float16[1,3,h,w] y) { t = Add(x, x) y = Add(t, t) }", {}),
    "uint8": (
        "(uint8[1,h,w,3] x) => (uint8[1,h,w,3] y) <float k = {4}, float rounding = {0.5}, float white = {255}> "
        "{ f = Cast<to=1>(x) t = Mul(f, k) r = Add(t, rounding) c = Min(r, white) y = Cast<to=2>(c) }",
        {},
    ),
    "signed": (f"{_PLANAR} <float k = {{4}}, float b = {{3}}> {{ t = Mul(x, k) y = Add(t, b) }}", {"values": "signed"}),
    "bytes": (
        f"{_PLANAR} <float k = {{4}}, float white = {{255}}> {{ r = Round(x) t = Mul(r, k) y = Min(t, white) }}",
        {"values": "bytes"},
    ),
    "result_in_bytes": (f"{_PLANAR} <float k = {{1020}}> {{ y = Mul(x, k) }}", {"values": "bytes"}),
    "clipped_result_in_bytes": (
        f"{_PLANAR} <float k = {{1020}}, float white = {{255}}> {{ t = Mul(x, k) y = Min(t, white) }}",
        {"values": "bytes"},
    ),
    "clipped_signed_result": (
        f"{_PLANAR} <float k = {{8}}, float one = {{1}}> {{ t = Mul(x, k) r = Relu(t) y = Sub(r, one) }}",
        {"values": "signed"},
    ),
    "signed_result_of_a_root": (
        f"{_PLANAR} <float k = {{8}}, float one = {{1}}> {{ r = Sqrt(x) s = Mul(r, r) t = Mul(s, k) y = Sub(t, one) }}",
        {"values": "signed"},
    ),
    "two_pictures": (
        "(float[1,3,h,w] x) => (float[1,3,h,w] light, float[1,3,h,w] y) { light = Add(x, x) y = Add(light, light) }",
        {"result": "y"},
    ),
    "one_picture_among_outputs": (
        "(float[1,3,h,w] x) => (float[a,b,c,d] mean, int64[4] shape, float[1,3,h,w] y) <float k = {4}> "
        "{ mean = GlobalAveragePool(x) shape = Shape(x) y = Mul(x, k) }",
        {},
    ),
    "further_inputs": (
        "(float[1,3,1,1] k, float[1,3,h,w] x, int64 n, float[1,1,h,w] map) => (float[1,3,h,w] y) "
        "{ f = Cast<to=1>(n) a = Mul(x, k) b = Mul(a, f) y = Mul(b, map) }",
        {"feed": {"k": [0.5, 0.5, 0.5], "n": 2, "map": 4}},
    ),
}
"""Graphs that each make a picture four times as bright, with the options that they need."""


def of_kind(folder, kind):
    text, options = KINDS[kind]
    return parsed(folder / f"{kind}.onnx", text), options
