import pytest

from worktop import Engine


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/w.db"


@pytest.fixture
def engine(url):
    with Engine(window=8_000, store=url) as engine:
        yield engine
