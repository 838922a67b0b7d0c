"""A Jetson's power, from the INA3221 monitors on its module."""

import logging
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from llie.bench import machine

log = logging.getLogger(__name__)

SECONDS = 2.0
"""The monitors average over tens of milliseconds, so they must see many calls in a row."""
_INTERVAL = 0.05
_WHOLE_MODULE = (
    ("VDD_IN",),  # Orin Nano and NX
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin, whose memory rail hangs on the last of these
    ("VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0"),  # Thor
)

Rail = tuple[Path, Path]
"""The files of its millivolts and its milliamperes."""


def rails() -> list[Rail]:
    """Those that add up to the module's power, each counted once. None, on another kind of machine."""
    found = {}
    try:
        for label in machine.ROOT.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[1-3]_label"):
            channel = re.sub(r"\D", "", label.name)
            found[label.read_text().strip()] = tuple(label.with_name(f"{k}{channel}_input") for k in ("in", "curr"))
        names = next((names for names in _WHOLE_MODULE if found.keys() >= set(names)), ())
        chosen = [(found[name][0], found[name][1]) for name in names]
        _watts(chosen)
    except OSError as error:
        log.warning("Energy is not measured: cannot read %s (%s).", error.filename, error.strerror)
        return []
    return chosen


def joules_per_call(call: Callable[[], object], measured: list[Rail]) -> float:
    """Of the whole module, its idle power included, while the calls follow one another without a pause."""

    def repeat() -> float:
        started, count = time.perf_counter(), 0
        while not count or time.perf_counter() - started < SECONDS:
            call()
            count += 1
        return (time.perf_counter() - started) / count

    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(repeat)
        samples: list[float] = []
        while wait([work], _INTERVAL).not_done or not samples:
            samples.append(_watts(measured))
        return statistics.fmean(samples) * work.result()


def _watts(measured: list[Rail]) -> float:
    return sum(int(volts.read_text()) * int(amperes.read_text()) for volts, amperes in measured) / 1e6
