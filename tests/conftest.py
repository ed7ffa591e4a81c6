import os

import pytest
from hypothesis import settings

from support import APIS
from worktop.formats import FORMATS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Set before any framework is imported, so that none of them reports to its maker.
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
}
os.environ.update(NO_TELEMETRY)


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    """Every test starts in an empty folder, with none of the developer's settings or keys."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("WORKTOP_", "OPENAI_", "ANTHROPIC_", "FORCE_COLOR")) and name not in NO_TELEMETRY:
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_lasting_formats():
    known = dict(FORMATS)
    yield
    FORMATS.clear()
    FORMATS.update(known)


@pytest.fixture(params=APIS)
def api(request):
    return request.param
