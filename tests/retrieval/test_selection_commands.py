import json

import pytest
from typer.testing import CliRunner

from worktop import Engine
from worktop.cli import knowledge, memory
from worktop.errors import InvalidInput, NotFound


@pytest.fixture
def run():
    return lambda module, line: CliRunner().invoke(module.app, line.split(), catch_exceptions=False).stdout


def test_knowledge(run, tmp_path):
    (tmp_path / "a.md").write_text("# Refunds\nCancel within a day.")
    with pytest.raises(InvalidInput, match=r"missing\.md"):
        run(knowledge, "add a.md missing.md")
    assert run(knowledge, "search cancel --json") == "[]\n"
    run(knowledge, "add . --date 2026-01-05")
    assert "[1] a.md · Refunds · 2026-01-05" in run(knowledge, "search cancel")
    run(knowledge, "remove a.md")
    with pytest.raises(NotFound, match=r"a\.md"):
        run(knowledge, "remove a.md")


def test_memory(run):
    for line in "city Paris --user ann", "city Oslo --user ann", "hours 9-5 --organisation":
        run(memory, f"add {line}")
    assert [f["value"] for f in json.loads(run(memory, "list --user ann --history --json"))] == ["Paris", "Oslo", "9-5"]
    assert "user, city: Oslo" in run(memory, "search city --user ann")
    assert run(memory, "search city --user bob") == "No memories.\n"
    for line in "erase --user ann", "erase --all":
        with pytest.raises(InvalidInput):
            run(memory, line)
    assert run(memory, "erase --all --user ann") == "Facts erased: 2\n"
    assert run(memory, "erase hours --organisation") == "Facts erased: 1\n"


@pytest.mark.parametrize("line", ["list", "search city", "add city Oslo", "erase --all"])
def test_a_memory_command_closes_its_engine(run, monkeypatch, line):
    closed, close = [], Engine.close
    monkeypatch.setattr(Engine, "close", lambda engine: closed.append(close(engine)))
    run(memory, f"{line} --user ann")
    assert len(closed) == 1
