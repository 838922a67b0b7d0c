"""The engines that one run compares."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llie.enhancer import Enhancer, load


class Engine(NamedTuple):
    path: str
    backend: str
    threads: int | None

    def load(self) -> Enhancer:
        return load(self.path, self.backend, self.threads)


def choose(paths: Sequence[str] | None, backends: Sequence[str] | None, threads: int | None) -> list[Engine]:
    """Each engine on each backend."""
    return list(dict.fromkeys(Engine(p, b, threads) for p in paths or ["lite"] for b in backends or ["auto"]))


@contextlib.contextmanager
def loaded(engines: Sequence[Engine]) -> Iterator[dict[Engine, Enhancer]]:
    with contextlib.ExitStack() as stack:
        yield {engine: stack.enter_context(engine.load()) for engine in engines}
