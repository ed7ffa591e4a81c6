import pytest

from support import check
from worktop import Engine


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
