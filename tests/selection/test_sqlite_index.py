import pytest
from index_contract import IndexContract


class TestInMemory(IndexContract):
    pass


class TestInAFile(IndexContract):
    @pytest.fixture
    def index(self, connect):
        return connect()
