"""Check that an engine gives, on this machine's backend, what its FP32 graphs give."""

import contextlib
import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from llie import backends
from llie.backends import comparison, platforms
from llie.backends.base import Backend, Needs
from llie.bench.machine import Machine
from llie.bench.recorder import Call, Recorder
from llie.bundle import Bundle, reference
from llie.enhancer import Enhancer
from llie.errors import BackendError, Error, MissingExtraError, SettingError
from llie.pipelines import trial_frames
from llie.pipelines.formats import PixelFormat
from llie.pipelines.trial_frames import Size
from llie.run.model import Loader
from llie.tensors import finite, to_host, to_unit

SIZES = ((1280, 720), (641, 479), (96, 64))
PICTURE = "final picture"
FP32_STRICTNESS = 10
"""For stages that stay FP32. Under FP16's limits, a temporal denoiser that did nothing would pass."""

Case = Callable[[Enhancer], np.ndarray]


@dataclass
class Check:
    part: str
    """A stage, or the final picture."""
    size: str
    compared: int = 0
    worst_rms: float = 0
    """Pixels count from 0 to 1."""
    faults: list[str] = field(default_factory=list)

    def add(self, what: str, result: np.ndarray, reference: np.ndarray, strictness: float = 1) -> None:
        self.compared += 1
        if fault := comparison.disagreement(result, reference, strictness):
            self.faults.append(f"{what} {fault}.")
        if result.shape == reference.shape:
            self.worst_rms = float(np.max([self.worst_rms, comparison.rms(to_unit(result) - to_unit(reference))]))


@dataclass
class Verdict:
    engine: str
    backend: str
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """What kept a comparison from being made."""
    checks: list[Check] = field(default_factory=list)

    def faults(self) -> list[str]:
        found = [f"{check.part} at {check.size}: {fault}" for check in self.checks for fault in check.faults]
        return list(dict.fromkeys(self.errors + found))


def verify(loader: Loader, sizes: Sequence[Size], machine: Machine, advance: Callable[[], None]) -> Verdict:
    verdict = Verdict(loader.engine, loader.backend)
    with _noting(verdict):
        with loader.enhancer() as enhancer:
            bundle, verdict.backend, on_gpu = enhancer.bundle, enhancer.backend.name, enhancer.backend.is_gpu
        if loader.backend == "auto" and not on_gpu and (machine.cuda or machine.gpus):
            verdict.errors += ["This machine has an NVIDIA GPU, and auto runs on the CPU.", *_passed_over(bundle)]
        stages = bundle.manifest.stages
        if any("fp32" not in stage.graphs for stage in stages.values()):
            verdict.notes.append("The bundle lacks FP32 graphs, so the reference is the FP16 ones, computed in FP32.")
        compare = _compare
        if platforms.onnx_runtime_fault():
            verdict.notes.append("Without ONNX Runtime, each stage is compared with the bundle's stored results alone.")
            compare = _compare_with_stored
        for size in sizes or SIZES:
            with _noting(verdict, f"At {size[0]}x{size[1]}: "):
                compare(dataclasses.replace(loader, backend=verdict.backend), size, verdict)
            advance()
        compared = {check.part for check in verdict.checks}
        # A GPU runs the joined stages, and a CPU their parts.
        joined = any(stage.part for stage in stages.values())
        own = [name for name, stage in stages.items() if not joined or stage.part != on_gpu]
        if unused := [name for name in own if name not in compared]:
            verdict.notes.append(f"Not run on this backend at these sizes: {', '.join(unused)}.")
    return verdict


def _cases(size: Size, options: Mapping[str, Any]) -> dict[str, Case]:
    """The dark frame comes first, since a new plan is compared on the first frame that it meets."""
    dark = trial_frames.dark(size)
    stills = {**trial_frames.extremes(size), "float": to_unit(dark)}
    cases: dict[str, Case] = {
        name: operator.methodcaller("__call__", image, **options) for name, image in stills.items()
    }
    pan = [np.roll(trial_frames.dark(size, step), 2 * step, (0, 1)) for step in range(3)]
    cases["streamed"] = lambda enhancer: list(enhancer.stream(pan, **options))[-1]
    if size[0] % 2 == size[1] % 2 == 0:
        nv12 = PixelFormat("nv12")
        frames = [nv12.from_rgb(to_unit(frame), np.zeros(nv12.shape(*size[::-1]), np.uint8)) for frame in pan]
        cases["NV12"] = lambda enhancer: enhancer(frames[0], format=nv12, **options)
        cases["streamed NV12"] = lambda enhancer: list(enhancer.stream(frames, format=nv12, **options))[-1]
    return cases


def _record(
    loaded: Enhancer, cases: Mapping[str, Case], size: Size, verdict: Verdict
) -> dict[str, tuple[np.ndarray, list[Call]]]:
    """Each case's picture, and the calls of stages that made it."""
    recorder = Recorder(loaded.backend)
    enhancer = Enhancer(loaded.bundle, recorder)
    results = {}
    for name, case in cases.items():
        recorder.calls = []
        with _noting(verdict, f"At {size[0]}x{size[1]}: "):
            results[name] = case(enhancer), recorder.calls
    return results


def _compare_with_stored(loader: Loader, size: Size, verdict: Verdict) -> None:
    with loader.enhancer() as loaded:
        results = _record(loaded, _cases(size, loader.options), size, verdict)
        used = dict.fromkeys(call.stage for _, calls in results.values() for call in calls)
        for stage in used:
            if all(check.part != stage for check in verdict.checks):
                verdict.checks.append(_stored_check(loaded.bundle, loaded.backend, stage))


def _stored_check(bundle: Bundle, backend: Backend, stage: str) -> Check:
    if not (stored := bundle.reference(stage)):
        return Check(stage, "any size", faults=["The bundle has no stored results. Export it again."])
    spec, (sizes, samples) = bundle.manifest.stages[stage], stored.results[0]
    outputs = backend.run(stage, reference.stretch(spec, stored.patches, sizes))
    check = Check(stage, f"{sizes['W']}x{sizes['H']}" if sizes.keys() >= {"H", "W"} else "its own size")
    for name, expected in samples.items():
        sampled = reference.sample(to_host(outputs[name]), spec.outputs[name].dtype)
        check.add(f"On the stored inputs, {name}", sampled, expected)
    return check


def _compare(loader: Loader, size: Size, verdict: Verdict) -> None:
    """The backend runs first and is then closed, since a Jetson may not hold both sides."""
    from llie.bench.reference import Unoptimised  # Imports ONNX Runtime, which may abort.

    cases = _cases(size, loader.options)
    with loader.enhancer() as loaded:
        results = _record(loaded, cases, size, verdict)
    backend = loaded.backend
    checks: dict[str, Check] = {}

    def check(part: str) -> Check:
        if part not in checks:
            checks[part] = Check(part, f"{size[0]}x{size[1]}")
            verdict.checks.append(checks[part])
        return checks[part]

    with Enhancer(loaded.bundle, Unoptimised(loaded.bundle, loader.threads, backend.lanes)) as plain:
        for name, (picture, calls) in results.items():
            check(PICTURE).add(f"The {name} frame", picture, cases[name](plain))
            for call in calls:
                graphs = loaded.bundle.manifest.stages[call.stage].graphs
                in_fp32 = not backend.is_gpu or graphs.get("fp32") == loaded.bundle.graph(call.stage, "fp16")
                for output, expected in plain.backend.run(call.stage, call.inputs).items():
                    what = f"On the {name} frame, {output}"
                    strictness = FP32_STRICTNESS if in_fp32 and expected.dtype != np.uint8 else 1
                    check(call.stage).add(what, call.outputs[output], finite(expected, call.stage), strictness)


def _passed_over(bundle: Bundle) -> Iterator[str]:
    for name in backends.BACKENDS:
        try:
            backends.create(name, bundle, Needs()).close()
        except (BackendError, MissingExtraError) as error:
            yield f"{name}: {error}"


@contextlib.contextmanager
def _noting(verdict: Verdict, where: str = "") -> Iterator[None]:
    try:
        yield
    except SettingError:
        raise
    except (Error, ImportError) as error:
        verdict.errors.append(f"{where}{error}")
