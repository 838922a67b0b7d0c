"""Where TensorRT-RTX's interface differs from that in `standin.tensorrt`."""

import enum

from standin import demand
from standin import tensorrt as standard

__version__ = "1.7.0"

ComputeCapability = enum.IntEnum("ComputeCapability", {"SM86": 86, "SM89": 89})
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 0})
BuilderFlag = enum.IntEnum("BuilderFlag", ["REQUIRE_USER_ALLOCATION", "TF32"])
CudaGraphStrategy = enum.IntEnum("CudaGraphStrategy", ["DISABLED", "WHOLE_GRAPH_CAPTURE"])


def __getattr__(name):
    return getattr(standard, name)


class IBuilderConfig(standard.IBuilderConfig):
    num_compute_capabilities = 0
    _target = _flag = None

    def set_compute_capability(self, compute_capability, index):
        if index >= self.num_compute_capabilities:
            return False
        self._target = compute_capability
        return True

    def set_flag(self, flag):
        self._flag = flag

    def _finish(self):
        demand(self._target and self._flag, "the target or the flag that capture needs is not set")


class Builder(standard.Builder):
    _config, _typed = IBuilderConfig, 1


class IRuntimeCache:
    def serialize(self):
        return memoryview(b"kernels")

    def deserialize(self, blob):
        standard.calls["kernels reused"] += blob == b"kernels"
        return blob == b"kernels"


class IRuntimeConfig:
    cuda_graph_strategy = CudaGraphStrategy.DISABLED
    _strategy = None

    def set_execution_context_allocation_strategy(self, strategy):
        self._strategy = strategy

    def create_runtime_cache(self):
        return IRuntimeCache()

    def set_runtime_cache(self, cache):
        return True


class ICudaEngine(standard.ICudaEngine):
    def create_runtime_config(self):
        return IRuntimeConfig()

    def create_execution_context(self, runtime_config):
        demand(runtime_config.cuda_graph_strategy == CudaGraphStrategy.WHOLE_GRAPH_CAPTURE, "graphs are off")
        return super().create_execution_context(runtime_config._strategy)


class Runtime(standard.Runtime):
    _engine = ICudaEngine
