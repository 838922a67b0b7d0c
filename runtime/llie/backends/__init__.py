"""Choose a backend by name."""

import importlib
import logging

from llie.backends.base import Backend, Options
from llie.bundle import Bundle
from llie.errors import BackendError, MissingExtraError, SettingError

log = logging.getLogger(__name__)

# In the order that `auto` tries them. Each module has `create(name, bundle, options)`.
BACKENDS = {
    "tensorrt": "llie.backends.tensorrt",
    "rtx": "llie.backends.tensorrt",
    "cuda": "llie.backends.onnx_runtime",
    "cpu": "llie.backends.onnx_runtime",
}


def create(name: str, bundle: Bundle, options: Options) -> Backend:
    """The named backend or an error, never another one. `auto` takes the first that works here."""
    if options.plan is not None:
        from llie.backends.tensorrt.plans import Plan

        owner = Plan.named(options.plan).backend
        if name not in ("auto", owner):
            raise SettingError(
                f"{options.plan} is a plan for the {owner} backend, not {name}. Name its folder instead."
            )
        name = owner
    if name in BACKENDS:
        return importlib.import_module(BACKENDS[name]).create(name, bundle, options)
    *accelerated, last = BACKENDS
    for candidate in accelerated:
        try:
            return create(candidate, bundle, options)
        except (BackendError, MissingExtraError) as error:
            log.debug("Passed over %s: %s", candidate, error)
    return create(last, bundle, options)
