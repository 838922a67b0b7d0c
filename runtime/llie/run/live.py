"""Enhance a camera or a URL, or into a pipe or a stream."""

import contextlib
import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from llie.errors import SettingError
from llie.media.video import formats
from llie.media.video.base import Picture, Source
from llie.media.video.cameras import open_live
from llie.media.video.connections import Connection
from llie.media.video.destinations import Destination, Pipe
from llie.media.video.formats import Container
from llie.media.video.recording import Recording
from llie.media.video.sink import Sink, Treatment
from llie.media.video.source import open_file
from llie.run.relay import Stream, relay, with_bits

log = logging.getLogger(__name__)

_STANDARD_OUTPUT = 1
_PATIENCE = 2
"""Seconds for which a stopped run waits for a receiver to take the rest."""


@dataclass(frozen=True)
class LiveJob:
    """From a camera or a URL, or into a pipe or a URL."""

    origin: str
    target: str
    format: str | None = None
    overwrite: bool = False
    bits: int | None = None
    segment: float | None = None
    """Seconds in each file."""
    treatment: Treatment = field(default_factory=Treatment)
    connection: Connection = field(default_factory=Connection)


def run_live(job: LiveJob, stream: Stream) -> None:
    """However a recording ends, what there is of it is kept."""
    container = _container(job)
    is_live = formats.is_live(job.origin)
    source = open_live(job.origin, job.connection) if is_live else open_file(Path(job.origin), yuv=True)
    if job.bits:
        with_bits(source, job.bits)
    if formats.is_stream(job.target):
        _send(job, source, container, stream)
    else:
        _record(job, source, container, stream)


def _record(job: LiveJob, source: Source, container: Container, stream: Stream) -> None:
    target = Path(job.target)
    if job.target.endswith(("/", os.sep)) and job.segment:
        target.mkdir(parents=True, exist_ok=True)
    recording = Recording(source, target, container, job.treatment, overwrite=job.overwrite, segment=job.segment)
    try:
        relay(source, stream, recording, compare=job.treatment.compare)
    finally:
        _report(recording.count, f"{recording.files} files" if recording.files > 1 else recording.name, source)


def _send(job: LiveJob, source: Source, container: Container, stream: Stream) -> None:
    name, is_url = formats.redact(job.target), bool(formats.scheme(job.target))
    with contextlib.ExitStack() as opened:
        if is_url:
            target: str | Pipe = job.target
        elif job.target == formats.PIPE:
            target = Pipe(_STANDARD_OUTPUT)
        else:
            target = Pipe(opened.enter_context(Path(job.target).open("wb")).fileno())
        destination = Destination(name, container, target, is_local=False, trust=job.connection.trust)
        sink = Sink(source, destination, job.treatment)
        pace = _pacer(source) if is_url else lambda _: None
        try:
            relay(source, stream, sink, compare=job.treatment.compare, before_each=pace, patience=_PATIENCE)
        finally:
            _report(sink.count, name, source)


def _report(count: int, where: str, source: Source) -> None:
    if count:
        log.info("Wrote %d frames to %s, and dropped %d to keep up.", count, where, source.dropped)


def _container(job: LiveJob) -> Container:
    if scheme := formats.scheme(job.target):
        if scheme not in formats.BY_SCHEME:
            raise SettingError(
                f"{scheme}:// is not a kind of URL that llie writes. Use {', '.join(formats.BY_SCHEME)}."
            )
        if formats.BY_SCHEME[scheme] is not formats.TS or not job.format:
            return formats.BY_SCHEME[scheme]
    wanted = formats.of_suffix(job.format) if job.format else None
    if formats.is_stream(job.target):
        return wanted or formats.TS
    path = Path(job.target)
    if job.target.endswith(("/", os.sep)) or path.is_dir() or not (path.suffix or wanted):
        if not job.segment:
            raise SettingError(f"{job.target} is a folder. Give -o the name of a clip, or add --segment.")
        return wanted or formats.MP4
    named = formats.find(path.suffix)
    if wanted and named and wanted is not named:
        raise SettingError(f"{job.target} is a {named.name} name, and --format is {job.format}. Give only one.")
    return wanted or formats.of_suffix(path.suffix)


def _pacer(source: Source) -> Callable[[Picture], None]:
    """A receiver expects a file's frames no sooner than a camera would send them."""
    zero: float | None = None

    def pace(picture: Picture) -> None:
        nonlocal zero
        if zero is None:
            zero = time.monotonic() - source.time(picture)
        if not source.live:
            source.stopped.wait(zero + source.time(picture) - time.monotonic())

    return pace


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """A service manager's stop and a closed terminal act as Ctrl-C. Only once, so that the output gets closed."""
    stopped = False

    def stop(*_: object) -> None:
        nonlocal stopped
        if not stopped:
            stopped = True
            raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        numbers.append(signal.SIGHUP)
    usual = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
