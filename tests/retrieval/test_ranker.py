import importlib.util
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import numpy as np
import pytest

from worktop import Engine
from worktop.errors import MissingExtra, SettingsError
from worktop.search.models import Embedder
from worktop.search.ranker import Ranker, Vectors

TEXTS = ["Refund policy", "Luggage limits"]


def cosines(ranker, query="money back"):
    warnings = []
    found = Vectors(ranker, "owner").cosines(query, TEXTS, warnings)
    return None if found is None else found.tolist(), warnings


def test_a_text_is_embedded_once_across_workers(connect, embed):
    for _ in range(2):
        assert cosines(Ranker(connect(), embed)) == ([1, 0], [])
    assert embed.seen.count("Refund policy") == 1


def test_another_model_under_the_same_name_is_noticed(index, embed):
    cosines(Ranker(index, embed))
    embed.concepts = embed.concepts[::-1]
    assert cosines(Ranker(index, embed)) == ([1, 0], [])


@pytest.mark.parametrize("bad", [lambda t: 1 / 0, lambda t: [], lambda t: None, lambda t: [[np.nan]] * len(t)])
def test_a_broken_embedder_gives_a_warning(index, bad):
    found, (warning,) = cosines(Ranker(index, bad))
    assert found is None
    assert "embedder failed" in warning and "keywords alone" in warning


def test_a_hanging_embedder_is_waited_for_once(release):
    calls = []
    ranker = Ranker(None, lambda texts: (calls.append(texts), release.wait()), timeout=0.05)
    for _ in range(3):
        assert cosines(ranker) == (None, ["The embedder took more than 0.05 s, so the search used keywords alone."])
    assert len(calls) <= 1


def test_an_embedder_that_recovers_is_used_again(embed):
    ranker, embed.broken = Ranker(None, embed), True
    assert cosines(ranker)[0] is None
    embed.broken = False
    assert cosines(ranker) == ([1, 0], [])


class CrossEncoder:
    def predict(self, pairs):
        return [len(text) for _, text in pairs]


@pytest.mark.parametrize(
    ("reranker", "order", "warned"),
    [
        (None, [0, 3], 0),
        (lambda query, texts: [len(text) for text in texts], [3, 2], 0),
        (CrossEncoder(), [3, 2], 0),
        (lambda query, texts: [1], [0, 3], 1),
    ],
)
def test_reranking(reranker, order, warned):
    warnings = []
    best = Ranker(reranker=reranker).best("q", np.array([3.0, 0, 1, 2]), lambda at: "x" * at, 2, warnings)
    assert (best, len(warnings)) == (list(zip(order, [3, 2], strict=True)), warned)


def test_an_endpoint_gets_only_its_own_key(embed, monkeypatch):
    keys = set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            keys.add(self.headers["Authorization"])
            rows = [{"index": at, "embedding": row} for at, row in enumerate(embed(body["input"]))]
            self.send_response(200 if (self.path, body["model"]) == ("/v1/embeddings", "m") else 404)
            self.end_headers()
            self.wfile.write(json.dumps({"data": rows[::-1]}).encode())

    monkeypatch.setenv("OPENAI_API_KEY", "not-for-you")
    monkeypatch.setenv("EMBEDDER_API_KEY", "key")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        good, bad = cosines(Ranker(None, f"{url}#m")), cosines(Ranker(None, f"{url}#other"))
        server.shutdown()
    assert good == ([1, 0], [])
    assert "HTTP 404" in bad[1][0]
    assert keys == {"Bearer key"}


def test_settings_errors_name_the_remedy(monkeypatch):
    with pytest.raises(SettingsError, match="openai:MODEL"):
        Ranker(embedder="lokal")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(MissingExtra, match=r"\[local\]"):
        Ranker(embedder="local")


def test_closing_an_engine_closes_the_clients_that_it_opened_and_no_others(monkeypatch):
    clients = []

    class Client(httpx2.Client):
        def __init__(self, **options):
            super().__init__(**options)
            clients.append(self)

    monkeypatch.setattr(httpx2, "Client", Client)
    url = "http://127.0.0.1:1/v1"  # nothing is sent
    Engine(store="memory://", embedder=Embedder.endpoint("m", url)).close()
    Engine(store="memory://", embedder=f"{url}#m", assistant=f"{url}#m", summarizer=f"{url}#m").close()
    assert [client.is_closed for client in clients] == [False, True, True, True]
