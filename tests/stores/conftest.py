"""Each server is started once, when a test first needs it. One that is not installed is skipped, except in CI."""

import os
from contextlib import ExitStack, closing

import pytest

from support.servers import Postgres, Redis, RedisCluster
from worktop import Engine
from worktop.stores import open_store


def absent(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed: see docs/architecture.md")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and report.when == "setup":  # one line for each absent server, not for each test
        report.longrepr = (__file__, 1, report.longrepr[2])
    return report


def running(kind, *options):
    if not kind.program():
        absent("PostgreSQL" if kind is Postgres else "Redis")
    with kind(*options) as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    yield from running(Redis)


@pytest.fixture(scope="session")
def cluster():
    yield from running(RedisCluster)


@pytest.fixture(scope="session")
def postgres():
    for server in running(Postgres, "-F"):  # only a crash of the machine would need fsync
        if not server.run("SELECT FROM pg_extension WHERE extname = 'vector'"):
            absent("pgvector")
        yield server


@pytest.fixture
def new_url(request, tmp_path):
    """The URL of an unused store of some kind."""

    def new(kind):
        if kind == "sqlite":
            return f"sqlite:///{tmp_path}/{os.urandom(4).hex()}.db"
        return "memory://" if kind == "memory" else request.getfixturevalue(kind).new_url()

    return new


@pytest.fixture(params=["sqlite", "redis", "postgres"])
def url(request, new_url):
    return new_url(request.param)


@pytest.fixture(params=["redis", "postgres"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def stores():
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(closing(open_store(url, **options)))


@pytest.fixture
def workers():
    """Makes engines, each with its own connections and caches."""
    with ExitStack() as stack:
        yield lambda store, **settings: stack.enter_context(Engine(store=store, **{"window": 3_000} | settings))
