import os

import pytest

from worktop import Engine


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("WORKTOP_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/w.db"


@pytest.fixture
def engine(url):
    with Engine(window=8_000, store=url) as engine:
        yield engine
