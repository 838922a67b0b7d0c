import pytest

from llie.cli.run import main


@pytest.fixture
def run(command, model_options, tmp_path, monkeypatch):
    """llie-run in an empty folder, with the test folder's `model_options`. Returns the status and standard error."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        status, out, err = command(main, *model_options, "--backend", "cpu", *arguments)
        assert out == ""
        return status, err

    return call
