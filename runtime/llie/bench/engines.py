"""The engines that one run compares."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from llie.bench import classic
from llie.bundle.locate import is_graph
from llie.errors import SettingError
from llie.run.model import Loader, Model

Enhance = Callable[[np.ndarray], np.ndarray]


class Contender(NamedTuple):
    """What `llie-bench quality` scores: a model, a classic method or the input itself."""

    engine: str
    backend: str
    """Empty for what is no model."""
    photo: Enhance
    clip: Callable[[Iterable[tuple[np.ndarray, float]]], Iterator[np.ndarray]]
    """From frames with their times."""


def _frame_by_frame(name: str, enhance: Enhance) -> Contender:
    return Contender(name, "", enhance, lambda frames: (enhance(frame) for frame, _ in frames))


INPUT = _frame_by_frame("input", lambda image: image)


def choose(
    paths: Sequence[str] | None,
    backends: Sequence[str] | None,
    threads: int | None,
    graph_options: Mapping[str, Any] | None = None,
) -> list[Loader]:
    """Each engine on each backend. `graph_options` go to those that are .onnx files."""
    loaders = []
    for path in paths or ["lite"]:
        if path in classic.METHODS:
            raise SettingError(f"--engine {path} is only for llie-bench quality. For a bundle, give ./{path}")
        options = graph_options if graph_options and is_graph(path) else {}
        loaders += [Loader(path, backend, threads, options) for backend in backends or ["auto"]]
    return list(dict.fromkeys(loaders))


@contextlib.contextmanager
def loaded(loaders: Sequence[Loader]) -> Iterator[dict[Loader, Model]]:
    with contextlib.ExitStack() as stack:
        models = {}
        for loader in loaders:
            models[loader] = loader.load()
            stack.enter_context(models[loader].enhancer)
        yield models


@contextlib.contextmanager
def contenders(
    paths: Sequence[str] | None, backends: Sequence[str] | None, threads: int | None, graph_options: Mapping[str, Any]
) -> Iterator[list[Contender]]:
    """In the order given: each model on each backend, and each classic method once."""
    chosen = []
    with contextlib.ExitStack() as stack:
        for path in dict.fromkeys(paths or ["lite"]):
            if path in classic.METHODS:
                chosen.append(_frame_by_frame(path, classic.METHODS[path]))
                continue
            models = stack.enter_context(loaded(choose([path], backends, threads, graph_options)))
            chosen += [Contender(path, model.enhancer.backend.name, model, model.stream) for model in models.values()]
        yield chosen
