import functools

import pytest

from nom.runtimes import is_installed
from support import onnx_models


@pytest.fixture
def check(tmp_path):
    if not (is_installed("onert") and is_installed("onnxruntime")):
        pytest.skip("needs onert and onnxruntime")
    return functools.partial(onnx_models.check, tmp_path)
