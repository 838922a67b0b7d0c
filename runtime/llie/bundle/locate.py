"""Find the bundle behind `--engine`."""

import os
from pathlib import Path

from llie.bundle.folder import Bundle, shipped
from llie.errors import BundleError


def open_engine(engine: str | os.PathLike[str] | None) -> Bundle:
    """The bundle behind `--engine`. The name `lite` is the shipped one, unless a folder here has that name."""
    if engine is None or (engine == "lite" and not Path(engine).exists()):
        return Bundle.open(shipped("lite"))
    path = _source(engine)
    if is_graph(path):
        from llie.bundle import single_onnx  # Imports ONNX Runtime, which a TensorRT run can do without.

        return single_onnx.describe(path)
    if not path.exists():
        raise BundleError(f"There is no {engine}. Give lite, a folder made by llie-export, a plan, or an .onnx file.")
    return Bundle.open(path)


def is_graph(engine: str | os.PathLike[str]) -> bool:
    """Whether `--engine` names a single .onnx file, or a plan of one."""
    path = _source(engine)
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def named_plan(engine: str | os.PathLike[str] | None) -> Path | None:
    """The TensorRT plan that `--engine` names, if it names one."""
    path = Path(engine or "")
    return path if path.suffix == ".engine" and not path.is_dir() else None


def _source(engine: str | os.PathLike[str]) -> Path:
    """For a plan, the .onnx file beside it whose name starts the plan's, or else its folder."""
    if not (plan := named_plan(engine)):
        return Path(engine)
    graphs = [path for path in plan.parent.glob("*.[oO][nN][nN][xX]") if plan.name.startswith(f"{path.stem}.")]
    return max(graphs, key=lambda path: len(path.stem), default=plan.parent)
