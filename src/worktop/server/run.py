"""Running the gateway in one or more worker processes."""

import gc
import json
import logging
import os
import tempfile
import traceback
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI

from worktop.engine import Engine
from worktop.errors import SettingsError
from worktop.inspector.app import check_token
from worktop.server.app import create_app
from worktop.server.guard import is_loopback
from worktop.server.identity import Verifier
from worktop.server.monitoring import SHARED_METRICS, logger
from worktop.server.null_store import NullStore
from worktop.server.upstream import Upstream
from worktop.settings import Settings, load_settings
from worktop.stores import IN_MEMORY, index_at, open_store

SHUTDOWN_SECONDS = 30
STALLED_SECONDS = 30  # with less, a busy machine has its workers replaced over and over while they start
KEEP_ALIVE_SECONDS = 75  # longer than clients and load balancers keep theirs, so that it is they who close

_ARGUMENTS = "_WORKTOP_SERVE"  # workers are fresh interpreters, which inherit only the environment


def serve(options: Mapping[str, Any], config: Path | None, host: str, port: int, workers: int) -> None:
    """`options` are settings, as `Engine` takes them."""
    _check(load_settings(options, config), host, workers)
    os.environ[_ARGUMENTS] = json.dumps({**options, "config": config and str(config)})
    with ExitStack() as stack:
        if workers > 1:
            os.environ[SHARED_METRICS] = stack.enter_context(tempfile.TemporaryDirectory(prefix="worktop-metrics-"))
        uvicorn.run(
            f"{__name__}:worker",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            lifespan="on",
            ws="none",
            log_config=_LOGGING,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_worker_healthcheck=STALLED_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )


def worker() -> FastAPI:
    arguments = json.loads(os.environ[_ARGUMENTS])
    config = arguments.pop("config")
    if load_settings(arguments, config).gateway.observe:
        arguments |= {"store": NullStore(), "index": ""}
    app = create_app(Engine(**arguments, config=config))
    gc.freeze()  # what is loaded by now stays, and need not be walked by every full collection
    return app


def _check(settings: Settings, host: str, workers: int) -> None:
    """Whatever would stop a worker is said here, once and plainly."""
    Upstream(settings)
    if settings.gateway.inspector_token is not None:
        check_token(settings.gateway.inspector_token)
        if settings.gateway.observe:
            raise SettingsError("While it only observes, the gateway stores nothing for the inspector to show.")
    if settings.access.checks_tokens:
        Verifier(settings.access)
    elif settings.gateway.upstream_key and not is_loopback(host):
        raise SettingsError(
            f"Anyone who reaches {host} could spend gateway.upstream_key. Set access.jwt_secret or access.jwks, "
            "or listen on loopback."
        )
    if not settings.gateway.observe:
        if workers > 1 and settings.store in IN_MEMORY:
            raise SettingsError("Workers cannot share a store in memory. Name a file or a server with --store.")
        open_store(settings.store).close()
        if settings.index:
            index_at(settings.index).close()


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        head = {"time": round(record.created, 3), "level": record.levelname.lower(), "pid": record.process}
        line = head | (getattr(record, "fields", None) or {"event": "server", "message": record.getMessage().strip()})
        if record.exc_info and record.exc_info[0]:  # an exception's own text may quote a message
            line |= {"error": record.exc_info[0].__name__, "trace": traceback.format_tb(record.exc_info[2])}
        return json.dumps(line)


_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {name: {"level": "INFO"} for name in (logger.name, "uvicorn.error")},
}
