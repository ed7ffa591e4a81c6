from contextlib import ExitStack

import pytest

from server.harness import running
from support import Provider


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def gateways(provider):
    """Starts gateways, by default in front of `provider`, with a window of 3,000 and a store in memory."""
    with ExitStack() as stack:

        def start(upstream=provider.url, gateway=(), **settings):
            defaults = {"window": 3_000, "store": "memory://", "gateway": {"upstream": upstream, **dict(gateway)}}
            return stack.enter_context(running(**defaults | settings))

        yield start


@pytest.fixture
def gateway(gateways):
    return gateways()
