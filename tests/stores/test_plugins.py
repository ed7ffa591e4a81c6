"""Stores that another package adds through an entry point."""

import re
import sys
from pathlib import Path

import pytest

from support import Conversation
from worktop import Engine, SettingsError, StoreError
from worktop.cli import main
from worktop.stores import Cursor, open_store
from worktop.testing import StoreContract

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
EXAMPLE = re.search(r"(?s)## A store\n.*?```python\n(.*?)```", PAGE)[1]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package whose store is the documented one, or a subclass with these lines in its body."""

    def install(*body):
        changed = "".join(f"\n    {line}" for line in body)
        subclass = f"class CompressedStore(CompressedStore):{changed}" if body else ""
        (tmp_path / "my_store.py").write_text(EXAMPLE + subclass)
        (info := tmp_path / "my_store-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: my-store\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[worktop.stores]\nzstd = my_store:CompressedStore\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    sys.modules.pop("my_store", None)


class TestTheDocumentedStore(StoreContract):
    @pytest.fixture
    def store(self, install):
        install()
        yield (store := open_store("zstd:memory://"))
        store.close()

    def test_contents_can_be_restored(self, store, capsys):
        """It has no methods of its own for that, so the command says so."""
        assert main(["store", "copy", "zstd:memory://", "memory://"]) == 1
        assert "Copyable" in capsys.readouterr().err


def test_an_engine_finds_it_by_its_scheme(install):
    install()
    talk = Conversation().user("Hello " * 500)
    for call in 1, 2:
        with Engine(store="zstd:sqlite:///w.db", window=3_000) as engine:
            assert engine.fit(talk.request(), session="s").report.call == call
            assert [info.key.session for info in engine.store.sessions(None, None)] == ["s"]
    assert b"Hello Hello Hello Hello" not in Path("w.db").read_bytes()
    assert len(EXAMPLE.splitlines()) < 25
    with pytest.raises(SettingsError, match=r"'zsdt' is not a kind of store. Use zstd:"):
        open_store("zsdt:memory://")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("def __getattr__(self, name): raise AttributeError(name)", "lacks close, delete, find, increment, sessions"),
        ("def __init__(self): pass", "raised TypeError"),
        ("import absent_driver", "raised ModuleNotFoundError"),
        ("def append(self, *given): super().append(*given)", "does not return the session's new end"),
        ("def append(s, key, at, *rest): return super().append(key, s.read(key, at)[0], *rest)", "appends even if"),
        ("def read(self, key, after): return super().read(key, type(after)())", "does not read back exactly"),
        ("def read(self, key, after): return super().read(key._replace(user='probe'), after)", "users apart"),
        ("def delete(self, key, length=None): return True", "does not delete"),
    ],
)
def test_a_careless_one_is_refused_when_it_is_opened(install, line, complaint):
    install(line)
    with pytest.raises(SettingsError, match=f"'zstd' .*{complaint}") as raised:
        Engine(store="zstd:sqlite:///hunter2.db")
    assert "hunter2" not in str(raised.value)


def test_an_object_that_writes_over_another_worker_is_reported(workers, stores):
    store, talk = stores("memory://"), Conversation().user("Hello")
    append = store.append
    store.append = lambda key, at, *rest: append(key, store.read(key, Cursor())[0], *rest)
    first, second = workers(store), workers(store)
    for engine in first, second:
        engine.fit(talk.request(), session="s")
    with pytest.raises(StoreError, match="compare-and-set"):
        first.fit(talk.request(), session="s")
