"""Compile one stage's ONNX graph into a plan."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from llie.backends import child_process
from llie.backends.tensorrt import profiles, turing
from llie.backends.tensorrt.library import CudaCalls, Library
from llie.backends.tensorrt.plans import Plan, Target, cache
from llie.backends.tensorrt.profiles import Profile
from llie.bundle import Bundle
from llie.bundle.manifest import Stage
from llie.errors import BackendError, OutOfMemoryError, one_line
from llie.media.files import atomic


def compile_stage(
    target: Target, bundle: Bundle, stage: str, profile: Profile, usual: Mapping[str, int], folder: Path
) -> Plan:
    """Write a plan into `folder`, tuned for the `usual` sizes. Call it inside `plans.exclusive`."""
    graph = bundle.graph(stage, "fp16")
    source = bundle.graph_path(graph)
    timings = cache() / f"{target.key}.timings"
    partial = folder / f".llie-{uuid.uuid4().hex[:12]}.part"
    try:
        partial.touch()
    except OSError as error:
        raise BackendError(
            f"Cannot write a plan into {folder}: {error.strerror}. Copy the bundle to a folder of your own, "
            "or let llie-run build into its cache."
        ) from error
    try:
        doing = f"Building the {target.library.name} plan of {stage} for {profiles.describe(profile)}"
        spec = bundle.manifest.stages[stage]
        child_process.isolated(doing, _compile, target, source, spec, profile, dict(usual), timings, partial)
        return Plan.publish(partial, stage, target, graph, profile)
    except OutOfMemoryError as error:
        if _is_turing(target) and profiles.is_dynamic(profile) and turing.COMPILER_FAULT.search(str(error)):
            raise BackendError(
                f"TensorRT-RTX's compiler fails on {stage} for a range of sizes on SM {turing.SM}. "
                "Build a plan for each size that you use, with llie-build --size WxH."
            ) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


def _is_turing(target: Target) -> bool:
    return target.library.rtx and target.sm == turing.SM


def _compile(
    target: Target, source: Path, stage: Stage, profile: Profile, usual: dict[str, int], timings: Path, output: Path
) -> None:
    library = target.library
    if target.index is not None:
        CudaCalls(library)("cudaSetDevice", target.index)
    builder = library.trt.Builder(library.logger)
    network, _parser = _parse(library, builder, source, stage)  # The parser owns the weights.
    if _is_turing(target):
        turing.replace_products(library.trt, network)
    config = _configure(target, stage, profile, usual, timings)(builder, network)
    if library.rtx:
        # Without this a plan may allocate as it runs, which a CUDA graph cannot hold.
        config.set_flag(library.trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
        config.clear_flag(library.trt.BuilderFlag.TF32)
    output.write_bytes(library.check(builder.build_serialized_network(network, config), f"build {source}"))
    # TensorRT-RTX times nothing while it builds.
    if not library.rtx and (measured := config.get_timing_cache()):
        with atomic(timings) as partial:
            partial.write_bytes(library.check(measured.serialize(), "save its timings"))


def _parse(library: Library, builder: Any, source: Path, stage: Stage) -> tuple[Any, Any]:
    """Polygraphy would do this in one call, but its errors leave out TensorRT's reason."""
    trt = library.trt
    # The graph states every precision, which is the only way that TensorRT 11 offers. The flag's bit varies by version.
    typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = library.check(builder.create_network(typed), "make a network")
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse_from_file(str(source)):
        reason = parser.get_error(0).desc() if parser.num_errors else "it is not an ONNX graph"
        raise BackendError(f"TensorRT cannot read {source}: {one_line(reason)}. Use another backend.")
    for output in [network.get_output(index) for index in range(network.num_outputs)]:
        if output.name not in stage.outputs:
            network.unmark_output(output)
    return network, parser


def _configure(target: Target, stage: Stage, profile: Profile, usual: dict[str, int], timings: Path) -> Any:
    """What makes the builder's configuration. TF32 is off, or layers kept in FP32 would round as FP16 does."""
    library = target.library
    library.load("polygraphy.config").USE_TENSORRT_RTX = library.rtx
    logger = library.load("polygraphy.logger").G_LOGGER
    logger.module_severity = logger.CRITICAL
    polygraphy = library.load("polygraphy.backend.trt")
    least, most = ({symbol: span[end] for symbol, span in profile.items()} for end in (0, 1))
    shapes = polygraphy.Profile()
    # Fixed inputs too, since a graph may leave open a batch size that the manifest fixes.
    for name, spec in stage.inputs.items():
        shapes.add(name, *(spec.resolve(sizes) for sizes in (least, profiles.nearest(profile, usual), most)))
    if library.rtx:
        configure = library.load("polygraphy.backend.tensorrt_rtx").CreateConfigRTX
        return configure(profiles=[shapes], compute_capabilities=[divmod(target.sm, 10)])
    return polygraphy.CreateConfig(profiles=[shapes], load_timing_cache=str(timings))
