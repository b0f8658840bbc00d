import pytest

from sash.torch import acceleration


@pytest.fixture(autouse=True)
def small_calls_run_on_sash(request, monkeypatch):
    """Tests have small tensors, which `accelerate` would leave to PyTorch."""
    if "test_small" not in request.node.nodeid:
        monkeypatch.setattr(acceleration, "is_too_small", lambda *_: False)
