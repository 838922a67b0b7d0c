"""llie-bench verify."""

from collections.abc import Sequence
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from llie.bench import engines, installation, machine, tables, verify
from llie.cli import shell
from llie.cli.bench_options import Backends, Feed, Json, Paths, Result, Values, graph_options
from llie.errors import printable


def verify_command(
    paths: Paths = None,
    backends: Backends = None,
    sizes: Annotated[
        list[str] | None, typer.Option("--size", metavar="WxH", help="Repeat it for several. [three, up to 1280x720]")
    ] = None,
    values: Values = None,
    result: Result = None,
    feed: Feed = None,
    threads: shell.Threads = None,
    json: Json = False,
) -> None:
    """Check the installation, build the plans, and compare each stage and the final picture with FP32 ONNX."""
    chosen = engines.choose(paths, backends, threads, graph_options(paths, values=values, result=result, feed=feed))
    parsed = shell.parse_sizes(sizes or [])
    here = machine.describe()
    faults = list(installation.faults(here))
    with shell.progress("Comparing", len(chosen) * len(parsed or verify.SIZES)) as advance:
        verdicts = [verify.verify(engine, parsed, here, advance) for engine in chosen]
    passed = not faults and not any(verdict.faults() for verdict in verdicts)
    report = {"passed": passed, "machine": here, "installation": faults, "results": verdicts}
    print(_anonymous(tables.as_json(report) if json else _as_text(here, faults, verdicts, passed)))
    raise typer.Exit(0 if passed else 1)


def _as_text(here: machine.Machine, faults: Sequence[str], verdicts: Sequence[verify.Verdict], passed: bool) -> str:
    blocks = [tables.lines([*here.lines(), *(f"FAIL {fault}" for fault in faults)])]
    for verdict in verdicts:
        rows = [
            [c.part, c.size, str(c.compared), f"{c.worst_rms:.2g}", "FAIL" if c.faults else "ok"]
            for c in verdict.checks
        ]
        parts = [
            printable(f"{verdict.engine} on {verdict.backend}, against FP32 ONNX:"),
            tables.table(["part", "size", "outputs", "worst RMS error", "result"], rows) if rows else "",
            tables.lines([*verdict.notes, *(f"FAIL {fault}" for fault in verdict.faults())]),
        ]
        blocks.append("\n".join(filter(None, parts)))
    return "\n\n".join([*blocks, "PASS" if passed else "FAIL"])


def _anonymous(report: str) -> str:
    """For a text that is to be pasted in public, where a home folder would name its user."""
    home = Path.home()
    for spelling in (str(home), dumps(str(home))[1:-1]) if len(home.parts) > 2 else ():
        report = report.replace(spelling, "~")
    return report
