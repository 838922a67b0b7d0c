"""Each way into llie, beside the bare work that it wraps, on a small and a large picture.

python benchmarks/interfaces.py formats
python benchmarks/interfaces.py cameras
python benchmarks/interfaces.py graph --engine FILE.onnx|BUNDLE [--values RANGE] [--feed NAME=VALUE]
python benchmarks/interfaces.py quality --data PATH [--engine PATH]

Every figure is a ratio of times, taken in turns, in which 1 means that the interface costs nothing.
"""

import argparse
import contextlib
import functools
import io
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort
import typer

from llie.backends.base import graph_dtypes
from llie.bench import cameras, samples
from llie.bench.latency import interleaved
from llie.bench.recorder import Recorder
from llie.cli.bench_quality import quality_command
from llie.cli.shell import parse_sizes
from llie.enhancer import Enhancer
from llie.media.limits import cores
from llie.pipelines import trial_frames
from llie.pipelines.formats import RGB, SHAPES, PixelFormat
from llie.pipelines.trial_frames import Size
from llie.run.model import Loader, Model

Call = Callable[[], object]
DEEP = {"i420, 10 bits": PixelFormat("i420", 10), "P010": PixelFormat("nv12"), "grey, 12 bits": PixelFormat("grey", 12)}
NV12 = PixelFormat("nv12")


def compare(title: str, calls: dict[str, Call], options: argparse.Namespace) -> None:
    """Print each call's median time over the first's."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    seconds = interleaved(calls, options.runs, options.warmup, clock=clock)
    (baseline, base), *others = ((name, statistics.median(times)) for name, times in seconds.items())
    ratios = "; ".join(f"{name} {each / base:.2f}" for name, each in others)
    print(f"{title}: {baseline} {1e3 * base:.1f} ms; {ratios}", flush=True)


def deep_camera(model: Model, size: Size, pixel_format: PixelFormat) -> Call:
    like = np.empty(pixel_format.shape(*size[::-1]), np.uint16)
    camera = model.enhancer.camera(pixel_format, **model.options)
    return functools.partial(camera, pixel_format.from_rgb(trial_frames.dark(size), like))


def formats(model: Model, options: argparse.Namespace) -> None:
    """A camera in each pixel format, beside the enhancer on an RGB still."""
    for size in options.sizes:
        calls = {"RGB still": cameras.feed(model, size, RGB, stream=False)}
        calls |= {name: cameras.feed(model, size, PixelFormat(name)) for name in SHAPES}
        calls |= {name: deep_camera(model, size, pixel_format) for name, pixel_format in DEEP.items()}
        compare("{}×{}".format(*size), calls, options)


def many_cameras(model: Model, options: argparse.Namespace, count: int = 4) -> None:
    """As `llie-bench latency --format nv12 --cameras 4` runs them, beside one camera that is given as many frames."""
    for size in options.sizes:
        alone, *several = (cameras.feed(model, size, NV12) for _ in range(1 + count))
        with cameras.together(several) as at_once:
            calls = {f"{count} frames of one camera": in_turn([alone] * count), f"{count} cameras at once": at_once}
            compare("{}×{}".format(*size), calls, options)


def in_turn(calls: list[Call]) -> Call:
    return lambda: [call() for call in calls]


def bare_runs(model: Model, size: Size, threads: int) -> Call:
    """The first stage on ONNX Runtime's defaults, with the inputs that one picture gives it: one set for each tile."""
    bundle, recorder = model.enhancer.bundle, Recorder(model.enhancer.backend)
    camera = Enhancer(bundle, recorder).camera(**model.options)
    for _ in range(2):  # The first frame also tries the range.
        recorder.calls.clear()
        camera(trial_frames.dark(size))
    name, stage = next(iter(bundle.manifest.stages.items()))
    graph = bundle.graph(name, "fp32")
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # Or it would slow the next in turn.
    session, dtypes = ort.InferenceSession(bundle.graph_path(graph), settings), graph_dtypes(stage, graph)
    runs = [call.inputs for call in recorder.calls if call.stage == name]
    feeds = [{port: np.asarray(value, dtypes[port], "C") for port, value in inputs.items()} for inputs in runs]
    return in_turn([functools.partial(session.run, None, feed) for feed in feeds])


def graph(model: Model, options: argparse.Namespace) -> None:
    """An .onnx file or a user's bundle, beside bare ONNX Runtime on the same graph, and beside `--beside`."""
    for size in options.sizes:
        calls = {"ONNX Runtime": bare_runs(model, size, options.threads)}
        calls["RGB still"] = cameras.feed(model, size, RGB, stream=False)
        calls |= {f"{name} camera": cameras.feed(model, size, PixelFormat(name)) for name in ("rgb", "bgr", "nv12")}
        if options.beside:
            other = Loader(options.beside, "cpu", options.threads).load()
            calls[f"nv12 camera of {options.beside}"] = cameras.feed(other, size, NV12)
        compare("{}×{}".format(*size), calls, options)


def quality(model: Model, options: argparse.Namespace) -> None:
    """`llie-bench quality` without references, beside reading and enhancing the same footage."""

    def enhance(path: Path) -> None:
        for sample in samples.find(path):
            frames = ((frame.dark, frame.time) for frame in sample.frames())
            for _ in model.stream(frames) if sample.is_clip else (model(dark) for dark, _ in frames):
                pass

    def judge(path: Path) -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(typer.Exit):
            quality_command([path], [options.engine], ["cpu"], threads=options.threads)

    for path in options.data:
        calls = {"reading and enhancing": functools.partial(enhance, path), "quality": functools.partial(judge, path)}
        compare(str(path), calls, options)


def main() -> None:
    parts = {"formats": formats, "cameras": many_cameras, "graph": graph, "quality": quality}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--engine", default="lite")
    parser.add_argument("--beside", help="graph: another engine, such as the bundle of a standalone file")
    parser.add_argument("--data", type=Path, nargs="+", default=[])
    parser.add_argument("--sizes", nargs="+", default=["352x288", "2560x1440"])
    parser.add_argument("--values")
    parser.add_argument("--feed", action="append")
    parser.add_argument("--threads", type=int, default=cores())
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--warmup", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is doing other work")
    options = parser.parse_args()
    options.sizes = parse_sizes(options.sizes)
    given = {name: value for name in ("values", "feed") if (value := getattr(options, name))}
    model = Loader(options.engine, "cpu", options.threads, given).load()
    with model.enhancer:
        parts[options.part](model, options)


if __name__ == "__main__":
    main()
