"""llie-run: enhance photos, clips, folders and live video.

It parses with argparse, unlike the other commands: importing Typer takes longer than enhancing a small photo.
"""

import argparse
import atexit
import contextlib
import gc
import os
import signal
import sys
import time
from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NoReturn

import llie
from llie import batch, planning
from llie.cli import console
from llie.enhancer import DEFAULT_RATE
from llie.jobs import Loader
from llie.video import formats as video

# These go to the model as they are, and the model checks them.
MODEL_OPTIONS = {
    "gain": (float, "Fix the factor on the stored pixel values."),
    "ev": (float, "Shift the automatic exposure, in stops."),
    "temporal": (float, "lite: the strength of denoising across a clip's frames, 0 to 1. [1]"),
    "gamma": (float, "RLPCM: 0 to 1, where 1 leaves the diffusion prior out."),
    "w1": (float, "RLPCM: the pull towards normal light."),
    "w2": (float, "RLPCM: the push away from low light."),
    "steps": (int, "RLPCM: the number of sampling steps."),
    "seed": (int, "RLPCM: the seed of the sampling noise."),
    "timestep": (int, "RLPCM: the time step at which sampling starts."),
    "prompt": (str, "RLPCM: the name of one of the bundle's pairs of prompts."),
    "tile": (int, "Backbones: the longest side that runs at once. Less takes less memory."),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise llie.SettingError(f"{video.redact(message)}. See llie-run --help.")


def _rate(text: str) -> Fraction:
    with contextlib.suppress(ValueError, ZeroDivisionError):
        if Fraction(1, 1000) <= (rate := Fraction(text)) <= 1000:
            return rate.limit_denominator(1001)
    raise argparse.ArgumentTypeError(f"{text} is not a rate from 0.001 to 1000")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="llie-run",
        usage="%(prog)s INPUT... [-o OUT] [options]",
        description="Brighten and denoise dark photos and video. Inputs are never changed, and a run resumes.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="Photos, clips and folders, or one camera device or URL.")
    add(
        "-o",
        "--output",
        metavar="OUT",
        help="A file for one input, else a folder; for video also a URL, or - for a pipe. [NAME_enhanced]",
    )
    add("--engine", metavar="PATH", help=console.ENGINE_HELP)
    add("--backend", metavar="NAME", default="auto", help=console.BACKEND_HELP)
    add("--overwrite", action="store_true", help="Replace existing results.")
    add(
        "--format",
        metavar="EXT",
        help="jpg, png, tif, webp, bmp, avif, heic [the input's]; mp4, mov, mkv, webm, avi, ts [mp4; webm stays].",
    )
    add("--compare", action="store_true", help="Write before and after side by side.")
    add("--strip-metadata", action="store_true", help="Leave out the camera, the time and the place.")
    add("--threads", type=int, metavar="N", help=console.THREADS_HELP)
    add("--ray", metavar="ADDRESS", help="Spread the files over a Ray cluster: auto, HOST:PORT, or local to start one.")
    add("--version", action="version", version=console.VERSION, help="Print the version.")
    add = parser.add_argument_group("video options").add_argument
    add("--codec", metavar="NAME", help="h264, hevc, vp9, av1, h264_nvenc, hevc_nvenc, or any FFmpeg encoder. [h264]")
    add("--quality", type=int, metavar="N", help="The codec's CRF, where lower is better. [18 for h264]")
    add("--frames", action="store_true", help="Read each folder's numbered photos as a clip.")
    add("--fps", type=_rate, metavar="RATE", help="The rate of --frames, such as 25 or 24000/1001. [30]")
    model = parser.add_argument_group("model options")
    for name, (kind, text) in MODEL_OPTIONS.items():
        model.add_argument(f"--{name}", type=kind, help=text)
    return parser


def run(arguments: argparse.Namespace) -> int:
    """Returns the exit status."""
    started = time.perf_counter()
    if "" in (*arguments.inputs, arguments.output):  # As from an unset variable. As a path it would mean this folder.
        raise llie.SettingError("An input or -o is empty. Give a name, or . for this folder.")
    encoding = video.Encoding(arguments.codec, arguments.quality)
    if arguments.fps and not arguments.frames:
        raise llie.SettingError("--fps is the rate of --frames, and a clip keeps its own times. Leave it out.")
    if any(map(video.is_live, arguments.inputs)) or video.is_stream(arguments.output or ""):
        return _live(arguments, encoding)
    request = planning.Request(
        [Path(name) for name in arguments.inputs],
        output=Path(arguments.output) if arguments.output else None,
        into_folder=(arguments.output or "").endswith(("/", os.sep)),
        format=arguments.format,
        overwrite=arguments.overwrite,
        compare=arguments.compare,
        strip_metadata=arguments.strip_metadata,
        encoding=encoding,
        frames=(arguments.fps or Fraction(DEFAULT_RATE)) if arguments.frames else None,
    )
    plan = planning.plan(request)
    if not (plan.jobs or plan.existing or plan.failures):
        raise llie.InputError(f"There is no photo or clip in {request.inputs[0]}. Name them, or their folder.")
    for failure in plan.failures:
        console.complain(failure)
    written = 0
    if plan.jobs:
        with contextlib.closing(_outcomes(plan, arguments, encoding)) as outcomes:
            for _, reason in outcomes:
                if reason:
                    console.complain(reason)
                written += not reason
    failed = len(plan.failures) + len(plan.jobs) - written
    if not request.single:
        console.notice(_summary(plan, written, failed, time.perf_counter() - started))
    elif written:
        console.notice(f"Wrote {plan.jobs[0].target}")
    return 1 if failed else 0


def _loader(arguments: argparse.Namespace, encoding: video.Encoding) -> Loader:
    """A wrong codec stops the run here, before it writes anything."""
    if encoding.codec:
        from llie.video.sink import encoder_for

        encoder_for(encoding)
    options = {name: getattr(arguments, name) for name in MODEL_OPTIONS}
    return Loader(arguments.engine, arguments.backend, arguments.threads, options)


def _live(arguments: argparse.Namespace, encoding: video.Encoding) -> int:
    from llie.video.clips import run_live

    if len(arguments.inputs) > 1 or not arguments.output or arguments.frames or arguments.ray is not None:
        raise llie.SettingError(
            "A camera, a URL or a pipe takes one video and one -o, and no --ray. Run llie-run once for each."
        )
    if arguments.output == video.PIPE and sys.stdout.isatty():
        raise llie.SettingError("-o - would write video to the terminal. Pipe it to a player, as in: | ffplay -")
    flags = {name: getattr(arguments, name) for name in ("format", "overwrite", "compare", "strip_metadata")}
    loader = _loader(arguments, encoding)
    with _stoppable(once=not video.is_stream(arguments.output)), (model := loader.load()).enhancer:
        run_live(arguments.inputs[0], arguments.output, model.stream, encoding=encoding, **flags)
    return 0


@contextlib.contextmanager
def _stoppable(once: bool) -> Iterator[None]:
    """A service manager's stop acts as Ctrl-C. Only `once` for a recording, which a second one would discard."""
    stopped = False

    def stop(*_: object) -> None:
        nonlocal stopped
        if not stopped:
            stopped = once
            raise KeyboardInterrupt

    usual = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


def _outcomes(
    plan: planning.Plan, arguments: argparse.Namespace, encoding: video.Encoding
) -> Generator[batch.Outcome, None, None]:
    loader = _loader(arguments, encoding)
    if arguments.ray is None:
        with (model := loader.load()).enhancer:
            _mark(plan)
            yield from batch.run_all(plan.jobs, model, arguments.threads, console.progress, last_use=True)
        return
    from llie import cluster

    _mark(plan)
    outcomes = cluster.run(plan.jobs, loader, arguments.ray)
    with console.progress("Enhancing", len(plan.jobs)) as advance, contextlib.closing(outcomes):
        for outcome in outcomes:
            yield outcome
            advance()


def _mark(plan: planning.Plan) -> None:
    for marker in plan.markers:
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.write_text("llie-run does not read this folder when it walks a folder above it.\n")


def _summary(plan: planning.Plan, written: int, failed: int, seconds: float) -> str:
    counts = {
        "failed": failed,
        "skipped (the result exists; --overwrite replaces it)": plan.existing,
        "passed over (not photos or clips, or earlier results)": plan.passed_over,
    }
    parts = [f"{written} enhanced in {seconds:.1f} s", *(f"{count} {what}" for what, count in counts.items() if count)]
    return ", ".join(parts) + "."


def main() -> None:
    atexit.register(gc.freeze)  # Spares the collector's last pass, a noticeable part of one small photo's time.
    parser = _parser()
    # The first lets options stand between the inputs, but only the second understands "--".
    parse = parser.parse_intermixed_args if "--" not in sys.argv else parser.parse_args
    console.execute(lambda: sys.exit(run(parse())))
