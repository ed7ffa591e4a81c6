import pytest

from worktop.stores import index_of
from worktop.testing import IndexContract, StoreContract


class TestStore(StoreContract):
    @pytest.fixture(params=["memory", "sqlite", "redis", "cluster", "postgres"])
    def store(self, request, stores, new_url):
        return stores(new_url(request.param))


class TestIndex(IndexContract):
    @pytest.fixture(params=["memory", "sqlite", "postgres"])
    def index(self, request, stores, new_url):
        return index_of(stores(new_url(request.param)))
