"""Enhance a clip, a folder of frames or a live source, into a file, a folder, a pipe or a stream."""

import contextlib
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

from llie import jobs, photos
from llie.enhancer import DEFAULT_RATE
from llie.errors import InputError, SettingError
from llie.files import atomic
from llie.jobs import Job, Progress
from llie.photos import Photo
from llie.video import formats
from llie.video.formats import Container, Encoding
from llie.video.relay import Reader, Stream, relay
from llie.video.sink import Sink
from llie.video.source import Picture, Source, open_file, open_live

log = logging.getLogger(__name__)


def run(job: Job, stream: Stream, progress: Progress) -> None:
    container = formats.find(job.format or "")
    if container is None:
        _frames_to_frames(job, stream, progress)
        return
    source = _numbered(job, deque(maxlen=0)) if job.frames else open_file(job.source)
    with contextlib.closing(Reader(source)) as reader, atomic(job.target, overwrite=job.overwrite) as partial:
        sink = Sink(source, f"file:{partial}", str(job.target), container, job.encoding, not job.strip_metadata)
        with contextlib.closing(sink), progress(job.source.name, source.count) as advance:

            def write(picture: Picture) -> None:
                sink.write(picture)
                advance()

            relay(source, reader, stream, write, job.compare)
            sink.finish()


def _numbered(job: Job, read: deque[tuple[Photo, Photo]]) -> Source:
    """Adds each photo to `read`, with what the model is shown of it."""

    def pictures() -> Iterator[Picture]:
        shape, warned, to_clip = None, False, formats.find(job.format or "")
        for index, frame in enumerate(job.frames):
            photo = photos.read(frame.source)
            if to_clip and shape not in (None, shape := photo.size):
                raise InputError(f"{frame.source} differs in size from the frame before. Give frames of one size.")
            if to_clip and photo.transparent and not warned:
                log.warning("%s: transparency is not kept.", job.source)
                warned = True
            read.append((photo, shown := jobs.veiled(photo)))
            yield Picture(shown.rgb, index, 1)

    rate = job.rate or Fraction(DEFAULT_RATE)
    return Source(str(job.source), pictures(), 1 / rate, rate, len(job.frames))


def _frames_to_frames(job: Job, stream: Stream, progress: Progress) -> None:
    read: deque[tuple[Photo, Photo]] = deque()
    source = _numbered(job, read)
    with contextlib.closing(Reader(source)) as reader, progress(job.source.name, source.count) as advance:

        def write(picture: Picture) -> None:
            frame, (photo, shown) = job.frames[picture.pts], read.popleft()
            # A resumed run computes the frames that it has, since the later ones depend on them.
            if frame.overwrite or not os.path.lexists(frame.target):
                result = jobs.restored(photo, jobs.matched(shown, picture.pixels))
                jobs.save(frame, jobs.presented(frame, photo, result))
            advance()

        relay(source, reader, stream, write, compare=False)


def run_live(
    origin: str,
    target: str,
    stream: Stream,
    *,
    format: str | None = None,
    encoding: Encoding = Encoding(),  # noqa: B008
    overwrite: bool = False,
    compare: bool = False,
    strip_metadata: bool = False,
) -> None:
    """From a camera or a URL, or into a pipe or a URL. However a recording ends, what there is of it is kept."""
    name, container = formats.redact(target), _container(target, format)
    to_file = not formats.is_stream(target)
    if to_file and not overwrite and os.path.lexists(target):
        raise InputError(f"{target} exists. Add --overwrite to replace it, or give another -o.")
    source = open_live(origin) if formats.is_live(origin) else open_file(Path(origin))
    ended: BaseException | None = None
    with contextlib.ExitStack() as stack:
        reader = stack.enter_context(contextlib.closing(Reader(source)))
        if to_file:
            address = f"file:{stack.enter_context(atomic(Path(target), overwrite=overwrite))}"
        elif formats.scheme(target):
            address = target
        else:
            pipe = 1 if target == formats.PIPE else stack.enter_context(Path(target).open("wb")).fileno()
            address = f"pipe:{pipe}"
        sink = stack.enter_context(
            contextlib.closing(Sink(source, address, name, container, encoding, not strip_metadata))
        )
        try:
            relay(source, reader, stream, _paced(source, sink.write) if formats.scheme(target) else sink.write, compare)
        except BaseException as error:
            if not (source.live and sink.count):
                raise
            ended = error
        # A full disk or a lost receiver fails twice, and a Ctrl-C now must not discard the recording.
        with contextlib.suppress(*([BaseException] if ended else [])):
            reader.stop()
            sink.finish()
    log.info("Wrote %d frames to %s, and dropped %d to keep up.", sink.count, name, reader.dropped)
    if ended:
        raise ended


def _container(target: str, format: str | None) -> Container:
    if scheme := formats.scheme(target):
        if scheme not in formats.BY_SCHEME:
            raise SettingError(
                f"{scheme}:// is not a kind of URL that llie writes. Use {', '.join(formats.BY_SCHEME)}."
            )
        if formats.BY_SCHEME[scheme] is not formats.TS or not format:
            return formats.BY_SCHEME[scheme]
    return formats.of_suffix(format or ("ts" if formats.is_stream(target) else Path(target).suffix))


def _paced(source: Source, write: Callable[[Picture], None]) -> Callable[[Picture], None]:
    """A receiver expects a file's frames no sooner than a camera would send them."""
    zero: float | None = None

    def paced(picture: Picture) -> None:
        nonlocal zero
        due = float(picture.pts * source.time_base)
        zero = time.monotonic() - due if zero is None else zero
        time.sleep(max(0, zero + due - time.monotonic()))
        write(picture)

    return write if source.live else paced
