import gc
import logging
import os
import signal
import sys
from pathlib import Path

import pytest

from rlpcm_fixtures import rlpcm_bundle, rlpcm_model  # noqa: F401

# A shell's background job ignores Ctrl-C, and so would every command that the tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLIE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """Each full collection, of which an export makes several, would walk through all that earlier files imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The folder of real photos."""
    if not (folder := os.environ.get("LLIE_TEST_DATA")):
        pytest.skip("LLIE_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(autouse=True)
def _pristine_loggers():
    """A command run in this process takes over the loggers, which would blind `caplog` in later tests."""
    yield
    for package in ("llie", "llie_export"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [], True
        logger.setLevel(logging.NOTSET)


@pytest.fixture
def command(monkeypatch, capsys):
    """Call a command's `main` in this process, and return its exit status, standard output and standard error."""

    def call(main, *arguments):
        monkeypatch.setattr(sys, "argv", ["llie", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return (ended.value.code or 0, *capsys.readouterr())

    return call
