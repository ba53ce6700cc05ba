import pytest

import harness


@pytest.fixture
def inductor(tmp_path, monkeypatch):
    """conda's PyTorch looks for its headers and libraries beside the Python that is running."""
    harness.tool("c++")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", str(harness.ROOT / ".tools/torch/include"))
    monkeypatch.setenv("LIBRARY_PATH", str(harness.ROOT / ".tools/torch/lib"))
