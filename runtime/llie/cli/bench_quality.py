"""llie-bench quality."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

import llie
from llie.bench import average_precision, engines, labels, lpips, quality, samples, tables
from llie.bench.detector import Detections, Detector
from llie.bench.report import Report
from llie.cli import shell
from llie.cli.bench_options import Backends, Feed, Json, Overwrite, Result, Values, graph_options, output
from llie.cli.console import ENGINE_HELP
from llie.media.files import Readers

DATA_HELP = "Dark photos and clips, or a folder with low/ and high/, paired by name. Repeat it for several."
ENGINES_HELP = f"Repeat it to compare. gamma and clahe are built in. {ENGINE_HELP}"
CLASS_HELP = "Count only this class of the detector; in COCO, 0 is a person. Repeat it for several."
LABELS_HELP = "YOLO label files, for mAP. Give one folder for each --data."


def quality_command(
    data: Annotated[list[Path], typer.Option(metavar="PATH", help=DATA_HELP)],
    paths: Annotated[list[str] | None, typer.Option("--engine", metavar="PATH", help=ENGINES_HELP)] = None,
    backends: Backends = None,
    frames: Annotated[bool, typer.Option("--frames", help="Read each folder's numbered photos as a clip.")] = False,
    max_frames: Annotated[int | None, typer.Option(min=1, metavar="N", help="Read only a clip's first frames.")] = None,
    every: Annotated[
        int, typer.Option(min=1, metavar="N", help="Measure and detect on every Nth frame of a clip.")
    ] = quality.EVERY,
    detector_path: Annotated[
        Path | None, typer.Option("--detector", metavar="FILE", help="A YOLOX or Ultralytics .onnx file.")
    ] = None,
    classes: Annotated[list[int] | None, typer.Option("--class", min=0, metavar="N", help=CLASS_HELP)] = None,
    confidence: Annotated[
        float | None, typer.Option(metavar="SCORE", help=f"The least that is a detection. [{quality.CONFIDENCE}]")
    ] = None,
    label_folders: Annotated[list[Path] | None, typer.Option("--labels", metavar="DIR", help=LABELS_HELP)] = None,
    with_lpips: Annotated[bool, typer.Option("--lpips", help="Add LPIPS, which needs references.")] = False,
    each: Annotated[bool, typer.Option("--each", help="Also list each file's scores.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a page with sliders.")] = None,
    values: Values = None,
    result: Result = None,
    feed: Feed = None,
    threads: shell.Threads = None,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Judge engines on dark photos and clips, with or without references, and by what a detector finds."""
    if html and html.suffix.lower() not in (".html", ".htm"):
        raise llie.SettingError(f"{html} is not a name for a page. End it in .html.")
    if not detector_path and (classes or label_folders or confidence is not None):
        raise llie.SettingError("--class, --confidence and --labels are about a detector. Add --detector FILE.onnx.")
    if confidence is not None and not 0 < confidence <= 1:
        raise llie.SettingError(f"--confidence {confidence:g} is not allowed. Give over 0, and up to 1.")
    if label_folders and len(label_folders) != len(data):
        raise llie.SettingError("Give as many --labels as --data, in the same order.")
    options = graph_options(paths, values=values, result=result, feed=feed)

    by_data = {path: samples.find(path, frames) for path in dict.fromkeys(data)}
    found = list({sample.name: sample for some in by_data.values() for sample in some}.values())
    has_references = found[0].has_reference
    if any(some[0].has_reference != has_references for some in by_data.values()):
        raise llie.SettingError("Only some of the --data have references, which changes the scores. Run them apart.")
    if with_lpips and not has_references:
        raise llie.SettingError("--lpips needs references. Give a --data folder with low/ and high/.")

    detector = Detector(detector_path, classes or [], threads) if detector_path else None
    method = quality.Method(
        every,
        max_frames,
        distance=lpips.load() if with_lpips else None,
        detector=detector,
        confidence=confidence or quality.CONFIDENCE,
        labels=_labels(data, label_folders, by_data, detector) if detector and label_folders else {},
    )
    before = [engines.INPUT] if detector or not has_references else []
    report = Report(has_input_row=bool(before), class_names=detector.names if detector else {})
    # The page holds the pictures, so it is no more readable than they are.
    readers = Readers.of(path for sample in found for files in sample.files for path in files if path.exists())
    with (
        output(html, overwrite, readers) as partial,
        engines.contenders(paths, backends, threads, options) as contenders,
    ):
        with shell.progress("Scoring", len(found)) as advance:

            def seen(sample: samples.Sample, shown: list[quality.Shown]) -> None:
                if html:
                    report.add(sample, shown)
                advance()

            results = quality.measure([*before, *contenders], found, method, seen)
        if not results[0].images:
            raise typer.Exit(1)
        document = {"input": results[0], "results": results[1:]} if before else {"results": results}
        print(tables.as_json(document) if json else tables.of_quality(results, each))
        if partial:
            report.write(results, partial)
    raise typer.Exit(int(len(results[0].images) < len(found)))


def _labels(
    data: Sequence[Path], folders: Sequence[Path], by_data: Mapping[Path, Sequence[samples.Sample]], detector: Detector
) -> dict[Path, Detections]:
    average_precision.check_installed()
    found: dict[Path, Detections] = {}
    for path, folder in zip(data, folders, strict=True):
        found |= labels.find(folder, samples.dark_folder(path), by_data[path], detector)
    if not any(len(objects.classes) for objects in found.values()):
        raise llie.InputError("The labels hold no object of the classes in question, so there is no mAP to measure.")
    return found
