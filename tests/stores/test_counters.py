from concurrent.futures import ThreadPoolExecutor

from worktop.stores import open_store


def test_counters_add_up_across_connections_and_expire(tmp_path):
    stores = [open_store(f"sqlite:///{tmp_path}/w.db") for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda at: stores[at % 2].increment("ann", {"calls": 1, "tokens": 7}, 60), range(40)))
    assert stores[0].increment("ann", {}, 60) == {"calls": 40, "tokens": 280}
    assert stores[0].increment("bob", {}, 60) == {}

    stores[0].increment("ann", {"calls": 1}, 0)
    assert stores[1].increment("ann", {}, 60) == {}
    assert stores[1].increment("ann", {"calls": 1}, 60) == {"calls": 1}
