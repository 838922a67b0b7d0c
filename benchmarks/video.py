"""A clip from file to file: how well its three parts overlap, what staying in YUV saves, and memory over time.

python benchmarks/video.py [--only overlap memory] [--size WxH] [--frames N]
"""

import argparse
import contextlib
import functools
import json
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import llie
from llie.cli.shell import parse_size
from llie.media import photos
from llie.media.limits import cores
from llie.media.video import formats
from llie.media.video.base import Look, Picture, Source
from llie.media.video.destinations import Destination
from llie.media.video.sink import Sink, Treatment
from llie.media.video.source import open_file
from llie.pipelines.formats import PixelFormat
from llie.run.model import Model
from llie.run.relay import relay
from photo_runs import peak_mb

PHOTO = Path(__file__).parents[1] / "examples" / "dark.jpg"
I420 = PixelFormat("i420", matrix="bt709")


def pan(size: tuple[int, int], count: int) -> Iterator[np.ndarray]:
    """To and fro over the example photo, with fresh noise."""
    width, height = size
    scene = cv2.resize(photos.read(PHOTO).rgb, (width + 64, height))
    noise = np.random.default_rng(0).integers(0, 4, (height + 97, width, 3), np.uint8)
    for index in range(count):
        left, top = abs(3 * index % 128 - 64), 13 * index % 97
        yield cv2.add(scene[:, left : left + width], noise[top : top + height])


def sink_for(source: Source, path: Path) -> Sink:
    return Sink(source, Destination(path.name, formats.MP4, path), Treatment())


def write(path: Path, frames: Iterable[np.ndarray], yuv_bits: int | None = None) -> None:
    sink = sink_for(Source("", iter(()), Fraction(1, 30), Fraction(30), look=Look(yuv_bits=yuv_bits)), path)
    for index, frame in enumerate(frames):
        sink.write(Picture(frame, index, 1))
    sink.finish()


def overlap(enhancer: llie.Enhancer, folder: Path, size: tuple[int, int], count: int) -> dict[str, float]:
    """The parts allow no more than the slowest of them alone, nor than all of their CPU time over the cores."""
    wall, cpu = {}, {}

    def timed(name: str, work: Callable[[], Any]) -> Any:
        started, used = time.perf_counter(), time.process_time()
        result = work()
        wall[name], cpu[name] = time.perf_counter() - started, time.process_time() - used
        return result

    def decode() -> list[np.ndarray]:
        with contextlib.closing(open_file(clip, yuv=True)) as source:
            return [picture.pixels for picture in source.pictures]

    def whole(yuv: bool) -> None:
        source = open_file(clip, yuv=yuv)
        relay(source, Model(enhancer).stream, sink_for(source, folder / "whole.mp4"))

    clip = folder / "dark.mp4"
    write(clip, pan(size, count))
    dark = timed("decode", decode)
    list(enhancer.stream(dark[:3], format=I420))
    list(enhancer.stream(pan(size, 3)))
    bright = timed("enhance", lambda: list(enhancer.stream(dark, format=I420)))
    timed("encode", lambda: write(folder / "parts.mp4", bright, yuv_bits=8))
    cpu_of_parts = sum(cpu.values())
    allowed = max(*wall.values(), cpu_of_parts / cores())
    timed("file", lambda: whole(yuv=True))
    timed("file_through_rgb", lambda: whole(yuv=False))
    rates = {f"{name}_fps": count / seconds for name, seconds in wall.items()}
    return {**rates, "share_of_allowed": allowed / wall["file"], "cpu_over_parts": cpu["file"] / cpu_of_parts}


def memory(folder: Path, options: list[str]) -> dict[str, float]:
    peaks = {}
    for count in (60, 600):
        clip = folder / f"{count}.mp4"
        write(clip, pan((480, 272), count))
        peaks[f"peak_mb_{count}_frames"] = peak_mb(clip, *options)
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="lite")
    parser.add_argument("--threads", type=int, default=cores())
    parser.add_argument("--size", type=parse_size, default=(1280, 720))
    parser.add_argument("--frames", type=int, default=90)
    parser.add_argument("--only", nargs="+", choices=["overlap", "memory"])
    options = parser.parse_args()
    with llie.load(options.engine, "cpu", options.threads) as enhancer, tempfile.TemporaryDirectory() as scratch:
        flags = ["--engine", options.engine, "--threads", str(options.threads)]
        parts = {
            "overlap": functools.partial(overlap, enhancer, Path(scratch), options.size, options.frames),
            "memory": functools.partial(memory, Path(scratch), flags),
        }
        report = {name: value for part in options.only or parts for name, value in parts[part]().items()}
    print(json.dumps({name: round(value, 2) for name, value in report.items()}, indent=2))


if __name__ == "__main__":
    main()
