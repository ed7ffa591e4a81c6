import threading

import pytest

from worktop.search.ranker import Ranker
from worktop.stores.sqlite.connection import Database
from worktop.stores.sqlite.index import SQLiteIndex

CONCEPTS = [("refund", "money back", "退款"), ("luggage", "suitcase"), ("weather", "umbrella"), ("dog", "pet")]


class Concepts:
    """An embedder that knows a few synonyms, and records what it was asked."""

    def __init__(self):
        self.seen, self.broken, self.concepts = [], False, CONCEPTS

    def __call__(self, texts):
        if self.broken:
            raise ConnectionError("refused")
        self.seen += texts
        return [[float(any(word in text.lower() for word in words)) for words in self.concepts] for text in texts]


class Clock:
    now = 1_800_000_000.0  # 2027-01-15T08:00Z

    def __call__(self):
        self.now += 0.001
        return self.now


@pytest.fixture
def embed():
    return Concepts()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def release():
    """What a slow model waits for."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def connect(tmp_path):
    """Each call is another worker's connection to one file."""
    databases = []

    def connect():
        databases.append(Database(tmp_path / "w.db"))
        return SQLiteIndex(databases[-1])

    yield connect
    for database in databases:
        database.close()


@pytest.fixture
def index():
    database = Database(None)
    yield SQLiteIndex(database)
    database.close()


@pytest.fixture
def ranker(index):
    return Ranker(index)
