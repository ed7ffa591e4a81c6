import pytest
from frameworks import Watched

from support import Provider


@pytest.fixture
def engine():
    with Watched(window=8_000) as engine:
        yield engine


@pytest.fixture
def provider():
    with Provider(window=8_000) as provider:
        yield provider
