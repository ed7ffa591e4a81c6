import os

import pytest

from support import APIS, check
from worktop import Engine


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("WORKTOP_")]:
        monkeypatch.delenv(name)


@pytest.fixture(params=APIS)
def api(request):
    return request.param


class Checked(Engine):
    def send(self, talk, session="s", **options):
        """Fit a conversation's request, and have the strict provider check the outcome."""
        fitted = self.fit(talk.request(), session=session, api=talk.api, **options)
        check(fitted.request, talk.api)
        return fitted


@pytest.fixture
def engines():
    """Makes engines, by default with a window of 3,000 and a store in memory."""
    made = []

    def make(**settings):
        made.append(Checked(**{"window": 3_000, "store": "memory://"} | settings))
        return made[-1]

    yield make
    for engine in made:
        engine.close()


@pytest.fixture
def engine(engines):
    return engines()
