import pytest

import harness


@pytest.fixture
def ref():
    return harness.open_device("ref")
