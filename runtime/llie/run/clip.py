"""Enhance a clip or a folder of frames, into a file or a folder."""

import os
from collections import deque
from collections.abc import Iterator
from fractions import Fraction

from llie.errors import InputError
from llie.media import photos
from llie.media.files import Readers, atomic
from llie.media.limits import DEFAULT_RATE
from llie.media.photos import Photo, curves
from llie.media.video import formats
from llie.media.video.base import Look, Output, Picture, Source, TrackPacket
from llie.media.video.destinations import Destination
from llie.media.video.sink import Sink, Treatment
from llie.media.video.source import open_file
from llie.run import photo as still
from llie.run.job import Job, Progress
from llie.run.relay import Stream, relay, with_bits


def run(job: Job, stream: Stream, progress: Progress) -> None:
    def enhance(source: Source, output: Output, compare: bool) -> None:
        with progress(job.source.name, source.count) as advance:
            relay(source, stream, output, compare=compare, before_each=lambda _: advance())

    container = formats.find(job.format or "")
    if container is None:
        frames = _Frames(job)
        enhance(_numbered(job, frames.read), frames, compare=False)
        return
    source = _numbered(job, deque(maxlen=0)) if job.frames else open_file(job.source, yuv=True)
    if job.bits and not job.frames:
        with_bits(source, job.bits)
    with atomic(job.target, overwrite=job.overwrite, readers=Readers.of(job.originals)) as partial:
        treatment = Treatment(job.encoding, job.strip_metadata, job.compare)
        enhance(source, Sink(source, Destination(str(job.target), container, partial), treatment), job.compare)


def _numbered(job: Job, read: deque[tuple[Photo, Photo]]) -> Source:
    """Adds each photo to `read`, with what the model is shown of it."""

    def pictures() -> Iterator[Picture]:
        first_size = None
        for index, frame in enumerate(job.frames):
            photo = photos.read(frame.source, bits=frame.bits)
            if first_size is None:
                first_size, source.look = photo.size, Look(stored_bits=photo.depth)
            if formats.find(job.format or ""):
                if photo.size != first_size:
                    raise InputError(f"{frame.source} differs in size from the frame before. Give frames of one size.")
                photo = curves.with_srgb_primaries(photo)
                for notice in photo.notices:
                    source.tell(notice.removeprefix(f"{frame.source}: "))
                if photo.transparent:
                    source.tell("transparency is not kept.")
            shown = still.veiled(photo)
            read.append((photo, shown))
            yield Picture(shown.rgb, index, 1)

    rate = job.rate or Fraction(DEFAULT_RATE)
    source = Source(str(job.source), pictures(), 1 / rate, rate, len(job.frames))
    return source


class _Frames:
    """An output that saves each picture as a photo."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.read: deque[tuple[Photo, Photo]] = deque()

    def write(self, picture: Picture) -> None:
        frame = self._job.frames[picture.pts]
        photo, shown = self.read.popleft()
        # A resumed run computes the frames that it has, since the later ones depend on them.
        if frame.overwrite or not os.path.lexists(frame.target):
            result = still.restored(photo, still.matched(shown, picture.pixels))
            still.save(frame, still.presented(frame, photo, result))

    def carry(self, each: TrackPacket) -> None:
        """Photos have no tracks."""

    def finish(self) -> None:
        """Each photo is whole when it is saved."""

    close = finish
