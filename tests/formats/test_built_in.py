import ast
from pathlib import Path

import pytest

import worktop
from support import APIS, Conversation
from worktop.testing import FormatContract

SOURCE = Path(worktop.__file__).parent
CONSTANTS = {"CHAT", "RESPONSES", "ANTHROPIC", "ChatCompletions", "Responses", "Anthropic"}


class TestBuiltIn(FormatContract):
    @pytest.fixture
    def samples(self, api):
        talk = Conversation(api, seed=1)
        return talk.user("Look", talk.image()).step("One", "Two", thinking="I should look.").messages


def names_a_format(node):
    return any(getattr(one, "value", None) in APIS or getattr(one, "id", None) in CONSTANTS for one in ast.walk(node))


def test_no_other_package_asks_which_format_it_has():
    """An adapter may say which format a framework's model speaks. Nothing may branch on it, or look it up by name."""
    found = []
    for path in set(SOURCE.rglob("*.py")) - set(Path(worktop.formats.__file__).parent.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Compare() | ast.MatchValue() | ast.MatchClass():
                    suspects = [node]
                case ast.Dict():
                    suspects = filter(None, node.keys)
                case ast.Subscript():
                    suspects = [node.slice]
                case ast.Call(func=ast.Name(id="isinstance")):
                    suspects = node.args
                case _:
                    suspects = []
            found += [f"{path.relative_to(SOURCE)}:{node.lineno}" for one in suspects if names_a_format(one)]
    assert found == []
