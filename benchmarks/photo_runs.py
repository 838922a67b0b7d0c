"""llie-run against what its parts cost: a cold start, a folder, and time and memory as photos grow.

python benchmarks/photo_runs.py [cold] [folder] [large] [memory]
"""

import argparse
import compileall
import functools
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import llie
from llie.bench.latency import interleaved
from llie.media import photos
from llie.media.limits import cores

EXAMPLE = Path(__file__).parents[1] / "examples" / "dark.jpg"
LLIE_RUN = [Path(sys.executable).with_name("llie-run"), "--backend", "cpu", "--overwrite"]


def make_photo(path: Path, width: int, height: int) -> Path:
    """Copies of the example side by side, since enlarging it would smooth away the noise that codecs work hard on."""
    example = photos.read(EXAMPLE).rgb
    growth = [(0, max(0, side - have)) for side, have in zip((height, width, 3), example.shape, strict=True)]
    photos.write(path, photos.Photo(np.pad(example, growth, mode="wrap")[:height, :width]))
    return path


def process(*arguments: object) -> Callable[[], object]:
    return functools.partial(subprocess.run, list(map(str, arguments)), check=True, stderr=subprocess.DEVNULL)


def medians(calls: dict[str, Callable[[], object]], runs: int, warmup: int = 1) -> dict[str, float]:
    return {name: statistics.median(seconds) for name, seconds in interleaved(calls, runs, warmup).items()}


def cold(scratch: Path) -> None:
    calls = {suffix: process(*LLIE_RUN, make_photo(scratch / f"a{suffix}", 600, 400)) for suffix in (".jpg", ".png")}
    seconds = medians({"imports": process(sys.executable, "-c", "import onnxruntime, pyvips"), **calls}, runs=15)
    print(f"import onnxruntime, pyvips: {seconds['imports']:.3f} s")
    for suffix in calls:
        print(f"cold llie-run, 600×400 {suffix}: {seconds[suffix]:.3f} s, {seconds[suffix] / seconds['imports']:.2f}×")


def folder(scratch: Path) -> None:
    """The bound is the time of each part on one thread, shared evenly among the cores. The run includes its start."""
    for suffix, width, height, count in ((".png", 600, 400, 300), (".jpg", 600, 400, 400), (".jpg", 4000, 3000, 12)):
        roll = scratch / f"{width}{suffix}"
        first = make_photo(roll / f"0{suffix}", width, height)
        count *= max(1, cores() // 2)
        for index in range(1, count):
            shutil.copy(first, roll / f"{index}{suffix}")
        parts = _parts(first, scratch / f"part{suffix}", runs=max(3, count // 10))
        run = medians({"run": process(*LLIE_RUN, roll, "-o", scratch / "out")}, runs=3, warmup=0)["run"]
        allowed, reached = cores() / sum(parts.values()), count / run
        costs = ", ".join(f"{name} {1e3 * seconds:.1f} ms" for name, seconds in parts.items())
        print(
            f"{count} of {width}×{height} {suffix}: {costs}; {cores()} cores allow {allowed:.1f} a second, "
            f"llie-run does {reached:.1f}, {reached / allowed:.0%}"
        )


def _parts(source: Path, target: Path, runs: int) -> dict[str, float]:
    """CPU seconds, so that a library's own threads cannot hide part of a cost."""
    with llie.load(backend="cpu", threads=1) as enhancer:
        dark = photos.read(source).rgb
        bright = photos.Photo(enhancer(dark))
        calls = {
            "decode": lambda: photos.read(source),
            "inference": lambda: enhancer(dark),
            "encode": lambda: photos.write(target, bright),
        }
        seconds = interleaved(calls, runs, warmup=1, clock=time.process_time)
    return {name: statistics.median(times) for name, times in seconds.items()}


def peak_mb(*arguments: object) -> float:
    """Of llie-run, which reports its own: a child's ru_maxrss starts from its parent's."""
    report = "import atexit; from llie.bench import machine; atexit.register(lambda: print(machine.peak_host_mb()))"
    command = [sys.executable, "-c", f"{report}; from llie.cli.run import main; main()", *LLIE_RUN[1:], *arguments]
    return float(subprocess.check_output(list(map(str, command)), stderr=subprocess.DEVNULL))


def large(scratch: Path) -> None:
    """The bound is scaled from the parts of a 12 MP photo, of which only the inference can use every core."""
    parts = _parts(make_photo(scratch / "12.jpg", 4000, 3000), scratch / "part.jpg", runs=3)
    allowed_per_megapixel = (parts["decode"] + parts["inference"] / cores() + parts["encode"]) / 12
    for width, height in ((6000, 4000), (12000, 8000), (20000, 12500)):
        source, started = make_photo(scratch / "large.jpg", width, height), time.perf_counter()
        peak, megapixels = peak_mb(source), width * height / 1e6
        seconds = time.perf_counter() - started
        print(
            f"{megapixels:.0f} MP JPEG: {seconds:.1f} s, {seconds / (allowed_per_megapixel * megapixels):.2f}× "
            f"what its parts allow, peak {peak:.0f} MB"
        )


def memory(scratch: Path) -> None:
    """Of 24 MP photos."""
    jpeg = make_photo(scratch / "a.jpg", 6000, 4000)
    for format in ("jpg", "png", "tif", "webp", "heic", "avif"):
        print(f"JPEG to {format}: {peak_mb(jpeg, '--format', format):.0f} MB", flush=True)
    pixels = photos.read(jpeg).pixels
    alpha = np.full((*pixels.shape[:2], 1), 255, np.uint8)
    alpha[:, 50::100] = 0
    deep = pixels * np.uint16(257)
    kinds = {
        "16-bit.tif": photos.Photo(deep),
        "16-bit RGBA.tif": photos.Photo(deep, alpha * np.uint16(257)),
        "16-bit RGBA.png": photos.Photo(deep, alpha * np.uint16(257)),
        "10-bit.heic": photos.Photo(deep, bits=10),
        "linear.heic": photos.Photo(deep, bits=10, cicp=(1, 8)),
        "PQ.heic": photos.Photo(deep, bits=10, cicp=(9, 16)),
        "RGBA.heic": photos.Photo(pixels, alpha),
    }
    for name, photo in kinds.items():
        photos.write(scratch / name, photo)
        print(f"{name}: {peak_mb(scratch / name):.0f} MB", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (cold, folder, large, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="by default, all of them")
    names = parser.parse_args().parts or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    compileall.compile_dir(Path(llie.__file__).parent, quiet=1)  # As pip does for a wheel.
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
