"""The FP32 graphs as they are written."""

import onnxruntime as ort

from llie.backends.base import Needs
from llie.backends.onnx_runtime import CpuBackend
from llie.bundle import Bundle


class Unoptimised(CpuBackend):
    """Without ONNX Runtime's fused and blocked kernels, so that it checks the cpu backend too."""

    def __init__(self, bundle: Bundle, threads: int | None, lanes: int | None) -> None:
        """`lanes` are the other side's, so that both cut the same tiles."""
        super().__init__(bundle, Needs(threads, lanes=(lanes or 1) > 1, memory="least"))
        self._options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
