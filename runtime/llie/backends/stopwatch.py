"""Split a call's time into a backend's stages, its transfers, and the host's own work."""

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

UPLOAD, DOWNLOAD, COPY = TRANSFERS = ("to device", "to host", "on device")
HOST = "host work"
"""Like the transfers' names it has a space, which no stage's name has."""

_IDLE = contextlib.nullcontext()


class Stopwatch:
    """On the host's clock. It records nothing outside `split`."""

    def __init__(self) -> None:
        self._marks: list[tuple[Any, str, int]] | None = None

    def span(self, part: str) -> contextlib.AbstractContextManager[None]:
        """Count a block's work towards a stage or a transfer. Spans may overlap across threads, but not nest."""
        return _IDLE if self._marks is None else self._span(self._marks, part)

    def split(self, call: Callable[[], object]) -> dict[str, float]:
        """The seconds of each part, which add up to the call's. Spans that run side by side share their time."""
        marks: list[tuple[Any, str, int]] = []
        self._marks, started = marks, time.perf_counter()
        try:
            call()
            total = time.perf_counter() - started
        finally:
            self._marks = None
            moments = self._read([mark for mark, _, _ in marks])
        seconds: dict[str, float] = defaultdict(float)
        running: Counter[str] = Counter()
        before = 0.0
        for moment, (_, part, step) in sorted(zip(moments, marks, strict=True), key=lambda pair: pair[0]):
            for name in running.elements():
                seconds[name] += (moment - before) / running.total()
            running[part] += step
            before = moment
        return {**seconds, HOST: max(total - sum(seconds.values()), 0)}

    @contextlib.contextmanager
    def _span(self, marks: list[tuple[Any, str, int]], part: str) -> Iterator[None]:
        marks.append((self._mark(), part, 1))
        yield
        marks.append((self._mark(), part, -1))

    def _mark(self) -> Any:
        return time.perf_counter()

    def _read(self, marks: Sequence[Any]) -> Sequence[float]:
        """Each mark's time in seconds, from any origin."""
        return marks
