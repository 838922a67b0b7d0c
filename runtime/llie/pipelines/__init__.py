"""Choose the pipeline that a bundle names."""

import pkgutil
from typing import Any

from llie.backends.base import Backend
from llie.bundle import Bundle
from llie.errors import BundleError
from llie.pipelines.base import Pipeline

PIPELINES = {
    "backbone": "llie.pipelines.backbone:Backbone",
    "lite": "llie.pipelines.lite:Lite",
    "rlpcm": "llie.pipelines.rlpcm:Rlpcm",
    "single": "llie.pipelines.single:Single",
}


def create(bundle: Bundle, backend: Backend) -> Pipeline[Any]:
    name = bundle.manifest.pipeline
    if name not in PIPELINES:
        raise BundleError(f"{bundle.folder} needs the pipeline {name!r}, not {', '.join(PIPELINES)}. Upgrade llie.")
    return pkgutil.resolve_name(PIPELINES[name])(bundle, backend)
