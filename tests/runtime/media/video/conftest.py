import pytest

import graphs


@pytest.fixture(scope="session")
def identity(tmp_path_factory):
    return graphs.times(tmp_path_factory.mktemp("model") / "identity.onnx", 1)


@pytest.fixture
def model_options(identity):
    return "--engine", identity, "--threads", 1
