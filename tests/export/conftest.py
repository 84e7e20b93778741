import sys

import pytest


@pytest.fixture
def tensorrt_rtx(monkeypatch):
    """TensorRT for RTX has TensorRT's parser and builder, and needs no GPU for them."""
    library = pytest.importorskip("tensorrt_rtx")
    monkeypatch.setitem(sys.modules, "tensorrt", library)
    return library
