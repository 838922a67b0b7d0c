"""Make the module that `FILE.py:NAME` names, and fill it from a checkpoint."""

import contextlib
import importlib.util
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from torch import nn

from llie.errors import BundleError, Error, InputError, SettingError, one_line
from llie_export.errors import ExportError
from llie_export.graph import source_lines
from llie_export.graph.recipe import Recipe
from llie_export.models import published

log = logging.getLogger(__name__)


def create(path: Path, name: str) -> nn.Module | Recipe:
    """NAME is a module or a recipe, or a class or function that gives one when called with no arguments."""
    if not path.is_file():
        raise InputError(f"There is no {path}. Give FILE.py:NAME, where NAME is a class or a function in that file.")
    module = _imported(path)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        fault = f"{path} has no {name!r}" if name else f"{path} needs a name after it, as in {path}:NAME"
        raise SettingError(f"{fault}. It defines {', '.join(own) or 'no class or function'}.")
    made = getattr(module, name)
    if callable(made) and not isinstance(made, nn.Module):
        with users_code(f"Calling {name}()", "If it needs arguments, name a function that supplies them."):
            made = made()
    if not isinstance(made, nn.Module | Recipe):
        raise SettingError(f"{path}:{name} gives a {type(made).__name__}. Name one that gives a torch.nn.Module.")
    return made


def _imported(path: Path) -> ModuleType:
    """It may import from its own folder, from the working directory, and relative to its place below that."""
    folder, root = path.resolve().parent, Path.cwd()
    packages = folder.relative_to(root).parts if folder.is_relative_to(root) else ()
    # In `from net.blocks import …`, net is the folder, which net/net.py would hide.
    hides_package = bool(packages) and (folder / f"{packages[0]}.py").exists()
    searched = [root] if hides_package else [folder, root]
    # The entries stay, since `forward` may import as well.
    sys.path[:0] = [str(each) for each in searched if str(each) not in sys.path[:2]]
    spec = importlib.util.spec_from_file_location(".".join([*packages, f"llie_custom_{path.stem}"]), path.resolve())
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    with users_code(f"Importing {path}"):
        spec.loader.exec_module(module)
    return module


def fill(network: nn.Module, checkpoint: Path) -> None:
    """Every tensor of the network must be there. Others, such as those of a branch for training, are passed over."""
    state = published.read(checkpoint)
    try:
        missing, unused = network.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise BundleError(f"{checkpoint} does not fit the network: {published.complaint(error)}.") from error
    if missing:
        raise BundleError(
            f"{checkpoint} lacks {len(missing)} of the network's tensors, such as {missing[0]}. "
            "Give a checkpoint of this network, or load it in your own function."
        )
    # A name within one of the network's own parts is a layer that the network should have had.
    parts = {name for name, _ in network.named_children()}
    if dropped := [name for name in unused if name.partition(".")[0] in parts or name[0].isdigit()]:
        raise BundleError(
            f"{checkpoint} has {dropped[0]}, which the network lacks. Build the network as it was when it was trained."
        )
    if unused:
        log.warning("%s has %d tensors that the network does not use, such as %s.", checkpoint, len(unused), unused[0])


@contextlib.contextmanager
def users_code(doing: str, advice: str = "") -> Iterator[None]:
    """Turn whatever the block raises into one line that says where. What it prints goes to standard error."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except Error:
        raise
    except (Exception, SystemExit) as error:
        line = source_lines.of_error(error)
        cause = f"{type(error).__name__}: {one_line(error)}"
        raise ExportError(f"{doing} fails{f' at {line}' if line else ''}: {cause}. {advice}".strip()) from error
