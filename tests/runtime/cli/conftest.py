import pytest

import graphs


@pytest.fixture(scope="session")
def doubling(tmp_path_factory):
    return graphs.times(tmp_path_factory.mktemp("model") / "doubling.onnx", 2)


@pytest.fixture
def model_options(doubling):
    return "--engine", doubling
