"""What the commands of llie-bench share."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import llie
from llie.bundle.locate import is_graph
from llie.cli import shell
from llie.cli.console import BACKEND_HELP, ENGINE_HELP
from llie.cli.model_options import MODEL_OPTIONS
from llie.media.files import ANYONE, Readers, atomic

DATA_HELP = "A folder with low/ and high/, paired by name."

Paths = Annotated[
    list[str] | None, typer.Option("--engine", metavar="PATH", help=f"Repeat it to compare. {ENGINE_HELP}")
]
Backends = Annotated[
    list[str] | None, typer.Option("--backend", metavar="NAME", help=f"Repeat it to compare. {BACKEND_HELP} [auto]")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing file.")]
Values = Annotated[str | None, typer.Option(metavar="RANGE", help=MODEL_OPTIONS["values"][1])]
Result = Annotated[str | None, typer.Option(metavar="NAME", help=MODEL_OPTIONS["result"][1])]
Feed = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="An .onnx file: a further input. Repeat it for several.")
]


def graph_options(paths: list[str] | None, **options: Any) -> dict[str, Any]:
    """Those of --values, --result and --feed that were given."""
    given = {name: value for name, value in options.items() if value}
    if given and not any(map(is_graph, paths or [])):
        raise llie.SettingError(f"--{next(iter(given))} is for an --engine that is an .onnx file. Name one.")
    return given


@contextlib.contextmanager
def output(path: Path | None, overwrite: bool, readers: Readers = ANYONE) -> Iterator[Path | None]:
    """The file to write in place of `path`. One that cannot be written is refused before the work starts."""
    if path is None:
        yield None
        return
    if path.is_dir() or (os.path.lexists(path) and not overwrite):
        raise llie.InputError(f"{path} exists. Give another name, or add --overwrite to replace a file.")
    with contextlib.ExitStack() as stack:
        try:
            partial = stack.enter_context(atomic(path, overwrite=overwrite, readers=readers))
        except OSError as error:
            raise llie.InputError(f"Cannot write {path}: {error.strerror}. Give another name.") from error
        yield partial
    shell.notice(f"Wrote {path}")
