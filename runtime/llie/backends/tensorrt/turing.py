"""TensorRT-RTX has no FP32 matrix product for SM 75, so there each one becomes a broadcast product and a sum.

This works on the parsed network, so it serves every bundle and anyone's .onnx file, and costs other GPUs nothing.
"""

import re
import string
from typing import Any

SM = 75
COMPILER_FAULT = re.compile("Myelin.*std::bad_alloc In compileGraph")
"""What TensorRT-RTX 1.7 says of DP3DF for a range of sizes. It reads as a want of memory, however much is free."""


def replace_products(trt: Any, network: Any) -> None:
    """The old layers stay in the network with no reader, and the builder drops them."""
    for layer in list(network):
        if layer.type not in (trt.LayerType.MATRIX_MULTIPLY, trt.LayerType.EINSUM):
            continue
        operands = [layer.get_input(index) for index in range(layer.num_inputs)]
        if len(operands) == 2 and operands[0].dtype == trt.float32:
            _replace(network, layer.get_output(0), _contract(trt, network, operands, _equation(trt, layer)))


def _equation(trt: Any, layer: Any) -> str:
    """What the layer computes, in the notation of einsum."""
    # TensorRT hands every layer out as the base class, and this is its way to cast one.
    if layer.type == trt.LayerType.EINSUM:
        layer.__class__ = trt.IEinsumLayer
        equation = layer.equation.replace(" ", "")
        once = sorted(label for label in equation if label != "," and equation.count(label) == 1)
        return equation if "->" in equation else f"{equation}->{''.join(once)}"
    layer.__class__ = trt.IMatrixMultiplyLayer
    kinds = trt.MatrixOperation
    left = {kinds.NONE: "xy", kinds.TRANSPOSE: "yx", kinds.VECTOR: "y"}[layer.op0]
    right = {kinds.NONE: "yz", kinds.TRANSPOSE: "zy", kinds.VECTOR: "y"}[layer.op1]
    batch = string.ascii_lowercase[: len(layer.get_input(0).shape) - len(left)]
    return f"{batch}{left},{batch}{right}->{batch}{(left + right).replace('y', '')}"


def _contract(trt: Any, network: Any, operands: list[Any], equation: str) -> Any:
    terms, kept = equation.split("->")
    summed = sorted(set(terms) - set(kept) - {","})
    axes = [*kept, *summed]
    aligned = [_aligned(network, *pair, axes) for pair in zip(operands, terms.split(","), strict=True)]
    product = network.add_elementwise(*aligned, trt.ElementWiseOperation.PROD).get_output(0)
    if not summed:
        return product
    mask = sum(1 << axes.index(label) for label in summed)
    return network.add_reduce(product, trt.ReduceOperation.SUM, mask, False).get_output(0)


def _aligned(network: Any, tensor: Any, labels: str, axes: list[str]) -> Any:
    """The tensor with the given axes in the given order. Those that it lacks have length 1."""
    lacking = [label for label in axes if label not in labels]
    shuffle = network.add_shuffle(tensor)
    shuffle.reshape_dims = [0] * len(labels) + [1] * len(lacking)  # A zero keeps the length.
    shuffle.second_transpose = [[*labels, *lacking].index(label) for label in axes]
    return shuffle.get_output(0)


def _replace(network: Any, old: Any, new: Any) -> None:
    for reader in network:
        for index in range(reader.num_inputs):
            if (operand := reader.get_input(index)) is not None and operand.name == old.name:
                reader.set_input(index, new)
    if old.is_network_output:
        network.unmark_output(old)
        name, old.name = old.name, f"{old.name} (replaced)"
        new.name = name
        network.mark_output(new)
