"""ONNX Runtime, on the CPU and on CUDA."""

import contextlib
import sys
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort

from llie.backends import platforms
from llie.backends.base import Backend, Needs, failure, graph_dtypes
from llie.backends.stopwatch import DOWNLOAD, UPLOAD, Stopwatch
from llie.bundle import Bundle
from llie.bundle.manifest import Precision
from llie.errors import BackendError, BundleError, OutOfMemoryError, one_line
from llie.media.limits import MEMORY_ADVICE, cores, is_out_of_memory
from llie.tensors import DeviceTensor, Tensor, to_host

_FATAL = 4
"""ONNX Runtime logs each error before it raises it. At this severity only the exception is left."""

_PROVIDER_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}}
"""By default FP32 layers would round as FP16 does, and each new size would try out every convolution algorithm."""
_TYPES = {"float32": "float", "float64": "double"}
"""ONNX Runtime's names, where they are not numpy's."""

Region = slice | tuple[slice, ...]


@dataclass(frozen=True)
class _Loaded:
    stage: str
    session: ort.InferenceSession
    dtypes: dict[str, np.dtype[Any]]
    outputs: list[str]


class CpuBackend(Backend):
    name = "cpu"
    is_gpu = False
    provider = "CPUExecutionProvider"
    precision: Precision = "fp32"

    def __init__(self, bundle: Bundle, needs: Needs) -> None:
        self._bundle = bundle
        self.stopwatch = Stopwatch()
        self._stages: dict[str, _Loaded] = {}
        self._loading = threading.Lock()
        self._options = ort.SessionOptions()
        threads = needs.threads or cores()
        # One tile per thread beats ONNX Runtime's own threading, which leaves the cheap operators on one core.
        side_by_side = needs.lanes and not self.is_gpu
        self._options.intra_op_num_threads = 1 if side_by_side else threads
        if not self.is_gpu:
            # A single lane still gets small tiles, since each stage's arena keeps the memory of its largest.
            self.lanes = threads if side_by_side else 1
        self._options.log_severity_level = _FATAL
        self._options.enable_cpu_mem_arena = needs.memory != "least"
        # A memory pattern is one block that the second run adds to all that the first left in the arena.
        self._options.enable_mem_pattern = needs.memory == "ample"
        # Reuse holds a buffer until the next tensor of its shape, which in a UNet is at the far end: gigabytes in all.
        self._options.enable_mem_reuse = needs.memory == "ample"
        # Each session has its own pool, whose spinning would take the cores from the next stage.
        self._options.add_session_config_entry("session.force_spinning_stop", "1")
        self._quiet = ort.RunOptions()
        self._quiet.log_severity_level = _FATAL

    def run(self, stage: str, inputs: Mapping[str, Tensor], keep: Collection[str] = ()) -> dict[str, Tensor]:
        loaded = self._stages.get(stage) or self.load(stage)
        try:
            return self._run(loaded, inputs, keep)
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            what = f"The stage {stage!r} failed on the {self.name} backend: {one_line(error)}."
            raise failure(what, error, "Export the model again.") from error

    def close(self) -> None:
        self._stages.clear()

    def load(self, stage: str) -> _Loaded:
        with self._loading:
            if stage not in self._stages:
                graph, spec = self._bundle.graph(stage, self.precision), self._bundle.manifest.stages[stage]
                path = self._bundle.graph_path(graph)
                try:
                    providers = [(self.provider, _PROVIDER_OPTIONS.get(self.provider, {}))]
                    session = ort.InferenceSession(path, self._options, providers, enable_fallback=False)
                except Exception as error:
                    if is_out_of_memory(error):
                        raise OutOfMemoryError(f"Memory ran out while {path} was loaded. {MEMORY_ADVICE}") from error
                    raise self._unloadable(f"ONNX Runtime cannot load {path}: {one_line(error)}.") from error
                # Left alone, a session that cannot start or loses its provider moves to the CPU in silence.
                session.disable_fallback()
                if self.provider not in session.get_providers():
                    raise self._unloadable(f"ONNX Runtime could not start its {self.provider}.")
                dtypes = graph_dtypes(spec, graph)
                if not _has_tensors(session, dtypes):
                    raise BundleError(f"{path} has other tensors than its manifest lists. Export the model again.")
                self._stages[stage] = _Loaded(stage, session, dtypes, list(spec.outputs))
            return self._stages[stage]

    def _unloadable(self, what: str) -> Exception:
        return BundleError(f"{what} Upgrade onnxruntime, or export the model again.")

    def _run(self, loaded: _Loaded, inputs: Mapping[str, Tensor], keep: Collection[str]) -> dict[str, Tensor]:
        feed = {name: np.asarray(to_host(tensor), loaded.dtypes[name], "C") for name, tensor in inputs.items()}
        with self.stopwatch.span(loaded.stage):
            results = loaded.session.run(loaded.outputs, feed, self._quiet)
        return {name: _widen(result) for name, result in zip(loaded.outputs, results, strict=True)}


class CudaBackend(CpuBackend):
    name = "cuda"
    is_gpu = True
    provider = "CUDAExecutionProvider"
    precision: Precision = "fp16"
    device = "cuda"

    def _unloadable(self, what: str) -> Exception:
        return BackendError(
            f"{what} Check that nvidia-smi lists a GPU, and that CUDA and cuDNN suit your onnxruntime-gpu."
        )

    def _run(self, loaded: _Loaded, inputs: Mapping[str, Tensor], keep: Collection[str]) -> dict[str, Tensor]:
        binding = loaded.session.io_binding()
        # A binding holds no reference to its inputs.
        values = {name: self._value(tensor, loaded.dtypes[name]) for name, tensor in inputs.items()}
        for name in loaded.outputs:
            binding.bind_output(name, self.device)
        # ONNX Runtime keeps its stream to itself. Each part waits for the GPU, so the host's clock can time it.
        with self.stopwatch.span(UPLOAD):
            for name, value in values.items():
                binding.bind_ortvalue_input(name, value)
            binding.synchronize_inputs()
        with self.stopwatch.span(loaded.stage):
            loaded.session.run_with_iobinding(binding, self._quiet)
            binding.synchronize_outputs()
        with self.stopwatch.span(DOWNLOAD):
            return {
                name: OrtTensor(value, loaded.dtypes[name]) if name in keep else _widen(value.numpy())
                for name, value in zip(loaded.outputs, binding.get_outputs(), strict=True)
            }

    def _value(self, tensor: Tensor, dtype: np.dtype[Any]) -> ort.OrtValue:
        if isinstance(tensor, OrtTensor) and not tensor.regions and tensor.dtype == dtype:
            return tensor.value
        return ort.OrtValue.ortvalue_from_numpy(np.asarray(to_host(tensor), dtype, "C"))


class OrtTensor(DeviceTensor):
    """A stage's output, left on the device. ONNX Runtime cannot copy part of one, so regions go through the host."""

    def __init__(self, value: ort.OrtValue, dtype: np.dtype[Any], regions: tuple[Region, ...] = ()) -> None:
        self.value = value
        self.dtype = dtype
        self.regions = regions
        self.shape = self._view(np.broadcast_to(0, value.shape())).shape

    def __getitem__(self, region: Region) -> "OrtTensor":
        return OrtTensor(self.value, self.dtype, (*self.regions, region))

    def __setitem__(self, region: Region, source: Tensor) -> None:
        whole = self.value.numpy().copy()
        self._view(whole)[region] = to_host(source)
        self.value.update_inplace(whole)

    def empty(self, shape: tuple[int, ...]) -> "OrtTensor":
        value = ort.OrtValue.ortvalue_from_shape_and_type(shape, self.dtype.type, self.value.device_name())
        return OrtTensor(value, self.dtype)

    def numpy(self) -> np.ndarray:
        return self._view(self.value.numpy()).copy()

    def _view(self, array: np.ndarray) -> np.ndarray:
        for region in self.regions:
            array = array[region]
        return array


def _has_tensors(session: ort.InferenceSession, dtypes: Mapping[str, np.dtype[Any]]) -> bool:
    """A stage lists all of its graph's inputs, and the outputs that it wants."""
    wanted = [output for output in session.get_outputs() if output.name in dtypes]
    listed = {name: f"tensor({_TYPES.get(dtype.name, dtype.name)})" for name, dtype in dtypes.items()}
    return listed == {tensor.name: tensor.type for tensor in (*session.get_inputs(), *wanted)}


def _widen(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype == np.float16 else array


def create(name: str, bundle: Bundle, needs: Needs) -> Backend:
    # Some graphs, and a provider that cannot start, write pages to the process's log rather than the session's.
    ort.set_default_logger_severity(_FATAL)
    if name == "cpu":
        return CpuBackend(bundle, needs)
    if CudaBackend.provider not in ort.get_available_providers():
        raise BackendError(f"This ONNX Runtime has no CUDA. {platforms.cuda_advice()}")
    if hasattr(ort, "preload_dlls"):  # From 1.21, this finds the CUDA and cuDNN that pip installed.
        with contextlib.redirect_stdout(sys.stderr):  # It prints what it cannot load.
            ort.preload_dlls()
    backend = CudaBackend(bundle, needs)
    # Only a session shows whether CUDA starts, and `auto` must know now.
    for stage in [name for name, spec in bundle.manifest.stages.items() if not spec.part][:1]:
        backend.load(stage)
    return backend
