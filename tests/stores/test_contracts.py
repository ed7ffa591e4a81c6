import pytest

from worktop.stores import open_index
from worktop.testing import IndexContract, StoreContract


class TestStore(StoreContract):
    @pytest.fixture(params=["memory", "sqlite", "redis", "cluster", "postgres"])
    def store(self, request, stores, new_url):
        return stores(new_url(request.param))


class TestIndex(IndexContract):
    @pytest.fixture(params=["memory", "sqlite", "postgres"])
    def index(self, request, stores, new_url):
        return open_index(stores(new_url(request.param)))
