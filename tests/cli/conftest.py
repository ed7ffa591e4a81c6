import json
from typing import NamedTuple

import pytest

from worktop.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def error(self):
        """The one line that a failed command printed."""
        assert self.status != 0
        assert self.out == ""
        (line,) = self.err.splitlines()
        return line


@pytest.fixture
def cli(capsys):
    """Runs `worktop` in an empty folder."""
    return lambda *arguments: Outcome(main([str(argument) for argument in arguments]), *capsys.readouterr())
