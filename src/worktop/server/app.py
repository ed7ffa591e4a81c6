"""The gateway as an ASGI app: the guard, then the provider's routes, then the gateway's own."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio import CapacityLimiter
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST

from worktop.engine import Engine, count_tokens
from worktop.errors import InvalidInput, NotFound, StoreError
from worktop.inspector.app import PATHS, inspector_app
from worktop.search.terms import terms
from worktop.server.asgi import HTTPError
from worktop.server.guard import Guard
from worktop.server.hidden_calls import HiddenToolCalls
from worktop.server.monitoring import Monitor
from worktop.server.proxy import Proxy, caller_of
from worktop.server.relay import Resources
from worktop.server.upstream import Upstream
from worktop.server.windows import Windows
from worktop.tokens import model_facts

INSPECTOR = "/inspector"
THREADS = 64
"""At most this many requests are being fitted at once. It matters only while they wait for a store or a model."""


def create_app(engine: Engine) -> FastAPI:
    """Routes and mounts that are added to the app stand behind the same guard. The engine is closed with the app."""
    settings, monitor = engine.settings, Monitor(engine)
    upstream = Upstream(settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with engine:
            async with upstream:
                yield

    _warm(engine)
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    resources = Resources(
        engine, upstream, Windows(upstream, settings.window), HiddenToolCalls(engine), CapacityLimiter(THREADS)
    )
    app.add_middleware(Proxy, resources=resources, monitor=monitor)
    public = ["/health", "/ready"]
    if settings.gateway.inspector_token is not None:  # it checks its own token, and a user's is no good there
        inspector = inspector_app(engine.store, settings.gateway.inspector_token, index=engine.index)
        app.mount(INSPECTOR, inspector)
        public += [INSPECTOR + path for path in ("", *PATHS)]
    app.add_middleware(Guard, access=settings.access, public=public)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/ready")
    def ready(response: Response) -> dict[str, str]:
        try:
            engine.store.find("", "", [b"ready"])
        except StoreError:
            response.status_code = 503
            return {"status": "the store is not available"}
        return {"status": "ok"}

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(monitor.metrics(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/reports/{id:path}")
    def report(id: str, request: Request) -> Response:
        try:
            return Response(monitor.report(id, caller_of(request.scope)), media_type="application/json")
        except InvalidInput, NotFound:
            body = HTTPError(404, "There is no such report for this caller.").body()
            return Response(body, 404, media_type="application/json")

    return app


def _warm(engine: Engine) -> None:
    """Load the price list, the vocabulary and the segmenter now, so that no request waits for them."""
    model_facts("gpt-4o")
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "warm"}]}
    count_tokens(request, tokenizer=engine.settings.tokenizer)
    terms("warm 预热")
