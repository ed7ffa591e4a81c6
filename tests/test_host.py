"""worktop is a library, and leaves the program that uses it alone."""

import subprocess
import sys
from contextlib import closing

import pytest

from support import Conversation
from worktop import Engine, SettingsError, StoreError
from worktop.settings import Settings, load_settings
from worktop.stores import index_at, open_store

HELLO = Conversation().user("Hello").request()


def test_the_garbage_collector_is_never_touched(monkeypatch):
    calls = []
    for name in "disable", "freeze", "set_threshold":
        monkeypatch.setattr(f"gc.{name}", lambda *_, name=name: calls.append(name))
    talk = Conversation()
    with closing(open_store("memory://")) as store:
        with Engine(store=store, window=4_000) as engine:
            for turn in range(510):
                engine.fit(talk.user(f"Question {turn}").reply("Yes").request(), session="s")
        with Engine(store=store, window=4_000) as engine:  # it reads all those records at once
            assert engine.fit(talk.user("Question 7?").request(), session="s").report.call == 511
    assert calls == []


def test_no_module_hooks_fork():
    code = """
import importlib, os, pkgutil, sys
callers = []
os.register_at_fork = lambda **hooks: callers.append(sys._getframe(1).f_globals["__name__"])
import worktop
for module in pkgutil.walk_packages(worktop.__path__, "worktop."):
    if not module.name.endswith("__main__") and ".integrations." not in module.name:
        importlib.import_module(module.name)
assert "worktop.agent.bridge" in sys.modules and callers
assert [name for name in callers if name.startswith("worktop")] == []
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_a_store_and_an_index_that_were_given_stay_open():
    with closing(open_store("memory://")) as store, closing(index_at("memory://")) as index:
        for given in {}, {"index": index}, {"index": "memory://"}:
            with Engine(store=store, window=3_000, **given) as engine:
                engine.fit(HELLO, session="s")
                engine.knowledge.add("refunds", "A refund takes five days.")
        assert [info.key.session for info in store.sessions(None, None)] == ["s"]
        assert index.totals().passages == 1


def test_what_an_engine_opened_is_closed_with_it():
    with Engine(store="sqlite:///w.db", index="sqlite:///index.db") as engine:
        pass
    for use in lambda: engine.store.sessions(None, None), engine.index.totals:
        with pytest.raises(StoreError, match="closed"):
            use()


@pytest.mark.parametrize("name", ["VERSION", "HOME", "HOST", "PORT", "SERVICE_HOST", "GATEWAY_PORT", "BUILD__ID"])
def test_an_unrelated_variable_is_ignored(monkeypatch, name):
    monkeypatch.setenv(f"WORKTOP_{name}", "1.2")
    assert load_settings({}) == Settings()


@pytest.mark.parametrize(
    "name", ["WINDWO", "STROE", "MAXTOOLS", "ACESS__JWKS", "ACCESS__JWT", "ACCESS_JWT_SECRET", "JWT_SECRET"]
)
def test_a_near_miss_of_a_setting_is_an_error(monkeypatch, name):
    monkeypatch.setenv(f"WORKTOP_{name}", "1")
    with pytest.raises(SettingsError, match=r"Unknown setting .* in the environment"):
        load_settings({})
